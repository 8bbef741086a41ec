"""A limit on the length of all the changes to a row together."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from robusta_cli.threats.region.limit import Edit
from robusta_cli.threats.spec.resolved import ROUNDING

SHRINKAGE = 0.95  # of the ball, at each further attempt to mend a row


@dataclass(frozen=True)
class Ball:
    """A number's unit has the length `up` or `down`. A flip has the length `up` of its new level,
    or `down` if it leaves none. A deletion has no length. Tensors are (m,)."""

    radius: float
    power: int
    up: Tensor
    down: Tensor
    deletions: int
    deletable: Tensor

    def restrict(self, columns: Tensor) -> "Ball":
        return replace(
            self, up=self.up[columns], down=self.down[columns], deletable=self.deletable[columns]
        )

    def scaled(self, factor: float) -> "Ball":
        return replace(self, radius=self.radius * factor, deletions=round(self.deletions * factor))

    def length(self, edit: Edit) -> Tensor:
        return self._spent(edit).sum(1) ** (1 / self.power)

    def allows(self, edit: Edit) -> Tensor:
        return self._spent(edit).sum(1) <= (self.radius * (1 + ROUNDING)) ** self.power

    def mend(self, edit: Edit, attempt: int) -> Tensor:
        """Pull the numbers back into what the flips leave of the ball."""
        layout, x, point, spent = edit.layout, edit.rows.x, edit.point, self._spent(edit)
        whole = (self.radius * (1 + ROUNDING / 2)) ** self.power
        flips, moves = ((spent * kind).sum(1, True) for kind in (layout.category, ~layout.category))
        left = torch.where(flips > whole, whole, whole - flips)
        factor = SHRINKAGE**attempt * (left / moves) ** (1 / self.power)
        factor = torch.where(moves > left, factor, 1)
        near = x + factor * (point - x)
        rounded = torch.where(point > x, near.floor(), near.ceil())
        rounded = rounded.clamp(torch.minimum(x, point), torch.maximum(x, point))
        near = torch.where(layout.integer, rounded, near)
        point = torch.where(layout.category | edit.deleted | (factor == 1), point, near)
        return torch.where(layout.category & (flips > whole), x, point)

    def _spent(self, edit: Edit) -> Tensor:
        """Return each column's part of the length, raised to the norm's power."""
        layout, x = edit.layout, edit.rows.x
        change, deleted = (edit.point - x).nan_to_num().abs(), edit.deleted & ~x.isnan()
        flipped = change / layout.per_feature(change).clamp(min=1)  # sums to one in a feature
        if self.deletions:
            emptied = flipped * (edit.empty & self.deletable)
            spare = self.deletions - deleted.sum(1, keepdim=True)
            order = (emptied * self.down).argsort(1, descending=True).argsort(1)
            flipped = flipped - emptied * (order < spare)
        moved = change.masked_fill(deleted, 0) ** self.power
        cost = torch.where(edit.point > x, self.up, self.down)
        return torch.where(layout.category, flipped, moved) * cost**self.power
