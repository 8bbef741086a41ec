"""Fitting the classifier that `model=` names on a subset of the features."""

import numpy as np
import torch
from torch import Tensor

from robusta_cli.classifiers.mlp import fit_adversarial, fit_standard
from robusta_cli.classifiers.network import Network
from robusta_cli.classifiers.tensors import generator
from robusta_cli.errors import RobustaError
from robusta_cli.problem import Problem, Rows, Subset
from robusta_cli.progress import SILENT, Progress
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.tables.splits import sample_rows

DETERMINISTIC = ("svm", "fdrop")


def fit_classifier(
    problem: Problem, rows: Rows, subset: Subset, model: ModelSettings, seed: int
) -> Network:
    """Return a network on the columns of `subset`. Defences prepare for the problem's threat."""
    columns = problem.columns_of(subset)
    x = rows.columns[:, columns]
    if model.name == "standard":
        return fit_standard(problem, x, rows.labels, generator(seed))
    if model.name == "adversarial":
        threat = problem.column_threat.restrict(columns)
        return fit_adversarial(problem, x, rows.labels, threat, model, generator(seed))
    return _fit_linear(problem, x, rows.labels, columns, model)


def fit_classifiers(
    problem: Problem, subset: Subset, model: ModelSettings, progress: Progress = SILENT
) -> list[Network]:
    """Return the protocol's trainings on all the training rows, each from a seed of its own."""
    networks: list[Network] = []
    count = 1 if model.name in DETERMINISTIC else problem.protocol.trainings
    for seed in range(count):
        progress.step("Training classifiers", seed, count)
        networks.append(fit_classifier(problem, problem.train, subset, model, seed))
    progress.step("Training classifiers", count, count)
    return networks


def _fit_linear(
    problem: Problem, x: Tensor, labels: Tensor, columns: Tensor, model: ModelSettings
) -> Network:
    from robusta_cli.classifiers.fdrop.estimator import FDropClassifier

    classifier = FDropClassifier(0, model.C, class_weight="balanced" if problem.balanced else None)
    if model.name == "fdrop":
        if all(kind.flips for kind in problem.column_threat.swaps):
            raise RobustaError("model=fdrop trains against deletion. Add threat=deletion eps=K.")
        for kind in problem.column_threat.restrict(columns).swaps:
            if not kind.flips:
                classifier.set_params(
                    n_deleted=min(kind.count, int(kind.allowed.sum())),
                    protected=np.flatnonzero(~kind.allowed.cpu().numpy()),
                    deleted_value=kind.blank.cpu().numpy(),
                )
    rows = sample_rows(len(x), model.rows)
    classifier.fit(x[rows].cpu().numpy(), labels[rows].cpu().numpy())
    coef, intercept = (
        torch.tensor(values, dtype=x.dtype, device=x.device)
        for values in (classifier.coef_, classifier.intercept_)
    )
    # A class that the sample lacks must never win.
    weight, bias = (
        x.new_zeros(problem.n_classes, x.shape[1]),
        x.new_full((problem.n_classes,), -1e9),
    )
    if len(coef) == 1:
        coef, intercept = torch.cat([0 * coef, coef]), torch.cat([0 * intercept, intercept])
    weight[classifier.classes_], bias[classifier.classes_] = coef, intercept
    return Network(((weight, bias),))
