"""The depth-first search of each row, against each wrong class in turn."""

from typing import NamedTuple

import numpy as np

from robusta_cli.branching.bound import GAP, STEP, TALLY, Scratch, bound, choose
from robusta_cli.branching.compiling import compiled, entry, inlined
from robusta_cli.branching.limits import DELETABLE, DELETED, KEPT, Features, Rules
from robusta_cli.branching.nodes import SPAN, Node, Record, only, split, unchanged
from robusta_cli.branching.relations import CLOSED, HOLDS, mend, settle
from robusta_cli.branching.sides import Trees

CHEAPER = 1 - 1e-7  # the next evasion must cost at most this share of the last
TASK = np.dtype(
    [(name, float) for name in ("cap", "cost", "doubt", "tie")]
    + [("label", np.int64), ("finished", bool)],
    align=True,
)
"""To search a row at costs of up to `cap`, and the answer: the `cost` of the evasion found, the
least cost at which a node was left in `doubt`, and the greatest lead in a near `tie`."""
FRAME = np.dtype(
    [("fixed", float), *((name, np.int64) for name in ("first", "last", "out")), ("votes", bool)],
    align=True,
)
"""What a node on the stack has from its parent: see `bound`."""


class Stack(NamedTuple):
    spans: np.ndarray  # (depth, features)
    levels: np.ndarray  # (depth, features, words)
    frames: np.ndarray


def workspace(trees: Trees, features: Features) -> tuple[Stack, Scratch]:
    """Its sizes are generous, since memory that is not touched is not taken."""
    depth, sides = max(64, min(4096, 2**22 // len(features))), len(trees.sides)
    stack = Stack(
        np.empty((depth, len(features)), SPAN),
        np.empty((depth, len(features), features.words), np.uint64),
        np.empty(depth, FRAME),
    )
    lists = np.empty(4 * sides + 2**23, np.int32), np.empty(sides + 1, STEP)
    gaps = np.empty(len(trees.scored), GAP), np.empty(sides, GAP)
    return stack, Scratch(*lists, *gaps, np.empty(2 * len(features), TALLY))


@inlined
def _node(cells: np.ndarray, stack: Stack, depth: int) -> Node:
    return Node(cells, stack.spans[depth], stack.levels[depth])


@inlined
def _lead(trees: Trees, label: int, target: int, votes: bool) -> tuple[float, float]:
    """Return the target's lead before any tree, and how much of a lead is in doubt.

    Sums of whole numbers are exact, and then the first class wins a tie."""
    base = trees.base[target] - trees.base[label]
    if votes and not trees.base[target] % 1 and not trees.base[label] % 1:
        return base + (0.5 if target < label else -0.5), 0.0
    return base, trees.tolerance[target] + trees.tolerance[label]


@compiled
def _explore(
    trees: Trees,
    rules: Rules,
    stack: Stack,
    scratch: Scratch,
    cells: np.ndarray,
    bounds: np.ndarray,
    task: Record,
    found: np.ndarray,
    target: int,
    cheapest: bool,
    work: int,
    stop: np.ndarray,
) -> bool:
    """Search from the node at the bottom of the stack. Return whether the work sufficed."""
    frame, depth = stack.frames[0], 0
    frame.fixed, frame.votes, frame.first, frame.last, frame.out = 0.0, True, -1, 0, 0
    while depth >= 0:
        if work < 0 or stop[0]:
            return False
        node, frame = _node(cells, stack, depth), stack.frames[depth]
        depth, work = depth - 1, work - len(cells) - 2 * len(rules.terms)
        cost, length, counts = settle(node, rules, bounds, min(task.cap, task.cost * CHEAPER))
        if cost == np.inf or cost >= task.cost:
            continue
        first, last, out = frame.first, frame.last, frame.out
        fixed, lead, most, fixed_votes, open_votes, gaps, end, visits = bound(
            trees, node, rules, scratch, task.label, target, length, counts, first, last, out
        )
        frame.fixed, frame.votes = frame.fixed + fixed, frame.votes and fixed_votes
        base, tolerance = _lead(trees, task.label, target, frame.votes and open_votes)
        lead, most, work = base + frame.fixed + lead, base + frame.fixed + most, work - visits
        if lead == -np.inf:  # rounding has lost the point's leaf
            task.doubt = min(task.doubt, cost)
            continue
        if most < -tolerance:
            continue
        feature, way, cut, side = HOLDS, 0, 0.0, -1
        if lead >= -tolerance:
            feature, way, cut = mend(node, rules, bounds, length)
            if feature == CLOSED:
                continue
            if feature == HOLDS:
                if lead > tolerance or (task.cost == np.inf and lead > task.tie):
                    for each in range(len(cells)):
                        found[each] = node.spans[each]
                if lead > tolerance:
                    task.cost = cost
                    if not cheapest:
                        break
                    continue
                task.tie, task.doubt = max(task.tie, lead), min(task.doubt, cost)
        if feature == HOLDS:
            feature, way, cut, side = choose(trees, node, rules, scratch, gaps, length)
        if feature < 0 or depth + 3 > len(stack.frames) or 2 * end - out > len(scratch.live):
            task.doubt = min(task.doubt, cost)
            continue
        depth += 2
        split(node, _node(cells, stack, depth), feature, way, cut, trees.masks, side)
        frame.first, frame.last = out, end  # the near child is the last to read the list
        stack.frames[depth] = frame
        stack.frames[depth].out = end
    return True


@compiled
def _between(node: Node, found: np.ndarray, undone: int) -> None:
    """Make the node hold the point `found` with the feature `undone` as it was. If that is -1, it
    holds all that lies between the row and the point."""
    for feature in range(len(found)):
        cell, span, there = node.cells[feature], node.spans[feature], found[feature]
        gone, point = there.fate == DELETED, cell.x if there.fate == DELETED else there.point
        start = cell.x if undone in (-1, feature) else point
        point = cell.x if undone == feature else point
        span.low, span.high = min(start, point), max(start, point)
        span.fate = KEPT if not gone or undone == feature else DELETABLE if undone < 0 else DELETED
        for word in range(node.levels.shape[1]):
            mask = only(start, word) | only(point, word) if cell.category else np.uint64(0)
            node.levels[feature, word] = mask


@compiled
def _thin(
    trees: Trees,
    rules: Rules,
    node: Node,
    scratch: Scratch,
    bounds: np.ndarray,
    task: Record,
    found: np.ndarray,
    target: int,
) -> None:
    """Undo each change that the evasion does not need."""
    first, last, shared, shared_votes = np.int64(-1), np.int64(0), 0.0, True
    for undone in range(-1, len(found)):
        if undone >= 0 and unchanged(node.cells[undone], found[undone]):
            continue
        _between(node, found, undone)
        cost, length, counts = settle(node, rules, bounds, np.inf)
        if cost == np.inf:
            if undone < 0:
                return
            continue
        fixed, lead, _, votes, open_votes, _, end, _ = bound(
            trees, node, rules, scratch, task.label, target, length, counts, first, last, last
        )
        if undone < 0:
            first, last, shared, shared_votes = 0, end, fixed, votes
            continue
        base, tolerance = _lead(trees, task.label, target, shared_votes and votes and open_votes)
        if (
            base + shared + fixed + lead > tolerance
            and mend(node, rules, bounds, length)[0] == HOLDS
        ):
            task.cost = cost
            for each in range(len(found)):
                found[each] = node.spans[each]


@entry
def search_rows(
    trees: Trees,
    rules: Rules,
    stack: Stack,
    scratch: Scratch,
    cells: np.ndarray,
    levels: np.ndarray,
    bounds: np.ndarray,
    targets: np.ndarray,
    tasks: np.ndarray,
    found: np.ndarray,
    cheapest: bool,
    work: int,
    stop: np.ndarray,
) -> None:
    """Fill in `tasks` and `found`. Each target gets `work`; another thread may set `stop`."""
    for row in range(len(tasks)):
        task, root, winner = tasks[row], _node(cells[row], stack, 0), -1
        task.cost, task.doubt, task.tie, task.finished = np.inf, np.inf, -np.inf, True
        for target in targets[row]:
            for feature in range(len(root.cells)):
                cell, span = root.cells[feature], root.spans[feature]
                span.low, span.high = cell.low, cell.high
                span.fate = DELETABLE if cell.deletable else KEPT
                for word in range(levels.shape[2]):
                    root.levels[feature, word] = levels[row, feature, word]
            before = task.cost
            task.finished &= _explore(
                trees,
                rules,
                stack,
                scratch,
                root.cells,
                bounds[row],
                task,
                found[row],
                target,
                cheapest,
                work,
                stop,
            )
            if task.cost < before:
                winner = target
                if not cheapest:
                    break
        if winner >= 0:
            _thin(trees, rules, root, scratch, bounds[row], task, found[row], winner)
