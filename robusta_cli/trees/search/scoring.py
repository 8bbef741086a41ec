"""`Forest.scores`, compiled, since checking evasions and proofs takes many passes over the rows."""

import numpy as np

from robusta_cli.compiling import entry
from robusta_cli.trees.forest import Forest

CELLS_AT_ONCE = 2**15  # they stay in the processor's cache, while one tree after another reads them


def scores(forest: Forest, values: np.ndarray) -> np.ndarray:
    """Return float64 (rows, classes). The greatest decides."""
    sums = np.zeros((len(values), len(forest.base)))
    step = max(1, CELLS_AT_ONCE // max(1, values.shape[1]))
    links = (forest.roots, forest.feature, forest.level_set, forest.left, forest.right)
    arrays = [_plain(array, np.int64) for array in links]
    arrays += [_plain(array, float) for array in (forest.threshold, forest.value)]
    arrays += [_plain(array, bool) for array in (forest.blank_left, forest.sets)]
    nodes, walking = np.empty((2, step), np.uint64)
    for start in range(0, len(values), step):
        rows = _plain(values[start : start + step], float)
        _add_leaves(*arrays, nodes, walking, rows, sums[start : start + step])
    return sums + forest.base


def _plain(array: np.ndarray, dtype: type) -> np.ndarray:
    """Numba compiles again for each other type or layout, and for a read-only array."""
    return np.require(array, dtype, ["C", "W"])


@entry
def _add_leaves(
    roots: np.ndarray,
    feature: np.ndarray,
    level_set: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    threshold: np.ndarray,
    value: np.ndarray,
    blank_left: np.ndarray,
    sets: np.ndarray,
    nodes: np.ndarray,
    walking: np.ndarray,
    rows: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add each row's leaves to `sums`. `nodes` holds where each row is, and `walking` lists those
    not yet at a leaf. They step together, by arithmetic, as the processor would misguess a jump."""
    for root in roots:
        for row in range(len(rows)):
            nodes[row] = root
            walking[row] = row
        count = len(rows) if feature[root] >= 0 else 0
        while count:
            kept = np.uint64(0)
            for index in range(count):
                walker = walking[index]
                at = nodes[walker]
                cell = rows[walker, np.uint64(feature[at])]
                goes_left = (cell <= threshold[at]) | (np.isnan(cell) & blank_left[at])
                if level_set[at] >= 0 and 0 <= cell < sets.shape[1]:
                    goes_left = sets[level_set[at], int(cell)]
                at = np.uint64(right[at] + goes_left * (left[at] - right[at]))
                nodes[walker] = at
                walking[kept] = walker
                kept += np.uint64(feature[at] >= 0)
            count = np.int64(kept)
        for row in range(len(rows)):
            for label in range(sums.shape[1]):
                sums[row, label] += value[nodes[row], label]
