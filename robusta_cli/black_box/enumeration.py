"""Exact answers for any classifier, by trying all that a small discrete threat allows."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks.box import CellBox, TableBox
from robusta_cli.attacks.edit import Edit
from robusta_cli.attacks.region import TensorRegion, TensorThreat
from robusta_cli.attacks.victim import OutOfTime, Victim, margin
from robusta_cli.classifiers.base import Classifier
from robusta_cli.threats.spec import ROUNDING
from robusta_cli.verify.base import MARGIN, Verdicts, Verifier
from robusta_cli.verify.row_program import array

MOST_VARIANTS = 20000  # of one row
CELLS_AT_ONCE = 2**20
ROWS_AT_ONCE = 2**16
MOVE, FLIP, DELETION = range(3)


class _Changes(NamedTuple):
    """The single changes that are open to a row. Each clears a feature and sets one column."""

    column: np.ndarray
    value: np.ndarray
    kind: np.ndarray
    spent: np.ndarray  # of the ball, raised to its power


def _changes(region: TensorRegion) -> _Changes | None:
    """`region` has one row. None if it has too many."""
    layout, options = region.layout, region.options
    x, low, high = array(region.x[0]), region.low[0], region.high[0]
    free, first = (low < high) & ~layout.derived, array(layout.first)
    counts = array((high.floor() - low.ceil() + 1)[free])
    if counts.sum() > MOST_VARIANTS:
        return None
    counts = counts.astype(np.int64)
    moved = np.flatnonzero(array(free)).repeat(counts)
    to = (
        array(low.ceil())[moved] + np.arange(len(moved)) - (counts.cumsum() - counts).repeat(counts)
    )
    moved, to = moved[to != x[moved]], to[to != x[moved]]
    level, no_level, deletion = (array(each[0]) for each in options[:3])
    level, no_level, deletion = map(np.flatnonzero, (level, no_level & first, deletion & first))
    column, sizes = np.r_[moved, level, no_level, deletion], (len(level), len(no_level))
    value = np.r_[to, np.repeat([1, 0], sizes), array(options.deleted)[deletion]]
    kind = np.repeat([MOVE, FLIP, DELETION], [len(moved), sum(sizes), len(deletion)])
    spent = np.zeros(len(column))
    if ball := region.threat.ball:
        up, down, move = array(ball.up), array(ball.down), to - x[moved]
        lengths = np.maximum(move * up[moved], -move * down[moved]), up[level], down[no_level]
        spent = np.r_[np.concatenate(lengths), 0 * deletion] ** ball.power
    return _Changes(column, value, kind, spent)


def _sets(region: TensorRegion, changes: _Changes) -> np.ndarray | None:
    """Return the sets (sets, features) of changes that fit the budgets; -1 stands for none."""
    threat, options = region.threat, region.options
    ball = (threat.ball.radius * (1 + 2 * ROUNDING)) ** threat.ball.power if threat.ball else 0
    count = threat.changes.count if threat.changes else math.inf
    feature = array(region.layout.feature)[changes.column]
    uses = [changes.kind == FLIP, changes.kind == DELETION, np.ones(len(feature)), changes.spent]
    table = np.column_stack([feature, *uses]).astype(np.float64)
    return _fitting(table.tobytes(), (options.flips, options.deletions, count, ball))


@lru_cache(4)  # one row's changes are often another's
def _fitting(table: bytes, budgets: tuple[float, ...]) -> np.ndarray | None:
    feature, uses = np.split(np.frombuffer(table).reshape(-1, 1 + len(budgets)), [1], axis=1)
    sets, left = np.full((1, 1), -1), np.array([budgets], float)
    for each in np.unique(feature):
        own, new, count = np.flatnonzero(feature == each), [], len(sets)
        for change in own:
            new.append(np.flatnonzero((left >= uses[change]).all(1)))
            if (count := count + len(new[-1])) > MOST_VARIANTS:
                return None
        parents, added = np.concatenate(new), own.repeat(list(map(len, new)))
        if (sets[parents, -1] >= 0).any():
            sets = np.pad(sets, ((0, 0), (0, 1)), constant_values=-1)
        grown = np.column_stack([added, sets[parents, :-1]])
        sets, left = np.vstack([sets, grown]), np.vstack([left, left[parents] - uses[added]])
    return sets


def _variants(region: TensorRegion, changes: _Changes, sets: np.ndarray) -> Tensor:
    """Return the allowed rows that these sets of changes make of the one in `region`."""
    copies = region[torch.zeros(len(sets), dtype=torch.long)]
    points, feature = array(copies.x).copy(), array(region.layout.feature)
    deleted, gone = np.zeros(points.shape, bool), array(region.options.deleted)
    for made in sets.T:
        rows, made = np.flatnonzero(made >= 0), made[made >= 0]
        own = feature == feature[changes.column[made], None]
        erased = own & (changes.kind[made, None] == DELETION)
        points[rows] = np.where(erased, gone, np.where(own, 0, points[rows]))
        points[rows, changes.column[made]] = changes.value[made]
        deleted[rows] |= erased
    edit = Edit(copies, *(torch.from_numpy(each).to(copies.x.device) for each in (points, deleted)))
    found = region.threat.derived.mend(edit).point if region.threat.derived else edit.point
    return found[copies.allows(found, edit.deleted)]


def _batches(
    region: TensorRegion, done: Tensor, deadline: float
) -> Iterator[list[tuple[int, Tensor, bool]]]:
    """Yield lists of a row, some of its variants, and whether they are its last."""
    size, room = min(ROWS_AT_ONCE, max(1, CELLS_AT_ONCE // region.x.shape[1])), 0
    batch: list[tuple[int, Tensor, bool]] = []
    for row in range(len(region.x)):
        part = region[row : row + 1]
        if time.monotonic() > deadline:
            return
        if (changes := _changes(part)) is None or (sets := _sets(part, changes)) is None:
            continue
        for start in range(0, len(sets), size):
            if done[row] or time.monotonic() > deadline:
                break
            points = _variants(part, changes, sets[start : start + size])
            batch.append((row, points, start + size >= len(sets)))
            # Batches start small and grow, so that a slow model cannot overrun the deadline by far.
            if sum(len(each[1]) for each in batch) >= room:
                yield batch
                batch, room = [], min(size, 2 * room + len(points))
    if batch:
        yield batch


def _enumerate(
    classifier: Classifier, region: TensorRegion, deadline: float, cheapest: bool = False
) -> Verdicts:
    """Unless the `cheapest` is wanted, a row is done at its first evasion."""
    safe, broken, close, done = (torch.zeros_like(region.active) for _ in range(4))
    examples, victim = region.x.clone(), Victim(classifier, deadline=deadline)
    costs = torch.full_like(region.x[:, 0], math.inf)
    with suppress(OutOfTime):
        for batch in _batches(region, done, deadline):
            scores = victim(torch.cat([points for _, points, _ in batch]))
            sizes = [len(points) for _, points, _ in batch]
            for (row, points, last), own in zip(batch, scores.split(sizes), strict=True):
                labels = region.labels[row].expand(len(own))
                if len(fooling := points[own.argmax(1) != labels]) and not done[row]:
                    fooling = fooling if cheapest else fooling[:1]
                    cost, at = region[labels.new_full((len(fooling),), row)].cost(fooling).min(0)
                    if cost < costs[row] or not broken[row]:
                        broken[row], examples[row], costs[row] = True, fooling[at], cost
                ahead = margin(own, labels)  # an exact tie, as of votes, goes the same way always
                close[row] |= ((ahead != 0) & ~(ahead < -MARGIN)).any()
                safe[row] = last and not (broken[row] or close[row])
                done[row] = last or (broken[row] and not cheapest)
    return Verdicts(safe, broken, examples, costs.where(done & broken & cheapest, 0))


def count_variants(threat: TensorThreat) -> float:
    """Count the rows that the threat can make of one that is far from its bounds. It is infinite
    if they are too many to try."""
    box, layout, one = threat.box, threat.layout, threat.movable.new_ones(1)
    moves = threat.movable & ~threat.derived.columns if threat.derived else threat.movable
    on_cells = isinstance(box, CellBox) and not isinstance(box, TableBox)
    if moves.any() and not (on_cells and layout and layout.integer[moves].all()):
        return math.inf
    span, widest = box.high - box.low, torch.maximum(box.low.abs(), box.high.abs())
    down, up = box.allowance(widest.nan_to_num())
    down = down.minimum(torch.maximum(span / 2, span - up)).floor()
    x = (layout.category & layout.first if layout else 0 * moves)[None].double()
    low, high = x - torch.where(moves, down, 0), x + torch.where(moves, up.minimum(span - down), 0)
    region = TensorRegion(threat, x, one.long(), low, high, one)
    sets = None if (changes := _changes(region)) is None else _sets(region, changes)
    return math.inf if sets is None else len(sets)


ENUMERATION = Verifier(lambda _, threat: count_variants(threat) < math.inf, _enumerate, costly=True)
CHEAPEST_VARIANT = replace(ENUMERATION, verify=partial(_enumerate, cheapest=True))
