"""Pruning: train against the attacker, and keep dropping the inputs that matter least."""

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks.region import TensorThreat
from robusta_cli.classifiers.backprop import ManualAdam, ManualNet
from robusta_cli.classifiers.catalog import trainer_of
from robusta_cli.classifiers.tensors import generator
from robusta_cli.classifiers.trainers import task_of
from robusta_cli.classifiers.training import by_autograd, descend
from robusta_cli.classifiers.worst_case import BoundTraining, choose_steps
from robusta_cli.problem import Problem
from robusta_cli.progress import Context
from robusta_cli.selection.base import training_arrays
from robusta_cli.selection.evaluators import SubsetTraining, TrainingRows
from robusta_cli.selection.rankings import best_first
from robusta_cli.selection.scores import f_score
from robusta_cli.settings.selection import SelectionSettings
from robusta_cli.threads import flushing_denormals

HIDDEN = 256
RATE = 0.003
ROUND_STEPS = 10
WARM_UP = 0.05
MOST_FEATURES = 1024  # a wider table is first screened by F score
SCREENING_ROWS = 2000
RIDGE = 0.05
MOST_COMPARED = 400  # columns; above this, inverting their correlations would dominate
GROUP_PENALTY = 1.5
OUTPUT_DECAY = 0.5
MEMORY = 0.5  # how much of a feature's importance carries over from one round to the next


@flushing_denormals()
def pruning_order(
    rows: TrainingRows, factor: float, goal: int, steps: int, seed: int, context: Context
) -> list[int]:
    """Rank the features by how long they survive training at `factor` times the budget.

    A feature's importance is the squared gradient of the loss at a gate on it, summed over rows,
    times the share of it that the other survivors cannot stand in for. Unlike a fixed ranking this
    sees redundancy: once a feature goes, its stand-ins matter more.
    """
    problem = rows.problem
    threat = problem.column_threat.scaled(factor)
    alive = np.arange(len(problem.names))
    dropped: list[int] = []
    importance = np.zeros(len(alive))
    if factor > 1:
        # A one-step attack writes the label into a feature that it can swamp, which then looks
        # important. The run at the plain budget keeps those, in case they do matter.
        sturdiness = spread_over_budget(rows, threat)
        count = max(2 * goal, int((sturdiness > 1).sum()))
        alive, dropped = _keep_best(alive, sturdiness, count, dropped)
    most = max(MOST_FEATURES, 2 * goal)
    if len(alive) > most:
        alive, dropped = _keep_best(alive, relevance(problem), most, dropped)
    training = SubsetTraining(rows, alive.tolist(), threat)
    adam = ManualAdam(training.random_net(HIDDEN, generator(seed, 3)))
    schedule = _schedule(len(alive), goal, steps // ROUND_STEPS)
    for number, size in enumerate(schedule, 1):
        saliency = _train_round(training, adam)
        context.progress.step("Pruning", number, len(schedule))
        if context.out_of_time:
            size = 1
        importance = MEMORY * importance + np.bincount(training.owners, saliency, len(importance))
        importance[list(problem.keep)] = np.inf
        if size < len(alive):
            alive, dropped = _keep_best(alive, importance, size, dropped)
            kept = np.isin(training.owners, alive)
            adam = adam.narrowed(torch.as_tensor(kept, device=problem.device))
            training = SubsetTraining(rows, alive.tolist(), threat)
        if len(alive) == 1:
            break
    context.progress.step("Pruning", len(schedule), len(schedule))
    return [*alive.tolist(), *dropped]


def _train_round(training: SubsetTraining, adam: ManualAdam) -> np.ndarray:
    """Take a round of steps, and return how much each column mattered in them."""
    squares = torch.zeros_like(training.scale)
    inputs = []
    for _ in range(ROUND_STEPS):
        x, hidden, d_logits = training.step(adam, adam.steps, RATE)
        d_x = adam.net.input_gradient(hidden, d_logits).T
        squares += (x * d_x).square().sum(1)
        _shrink(adam.net)
        inputs.append(x)
    return (squares * _uniqueness(torch.cat(inputs, 1), training.owners)).cpu().numpy()


def relevance(problem: Problem) -> np.ndarray:
    """Each feature's F score, by which a wide table is screened. Those to keep come first."""
    scores = problem.by_feature(f_score(*training_arrays(problem, SCREENING_ROWS)))
    scores[list(problem.keep)] = np.inf
    return scores


def _keep_best(
    alive: np.ndarray, scores: np.ndarray, count: int, dropped: list[int]
) -> tuple[np.ndarray, list[int]]:
    """Return the survivors in their first order, and the dropped from the latest and best on."""
    ranked = alive[best_first(scores[alive])]
    return np.sort(ranked[:count]), [*ranked[count:].tolist(), *dropped]


def spread_over_budget(rows: TrainingRows, threat: TensorThreat) -> np.ndarray:
    """Return each feature's standard deviation, in units of the attacker's budget for it."""
    problem = rows.problem
    down, up = threat.box.budgets(problem.part("fit", 1000).columns)
    varies = rows.standard.amax(1) > rows.standard.amin(1)
    by_column = (rows.scale / torch.maximum(down, up).mean(0)).where(varies, 0)
    ratios = problem.by_feature(by_column.cpu().numpy())
    ratios[list(problem.keep)] = np.inf
    return ratios


def _uniqueness(x: Tensor, owners: np.ndarray) -> Tensor:
    """The share of each column's variance that other features can't explain; `x` is (m, n)."""
    if len(x) > MOST_COMPARED:
        return torch.ones_like(x[:, 0])
    x = torch.nn.functional.normalize(x - x.mean(1, keepdim=True))
    correlations = x @ x.T + RIDGE * torch.eye(len(x), device=x.device)
    siblings = torch.as_tensor(owners[:, None] == owners, device=x.device)
    return (correlations * siblings).inverse().diagonal() / correlations.inverse().diagonal()


def _shrink(net: ManualNet) -> None:
    """A group-lasso step. It makes near copies of a feature compete, where they would share the
    load and all look dispensable. Decaying the next layer stops it from making up the loss."""
    net.w1.mul_((1 - GROUP_PENALTY * RATE / net.w1.norm(dim=1, keepdim=True)).clamp_(min=0))
    net.w2.mul_(1 - OUTPUT_DECAY * RATE)


def _schedule(count: int, goal: int, rounds: int) -> np.ndarray:
    """Sizes by round: geometric and slowing down to `goal`, then quickly down to one."""
    done = np.linspace(0, 1, max(rounds, 2))
    approach = 1 - np.interp(done, [WARM_UP, 0.8], [1, 0]) ** 2
    sizes = count * (goal / count) ** approach / goal ** np.interp(done, [0.8, 1], [0, 1])
    return sizes.round().astype(int).clip(1)


BOUND_HIDDEN = 64
BOUND_BATCH = 128
THRESHOLDS = 3  # coarser than the real classifier's, for speed
LEAST_GAIN = 0.1
BOUND_RATE = 0.02
BOUND_GROUP_PENALTY = 0.001


def bound_order(
    problem: Problem, pool: list[int], goal: int, settings: SelectionSettings
) -> list[int]:
    """Rank `pool` by how long each feature survives, while it shrinks to `goal` and then to one.

    A group lasso makes near copies compete, and the bound itself starves a feature that the
    attacker controls, so the size of a feature's weights says what it adds to the proof.
    """
    trainer = trainer_of(settings.model.name)
    rows = problem.part("fit", settings.plus.rows)
    task = task_of(problem, rows, pool, settings.seed)
    columns = problem.columns_of(pool)
    steps = None
    if "thresholds" in trainer.uses and settings.model.thresholds:
        steps = choose_steps(task, THRESHOLDS, LEAST_GAIN)
    if steps:
        columns = columns[steps.column]
    training = BoundTraining(task, steps, [] if trainer.linear else [BOUND_HIDDEN], 0.1)
    weight = training.layers[0][0]
    owner = torch.as_tensor(problem.feature_of_column).to(columns.device)[columns]
    spreads = training.spread / training.scale
    alive = np.array(pool)
    total = max(ROUND_STEPS, settings.plus.steps // 2)
    dropped: list[int] = []
    kept = torch.ones_like(spreads)

    def sizes() -> Tensor:
        squares = weight.square().sum(0) * spreads.square()
        return (squares.new_zeros(len(problem.names)).index_add(0, owner, squares) + 1e-12).sqrt()

    def loss(batch: Tensor, done: float) -> Tensor:
        return training.loss(batch, 2 * done) + BOUND_GROUP_PENALTY * sizes().sum()

    def prune(count: int) -> None:
        nonlocal alive, dropped, kept
        if count % ROUND_STEPS == 0 or count == total:
            log_size = np.interp(count / total, [0.2, 0.8, 1], np.log([len(pool), goal, 1]))
            scores = sizes().detach().cpu().numpy()
            scores[list(problem.keep)] = np.inf
            ranked = alive[best_first(scores[alive])]
            size = round(np.exp(log_size))
            alive = ranked[:size]
            dropped = [*ranked[size:].tolist(), *dropped]
            kept = torch.isin(owner, torch.as_tensor(alive).to(owner))
        weight.detach().mul_(kept)

    gradients = by_autograd(training.layers, loss)
    descend(
        task, training.layers, gradients, total, BOUND_BATCH, lambda _: BOUND_RATE, after_step=prune
    )
    return [*alive.tolist(), *dropped]
