"""Ways to get a classifier for a subset. Each depends on the subset and its order alone, so
what a search has computed is only a cache, and an interrupted one resumes exactly."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks.region import TensorThreat
from robusta_cli.attacks.victim import Model
from robusta_cli.classifiers.backprop import ManualAdam, ManualNet
from robusta_cli.classifiers.network import Network, standardizer
from robusta_cli.classifiers.tensors import derived_seed, generator
from robusta_cli.classifiers.trainers import fit_classifier
from robusta_cli.classifiers.training import unstandardized
from robusta_cli.problem import Problem, Subset
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.settings.selection import SearchSettings

MOST_ROWS = 20000
BATCHES_KEPT = 2048
CLEAN_SHARE = 4  # a defended fit leaves one row in this many as it is


class Batch(NamedTuple):
    standard: Tensor  # (columns, n)
    labels: Tensor
    targets: Tensor  # (classes, n)
    weights: Tensor


class TrainingRows:
    """The fitting rows, shuffled once and laid out so that a subset's batch is a plain slice."""

    def __init__(self, problem: Problem, batch: int, seed: int) -> None:
        order = np.random.default_rng(derived_seed(seed)).permutation(problem.parts["fit"])
        rows = problem.train[order[:MOST_ROWS]]
        self.problem = problem
        self.labels = rows.labels
        self.batch = min(batch, len(rows))
        self.center, self.scale = standardizer(rows.columns)
        self.standard = rows.columns.sub_(self.center).div_(self.scale).T.contiguous()
        self.targets = torch.eye(problem.n_classes, device=problem.device)[:, rows.labels]
        self.weights = problem.row_weights(rows.labels, rows.weights) * len(rows)
        self.batch_at = lru_cache(BATCHES_KEPT)(self._batch_at)

    def start(self, step: int) -> int:
        # Wrapping at a place that is no multiple of the batch mixes the batches between epochs.
        return step * self.batch % (len(self.labels) - self.batch + 1)

    def _batch_at(self, step: int) -> Batch:
        start = self.start(step)
        per_row = (self.standard, self.labels, self.targets, self.weights)
        return Batch(*(values[..., start : start + self.batch] for values in per_row))


class SubsetTraining:
    """Training steps on one subset: on attacked rows, if there is a `threat`."""

    def __init__(self, rows: TrainingRows, subset: Subset, threat: TensorThreat | None) -> None:
        self.rows = rows
        self.columns = rows.problem.columns_of(subset)
        self.center = rows.center[self.columns]
        self.scale = rows.scale[self.columns]
        self.threat = threat.restrict(self.columns) if threat else None

    def step(self, adam: ManualAdam, number: int, rate: float) -> tuple[Tensor, Tensor, Tensor]:
        """Take one step. Return its inputs, hidden activations and gradient at the logits."""
        batch = self.rows.batch_at(number)
        x = batch.standard.index_select(0, self.columns)
        if self.threat:
            x = self._attacked(adam.net, x, batch, self.threat)
        hidden, d_logits = self._forward(adam.net, x, batch)
        adam.step(x, hidden, d_logits, rate)
        return x, hidden, d_logits

    def _forward(self, net: ManualNet, x: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        hidden, logits = net.forward(x)
        # Probabilities too small for a normal float would slow every later product down.
        probabilities = logits.softmax(0).clamp_(min=1e-12)
        return hidden, probabilities.sub_(batch.targets).mul_(batch.weights)

    def _attacked(self, net: ManualNet, x: Tensor, batch: Batch, threat: TensorThreat) -> Tensor:
        gradient = net.input_gradient(*self._forward(net, x, batch)) / self.scale
        gradient[: len(batch.labels) // CLEAN_SHARE] = 0
        region = threat.around(x.T.contiguous() * self.scale + self.center, batch.labels)
        return ((region.worst_point(gradient) - self.center) / self.scale).T

    def random_net(self, hidden: int, rng: torch.Generator) -> ManualNet:
        problem = self.rows.problem
        return ManualNet.random(len(self.columns), hidden, problem.n_classes, rng, problem.device)

    def standardized(self, x: Tensor) -> Tensor:
        """Return the subset's columns of some rows, as the network takes them."""
        return (x[:, self.columns] - self.center) / self.scale

    @property
    def owners(self) -> np.ndarray:
        """The feature of each column."""
        return self.rows.problem.feature_of_column[self.columns.cpu().numpy()]

    def network(self, net: ManualNet) -> Network:
        """Return `net` as a classifier of unscaled columns."""
        layers = [(net.w1.T, net.b1[0]), (net.w2, net.b2[:, 0])]
        return Network(unstandardized(layers, self.center, self.scale))


OrderedSubset = tuple[int, ...]
Evaluator = Callable[[OrderedSubset], Model]

FIRST_FIT_FACTOR = 4  # the first feature has no parent to start from
NETWORKS_KEPT = 1024


class WarmStart:
    """Start from the parent subset's weights, with zeros for the new feature, and train briefly."""

    def __init__(
        self, problem: Problem, settings: SearchSettings, seed: int, defended: bool
    ) -> None:
        self.problem = problem
        self.settings = settings
        self.seed = seed
        self.rows = rows = TrainingRows(problem, settings.batch, seed)
        self.threat = problem.column_threat if defended else None
        self._arrays = [part.cpu().numpy() for part in (rows.standard, rows.targets, rows.weights)]
        self._fit = lru_cache(NETWORKS_KEPT)(self._train)

    def __call__(self, path: OrderedSubset) -> Network:
        # Going down from the root keeps ancestors in the cache, and the recursion shallow.
        for size in range(1, len(path)):
            self._fit(path[:size])
        return self._fit(path)[1]

    def _train(self, path: OrderedSubset) -> tuple[ManualNet, Network]:
        """Return the trained network, both as children start from it and as a classifier."""
        settings = self.settings
        training = SubsetTraining(self.rows, path, self.threat)
        n_steps = settings.steps
        if len(path) > 1:
            parent, _ = self._fit(path[:-1])
            net = parent.widened(len(training.columns) - len(parent.w1))
        else:
            net = training.random_net(settings.hidden, generator(self.seed))
            n_steps *= FIRST_FIT_FACTOR
        first_step = len(path) * settings.steps
        steps = range(first_step, first_step + n_steps)
        rates = np.linspace(settings.rate, 0, n_steps, endpoint=False)
        if self.threat:
            adam = ManualAdam(net)
            for step, rate in zip(steps, rates.tolist(), strict=True):
                training.step(adam, step, rate)
        else:
            from robusta_cli.selection.compiled_fit import descend  # brings Numba

            weights = net.weights.cpu()
            columns = training.columns.cpu().numpy()
            starts = np.array([self.rows.start(step) for step in steps])
            descend(
                weights.numpy(), net.hidden, *self._arrays, columns, self.rows.batch, starts, rates
            )
            net.weights.copy_(weights)
        return net, training.network(net)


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
    graded: bool  # add its probabilities, to give a search without gradients a slope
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
        for name, value in copy.get_params().items():
            if name.endswith("random_state") and value is None:
                copy.set_params(**{name: seed})
        weights = {}
        if rows.weights is not None and has_fit_parameter(copy, "sample_weight"):
            weights["sample_weight"] = rows.weights.cpu().numpy()
        x = rows.columns[:, problem.columns_of(path)]
        copy.fit(x.cpu().numpy(), rows.labels.cpu().numpy(), **weights)
        return Fitted(copy, problem.n_classes, graded)

    return fit
