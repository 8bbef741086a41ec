"""A node of the search: a box of rows. Its *point*, the one nearest to the row, is its cheapest.

A feature that may yet be deleted has not been moved, so the point spends least of every budget.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from robusta_cli.trees.search.compiling import compiled, inlined
from robusta_cli.trees.search.packing import DELETABLE, DELETED, KEPT, Rules

SPAN = np.dtype(
    [(name, float) for name in ("low", "high", "point", "was", "length")]
    + [("fate", np.int8), ("touched", bool)],
    align=True,
)
"""What a node leaves of one feature. `length` is its point's part of the ball. `touched` marks a
narrowing since the last bound, when the point `was` there."""

Record = Any  # one element of an array of records

# Counts are packed into one integer. Taking too much of one from the spare clears its guard bit.
FLIP, DELETION, CHANGE, MISS = (1 << 15 * place for place in range(4))
GUARDS = (FLIP + DELETION + CHANGE) << 14
ROUNDING = 1e-9  # what a length may exceed the radius by, as a share
BY_DELETION, BY_LEVELS, BELOW, ABOVE = range(4)  # ways to split a node
HOLDS, CLOSED = -1, -2  # in place of a feature to split


class Node(NamedTuple):
    cells: np.ndarray  # the row's
    spans: np.ndarray
    levels: np.ndarray  # (features, words)
    operands: np.ndarray  # room for working out a formula


@inlined
def has(mask: np.ndarray, level: float) -> bool:
    return (mask[int(level) >> 6] >> np.uint64(int(level) & 63)) & np.uint64(1) != 0


@inlined
def first_of(mask: np.ndarray, other: np.ndarray) -> int:
    """Return the cheapest level in both masks, or -1."""
    for word in range(len(mask)):
        both = mask[word] & other[word]
        if both:
            return 64 * word + np.int64(trailing_zeros(both))
    return -1


@inlined
def only(level: float, word: int) -> np.uint64:
    """Return one word of the mask of one level."""
    return np.uint64(int(level) >> 6 == word) << np.uint64(int(level) & 63)


@inlined
def length_of(cell: Record, value: float, power: int) -> float:
    length = (value - cell.x) * (cell.price_up if value > cell.x else -cell.price_down)
    return length * length if power == 2 else length


@inlined
def unchanged(cell: Record, span: Record) -> bool:
    return span.fate != DELETED and not (span.point < cell.x or span.point > cell.x)


@inlined
def clip(cell: Record, span: Record, low: float, high: float) -> None:
    """Narrow a number's span. A fraction in a column of whole numbers may stay as it is."""
    if cell.whole:
        low = min(np.ceil(low), cell.x) if low <= cell.x else np.ceil(low)
        high = max(np.floor(high), cell.x) if high >= cell.x else np.floor(high)
    if low > span.low:
        span.low, span.touched = low, True
    if high < span.high:
        span.high, span.touched = high, True


@compiled
def copy(node: Node, into: Node) -> None:
    for feature in range(len(node.spans)):
        into.spans[feature] = node.spans[feature]
        for word in range(node.levels.shape[1]):
            into.levels[feature, word] = node.levels[feature, word]


@compiled
def place(node: Node, rules: Rules, cap: float) -> tuple[float, float, int]:
    """Find the point, and narrow the node to what the budgets leave at a cost of at most `cap`.

    Return the point's cost (infinite if the node is empty), and the spare length and counts.
    """
    ball = rules.radius < np.inf
    length = share = 0.0
    flips = deletions = changes = 0
    for feature in range(len(node.spans)):
        cell, span = node.cells[feature], node.spans[feature]
        span.point, span.length = cell.x, 0.0
        if span.fate == DELETED:
            span.point = np.nan
            deletions += not cell.derived
        elif cell.category:
            if not has(node.levels[feature], cell.x):
                level = first_of(node.levels[feature], node.levels[feature])
                if level < 0:
                    return np.inf, 0.0, 0
                span.point, span.length = level, rules.prices[cell.slot + level]
                flips += 1
        elif span.low > span.high:
            return np.inf, 0.0, 0
        elif cell.derived:
            span.point = span.low  # until `follow` finds its value
        elif cell.x < span.low or cell.x > span.high:
            span.point = span.low if cell.x < span.low else span.high
            span.length, move = length_of(cell, span.point, rules.power), span.point - cell.x
            share = max(share, move / cell.up if move > 0 else -move / cell.down)
        length += span.length
        changes += not (cell.derived or unchanged(cell, span))
    share = max(share, flips / max(1, rules.flips), deletions / max(1, rules.deletions))
    cost = (np.sqrt(length) if rules.power == 2 else length) if ball else share
    radius, part = min(rules.radius * (1 + ROUNDING), cap), 1.0 if ball else min(cap, 1.0)
    spare = (radius * radius if rules.power == 2 else radius) - length if ball else np.inf
    flips, deletions = int(part * rules.flips) - flips, int(part * rules.deletions) - deletions
    changes = rules.changes - changes
    if cost > cap or spare < 0 or min(flips, deletions, changes) < 0:
        return np.inf, 0.0, 0

    for feature in range(len(node.spans)):
        cell, span = node.cells[feature], node.spans[feature]
        if cell.derived:
            continue
        if span.fate == DELETABLE and not (deletions and changes):
            span.fate, span.touched = KEPT, True
        if cell.category:
            if not (flips and changes) and unchanged(cell, span):
                for word in range(node.levels.shape[1]):
                    node.levels[feature, word] = only(cell.x, word)
        elif span.low < span.high:
            if not changes and unchanged(cell, span):
                span.low = span.high = cell.x
            elif ball or cap < 1:
                down, up = cap * cell.down, cap * cell.up
                if ball:
                    most = np.sqrt(spare + span.length) if rules.power == 2 else spare + span.length
                    down, up = most / cell.price_down, most / cell.price_up
                low, high = min(cell.x - down, span.point), max(cell.x + up, span.point)
                touched = span.touched
                clip(cell, span, low, high)
                span.touched = touched if ball else span.touched  # `bound` sees to the length
    return cost, spare, GUARDS + flips * FLIP + deletions * DELETION + changes * CHANGE


@compiled
def split(
    near: Node, far: Node, feature: int, way: int, cut: float, masks: np.ndarray, side: int
) -> None:
    """Share the node `near` between itself, which keeps the point, and `far`, which is searched
    first. `far` takes the values from `cut` on, or the levels of `side` (if -1, all but the
    point's). Of a feature that may be deleted, it takes the deletion if `cut` is 1."""
    copy(near, far)
    cell, mine, other = near.cells[feature], near.spans[feature], far.spans[feature]
    mine.touched = other.touched = True
    if way == BY_DELETION:
        other.fate, mine.fate = (DELETED, KEPT) if cut else (KEPT, DELETED)
    elif way == BY_LEVELS:
        for word in range(near.levels.shape[1]):
            mask = masks[side, word] if side >= 0 else ~only(mine.point, word)
            far.levels[feature, word] &= mask
            near.levels[feature, word] &= ~mask
    elif way == ABOVE:
        clip(cell, other, cut, np.inf)
        clip(cell, mine, -np.inf, np.nextafter(cut, -np.inf))
    else:
        clip(cell, other, -np.inf, cut)
        clip(cell, mine, np.nextafter(cut, np.inf), np.inf)
