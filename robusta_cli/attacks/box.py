"""Budgets that let every column move within its own interval."""

import math
from dataclasses import dataclass, replace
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
