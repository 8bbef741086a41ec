"""Three ways to get a classifier for a subset. Each depends on the subset and its order alone,
so what a search has computed is only a cache, and an interrupted one resumes exactly."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from robusta_cli.classifiers.manual import ManualAdam, ManualNet
from robusta_cli.classifiers.network import Network
from robusta_cli.classifiers.tensors import generator
from robusta_cli.classifiers.trainers import fit_classifier
from robusta_cli.problem import Problem
from robusta_cli.selection.quick_training import SubsetTraining, TrainingRows
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.settings.selection import SearchSettings
from robusta_cli.threats.victim import Model

OrderedSubset = tuple[int, ...]
Evaluator = Callable[[OrderedSubset], Model]

FIRST_FIT_FACTOR = 4  # the first feature has no parent to start from
NETWORKS_KEPT = 1024


class _ShortFits:
    """Start from the parent subset's weights, with zeros for the new feature, and train briefly."""

    def __init__(
        self, problem: Problem, settings: SearchSettings, seed: int, defended: bool
    ) -> None:
        self.problem, self.settings, self.seed = problem, settings, seed
        self.rows = TrainingRows(problem, settings.batch, seed)
        self.threat = problem.column_threat if defended else None

    def _start(self, parent: ManualNet | None, width: int) -> ManualNet:
        if parent:
            return parent.widened(width - len(parent.w1))
        sizes = (width, self.settings.hidden, self.problem.n_classes)
        return ManualNet.random(*sizes, generator(self.seed), self.problem.device)

    def _descend(self, training: SubsetTraining, net: ManualNet, size: int) -> None:
        adam, first_step = ManualAdam(net), size * self.settings.steps
        steps = self.settings.steps * (FIRST_FIT_FACTOR if size == 1 else 1)
        for step in range(steps):
            training.step(adam, first_step + step, self.settings.rate * (1 - step / steps))


class WarmStart(_ShortFits):
    """One subset at a time, for a search whose next step depends on this one."""

    def __call__(self, path: OrderedSubset) -> Network:
        # Going down from the root keeps ancestors in the cache, and the recursion shallow.
        for size in range(1, len(path)):
            self._fit(path[:size])
        return self._fit(path)[1]

    @cached_property
    def _fit(self) -> Callable[[OrderedSubset], tuple[ManualNet, Network]]:
        return lru_cache(NETWORKS_KEPT)(self._train)

    def _train(self, path: OrderedSubset) -> tuple[ManualNet, Network]:
        training = SubsetTraining(self.rows, path, self.threat)
        net = self._start(self._fit(path[:-1])[0] if path[1:] else None, len(training.columns))
        self._descend(training, net, len(path))
        return net, training.network(net)


class WarmStarts(_ShortFits):
    """`WarmStart` for many subsets of one size, trained as one stack. Only the rounding differs."""

    def __call__(self, paths: Sequence[OrderedSubset]) -> list[Network]:
        for size in range(1, len(paths[0]) + 1):
            openings = dict.fromkeys(path[:size] for path in paths)
            if new := [path for path in openings if path not in self._nets]:
                self._train(new)
        return [SubsetTraining(self.rows, path, None).network(self._nets[path]) for path in paths]

    @cached_property
    def _nets(self) -> dict[OrderedSubset, ManualNet]:
        return {}

    def _train(self, paths: list[OrderedSubset]) -> None:
        features = sorted({feature for path in paths for feature in path})
        columns = self.problem.columns_of(features)
        # For each subset, the matrix that picks its own columns out of those.
        picks = [(self.problem.columns_of(path)[:, None] == columns).float() for path in paths]
        starts = []
        for path, pick in zip(paths, picks, strict=True):
            net = self._start(self._nets.get(path[:-1]), len(pick))
            starts.append(net.with_inputs(pick.T @ net.w1).weights)
        stack, seen = net.like(torch.stack(starts)), torch.stack([pick.sum(0) for pick in picks])
        self._descend(SubsetTraining(self.rows, features, self.threat, seen), stack, len(paths[0]))
        for path, pick, net in zip(paths, picks, map(stack.like, stack.weights), strict=True):
            self._nets[path] = net.with_inputs(pick @ net.w1)


def retrain(problem: Problem, seed: int) -> Evaluator:
    """The paper's way: a full fit by the protocol, from scratch."""
    rows = problem.part("fit")

    @lru_cache(NETWORKS_KEPT)
    def fit(path: OrderedSubset) -> Model:
        return fit_classifier(problem, rows, path, ModelSettings(), seed)

    return fit


@dataclass(frozen=True)
class Fitted:
    """A scikit-learn classifier's answers, as scores."""

    estimator: Any
    classes: int
    graded: bool  # add its chances, so that a search without gradients has a slope to climb
    differentiable = False

    def __call__(self, x: Tensor) -> Tensor:
        rows = x.cpu().numpy()
        scores = np.eye(self.classes)[self.estimator.predict(rows)]
        if self.graded and hasattr(self.estimator, "predict_proba"):
            scores[:, self.estimator.classes_] += self.estimator.predict_proba(rows) / 2
        return torch.from_numpy(scores).to(x)


def refit(problem: Problem, estimator: Any, seed: int, graded: bool = False) -> Evaluator:
    """Fit a copy of any scikit-learn classifier."""
    from sklearn.base import clone
    from sklearn.utils.validation import has_fit_parameter

    rows = problem.part("fit")

    @lru_cache(8)
    def fit(path: OrderedSubset) -> Model:
        copy = clone(estimator.for_subset(path) if hasattr(estimator, "for_subset") else estimator)
        params = copy.get_params()
        unseeded = [
            n for n, value in params.items() if n.endswith("random_state") and value is None
        ]
        copy.set_params(**dict.fromkeys(unseeded, seed))
        weights = {}
        if rows.weights is not None and has_fit_parameter(copy, "sample_weight"):
            weights["sample_weight"] = rows.weights.cpu().numpy()
        x = rows.columns[:, problem.columns_of(path)]
        copy.fit(x.cpu().numpy(), rows.labels.cpu().numpy(), **weights)
        return Fitted(copy, problem.n_classes, graded)

    return fit
