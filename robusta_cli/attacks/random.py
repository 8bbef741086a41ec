"""Random changes of the full budget: the mild case, as when sensors fail."""

import torch
from torch import Tensor

from robusta_cli.attacks.region import TensorRegion
from robusta_cli.attacks.victim import Victim
from robusta_cli.settings.classifier import AttackSettings


def attack(victim: Victim, region: TensorRegion, _: AttackSettings, rng: torch.Generator) -> Tensor:
    point = region.snap(region.random_start(rng))
    for kind in region.threat.swaps:
        point = kind.random(point, region.active, rng)
    return point
