"""The selectors that have an attacker in mind."""

from typing import Any

from robusta_cli.problem import Problem
from robusta_cli.progress import Context, State
from robusta_cli.selection.base import Selection
from robusta_cli.selection.estimator import RobustSelector, Seed
from robusta_cli.selection.robusta.search import Search
from robusta_cli.settings.selection import DQNSettings, SelectionSettings


class RobustaSelector(RobustSelector):
    """Select accurate and robust features by reinforcement learning.

    Parameters
    ----------
    estimator : classifier, default=None
        The model to select for, refitted on each subset tried. By default a small network that
        is warm-started, which is far quicker. It sees the columns scaled to [0, 1].
    k : int, default=None
        The most features to keep. The search chooses the size.
    eps : float or array of shape (n_features,), default=0.1
        The attacker's budget, in the units of `X`; under deletion, how many features go.
    threat : {"linf", "deletion"} or ThreatSpec, default="linf"
        A `ThreatSpec` names columns as `X` does, and brings its own budgets.
    bounds : pair of floats or of arrays, default=None
        The range that attacked values stay in.
    balanced : bool, default=False
        Score by the mean recall of the classes. Use it on skewed data.
    n_steps : int, default=4000
        The agent's steps. Its exploration and target updates scale with them.
    search : dict, default=None
        Any of the command line's `search.*` settings, such as `{"c": 0.5}`.
    random_state : int, RandomState or None, default=0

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
        n_steps: int = 4000,
        search: State | None = None,
        random_state: Seed = 0,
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

    def _settings(self) -> State:
        steps = DQNSettings.read({"steps": self.n_steps}).steps
        quarter = max(1, steps // 4)
        dqn = {"steps": steps, "epsilon_steps": 3 * quarter, "target_every": quarter}
        return {"method": "robusta", "k": self.k, "search": self.search or {}, "dqn": dqn}

    def _select(self, problem: Problem, settings: SelectionSettings) -> Selection:
        problem.check_size(settings.k)
        return Search(problem, settings, Context(), self.estimator).run()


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
    model : {"standard", "adversarial", "svm", "fdrop"}, default="standard"
        The kind of classifier that will be trained on the subset.
    plus : dict, default=None
        Any of the command line's `plus.*` settings, such as `{"steps": 500}`.
    random_state : int, RandomState or None, default=0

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
        clean_weight: float = 0.5,
        model: str = "standard",
        plus: State | None = None,
        random_state: Seed = 0,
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

    def _settings(self) -> State:
        plus = {"clean_weight": self.clean_weight, **(self.plus or {})}
        return {"method": "robusta_plus", "k": self.k, "model": {"name": self.model}, "plus": plus}

    @property
    def trade_off_(self) -> list[State]:
        return self.history_["trade_off"]
