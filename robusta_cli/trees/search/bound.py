"""A node's bound: the sum of each tree's best leaf within reach.

A *lead* is the target class's score less the label's. Indices are unsigned where speed matters,
as Numba checks a signed one for being negative.
"""

from typing import NamedTuple

import numpy as np

from robusta_cli.compiling import Record, compiled, inlined, record
from robusta_cli.trees.search.nodes import (
    CHANGE,
    DELETABLE,
    DELETED,
    DELETION,
    FLIP,
    KEPT,
    MISS,
    Node,
    Rules,
    cheapest_level,
    has_level,
    is_beyond,
    is_unchanged,
    length_of_move,
    mask_of,
)
from robusta_cli.trees.search.sides import VOTES, Trees

ZERO = np.uint64(0)
ONE = np.uint64(1)
BARRED = -1  # in place of counts

TREE = record(  # one tree's state in a node. A set of features is a word of `_bit`s
    at_point=float,  # the lead at the point's leaf
    best=float,  # and at the best leaf within reach
    fraction=float,  # the best leaf not of whole numbers; infinite if the point's is one
    length=float,  # what it takes to reach the best leaf
    counts=np.int64,
    tested=np.uint64,  # the features on the way to either leaf
    missed=np.uint64,  # those that must change to reach the best
    start=np.uint32,  # `lists[start:middle]` holds the sides that still matter
    middle=np.uint32,
    end=np.uint32,  # `lists[middle:end]` holds a side for each missed feature
    leaves=np.uint32,  # how many are within reach
)
PATH = record(  # what it takes to bring the point down to a side
    length=float,
    counts=np.int64,
    tested=np.uint64,
    end=np.uint64,  # of the side's subtree
)
TURN = record(  # away from the point, at a fork
    side=np.uint64,
    previous=np.uint64,  # the last turn above it; 0 for none
    tested=np.uint64,
)


class Scratch(NamedTuple):
    states: np.ndarray  # (depth, trees) of TREE
    lists: np.ndarray  # of sides
    path: np.ndarray
    turns: np.ndarray
    pending: np.ndarray  # a stack of the sides or turns that a walk has yet to visit


@compiled
def bound(
    trees: Trees, rules: Rules, node: Node, scratch: Scratch, task: Record, depth: int
) -> tuple[float, float]:
    """Return the lead at the point, and the most in the node. They are infinite if memory ran out.

    Only the trees that the node's narrowing affects are walked again, at the task's expense.
    """
    frame = node.frame
    touched, moved = _take_changes(node)
    is_first = frame.source < 0
    lead = most = 0.0
    votes_at_point = task.tolerance < 0.25  # whether only whole numbers count there
    votes_at_best = True
    open_trees = 0
    task.work_left -= frame.open_trees // 4
    for index in range(len(trees.roots) if is_first else frame.open_trees):
        tree = scratch.states[depth, open_trees]
        if not is_first:
            scratch.states[depth, open_trees] = scratch.states[frame.source, index]
        elif trees.scored[index, task.label] or trees.scored[index, task.target]:
            tree.start = trees.roots[index]
        else:
            continue
        is_stale = is_first or tree.missed & touched or tree.tested & moved
        if is_stale or is_beyond(frame, tree.length, tree.counts):
            if frame.top + 2 * len(scratch.path) > len(scratch.lists):
                return -np.inf, np.inf
            if task.only_box:
                task.work_left -= _walk_box(trees, node, scratch, task, tree)
            else:
                task.work_left -= _walk(trees, rules, node, scratch, task, tree, is_first)
            if tree.leaves <= 1:
                frame.fixed += tree.at_point
                frame.votes &= tree.fraction == -np.inf
                continue
            frame.top = tree.end
        lead += tree.at_point
        most += tree.best
        votes_at_point &= tree.fraction < np.inf
        votes_at_best &= tree.fraction < tree.best - 2 * task.tolerance
        open_trees += 1
    frame.source = depth
    frame.open_trees = open_trees

    settled = trees.base[task.target] - trees.base[task.label] + frame.fixed
    lead += settled
    most += settled
    if votes_at_point and frame.votes:
        lead += task.tie_break
        most += task.tie_break if votes_at_best else max(task.tie_break, 0.0)
    return lead, most


@inlined
def _bit(feature: int) -> np.uint64:
    """Features may share a bit, which only costs a needless walk."""
    return ONE << np.uint64(feature & 63)


@inlined
def _take_changes(node: Node) -> tuple[np.uint64, np.uint64]:
    """Return the features narrowed since the last bound, and those of them whose point moved."""
    touched = moved = ZERO
    for feature in range(len(node.spans)):
        span = node.spans[feature]
        if span.touched:
            touched |= _bit(feature)
            if span.point != span.bounded_at:
                moved |= _bit(feature)
        span.touched = False
        span.bounded_at = span.point
    return touched, moved


@inlined
def cost_of_side(trees: Trees, rules: Rules, node: Node, at: int) -> tuple[float, int]:
    """Return the least length and counts that it takes to bring the point to a side."""
    side = trees.sides[at]
    cell = node.cells[side.feature]
    span = node.spans[side.feature]
    if span.fate == DELETED:
        return 0.0, 0 if side.deleted else BARRED
    length = 0.0
    counts = MISS
    is_new_change = is_unchanged(cell, span) and not cell.derived
    if is_new_change:
        counts += CHANGE
    if cell.levels:
        if has_level(trees.masks[at], span.point):
            return 0.0, 0
        level = cheapest_level(mask_of(node, cell), trees.masks[at])
        can_move = level >= 0
        if can_move:
            length = rules.level_lengths[cell.first_level + level]
    elif side.low <= span.point <= side.high or (side.blank and np.isnan(span.point)):
        return 0.0, 0
    else:
        nearest = span.low if np.isnan(span.point) else span.point
        if nearest < side.low:
            nearest = np.ceil(side.low) if cell.integer else side.low
        elif nearest > side.high:
            nearest = np.floor(side.high) if cell.integer else side.high
        can_move = side.low <= nearest <= side.high and span.low <= nearest <= span.high
        if can_move and not cell.derived:
            length = length_of_move(cell, nearest, rules)
    if span.fate == DELETABLE and side.deleted:
        # Where a move would do too, it is open which of the two is spent.
        if is_new_change and not can_move and np.isnan(cell.code):
            counts += DELETION
        return 0.0, counts
    if not can_move:
        return 0.0, BARRED
    if is_new_change and (cell.levels or np.isnan(cell.x)):
        counts += FLIP
    return length - span.length, counts


@inlined
def _covers(trees: Trees, node: Node, at: int) -> bool:
    """Whether a side that the point passes is passed by the whole node."""
    side = trees.sides[at]
    cell = node.cells[side.feature]
    span = node.spans[side.feature]
    if span.fate == DELETED or (span.fate == DELETABLE and not side.deleted):
        return side.deleted
    if not cell.levels:
        return np.isnan(span.low) or (side.low <= span.low and span.high <= side.high)
    outside = ZERO
    for word in range(cell.end_word - cell.first_word):
        outside |= mask_of(node, cell)[word] & ~trees.masks[at, word]
    return not outside


@inlined
def _first_fork(trees: Trees, node: Node, at: np.uint64) -> np.uint64:
    """Return the side that is reached from `at` by going down while the whole node goes one way."""
    while True:
        fork = trees.forks[at]
        span = node.spans[fork.feature]
        all_left = span.high <= fork.threshold
        if not (all_left | (span.low > fork.threshold)) & (span.fate == KEPT):
            return at
        at = at + ONE if all_left else np.uint64(fork.right)


@inlined
def _walk(
    trees: Trees,
    rules: Rules,
    node: Node,
    scratch: Scratch,
    task: Record,
    tree: Record,
    is_first: bool,
) -> int:
    """Bring a tree's state up to date, and return the number of sides visited.

    The first walk goes down from the root, `tree.start`. Later ones read the list that the last
    left of the sides that still matter, which is in depth-first order.
    """
    sides = trees.sides
    path = scratch.path
    pending = scratch.pending
    read = np.uint64(tree.start)
    last = np.uint64(tree.middle)
    written = np.uint64(node.frame.top)
    depth = waiting = skip_until = best_leaf = tested_to_point = ZERO
    if is_first:
        pending[0] = _first_fork(trees, node, read)
        waiting = ONE
        read = last
    tree.at_point = tree.best = tree.fraction = -np.inf
    tree.leaves = visits = 0
    path[0].length = path[0].counts = path[0].tested = 0
    path[0].end = len(sides)
    while read < last or waiting:
        if waiting:
            waiting -= ONE
            at = np.uint64(pending[waiting])
        else:
            at = np.uint64(scratch.lists[read])
            read += ONE
            if at < skip_until:
                continue
        visits += 1
        side = sides[at]
        while path[depth].end <= at:
            depth -= ONE
        above = path[depth]
        length = above.length
        counts = above.counts
        own_counts = 0
        if not side.low <= node.spans[side.feature].point <= side.high:
            own_length, own_counts = cost_of_side(trees, rules, node, at)
            length += own_length
            counts += own_counts
            if own_counts > 0 and side.earlier >= 0 and above.counts:  # do not pay twice
                paid_length, paid_counts = cost_of_side(trees, rules, node, np.uint64(side.earlier))
                length -= paid_length
                counts -= paid_counts
            if own_counts == BARRED or is_beyond(node.frame, length, counts):
                skip_until = np.uint64(side.end)
                continue
        tested = above.tested | _bit(side.feature)
        if side.leaf:
            lead = trees.value[at, task.target] - trees.value[at, task.label]
            tree.leaves += 1
            if not side.votes:
                tree.fraction = max(tree.fraction, lead if counts else np.inf)
            if not counts:
                tree.at_point = lead
                tested_to_point = tested
            if lead > tree.best:
                best_leaf = at
                tree.best = lead
                tree.length = length
                tree.counts = counts
                tree.tested = tested
        else:
            if is_first:
                below = _first_fork(trees, node, at)
                if not sides[below].leaf:
                    pending[waiting] = trees.forks[below].right
                    waiting += ONE
                    below += ONE
                pending[waiting] = below
                waiting += ONE
            if not own_counts and _covers(trees, node, at):
                continue
            depth += ONE
            step = path[depth]
            step.length = length
            step.counts = counts
            step.tested = tested
            step.end = side.end
        scratch.lists[written] = at
        written += ONE

    tree.start = node.frame.top
    tree.middle = tree.end = written
    tree.tested |= tested_to_point
    tree.missed = 0
    if tree.best > tree.at_point:
        _list_missed_sides(trees, rules, node, scratch.lists, tree, np.int64(best_leaf))
    return visits


@inlined
def _list_missed_sides(
    trees: Trees, rules: Rules, node: Node, lists: np.ndarray, tree: Record, leaf: int
) -> None:
    """List for each feature the lowest side above the best leaf that the point misses."""
    misses = tree.counts // MISS
    above = leaf
    while misses > 0 and above >= 0:
        at = np.uint64(above)
        side = trees.sides[at]
        above = np.int64(side.parent)
        if side.low <= node.spans[side.feature].point <= side.high:
            continue
        is_listed = False
        for index in range(tree.middle, tree.end):
            is_listed |= trees.sides[lists[index]].feature == side.feature
        if not is_listed and cost_of_side(trees, rules, node, at)[1]:
            lists[tree.end] = at
            tree.end += 1
            tree.missed |= _bit(side.feature)
            misses -= 1


@inlined
def _walk_box(trees: Trees, node: Node, scratch: Scratch, task: Record, tree: Record) -> int:
    """`_walk` where only a box of numbers binds, in a third of the time.

    It needs no list of sides: `tree.start` is the first fork at which the node goes both ways.
    """
    at = np.uint64(tree.start)
    turns = waiting = turn = best_turn = tested = tested_to_best = tested_to_point = ZERO
    at_point = best = fraction = -np.inf
    leaves = 0
    while True:
        fork = trees.forks[at]
        span = node.spans[fork.feature]
        if span.high <= fork.threshold:
            at += ONE
        elif span.low > fork.threshold:
            at = np.uint64(fork.right)
        elif not np.isnan(fork.threshold):
            if not turns:
                tree.start = at
            tested |= _bit(fork.feature)
            near = at + ONE if span.point <= fork.threshold else np.uint64(fork.right)
            turns += ONE
            later = scratch.turns[turns]
            later.side = at + ONE + fork.right - near  # the other child
            later.previous = turn
            later.tested = tested
            scratch.pending[waiting] = turns
            waiting += ONE
            at = near
        else:
            lead = trees.value[at, task.target] - trees.value[at, task.label]
            leaves += 1
            if fork.right != VOTES:
                fraction = max(fraction, lead if turn else np.inf)
            if not turn:
                at_point = lead
                tested_to_point = tested
            if lead > best:
                best = lead
                best_turn = turn
                tested_to_best = tested
            if not waiting:
                break
            waiting -= ONE
            turn = np.uint64(scratch.pending[waiting])
            at = scratch.turns[turn].side
            tested = scratch.turns[turn].tested

    tree.at_point = at_point
    tree.best = best
    tree.fraction = fraction
    tree.leaves = leaves
    tree.length = tree.counts = tree.missed = 0
    tree.tested = tested_to_best | tested_to_point
    tree.middle = tree.end = node.frame.top
    while best_turn:
        taken = scratch.turns[best_turn]
        missed = _bit(trees.sides[taken.side].feature)
        if not tree.missed & missed:
            scratch.lists[tree.end] = taken.side
            tree.end += 1
            tree.missed |= missed
        best_turn = taken.previous
    return 2 * leaves + 2
