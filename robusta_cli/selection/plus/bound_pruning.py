"""Pruning for the proof: train on the bound, and keep dropping the features with least weight."""

import numpy as np
import torch
from torch import Tensor

from robusta_cli.classifiers.catalog import trainer_of
from robusta_cli.classifiers.thresholds import choose_steps
from robusta_cli.classifiers.trainers import task_of
from robusta_cli.classifiers.training import by_autograd, descend
from robusta_cli.classifiers.worst_case import BoundTraining
from robusta_cli.problem import Problem
from robusta_cli.selection.rankings import best_first
from robusta_cli.settings.selection import SelectionSettings

HIDDEN = 64
BATCH = 128
THRESHOLDS, LEAST_GAIN = 3, 0.1  # coarser than the real classifier's, for speed
RATE = 0.02
GROUP_PENALTY = 0.001
ROUND_STEPS = 10


def bound_order(
    problem: Problem, pool: list[int], goal: int, settings: SelectionSettings
) -> list[int]:
    """Rank `pool` by how long each feature survives, while it shrinks to `goal` and then to one.

    A group lasso makes near copies compete, and the bound itself starves a feature that the
    attacker controls, so the size of a feature's weights says what it adds to the proof.
    """
    trainer, rows = trainer_of(settings.model.name), problem.part("fit", settings.plus.rows)
    task = task_of(problem, rows, pool, settings.seed)
    stepped = "thresholds" in trainer.uses and settings.model.thresholds
    steps = choose_steps(task, THRESHOLDS, LEAST_GAIN) if stepped else None
    training = BoundTraining(task, steps, [] if trainer.linear else [HIDDEN], 0.1)
    weight = training.layers[0][0]
    columns = problem.columns_of(pool)[steps.column if steps else slice(None)]
    owner = torch.as_tensor(problem.feature_of_column).to(columns.device)[columns]
    spreads = training.spread / training.scale
    alive, total = np.array(pool), max(ROUND_STEPS, settings.plus.steps // 2)
    dropped: list[int] = []
    kept = torch.ones_like(spreads)

    def sizes() -> Tensor:
        squares = weight.square().sum(0) * spreads.square()
        return (squares.new_zeros(len(problem.names)).index_add(0, owner, squares) + 1e-12).sqrt()

    def loss(batch: Tensor, done: float) -> Tensor:
        return training.loss(batch, 2 * done) + GROUP_PENALTY * sizes().sum()

    def prune(count: int) -> None:
        nonlocal alive, dropped, kept
        if count % ROUND_STEPS == 0 or count == total:
            shares = np.interp(count / total, [0.2, 0.8, 1], np.log([len(pool), goal, 1]))
            scores = sizes().detach().cpu().numpy()
            scores[list(problem.keep)] = np.inf
            ranked, size = alive[best_first(scores[alive])], round(np.exp(shares))
            alive, dropped = ranked[:size], [*ranked[size:].tolist(), *dropped]
            kept = torch.isin(owner, torch.as_tensor(alive).to(owner))
        weight.detach().mul_(kept)

    gradients = by_autograd(training.layers, loss)
    descend(task, training.layers, gradients, total, BATCH, lambda _: RATE, after_step=prune)
    return [*alive.tolist(), *dropped]
