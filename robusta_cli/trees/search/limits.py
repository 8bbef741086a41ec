"""What an attacker may do to some rows, as arrays, and the same by feature for the kernel."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

KEPT, DELETABLE, DELETED = range(3)  # a feature's fate in a node
MANY = 2**14 - 1  # stands for no limit on a count

CELL = np.dtype(
    [(name, float) for name in ("x", "low", "high", "down", "up", "price_down", "price_up", "fill")]
    + [("slot", np.int32)]
    + [(name, bool) for name in ("category", "whole", "deletable", "derived", "blank")],
    align=True,
)
"""One feature of one row. A category's `x` is its level. A deleted number counts as `fill` in a
relation, which NaN voids."""
SIGNS = ("+", "-", "*", "/", "**")
NUMBER, PART = -1, -2  # in place of a sign
STEP = np.dtype([("sign", np.int64), ("number", float)])
FORMULA = np.dtype([(name, np.int64) for name in ("feature", "start", "end")])


@dataclass(frozen=True, eq=False)
class Limits:
    """Each of the rows `x` (n, m) may move between `low` and `high`, within the other limits.

    Those are per column, and broadcast: to (n, m) where it says "by row", and otherwise to (m,).
    """

    x: np.ndarray
    low: np.ndarray
    high: np.ndarray
    whole: ArrayLike = False  # moves to whole numbers only
    feature: np.ndarray | None = None  # by default, each column or set of the forest's is one
    category: ArrayLike = False  # a one-hot column

    flips: int = 0
    settable: ArrayLike = False  # by row: a flip can reach this level
    blankable: ArrayLike = False  # by row: a flip can leave this column's feature with no level
    deletions: int = 0
    deletable: ArrayLike = False  # by row
    deleted: ArrayLike = math.nan  # what a deleted number reads as
    blanked: ArrayLike = True  # whether deleting it voids a relation
    changes: int = MANY  # of features

    radius: float = math.inf  # of an ℓ1 or ℓ2 ball
    power: int = 1
    price_down: ArrayLike = 0.0  # the length of a unit, or of a flip to no level
    price_up: ArrayLike = 0.0  # the length of a unit, or of a flip to this level
    down: ArrayLike | None = None  # by row: the budgets that, without a ball, a cost is a share of
    up: ArrayLike | None = None

    # Inequalities `weights @ row <= bounds`. One of each clause must hold, unless a cell is blank.
    weights: np.ndarray | None = None  # (atoms, m)
    bounds: ArrayLike = math.inf  # (n, atoms)
    clause: np.ndarray | None = None  # (atoms,) sorted; by default, each is its own

    # Derived columns, each after its parts. A formula's steps are in postfix order: an `int` is a
    # column, a `float` a number, and a `str` one of `SIGNS`. `low` and `high` enclose the values.
    formulas: Sequence[tuple[int, Sequence[int | float | str]]] = ()
    values: ArrayLike = 1.0  # what a category's level counts as in a formula
    blank: ArrayLike = False  # by row: the cells that are blank, though `x` holds a number
    may_blank: ArrayLike = False  # by row: a derived cell can go blank, and read as `deleted`


class Rules(NamedTuple):
    """What is the same for all rows. A *slot* is a number, or one level of a category."""

    radius: float
    power: int
    flips: int
    deletions: int
    changes: int
    prices: np.ndarray  # (slots,) of a flip, raised to the power
    weights: np.ndarray  # (atoms, slots) with -inf for a blank, which makes the atom hold
    terms: np.ndarray  # the features of each atom in turn
    atoms: np.ndarray  # where each atom's terms start, and the last end
    clauses: np.ndarray  # the same for each clause's atoms
    formulas: np.ndarray
    steps: np.ndarray
    sources: np.ndarray  # (formulas, features) the attacker's own features that each depends on
    values: np.ndarray  # (slots,) NaN for a blank


class Features:
    """The columns of `limits` as features. A category's levels, among which is the blank, are
    numbered from the cheapest to flip to, and a set of them is a mask of `words` integers."""

    def __init__(self, limits: Limits, sets: np.ndarray) -> None:
        """`sets` are the forest's. Each holds levels of one category."""
        self.limits, width = limits, limits.x.shape[1]
        feature = np.arange(width) if limits.feature is None else limits.feature.copy()
        for members in sets if limits.feature is None else ():
            feature[np.isin(feature, feature[members])] = feature[members.argmax()]
        _, self.first, self.of_column = np.unique(feature, return_index=True, return_inverse=True)
        known = np.bincount(self.of_column, sets.any(0) | self.per_column(limits.category))
        self.category = (known > 0) | (np.bincount(self.of_column) > 1)
        blanks = self.first[self.category]
        prices = np.append(
            self.per_column(limits.price_up), self.per_column(limits.price_down)[blanks]
        )
        column = np.append(np.arange(width), blanks)
        order = np.lexsort((prices, self.of_column[column]))
        # For each slot:
        self.column, self.blank, self.prices = column[order], order >= width, prices[order]
        self.owner = self.of_column[self.column]
        self.slot = self.owner.searchsorted(np.arange(len(self.first)))
        self.level = np.arange(len(order)) - self.slot[self.owner]
        self.words = int(self.level.max()) // 64 + 1 if len(blanks) else 0

    def __len__(self) -> int:
        return len(self.first)

    def per_column(self, values: ArrayLike) -> np.ndarray:
        return np.broadcast_to(values, self.of_column.shape)

    def per_feature(self, values: ArrayLike) -> np.ndarray:
        return self.per_column(values)[self.first]

    def masks(self, members: np.ndarray) -> np.ndarray:
        """Pack the levels among `members` (n, slots) into masks (n, features, words)."""
        masks = np.zeros((len(members), len(self), self.words), np.uint64)
        row, slot = (members & self.category[self.owner]).nonzero()
        word, bit = np.divmod(self.level[slot], 64)
        np.bitwise_or.at(
            masks, (row, self.owner[slot], word), np.uint64(1) << bit.astype(np.uint64)
        )
        return masks

    @cached_property
    def rules(self) -> Rules:
        limits = self.limits
        weights = np.zeros((0, len(self.of_column))) if limits.weights is None else limits.weights
        involved = np.logical_or.reduceat(weights[:, self.column] != 0, self.slot, axis=1)
        clause = np.arange(len(weights)) if limits.clause is None else limits.clause
        return Rules(
            float(limits.radius),
            int(limits.power),
            min(int(limits.flips), MANY),
            min(int(limits.deletions), MANY),
            min(int(limits.changes), MANY),
            self.prices.astype(float) ** limits.power,
            np.ascontiguousarray(np.where(self.blank, -np.inf, weights[:, self.column]), float),
            involved.nonzero()[1].copy(),
            np.append(0, involved.sum(1).cumsum()),
            np.append(np.unique(clause, return_index=True)[1], len(clause)),
            *self._formulas(),
            np.where(self.blank, np.nan, self.per_column(limits.values)[self.column]).astype(float),
        )

    @property
    def only_box(self) -> bool:
        """Whether all features are numbers, and no budget is shared between them."""
        limits = self.limits
        shared = limits.radius < np.inf or limits.deletions or limits.changes < MANY
        return not (shared or self.words or limits.formulas)

    def _formulas(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        formulas = np.zeros(len(self.limits.formulas), FORMULA)
        steps: list[tuple[int, float]] = []
        sources: dict[int, set[int]] = {}
        for index, (column, own) in enumerate(self.limits.formulas):
            formulas[index] = self.of_column[column], len(steps), len(steps) + len(own)
            found = sources[self.of_column[column]] = set()
            for step in own:
                if isinstance(step, int):
                    steps.append((PART, part := self.of_column[step]))
                    found |= sources.get(part, {part})
                else:
                    steps.append(
                        (SIGNS.index(step), 0) if isinstance(step, str) else (NUMBER, step)
                    )
        marks = [np.isin(np.arange(len(self)), list(found)) for found in sources.values()]
        return formulas, np.array(steps, STEP), np.array(marks, bool).reshape(-1, len(self))

    def pack(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows' cells, the levels that they can reach, and their atoms' bounds."""
        limits = self.limits

        def taken(values: ArrayLike, columns: np.ndarray = self.first) -> np.ndarray:
            return np.broadcast_to(values, limits.x.shape)[rows[:, None], columns]

        cells = np.zeros((len(rows), len(self)), CELL)
        for name in ("x", "low", "high"):
            cells[name] = taken(getattr(limits, name))
        for name in ("price_down", "price_up", "whole"):
            cells[name] = self.per_feature(getattr(limits, name))
        with np.errstate(invalid="ignore"):
            cells["down"] = cells["x"] - cells["low"] if limits.down is None else taken(limits.down)
            cells["up"] = cells["high"] - cells["x"] if limits.up is None else taken(limits.up)
        cells["slot"], cells["category"] = self.slot, self.category
        derived, absent = (
            np.isin(self.first, [at for at, _ in limits.formulas]),
            np.isnan(cells["x"]),
        )
        cells["derived"], cells["blank"] = derived, absent | taken(limits.blank)
        cells["whole"] &= ~derived
        cells["deletable"] = np.where(
            derived, taken(limits.may_blank) | absent, taken(limits.deletable)
        )
        for name in ("low", "high"):
            cells[name][absent & ~derived] = np.nan
        voids = self.per_feature(limits.blanked) | self.category | derived
        cells["fill"] = np.where(voids, np.nan, self.per_feature(limits.deleted))

        reached = np.zeros((len(rows), len(self.column)), bool)
        if self.words:
            held = (taken(limits.x, self.column) == 1) & ~self.blank
            held |= self.blank & ~np.logical_or.reduceat(held, self.slot, axis=1)[:, self.owner]
            level = np.maximum.reduceat(held * self.level, self.slot, axis=1)
            cells["x"] = np.where(self.category, level, cells["x"])
            flips = (taken(each, self.column) for each in (limits.blankable, limits.settable))
            reached = held | np.where(self.blank, *flips)
        bounds = np.broadcast_to(limits.bounds, (len(limits.x), len(self.rules.weights)))[rows]
        return cells, self.masks(reached), np.ascontiguousarray(bounds, float)

    def unpack(self, spans: np.ndarray) -> np.ndarray:
        """Return the rows (n, m) that are at the points of `spans` (n, features)."""
        point, gone = spans["point"][:, self.of_column], spans["fate"][:, self.of_column] == DELETED
        level = np.empty(len(self.of_column))
        level[self.column[~self.blank]] = self.level[~self.blank]
        numbers = np.where(gone, self.limits.deleted, point)
        return np.where(self.category[self.of_column], point == level, numbers)
