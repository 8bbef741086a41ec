"""Pieces that several attacks share."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor

from robusta_cli.attacks.region import TensorRegion
from robusta_cli.attacks.victim import OutOfTime, Victim, margin, ranked_targets

Search = Callable[[TensorRegion], Tensor]
SHORTLIST = 4


def worst_of(victim: Victim, region: TensorRegion, searches: Iterable[Search]) -> Tensor:
    """Run the first search, then each later one on the rows that still stand."""
    first, *others = searches
    result = region.repair(first(region))
    for search in others:
        result = retry(victim, region, result, search)
    return result


def retry(victim: Victim, region: TensorRegion, result: Tensor, search: Search) -> Tensor:
    """Search again on the rows where `result` fails, and keep whatever fools the model."""
    with suppress(OutOfTime):
        rows = (region.active & ~victim.fooled(result, region.labels)).nonzero()[:, 0]
        if len(rows):
            part = region[rows]
            found = part.repair(search(part))
            fooled = victim.fooled(found, part.labels)
            result = result.index_put((rows[fooled],), found[fooled])
    return result


def greedy_swaps(victim: Victim, region: TensorRegion, point: Tensor) -> Tensor:
    """Make one swap at a time: the gradient shortlists moves, and the model picks among them."""
    for kind in region.threat.swaps:
        for _ in range(kind.count):
            gains = kind.gains(point, victim.loss_gradient(point, region.labels).gradient)
            start, loss = point, margin(victim(point), region.labels)
            for moves in gains.topk(min(SHORTLIST, gains.shape[1])).indices.T:
                tried = kind.apply(start, moves, region.active)
                tried_loss = margin(victim(tried), region.labels)
                point = torch.where((tried_loss > loss)[:, None], tried, point)
                loss = torch.maximum(loss, tried_loss)
    return point


def towards_rival(victim: Victim, region: TensorRegion, rank: int) -> Tensor:
    """Go as far as allowed towards each row's `rank`-th target class, were the model linear."""
    targets = ranked_targets(victim(region.x), region.labels)[rank]
    slope = victim.loss_gradient(region.x, region.labels, targets)
    return region.worst_point(slope.gradient)


def linear_searches(victim: Victim, region: TensorRegion) -> list[Search]:
    """One search per wrong class. Together they are exact for a linear model."""
    classes = victim(region.x[:1]).shape[1]
    return [partial(towards_rival, victim, rank=rank) for rank in range(classes - 1)]
