"""The paper's feature scores: three for performance, one for robustness, and their means."""

import warnings
from dataclasses import replace

import numpy as np
from torch import Tensor

from robusta_cli import plugins
from robusta_cli.attacks.victim import Model
from robusta_cli.classifiers.base import Classifier
from robusta_cli.classifiers.trainers import fit_classifier
from robusta_cli.errors import RobustaError
from robusta_cli.evaluation.validation import Validator
from robusta_cli.problem import Problem
from robusta_cli.progress import SILENT, Progress
from robusta_cli.selection.base import training_arrays
from robusta_cli.selection.rankings import mutual_information
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.settings.selection import QUEUES, Queue, call_of
from robusta_cli.threads import allowed_threads

IG_ROWS = 1000
IG_STEPS = 20
BATCHES = 10  # a batch as large as the sample would give one step an epoch
LEAST_BATCH = 32


def tree_importance(x: np.ndarray, labels: np.ndarray, weights: Tensor, seed: int) -> np.ndarray:
    from sklearn.ensemble import ExtraTreesClassifier

    trees = ExtraTreesClassifier(random_state=seed, n_jobs=allowed_threads())
    return trees.fit(x, labels, (weights / weights.max()).cpu().numpy()).feature_importances_


def f_score(x: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """ANOVA's F. A constant column gets 0, and a perfect separator the highest score."""
    from sklearn.feature_selection import f_classif

    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        f = f_classif(x - x.mean(0, dtype=np.float64), labels)[0]
    f[np.isnan(f) | (np.ptp(x, axis=0) == 0)] = 0
    # Rounding can leave a perfect separator's zero denominator tiny, or negative.
    perfect = np.abs(f) > 1e12
    f[perfect] = 2 * max(f[~perfect].max(initial=0), 1)
    return f.clip(0)


def integrated_gradients(model: Model, x: Tensor, attacked: Tensor, labels: Tensor) -> Tensor:
    """Attribute the change in the true class's logit, from `x` to `attacked`, to the columns."""
    from captum.attr import IntegratedGradients  # it takes a second to load

    # One point of the path at a time, so that memory does not grow with the steps.
    attributions = IntegratedGradients(model).attribute(
        attacked, baselines=x, target=labels, n_steps=IG_STEPS, internal_batch_size=len(x)
    )
    return attributions.detach().to(x)


def full_model(problem: Problem, rows: int, seed: int) -> Classifier:
    """Train by the protocol on all features of some rows, in batches that suit that many."""
    fit = problem.part("fit", rows)
    protocol = problem.protocol
    batch = min(protocol.batch, max(LEAST_BATCH, len(fit) // BATCHES))
    problem = replace(problem, protocol=protocol.updated(batch=batch))
    return fit_classifier(problem, fit, range(len(problem.names)), ModelSettings(), seed)


def fragility(problem: Problem, rows: int, seed: int) -> np.ndarray:
    """Return each column's mean absolute attribution under PGD, on a model with all features."""
    everything = range(len(problem.names))
    model = full_model(problem, rows, seed)
    validator = Validator(problem, most=IG_ROWS)
    columns = problem.columns_of(everything)
    x = validator.rows.columns[:, columns]
    attacked = validator.attacked(everything, model)
    attributions = integrated_gradients(model, x, attacked, validator.rows.labels)
    return attributions.abs().mean(0)[columns.argsort()].cpu().numpy()


def normalised(scores: np.ndarray) -> np.ndarray:
    return (scores - scores.min()) / (np.ptp(scores) or 1)


def feature_scores(
    problem: Problem, rows: int, seed: int, ig_quantile: float = 1, progress: Progress = SILENT
) -> dict[str, np.ndarray]:
    """Return the six queues' scores and `ig`, each in [0, 1] per feature; higher is better."""
    fit = problem.part("fit", rows)
    x = fit.columns.cpu().numpy()
    labels = fit.labels.cpu().numpy()
    weights = problem.row_weights(fit.labels, fit.weights)
    scorers = {
        "mi": lambda: mutual_information(x, labels, seed),
        "tree": lambda: tree_importance(x, labels, weights, seed),
        "f": lambda: f_score(x, labels),
        "ig": lambda: fragility(problem, rows, seed),
    }
    scores: dict[str, np.ndarray] = {}
    for name, scorer in scorers.items():
        progress.step("Scoring features", len(scores), len(scorers))
        scores[name] = normalised(problem.by_feature(scorer()))
    progress.step("Scoring features", len(scores), len(scorers))
    varies = problem.by_feature(np.ptp(x, axis=0)) > 0
    fragile = np.minimum(scores["ig"], np.quantile(scores["ig"], ig_quantile))
    scores["ig"] = (1 - normalised(fragile)) * varies
    return scores | {f"{name}_ig": (scores[name] + scores["ig"]) / 2 for name in QUEUES[:3]}


def plug_in_scores(problem: Problem, rows: int, queue: Queue) -> np.ndarray:
    """Return the scores of a user's `function(x, labels)`, in [0, 1] per feature."""
    target, arguments = call_of(queue)
    module, _, name = target.rpartition(".")
    function = getattr(plugins.load("queues", module, name), name)
    x, labels = training_arrays(problem, rows)
    scores = np.asarray(function(x.copy(), labels.copy(), **arguments), float)
    if scores.shape != x.shape[1:] or not np.isfinite(scores).all():
        raise RobustaError(f"The queue {target} must return {x.shape[1]} finite numbers.")
    return normalised(problem.by_feature(scores))
