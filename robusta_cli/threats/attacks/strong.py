"""The worst case per row over PGD, adaptive PGD, targeted margins and a gradient-free search.

It follows AutoAttack (Croce and Hein, 2020), but takes any threat and any number of classes.
"""

from functools import partial

import torch
from torch import Tensor

from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.threats.attacks.moves import Search, greedy_swaps, linear_searches, retry, worst_of
from robusta_cli.threats.attacks.pgd import descend
from robusta_cli.threats.threat import Region
from robusta_cli.threats.victim import Loss, Victim, lead_of, log_odds, margin, ranked_rivals

MOMENTUM = 0.25
REVIEWS = (0.22, 0.41, 0.57, 0.70, 0.80, 0.87, 0.93)  # when the step size may halve
SUSPICIOUS_SHARE = 0.01


def attack(
    victim: Victim, region: Region, settings: AttackSettings, rng: torch.Generator
) -> Tensor:
    # Starting as `attack=pgd` does, from the same random numbers, makes this never weaker.
    plain = partial(descend, victim, steps=AttackSettings().steps, rng=rng)
    linear = linear_searches(victim, region)
    searches: list[Search] = [plain, *linear]
    if region.threat.continuous:
        adaptive = partial(_adaptive, victim, steps=settings.steps, rng=rng)
        searches += [adaptive] * settings.restarts
        searches += [partial(adaptive, rank=r) for r in range(min(settings.targets, len(linear)))]
    result = worst_of(victim, region, searches)
    if not region.threat.continuous:
        return result
    standing = region.active & ~victim.fooled(result, region.labels)
    blind = partial(_gradient_free, victim, queries=settings.queries, rng=rng)
    result = retry(victim, region, result, blind)

    if (standing & victim.fooled(result, region.labels)).float().mean() > SUSPICIOUS_SHARE:
        victim.warnings.add(
            "The gradient-free search broke rows that no gradient attack could: "
            "the model may mask its gradients, so trust the certified figure."
        )
    flat = (victim.probe(region.x, region.labels).gradient == 0).all(1)
    if (standing & flat).float().mean() > SUSPICIOUS_SHARE:
        victim.warnings.add("Gradients vanish on some rows, where gradient attacks are blind.")
    return result


def _adaptive(
    victim: Victim, region: Region, steps: int, rng: torch.Generator, rank: int | None = None
) -> Tensor:
    """Auto-PGD: momentum, and a step that halves where the loss has stopped rising."""
    loss: Loss = log_odds
    if rank is not None:
        loss = partial(lead_of, rivals=ranked_rivals(victim(region.x), region.labels)[rank])
    point = previous = best = region.random_start(rng)
    best_loss = last_loss = torch.full_like(point[:, 0], -torch.inf)
    size, rises = torch.full_like(best_loss, 2.0), torch.zeros_like(best_loss)
    reviews, reviewed = {round(share * steps) for share in REVIEWS}, 0
    for step in range(1, steps + 1):
        probe = victim.probe(region.snap(point), region.labels, loss)
        rises += probe.loss > last_loss
        last_loss = probe.loss
        score = probe.loss.masked_fill(probe.fooled, torch.inf)
        best = torch.where((score > best_loss)[:, None], point, best)
        best_loss = torch.maximum(best_loss, score)
        ahead = region.step(point, probe.gradient.sign_().mul_(size[:, None]))
        ahead = torch.lerp(ahead, 2 * point - previous, MOMENTUM if step > 1 else 0)
        previous, point = point, ahead.clamp_(region.low, region.high)
        if step in reviews:
            stalled = rises < 0.75 * (step - reviewed)
            size = torch.where(stalled, size / 2, size)
            point = torch.where(stalled[:, None], best, point)
            rises, reviewed = torch.zeros_like(rises), step
    return greedy_swaps(victim, region, region.snap(best))


def _gradient_free(victim: Victim, region: Region, queries: int, rng: torch.Generator) -> Tensor:
    """Random search over the corners of the box, changing ever fewer columns at a time."""
    width, device = region.x.shape[1], region.x.device
    upper = (torch.rand(region.x.shape, generator=rng) < 0.5).to(device)
    point = torch.where(upper, region.high, region.low)
    loss = margin(victim(point), region.labels)
    for query in range(queries):
        count = max(1, round(width * 0.3 * 0.03 ** (query / queries)))
        columns = torch.randperm(width, generator=rng)[:count].to(device)
        kept = point[:, columns]
        low, high = region.low[:, columns], region.high[:, columns]
        tried = point[:, columns] = torch.where(kept == low, high, low)
        tried_loss = margin(victim(point), region.labels)
        point[:, columns] = torch.where((tried_loss >= loss)[:, None], tried, kept)
        loss = torch.maximum(loss, tried_loss)
    return greedy_swaps(victim, region, point)
