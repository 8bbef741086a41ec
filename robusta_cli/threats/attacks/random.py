"""Random changes of the full budget: the mild case, as when sensors fail."""

import torch
from torch import Tensor

from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.threats.region.threat import Region
from robusta_cli.threats.victim import Victim


def attack(victim: Victim, region: Region, _: AttackSettings, rng: torch.Generator) -> Tensor:
    point = region.snap(region.random_start(rng))
    for kind in region.threat.swaps:
        point = kind.random(point, region.active, rng)
    return point
