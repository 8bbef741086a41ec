"""Worst-case deletion: exact for a linear model, and greedy for any other."""

import torch
from torch import Tensor

from robusta_cli.attacks.moves import greedy_swaps, linear_searches, worst_of
from robusta_cli.attacks.region import TensorRegion
from robusta_cli.attacks.victim import Victim
from robusta_cli.settings.classifier import AttackSettings


def attack(victim: Victim, region: TensorRegion, _: AttackSettings, rng: torch.Generator) -> Tensor:
    def greedy(part: TensorRegion) -> Tensor:
        return greedy_swaps(victim, part, part.x)

    return worst_of(victim, region, [greedy, *linear_searches(victim, region)])
