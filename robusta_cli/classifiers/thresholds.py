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
    labels = region.labels.cpu().numpy()
    weights = task.weights[rows].cpu().numpy()
    low = region.low.cpu().numpy().T.copy()
    high = region.high.cpu().numpy().T.copy()
    is_binary = ((task.x == 0) | (task.x == 1)).all(0)
    by_column = []
    for column, is_flag in enumerate((is_binary & ~task.threat.movable).tolist()):
        if is_flag:
            by_column.append(np.array([0.5]))
        else:
            limits = low[column], high[column]
            by_column.append(_thresholds(*limits, labels, weights, most, least_gain))
    columns = np.repeat(np.arange(len(by_column)), list(map(len, by_column)))
    return Thermometer(
        task.labels.new_tensor(columns),
        task.x.new_tensor(np.concatenate(by_column), dtype=torch.float32),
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
    count = len(candidates)
    classes = labels.max() + 1

    def under(limit: np.ndarray) -> np.ndarray:
        """The weight (candidates + 1, classes) at or under each candidate, and then in all."""
        places = candidates.searchsorted(limit) * classes + labels
        return np.bincount(places, weights, (count + 1) * classes).reshape(-1, classes).cumsum(0)

    above = under(low)[-1] - under(low)
    # apart[i, j]: the pairs with one row surely under candidate i, and the other surely over j.
    apart = np.zeros((count + 2, count + 2))
    apart[1:, 1:] = under(high) @ (above.sum(1, keepdims=True) - above).T
    places = np.arange(1, count + 1)
    chosen = np.array([0, count + 1])  # the two ends stand for no threshold
    total = 0.0
    while len(chosen) - 2 < most:
        slot = chosen.searchsorted(places)
        before = chosen[slot - 1]
        after = chosen[slot]
        gains = apart[places, places] - apart[before, places]
        gains -= apart[places, after] - apart[before, after]
        if len(chosen) > 2 and gains.max() <= least_gain * total + 1e-9:
            break
        chosen = np.union1d(chosen, places[gains.argmax()])
        total += gains.max()
    return candidates[chosen[1:-1] - 1]
