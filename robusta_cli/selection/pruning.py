"""Adversarial pruning: train on attacked rows, and keep dropping the inputs that matter least."""

import numpy as np
import torch
from torch import Tensor

from robusta_cli.models.lean import LeanAdam, LeanNet
from robusta_cli.models.tensors import generator
from robusta_cli.problem import Problem
from robusta_cli.search.quick_training import SubsetTraining, TrainingRows
from robusta_cli.threats.threat import Threat

HIDDEN = 256
RATE = 0.003
ROUND_STEPS = 10
WARM_UP = 0.05
MEMORY = 0.5  # how much of a feature's importance carries over from one round to the next


def pruning_order(
    rows: TrainingRows, threat: Threat, goal: int, steps: int, seed: int
) -> list[int]:
    """Rank the features by how long they survive. Most steps go to the sizes just above `goal`.

    A feature's importance is the squared gradient of the loss at a gate on it, summed over rows.
    Unlike a fixed ranking this sees redundancy: once a feature goes, its stand-ins matter more.
    """
    problem = rows.problem
    alive = np.arange(len(problem.names))
    training = SubsetTraining(rows, alive.tolist(), threat)
    sizes = (len(training.columns), HIDDEN, problem.n_classes)
    adam = LeanAdam(LeanNet.random(*sizes, generator(seed, 3), problem.device))
    importance, dropped = np.zeros(len(alive)), []
    for number, size in enumerate(_schedule(len(alive), goal, steps // ROUND_STEPS)):
        squares = torch.zeros(len(training.columns), device=problem.device)
        for step in range(number * ROUND_STEPS, (number + 1) * ROUND_STEPS):
            x, hidden, d_logits = training.step(adam, step, RATE)
            squares += (
                (x * (adam.net.w1 @ adam.net.hidden_gradient(hidden, d_logits))).square().sum(1)
            )
        owners = problem.feature_of_column[training.columns.cpu().numpy()]
        importance = MEMORY * importance + np.bincount(
            owners, squares.cpu().numpy(), len(importance)
        )
        importance[list(problem.keep)] = np.inf
        if size < len(alive):
            ranked = alive[np.argsort(-importance[alive], kind="stable")]
            dropped = [*ranked[size:].tolist(), *dropped]
            alive = np.sort(ranked[:size])
            adam = _narrowed(adam, torch.as_tensor(np.isin(owners, alive), device=problem.device))
            training = SubsetTraining(rows, alive.tolist(), threat)
    return [*alive.tolist(), *dropped]


def _schedule(count: int, goal: int, rounds: int) -> np.ndarray:
    """Sizes by round: geometric and slowing down to `goal`, then quickly down to one."""
    done = np.linspace(0, 1, max(rounds, 2))
    approach = 1 - np.interp(done, [WARM_UP, 0.8], [1, 0]) ** 2
    sizes = count * (goal / count) ** approach / goal ** np.interp(done, [0.8, 1], [0, 1])
    return sizes.round().astype(int).clip(1)


def _narrowed(adam: LeanAdam, kept: Tensor) -> LeanAdam:
    """Remove inputs from a network in training. They are centred, so the bias needs no change."""
    net = adam.net

    def cut(flat: Tensor) -> Tensor:
        *others, w1 = net.views(flat)
        return torch.cat([values.flatten() for values in (*others, w1[kept])])

    narrow = LeanAdam(LeanNet(cut(net.weights), net.hidden, net.outputs))
    narrow.mean, narrow.square, narrow.steps = cut(adam.mean), cut(adam.square), adam.steps
    return narrow
