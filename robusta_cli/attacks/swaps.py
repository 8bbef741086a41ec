"""Budgets that let a number of whole features be replaced: deletions and category flips."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor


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
