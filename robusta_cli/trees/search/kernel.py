"""What is done to each row: a search against each wrong class in turn, and then thinning."""

import numpy as np

from robusta_cli.trees.search.bound import bound
from robusta_cli.trees.search.compiling import compiled, entry, inlined
from robusta_cli.trees.search.depth_first import Stack, explore, node_at, start
from robusta_cli.trees.search.nodes import HOLDS, Node, Record, copy, only, unchanged
from robusta_cli.trees.search.packing import DELETABLE, DELETED, KEPT, Rules
from robusta_cli.trees.search.relations import mend, settle
from robusta_cli.trees.search.sides import Trees
from robusta_cli.trees.search.walk import Scratch

LOCAL_WORK = 128  # for each tree, in one step of a local search
FREED = 4  # features in one step, about; and a twentieth of them all
PATIENCE = 8  # steps without a gain, for each time that they would free every feature


@inlined
def _open(cell: Record, span: Record) -> None:
    span.low, span.high, span.fate = cell.low, cell.high, DELETABLE if cell.deletable else KEPT


@compiled
def _narrow(node: Node, feature: int, there: Record, at_home: bool, away: bool) -> None:
    """Let a feature be as the row has it, or as the point `there` has it, or anything between."""
    cell, span = node.cells[feature], node.spans[feature]
    gone = away and there.fate == DELETED
    last = there.point if away and not gone else cell.x
    first = cell.x if at_home else last
    span.low, span.high, span.touched = min(first, last), max(first, last), True
    span.fate = KEPT if not gone else DELETABLE if at_home else DELETED
    if cell.derived:
        _open(cell, span)
    for word in range(node.levels.shape[1] if cell.category else 0):
        node.levels[feature, word] = only(first, word) | only(last, word)


@compiled
def _thin(
    trees: Trees,
    rules: Rules,
    stack: Stack,
    scratch: Scratch,
    cells: np.ndarray,
    bounds: np.ndarray,
    task: Record,
    found: np.ndarray,
) -> None:
    """Undo each change that the evasion does not need."""
    start(stack.frames[0])
    for undone in range(-1, len(found)):
        if undone >= 0 and (cells[undone].derived or unchanged(cells[undone], found[undone])):
            continue
        depth = min(undone + 1, 1)
        node, frame = node_at(cells, stack, depth), stack.frames[depth]
        stack.frames[depth] = stack.frames[0]
        copy(node_at(cells, stack, 0), node)
        for feature in range(len(found)):
            _narrow(
                node, feature, found[feature], undone < 0 or undone == feature, undone != feature
            )
        cost, length, counts = settle(node, rules, bounds, np.inf)
        lead, tolerance = -np.inf, 0.0
        if cost < np.inf:
            lead, _, tolerance, _ = bound(
                trees, node, rules, scratch, task, length, counts, frame, depth
            )
        if undone < 0 and lead == -np.inf:
            return
        if undone >= 0 and lead > tolerance and mend(node, rules, bounds, length)[0] == HOLDS:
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
    stop: np.ndarray,
) -> None:
    """Fill in `tasks` and `found`. Another thread may set `stop`.

    A local search frees a few features at a time, and holds the others at its best point so far.
    """
    for row in range(len(tasks)):
        task, root, best, winner = tasks[row], node_at(cells[row], stack, 0), found[row], -1
        task.cost, task.doubt, task.lead, task.finished = np.inf, np.inf, -np.inf, True
        free = 0
        for feature in range(len(best)):
            cell = root.cells[feature]
            free += cell.low < cell.high or cell.category or cell.deletable
        share, draw = FREED / free + 0.05, np.uint64(task.work)
        for rank in range(targets.shape[1]):
            task.target, before, work, stale = targets[row, rank], task.cost, task.work, np.inf
            while True:
                afresh = task.local and stale * share > PATIENCE
                for feature in range(len(best)):
                    _open(root.cells[feature], root.spans[feature])
                    for word in range(levels.shape[2]):
                        root.levels[feature, word] = levels[row, feature, word]
                    draw = draw * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
                    if task.local and draw / 2.0**64 > share:
                        _narrow(root, feature, best[feature], afresh, not afresh)
                step = min(work, LOCAL_WORK * len(trees.roots) + 1) if task.local else work
                reached = -np.inf if afresh else task.lead
                task.lead = reached - 2e-9  # an equal point will do, to cross flat ground
                left = explore(
                    trees, rules, stack, scratch, root.cells, bounds[row], task, best, step, stop
                )
                task.finished &= left >= 0
                work, stale = work - step + left, 0.0 if task.lead > reached else stale + 1
                task.lead = max(task.lead, reached)
                if not task.local or task.cost < np.inf or work <= 0 or stop[0]:
                    break
            if task.cost < before:
                winner = rank
                if not task.cheapest:
                    break
        if winner >= 0 and task.thin:
            task.target = targets[row, winner]
            _thin(trees, rules, stack, scratch, root.cells, bounds[row], task, best)
