"""What is done to each row: a depth-first search for each wrong class in turn, then thinning."""

from typing import NamedTuple

import numpy as np

from robusta_cli.compiling import Record, compiled, entry, inlined, njit, record
from robusta_cli.trees.search.bound import PATH, TREE, TURN, Scratch, bound, cost_of_side
from robusta_cli.trees.search.nodes import (
    DELETABLE,
    DELETED,
    FILLABLE,
    FRAME,
    KEPT,
    SPAN,
    Node,
    Rules,
    is_unchanged,
    keep,
    level_word,
    mask_of,
    split,
)
from robusta_cli.trees.search.rules import CLOSED, HOLDS, propagate, split_for_rules
from robusta_cli.trees.search.sides import Trees

CHEAPER = 1 - 1e-7  # the next evasion must cost at most this share of the last
ROOT = np.int64(0)  # a depth. Numba would compile a function once more for a plain 0

# In one step of a local search:
LOCAL_WORK = 128  # for each tree
FREED = 4  # features, about; and a twentieth of them all
PATIENCE = 8  # steps without a gain, for each time that they would free every feature

TASK = record(  # the search of one row
    # What is asked:
    row=np.int64,
    label=np.uint32,
    cap=float,  # on the cost
    work=np.int64,  # for each wrong class
    length_bias=float,  # see `_blame_moves`
    cheapest=bool,  # to go on after the first evasion
    local=bool,  # it then proves nothing, and keeps the best lead however low that is
    thin=bool,
    only_box=bool,
    # What it keeps while it runs:
    target=np.uint32,
    tolerance=float,  # a lead within it is a near tie
    tie_break=float,  # what is added to a lead of whole votes
    work_left=np.int64,
    random=np.uint64,
    # The answer:
    cost=float,  # of the evasion
    lead=float,  # the best in a near tie
    doubt=float,  # the least cost of a node that was neither pruned nor split
    finished=bool,
)
BLAME = record(  # a side that the point misses on the way to a tree's best leaf
    gap=float,  # that leaf less the point's
    cut=float,
    side=np.uint32,
    move=np.uint32,  # twice the feature, and one more if it must rise
)


class Batch(NamedTuple):
    """Some rows to search. The search fills in `tasks` and `points`."""

    cells: np.ndarray  # (rows, features)
    levels: np.ndarray  # (rows, words) the masks of those within reach
    bounds: np.ndarray  # (rows, inequalities)
    targets: np.ndarray  # (rows, classes - 1)
    tasks: np.ndarray
    points: np.ndarray  # (rows, features) of SPAN: the best so far
    stop: np.ndarray  # (1,) another thread may set it


class Workspace(NamedTuple):
    """A batch, a stack of nodes, and room to work on them."""

    batch: Batch
    spans: np.ndarray
    levels: np.ndarray
    frames: np.ndarray
    operands: np.ndarray
    blames: np.ndarray
    gaps: np.ndarray  # summed by move
    scratch: Scratch


def workspace(trees: Trees, rules: Rules, batch: Batch) -> Workspace:
    """Its sizes are generous, since memory that is not touched is not taken."""
    features = batch.cells.shape[1]
    words = batch.levels.shape[1]
    sides = len(trees.sides)
    depth = max(64, min(4096, 2**22 // (features + len(trees.roots))))
    largest_tree = np.diff(trees.roots, append=sides).max(initial=0) + 2
    return Workspace(
        batch,
        spans=np.empty((depth, features), SPAN),
        levels=np.empty((depth, words), np.uint64),
        frames=np.empty(depth, FRAME),
        operands=np.empty((len(rules.steps), 2)),
        blames=np.empty(sides + 1, BLAME),
        gaps=np.empty(2 * features),
        scratch=Scratch(
            states=np.empty((depth, len(trees.roots)), TREE),
            lists=np.empty(4 * sides + 2**24, np.uint32),
            path=np.empty(largest_tree, PATH),
            turns=np.empty(largest_tree, TURN),
            pending=np.empty(largest_tree, np.uint32),
        ),
    )


@entry
def search_rows(trees: Trees, rules: Rules, space: Workspace) -> None:
    for task in space.batch.tasks:
        task.cost = task.doubt = np.inf
        task.lead = -np.inf
        task.finished = True
        task.random = task.work
        evading_class = -1
        for target in space.batch.targets[task.row]:
            _aim(trees, task, target)
            cost_before = task.cost
            if task.local:
                _search_locally(trees, rules, space, task)
            else:
                _reset_root(space, task)
                task.finished &= _explore(trees, rules, space, task, task.work) >= 0
            if task.cost < cost_before:
                evading_class = target
                if not task.cheapest:
                    break
        if task.thin and evading_class >= 0:
            _aim(trees, task, evading_class)
            _thin(trees, rules, space, task)


@inlined
def _aim(trees: Trees, task: Record, target: int) -> None:
    """Set the wrong class that the task searches for."""
    task.target = target
    task.tolerance = trees.tolerance[task.label] + trees.tolerance[target]
    # Sums of small whole numbers are exact. A threshold breaks their tie, or else the order.
    own_base = trees.base[task.label]
    head_start = trees.base[target] - own_base
    nudge = head_start - np.rint(head_start)
    if abs(nudge) >= 1e-9 or (own_base and trees.base[target]):
        task.tie_break = 0.0
    elif nudge > 0 or (nudge == 0 and target < task.label):
        task.tie_break = 0.5
    else:
        task.tie_break = -0.5


@njit(inline="always")  # Numba cannot return a tuple that holds a record
def _node_at(space: Workspace, task: Record, depth: int) -> Node:
    return Node(
        space.batch.cells[task.row],
        space.batch.bounds[task.row],
        space.spans[depth],
        space.levels[depth],
        space.frames[depth],
        space.operands,
    )


@inlined
def _copy_up(space: Workspace, depth: int) -> None:
    """Copy the node at this depth of the stack to the next."""
    space.frames[depth + 1] = space.frames[depth]
    for feature in range(space.spans.shape[1]):
        space.spans[depth + 1, feature] = space.spans[depth, feature]
    for word in range(space.levels.shape[1]):
        space.levels[depth + 1, word] = space.levels[depth, word]


@inlined
def _keep_point(space: Workspace, task: Record, node: Node) -> None:
    for feature in range(len(node.spans)):
        space.batch.points[task.row, feature] = node.spans[feature]


@inlined
def _free(cell: Record, span: Record) -> None:
    span.low = cell.low
    span.high = cell.high
    keep(cell, span)
    if cell.deletable:
        span.fate = DELETABLE


@compiled
def _reset_root(space: Workspace, task: Record) -> None:
    """Put all that the attacker can make of the row at the bottom of the stack."""
    root = _node_at(space, task, ROOT)
    root.frame.fixed = root.frame.open_trees = root.frame.top = 0
    root.frame.votes = True
    root.frame.source = -1
    for feature in range(len(root.spans)):
        _free(root.cells[feature], root.spans[feature])
    for word in range(len(root.levels)):
        root.levels[word] = space.batch.levels[task.row, word]


@compiled
def _explore(trees: Trees, rules: Rules, space: Workspace, task: Record, work: int) -> int:
    """Search from the node at the bottom of the stack. Return the work left, or -1 if cut short."""
    task.work_left = work
    size = 1
    while size:
        if task.work_left < 0 or space.batch.stop[0]:
            return -1
        size -= 1
        node = _node_at(space, task, size)
        task.work_left -= len(node.cells) + 2 * (len(rules.terms) + len(rules.steps))
        cost = propagate(node, rules, min(task.cap, task.cost * CHEAPER))
        if cost >= task.cost:
            continue
        lead, most = bound(trees, rules, node, space.scratch, task, size)
        if lead == -np.inf:  # memory ran out, or rounding has lost the point's leaf
            task.doubt = min(task.doubt, cost)
            continue
        wanted = task.lead + 1e-9 if task.local else -task.tolerance
        if most < wanted:
            continue

        feature = HOLDS
        cut = 0.0
        side = -1
        if lead >= wanted:
            feature, cut = split_for_rules(node, rules)
            if feature == CLOSED:
                continue
            if feature == HOLDS:
                if lead > task.tolerance:
                    _keep_point(space, task, node)
                    task.cost = cost
                    if task.cheapest:
                        continue
                    break
                if task.cost == np.inf and lead > task.lead:
                    _keep_point(space, task, node)
                task.lead = max(task.lead, lead)
                task.doubt = min(task.doubt, cost)
        if feature == HOLDS:
            feature, cut, side = _choose_split(trees, rules, space, task, size)
        if feature < 0 or size + 2 > len(space.frames):
            task.doubt = min(task.doubt, cost)
            continue
        _copy_up(space, size)
        split(node, _node_at(space, task, size + 1), feature, cut, trees.masks, side)
        size += 2
    return max(task.work_left, 0)


@inlined
def _choose_split(
    trees: Trees, rules: Rules, space: Workspace, task: Record, depth: int
) -> tuple[int, float, int]:
    """Return the feature, cut and side for a `split` on the move that the most gap hangs on.

    The feature is -1 if no tree has a better leaf than the point's.
    """
    blames = space.blames[: _blame_moves(trees, rules, space, task, depth)]
    if not len(blames):
        return -1, 0.0, 0
    chosen = np.int64(blames[0].move)
    for move in range(len(space.gaps)):
        if space.gaps[move] > space.gaps[chosen]:
            chosen = move
    kept = heaviest = 0
    gap_by_deleting = 0.0
    for blame in blames:
        if blame.move == chosen:
            blames[kept] = blame
            if blame.gap > blames[heaviest].gap:
                heaviest = kept
            if trees.sides[blame.side].deleted:
                gap_by_deleting += blame.gap
            kept += 1
    feature = chosen // 2
    half = space.gaps[chosen] / 2
    if space.spans[depth, feature].fate == DELETABLE:
        return feature, np.float64(gap_by_deleting > half), 0
    if space.batch.cells[task.row, feature].levels:
        return feature, 0.0, np.int64(blames[heaviest].side)
    return feature, _median_cut(blames[:kept], half), 0


@inlined
def _blame_moves(trees: Trees, rules: Rules, space: Workspace, task: Record, depth: int) -> int:
    """Put each open tree's missed sides in `space.blames` and `space.gaps`, and return how many.

    With a positive `length_bias`, a move that takes all the spare length weighs `1 + bias` times
    as much, which shortens a proof. With a negative one, `1 - bias` times as little, which finds
    evasions.
    """
    node = _node_at(space, task, depth)
    spare_length = node.frame.spare_length
    for move in range(len(space.gaps)):
        space.gaps[move] = 0.0
    count = 0
    for index in range(node.frame.open_trees):
        tree = space.scratch.states[depth, index]
        for place in range(tree.middle, tree.end):
            at = np.uint64(space.scratch.lists[place])
            side = trees.sides[at]
            rises = node.spans[side.feature].point < side.low <= side.high
            blame = space.blames[count]
            blame.gap = tree.best - tree.at_point
            blame.cut = side.low if rises else side.high
            blame.side = at
            blame.move = 2 * side.feature + rises
            if 0 < spare_length < np.inf:
                length = max(0.0, cost_of_side(trees, rules, node, at)[0])
                bias = task.length_bias * length / spare_length
                blame.gap *= 1 + bias if bias > 0 else 1 / (1 - bias)
            space.gaps[blame.move] += blame.gap
            count += 1
    return count


@inlined
def _median_cut(blames: np.ndarray, half: float) -> float:
    """Return the least cut that has `half` of the gap at or below it."""
    low = -np.inf
    high = np.inf
    median = blames[0].cut
    for blame in blames:
        if low < blame.cut < high:
            gap_below = 0.0
            for other in blames:
                gap_below += other.gap if other.cut <= blame.cut else 0.0
            if gap_below >= half:
                high = median = blame.cut
            else:
                low = blame.cut
    return median


@compiled
def _hold(node: Node, feature: int, there: Record, at_row: bool, at_point: bool) -> None:
    """Hold a feature as the row has it, or as the point `there` has it; with both, between them."""
    cell = node.cells[feature]
    span = node.spans[feature]
    span.touched = True
    if cell.derived:
        _free(cell, span)
        return
    span.fate = KEPT
    last = cell.x
    if at_point and there.fate == DELETED:
        span.fate = DELETABLE if at_row else DELETED
    elif at_point:
        last = there.point
    first = cell.x if at_row else last
    if np.isnan(first) and not np.isnan(last):
        span.fate = FILLABLE
        first = last
    span.low = min(first, last)
    span.high = max(first, last)
    for word in range(cell.end_word - cell.first_word):
        mask_of(node, cell)[word] = level_word(first, word) | level_word(last, word)


@inlined
def _search_locally(trees: Trees, rules: Rules, space: Workspace, task: Record) -> None:
    """Free a few features at a time, and hold the others at the best point so far. After many
    steps without a gain, start afresh from the row."""
    best = space.batch.points[task.row]
    root = _node_at(space, task, ROOT)
    changeable = 0
    for cell in root.cells:
        changeable += cell.low < cell.high or cell.levels > 0 or cell.deletable
    freed_share = FREED / changeable + 0.05
    work = task.work
    steps_without_gain = np.inf
    while task.cost == np.inf and work > 0 and not space.batch.stop[0]:
        afresh = steps_without_gain * freed_share > PATIENCE
        _reset_root(space, task)
        for feature in range(len(best)):
            # Knuth's linear congruential generator
            task.random *= np.uint64(6364136223846793005)
            task.random += np.uint64(1442695040888963407)
            if task.random / 2.0**64 > freed_share:
                _hold(root, feature, best[feature], afresh, not afresh)
        reached = -np.inf if afresh else task.lead
        task.lead = reached - 2e-9  # an equal point will do, to cross flat ground
        step = min(work, LOCAL_WORK * len(trees.roots) + 1)
        work -= step - _explore(trees, rules, space, task, step)
        steps_without_gain = 0.0 if task.lead > reached else steps_without_gain + 1
        task.lead = max(task.lead, reached)


@inlined
def _thin(trees: Trees, rules: Rules, space: Workspace, task: Record) -> None:
    """Undo each change that the evasion does not need."""
    best = space.batch.points[task.row]
    # All that is tried lies between the row and the evasion, so that node's walks are reused.
    _reset_root(space, task)
    root = _node_at(space, task, ROOT)
    for feature in range(len(best)):
        _hold(root, feature, best[feature], np.True_, np.True_)
    if propagate(root, rules, np.inf) == np.inf:
        return
    if bound(trees, rules, root, space.scratch, task, ROOT)[0] == -np.inf:
        return
    node = _node_at(space, task, ROOT + 1)
    for undone in range(len(best)):
        if root.cells[undone].derived or is_unchanged(root.cells[undone], best[undone]):
            continue
        _copy_up(space, ROOT)
        for feature in range(len(best)):
            _hold(node, feature, best[feature], feature == undone, feature != undone)
        cost = propagate(node, rules, np.inf)
        if cost == np.inf:
            continue
        lead, _ = bound(trees, rules, node, space.scratch, task, ROOT + 1)
        if lead > task.tolerance and split_for_rules(node, rules)[0] == HOLDS:
            task.cost = cost
            _keep_point(space, task, node)
