"""A node's bound, the sum of each tree's best leaf within reach, and how to split the node."""

from typing import NamedTuple

import numpy as np

from robusta_cli.branching.compiling import compiled, inlined
from robusta_cli.branching.limits import DELETABLE, DELETED, KEPT, Rules
from robusta_cli.branching.nodes import (
    ABOVE,
    BELOW,
    BY_DELETION,
    BY_LEVELS,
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
from robusta_cli.branching.sides import Trees

BARRED = -1  # in place of counts
DEAR = 4.0  # how much more a move's gap weighs if it takes all the spare length
STEP = np.dtype([("length", float), ("counts", np.int64), ("end", np.int64)])
GAP = np.dtype([("gap", float), ("cut", float), ("side", np.int32), ("move", np.int32)])
TALLY = np.dtype([("gap", float), ("seen", np.int64)])


class Scratch(NamedTuple):
    live: np.ndarray  # for each node on the stack, the sides that still matter in it
    path: np.ndarray  # of STEP: what it takes to pass each side above the current one
    best: np.ndarray  # of GAP: each tree's best leaf, if it beats the point's
    blamed: np.ndarray  # of GAP: the sides above those leaves that the point fails
    tallies: np.ndarray  # of TALLY: for each feature's move down, and up


@inlined
def _nearest(side: Record, cell: Record, span: Record) -> float:
    if span.point < side.low:
        return np.ceil(side.low) if cell.whole else side.low
    return np.floor(side.high) if cell.whole else side.high


@inlined
def _need(trees: Trees, at: int, node: Node, rules: Rules) -> tuple[float, int]:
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
            length = length_of(cell, value, rules.power)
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


@compiled
def bound(
    trees: Trees,
    node: Node,
    rules: Rules,
    scratch: Scratch,
    label: int,
    target: int,
    spare_length: float,
    spare_counts: int,
    first: int,
    last: int,
    out: int,
) -> tuple[float, float, float, bool, bool, int, int, int]:
    """Walk the sides `live[first:last]`, or all if `first` is negative, and list from `live[out]`
    on those that still matter. A tree with one leaf within reach is *fixed*, and is left out.

    Return the target's lead from the fixed trees, and from the others at the point and at most;
    whether the leaves of each of the two are whole; the number of gaps; the list's end; the work.
    """
    sides, live, path = trees.sides, scratch.live, scratch.path
    everything = first < 0
    index, last = (0, len(sides)) if everything else (first, last)
    fixed = lead = most = 0.0
    fixed_votes = open_votes = True
    gaps = work = tree = 0
    while index < last:
        root = index if everything else np.int64(live[index])
        end = np.int64(sides[root].end)
        tree += 1
        if everything and not (trees.scored[tree - 1, label] or trees.scored[tree - 1, target]):
            index = end
            continue
        start, leaves, depth, dead, best_leaf = out, 0, 0, 0, 0
        here = best = -np.inf
        votes = True
        path[0].length, path[0].counts, path[0].end = 0.0, 0, end
        while index < last:
            at = index if everything else np.int64(live[index])
            if at >= end:
                break
            index += 1
            if at < dead:
                continue
            work += 1
            side = sides[at]
            while path[depth].end <= at:
                depth -= 1
            length, counts, used = path[depth].length, path[depth].counts, 0
            if not side.low <= node.spans[side.feature].point <= side.high:
                more, used = _need(trees, at, node, rules)
                length, counts = length + more, counts + used
                if used > 0 and side.earlier >= 0 and path[depth].counts:  # do not pay twice
                    more, paid = _need(trees, side.earlier, node, rules)
                    length, counts = length - more, counts - paid
                if used < 0 or length > spare_length or ~(spare_counts - counts) & GUARDS:
                    dead = np.int64(side.end)
                    index = dead if everything else index
                    continue
            if side.leaf:
                value = trees.value[side.node, target] - trees.value[side.node, label]
                leaves, votes = leaves + 1, votes and side.votes
                if not counts:
                    here = value
                if value > best:
                    best, best_leaf = value, at
            elif not used and at != root and _covers(trees, at, node):
                continue
            else:
                depth += 1
                path[depth].length, path[depth].counts, path[depth].end = length, counts, side.end
            live[out] = at
            out += 1
        if leaves <= 1:
            fixed, fixed_votes, out = fixed + best, fixed_votes and votes, start
            continue
        lead, most, open_votes = lead + here, most + best, open_votes and votes
        if best > here:
            scratch.best[gaps].gap, scratch.best[gaps].side = best - here, best_leaf
            gaps += 1
    return fixed, lead, most, fixed_votes, open_votes, gaps, out, work


@compiled
def choose(
    trees: Trees, node: Node, rules: Rules, scratch: Scratch, gaps: int, spare_length: float
) -> tuple[int, int, float, int]:
    """Return the feature, way, cut and side to split by: the move that the most gap hangs on, at
    the gap-weighted median of its cuts."""
    tallies, blamed, count = scratch.tallies, scratch.blamed, 0
    for move in range(len(tallies)):
        tallies[move].gap, tallies[move].seen = 0.0, -1
    chosen = -1
    for tree in range(gaps):
        gap, at = scratch.best[tree].gap, scratch.best[tree].side
        while at >= 0:
            side = trees.sides[at]
            span = node.spans[side.feature]
            if not side.low <= span.point <= side.high and count < len(blamed):
                length, used = _need(trees, at, node, rules)
                if used > 0 and tallies[2 * side.feature].seen != tree:
                    tallies[2 * side.feature].seen = tree
                    move = 2 * side.feature + (span.point < side.low <= side.high)
                    weight = gap * (1 + DEAR * length / spare_length) if length else gap
                    tallies[move].gap += weight
                    if chosen < 0 or tallies[move].gap > tallies[chosen].gap:
                        chosen = move
                    blame = blamed[count]
                    blame.gap, blame.side, blame.move = weight, at, move
                    blame.cut = side.low if move % 2 else side.high
                    count += 1
            at = side.parent
    if chosen < 0:
        return -1, 0, 0.0, 0
    feature, kept, heaviest, deleting = chosen // 2, 0, 0, 0.0
    for index in range(count):
        if blamed[index].move == chosen:
            blamed[kept] = blamed[index]
            heaviest = kept if blamed[kept].gap > blamed[heaviest].gap else heaviest
            deleting += blamed[kept].gap * trees.sides[blamed[kept].side].deleted
            kept += 1
    half = tallies[chosen].gap / 2
    if node.spans[feature].fate == DELETABLE:
        return feature, BY_DELETION, 1.0 * (deleting > half), 0
    if node.cells[feature].category:
        return feature, BY_LEVELS, 0.0, np.int64(blamed[heaviest].side)
    low, high, median = -np.inf, np.inf, blamed[0].cut
    for index in range(kept):
        cut = blamed[index].cut
        if low < cut < high:
            under = 0.0
            for other in range(kept):
                under += blamed[other].gap * (blamed[other].cut <= cut)
            if under >= half:
                high = median = cut
            else:
                low = cut
    return feature, ABOVE if chosen % 2 else BELOW, median, 0
