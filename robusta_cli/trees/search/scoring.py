"""`Forest.scores`, compiled, since checking evasions and proofs takes many passes over the rows."""

import numpy as np

from robusta_cli.trees.forest import Forest
from robusta_cli.trees.search.compiling import entry

CELLS_AT_ONCE = 2**15  # they stay in the processor's cache, while one tree after another reads them


def scores(forest: Forest, x: np.ndarray) -> np.ndarray:
    found = np.zeros((len(x), len(forest.base)))
    step = max(1, CELLS_AT_ONCE // (forest.width + len(forest.sets)))
    nodes = (forest.roots, forest.column, forest.left, forest.right)
    given = [np.require(each, np.int64, ["C", "W"]) for each in nodes]
    given += [np.require(each, float, ["C", "W"]) for each in (forest.threshold, forest.value)]
    given += [np.require(forest.blank_left, bool, ["C", "W"]), *np.empty((2, step), np.uint64)]
    for start in range(0, len(x), step):
        rows = np.require(forest.tested(x[start : start + step]), requirements=["C", "W"])
        _add_leaves(*given, rows, found[start : start + step])
    return found + forest.base


@entry
def _add_leaves(
    roots: np.ndarray,
    column: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    threshold: np.ndarray,
    value: np.ndarray,
    blank_left: np.ndarray,
    nodes: np.ndarray,
    walking: np.ndarray,
    x: np.ndarray,
    found: np.ndarray,
) -> None:
    """All rows take a step together, with no jump that the processor would have to guess."""
    for root in roots:
        for row in range(len(x)):
            nodes[row], walking[row] = root, row
        count = len(x) if column[root] >= 0 else 0
        while count:
            kept = np.uint64(0)
            for index in range(count):
                at = nodes[walking[index]]
                seen = x[walking[index], np.uint64(column[at])]
                goes_left = (seen <= threshold[at]) | (np.isnan(seen) & blank_left[at])
                at = np.uint64(right[at] + goes_left * (left[at] - right[at]))
                nodes[walking[index]], walking[kept] = at, walking[index]
                kept += np.uint64(column[at] >= 0)
            count = np.int64(kept)
        for row in range(len(x)):
            for label in range(found.shape[1]):
                found[row, label] += value[nodes[row], label]
