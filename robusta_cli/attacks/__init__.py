"""Attacks by name. Each is a module here with `attack(victim, region, settings, rng)`."""

import time
from dataclasses import replace

import torch
from torch import Tensor

from robusta_cli.attacks import bins, black_box, fgsm, pgd, random, strong, worst
from robusta_cli.attacks.moves import retry
from robusta_cli.attacks.region import TensorRegion
from robusta_cli.attacks.victim import Victim
from robusta_cli.settings.classifier import AttackSettings

ATTACKS = {"fgsm": fgsm, "pgd": pgd, "random": random, "strong": strong, "worst": worst}


def run_attack(
    victim: Victim, region: TensorRegion, settings: AttackSettings, rng: torch.Generator
) -> Tensor:
    """Return one allowed row for each row of `region`, chosen to fool `victim`.

    A model without gradients would pass any gradient attack, so it meets a search that suits it.
    """
    module = ATTACKS[settings.name]
    if module is not random and not victim.differentiable:
        module = bins if victim.steps else black_box
    if not region.threat.limits or module in (random, black_box):
        return region.repair(module.attack(victim, region, settings, rng))

    # Rows that stand the whole box are spared the slower searches within a ball or relations.
    box, found = replace(region, threat=replace(region.threat, limits=())), region.x.clone()
    hurried = replace(victim, deadline=(time.monotonic() + victim.deadline) / 2)
    exposed = region.active & victim.fooled(module.attack(hurried, box, settings, rng), box.labels)
    victim.timed_out |= hurried.timed_out
    if exposed.any():
        part = region[exposed]
        first = part.repair(module.attack(victim, part, settings, rng))
        found[exposed] = retry(
            victim, part, first, lambda rest: black_box.attack(victim, rest, settings, rng)
        )
    return found
