"""The baselines as selectors. They know of no attacker, and take numbers in their own units."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from robusta_cli.attacks.region import TensorThreat
from robusta_cli.problem import PARTS, Problem
from robusta_cli.progress import Context, State
from robusta_cli.selection import stability
from robusta_cli.selection.base import Selection, run_method
from robusta_cli.selection.estimators import Selector
from robusta_cli.selection.sample import Sample, Seed
from robusta_cli.settings.selection import ConcreteSettings, SelectionSettings, StabilitySettings

_STABILITY = StabilitySettings()
_CONCRETE = ConcreteSettings()


class Baseline(Selector):
    def _select(self, sample: Sample, settings: SelectionSettings) -> Selection:
        return run_method(self._unscaled(sample), settings, Context())

    def _unscaled(self, sample: Sample) -> Problem:
        cells = sample.encoding.inputs(sample.values)
        cells -= cells.mean(0)  # float32 would lose the detail of large numbers
        threat = TensorThreat.none(torch.arange(cells.shape[1]))
        # A baseline makes no choice on validation rows here, so it may fit on all of them.
        parts = [np.arange(len(cells))] * len(PARTS)
        return self._problem(sample, cells.astype(np.float32), threat, parts=parts)

    def _k_or_half(self, sample: Sample) -> int:
        least = max(1, len(sample.positions("keep", self.keep)))
        return max(least, self.n_features_in_ // 2) if self.k is None else self.k


class LassoSelector(Baseline):
    """Keep the first `k` features to enter the LASSO path. Columns are centred, not scaled.

    Parameters
    ----------
    k : int, default=None
        How many features to keep; half of them if None.
    target : {"classes", "number"}, default="classes"
        Regress on one indicator per class, or on the label as a number, as the paper seems to.
    keep : list of names or positions, default=None
        Features that are always selected. They count toward `k`.
    """

    def __init__(self, k: int | None = None, *, target: str = "classes", keep: Any = None) -> None:
        self.k = k
        self.target = target
        self.keep = keep

    def _settings(self, sample: Sample) -> State:
        return {"method": "lasso", "k": self._k_or_half(sample), "lasso": {"target": self.target}}


class StabilitySelector(Baseline):
    """Keep the features that L1 logistic regression picks most often on half-samples.

    Parameters
    ----------
    k : int, default=None
        How many features to keep; if None, all those chosen more often than `threshold`, which may
        be none.
    threshold : float, default=0.6
    n_samples : int, default=100
        The number of half-samples.
    random_state : int, RandomState or None, default=0
    keep : list of names or positions, default=None
        Features that are always selected. They count toward `k`.
    false_selections : float, default=1.0
        Without `k`, Meinshausen and Bühlmann's bound on the expected number of noise features kept.
    """

    def __init__(
        self,
        k: int | None = None,
        *,
        threshold: float = _STABILITY.threshold,
        n_samples: int = _STABILITY.samples,
        random_state: Seed = 0,
        keep: Any = None,
        false_selections: float = _STABILITY.false_selections,
    ) -> None:
        self.k = k
        self.threshold = threshold
        self.false_selections = false_selections
        self.n_samples = n_samples
        self.random_state = random_state
        self.keep = keep

    def _settings(self, sample: Sample) -> State:
        options = {"threshold": self.threshold, "samples": self.n_samples}
        options["false_selections"] = self.false_selections
        return {"method": "stability", "k": self.k, "stability": options}

    def _select(self, sample: Sample, settings: SelectionSettings) -> Selection:
        problem = self._unscaled(sample)
        problem.check_size(settings.k)
        selection = stability.select(problem, settings, Context(), sample.groups)
        return replace(selection, features=selection.details.get("stable", selection.features))


class ConcreteSelector(Baseline):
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
    keep : list of names or positions, default=None
        Features that are always selected. They count toward `k`.
    """

    def __init__(
        self,
        k: int | None = None,
        *,
        supervised: bool = _CONCRETE.supervised,
        n_steps: int = _CONCRETE.steps,
        random_state: Seed = 0,
        keep: Any = None,
    ) -> None:
        self.k = k
        self.supervised = supervised
        self.n_steps = n_steps
        self.random_state = random_state
        self.keep = keep

    def _settings(self, sample: Sample) -> State:
        options = {"supervised": self.supervised, "steps": self.n_steps}
        return {"method": "concrete", "k": self._k_or_half(sample), "concrete": options}
