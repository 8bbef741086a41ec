"""A node's bound, the sum of each tree's best leaf within reach."""

import numpy as np

from robusta_cli.trees.search.compiling import compiled, inlined
from robusta_cli.trees.search.nodes import (
    GUARDS,
    Node,
    Record,
)
from robusta_cli.trees.search.packing import Rules
from robusta_cli.trees.search.sides import VOTES, Trees
from robusta_cli.trees.search.walk import Scratch, bit, walk

FRAME = np.dtype(
    [("fixed", float), *((name, np.int64) for name in ("source", "count", "top")), ("votes", bool)],
    align=True,
)
"""A node has `count` trees from its parent, at the depth `source` (or all, if -1), and the lead
from those that are `fixed`, with one leaf left. Lists end at `top`."""


@inlined
def _walk_box(
    trees: Trees, node: Node, scratch: Scratch, task: Record, tree: Record, top: int
) -> int:
    """`walk` where only a box of numbers binds, in a third of the time: it needs no list of sides,
    and `tree.start` is the tree's first fork. Each step of `path` is a turn away from the point."""
    forks, spans, path, pending = trees.forks, node.spans, scratch.path, scratch.pending
    at, one = np.uint64(tree.start), np.uint64(1)
    turns = waiting = turn = best_turn = tested = best_tested = to_point = np.uint64(0)
    here, best, leaves, fraction = 0.0, -np.inf, 0, -np.inf
    while True:
        fork = forks[at]
        span = spans[fork.feature]
        if span.high <= fork.threshold:
            at += one
        elif span.low > fork.threshold:
            at = np.uint64(fork.right)
        elif not np.isnan(fork.threshold):
            tree.start = tree.start if turns else at
            turns, tested, left = (
                turns + one,
                tested | bit(fork.feature),
                span.point <= fork.threshold,
            )
            near = at + one if left else np.uint64(fork.right)
            step, pending[waiting], waiting = path[turns], turns, waiting + one
            step.end, step.counts, step.tested = at + one + fork.right - near, turn, tested
            at = near
        else:
            value = trees.value[at, task.target] - trees.value[at, task.label]
            leaves += 1
            if fork.right != VOTES:
                fraction = max(fraction, value if turn else np.inf)
            if not turn:
                here, to_point = value, tested
            if value > best:
                best, best_turn, best_tested = value, turn, tested
            if not waiting:
                break
            waiting -= one
            turn = np.uint64(pending[waiting])
            at, tested = path[turn].end, path[turn].tested
    tree.here, tree.best, tree.leaves, tree.fraction = here, best, leaves, fraction
    tree.length, tree.counts, tree.tested, tree.missed = 0.0, 0, best_tested | to_point, 0
    tree.middle = tree.end = top
    while best_turn:
        step = path[best_turn]
        own, best_turn = bit(trees.sides[step.end].feature), np.uint64(step.counts)
        if not tree.missed & own:
            scratch.live[tree.end], tree.missed = step.end, tree.missed | own
            tree.end += 1
    return 2 * leaves + 2


@compiled
def bound(
    trees: Trees,
    node: Node,
    rules: Rules,
    scratch: Scratch,
    task: Record,
    spare_length: float,
    spare_counts: int,
    frame: Record,
    depth: int,
) -> tuple[float, float, float, int]:
    """Return the target's lead at the point and at most, how much of a lead rounding leaves in
    doubt, and the work done. Only the trees that the node's narrowing affects are walked again."""
    touched = moved = np.uint64(0)
    for feature in range(len(node.spans)):
        span = node.spans[feature]
        if span.touched:
            touched |= bit(feature)
            moved |= bit(feature) if span.point != span.was else np.uint64(0)
        span.touched, span.was = False, span.point
    lead = most = 0.0
    tolerance = trees.tolerance[task.label] + trees.tolerance[task.target]
    at_point, at_best = tolerance < 0.25, True  # whether only whole numbers count there
    count, work = 0, frame.count // 4
    for index in range(frame.count if frame.source >= 0 else len(trees.roots)):
        tree, root = scratch.trees[depth, count], -1
        if frame.source >= 0:
            scratch.trees[depth, count] = scratch.trees[frame.source, index]
        elif trees.scored[index, task.label] or trees.scored[index, task.target]:
            root = trees.roots[index]
        else:
            continue
        stale = root >= 0 or tree.missed & touched or tree.tested & moved
        if stale or tree.length > spare_length or ~(spare_counts - tree.counts) & GUARDS:
            if frame.top + 2 * len(scratch.path) > len(scratch.live):
                return -np.inf, np.inf, 0.0, work
            if task.box:
                tree.start = root if root >= 0 else tree.start
                work += _walk_box(trees, node, scratch, task, tree, frame.top)
            else:
                work += walk(
                    trees,
                    node,
                    rules,
                    scratch,
                    task,
                    spare_length,
                    spare_counts,
                    tree,
                    root,
                    frame.top,
                )
            if tree.leaves <= 1:
                frame.fixed += tree.here
                frame.votes &= tree.fraction == -np.inf
                continue
            frame.top = tree.end
        lead, most, count = lead + tree.here, most + tree.best, count + 1
        at_point &= tree.fraction < np.inf
        at_best &= tree.fraction < tree.best - 2 * tolerance
    frame.source, frame.count = depth, count

    ours, theirs = trees.base[task.label], trees.base[task.target]
    lead, most = theirs - ours + frame.fixed + lead, theirs - ours + frame.fixed + most
    nudge = theirs - ours - np.rint(theirs - ours)
    if at_point and frame.votes and abs(nudge) < 1e-9 and (ours == 0 or theirs == 0):
        # Sums of small whole numbers are exact. A threshold breaks their tie, or else the order.
        tie = 0.5 if nudge > 0 or (nudge == 0 and task.target < task.label) else -0.5
        lead, most = lead + tie, most + (tie if at_best else max(tie, 0.0))
    return lead, most, tolerance, work
