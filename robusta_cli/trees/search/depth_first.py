"""The depth-first search of one row, for one wrong class."""

from typing import NamedTuple

import numpy as np

from robusta_cli.trees.search.bound import FRAME, bound
from robusta_cli.trees.search.choice import BLAME, choose
from robusta_cli.trees.search.compiling import compiled, inlined
from robusta_cli.trees.search.nodes import (
    CLOSED,
    HOLDS,
    SPAN,
    Node,
    Record,
    split,
)
from robusta_cli.trees.search.packing import Packing, Rules
from robusta_cli.trees.search.relations import mend, settle
from robusta_cli.trees.search.sides import Trees
from robusta_cli.trees.search.walk import STEP, TREE, Scratch

CHEAPER = 1 - 1e-7  # the next evasion must cost at most this share of the last
TASK = np.dtype(
    [(name, float) for name in ("cap", "dear", "cost", "doubt", "lead")]
    + [("work", np.int64), ("label", np.uint32), ("target", np.uint32)]
    + [(name, bool) for name in ("box", "cheapest", "local", "thin", "finished")],
    align=True,
)
"""To search a row at costs of up to `cap`, with so much `work` for each target; and the answer:
the evasion's `cost`, the least cost of a node left in `doubt`, and the best `lead` in a near tie.
A `local` search proves nothing, and keeps the best lead however low it is."""


class Stack(NamedTuple):
    spans: np.ndarray  # (depth, features)
    levels: np.ndarray  # (depth, features, words)
    frames: np.ndarray
    operands: np.ndarray
    blamed: np.ndarray
    tallies: np.ndarray


def workspace(trees: Trees, features: Packing) -> tuple[Stack, Scratch]:
    """Its sizes are generous, since memory that is not touched is not taken."""
    count, sides = len(trees.roots), len(trees.sides)
    depth = max(64, min(4096, 2**22 // (len(features) + count)))
    largest = int(np.diff(trees.roots, append=sides).max(initial=0)) + 2
    stack = Stack(
        np.empty((depth, len(features)), SPAN),
        np.empty((depth, len(features), features.words), np.uint64),
        np.empty(depth, FRAME),
        np.empty((len(features.rules.steps), 2)),
        np.empty(sides + 1, BLAME),
        np.empty(2 * len(features)),
    )
    live, pending = np.empty(4 * sides + 2**24, np.uint32), np.empty(largest, np.uint32)
    return stack, Scratch(np.empty((depth, count), TREE), live, np.empty(largest, STEP), pending)


@inlined
def node_at(cells: np.ndarray, stack: Stack, depth: int) -> Node:
    return Node(cells, stack.spans[depth], stack.levels[depth], stack.operands)


@inlined
def start(frame: Record) -> None:
    frame.fixed, frame.votes, frame.source, frame.count, frame.top = 0.0, True, -1, 0, 0


@compiled
def explore(
    trees: Trees,
    rules: Rules,
    stack: Stack,
    scratch: Scratch,
    cells: np.ndarray,
    bounds: np.ndarray,
    task: Record,
    found: np.ndarray,
    work: int,
    stop: np.ndarray,
) -> int:
    """Search from the node at the bottom of the stack. Return the work left, or less than 0."""
    start(stack.frames[0])
    size = 1
    while size:
        if work < 0 or stop[0]:
            return -1
        size, work = size - 1, work - len(cells) - 2 * (len(rules.terms) + len(rules.steps))
        node, frame = node_at(cells, stack, size), stack.frames[size]
        cost, length, counts = settle(node, rules, bounds, min(task.cap, task.cost * CHEAPER))
        if cost >= task.cost:
            continue
        lead, most, tolerance, visits = bound(
            trees, node, rules, scratch, task, length, counts, frame, size
        )
        work -= visits
        if lead == -np.inf:  # memory ran out, or rounding has lost the point's leaf
            task.doubt = min(task.doubt, cost)
            continue
        least = task.lead + 1e-9 if task.local else -tolerance
        if most < least:
            continue
        feature, way, cut, side = HOLDS, 0, 0.0, -1
        if lead >= least:
            feature, way, cut = mend(node, rules, bounds, length)
            if feature == CLOSED:
                continue
            if feature == HOLDS:
                if lead > tolerance or (task.cost == np.inf and lead > task.lead):
                    for each in range(len(cells)):
                        found[each] = node.spans[each]
                if lead > tolerance:
                    task.cost = cost
                    if not task.cheapest:
                        break
                    continue
                task.lead, task.doubt = max(task.lead, lead), min(task.doubt, cost)
        if feature == HOLDS:
            left, lists = scratch.trees[size, : frame.count], scratch.live
            feature, way, cut, side = choose(
                trees, node, rules, left, lists, stack.blamed, stack.tallies, length, task.dear
            )
        if feature < 0 or size + 2 > len(stack.frames):
            task.doubt = min(task.doubt, cost)
            continue
        split(node, node_at(cells, stack, size + 1), feature, way, cut, trees.masks, side)
        stack.frames[size + 1] = frame
        size += 2
    return max(work, 0)
