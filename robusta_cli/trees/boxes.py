"""The boxes that a training row stands for: its numbers' ranges, with or without some swaps.

A swap is a flip or a deletion.
"""

from dataclasses import dataclass

import numpy as np

from robusta_cli.tables.schema import same
from robusta_cli.tables.splits import sample_rows
from robusta_cli.threats.region import Region
from robusta_cli.trees.forest import Forest

SEARCHED_ROWS = 1500
WORK = 2**15
NEAR = 0.75  # of each class's score: a row that all but changes sides counts as an evasion


@dataclass(frozen=True)
class Boxes:
    rows: np.ndarray  # whose each box is
    low: np.ndarray
    high: np.ndarray


def unswapped(region: Region) -> Boxes:
    """Return the box of each row that the attacker can change."""
    changeable = (region.low < region.high) | region.can_flip | region.can_delete
    rows = np.flatnonzero(changeable.any(1))
    return Boxes(rows, region.low[rows], region.high[rows])


def evaded(forest: Forest, region: Region, rng: np.random.Generator) -> Boxes:
    """Search some rows for evasions and near misses, and return their boxes after the swaps."""
    from robusta_cli.trees.search import search  # Numba is slow to load

    rows = np.flatnonzero(region.active)
    rows = rows[sample_rows(len(rows), SEARCHED_ROWS, rng.integers(2**32))]
    part = region[rows]
    point = search(forest, part, tolerance=np.full(len(forest.base), NEAR), work=WORK).evasions
    swapped = ~same(point, part.x) & ~((part.low <= point) & (point <= part.high))
    kept = swapped.any(1)
    low = np.where(swapped, point, part.low)
    high = np.where(swapped, point, part.high)
    return Boxes(rows[kept], low[kept], high[kept])
