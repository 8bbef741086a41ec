"""What limits look at: the columns of cells, and rows before and after an attacker's changes."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import chain, combinations, islice
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from robusta_cli.attacks.swaps import Swaps

MOST_READINGS = 200


@dataclass(frozen=True)
class Layout:
    """What each column of cells is. All are (m,)."""

    feature: Tensor
    category: Tensor
    integer: Tensor
    derived: Tensor
    blanked: Tensor  # whether a deleted cell is a blank, and not a value that the user gave
    fill: Tensor  # what the model reads a blank as

    @staticmethod
    def plain(swaps: tuple[Swaps, ...], row: Tensor) -> "Layout":
        """For columns that are not cells, of which only their swaps tell anything."""
        feature = swaps[0].feature if swaps else torch.arange(len(row), device=row.device)
        none = torch.zeros_like(row, dtype=torch.bool)
        return Layout(feature, none, none, none, none, torch.zeros_like(row))

    def restrict(self, columns: Tensor) -> "Layout":
        kept = {each.name: getattr(self, each.name)[columns] for each in fields(self)}
        return Layout(**kept | {"feature": kept["feature"].unique(return_inverse=True)[1]})

    def per_feature(self, values: Tensor) -> Tensor:
        """Give each column the sum over the columns of its feature."""
        values = values.double()
        if self._single:
            return values
        return torch.zeros_like(values).index_add_(-1, self.feature, values)[..., self.feature]

    @cached_property
    def first(self) -> Tensor:
        """One column of each feature, to count features by."""
        return self.feature.diff(prepend=self.feature[:1] - 1) != 0

    @cached_property
    def _single(self) -> bool:
        return bool(self.first.all())

    def empty(self, x: Tensor) -> Tensor:
        """The categories without a level."""
        return self.category & (self.per_feature(x.nan_to_num()) == 0)

    def within(self, rows: "Rows", low: Tensor, high: Tensor) -> tuple[Tensor, Tensor]:
        """Cut the box of `rows` down to these limits. It still holds the rows themselves."""
        low = torch.where(self.integer, low.ceil(), low).minimum(rows.x)
        high = torch.where(self.integer, high.floor(), high).maximum(rows.x)
        return (
            torch.where(self.derived, rows.low, low.fmax(rows.low)),
            torch.where(self.derived, rows.high, high.fmin(rows.high)),
        )


class Rows(Protocol):
    """Rows as they were, with their box and swaps: what a limit needs of a `Region`."""

    @property
    def x(self) -> Tensor: ...
    @property
    def low(self) -> Tensor: ...
    @property
    def high(self) -> Tensor: ...
    @property
    def blank(self) -> Tensor | None: ...
    @property
    def layout(self) -> Layout: ...
    @property
    def options(self) -> "Options": ...
    @property
    def memo(self) -> dict[str, tuple[Tensor, ...]]: ...


class Options(NamedTuple):
    """The swaps that are open to each cell (n, m), and that would change it."""

    level: Tensor  # its feature may flip to this column's level
    no_level: Tensor
    deletion: Tensor
    deleted: Tensor  # (m,) what a deletion leaves
    flips: int
    deletions: int

    @staticmethod
    def of(swaps: tuple[Swaps, ...], x: Tensor, active: Tensor, blank: Tensor) -> "Options":
        """`blank` marks the cells that deleting would leave as they are."""
        none = torch.zeros_like(blank)
        found = Options(none, none, none, x.new_zeros(x.shape[1]), 0, 0)
        for kind in swaps:
            legal = kind.legal_from(x) & active[:, None] & (kind.count > 0)
            if kind.flips:
                level, no_level = legal.chunk(2, 1)
                found = found._replace(
                    level=level & (x != 1), no_level=no_level & ~blank, flips=kind.count
                )
            else:
                found = found._replace(
                    deletion=legal & ~blank, deleted=kind.blank.to(x), deletions=kind.count
                )
        return found


def same(a: Tensor, b: Tensor) -> Tensor:
    return (a == b) | (a.isnan() & b.isnan())


@dataclass(frozen=True)
class Edit:
    """`rows` changed to `point`. A model that fills blanks reads a deleted cell as a number, so
    `deleted` marks them, with the derived cells that went blank."""

    rows: Rows
    point: Tensor
    deleted: Tensor

    @property
    def layout(self) -> Layout:
        return self.rows.layout

    @cached_property
    def changed(self) -> Tensor:
        """The columns of the features that were moved, flipped or deleted."""
        return self.deleted | (self.layout.per_feature(~same(self.point, self.rows.x)) > 0)

    @cached_property
    def flipped(self) -> Tensor:
        return self.layout.category & self.changed & ~self.deleted

    @cached_property
    def move(self) -> Tensor:
        """How far the attacker moved each number."""
        apart = self.layout.category | self.layout.derived | self.deleted
        return (self.point - self.rows.x).nan_to_num().masked_fill(apart, 0)

    @cached_property
    def empty(self) -> Tensor:
        return self.layout.empty(self.point)

    @cached_property
    def blank(self) -> Tensor:
        return self.empty | self.point.isnan() | (self.deleted & self.layout.blanked)

    def count(self, columns: Tensor) -> Tensor:
        """Count the features, derived ones apart, that `columns` (n, m) marks."""
        return (columns & self.layout.first & ~self.layout.derived).sum(1)

    def lawful(self) -> Tensor:
        """Return which rows make only swaps that are open to them, and not too many."""
        options = self.rows.options
        if not (options.flips or options.deletions):
            return self.count(self.flipped | self.deleted) == 0
        barred = self.flipped & torch.where(
            self.empty, ~options.no_level, (self.point == 1) & ~options.level
        )
        barred |= self.deleted & ~self.layout.derived & ~_as_deleted(self.rows, self.point)
        few = self.count(self.flipped) <= options.flips
        return few & (self.count(self.deleted) <= options.deletions) & ~barred.any(1)


def _as_deleted(rows: Rows, point: Tensor) -> Tensor:
    """The cells that can be deleted, and read as if they were."""
    return rows.options.deletion & (
        rows.layout.per_feature(~same(point, rows.options.deleted)) == 0
    )


def _outside(rows: Rows, point: Tensor) -> Edit:
    """Take for deleted only the numbers that no move within the box can explain."""
    filled = rows.layout.integer & (point % 1 != 0) & (point == rows.options.deleted)
    moved = ((rows.low <= point) & (point <= rows.high) & ~filled) | same(point, rows.x)
    return Edit(rows, point, ~(moved | rows.layout.category | rows.layout.derived))


def likeliest(rows: Rows, point: Tensor) -> Edit:
    """Take each change to what a deletion leaves for a deletion, while there are any to spare."""
    edit = _outside(rows, point)
    if not rows.options.deletions:
        return edit
    maybe = _as_deleted(rows, point) & edit.changed & ~edit.deleted
    spare = rows.options.deletions - edit.count(edit.deleted)
    maybe &= (maybe & rows.layout.first).cumsum(1) <= spare[:, None]
    return Edit(rows, point, edit.deleted | maybe)


def readings(rows: Rows, point: Tensor, tied: Tensor) -> Iterator[Edit]:
    """Yield the ways to tell which cells are deleted, the fewest first. One that reads as before
    may be deleted too, which matters only in the columns that are `tied` to others."""
    yield (edit := _outside(rows, point))
    if len(point) and (most := rows.options.deletions):
        maybe = _as_deleted(rows, point) & (edit.changed | tied) & ~edit.deleted
        rank = (maybe & rows.layout.first).cumsum(1) * maybe
        ranks = range(1, int(rank.max()) + 1)
        sets = chain.from_iterable(combinations(ranks, size + 1) for size in range(most))
        for chosen in islice(sets, MOST_READINGS):
            yield Edit(rows, point, edit.deleted | torch.isin(rank, rank.new_tensor(chosen)))
