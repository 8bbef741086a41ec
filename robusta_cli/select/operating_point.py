"""A detector's threshold, and its probabilities."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from robusta_cli.export.export import Calibration

CLEARANCE = 1e-6  # between the threshold and the nearest negative that it must not flag
HOPELESS = -100  # a score this far behind the best is as good as any lower one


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
