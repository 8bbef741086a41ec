"""`model=fdrop`: a linear classifier, trained for the worst deletions."""

import numpy as np
import torch

from robusta_cli.classifiers.base import Task
from robusta_cli.classifiers.fdrop.estimator import FDropClassifier
from robusta_cli.classifiers.network import Network
from robusta_cli.errors import RobustaError
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.tables.splits import sample_rows


def fit(task: Task, settings: ModelSettings) -> Network:
    estimator = FDropClassifier(0, settings.C)
    deletions = [kind for kind in task.threat.swaps if not kind.flips]
    if not deletions and task.threat.continuous:
        raise RobustaError("model=fdrop trains against deletion. Add threat=deletion eps=K.")
    for kind in deletions:
        estimator.set_params(
            n_deleted=min(kind.count, int(kind.allowed.sum())),
            protected=np.flatnonzero(~kind.allowed.cpu().numpy()),
            deleted_value=kind.blank.cpu().numpy(),
        )
    return fit_linear(task, estimator, settings.rows)


def fit_linear(task: Task, estimator: FDropClassifier, most: int) -> Network:
    """The solver has one cost for a class, so rows that weigh unevenly within it are resampled."""
    x = task.x
    labels = task.labels.cpu().numpy()
    weights = task.weights.cpu().double().numpy()
    costs = np.bincount(labels, weights) / np.bincount(labels).clip(1)
    shares = weights / costs[labels].clip(1e-30)
    rows = sample_rows(len(x), most)
    if not np.allclose(shares, 1):
        rows = np.random.default_rng(0).choice(len(x), len(rows), p=shares / shares.sum())
    estimator.set_params(class_weight={label: costs[label] for label in np.unique(labels[rows])})
    estimator.fit(x[rows].cpu().numpy(), labels[rows])
    coef = x.new_tensor(estimator.coef_)
    intercept = x.new_tensor(estimator.intercept_)
    if len(coef) == 1:  # two classes: the first scores 0
        coef = torch.cat([0 * coef, coef])
        intercept = torch.cat([0 * intercept, intercept])
    # A class that the sample lacks must never win.
    weight = x.new_zeros(task.n_classes, x.shape[1])
    bias = x.new_full((task.n_classes,), -1e9)
    weight[estimator.classes_] = coef
    bias[estimator.classes_] = intercept
    return Network(((weight, bias),))
