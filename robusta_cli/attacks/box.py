"""Budgets that let every column move within its own interval."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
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
        given = {each.name: getattr(self, each.name) for each in fields(self)}
        return replace(self, **{name: v[columns] for name, v in given.items() if v is not None})

    @property
    def movable(self) -> Tensor:
        return (self.down > 0) | (self.up > 0)

    def scaled(self, factor: float) -> Self:
        return replace(self, down=self.down * factor, up=self.up * factor)

    def limits(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the least and the greatest allowed values. They always enclose `x`."""
        return self._within_bounds(x, self.down, self.up)

    def _within_bounds(self, x: Tensor, down: Tensor, up: Tensor) -> tuple[Tensor, Tensor]:
        low, high = torch.maximum(x - down, self.low), torch.minimum(x + up, self.high)
        return torch.minimum(low, x), torch.maximum(high, x)

    def allowance(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return how far `x` may fall and rise, bounds apart."""
        return self.down.expand_as(x), self.up.expand_as(x)

    def budgets(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return how far `x` may fall and rise, in the units that the classifier sees."""
        return self.allowance(x)

    def radius(self, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
        """Return the length that steps from `x`, with those limits, are measured in."""
        return torch.maximum(self.down, self.up)

    def bounds(self) -> tuple[Tensor, Tensor]:
        return self.low, self.high

    def snap(self, moved: Tensor, x: Tensor) -> Tensor:
        """Return the valid values nearest to `moved`, which lies within the limits of `x`."""
        return moved


@dataclass(frozen=True)
class CellBox(Box):
    """A box in a table's own units, where `integer` columns move to whole numbers. In float64."""

    integer: Tensor
    shares: Tensor | None = field(default=None, kw_only=True)  # (m, 2) of |x|: down, and up

    @property
    def movable(self) -> Tensor:
        return super().movable if self.shares is None else super().movable | self.shares.any(1)

    def scaled(self, factor: float) -> Self:
        shares = None if self.shares is None else self.shares * factor
        return replace(super().scaled(factor), shares=shares)

    def allowance(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.shares is None:
            return super().allowance(x)
        size = x.abs() * (1 + 1e-12 * self.integer.double())  # 0.29 * 100 falls short of 29
        return self.down + self.shares[:, 0] * size, self.up + self.shares[:, 1] * size

    def limits(self, x: Tensor) -> tuple[Tensor, Tensor]:
        low, high = self._within_bounds(x, *self.allowance(x))
        low = torch.where(self.integer, torch.minimum(low.ceil(), x), low)
        return low, torch.where(self.integer, torch.maximum(high.floor(), x), high)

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

    def _on_curved(self, function: Callable[..., Tensor], x: Tensor, result: Tensor) -> Tensor:
        columns = self.curved.nonzero()[:, 0]
        changed = function(x.index_select(-1, columns), self.center[columns], self.scale[columns])
        return result.index_copy(-1, columns, changed.to(result.dtype))

    def encode(self, values: Tensor) -> Tensor:
        return self._on_curved(
            lambda v, c, s: ((v - c) / s).float().asinh(), values, values.float()
        )

    def _roughly_decode(self, x: Tensor) -> Tensor:
        return self._on_curved(lambda z, c, s: z.sinh() * s + c, x, x.double())

    def decode(self, x: Tensor) -> Tensor:
        """Undo float32's error on whole numbers, but leave a stray fraction as it is."""
        values = self._roughly_decode(x)
        error = 2e-6 * (values.abs() + self.center.abs()) * (1 + x.abs())
        whole = values.round()
        return torch.where(self.integer & ((values - whole).abs() <= error), whole, values)

    def value_limits(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """Return the limits in the table's own units."""
        return super().limits(values)

    def limits(self, x: Tensor) -> tuple[Tensor, Tensor]:
        values = self.decode(x)
        low, high = self.value_limits(values)
        return (
            torch.where(low < values, torch.minimum(self.encode(low), x), x),
            torch.where(high > values, torch.maximum(self.encode(high), x), x),
        )

    def bounds(self) -> tuple[Tensor, Tensor]:
        return self.encode(self.low), self.encode(self.high)

    def snap(self, moved: Tensor, x: Tensor) -> Tensor:
        if not self.integer.any():
            return moved
        rounded = self.encode(self._roughly_decode(moved).round())
        return torch.where(self.integer & (moved != x), rounded, moved)
