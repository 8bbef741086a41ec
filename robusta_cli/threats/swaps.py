"""Budgets that let a number of whole features be replaced: deletions and category flips."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor


@dataclass(frozen=True)
class Swaps:
    """Up to `count` features may be replaced. A move is named by one of the feature's columns.

    A deletion sets the feature's columns to `blank`. A flip also sets the named column to one.
    """

    count: int
    feature: Tensor  # (m,) the feature of each column
    allowed: Tensor  # (m,) bool
    blank: Tensor  # (m,)
    flips: bool = False

    def restrict(self, columns: Tensor) -> "Swaps":
        feature = self.feature[columns].unique(return_inverse=True)[1]
        return replace(
            self, feature=feature, allowed=self.allowed[columns], blank=self.blank[columns]
        )

    def gains(self, x: Tensor, direction: Tensor) -> Tensor:
        """Return how much each move raises `direction · x`; zero for those not allowed."""
        gains = direction * (self.blank - x)
        if self._grouped:
            gains = torch.zeros_like(gains).index_add_(-1, self.feature, gains)[..., self.feature]
        return (gains + direction if self.flips else gains) * self.allowed

    def apply(self, x: Tensor, moves: Tensor, active: Tensor) -> Tensor:
        """Make one move in each row that is `active`."""
        columns = torch.arange(x.shape[1], device=x.device)
        touched = (self.feature == self.feature[moves, None]) & self.allowed & active[:, None]
        values = self.blank + (columns == moves[:, None]) if self.flips else self.blank
        return torch.where(touched, values, x)

    def best(self, x: Tensor, direction: Tensor, active: Tensor) -> Tensor:
        """Make the moves that raise `direction · x` most."""
        for _ in range(self.count):
            gain, moves = self.gains(x, direction).max(1)
            x = self.apply(x, moves, active & (gain > 0))
        return x

    def random(self, x: Tensor, active: Tensor, rng: torch.Generator) -> Tensor:
        """Make moves in `count` different features, drawn evenly from the allowed columns."""
        luck = (1 + torch.rand(x.shape, generator=rng).to(x.device)) * self.allowed
        for _ in range(self.count):
            moves = luck.argmax(1)
            x = self.apply(x, moves, active)
            luck = luck * (self.feature != self.feature[moves, None])
        return x

    def reach(self, x: Tensor, directions: Tensor) -> Tensor:
        """Return the greatest rise (n, d) along each of `directions` (n or 1, d, m)."""
        gains = self.gains(x[:, None], directions).clamp(min=0)
        if self._grouped:
            index = self.feature.expand_as(gains)
            gains = torch.zeros_like(gains).scatter_reduce_(-1, index, gains, "amax")
        return gains.topk(min(self.count, x.shape[1]), sorted=False).values.sum(-1)

    @property
    def _grouped(self) -> bool:
        return int(self.feature.max()) + 1 < len(self.feature)
