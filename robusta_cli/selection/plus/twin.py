"""Attacks that are made on other models, and a subset that they do little harm to."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from robusta_cli.classifiers.manual import ManualAdam, ManualNet
from robusta_cli.classifiers.tensors import generator
from robusta_cli.classifiers.trainers import fit_classifier
from robusta_cli.evaluation.measure import measure_subset
from robusta_cli.problem import Problem, Rows
from robusta_cli.selection.evaluators import SubsetTraining, TrainingRows
from robusta_cli.selection.rankings import best_first
from robusta_cli.settings.classifier import AttackSettings, ModelSettings
from robusta_cli.threads import flushing_denormals

# Not that of the protocol's twin. With one twin, a subset is fitted to that network's quirks.
SEEDS = (2**31 + 1, 2**31 + 2, 2**31 + 3)
RECIPE = {"rate": 0.001, "batch": 256}
MOST_ROWS, ROWS_SEEN = 30_000, 150_000
ATTACK = AttackSettings(steps=3)
HIDDEN, RATE = 96, 0.01
ROUNDS, WARM_UP = 10, 5  # rounds of training, with and without dropping
RIDGE = 0.02
ATTACKED_SHARE = 0.4
MEMORY = 0.5


def twin_examples(problem: Problem, features: list[int], rows: Rows) -> Tensor:
    """Train networks on `features` of the fitting rows. Return `rows`, each as attacked on one."""
    fit, protocol = problem.part("fit", MOST_ROWS), problem.protocol.updated(**RECIPE)
    epochs = min(protocol.epochs, ROWS_SEEN // len(fit))
    problem = replace(problem, protocol=protocol.updated(epochs=max(1, epochs)))
    columns = problem.columns_of(features)
    examples = rows.columns[:, columns]
    for turn, seed in enumerate(SEEDS[: len(rows)]):
        own = torch.arange(turn, len(rows), len(SEEDS), device=problem.device)
        twin = fit_classifier(problem, fit, features, ModelSettings(), seed)
        examples[own] = measure_subset(problem, features, twin, rows[own], ATTACK).examples
    return rows.columns.index_copy(1, columns, examples)


@flushing_denormals()
def thinned(
    training_rows: TrainingRows,
    pool: list[int],
    size: int,
    rows: Rows,
    attacked: Tensor,
    steps: int,
    seed: int,
) -> list[int]:
    """Return `size` features of `pool`, the best first. A network trains on clean rows, and keeps
    dropping those whose loss costs it least accuracy on `rows`, as they are and `attacked`."""
    problem, training = training_rows.problem, SubsetTraining(training_rows, pool, None)
    sizes = (len(training.columns), HIDDEN, problem.n_classes)
    adam = ManualAdam(ManualNet.random(*sizes, generator(seed, 4), problem.device))
    alive, worth = np.array(pool), np.zeros(len(problem.names))
    weights = problem.row_weights(rows.labels, rows.weights)
    counts = np.geomspace(len(pool), size, 1 + ROUNDS).round().astype(int)[1:]
    for number, count in enumerate(counts):
        for _ in range(max(1, steps // (ROUNDS + WARM_UP)) * (1 if number else 1 + WARM_UP)):
            training.step(adam, adam.steps, RATE)
        clean, moved = (
            (each[:, training.columns] - training.center) / training.scale
            for each in (rows.columns, attacked)
        )
        gram = clean.T @ clean / len(clean) + RIDGE * torch.eye(clean.shape[1], device=clean.device)
        plain, under_attack = (
            weights @ _harms(adam.net, x, rows.labels, gram) for x in (clean, moved)
        )
        harms = torch.lerp(plain, under_attack, ATTACKED_SHARE)
        owners = problem.feature_of_column[training.columns.cpu().numpy()]
        worth = MEMORY * worth + np.bincount(owners, harms.cpu().numpy(), len(worth))
        worth[list(problem.keep)] = np.inf
        alive = alive[np.sort(best_first(worth[alive])[:count])]
        kept = torch.as_tensor(np.isin(owners, alive), device=problem.device)
        handed_over = torch.linalg.solve(gram[kept][:, kept], gram[kept] @ adam.net.w1)
        adam, training = adam.narrowed(kept), SubsetTraining(training_rows, alive.tolist(), None)
        adam.net.w1.copy_(handed_over)
    return alive[best_first(worth[alive])].tolist()


def _harms(net: ManualNet, x: Tensor, labels: Tensor, gram: Tensor) -> Tensor:
    """How far each row's chance of being right would fall, to first order in its log odds, if
    each column were replaced by what the others say of it."""
    own = torch.eye(net.outputs, device=x.device)[:, labels]
    hidden, logits = net.forward(x.T)
    rivals, precision = logits - 1e9 * own, gram.inverse()
    odds = ((logits * own).sum(0) - rivals.logsumexp(0))[:, None]
    slopes = net.input_gradient(hidden, own - rivals.softmax(0))
    return odds.sigmoid() - (odds - slopes * (x @ precision) / precision.diagonal()).sigmoid()
