"""Short fits of a `ManualNet` on some of a problem's columns."""

import numpy as np
import torch
from torch import Tensor

from robusta_cli.classifiers.manual import ManualAdam, ManualNet
from robusta_cli.classifiers.network import Network, standardizer
from robusta_cli.classifiers.tensors import derived_seed
from robusta_cli.problem import Problem, Subset
from robusta_cli.threats.threat import Threat

MOST_ROWS = 20000
CLEAN_SHARE = 4  # a defended fit leaves one row in this many as it is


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

    def window(self, step: int) -> slice:
        # Wrapping at a place that is no multiple of the batch mixes the batches between epochs.
        start = step * self.batch % (len(self.labels) - self.batch + 1)
        return slice(start, start + self.batch)


class SubsetTraining:
    """Training steps on one subset: on attacked rows, if there is a `threat`."""

    def __init__(self, rows: TrainingRows, subset: Subset, threat: Threat | None) -> None:
        self.rows, self.columns = rows, rows.problem.columns_of(subset)
        self.center, self.scale = rows.center[self.columns], rows.scale[self.columns]
        self.threat = threat.restrict(self.columns) if threat else None

    def step(self, adam: ManualAdam, number: int, rate: float) -> tuple[Tensor, Tensor, Tensor]:
        """Take one step. Return its inputs, hidden activations and gradient at the logits."""
        window = self.rows.window(number)
        x = self.rows.standard[:, window].index_select(0, self.columns)
        if self.threat:
            x = self._attacked(adam.net, x, window, self.threat)
        hidden, d_logits = self._forward(adam.net, x, window)
        adam.step(x, hidden, d_logits, rate)
        return x, hidden, d_logits

    def _forward(self, net: ManualNet, x: Tensor, window: slice) -> tuple[Tensor, Tensor]:
        hidden, logits = net.forward(x)
        # Chances too small for a normal float would slow every later product down.
        chances = logits.softmax(0).clamp_(min=1e-12)
        return hidden, chances.sub_(self.rows.targets[:, window]).mul_(self.rows.weights[window])

    def _attacked(self, net: ManualNet, x: Tensor, window: slice, threat: Threat) -> Tensor:
        gradient = (net.w1 @ net.hidden_gradient(*self._forward(net, x, window))).T / self.scale
        gradient[: x.shape[1] // CLEAN_SHARE] = 0
        region = threat.around(x.T * self.scale + self.center, self.rows.labels[window])
        return ((region.farthest(gradient) - self.center) / self.scale).T

    def network(self, net: ManualNet) -> Network:
        """Return `net` as a classifier of unscaled columns."""
        weight = net.w1.T / self.scale
        return Network(((weight, net.b1[:, 0] - weight @ self.center), (net.w2, net.b2[:, 0])))
