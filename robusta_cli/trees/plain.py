"""`model=boosting`: scikit-learn's gradient boosting, undefended, as users would otherwise ship."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from robusta_cli.classifiers.base import Task
from robusta_cli.classifiers.forest import ForestClassifier
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.threads import threads_for
from robusta_cli.trees.forest import Forest, Tree

ROUNDS, LEAST_ROUNDS = 100, 20
MOST_TREES = 600  # each round grows a tree for each class
ROWS_IN_A_LEAF = 20
NEVER = -1e6  # the score of a class without training rows


def fit(task: Task, settings: ModelSettings) -> ForestClassifier:
    x, labels, weights = (values.cpu().numpy() for values in (task.x, task.labels, task.weights))
    classes, base = np.unique(labels), np.full(task.n_classes, NEVER)
    base[classes] = 0
    trees: list[Tree] = []
    if len(classes) > 1:
        model = HistGradientBoostingClassifier(
            max_iter=max(LEAST_ROUNDS, min(ROUNDS, MOST_TREES // len(classes))),
            min_samples_leaf=max(1, min(ROWS_IN_A_LEAF, len(x) // ROWS_IN_A_LEAF)),
            l2_regularization=1.0,  # without it, the scores of rare classes diverge
            early_stopping=False,
            random_state=0,
        )
        with threads_for(x.size):
            model.fit(x, labels, sample_weight=weights if np.ptp(weights) else None)
        trees, base[classes] = trees_of(model, classes, task.n_classes)
    return ForestClassifier(Forest.join(trees, base, np.zeros((0, x.shape[1]), bool)))


def trees_of(
    model: HistGradientBoostingClassifier, classes: np.ndarray, n_classes: int
) -> tuple[list[Tree], np.ndarray]:
    """Return the trees, which score the model's classes as `classes`, and those classes' base."""
    scored = model.n_trees_per_iteration_  # of two classes, only the second
    base = np.zeros(len(classes))
    base[-scored:] = model._baseline_prediction.ravel()
    trees = []
    for predictors in model._predictors:
        for label, predictor in zip(classes[-scored:], predictors, strict=True):
            nodes = predictor.nodes
            trees.append(
                Tree(
                    column=np.where(nodes["is_leaf"], -1, nodes["feature_idx"]),
                    threshold=nodes["num_threshold"],
                    blank_left=nodes["missing_go_to_left"],
                    left=nodes["left"],
                    right=nodes["right"],
                    value=np.outer(nodes["value"], np.arange(n_classes) == label),
                )
            )
    return trees, base
