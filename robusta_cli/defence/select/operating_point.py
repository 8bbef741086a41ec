"""A detector's threshold, its probabilities, and how well its scores rank the positive class."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn import metrics

from robusta_cli.runtime.export import Calibration

CLEARANCE = 1e-6  # between the threshold and the nearest negative that it must not flag
HOPELESS = -100  # a score this far behind the best is as good as any lower one
RESAMPLES = 200
CURVE_POINTS = 150


def margins(scores: np.ndarray, positive: int) -> np.ndarray:
    """Return the positive class's lead over the best other one. A row is flagged above zero."""
    return scores[:, positive] - np.delete(scores, positive, axis=1).max(1)


def threshold(negatives: np.ndarray, fpr: float, weights: np.ndarray | None = None) -> float:
    """Return a threshold that at most `fpr` of these margins exceed, and as many as ties allow.

    It lies halfway between two margins, so that rounding cannot move a row across it.
    """
    values, index = np.unique(negatives.round(9), return_inverse=True)
    shares = np.bincount(index, weights)
    above = 1 - shares.cumsum() / shares.sum()
    last = int(np.argmax(above <= fpr + 1e-12))
    if last + 1 == len(values):
        return float(values[last]) + CLEARANCE
    return float(values[last : last + 2].mean())


def calibrate(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray | None, biased: bool
) -> Calibration:
    """Fit a temperature to held-out scores, and if `biased` a constant for each class too.

    The targets are smoothed as Platt's are, so that separable rows do not yield certainty.
    """
    classes = scores.shape[1]
    scores = np.maximum(scores - scores.max(1, keepdims=True), HOPELESS)
    doubt = 1 / (np.bincount(labels)[labels, None] + 2)
    targets = np.where(np.arange(classes) == labels[:, None], 1 - doubt, doubt / (classes - 1))
    shares = np.ones(len(labels)) if weights is None else weights.astype(np.float64)
    shares = shares[:, None] / shares.sum()

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(values[0] * scores + values[1:], axis=1)
        errors = shares * (np.exp(logs) - targets)
        return -(shares * targets * logs).sum(), np.array([(errors * scores).sum(), *errors.sum(0)])

    bounds = [(1e-3, 1e3), *[(HOPELESS, -HOPELESS) if biased else (0, 0)] * classes]
    scale, *bias = minimize(loss, np.r_[1.0, np.zeros(classes)], jac=True, bounds=bounds).x.tolist()
    return Calibration(scale, bias)


@dataclass(frozen=True)
class Curves:
    """Shares, thinned to a few hundred points."""

    false_alarms: list[float]
    recall: list[float]
    precision: list[float]


def curves(lead: np.ndarray, is_positive: np.ndarray) -> Curves:
    false_alarms, recall, _ = metrics.roc_curve(is_positive, lead, drop_intermediate=False)
    caught, wrong = recall[1:] * is_positive.sum(), false_alarms[1:] * (~is_positive).sum()
    # The low false-alarm rates are the ones that matter, so the points crowd there.
    by_alarms = wrong.searchsorted(np.geomspace(0.5, wrong[-1] + 0.5, CURVE_POINTS)) - 1
    by_recall = caught.searchsorted(np.linspace(0, caught[-1], CURVE_POINTS))
    kept = np.union1d(by_alarms, by_recall).clip(0, len(caught) - 1)
    points = (false_alarms[1:], recall[1:], caught / (caught + wrong))
    return Curves(*(values[kept].round(6).tolist() for values in points))


def areas(lead: np.ndarray, is_positive: np.ndarray) -> np.ndarray:
    """Return ROC AUC and average precision, in points, each as value, low and high.

    The 95% intervals are by a bootstrap within each class. scikit-learn's two functions would
    sort the rows again for each resample.
    """
    values, rank = np.unique(-lead, return_inverse=True)
    sides, rng = (rank[is_positive], rank[~is_positive]), np.random.default_rng(0)

    def both(positives: np.ndarray, negatives: np.ndarray) -> tuple[float, float]:
        hits, alarms = (np.bincount(side, minlength=len(values)) for side in (positives, negatives))
        caught = hits.cumsum()
        roc = alarms @ (caught - hits / 2) / len(negatives)
        precision = hits @ (caught / np.maximum(caught + alarms.cumsum(), 1))
        return 100 * roc / len(positives), 100 * precision / len(positives)

    draws = [both(*(rng.choice(side, len(side)) for side in sides)) for _ in range(RESAMPLES)]
    return np.vstack([both(*sides), np.quantile(draws, (0.025, 0.975), axis=0)]).T
