"""Walking one tree in a node, to find its best leaf within reach."""

from typing import NamedTuple

import numpy as np

from robusta_cli.trees.search.compiling import inlined
from robusta_cli.trees.search.nodes import (
    CHANGE,
    DELETION,
    FLIP,
    GUARDS,
    MISS,
    Node,
    Record,
    first_of,
    has,
    length_of,
    unchanged,
)
from robusta_cli.trees.search.packing import DELETABLE, DELETED, KEPT, Rules
from robusta_cli.trees.search.sides import Trees

BARRED = -1  # in place of counts
STEP = np.dtype(
    [("length", float), ("counts", np.int64), ("tested", np.uint64), ("end", np.uint64)]
)
"""What it takes to bring the point down a path, and the features that are tested on it, as bits."""
TREE = np.dtype(
    [(name, float) for name in ("here", "best", "fraction", "length")]
    + [("counts", np.int64), ("tested", np.uint64), ("missed", np.uint64)]
    + [(name, np.uint32) for name in ("start", "middle", "end", "leaves")],
    align=True,
)
"""A tree in a node: the target's lead at the point and at its best leaf, and what that leaf takes.
`live[start:middle]` lists the sides that still matter, and `live[middle:end]` those above the best
leaf that the point misses. `fraction` is the best leaf that holds more than whole numbers, and is
infinite if the point's does."""


class Scratch(NamedTuple):
    trees: np.ndarray  # (depth, trees) of TREE
    live: np.ndarray
    path: np.ndarray  # of STEP
    pending: np.ndarray


@inlined
def bit(feature: int) -> np.uint64:
    return np.uint64(1) << np.uint64(feature & 63)


@inlined
def _nearest(side: Record, cell: Record, span: Record) -> float:
    if span.point < side.low:
        return np.ceil(side.low) if cell.whole else side.low
    return np.floor(side.high) if cell.whole else side.high


@inlined
def need(trees: Trees, at: int, node: Node, rules: Rules) -> tuple[float, int]:
    """Return the least length and counts that it takes to bring the point to a side."""
    side = trees.sides[at]
    cell, span = node.cells[side.feature], node.spans[side.feature]
    if span.fate == DELETED:
        return 0.0, 0 if side.deleted else BARRED
    length, counts, moves = 0.0, MISS, False
    fresh = unchanged(cell, span) and not cell.derived
    if cell.category:
        if has(trees.masks[at], span.point):
            return 0.0, 0
        level = first_of(trees.masks[at], node.levels[side.feature])
        moves = level >= 0
        if moves:
            length, counts = rules.prices[cell.slot + level], MISS + FLIP * fresh
    elif side.low <= span.point <= side.high or (side.blank and np.isnan(span.point)):
        return 0.0, 0
    else:
        value = _nearest(side, cell, span)
        moves = side.low <= value <= side.high and span.low <= value <= span.high
        if moves:
            length = 0.0 if cell.derived else length_of(cell, value, rules.power)
    if span.fate == DELETABLE and side.deleted:
        return 0.0, MISS + (CHANGE + DELETION * (not moves)) * fresh
    return length - span.length, counts + CHANGE * fresh if moves else BARRED


@inlined
def _covers(trees: Trees, at: int, node: Node) -> bool:
    """Whether a side that the point passes is passed by the whole node."""
    side = trees.sides[at]
    span = node.spans[side.feature]
    if span.fate != KEPT and not side.deleted:
        return False
    if side.low <= side.high and not np.isnan(span.point):
        return side.low <= span.low and span.high <= side.high
    for word in range(node.levels.shape[1]):
        if node.levels[side.feature, word] & ~trees.masks[at, word]:
            return span.fate == DELETED
    return True


@inlined
def _first_fork(trees: Trees, spans: np.ndarray, at: np.uint64) -> np.uint64:
    """Go down from a side as far as the whole node goes one way."""
    while True:
        fork = trees.forks[at]
        span = spans[fork.feature]
        left = span.high <= fork.threshold
        if not (left | (span.low > fork.threshold)) & (span.fate == KEPT):
            return at
        at = at + np.uint64(1) if left else np.uint64(fork.right)


@inlined
def walk(
    trees: Trees,
    node: Node,
    rules: Rules,
    scratch: Scratch,
    task: Record,
    spare_length: float,
    spare_counts: int,
    tree: Record,
    root: int,
    top: int,
) -> int:
    """Bring `tree` up to date, with its lists at `top`. Return the number of sides visited.

    It reads the tree's old list, or, given a `root`, the whole tree.
    """
    sides, live, path, pending = trees.sides, scratch.live, scratch.path, scratch.pending
    index, last, out, one = (
        np.uint64(tree.start),
        np.uint64(tree.middle),
        np.uint64(top),
        np.uint64(1),
    )
    depth = dead = best = waiting = np.uint64(0)
    if root >= 0:
        index, pending[0], waiting = last, _first_fork(trees, node.spans, np.uint64(root)), one
    tree.here, tree.best, tree.leaves, tree.fraction = -np.inf, -np.inf, 0, -np.inf
    path[0].length, path[0].counts, path[0].tested, path[0].end = 0.0, 0, 0, len(sides)
    work, to_point = 0, np.uint64(0)
    while index < last or waiting:
        if waiting:
            waiting -= one
            at = np.uint64(pending[waiting])
        else:
            at = np.uint64(live[index])
            index += one
            if at < dead:
                continue
        work += 1
        side = sides[at]
        while path[depth].end <= at:
            depth -= one
        above = path[depth]
        length, counts, used = above.length, above.counts, 0
        if not side.low <= node.spans[side.feature].point <= side.high:
            more, used = need(trees, at, node, rules)
            length, counts = length + more, counts + used
            if used > 0 and side.earlier >= 0 and above.counts:  # do not pay twice
                more, paid = need(trees, np.uint64(side.earlier), node, rules)
                length, counts = length - more, counts - paid
            if used < 0 or length > spare_length or ~(spare_counts - counts) & GUARDS:
                dead = np.uint64(side.end)
                continue
        tested = above.tested | bit(side.feature)
        if side.leaf:
            value = trees.value[at, task.target] - trees.value[at, task.label]
            tree.leaves += 1
            if not side.votes:
                tree.fraction = max(tree.fraction, value if counts else np.inf)
            if not counts:
                tree.here, to_point = value, tested
            if value > tree.best:
                tree.best, tree.length, tree.counts, tree.tested, best = (
                    value,
                    length,
                    counts,
                    tested,
                    at,
                )
        else:
            if root >= 0:
                below = _first_fork(trees, node.spans, at)
                if not sides[below].leaf:
                    pending[waiting], below = trees.forks[below].right, below + one
                    waiting += one
                pending[waiting] = below
                waiting += one
            if not used and _covers(trees, at, node):
                continue
            depth += one
            step = path[depth]
            step.length, step.counts, step.tested, step.end = length, counts, tested, side.end
        live[out] = at
        out += one

    tree.start, tree.middle, tree.missed = top, out, 0
    tree.tested |= to_point
    climbing = np.int64(best) if tree.best > tree.here else -1
    for _ in range(tree.counts // MISS if climbing >= 0 else 0):
        while climbing >= 0:
            at, side = np.uint64(climbing), sides[climbing]
            climbing = np.int64(side.parent)
            if side.low <= node.spans[side.feature].point <= side.high:
                continue
            again = False
            for known in range(tree.middle, out):
                again |= sides[live[known]].feature == side.feature
            if not again and need(trees, at, node, rules)[1]:
                live[out], tree.missed = at, tree.missed | bit(side.feature)
                out += one
                break
    tree.end = out
    return work
