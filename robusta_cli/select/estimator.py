"""All of `select` as one scikit-learn classifier."""

import html
import math
import time
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted

from robusta_cli.auditing.proving import prove
from robusta_cli.errors import DataError, RobustaError
from robusta_cli.progress import State
from robusta_cli.report.files import write_selected
from robusta_cli.report.origin import Origin, file_or, hashes
from robusta_cli.report.page import page
from robusta_cli.report.selection_words import summary
from robusta_cli.select.goal import AUTO, SEARCH, STALE, Goal
from robusta_cli.select.run import select
from robusta_cli.selection.estimators.inputs import checked_frame, seed_of
from robusta_cli.settings.base import CONFIGS, defaults
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.settings.selection import MethodSettings, SelectionSettings
from robusta_cli.store.folder import replacing
from robusta_cli.tables.prepare.labels import MIN_CLASS_ROWS
from robusta_cli.tables.prepare.table import PreparedTable, prepare
from robusta_cli.tables.read.cells import level
from robusta_cli.tables.read.inputs import is_file
from robusta_cli.tables.read.names import suggest
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.raw import from_frame, unique_names
from robusta_cli.threads import computing
from robusta_cli.threats.of_table import threat_of
from robusta_cli.threats.spec import ThreatSpec
from robusta_cli.timetable import Deadline

FEW_ROWS, FEW_DIFFERENT_ROWS = 50, 20  # a table under both is too small to split
REUSED = "There are too few rows to set some aside, so every figure here is of training rows."


class RobustaClassifier(ClassifierMixin, BaseEstimator):
    """Choose columns and a model that hold up under attack, as `robusta select` does.

    Like the command, `fit` sets a fifth of the rows aside to test on. `X` is a file or a pandas or
    polars DataFrame, with text, categories and missing values, or an array or a sparse matrix,
    whose columns are x0, x1, ...

    Parameters
    ----------
    k : int, default=None
        The most columns to keep.
    threat : {"linf", "deletion"}, path or ThreatSpec, default="linf"
    model : str, default="auto"
        As `model=`. "auto" lets validation rows choose the model and the columns.
    positive : label, default=None
        The class to detect. By default the one that attacks, if only one does.
    fpr : float, default=None
        Set the threshold for this rate of false alarms.
    random_state : int, RandomState or None, default=0
    eps : float, default=None
        The default budget, as a multiple of each column's spread; under deletion, a count.
    max_clean_loss : float, default=None
        Take the most robust model that loses at most so many points of the clean metric.
    method, attack, metric, time_limit, evidence, keep, categorical, numeric, device
        As the command's keys of those names.
    plus, training : dict, default=None
        Any of the command's `plus.*` and `model.*` settings, such as `{"steps": 200}`.

    Attributes
    ----------
    classes_ : ndarray
    order_ : ndarray
        The positions in `X` of the chosen columns.
    model_ : str
        The kind of model that was trained.
    summary_ : dict
        The figures on test rows, as in the command's JSON.
    export_ : Export
        What `load_export` would return. It needs only the chosen columns.

    Examples
    --------
    >>> detector = RobustaClassifier(k=10, positive="spam", fpr=0.01).fit(X, y)  # doctest: +SKIP
    >>> detector.save("run")  # doctest: +SKIP
    """

    def __init__(
        self,
        k: int | None = None,
        threat: str | Path | ThreatSpec = "linf",
        model: str = AUTO,
        positive: Any = None,
        fpr: float | None = None,
        random_state: int | np.random.RandomState | None = 0,
        *,
        eps: float | None = None,
        method: str = AUTO,
        attack: str | None = None,
        metric: str = "auto",
        time_limit: float | None = None,
        evidence: bool = True,
        keep: Any = (),
        categorical: Any = (),
        numeric: Any = (),
        plus: State | None = None,
        training: State | None = None,
        device: str = "auto",
        max_clean_loss: float | None = None,
    ) -> None:
        self.k = k
        self.threat = threat
        self.model = model
        self.positive = positive
        self.fpr = fpr
        self.random_state = random_state
        self.eps = eps
        self.method = method
        self.attack = attack
        self.metric = metric
        self.time_limit = time_limit
        self.evidence = evidence
        self.keep = keep
        self.categorical = categorical
        self.numeric = numeric
        self.plus = plus
        self.training = training
        self.device = device
        self.max_clean_loss = max_clean_loss

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Rows of one of `groups` stay on one side of every split.

        `sample_weight` counts in training and in every choice. Test rows count alike.
        """
        started, target = time.monotonic(), getattr(y, "name", None)
        settings, attack = self._settings(), self._attack()
        names = ("metric", "fpr", "max_clean_loss", "time_limit", "evidence")
        aims = {name: getattr(self, name) for name in names}
        aims["dial"] = "clean_weight" not in (self.training or {})
        goal = Goal.read(aims | {"positive": None if self.positive is None else str(self.positive)})
        frame = self._frame(X, reset=True)
        if y is None:
            raise DataError("RobustaClassifier requires y to be passed, but the target y is None.")
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_consistent_length(frame, y, groups)
        check_classification_targets(y)
        weights = None
        if sample_weight is not None:
            weights = _check_sample_weight(sample_weight, y, ensure_non_negative=True)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        self._labels = [level(label) for label in self.classes_.tolist()]
        if len(set(self._labels)) < len(self._labels):
            raise DataError("Two classes differ only in how they are written. Rename one.")
        if len(self._labels) < 2:
            raise DataError("y has one class only, so there is nothing to learn.")

        labels = pd.Series(np.array(self._labels, object)[numbers], name=str(target or "label"))
        table, weights = self._prepared(frame, labels, groups, weights, settings.seed)
        threat = threat_of(table, self.threat, self.eps)
        timetable = Deadline(deadline=started + (goal.time_limit or math.inf))
        with computing(self.device) as device:
            self._selected = select(
                table, threat, settings, attack, goal, timetable, device, "X", weights
            )
        given = hashes(
            data=X if is_file(X) else frame, labels=y[:, None], threat=file_or(self.threat, threat)
        )
        self._origin = Origin(repr(self), given)
        self.export_, findings = self._selected.export, self._selected.findings
        self.model_, self.summary_ = findings.chosen.model, summary(findings)
        place = {name: at for at, name in enumerate(unique_names(from_frame(frame.iloc[:1])))}
        self.order_ = np.array([place[name] for name in self.export_.names])
        return self

    def predict(self, X: Any) -> np.ndarray:
        decided = self._scores(X).argmax(1)
        return self.classes_[self._class_numbers()[decided]]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities. With a threshold or a balanced metric, the greatest need not
        be the predicted class's."""
        scores = self._scores(X)
        chances = np.zeros((len(scores), len(self.classes_)))
        chances[:, self._class_numbers()] = self.export_.calibration(scores)
        return chances

    def prove(self, X: Any) -> np.ndarray:
        """Return for each row whether no row within the threat gets another answer."""
        check_is_fitted(self, "order_")
        frame = self._frame(X, reset=False)
        return prove(self.export_, frame.set_axis(unique_names(from_frame(frame[:1])), axis=1))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the chosen columns, in the order in which they were chosen."""
        check_is_fitted(self, "order_")
        if input_features is None:
            numbered = [f"x{place}" for place in range(self.n_features_in_)]
            input_features = getattr(self, "feature_names_in_", numbered)
        if len(input_features) != self.n_features_in_:
            raise RobustaError(f"input_features should have length {self.n_features_in_}.")
        return np.asarray(input_features, dtype=object)[self.order_]

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write what `robusta select` writes to `out=`."""
        check_is_fitted(self, "order_")
        with replacing(Path(folder), overwrite, STALE) as staged:
            write_selected(staged, self._selected, self._origin)

    def _repr_html_(self) -> str:
        if not hasattr(self, "order_"):
            return f"<pre>{html.escape(repr(self))}</pre>"
        findings = self._selected.findings
        text = html.escape(page(findings.audit, self._origin, findings.file, findings))
        return f'<iframe sandbox srcdoc="{text}" style="width: 100%; height: 40rem"></iframe>'

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.sparse = True
        return tags

    def _settings(self) -> SelectionSettings:
        start = defaults("experiment/table")
        method: State = {"method": MethodSettings.plug_in(self.method)}
        if self.method == AUTO:
            method = {"method": defaults(f"method/{SEARCH}") | {"name": AUTO}}
        elif self.method in _choices("method"):
            chosen = defaults(f"method/{self.method}")
            method = chosen if "method" in chosen else {"method": chosen}
        return SelectionSettings.read(
            {
                **method,
                "k": self.k,
                "seed": seed_of(self.random_state),
                "model": start["model"] | (self.training or {}) | {"name": self.model},
                "plus": start["plus"] | (self.plus or {}),
            }
        )

    def _attack(self) -> AttackSettings:
        name = self.attack or ("worst" if self.threat == "deletion" else AttackSettings().name)
        if name not in _choices("attack"):
            raise RobustaError(f"attack={name} is unknown. {suggest(name, _choices('attack'))}")
        attack = AttackSettings.read(defaults(f"attack/{name}"))
        kind = self.threat if self.threat in ("linf", "deletion") else "file"
        if kind not in attack.threats:
            raise RobustaError(f"attack={name} does not search this threat. Use strong.")
        return attack

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        frame = checked_frame(self, X, reset)
        numbered = [f"x{place}" for place in range(frame.shape[1])]
        names = getattr(self, "feature_names_in_", numbered)
        return frame.set_axis(list(names), axis=1)

    def _prepared(
        self,
        frame: pd.DataFrame,
        labels: pd.Series,
        groups: Any,
        weights: np.ndarray | None,
        seed: int,
    ) -> tuple[PreparedTable, np.ndarray | None]:
        """Return the table, and the weight of each of its rows."""
        while labels.name in frame.columns:
            labels.name = f"{labels.name}_"
        whole = pd.concat([frame, labels], axis=1)
        if weights is not None:
            whole.loc[weights == 0, labels.name] = None  # a row without a label is left out
        if repeated := _repeated(whole, np.ones(len(whole)) if weights is None else weights):
            (whole, weights), groups = repeated, None
        roles = {name: getattr(self, name) for name in ("keep", "categorical", "numeric")}
        options = TableOptions(target="last", **roles)
        options = options.model_copy(update={"categorical": (*options.categorical, "last")})
        table = prepare(whole, options, seed, groups)
        table.warnings.extend([REUSED] if repeated else [])
        return table, None if weights is None else weights[table.source_rows]

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "order_")
        chosen = self._frame(X, reset=False).iloc[:, self.order_]
        return self.export_.scores(self.export_.read(chosen.set_axis(self.export_.names, axis=1)))

    def _class_numbers(self) -> np.ndarray:
        """Where in `classes_` each of the export's labels stands."""
        return np.array([self._labels.index(label) for label in self.export_.labels])


def _choices(group: str) -> list[str]:
    return sorted(file.stem for file in (CONFIGS / group).glob("*.yaml"))


def _repeated(table: pd.DataFrame, weights: np.ndarray) -> tuple[pd.DataFrame, np.ndarray] | None:
    """If a table is too small to split, return copies of its different rows for every part."""
    if min(np.count_nonzero(weights), weights.sum()) >= FEW_ROWS:
        return None
    used = table[weights > 0]
    rows = pd.util.hash_pandas_object(used.astype(str), index=False)
    _, first, number = np.unique(rows, return_index=True, return_inverse=True)
    if len(first) > FEW_DIFFERENT_ROWS:
        return None
    copies = np.tile(np.arange(len(first)), 2 * MIN_CLASS_ROWS)
    totals = np.bincount(number, weights[weights > 0])
    return used.iloc[first[copies]].reset_index(drop=True), totals[copies]
