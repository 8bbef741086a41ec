"""Attacks by name. Each is a module here with `attack(victim, region, settings, rng)`."""

import torch
from torch import Tensor

from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.threats.attacks import bins, blind, fgsm, pgd, random, strong, trees, worst
from robusta_cli.threats.attacks.moves import retry
from robusta_cli.threats.threat import Region
from robusta_cli.threats.victim import Victim

ATTACKS = {"fgsm": fgsm, "pgd": pgd, "random": random, "strong": strong, "worst": worst}


def run_attack(
    victim: Victim, region: Region, settings: AttackSettings, rng: torch.Generator
) -> Tensor:
    """Return one allowed row for each row of `region`, chosen to fool `victim`.

    A model without gradients would pass any gradient attack, so it meets a search that suits it.
    """
    module = ATTACKS[settings.name]
    if module is not random and not victim.differentiable:
        module = bins if victim.steps else trees if hasattr(victim.model, "forest") else blind
    found = region.repair(module.attack(victim, region, settings, rng))
    if region.threat.joint and module not in (random, blind):  # the others head for corners
        found = retry(victim, region, found, lambda part: blind.attack(victim, part, settings, rng))
    return torch.where(region.allows(found)[:, None], found, region.x)
