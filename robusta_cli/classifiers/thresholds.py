"""Choosing the thresholds that turn a column into bits which an attacker can hardly change."""

import numpy as np
import torch

from robusta_cli.attacks.thermometer import Thermometer
from robusta_cli.classifiers.base import Task
from robusta_cli.tables.splits import sample_rows

MOST_ROWS = 10000
CANDIDATES = 48  # spread over the rows, and as many over the different values
LEAST_GAP = 1e-5  # values closer than this differ by rounding only


def choose_steps(task: Task, most: int, least_gain: float) -> Thermometer:
    """Give each column the thresholds that keep the most pairs of rows apart.

    Two rows of different classes are apart if some threshold lies between them whatever the
    attacker does to either. A threshold is added while it raises that number by `least_gain`.
    """
    rows = sample_rows(len(task.x), MOST_ROWS)
    region = task.threat.around(task.x[rows], task.labels[rows])
    labels, weights = (values[rows].cpu().numpy() for values in (task.labels, task.weights))
    limits = (np.ascontiguousarray(limit.cpu().numpy().T) for limit in (region.low, region.high))
    flags = (((task.x == 0) | (task.x == 1)).all(0) & ~task.threat.movable).tolist()
    found = [
        [0.5] if flag else _thresholds(low, high, labels, weights, most, least_gain)
        for flag, low, high in zip(flags, *limits, strict=True)
    ]
    column = np.repeat(np.arange(len(found)), list(map(len, found)))
    threshold = np.concatenate(found).astype(np.float32)
    return Thermometer(
        *(torch.from_numpy(values).to(task.x.device) for values in (column, threshold))
    )


def _candidates(values: np.ndarray) -> np.ndarray:
    """Return middles of the gaps between values, so that rounding never decides a bit."""
    values = np.sort(values).astype(np.float64)
    gaps = np.flatnonzero(np.diff(values) > LEAST_GAP)
    if not len(gaps):
        return values[-1:] + 1
    shares = (np.arange(CANDIDATES) + 0.5) / CANDIDATES
    by_rows = gaps.searchsorted(shares * len(values)).clip(max=len(gaps) - 1)
    chosen = gaps[np.union1d(by_rows, (shares * len(gaps)).astype(int))]
    return (values[chosen] + values[chosen + 1]) / 2


def _thresholds(
    low: np.ndarray,
    high: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    most: int,
    least_gain: float,
) -> np.ndarray:
    candidates = _candidates(np.concatenate([low, high]))
    count, classes = len(candidates), labels.max() + 1

    def under(limit: np.ndarray) -> np.ndarray:
        """The weight (candidates + 1, classes) at or under each candidate, and then in all."""
        places = candidates.searchsorted(limit) * classes + labels
        return np.bincount(places, weights, (count + 1) * classes).reshape(-1, classes).cumsum(0)

    above = under(low)[-1] - under(low)
    # apart[i, j]: the pairs with one row surely under candidate i, and the other surely over j.
    apart = np.zeros((count + 2, count + 2))
    apart[1:, 1:] = under(high) @ (above.sum(1, keepdims=True) - above).T
    places, chosen, total = np.arange(1, count + 1), np.array([0, count + 1]), 0.0
    while len(chosen) - 2 < most:
        slot = chosen.searchsorted(places)
        before, after = chosen[slot - 1], chosen[slot]
        gains = apart[places, places] - apart[before, places]
        gains -= apart[places, after] - apart[before, after]
        if len(chosen) > 2 and gains.max() <= least_gain * total + 1e-9:
            break
        chosen, total = np.union1d(chosen, places[gains.argmax()]), total + gains.max()
    return candidates[chosen[1:-1] - 1]
