"""Projected gradient descent from a random start, then greedy swaps if the threat has any."""

from functools import partial

import torch
from torch import Tensor

from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.threats.attacks.moves import greedy_swaps, worst_of
from robusta_cli.threats.threat import Region
from robusta_cli.threats.victim import Victim

PATH_LENGTH = 2.5  # in radii, over all steps: enough to cross the box


def attack(
    victim: Victim, region: Region, settings: AttackSettings, rng: torch.Generator
) -> Tensor:
    descent = partial(descend, victim, steps=settings.steps, rng=rng)
    return worst_of(victim, region, [descent] * settings.restarts)


def descend(victim: Victim, region: Region, steps: int, rng: torch.Generator) -> Tensor:
    """Return the last iterate, or the latest one that fooled the model if the last does not."""
    if not region.threat.continuous:
        return greedy_swaps(victim, region, region.x)
    point = region.random_start(rng)
    result, broken = point.clone(), torch.zeros_like(region.active)
    rows, part = torch.arange(len(point), device=point.device), region
    for _ in range(steps + 1):
        valid = part.snap(point)
        probe = victim.probe(valid, part.labels)
        kept = probe.fooled | ~broken[rows]
        result[rows] = torch.where(kept[:, None], valid, result[rows])
        broken[rows] |= probe.fooled
        point = part.step(point, probe.gradient.sign_().mul_(PATH_LENGTH / steps))
        if probe.settled.all():
            break
        if probe.settled.any():
            rows, part, point = rows[~probe.settled], part[~probe.settled], point[~probe.settled]
    return greedy_swaps(victim, region, result)
