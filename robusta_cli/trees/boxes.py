"""The boxes that a training row stands for: its numbers' ranges, with or without some swaps.

A swap is a flip or a deletion.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from robusta_cli.threats.region import Region

MOST_SWAPS = 60_000  # that are weighed, over all rows
MOST_CELLS = 5_000_000  # of their boxes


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


def unswapped(region: Region, width: int) -> Boxes:
    """Return the box, in the first `width` features, of each row that the attacker can change."""
    changeable = (region.low < region.high) | region.can_flip | region.can_delete
    rows = np.flatnonzero(changeable[:, :width].any(1))
    return Boxes(rows, region.low[rows, :width], region.high[rows, :width])


class Swaps:
    """A sample of the single swaps that are open to the rows."""

    def __init__(self, region: Region, width: int, rng: np.random.Generator) -> None:
        self.region = region
        self.width = width
        threat = region.threat
        parts = []
        for feature in np.flatnonzero(threat.flippable[:width]):
            rows, levels = np.nonzero(region.flip_lengths(feature) < np.inf)
            values = np.where(levels < threat.features[feature].width, levels, np.nan)
            parts.append({"row": rows, "feature": feature, "value": values, "flips": True})
        for feature in np.flatnonzero(threat.deletable[:width]):
            rows = np.flatnonzero(region.can_delete[:, feature])
            value = threat.deleted_value[feature]
            parts.append({"row": rows, "feature": feature, "value": value, "flips": False})
        swaps = pd.concat(map(pd.DataFrame, parts))
        most = min(MOST_SWAPS, MOST_CELLS // width)
        # Some rows with all their swaps teach more than all rows with a few.
        turn = rng.permutation(len(region))[swaps.row]
        self.table = swaps.iloc[np.argsort(turn, kind="stable")[:most]].reset_index(drop=True)

    def singly(self) -> Boxes:
        """Return a box for each swap, with that swap made."""
        return self._boxes(self.table, np.arange(len(self.table)))

    def worst(self, harms: np.ndarray) -> Boxes:
        """Return a box for each row, with as many of its most harmful swaps as it may make."""
        threat = self.region.threat
        swaps = self.table.assign(harm=harms).sort_values("harm", ascending=False, kind="stable")
        swaps = swaps.drop_duplicates(["row", "feature"])
        allowed = np.where(swaps.flips, threat.flips, threat.deletions)
        swaps = swaps[swaps.groupby(["row", "flips"]).cumcount() < allowed]
        place = swaps.groupby("row").cumcount()
        swaps = swaps[(place == 0) | ((swaps.harm > 0) & (place < threat.changes))]
        return self._boxes(swaps, pd.factorize(swaps.row)[0])

    def _boxes(self, swaps: pd.DataFrame, box_of_swap: np.ndarray) -> Boxes:
        rows = np.zeros(box_of_swap.max(initial=-1) + 1, int)
        rows[box_of_swap] = swaps.row
        boxes = Boxes(
            rows, self.region.low[rows, : self.width], self.region.high[rows, : self.width]
        )
        boxes.low[box_of_swap, swaps.feature] = swaps.value
        boxes.high[box_of_swap, swaps.feature] = swaps.value
        return boxes
