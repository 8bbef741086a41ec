"""Exact answers for any classifier, by trying all that a small discrete threat allows."""

import time
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from robusta_cli.threats.budgets import FILL_LENGTH
from robusta_cli.threats.region import Region
from robusta_cli.threats.relations import ROUNDING
from robusta_cli.threats.verdicts import OnValues, Search, Verdicts

MARGIN = 1e-6  # a lesser lead may be lost to rounding, in another batch of rows
MOST_VARIANTS = 20000  # of one row
CELLS_AT_ONCE = 2**20
ROWS_COUNTED = 9  # to tell whether a region's rows have few enough variants


class _Change(NamedTuple):
    """One cell's new value, and what it takes of each budget."""

    feature: int
    value: float
    flips: int
    deletions: int
    spent: float  # of the ball, raised to its power


def enumeration(scores: OnValues, cheapest: bool = False) -> Search:
    """Unless the `cheapest` evasion is wanted, any will do."""
    return Search(partial(_enumerate, scores, cheapest=cheapest), costly=True)


def is_enumerable(region: Region, most: float = MOST_VARIANTS) -> bool:
    """Say whether most of the attacker's rows have at most so many variants."""
    if (region.threat.movable & ~region.threat.integer).any():
        return False
    rows = np.flatnonzero(region.active)[:ROWS_COUNTED]
    plans = [_plan(region[[row]]) for row in rows]
    return 2 * sum(plan is None or len(plan[1]) > most for plan in plans) <= len(rows)


def _plan(row: Region) -> tuple[np.ndarray, np.ndarray] | None:
    """Return one row's single changes, and the sets of them that fit the budgets; or None if
    there are too many."""
    threat = row.threat
    low = row.filled.low[0]
    high = row.filled.high[0]
    moving = ((low < high) & ~threat.follows) | row.can_fill[0]
    if (moving & ~threat.integer).any() or (high[moving] - low[moving]).sum() > MOST_VARIANTS:
        return None
    power = threat.ball.power if threat.ball else 1
    changes = []
    for feature in np.flatnonzero(moving).tolist():
        down, up = threat.cost[feature]
        for value in np.arange(np.ceil(low[feature]), np.floor(high[feature]) + 1):
            if row.can_fill[0, feature]:
                changes.append(_Change(feature, value, 1, 0, FILL_LENGTH**power))
            elif move := value - row.x[0, feature]:
                changes.append(_Change(feature, value, 0, 0, max(move * up, -move * down) ** power))
    for feature in np.flatnonzero(threat.flippable).tolist():
        for value, length in zip(*row.flips_open(feature), strict=True):
            changes.append(_Change(feature, value, 1, 0, length**power))
    for feature in np.flatnonzero(row.can_delete[0]).tolist():
        changes.append(_Change(feature, threat.deleted_value[feature], 0, 1, 0))

    table = np.array(changes, float).reshape(-1, len(_Change._fields))
    uses = np.column_stack([table[:, 0], table[:, 2:], np.ones(len(table))])
    ball = (threat.ball.radius * (1 + 2 * ROUNDING)) ** power if threat.ball else np.inf
    sets = _affordable_sets(uses.tobytes(), (threat.flips, threat.deletions, ball, threat.changes))
    return None if sets is None else (table, sets)


@lru_cache(4)  # one row's changes are often another's
def _affordable_sets(table: bytes, budgets: tuple[float, ...]) -> np.ndarray | None:
    """Return the sets of changes, at most one to a feature, within the budgets. -1 pads a set.

    `table` holds each change's feature, and then what it uses of each budget.
    """
    features, uses = np.split(np.frombuffer(table).reshape(-1, 1 + len(budgets)), [1], axis=1)
    sets = np.full((1, 1), -1)
    left = np.array([budgets], float)
    for feature in np.unique(features):
        changes = np.flatnonzero(features == feature)
        extended = []
        count = len(sets)
        for change in changes:
            extended.append(np.flatnonzero((left >= uses[change]).all(1)))
            count += len(extended[-1])
            if count > MOST_VARIANTS:
                return None
        parents = np.concatenate(extended)
        added = changes.repeat(list(map(len, extended)))
        if (sets[parents, -1] >= 0).any():
            sets = np.pad(sets, ((0, 0), (0, 1)), constant_values=-1)
        sets = np.vstack([sets, np.column_stack([added, sets[parents, :-1]])])
        left = np.vstack([left, left[parents] - uses[added]])
    return sets


def _variants(row: Region) -> np.ndarray | None:
    """Return all the allowed rows that can be made of one, or None if they are too many."""
    plan = _plan(row)
    if plan is None:
        return None
    changes, sets = plan
    copies = row[np.zeros(len(sets), int)]
    points = copies.x.copy()
    variant, place = np.nonzero(sets >= 0)
    made = changes[sets[variant, place]]
    points[variant, made[:, 0].astype(int)] = made[:, 1]
    points = copies.follow(points)
    return points[copies.obeys_rules(points)]


def _batches(region: Region, deadline: float) -> Iterator[dict[int, np.ndarray]]:
    """Yield some rows' variants at a time. Batches start small, so that a slow model cannot
    overrun the deadline by far."""
    batch = {}
    cells = room = 0
    for row in range(len(region)):
        if time.monotonic() > deadline:
            return
        variants = _variants(region[[row]])
        if variants is not None:
            batch[row] = variants
            cells += variants.size
        if cells > room:
            yield batch
            batch = {}
            room = min(CELLS_AT_ONCE, 2 * cells)
            cells = 0
    if batch:
        yield batch


def _enumerate(scores: OnValues, region: Region, deadline: float, cheapest: bool) -> Verdicts:
    verdicts = Verdicts.unknown(region)
    for batch in _batches(region, deadline):
        ends = np.cumsum([len(variants) for variants in batch.values()])
        answers = np.split(scores(np.vstack([*batch.values()])), ends[:-1])
        for (row, variants), row_scores in zip(batch.items(), answers, strict=True):
            label = region.labels[row]
            evasions = variants[row_scores.argmax(1) != label]
            if not len(evasions):
                leads = row_scores[:, label] - np.delete(row_scores, label, axis=1).max(1)
                if ((leads == 0) | (leads > MARGIN)).all():  # an exact tie always goes one way
                    verdicts.floors[row] = np.inf
                continue
            verdicts.broken[row] = True
            verdicts.evasions[row] = evasions[0]
            if cheapest:
                costs = region[np.full(len(evasions), row)].cost(evasions)
                verdicts.evasions[row] = evasions[costs.argmin()]
                verdicts.floors[row] = costs.min()
    return verdicts
