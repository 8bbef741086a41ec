"""A model as a detector: its false alarms, and how well its scores rank the positive class."""

from dataclasses import dataclass

import numpy as np
from sklearn import metrics

from robusta_cli.evaluation.measure import Measurement
from robusta_cli.readers.audited import AuditedModel
from robusta_cli.report.scores import Estimate

RESAMPLES = 200
CURVE_POINTS = 150


@dataclass(frozen=True)
class Curves:
    """Shares, thinned to a few hundred points."""

    false_alarms: list[float]
    recall: list[float]
    precision: list[float]


@dataclass(frozen=True)
class Detection:
    positive: str
    fpr: float | None  # the share that was asked for
    false_alarms: Estimate
    attacked_false_alarms: Estimate
    roc_auc: Estimate
    average_precision: Estimate
    precision: float | None
    curves: Curves


def detection(
    model: AuditedModel, found: Measurement, positive: int | None, fpr: float | None
) -> Detection | None:
    """Return None without a positive class, or without rows on both sides of it."""
    is_positive = model.y == positive
    if positive is None or is_positive.all() or not is_positive.any():
        return None
    flagged, attacked = (model.decide(x) == positive for x in (model.cells, found.examples.numpy()))
    margin = model.score(model.cells, positive)
    roc_auc, average_precision = (Estimate(*row) for row in areas(margin, is_positive).tolist())
    return Detection(
        model.labels[positive],
        fpr,
        Estimate.of(flagged[~is_positive]),
        Estimate.of((flagged | attacked)[~is_positive]),
        roc_auc,
        average_precision,
        100 * float(is_positive[flagged].mean()) if flagged.any() else None,
        curves(margin, is_positive),
    )


def margins(scores: np.ndarray, positive: int) -> np.ndarray:
    """Return the positive class's margin over the best other one. A row is flagged above zero."""
    return scores[:, positive] - np.delete(scores, positive, axis=1).max(1)


def curves(margin: np.ndarray, is_positive: np.ndarray) -> Curves:
    false_alarms, recall, _ = metrics.roc_curve(is_positive, margin, drop_intermediate=False)
    caught, wrong = recall[1:] * is_positive.sum(), false_alarms[1:] * (~is_positive).sum()
    # The low false-alarm rates are the ones that matter, so the points crowd there.
    by_alarms = wrong.searchsorted(np.geomspace(0.5, wrong[-1] + 0.5, CURVE_POINTS)) - 1
    by_recall = caught.searchsorted(np.linspace(0, caught[-1], CURVE_POINTS))
    kept = np.union1d(by_alarms, by_recall).clip(0, len(caught) - 1)
    points = (false_alarms[1:], recall[1:], caught / (caught + wrong))
    return Curves(*(values[kept].round(6).tolist() for values in points))


def areas(margin: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    """Return ROC AUC and average precision, in points, each as value, low and high.

    The 95% intervals are by a bootstrap within each class. scikit-learn's two functions would
    sort the rows again for each resample.
    """
    values, rank = np.unique(-margin, return_inverse=True)
    sides, rng = (rank[is_positive], rank[~is_positive]), np.random.default_rng(0)

    def both(positives: np.ndarray, negatives: np.ndarray) -> tuple[float, float]:
        hits, alarms = (np.bincount(side, minlength=len(values)) for side in (positives, negatives))
        caught = hits.cumsum()
        roc = alarms @ (caught - hits / 2) / len(negatives)
        precision = hits @ (caught / np.maximum(caught + alarms.cumsum(), 1))
        return 100 * roc / len(positives), 100 * precision / len(positives)

    draws = [both(*(rng.choice(side, len(side)) for side in sides)) for _ in range(RESAMPLES)]
    return np.vstack([both(*sides), np.quantile(draws, (0.025, 0.975), axis=0)]).T
