"""Short fits of a `ManualNet` on some of a problem's columns."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks.region import TensorThreat
from robusta_cli.classifiers.manual import ManualAdam, ManualNet
from robusta_cli.classifiers.network import Network, standardizer
from robusta_cli.classifiers.tensors import derived_seed
from robusta_cli.problem import Problem, Subset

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
        self.problem, self.labels = problem, rows.labels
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
        self.rows, self.columns = rows, rows.problem.columns_of(subset)
        self.center, self.scale = rows.center[self.columns], rows.scale[self.columns]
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
        # Chances too small for a normal float would slow every later product down.
        chances = logits.softmax(0).clamp_(min=1e-12)
        return hidden, chances.sub_(batch.targets).mul_(batch.weights)

    def _attacked(self, net: ManualNet, x: Tensor, batch: Batch, threat: TensorThreat) -> Tensor:
        gradient = net.input_gradient(*self._forward(net, x, batch)) / self.scale
        gradient[: len(batch.labels) // CLEAN_SHARE] = 0
        region = threat.around(x.T.contiguous() * self.scale + self.center, batch.labels)
        return ((region.worst_point(gradient) - self.center) / self.scale).T

    def network(self, net: ManualNet) -> Network:
        """Return `net` as a classifier of unscaled columns."""
        weight = net.w1.T / self.scale
        return Network(((weight, net.b1[0] - weight @ self.center), (net.w2, net.b2[:, 0])))
