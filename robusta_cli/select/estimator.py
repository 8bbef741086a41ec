"""All of `select` as one scikit-learn classifier."""

import html
from pathlib import Path
from time import monotonic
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
from robusta_cli.report.files import Origin, hashes, page
from robusta_cli.report.selection import summary
from robusta_cli.select.run import STALE, select
from robusta_cli.select.settings import AUTO, SelectSettings
from robusta_cli.selection.sample import checked_frame, seed_of
from robusta_cli.store.folder import replacing
from robusta_cli.tables.prepare.labels import MIN_CLASS_ROWS
from robusta_cli.tables.read.cells import level
from robusta_cli.tables.read.inputs import is_file
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.raw import from_frame, unique_names
from robusta_cli.threats.spec import ThreatSpec

# A table under both is too small to split.
FEW_ROWS = 50
FEW_DIFFERENT_ROWS = 20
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
    method, attack, metric, time_limit, evidence, keep, categorical, numeric, time, id, device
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
        time: str | None = AUTO,
        id: Any = (),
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
        self.time = time
        self.id = id

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Rows of one of `groups` stay on one side of every split.

        `sample_weight` counts in training and in every choice. Test rows count alike.
        """
        started = monotonic()
        settings = self._settings()
        frame = self._frame(X, reset=True)
        target = str(getattr(y, "name", None) or "label")
        while target in frame.columns:
            target += "_"
        if y is None:
            raise DataError("RobustaClassifier requires y to be passed, but the target y is None.")
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_consistent_length(frame, y, groups)
        labelled = pd.concat([frame, pd.Series(self._fit_classes(y), name=target)], axis=1)
        weights = _check_sample_weight(sample_weight, y, dtype=np.float64, ensure_non_negative=True)
        labelled.loc[weights == 0, target] = None  # a row without a label is left out
        cautions = []
        if copies := _copies_for_every_part(labelled, weights):
            labelled, weights = copies
            groups = None
            cautions.append(REUSED)

        self._selected = select(
            labelled,
            self._reading(),
            settings,
            started,
            groups=groups,
            weights=weights,
            cautions=cautions,
        )
        given = hashes(data=X if is_file(X) else frame, labels=y[:, None])
        self._origin = Origin(repr(self), given | self._selected.threat_hash)
        self.export_ = self._selected.export
        self.model_ = self._selected.findings.chosen.model
        self.summary_ = summary(self._selected.findings)
        self.order_ = _names_as_read(frame).get_indexer(pd.Index(self.export_.names))
        return self

    def predict(self, X: Any) -> np.ndarray:
        decisions = self._scores(X).argmax(1)
        return self.classes_[self._class_numbers()[decisions]]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return calibrated probabilities. With a threshold or a balanced metric, the greatest
        need not be the predicted class's."""
        scores = self._scores(X)
        probabilities = np.zeros((len(scores), len(self.classes_)))
        probabilities[:, self._class_numbers()] = self.export_.calibration(scores)
        return probabilities

    def prove(self, X: Any) -> np.ndarray:
        """Return for each row whether no row within the threat gets another answer."""
        check_is_fitted(self, "order_")
        frame = self._frame(X, reset=False)
        return prove(self.export_, frame.set_axis(_names_as_read(frame), axis=1))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of the chosen columns, in the order in which they were chosen."""
        check_is_fitted(self, "order_")
        if input_features is None:
            input_features = self._input_names()
        if len(input_features) != self.n_features_in_:
            raise RobustaError(f"input_features should have length {self.n_features_in_}.")
        return np.asarray(input_features, dtype=object)[self.order_]

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write what `robusta select` writes to `out=`."""
        check_is_fitted(self, "order_")
        with replacing(Path(folder), overwrite, STALE) as staged:
            self._selected.write(staged, self._origin)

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

    def _settings(self) -> SelectSettings:
        keys = {
            key: value for key, value in vars(self).items() if key in SelectSettings.model_fields
        }
        keys["seed"] = seed_of(self.random_state)
        if self.positive is not None:
            keys["positive"] = str(self.positive)
        keys |= {f"plus.{key}": value for key, value in (keys.pop("plus") or {}).items()}
        keys |= {f"model.{key}": value for key, value in (self.training or {}).items()}
        return SelectSettings.from_keys(keys)

    def _reading(self) -> TableOptions:
        """Return how to read the labelled frame, whose labels stay as they are spelt."""
        options = TableOptions(
            target="last",
            keep=self.keep,
            categorical=self.categorical,
            numeric=self.numeric,
            time=self.time,
        )
        return options.model_copy(update={"categorical": (*options.categorical, "last")})

    def _fit_classes(self, y: np.ndarray) -> np.ndarray:
        """Record the classes, and return each row's label as text."""
        check_classification_targets(y)
        self.classes_, numbers = np.unique(y, return_inverse=True)
        self._labels = [level(label) for label in self.classes_.tolist()]
        if len(set(self._labels)) < len(self._labels):
            raise DataError("Two classes differ only in how they are written. Rename one.")
        if len(self._labels) < 2:
            raise DataError("y has one class only, so there is nothing to learn.")
        return np.array(self._labels, object)[numbers]

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        return checked_frame(self, X, reset).set_axis(self._input_names(), axis=1)

    def _input_names(self) -> list[str]:
        numbered = [f"x{place}" for place in range(self.n_features_in_)]
        return list(getattr(self, "feature_names_in_", numbered))

    def _scores(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "order_")
        chosen = self._frame(X, reset=False).iloc[:, self.order_]
        return self.export_.scores(self.export_.read(chosen.set_axis(self.export_.names, axis=1)))

    def _class_numbers(self) -> np.ndarray:
        """Return where in `classes_` each of the export's labels stands."""
        return np.array([self._labels.index(label) for label in self.export_.labels])


def _names_as_read(frame: pd.DataFrame) -> pd.Index:
    """Return what an export calls each of the frame's columns."""
    return pd.Index(unique_names(from_frame(frame.iloc[:1])))


def _copies_for_every_part(
    table: pd.DataFrame, weights: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray] | None:
    """If a table is too small to split, return copies of its different rows, and their weights."""
    if min(np.count_nonzero(weights), weights.sum()) >= FEW_ROWS:
        return None
    used = table[weights > 0]
    row_hashes = pd.util.hash_pandas_object(used.astype(str), index=False)
    _, first, number = np.unique(row_hashes, return_index=True, return_inverse=True)
    if len(first) > FEW_DIFFERENT_ROWS:
        return None
    copies = np.tile(np.arange(len(first)), 2 * MIN_CLASS_ROWS)
    totals = np.bincount(number, weights[weights > 0])
    return used.iloc[first[copies]].reset_index(drop=True), totals[copies]
