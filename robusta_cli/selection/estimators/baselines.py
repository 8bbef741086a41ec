"""The baselines as selectors. They know of no attacker."""

from robusta_cli.progress import State
from robusta_cli.selection.estimator import Seed, Selector


class LassoSelector(Selector):
    """Keep the first `k` features to enter the LASSO path. Columns are centred, not scaled.

    Parameters
    ----------
    k : int, default=None
        How many features to keep; half of them if None.
    target : {"classes", "number"}, default="classes"
        Regress on one indicator per class, or on the label as a number, as the paper seems to.
    """

    def __init__(self, k: int | None = None, *, target: str = "classes") -> None:
        self.k = k
        self.target = target

    def _settings(self) -> State:
        return {"method": "lasso", "k": self._k_or_half(), "lasso": {"target": self.target}}


class StabilitySelector(Selector):
    """Keep the features that L1 logistic regression picks most often on half-samples.

    Parameters
    ----------
    k : int, default=None
        How many features to keep; if None, all those chosen more often than `threshold`.
    threshold : float, default=0.6
    n_samples : int, default=100
        The number of half-samples.
    random_state : int, RandomState or None, default=0
    """

    def __init__(
        self,
        k: int | None = None,
        *,
        threshold: float = 0.6,
        n_samples: int = 100,
        random_state: Seed = 0,
    ) -> None:
        self.k = k
        self.threshold = threshold
        self.n_samples = n_samples
        self.random_state = random_state

    def _settings(self) -> State:
        options = {"threshold": self.threshold, "samples": self.n_samples}
        return {"method": "stability", "k": self.k, "stability": options}


class ConcreteSelector(Selector):
    """Keep the `k` features from which a small network best rebuilds the others, or the label.

    Parameters
    ----------
    k : int, default=None
        How many features to keep; half of them if None.
    supervised : bool, default=False
        Predict the label, not the features.
    n_steps : int, default=3000
        The length of the annealing schedule.
    random_state : int, RandomState or None, default=0
    """

    def __init__(
        self,
        k: int | None = None,
        *,
        supervised: bool = False,
        n_steps: int = 3000,
        random_state: Seed = 0,
    ) -> None:
        self.k = k
        self.supervised = supervised
        self.n_steps = n_steps
        self.random_state = random_state

    def _settings(self) -> State:
        options = {"supervised": self.supervised, "steps": self.n_steps}
        return {"method": "concrete", "k": self._k_or_half(), "concrete": options}
