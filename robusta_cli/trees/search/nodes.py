"""A node of the search: a box of rows. Its *point*, the one nearest to the row, is its cheapest.

A feature that may yet be deleted has not been moved, and a blank that may yet be filled in is
blank, so the point spends least of every budget.
A *length* is a part of the threat's ball, raised to the ball's power so that lengths add up.
A category's levels, among which is the blank, are numbered from the cheapest to flip to, and a
set of them is a *mask*: an array of 64-bit words.
"""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from robusta_cli.compiling import Record, compiled, inlined, njit, record
from robusta_cli.threats.budgets import FILL_LENGTH
from robusta_cli.threats.relations import ROUNDING

# A feature's fate in a node. A derived blank is "deleted", and so is a number moved to its `code`.
# A blank that is "kept" has been filled in, unless its span is NaN.
KEPT, DELETABLE, DELETED, FILLABLE = range(4)

# Counts share one integer, 15 bits for each. A miss is a test that the point fails.
FLIP = 1
DELETION = 1 << 15
CHANGE = 1 << 30
MISS = 1 << 45
MANY = 2**14 - 1  # the greatest count, which stands for no limit
GUARDS = (FLIP + DELETION + CHANGE) << 14  # taking too much from a spare count clears its guard

CELL = record(  # one feature of the row
    x=float,  # a number, NaN for a blank number, or a level
    typical=float,  # what a blank is filled in with, or as near as may be
    code=float,  # a number within reach that is read as a blank, or NaN
    low=float,
    high=float,
    down=float,  # the budgets that, without a ball, a cost is a share of
    up=float,
    price_down=float,  # of a unit, in a ball
    price_up=float,
    deleted_value=float,
    first_level=np.int32,  # where a category's levels start in `Rules`
    levels=np.int32,  # how many it has; 0 for a number
    first_word=np.int32,  # where its mask lies among a node's
    end_word=np.int32,
    integer=bool,
    deletable=bool,
    derived=bool,
)
SPAN = record(  # what a node leaves of one feature
    low=float,
    high=float,
    point=float,
    bounded_at=float,  # the point, when the node was last bounded
    length=float,  # of the move to the point
    fate=np.int8,
    touched=bool,  # whether it was narrowed since the last bound
)
FRAME = record(  # the rest of a node
    spare_length=float,  # what the point leaves of the budgets
    spare_counts=np.int64,
    fixed=float,  # the lead from the trees that have one leaf left
    votes=bool,  # whether all those leaves hold whole numbers
    open_trees=np.int64,  # how many have more
    source=np.int64,  # the depth at which their states lie; -1 before the first bound
    top=np.int64,  # where their lists of sides end
)


class Rules(NamedTuple):
    """What the threat says of all rows alike."""

    radius: float  # infinite without a ball
    power: int
    flips: int
    deletions: int
    changes: int
    level_lengths: np.ndarray  # of a flip to each level of each category in turn
    level_numbers: np.ndarray  # what each counts as in a relation or a formula; NaN for the blank
    terms: np.ndarray  # of TERM: those of each inequality in turn
    inequalities: np.ndarray  # where each one's terms start, and the last end
    clauses: np.ndarray  # the same for each clause's inequalities
    formulas: np.ndarray  # of FORMULA, each after those that it is made of
    steps: np.ndarray  # of STEP
    sources: np.ndarray  # (formulas, features) the attacker's own features that each depends on


class Node(NamedTuple):
    cells: np.ndarray  # the row's
    bounds: np.ndarray  # of the row's inequalities
    spans: np.ndarray
    levels: np.ndarray  # the mask of each category in turn
    frame: Record
    operands: np.ndarray  # room for working out a formula


@njit(inline="always")  # a function that counts no references cannot return a slice
def mask_of(node: Node, cell: Record) -> np.ndarray:
    return node.levels[cell.first_word : cell.end_word]


@inlined
def has_level(mask: np.ndarray, level: float) -> bool:
    return (mask[int(level) >> 6] >> np.uint64(int(level) & 63)) & np.uint64(1) != 0


@inlined
def cheapest_level(mask: np.ndarray, other: np.ndarray) -> int:
    """Return the cheapest level in both masks, or -1."""
    for word in range(len(mask)):
        both = mask[word] & other[word]
        if both:
            return 64 * word + np.int64(trailing_zeros(both))
    return -1


@inlined
def level_word(level: float, word: int) -> np.uint64:
    """Return one word of the mask that has only this level."""
    return np.uint64(int(level) >> 6 == word) << np.uint64(int(level) & 63)


@inlined
def raised(distance: float, rules: Rules) -> float:
    return distance * distance if rules.power == 2 else distance


@inlined
def rooted(length: float, rules: Rules) -> float:
    return np.sqrt(length) if rules.power == 2 else length


@inlined
def length_of_move(cell: Record, value: float, rules: Rules) -> float:
    if np.isnan(cell.x):
        return FILL_LENGTH
    price = cell.price_up if value > cell.x else -cell.price_down
    return raised((value - cell.x) * price, rules)


@inlined
def _share_of_move(cell: Record, value: float) -> float:
    if value > cell.x:
        return (value - cell.x) / cell.up
    return (cell.x - value) / cell.down if value < cell.x else 0.0


@inlined
def is_beyond(frame: Record, length: float, counts: int) -> bool:
    """Whether a change takes more than the point leaves of the budgets."""
    return length > frame.spare_length or ~(frame.spare_counts - counts) & GUARDS != 0


@inlined
def is_unchanged(cell: Record, span: Record) -> bool:
    """Whether the point has a feature as the row has it, be that a blank."""
    return span.fate != DELETED and (span.point == cell.x or np.isnan(span.point))


@inlined
def keep(cell: Record, span: Record) -> None:
    """Rule out a feature's deletion."""
    is_open_blank = np.isnan(cell.x) and not cell.derived and span.low <= span.high
    span.fate = FILLABLE if is_open_blank else KEPT


@inlined
def _leave_blank(span: Record) -> None:
    span.fate = KEPT
    span.low = span.high = np.nan


@inlined
def clip(cell: Record, span: Record, low: float, high: float) -> None:
    """Narrow a number's span. A fraction in a column of whole numbers may stay as it is."""
    if cell.integer:
        low = min(np.ceil(low), cell.x) if low <= cell.x else np.ceil(low)
        high = max(np.floor(high), cell.x) if high >= cell.x else np.floor(high)
    if low > span.low:
        span.low = low
        span.touched = True
    if high < span.high:
        span.high = high
        span.touched = True


@compiled
def find_point(node: Node, rules: Rules, cap: float) -> float:
    """Find the point, and narrow the node to what the budgets leave at a cost of at most `cap`.

    Return the point's cost, which is infinite if the node is empty.
    """
    length = share = 0.0
    flips = deletions = changes = 0
    for feature in range(len(node.spans)):
        cell = node.cells[feature]
        span = node.spans[feature]
        span.point = cell.x
        span.length = 0.0
        if span.fate == DELETED:
            span.point = np.nan
            if np.isnan(cell.code):
                deletions += not cell.derived
            else:
                span.length = length_of_move(cell, cell.code, rules)
                share = max(share, _share_of_move(cell, cell.code))
        elif cell.levels:
            mask = mask_of(node, cell)
            if not has_level(mask, cell.x):
                level = cheapest_level(mask, mask)
                if level < 0:
                    return np.inf
                span.point = level
                span.length = rules.level_lengths[cell.first_level + level]
                flips += 1
        elif span.low > span.high:
            return np.inf
        elif cell.derived:
            span.point = span.low  # until its formula is worked out
        elif cell.x < span.low or cell.x > span.high:
            span.point = span.low if cell.x < span.low else span.high
            span.length = length_of_move(cell, span.point, rules)
            share = max(share, _share_of_move(cell, span.point))
        elif np.isnan(cell.x) and span.fate == KEPT and span.low <= span.high:
            span.point = min(max(cell.typical, span.low), span.high)
            span.length = FILL_LENGTH
            flips += 1
        length += span.length
        changes += not (cell.derived or is_unchanged(cell, span))

    if rules.radius < np.inf:
        cost = rooted(length, rules)
        usable = 1.0  # of the flips and deletions
        spare_length = raised(min(rules.radius * (1 + ROUNDING), cap), rules) - length
    else:
        cost = max(share, flips / max(1, rules.flips), deletions / max(1, rules.deletions))
        usable = min(cap, 1.0)
        spare_length = np.inf
    spare_flips = int(usable * rules.flips) - flips
    spare_deletions = int(usable * rules.deletions) - deletions
    spare_changes = rules.changes - changes
    if cost > cap or min(spare_length, spare_flips, spare_deletions, spare_changes) < 0:
        return np.inf
    node.frame.spare_length = spare_length
    node.frame.spare_counts = (
        GUARDS + spare_flips * FLIP + spare_deletions * DELETION + spare_changes * CHANGE
    )
    _narrow_to_budgets(node, rules, cap, spare_flips, spare_deletions, spare_changes)
    return cost


@inlined
def _narrow_to_budgets(
    node: Node, rules: Rules, cap: float, flips: int, deletions: int, changes: int
) -> None:
    """Leave each feature what it can reach with the spare length and these spare counts."""
    for feature in range(len(node.spans)):
        cell = node.cells[feature]
        span = node.spans[feature]
        if cell.derived:
            continue
        can_go_blank = changes and (deletions or not np.isnan(cell.code))
        if span.fate == DELETABLE and not can_go_blank:
            keep(cell, span)
            span.touched = True
        if cell.levels:
            if not (flips and changes) and is_unchanged(cell, span):
                for word in range(cell.end_word - cell.first_word):
                    mask_of(node, cell)[word] = level_word(cell.x, word)
        elif np.isnan(cell.x):
            if span.fate == FILLABLE and is_beyond(node.frame, FILL_LENGTH, FLIP + CHANGE):
                _leave_blank(span)
        elif span.low < span.high:
            if not changes and is_unchanged(cell, span):
                span.low = span.high = cell.x
            elif rules.radius < np.inf:
                reach = rooted(node.frame.spare_length + span.length, rules)
                touched = span.touched
                _limit_move(cell, span, reach / cell.price_down, reach / cell.price_up)
                span.touched = touched  # the bound checks each tree's length by itself
            elif cap < 1:
                _limit_move(cell, span, cap * cell.down, cap * cell.up)


@inlined
def _limit_move(cell: Record, span: Record, down: float, up: float) -> None:
    """Narrow a span to these moves from the row, but never lose the point to rounding."""
    clip(cell, span, min(cell.x - down, span.point), max(cell.x + up, span.point))


@compiled
def split(near: Node, far: Node, feature: int, cut: float, masks: np.ndarray, side: int) -> None:
    """Share one feature between two copies of a node. `far` is searched first.

    If the feature may be deleted, one of them takes the deletion: `far`, unless `cut` is 0.
    Otherwise `near` keeps the point. `far` fills a blank in, or takes a number's values from `cut`
    on, or a category's levels in `masks[side]`; if `side` is -1, all levels but the point's.
    """
    cell = near.cells[feature]
    near_span = near.spans[feature]
    far_span = far.spans[feature]
    near_span.touched = far_span.touched = True
    if near_span.fate == DELETABLE:
        keep(cell, near_span)
        keep(cell, far_span)
        deleted_span = far_span if cut else near_span
        deleted_span.fate = DELETED
    elif near_span.fate == FILLABLE:
        far_span.fate = KEPT
        _leave_blank(near_span)
    elif cell.levels:
        for word in range(cell.end_word - cell.first_word):
            taken = masks[side, word] if side >= 0 else ~level_word(near_span.point, word)
            mask_of(far, cell)[word] &= taken
            mask_of(near, cell)[word] &= ~taken
    elif cut > near_span.point:
        clip(cell, far_span, cut, np.inf)
        clip(cell, near_span, -np.inf, np.nextafter(cut, -np.inf))
    else:
        clip(cell, far_span, -np.inf, cut)
        clip(cell, near_span, np.nextafter(cut, np.inf), np.inf)
