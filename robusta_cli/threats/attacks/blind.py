"""A search that needs only the model's scores."""

import torch
from torch import Tensor

from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.threats.threat import Region
from robusta_cli.threats.victim import Victim, margin

QUERIES_PER_STEP = 5  # for an attack that names no queries of its own


def attack(
    victim: Victim, region: Region, settings: AttackSettings, rng: torch.Generator
) -> Tensor:
    return random_search(victim, region, settings.queries or QUERIES_PER_STEP * settings.steps, rng)


def random_search(victim: Victim, region: Region, queries: int, rng: torch.Generator) -> Tensor:
    """Search the corners of the box, changing ever fewer columns at a time; then swap greedily."""
    point, loss = region.x, margin(victim(region.x), region.labels)

    def keep_better(tried: Tensor) -> None:
        nonlocal point, loss
        tried_loss = margin(victim(region.repair(tried)), region.labels)
        point = torch.where((tried_loss >= loss)[:, None], tried, point)
        loss = torch.maximum(loss, tried_loss)

    movable = region.threat.movable.nonzero()[:, 0]
    for query in range(queries if len(movable) else 0):
        share = 0.3 * 0.03 ** (query / queries) if query else 1
        order = torch.randperm(len(movable), generator=rng).to(point.device)
        columns = movable[order[: max(1, round(share * len(movable)))]]
        now, low, high = (values[:, columns] for values in (point, region.low, region.high))
        luck = (torch.rand(now.shape, generator=rng) < 0.5).to(point.device)
        upper = (now == low) | ((now != high) & luck)
        keep_better(point.index_copy(1, columns, torch.where(upper, high, low)))
    for kind in region.threat.swaps:
        for _ in range(kind.count):
            start = point
            for move in kind.distinct_moves:
                keep_better(kind.apply(start, move.expand(len(start)), region.active))
    return point
