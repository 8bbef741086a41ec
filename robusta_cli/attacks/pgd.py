"""Projected gradient descent from a random start, then greedy swaps if the threat has any."""

from functools import partial

import torch
from torch import Tensor

from robusta_cli.attacks.climb import climb
from robusta_cli.attacks.moves import greedy_swaps, worst_of
from robusta_cli.attacks.region import TensorRegion
from robusta_cli.attacks.victim import LossGradient, Victim
from robusta_cli.settings.classifier import AttackSettings

PATH_LENGTH = 2.5  # in radii, over all steps: enough to cross the box


def attack(
    victim: Victim, region: TensorRegion, settings: AttackSettings, rng: torch.Generator
) -> Tensor:
    descent = partial(descend, victim, steps=settings.steps, rng=rng)
    return worst_of(victim, region, [descent] * settings.restarts)


def descend(victim: Victim, region: TensorRegion, steps: int, rng: torch.Generator) -> Tensor:
    def move(point: Tensor, slope: LossGradient) -> Tensor:
        return region.step(point, slope.gradient.sign_().mul_(PATH_LENGTH / steps))

    point = region.x
    if region.threat.continuous:
        point = climb(victim, region, region.random_start(rng), move, steps)
    return greedy_swaps(victim, region, point)
