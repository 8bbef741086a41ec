"""The two kinds of budget on tensors: a box for the numbers, and swaps of whole features."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Box:
    """Each column may fall by `down` and rise by `up`, within [`low`, `high`]. All are (m,)."""

    down: Tensor
    up: Tensor
    low: Tensor
    high: Tensor

    @staticmethod
    def ball(radius: Tensor, low: float = -math.inf, high: float = math.inf) -> "Box":
        return Box(radius, radius, torch.full_like(radius, low), torch.full_like(radius, high))

    def restrict(self, columns: Tensor) -> Self:
        return replace(self, **{name: values[columns] for name, values in vars(self).items()})

    @property
    def movable(self) -> Tensor:
        return (self.down > 0) | (self.up > 0)

    def scaled(self, factor: float) -> Self:
        return replace(self, down=self.down * factor, up=self.up * factor)

    def limits(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the least and the greatest allowed values. They always enclose `x`."""
        return self._within_bounds(x, self.down, self.up)

    def _within_bounds(self, x: Tensor, down: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
        low = torch.maximum(x - down, self.low)
        high = torch.minimum(x + up, self.high)
        return torch.minimum(low, x), torch.maximum(high, x)

    def budgets(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return how far `x` may fall and rise, in the units that the classifier sees."""
        return self.down.expand_as(x), self.up.expand_as(x)

    def radius(self, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """Return the length that steps from `x`, with those limits, are measured in."""
        return torch.maximum(self.down, self.up)

    def bounds(self) -> tuple[Tensor, Tensor]:
        return self.low, self.high

    def snap(self, moved: Tensor, x: Tensor) -> Tensor:
        """Return the valid values nearest to `moved`, which lies within the limits of `x`."""
        return moved

    def encode(self, inputs: Tensor) -> Tensor:
        """Return the columns that a classifier sees for float64 numbers in their own units."""
        return inputs

    def decode(self, x: Tensor) -> Tensor:
        """Undo `encode`."""
        return x.double()


@dataclass(frozen=True)
class CellBox(Box):
    """A box in a table's own units, where `integer` columns move to whole numbers. In float64."""

    down_share: Tensor  # a further budget, relative to the value
    up_share: Tensor
    integer: Tensor
    level: Tensor  # which level of its category a column marks; -1 for a number

    @property
    def movable(self) -> Tensor:
        return super().movable | (self.down_share + self.up_share > 0)

    def scaled(self, factor: float) -> Self:
        box = super().scaled(factor)
        return replace(box, down_share=self.down_share * factor, up_share=self.up_share * factor)

    def limits(self, x: Tensor) -> tuple[Tensor, Tensor]:
        size = x.abs() * (1 + 1e-12 * self.integer.double())  # 0.29 * 100 falls short of 29
        down = self.down + self.down_share * size
        up = self.up + self.up_share * size
        low, high = self._within_bounds(x, down, up)
        low = torch.where(self.integer, torch.minimum(low.ceil(), x), low)
        high = torch.where(self.integer, torch.maximum(high.floor(), x), high)
        return low, high

    def budgets(self, x: Tensor) -> tuple[Tensor, Tensor]:
        low, high = self.limits(x)
        return x - low, high - x

    def radius(self, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
        return torch.maximum(x - low, high - x)

    def snap(self, moved: Tensor, x: Tensor) -> Tensor:
        return torch.where(self.integer & (moved != x), moved.round(), moved)


@dataclass(frozen=True)
class TableBox(CellBox):
    """The same box on float32 columns, of which the `curved` hold asinh((value - center) / scale).

    That map is monotone, so the box stays a box.
    """

    center: Tensor
    scale: Tensor
    curved: Tensor

    def encode(self, inputs: Tensor) -> Tensor:
        curved = self.curved
        standard = (inputs[..., curved] - self.center[curved]) / self.scale[curved]
        columns = inputs.to(torch.float32, copy=True)
        columns[..., curved] = standard.float().asinh()
        return columns

    def _roughly_decode(self, x: Tensor) -> Tensor:
        curved = self.curved
        inputs = x.to(torch.float64, copy=True)
        inputs[..., curved] = x[..., curved].sinh() * self.scale[curved] + self.center[curved]
        return inputs

    def decode(self, x: Tensor) -> Tensor:
        """It undoes float32's error on whole numbers, but leaves a stray fraction as it is."""
        inputs = self._roughly_decode(x)
        error = 2e-6 * (inputs.abs() + self.center.abs()) * (1 + x.abs())
        whole = inputs.round()
        return torch.where(self.integer & ((inputs - whole).abs() <= error), whole, inputs)

    def limits(self, x: Tensor) -> tuple[Tensor, Tensor]:
        inputs = self.decode(x)
        low, high = super().limits(inputs)
        return (
            torch.where(low < inputs, torch.minimum(self.encode(low), x), x),
            torch.where(high > inputs, torch.maximum(self.encode(high), x), x),
        )

    def bounds(self) -> tuple[Tensor, Tensor]:
        return self.encode(self.low), self.encode(self.high)

    def snap(self, moved: Tensor, x: Tensor) -> Tensor:
        if not self.integer.any():
            return moved
        rounded = self.encode(self._roughly_decode(moved).round())
        return torch.where(self.integer & (moved != x), rounded, moved)


@dataclass(frozen=True)
class Swaps:
    """Up to `count` features may be replaced. A move is named by one of the feature's columns.

    A deletion sets the feature's columns to `blank`. A flip also sets the named column to one.
    Flips have m more moves, which leave the feature with no level: blank, rare or unseen.
    """

    count: int
    feature: Tensor  # (m,) the feature of each column
    allowed: Tensor  # (m,) bool
    blank: Tensor  # (m,)
    flips: bool = False
    blankable: Tensor | None = None  # (m,) bool; by default, all that may flip
    # (m, 2, levels + 1) bool: from a blank or from which levels each column's two moves may start
    origins: Tensor | None = None

    def restrict(self, columns: Tensor) -> "Swaps":
        return replace(
            self,
            feature=self.feature[columns].unique(return_inverse=True)[1],
            allowed=self.allowed[columns],
            blank=self.blank[columns],
            blankable=None if self.blankable is None else self.blankable[columns],
            origins=None if self.origins is None else self.origins[columns],
        )

    @cached_property
    def legal(self) -> Tensor:
        """Which moves may be made, by some row."""
        if not self.flips:
            return self.allowed
        return torch.cat([self.allowed, self.allowed if self.blankable is None else self.blankable])

    def legal_from(self, x: Tensor) -> Tensor:
        """Return which moves each of the rows `x` may make."""
        if self.origins is None:
            return self.legal.expand(*x.shape[:-1], -1)
        columns = torch.arange(len(self.feature), device=x.device)
        first = self.feature.diff(prepend=self.feature[:1] - 1) != 0
        numbers = 1 + columns - (columns * first).cummax(0).values  # of each level in its feature
        origin = self._by_feature((x == 1) * numbers)[..., self.feature]
        origin = origin.clamp(max=self.origins.shape[2] - 1)  # a number's bits may add up to more
        return self.legal & self.origins[columns, :, origin].mT.flatten(-2)

    def without_chains(self, x: Tensor, point: Tensor) -> Tensor:
        """Undo the flips that reached a level only by way of another."""
        if self.origins is None:
            return point
        barred = self.allowed & ~self.legal_from(x)[..., : x.shape[-1]] & (point == 1) & (x != 1)
        return torch.where(self._by_feature(barred.long())[..., self.feature] > 0, x, point)

    @cached_property
    def owner(self) -> Tensor:
        """The feature that each move replaces."""
        return self.feature.repeat(1 + self.flips)

    @cached_property
    def distinct_moves(self) -> Tensor:
        """The legal moves, with one for all the columns that blank the same feature."""
        setting = len(self.feature) if self.flips else 0
        moves = self.legal.nonzero()[:, 0].tolist()
        owners = self.owner.tolist()
        blanking = {owners[move]: move for move in moves if move >= setting}
        kept = [move for move in moves if move < setting] + list(blanking.values())
        return torch.tensor(kept, dtype=torch.long, device=self.feature.device)

    def gains(self, x: Tensor, direction: Tensor) -> Tensor:
        """Return how much each move raises `direction · x`; zero for those not allowed."""
        gains = direction * (self.blank.to(x.dtype) - x)
        if self._grouped:
            gains = self._by_feature(gains)[..., self.feature]
        if self.flips:
            gains = torch.cat([gains + direction, gains], -1)
        return gains * self.legal_from(x)

    def apply(self, x: Tensor, moves: Tensor, active: Tensor) -> Tensor:
        """Make one move in each row that is `active`."""
        columns = torch.arange(x.shape[-1], device=x.device)
        moving = (active & self.legal[moves])[..., None]
        if self.origins is not None:
            moving = moving & self.legal_from(x).take_along_dim(moves[..., None], -1)
        touched = (self.feature == self.owner[moves][..., None]) & moving
        values = self.blank + (columns == moves[..., None]) if self.flips else self.blank
        return torch.where(touched, values.to(x.dtype), x)

    def best(self, x: Tensor, direction: Tensor, active: Tensor) -> Tensor:
        """Make the moves that raise `direction · x` most."""
        if not (self.flips or self._grouped):  # a move is one cell, so all are made at once
            gains, cells = self.gains(x, direction).topk(min(self.count, x.shape[-1]), sorted=False)
            moving = active[:, None] & (gains > 0)
            blank = self.blank.to(x.dtype).take(cells)
            return x.scatter(-1, cells, torch.where(moving, blank, x.gather(-1, cells)))
        for _ in range(self.count):
            gain, moves = self.gains(x, direction).max(-1)
            x = self.apply(x, moves, active & (gain > 0))
        return x

    def random(self, x: Tensor, active: Tensor, rng: torch.Generator) -> Tensor:
        """Make moves in `count` different features, drawn evenly from the allowed ones."""
        draws = 1 + torch.rand(len(x), len(self.legal), generator=rng).to(x.device)
        draws = draws * self.legal_from(x)
        for _ in range(self.count):
            moves = draws.argmax(1)
            x = self.apply(x, moves, active)
            draws = draws * (self.owner != self.owner[moves, None])
        return x

    def max_rise(self, x: Tensor, directions: Tensor) -> Tensor:
        """Return the greatest rise (n, d) along each of `directions` (n or 1, d, m), from `x`:
        (n, 1, m), or (n, d, m) for a start of its own for each direction."""
        # Columns go first, since sums and maxima over them are then far quicker.
        directions = directions.movedim(-1, 0).contiguous()
        changes = (self.blank.to(x.dtype) - x).movedim(-1, 0).contiguous()
        gains = self._by_feature(directions * changes, 0)
        width = len(self.feature)
        legal = self.legal[:, None, None]
        if self.origins is not None:
            legal = self.legal_from(x[:, :1]).movedim(-1, 0)
        blanking = self._by_feature(legal[-width:].to(x.dtype), 0) > 0
        ending = torch.where(blanking, 0, -torch.inf).to(x.dtype)
        if self.flips:
            levels = torch.where(legal[:width], directions, -torch.inf)
            index = self.feature[:, None, None].expand_as(levels)
            ending = ending.expand(-1, *levels.shape[1:]).scatter_reduce(0, index, levels, "amax")
        gains = gains + ending
        if self.count == 1:
            return gains.amax(0).clamp(min=0)
        return gains.topk(min(self.count, len(gains)), 0, sorted=False).values.clamp(min=0).sum(0)

    def hull(self, x: Tensor, active: Tensor) -> tuple[Tensor, Tensor]:
        """Return the least and the greatest value that each cell of `x` has, before or after."""
        legal = self.legal_from(x) & active[:, None]
        moves = x.new_zeros(len(x), self._features).index_add_(1, self.owner, legal.to(x.dtype))
        cleared = torch.where(moves[:, self.feature] > 0, self.blank.to(x.dtype), x)
        highest = torch.where(legal[:, : x.shape[1]], 1, cleared) if self.flips else cleared
        return torch.minimum(x, cleared), torch.maximum(x, highest)

    def _by_feature(self, values: Tensor, dim: int = -1) -> Tensor:
        shape = list(values.shape)
        shape[dim] = self._features
        return values.new_zeros(shape).index_add_(dim, self.feature, values)

    @cached_property
    def _features(self) -> int:
        return int(self.feature.max()) + 1

    @property
    def _grouped(self) -> bool:
        return self._features < len(self.feature)
