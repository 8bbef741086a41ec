"""The boxes that training rows stand for."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks.region import TensorRegion
from robusta_cli.tables.splits import sample_rows
from robusta_cli.trees.forest import Forest

SEARCHED_ROWS, WORK = 1200, 2**15
NEAR = 0.75  # of each class's score: a row that all but changes sides counts as an evasion


@dataclass(frozen=True)
class Boxes:
    rows: np.ndarray  # whose each box is
    low: np.ndarray
    high: np.ndarray

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Boxes":
        return Boxes(self.rows[chosen], self.low[chosen], self.high[chosen])

    def __add__(self, other: "Boxes") -> "Boxes":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Boxes(*map(np.concatenate, pairs))


def around(region: TensorRegion) -> Boxes:
    """Return the box around all that the attacker can make of each row that can change."""
    low, high = region.hull()
    return _boxes(torch.arange(len(low)), low, high, (low < high).any(1))


def unswapped(region: TensorRegion) -> Boxes:
    return _boxes(torch.arange(len(region.x)), region.low, region.high, region.active)


def evaded(forest: Forest, region: TensorRegion, seed: int) -> Boxes:
    """Search some rows for evasions and near misses. Return their boxes with those swaps made."""
    from robusta_cli.trees.search.region import search_region  # Numba is slow to import

    rows = region.active.nonzero()[:, 0].cpu()
    part = region[rows := rows[sample_rows(len(rows), SEARCHED_ROWS, seed)]]
    outcome = search_region(forest, part, tolerance=np.full(len(forest.base), NEAR), work=WORK)
    found = torch.from_numpy(outcome.examples).to(part.x)
    swapped = (found < part.low) | (found > part.high)
    low, high = (torch.where(swapped, found, limit) for limit in (part.low, part.high))
    return _boxes(rows, low, high, swapped.any(1))


def _boxes(rows: Tensor, low: Tensor, high: Tensor, kept: Tensor) -> Boxes:
    return Boxes(*(each.cpu()[kept.cpu()].numpy() for each in (rows, low, high)))
