"""`model=robust_trees`: stock LightGBM, trained on a bound of its own worst case.

Each movable column goes in twice, one copy constrained to raise the score and one to lower it, so
that f(x) = g(x, x). On a box, f then lies between g(low, high) and g(high, low), and training on
those corners is plain monotone boosting. Both copies map back to the one column.

A box says too much of flips and deletions, as if all could be made at once. So `model.evasions`
leaves them out of it, and adds those that the exact search finds.
"""

from dataclasses import dataclass

import numpy as np

from robusta_cli.attacks.region import TensorRegion
from robusta_cli.classifiers.base import Task
from robusta_cli.classifiers.forest import ForestClassifier
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.tables.splits import stratified_split
from robusta_cli.trees import boxes
from robusta_cli.trees.boosting import Boosting

STAGE, MOST_STAGES = 16, 12  # the rounds between two looks at the rows that are set aside
MOST_TREES = 1000  # each round grows a tree for each class
ASIDE, LEAST_ROWS = 0.15, 2000  # fewer rows cannot tell when to stop, and get two stages
LEAST_GAIN = 0.01  # of the loss on those rows, in a stage
SEARCHES, ROUNDS_BETWEEN = 6, 6


@dataclass(frozen=True)
class RobustTrees(ForestClassifier):
    gains: np.ndarray  # how far each column lowered the loss


def fit(task: Task, settings: ModelSettings) -> RobustTrees:
    x, labels, weights = (values.cpu().numpy() for values in (task.x, task.labels, task.weights))
    region, clean_weight = (
        task.region or task.threat.around(task.x, task.labels),
        settings.clean_weight,
    )
    widest = boxes.around(region)[: None if clean_weight < 1 else 0]
    evading = len(widest) and settings.evasions and task.threat.swaps
    widest = boxes.unswapped(region) if evading else widest
    boosting = Boosting(x, labels, weights, task.n_classes, widest)
    if len(boosting.outputs) and evading:
        _on_evasions(boosting, region, weights, clean_weight)
    elif len(boosting.outputs):
        _on_boxes(boosting, widest, weights, clean_weight)
    return RobustTrees(boosting.forest(), boosting.gains())


def _on_boxes(
    boosting: Boosting, widest: boxes.Boxes, weights: np.ndarray, clean_weight: float
) -> None:
    """Grow while the loss falls on rows that are set aside, and then one stage on all rows."""
    most = MOST_TREES // len(boosting.outputs)
    rounds, aside = max(1, min(STAGE, most // 2)), np.zeros(len(weights), bool)
    stages = min(MOST_STAGES, most // rounds) if len(weights) >= LEAST_ROWS else 0
    objective, before = boosting.train_on(widest), np.inf
    if stages > 2:
        aside[stratified_split(boosting.labels, (1 - ASIDE, ASIDE), 0)[1]] = True
    for _ in range(max(1, stages - 1)):
        boosting.grow(rounds, objective.weights(weights * ~aside, clean_weight))
        loss = objective.losses() @ objective.weights(weights * aside, clean_weight)
        if loss >= before * (1 - LEAST_GAIN):
            break
        before = loss
    boosting.grow(rounds, objective.weights(weights, clean_weight))


def _on_evasions(
    boosting: Boosting, region: TensorRegion, weights: np.ndarray, clean_weight: float
) -> None:
    """After every few rounds, add the evasions that the exact search finds of the trees so far."""
    rounds = max(1, min(ROUNDS_BETWEEN, MOST_TREES // len(boosting.outputs) // (SEARCHES + 1)))
    known = boxes.unswapped(region)
    for stage in range(SEARCHES + 1):
        if stage:
            known += boxes.evaded(boosting.forest(), region, stage)
        boosting.grow(rounds, boosting.train_on(known).weights(weights, clean_weight))
