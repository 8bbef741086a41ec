"""Thresholds that turn columns into bits, and what a threat can do to those bits."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from robusta_cli.attacks.budgets import CellBox
from robusta_cli.attacks.region import TensorRegion

MULTIPLIERS = (0.1, 0.25, 0.5)  # as shares of the rise within the whole box
BISECTIONS = 7


@dataclass(frozen=True)
class Thermometer:
    """Bit j is `x[:, column[j]] > threshold[j]`.

    They are sorted by column, then by threshold. Every column has one, and a category's just one.
    """

    column: Tensor
    threshold: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        return (x.index_select(-1, self.column) > self.threshold).to(x.dtype)

    @cached_property
    def first(self) -> Tensor:
        """For each bit, the first bit of its column."""
        return torch.searchsorted(self.column, self.column)

    @cached_property
    def inside(self) -> Tensor:
        """For each bit, a value in the bin just above its threshold."""
        last_of_column = self.first.roll(-1) != self.first
        following = self.threshold.roll(-1).masked_fill(last_of_column, torch.inf)
        following[-1] = torch.inf
        return (self.threshold + following) / 2


@dataclass(frozen=True)
class ThermometerRegion:
    """A region seen through `steps`. Unlike `bits`, it knows that a column's bits turn on in
    order, so its worst case along a direction is exact."""

    steps: Thermometer
    cells: TensorRegion

    def __getitem__(self, rows: Tensor | slice) -> "ThermometerRegion":
        return replace(self, cells=self.cells[rows])

    @cached_property
    def bits(self) -> TensorRegion:
        return self.cells.through(self.steps, self.steps.column)

    @property
    def x(self) -> Tensor:
        return self.bits.x

    @property
    def labels(self) -> Tensor:
        return self.cells.labels

    def _rises_by_bin(self, directions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rise from each column's lowest bin to the bin above each bit, and the
        greatest such rise in each column."""
        rises = directions * (self.bits.high - self.bits.low)[:, None]
        totals = rises.cumsum(-1)
        totals = totals - (totals - rises).gather(-1, self.steps.first.expand_as(totals))
        best = totals.new_zeros(*totals.shape[:2], self.cells.x.shape[1])
        return totals, best.scatter_reduce_(-1, self.steps.column.expand_as(totals), totals, "amax")

    @torch.no_grad()
    def _best_bits(self, directions: Tensor) -> Tensor:
        """Return the bits (n, d, bits) within the box that go farthest along each direction."""
        low = self.bits.low[:, None]
        high = self.bits.high[:, None]
        if not self.cells.threat.continuous:
            return low
        totals, best = self._rises_by_bin(directions)
        column = self.steps.column.expand_as(totals)
        # Comparing in place keeps to floats, which is several times as quick as with booleans.
        places = torch.arange(1, totals.shape[-1] + 1).to(totals)
        tops = best.gather(-1, column).eq_(totals).mul_(places)
        last = torch.zeros_like(best).scatter_reduce_(-1, column, tops, "amax").mul_(best.sign())
        return torch.addcmul(low, last.gather(-1, column).ge_(places), high - low)

    @cached_property
    def prices(self) -> Tensor | None:
        """Under a ball, `prices · (bits - x)` is the least share of it that reaching `bits` takes.

        None where there is no ball, or a deletion could change bits for nothing.
        """
        cells = self.cells
        column = self.steps.column
        if not cells.rules or not all(kind.flips for kind in cells.threat.swaps):
            return None
        is_on = self.x > 0
        under, over = self._beside_thresholds(0)
        moves = torch.where(is_on, under, over) - cells.x[:, column]
        spent = cells.rules.ball_shares(moves, column)
        if spent is None:
            return None
        fixed = self.bits.low == self.bits.high
        spent = spent.masked_fill(fixed, 0)
        # Each bit adds to what was spent on its neighbour nearer to the row.
        follows = self.steps.first != torch.arange(len(column), device=column.device)
        below = (spent * ~is_on).roll(1, 1) * follows
        above = (spent * is_on * follows).roll(-1, 1)
        return torch.where(is_on, above - spent, spent - below).masked_fill(fixed, 0)

    def _beside_thresholds(self, gap: Tensor | float) -> tuple[Tensor, Tensor]:
        """Return the numbers `gap` under and over each threshold, or the next whole ones."""
        box = self.cells.threat.box
        assert isinstance(box, CellBox)
        whole = box.integer[self.steps.column]
        edge = self.steps.threshold.to(self.x)
        under = torch.where(whole, edge.floor(), edge - gap)
        over = torch.where(whole, edge.floor() + 1, edge + gap)
        return under, over

    def max_rise(self, directions: Tensor) -> Tensor:
        """Return the rise (n, d) along each of `directions` (n or 1, d, bits). It is exact unless
        the threat has both flips and deletions, or rules: then it is a bound from above."""
        rise = widest = self._rise_in_box(directions)
        if self.prices is not None:  # any multiplier of the ball's constraint gives a bound
            for share in MULTIPLIERS:
                multiplier = share * widest.detach().clamp(min=0)
                charged = directions - multiplier[:, :, None] * self.prices[:, None]
                rise = torch.minimum(rise, self._rise_in_box(charged) + multiplier)
        return rise

    def _rise_in_box(self, directions: Tensor) -> Tensor:
        best = self._best_bits(directions)
        rise = (directions * (best - self.x[:, None])).sum(-1)
        for kind in self.bits.threat.swaps:
            rise = rise + kind.max_rise(best, directions) * self.cells.active[:, None]
        return rise

    def _cells_of(self, bits: Tensor) -> Tensor:
        """Return the rows of the box that have these bits, leaving alone what need not move."""
        if self.prices is not None:
            return self._nearest_cells(bits)
        cells = self.cells
        column = self.steps.column

        def bins(bits: Tensor) -> Tensor:
            return torch.zeros_like(cells.x).index_add_(1, column, bits)

        wanted = bins(bits)
        inside = torch.where(bits > 0, self.steps.inside.to(bits.dtype), -torch.inf)
        inside = cells.low.scatter_reduce(1, column.expand_as(bits), inside, "amax")
        point = torch.where(wanted == bins(self.bits.low), cells.low, inside)
        point = torch.where(wanted == bins(self.bits.high), cells.high, point)
        return cells.snap(torch.where(wanted == bins(self.x), cells.x, point))

    def _nearest_cells(self, bits: Tensor) -> Tensor:
        """A ball is spent best by only just crossing each threshold."""
        cells = self.cells
        column = self.steps.column
        gap = 1e-6 * (self.steps.threshold.abs() + (cells.high - cells.low)[:, column])
        under, over = self._beside_thresholds(gap)
        rises = torch.where(bits > self.x, over, -torch.inf)
        falls = torch.where(bits < self.x, under, torch.inf)
        point = cells.x.scatter_reduce(1, column.expand_as(bits), rises, "amax")
        point = point.scatter_reduce(1, column.expand_as(bits), falls, "amin")
        return point.clamp(cells.low, cells.high)

    def _affordable_bits(self, direction: Tensor) -> Tensor:
        """Return the best bits at the least multiplier, by bisection, that keeps them in a ball."""
        best = self._best_bits(direction[:, None])[:, 0]
        if self.prices is None:
            return best
        high = 1.01 * (direction * (best - self.x)).sum(1, keepdim=True)
        low = torch.zeros_like(high)
        best = self.x
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            bits = self._best_bits((direction - middle * self.prices)[:, None])[:, 0]
            fits = (self.prices * (bits - self.x)).sum(1, keepdim=True) <= 1
            best = torch.where(fits, bits, best)
            low = torch.where(fits, low, middle)
            high = torch.where(fits, middle, high)
        return best

    def worst_point(self, direction: Tensor) -> Tensor:
        """Return the allowed rows of cells whose bits go farthest along `direction`."""
        point = self._cells_of(self._affordable_bits(direction))
        moves_of = torch.cat([self.steps.column, self.steps.column + point.shape[1]])
        for kind, on_bits in zip(self.cells.threat.swaps, self.bits.threat.swaps, strict=True):
            for _ in range(kind.count):
                gain, moves = on_bits.gains(self.steps(point), direction).max(1)
                point = kind.apply(point, moves_of[moves], self.cells.active & (gain > 0))
        return point
