"""A search of the bins, for a network behind thresholds, whose own gradients are all zero."""

from functools import partial

import torch
from torch import Tensor

from robusta_cli.attacks.moves import worst_of
from robusta_cli.attacks.region import TensorRegion
from robusta_cli.attacks.thermometer import ThermometerRegion
from robusta_cli.attacks.victim import Victim, margin, ranked_targets
from robusta_cli.settings.classifier import AttackSettings

LEAST_TARGETS = 2
STEPS_PER_MOVE = 3  # a move here crosses the whole region, so it stands for several of PGD's


def attack(
    victim: Victim, region: TensorRegion, settings: AttackSettings, rng: torch.Generator
) -> Tensor:
    """One search for any wrong class, then one for each in turn: exact for an additive model."""
    targets = victim(region.x[:1]).shape[1] - 1
    moves, tried = max(2, settings.steps // STEPS_PER_MOVE), max(LEAST_TARGETS, settings.targets)
    if getattr(victim.model, "linear", False):
        moves, tried = 1, targets
    search = partial(_search, victim, moves=moves, rng=rng)
    targeted = [partial(search, rank=rank) for rank in range(min(tried, targets))]
    return worst_of(victim, region, [search] * settings.restarts + targeted)


def _search(
    victim: Victim, region: TensorRegion, moves: int, rng: torch.Generator, rank: int | None = None
) -> Tensor:
    """Frank-Wolfe on the bits: the gradient at a blend of rows picks the next row, and the worst
    row so far is kept."""
    assert victim.steps
    bins, behind = ThermometerRegion(victim.steps, region), Victim(victim.model.on_bits)  # type: ignore[attr-defined]
    targets = None if rank is None else ranked_targets(victim(region.x), region.labels)[rank]
    draws = torch.rand(bins.x.shape, generator=rng).to(bins.x)
    blend = torch.lerp(bins.bits.low, bins.bits.high, draws)
    best, best_loss = region.x, margin(victim(region.x), region.labels)
    for move in range(moves):
        point = region.repair(
            bins.worst_point(behind.loss_gradient(blend, region.labels, targets).gradient)
        )
        loss = margin(victim(point), region.labels)
        best = torch.where((loss > best_loss)[:, None], point, best)
        best_loss = torch.maximum(loss, best_loss)
        blend = torch.lerp(blend, victim.steps(point), 0.5 if 2 * move < moves else 1.0)
    return best
