"""The selectors that have an attacker in mind."""

from typing import Any

from robusta_cli.attacks.build import table_threat
from robusta_cli.errors import RobustaError
from robusta_cli.problem import Problem
from robusta_cli.progress import Context, State
from robusta_cli.selection.base import Selection
from robusta_cli.selection.estimators import Selector
from robusta_cli.selection.estimators.own_model import OwnModel
from robusta_cli.selection.plus import select as select_plus
from robusta_cli.selection.robusta.search import Search
from robusta_cli.selection.sample import Sample, Seed, attacker
from robusta_cli.settings.base import defaults
from robusta_cli.settings.classifier import PlusSettings
from robusta_cli.settings.selection import DQNSettings, SelectionSettings
from robusta_cli.tables.prepare.splitting import split_rows
from robusta_cli.tables.splits import SPLIT_SEED, duplicate_groups

AGENTS = ("default", "steady")
_DQN = DQNSettings()
_PLUS = PlusSettings()


class RobustSelector(Selector):
    eps: Any
    threat: Any
    bounds: Any
    balanced: bool
    estimator: Any

    def _select(self, sample: Sample, settings: SelectionSettings) -> Selection:
        threat = table_threat(attacker(sample, self.threat, self.eps, self.bounds), sample.values)
        own = None if self.estimator is None else OwnModel(self.estimator, sample)
        columns = sample.encoding.scaled(sample.values)
        by_column = (column.astype(float) for column in columns.T)
        split = split_rows(by_column, sample.labels, SPLIT_SEED, sample.groups, None, len(columns))
        groups = duplicate_groups(columns) if sample.groups is None else sample.groups
        problem = self._problem(
            sample, columns, threat, parts=split.parts, groups=groups, balanced=self.balanced
        )
        problem.check_size(settings.k)
        return self._search(problem, settings, own)

    def _search(
        self, problem: Problem, settings: SelectionSettings, own: OwnModel | None
    ) -> Selection:
        raise NotImplementedError


class RobustaSelector(RobustSelector):
    """Select accurate and robust features by reinforcement learning.

    Parameters
    ----------
    estimator : classifier, default=None
        The model to select for, refitted on each subset tried. By default a small network that
        is warm-started, which is far quicker. It gets the columns of the subset as `X` has them,
        with a missing number as the median.
    k : int, default=None
        The most features to keep. The search chooses the size.
    eps : float, or one per feature, default=0.1
        The attacker's budget, in the units of `X`; a Series or a dict goes by the columns' names.
        One category, of those whose budget is not 0, may also change its level. Under deletion,
        how many features go.
    threat : {"linf", "deletion"} or ThreatSpec, default="linf"
        A `ThreatSpec` names columns as `X` does, and brings its own budgets.
    bounds : pair (low, high), default=None
        The range that attacked values stay in. Each side is given as `eps` is, or is None.
    balanced : bool, default=False
        Score by the mean recall of the classes. Use it on skewed data.
    n_steps : int, default=4000
        The agent's steps. Its exploration and target updates scale with them.
    search : dict, default=None
        Any of the command line's `search.*` settings, such as `{"c": 0.5}`.
    random_state : int, RandomState or None, default=0
    keep : list of names or positions, default=None
        Features that are always selected. They count toward `k`.
    dqn : {"default", "steady"}, default="default"
        The paper's agent, or ours, which learns.

    Attributes
    ----------
    order_ : ndarray of shape (n_selected,)
        The selected features, in the order in which they were chosen.
    history_ : dict
        `steps` and `episodes`, each a dict of columns; `best`; and the noise scale `c`.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> selector = RobustaSelector(k=10, eps=1.6, bounds=(0, 16), n_steps=200).fit(X, y)
    >>> selector.transform(X).shape[1] <= 10
    True
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        k: int | None = None,
        eps: Any = 0.1,
        threat: Any = "linf",
        bounds: Any = None,
        balanced: bool = False,
        n_steps: int = _DQN.steps,
        search: State | None = None,
        random_state: Seed = 0,
        keep: Any = None,
        dqn: str = "default",
    ) -> None:
        self.estimator = estimator
        self.k = k
        self.eps = eps
        self.threat = threat
        self.bounds = bounds
        self.balanced = balanced
        self.n_steps = n_steps
        self.search = search
        self.random_state = random_state
        self.keep = keep
        self.dqn = dqn

    def _settings(self, sample: Sample) -> State:
        if self.dqn not in AGENTS:
            raise RobustaError(f"dqn={self.dqn}: should be 'default' or 'steady'.")
        values = {key: v for key, v in defaults(f"dqn/{self.dqn}").items() if key != "defaults"}
        dqn = DQNSettings.read(values | {"steps": self.n_steps}).model_dump()
        for period in ("epsilon_steps", "target_every"):
            dqn[period] = max(1, dqn[period] * dqn["steps"] // _DQN.steps)
        return {"method": "robusta", "k": self.k, "search": self.search or {}, "dqn": dqn}

    def _search(
        self, problem: Problem, settings: SelectionSettings, own: OwnModel | None
    ) -> Selection:
        return Search(problem, settings, Context(), own).run()


class RobustaPlusSelector(RobustSelector):
    """Select the features with the best mix of clean and attacked accuracy.

    Parameters
    ----------
    k : int, default=None
        The most features to keep. If None, the smallest subset within half a point of the best,
        among those of up to 100 features.
    eps, threat, bounds, balanced
        As for `RobustaSelector`.
    clean_weight : float, default=0.5
        The weight of clean accuracy. Attacked accuracy gets the rest.
    model : str, default="standard"
        The kind of classifier that will be trained on the subset: any of the command's `model=`.
    plus : dict, default=None
        Any of the command line's `plus.*` settings, such as `{"steps": 500}`.
    random_state : int, RandomState or None, default=0
    keep : list of names or positions, default=None
        Features that are always selected. They count toward `k`.
    estimator : classifier, default=None
        As for `RobustaSelector`. It judges the subsets in place of `model`, under an attack that
        needs no gradients.

    Attributes
    ----------
    trade_off_ : list of dict
        For each size tried, the best `features` with their `clean` and `attacked` accuracy on
        held-out rows.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> X, y = load_digits(return_X_y=True)
    >>> selector = RobustaPlusSelector(k=16, eps=1.6, bounds=(0, 16)).fit(X, y)  # doctest: +SKIP
    """

    def __init__(
        self,
        k: int | None = None,
        *,
        eps: Any = 0.1,
        threat: Any = "linf",
        bounds: Any = None,
        balanced: bool = False,
        clean_weight: float = _PLUS.clean_weight,
        model: str = "standard",
        plus: State | None = None,
        random_state: Seed = 0,
        keep: Any = None,
        estimator: Any = None,
    ) -> None:
        self.k = k
        self.eps = eps
        self.threat = threat
        self.bounds = bounds
        self.balanced = balanced
        self.clean_weight = clean_weight
        self.model = model
        self.plus = plus
        self.random_state = random_state
        self.keep = keep
        self.estimator = estimator

    def _settings(self, sample: Sample) -> State:
        plus = {"clean_weight": self.clean_weight, **(self.plus or {})}
        return {"method": "robusta_plus", "k": self.k, "model": {"name": self.model}, "plus": plus}

    def _search(
        self, problem: Problem, settings: SelectionSettings, own: OwnModel | None
    ) -> Selection:
        return select_plus(problem, settings, Context(), own)

    @property
    def trade_off_(self) -> list[State]:
        return self.history_["trade_off"]
