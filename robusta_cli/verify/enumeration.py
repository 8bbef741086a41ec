"""Exact answers for any classifier, by trying all that a small discrete threat allows."""

import math
import time
from collections.abc import Iterator
from itertools import combinations, islice, product

import torch
from torch import Tensor

from robusta_cli.classifiers.base import Classifier
from robusta_cli.threats.region.box import CellBox
from robusta_cli.threats.region.threat import Region, Threat
from robusta_cli.threats.victim import margin
from robusta_cli.verify.base import MARGIN, Verdicts, Verifier

MOST_VARIANTS = 20000  # of one row
ROWS_AT_ONCE = 256
CELLS_AT_ONCE = 2**20


def count_variants(threat: Threat) -> float:
    """Return a bound on how many rows the threat can make of one."""
    box, movable, count = threat.box, threat.movable, 1.0
    if threat.continuous:
        if not (isinstance(box, CellBox) and box.integer[movable].all() and box.shares is None):
            return math.inf
        count = float((torch.minimum(box.down + box.up, box.high - box.low) + 1)[movable].prod())
    for kind in threat.swaps:
        moves = len(kind.distinct_moves)
        count *= min(sum(math.comb(moves, size) for size in range(kind.count + 1)), 2**62)
    return count


def _variants(region: Region, size: int) -> Iterator[tuple[Tensor, list[Tensor]]]:
    """Yield batches of variants: how many whole steps each movable column is above its least
    value (-1 to stay as it is), and the moves of each kind of swap (-1 for none)."""
    movable, device = region.threat.movable, region.x.device
    x, low, high = (values[:, movable] for values in (region.x, region.low, region.high))
    spans = (high.floor() - low.ceil()).nan_to_num().amax(0).long().tolist()
    strays = (x % 1 != 0).any(0).tolist()
    grid = product(*(range(-stray, span + 1) for stray, span in zip(strays, spans, strict=True)))
    choices = [
        [
            (*moves, *[-1] * (kind.count - count))
            for count in range(kind.count + 1)
            for moves in combinations(kind.distinct_moves.tolist(), count)
        ]
        for kind in region.threat.swaps
    ]
    variants = product(grid, *choices)
    while batch := list(islice(variants, size)):
        places, *moves = (torch.tensor(part, device=device) for part in zip(*batch, strict=True))
        yield places, moves


def _changed(pairs: Region, places: Tensor, moves: list[Tensor]) -> Tensor:
    point, movable = pairs.x.clone(), pairs.threat.movable
    x, low, high = (values[:, movable] for values in (pairs.x, pairs.low, pairs.high))
    moved = low.ceil() + places
    point[:, movable] = torch.where((places >= 0) & (moved <= high), moved, x)
    for kind, made in zip(pairs.threat.swaps, moves, strict=True):
        for move in made.T:
            point = kind.apply(point, move.clamp(min=0), pairs.active & (move >= 0))
    return point


def _enumerate(classifier: Classifier, region: Region, deadline: float) -> Verdicts:
    safe, broken = torch.zeros_like(region.active), torch.zeros_like(region.active)
    examples = region.x.clone()
    size = max(1, CELLS_AT_ONCE // (min(len(safe), ROWS_AT_ONCE) * region.x.shape[1]))
    for rows in torch.arange(len(safe), device=safe.device).split(ROWS_AT_ONCE):
        close = torch.zeros_like(safe)
        for places, moves in _variants(region[rows], size):
            if time.monotonic() > deadline:
                return Verdicts(safe, broken, examples)
            if not len(rows := rows[~broken[rows]]):
                break
            pairs = region[rows.repeat_interleave(len(places))]
            places, *moves = (values.repeat(len(rows), 1) for values in (places, *moves))
            points = _changed(pairs, places, moves)
            scores, allowed = classifier(points), pairs.allows(points)
            fooled = (allowed & (scores.argmax(1) != pairs.labels)).view(len(rows), -1)
            ahead = margin(
                scores, pairs.labels
            )  # an exact tie, as of votes, goes the same way always
            close[rows] |= (allowed & (ahead != 0) & ~(ahead < -MARGIN)).view_as(fooled).any(1)
            broken[rows], first = fooled.max(1)
            examples[rows] = points[first + torch.arange(0, len(points), fooled.shape[1]).to(first)]
        safe[rows] = ~(broken | close)[rows]
    return Verdicts(safe, broken, examples)


ENUMERATION = Verifier(
    lambda _, threat: count_variants(threat) <= MOST_VARIANTS, _enumerate, costly=True
)
