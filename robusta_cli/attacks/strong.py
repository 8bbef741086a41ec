"""The worst case per row over PGD, adaptive PGD, targeted margins and a gradient-free search.

It follows AutoAttack (Croce and Hein, 2020), but takes any threat and any number of classes.
"""

from contextlib import suppress
from functools import partial

import torch
from torch import Tensor

from robusta_cli.attacks.auto_pgd import auto_pgd
from robusta_cli.attacks.black_box import random_search
from robusta_cli.attacks.moves import Search, linear_searches, retry, worst_of
from robusta_cli.attacks.pgd import descend
from robusta_cli.attacks.region import TensorRegion
from robusta_cli.attacks.victim import OutOfTime, Victim
from robusta_cli.settings.classifier import AttackSettings

SUSPICIOUS_SHARE = 0.01


def attack(
    victim: Victim, region: TensorRegion, settings: AttackSettings, rng: torch.Generator
) -> Tensor:
    # Starting as `attack=pgd` does, from the same random numbers, makes this never weaker.
    plain = partial(descend, victim, steps=AttackSettings().steps, rng=rng)
    linear = linear_searches(victim, region)
    searches: list[Search] = [plain, *linear]
    if region.threat.continuous:
        adaptive = partial(auto_pgd, victim, steps=settings.steps, rng=rng)
        searches += [adaptive] * settings.restarts
        searches += [partial(adaptive, rank=r) for r in range(min(settings.targets, len(linear)))]
    result = worst_of(victim, region, searches)
    if region.threat.continuous:
        with suppress(OutOfTime):
            standing = region.active & ~victim.fooled(result, region.labels)
            black_box = partial(random_search, victim, queries=settings.queries, rng=rng)
            result = retry(victim, region, result, black_box)
            _warn(victim, region, result, standing)
    return result


def _warn(victim: Victim, region: TensorRegion, result: Tensor, standing: Tensor) -> None:
    """`standing` marks the rows that stood every gradient attack."""
    if (standing & victim.fooled(result, region.labels)).float().mean() > SUSPICIOUS_SHARE:
        victim.warnings.add(
            "The gradient-free search broke rows that no gradient attack could: "
            "the model may mask its gradients, so trust the certified figure."
        )
    flat = (victim.loss_gradient(region.x, region.labels).gradient == 0).all(1)
    if (standing & flat).float().mean() > SUSPICIOUS_SHARE:
        victim.warnings.add("Gradients vanish on some rows, where gradient attacks are blind.")
