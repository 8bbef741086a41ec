"""One full step from the input, along the sign of the gradient."""

import torch
from torch import Tensor

from robusta_cli.attacks.region import TensorRegion
from robusta_cli.attacks.victim import Victim
from robusta_cli.settings.classifier import AttackSettings


def attack(victim: Victim, region: TensorRegion, _: AttackSettings, rng: torch.Generator) -> Tensor:
    return region.worst_point(victim.loss_gradient(region.x, region.labels).gradient)
