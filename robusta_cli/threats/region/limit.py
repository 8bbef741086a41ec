"""What a limit on the attacker is. Limits tie the columns of a row together, and work on cells."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Protocol, Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Layout:
    """What each column of cells is. All are (m,)."""

    feature: Tensor
    category: Tensor
    integer: Tensor
    blanked: Tensor  # whether a deleted cell is a blank, and not a value that the user gave

    def restrict(self, columns: Tensor) -> "Layout":
        kept = {each.name: getattr(self, each.name)[columns] for each in fields(self)}
        return Layout(**kept | {"feature": kept["feature"].unique(return_inverse=True)[1]})

    def per_feature(self, values: Tensor) -> Tensor:
        """Give each column the sum over the columns of its feature."""
        values = values.double()
        return torch.zeros_like(values).index_add_(-1, self.feature, values)[..., self.feature]


class Rows(Protocol):
    """Rows as they were, and their box: what a limit needs of a `Region`."""

    @property
    def x(self) -> Tensor: ...
    @property
    def low(self) -> Tensor: ...
    @property
    def high(self) -> Tensor: ...


@dataclass(frozen=True)
class Edit:
    """Rows as an attacker has left them, at `point`."""

    layout: Layout
    rows: Rows
    point: Tensor

    @cached_property
    def empty(self) -> Tensor:
        """The categories without a level."""
        return self.layout.category & (self.layout.per_feature(self.point.nan_to_num()) == 0)

    @cached_property
    def deleted(self) -> Tensor:
        """The numbers outside the box, which can only have been deleted."""
        inside = (self.rows.low <= self.point) & (self.point <= self.rows.high)
        return ~self.layout.category & ~inside

    @cached_property
    def blank(self) -> Tensor:
        return self.empty | self.point.isnan() | (self.deleted & self.layout.blanked)


class Limit(Protocol):
    def allows(self, edit: Edit) -> Tensor:
        """Return which rows obey it."""

    def mend(self, edit: Edit, attempt: int) -> Tensor:
        """Return rows nearby that obey it, as far as it can. Later attempts leave more room."""

    def restrict(self, columns: Tensor) -> Self | None:
        """Return what is left of it on some of the columns."""

    def scaled(self, factor: float) -> Self:
        """Return it with its budget, if it has one, multiplied."""
