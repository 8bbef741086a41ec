"""Attacks that are made on other models, and a subset that they do little harm to."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from robusta_cli.classifiers.backprop import ManualAdam, ManualNet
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
MOST_ROWS = 30_000
ROWS_SEEN = 150_000
ATTACK = AttackSettings(steps=3)
HIDDEN = 96
RATE = 0.01
ROUNDS = 10  # of training, each of which ends by dropping features
WARM_UP = 5  # rounds before those
RIDGE = 0.02
ATTACKED_SHARE = 0.4
MEMORY = 0.5


def twin_examples(problem: Problem, features: list[int], rows: Rows) -> Tensor:
    """Train networks on `features` of the fitting rows. Return `rows`, each as attacked on one."""
    fit = problem.part("fit", MOST_ROWS)
    protocol = problem.protocol.updated(**RECIPE)
    epochs = min(protocol.epochs, ROWS_SEEN // len(fit))
    problem = replace(problem, protocol=protocol.updated(epochs=max(1, epochs)))
    columns = problem.columns_of(features)
    examples = rows.columns[:, columns]
    for turn, seed in enumerate(SEEDS[: len(rows)]):
        share = torch.arange(turn, len(rows), len(SEEDS), device=problem.device)
        twin = fit_classifier(problem, fit, features, ModelSettings(), seed)
        examples[share] = measure_subset(problem, features, twin, rows[share], ATTACK).examples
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
    problem = training_rows.problem
    training = SubsetTraining(training_rows, pool, None)
    adam = ManualAdam(training.random_net(HIDDEN, generator(seed, 4)))
    alive = np.array(pool)
    importance = np.zeros(len(problem.names))
    weights = problem.row_weights(rows.labels, rows.weights)
    round_steps = max(1, steps // (ROUNDS + WARM_UP))
    counts = np.geomspace(len(pool), size, 1 + ROUNDS).round().astype(int)[1:]
    for number, count in enumerate(counts, 1):
        while adam.steps < (WARM_UP + number) * round_steps:
            training.step(adam, adam.steps, RATE)
        clean = training.standardized(rows.columns)
        gram = clean.T @ clean / len(clean) + RIDGE * torch.eye(clean.shape[1], device=clean.device)
        harms = torch.lerp(
            weights @ _harms(adam.net, clean, rows.labels, gram),
            weights @ _harms(adam.net, training.standardized(attacked), rows.labels, gram),
            ATTACKED_SHARE,
        )
        importance *= MEMORY
        importance += np.bincount(training.owners, harms.cpu().numpy(), len(importance))
        importance[list(problem.keep)] = np.inf
        alive = alive[np.sort(best_first(importance[alive])[:count])]
        # The columns that stay take over the weights of those that they can predict.
        kept = torch.as_tensor(np.isin(training.owners, alive), device=problem.device)
        handed_over = torch.linalg.solve(gram[kept][:, kept], gram[kept] @ adam.net.w1)
        adam = adam.narrowed(kept)
        adam.net.w1.copy_(handed_over)
        training = SubsetTraining(training_rows, alive.tolist(), None)
    return alive[best_first(importance[alive])].tolist()


def _harms(net: ManualNet, x: Tensor, labels: Tensor, gram: Tensor) -> Tensor:
    """How far each row's probability of being right would fall, to first order in its log odds,
    if each column were replaced by what the others say of it."""
    one_hot = torch.eye(net.outputs, device=x.device)[:, labels]
    hidden, logits = net.forward(x.T)
    rivals = logits - 1e9 * one_hot
    log_odds = ((logits * one_hot).sum(0) - rivals.logsumexp(0))[:, None]
    slopes = net.input_gradient(hidden, one_hot - rivals.softmax(0))
    precision = gram.inverse()
    falls = slopes * (x @ precision) / precision.diagonal()
    return log_odds.sigmoid() - (log_odds - falls).sigmoid()
