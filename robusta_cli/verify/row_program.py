"""All that a box and swaps can make of one row, as a mixed-integer program."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks.edit import Rows
from robusta_cli.verify.program import Program, Sums

INSIDE = 1e-6  # how far an example goes past a threshold, so that it survives being saved as text
CORNERS = 48


def array(values: Tensor) -> np.ndarray:
    return values.cpu().numpy()


class RowProgram(Program):
    """These have a sum for each column: `move` within the box, `change` by moves and swaps, and
    whether its feature is `flipped`, `deleted`, `blank`, or read as `nan`.

    A model names the thresholds that it tests, sorted by `column` and then by `threshold`.
    `above` says of each whether the cell exceeds it (Kantchelian et al., 2016).
    """

    def __init__(self, rows: Rows, column: np.ndarray, threshold: np.ndarray) -> None:
        super().__init__()
        self.rows, self.layout, self.column, self.threshold = rows, rows.layout, column, threshold
        x, low, high = (array(values[0]) for values in (rows.x, rows.low, rows.high))
        self.x = x = np.where(np.isnan(x), low, x)  # a blank that is derived may get a value
        self.low, self.high, self.width = low, high, len(x)
        self.free, self.integer = np.flatnonzero(low < high), array(rows.layout.integer)
        whole = self.integer & (x % 1 == 0)  # a stray fraction relaxes its column
        moves = self.variables((low - x)[self.free], (high - x)[self.free], whole[self.free])
        self.move = moves.grouped(self.free, self.width)
        self._bins()
        self._swaps()

    def _bins(self) -> None:
        """Give each threshold within the box a switch. Those of a column turn on in order."""
        column, threshold = self.column, self.threshold
        self._open = (self.low[column] <= threshold) & (threshold < self.high[column])
        self._cut, self._edge = cut, edge = column[self._open], threshold[self._open]
        self._past, x = self.switches(len(cut)), self.x[cut]
        self._first, last = (np.diff(cut, **{end: -1}) != 0 for end in ("prepend", "append"))
        self.require(self._past[np.flatnonzero(~last)] - self._past[np.flatnonzero(~self._first)])
        # The nearest values on either side. The row's own need not be whole.
        under = np.where(self.integer[cut], np.floor(edge), edge)
        over = np.where(self.integer[cut], under + 1, np.nextafter(edge, np.inf))
        self._under = np.where(x <= edge, np.maximum(under, x), under)
        self._over = np.where(x > edge, np.minimum(over, x), over)
        lowest_top = self.high.copy()
        lowest_top[cut[self._first]] = self._under[self._first]
        top = np.where(last, self.high[cut], np.roll(self._under, -1))
        self._lowest = np.nan_to_num([self.low - self.x, lowest_top - self.x])
        self._ends = np.array([self._over - x, top - x])
        least, most = self.by_bin(lambda _, low, __: low), self.by_bin(lambda _, __, high: high)
        self.require(self.move - least, most - self.move)

    def by_bin(self, value: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]) -> Sums:
        """Give each column the `value(column, least move, greatest move)` of the bin it is in."""
        lowest, later = value(np.arange(self.width), *self._lowest), value(self._cut, *self._ends)
        steps = later - np.where(self._first, lowest[self._cut], np.roll(later, 1))
        return (self._past * steps).grouped(self._cut, self.width) + lowest

    def _swaps(self) -> None:
        """Give each cell that can be swapped a switch. A feature takes one at most."""
        layout, options, x = self.layout, self.rows.options, self.x
        first, feature, derived = map(array, (layout.first, layout.feature, layout.derived))
        levels, blanking, deleting = (array(each[0]) for each in options[:3])
        self.level, no_level, deletion = (
            self.switches(len(places)).grouped(places, self.width)
            for places in map(
                np.flatnonzero, (levels, blanking & first, deleting & first | derived)
            )
        )
        self.no_level, flipped, self.deleted = (
            each.grouped(feature, self.width)[feature]
            for each in (no_level, self.level + no_level, deletion)
        )
        self.flipped, swapped = flipped, flipped + self.deleted
        self.require(
            options.flips - (self.level + no_level).total(),
            options.deletions - (deletion * ~derived).total(),
            1 - swapped,
        )
        self.hold(swapped)
        self.gone = gone = np.where(derived, array(layout.fill), array(options.deleted))
        start = np.nan_to_num(x)
        self.change = self.move + self.level + self.deleted * np.nan_to_num(gone) - swapped * start
        self.nan = (1 - swapped) * np.isnan(x) + self.deleted * np.isnan(gone)
        self.blank = self.no_level + self.deleted * array(layout.blanked | layout.category)

        column, threshold = self.column, self.threshold
        home = 1.0 * (x[column] > threshold)
        self.above = (
            self._past.grouped(np.flatnonzero(self._open), len(column))
            + home * ~self._open
            + flipped[column] * ((threshold < 0) - home)
            + self.level[column] * ((threshold >= 0) & (threshold < 1))
            + self.deleted[column] * ((gone[column] > threshold) - home)
        )

    def hold(self, still: Sums) -> None:
        """A number does not move where `still`, which has a sum for each column, is 1."""
        free, home = self.free, self.x[self._cut] > self._edge
        room, move = 1 - still, self.move[free]
        self.require(
            room[free] * (self.high - self.x)[free] - move,
            move - room[free] * (self.low - self.x)[free],
            room[self._cut] - (self._past * (1 - 2 * home) + home),
        )

    def confine(self, column: int, cases: Sums, low: np.ndarray, high: np.ndarray) -> None:
        """A number lies from `low` to `high` of that one of `cases` which is 1."""
        move, x, own = self.move[[column]], self.x[column], self._cut == column
        past, edge = self._past[own], self._edge[own, None]
        self.require(
            move - cases.mixed((low - x)[None]),
            cases.mixed((high - x)[None]) - move,
            past - cases.mixed(low > edge),
            cases.mixed(high > edge) - past,
        )

    def points(self, solution: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return rows in the solution's bins, and which cells are deleted. The first row's
        numbers are as near as can be, the second's as solved, and the third's may touch an edge.

        A formula is only enclosed, so with one there follow some corners of those bins.
        """
        past, low, high = self._past.at(solution) > 0.5, self.low.copy(), self.high.copy()
        np.maximum.at(low, self._cut[past], self._over[past])
        np.minimum.at(high, self._cut[~past], self._under[~past])
        move, x = self.move.at(solution), self.x
        solved = np.where(abs(move) <= 1e-9 * (self.high - self.low), x, x + move)
        solved = np.where(self.integer & (solved != x), solved.round(), solved)
        room = np.minimum(INSIDE * np.maximum(abs(x), high - low), (high - low) / 2) * ~self.integer
        inner = low + room * (low > self.low), high - room * (high < self.high)
        wanted = np.array([x, solved])
        stays = (wanted == x) & (low <= x) & (x <= high)
        points = np.vstack([np.where(stays, x, wanted.clip(*inner)), solved.clip(low, high)])
        if self.layout.derived.any():
            sides = np.random.default_rng(0).integers(3, size=(CORNERS, self.width))
            points = np.vstack([points, (sides * (points[1] != x)).choose([points[1], *inner])])
        level, flipped, deleted = (
            each.at(solution) > 0.5 for each in (self.level, self.flipped, self.deleted)
        )
        points = np.where(deleted, self.gone, np.where(flipped, level, points))
        marks = torch.from_numpy(deleted).to(self.rows.x.device).expand(len(points), -1)
        return torch.from_numpy(points).to(self.rows.x), marks

    def agrees(self, point: Tensor, solution: np.ndarray) -> bool:
        """Whether a row answers every test as the solution does."""
        cells = array(point)
        above, nan = (each.at(solution) > 0.5 for each in (self.above, self.nan))
        return bool(
            (above == (cells[self.column] > self.threshold)).all() & (nan == np.isnan(cells)).all()
        )
