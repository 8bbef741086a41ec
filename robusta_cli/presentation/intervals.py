"""95% intervals for accuracies and for leads, over the draw of the test rows. In points."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Z = NormalDist().inv_cdf(0.975)


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def _strata(values: ArrayLike, labels: ArrayLike | None, balanced: bool) -> list[np.ndarray]:
    values = np.asarray(values, float)
    if not balanced:
        return [values]
    labels = np.asarray(labels)
    return [values[labels == label] for label in np.unique(labels)]


def _combined(parts: list[Interval]) -> Interval:
    """The mean of independent estimates, by Zou and Donner's sum of their squared margins."""
    means, lows, highs = 100 * np.array(parts).T
    mean = float(means.mean())
    fall = float(np.linalg.norm(means - lows)) / len(parts)
    rise = float(np.linalg.norm(highs - means)) / len(parts)
    return Interval(mean, mean - fall, mean + rise)


def interval(hits: ArrayLike, labels: ArrayLike | None = None, balanced: bool = False) -> Interval:
    """Wilson's interval. A row's hit may be a share, such as that of the trainings that have it
    right, and the interval is then on the wide side."""

    def wilson(hits: np.ndarray) -> Interval:
        n = len(hits)
        mean = float(hits.mean())
        middle = (n * mean + Z**2 / 2) / (n + Z**2)
        half = Z * math.sqrt(n * mean * (1 - mean) + Z**2 / 4) / (n + Z**2)
        return Interval(mean, max(0, middle - half), min(1, middle + half))

    return _combined([wilson(part) for part in _strata(hits, labels, balanced)])


def paired(
    hits_a: ArrayLike, hits_b: ArrayLike, labels: ArrayLike | None = None, balanced: bool = False
) -> Interval:
    """The lead of a over b on the same rows. As in Bonett and Price, one row won and one lost
    are added to the spread, so that a few rows which agree don't make it vanish."""

    def lead(gaps: np.ndarray) -> Interval:
        padded = np.append(gaps, [-1, 1])
        half = Z * float(padded.std()) / math.sqrt(len(padded))
        return Interval(float(gaps.mean()), padded.mean() - half, padded.mean() + half)

    gaps = np.asarray(hits_a, float) - np.asarray(hits_b, float)
    return _combined([lead(part) for part in _strata(gaps, labels, balanced)])
