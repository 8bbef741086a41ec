"""Attacks by name. Most are a few searches, each run on the rows that the earlier ones leave."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks.bridge import Bridge
from robusta_cli.attacks.gradient import auto_pgd, frank_wolfe, greedy_swaps, linear_step, pgd
from robusta_cli.attacks.region import TensorRegion
from robusta_cli.attacks.victim import OutOfTime, Victim, margin
from robusta_cli.black_box.evolution import evolution
from robusta_cli.settings.classifier import AttackSettings

SUSPICIOUS_SHARE = 0.01  # of the rows, before the strong attack warns of a model's gradients
QUERIES_PER_STEP = 5  # of a search without gradients, for an attack that names no queries
LEAST_TARGETS = 2  # of a search on bits
STEPS_PER_MOVE = 3  # a move on bits crosses the whole region, so it stands for several of PGD's
RowSearch = Callable[[Victim, TensorRegion], Tensor]


def run_attack(
    victim: Victim, region: TensorRegion, settings: AttackSettings, rng: torch.Generator
) -> Tensor:
    """Return one allowed row for each row of `region`, chosen to fool `victim`.

    A model without gradients would pass any gradient attack, so it meets a search that suits it.
    """
    if settings.name == "random":
        return _random_changes(region, rng)
    if victim.steps:
        return _worst_of(victim, region, _searches_on_bits(victim, region, settings, rng))
    if not victim.differentiable:
        return _without_gradients(victim, region, settings, rng)
    if settings.name == "strong":
        return _strong(victim, region, settings, rng)
    if settings.name == "worst":  # of deletions: exact for a linear model, and greedy for any other
        return _worst_of(victim, region, [greedy_swaps, *_linear_searches(victim, region)])
    searches: dict[str, list[RowSearch]] = {
        "fgsm": [linear_step],
        "pgd": [partial(pgd, steps=settings.steps, rng=rng)] * settings.restarts,
    }
    return _worst_of(victim, region, searches[settings.name])


def _worst_of(victim: Victim, region: TensorRegion, searches: Iterable[RowSearch]) -> Tensor:
    """Run the first search, then each later one on the rows that still stand."""
    first, *others = searches
    result = region.project(first(victim, region))
    for search in others:
        result = _retry(victim, region, result, search)
    return result


def _retry(victim: Victim, region: TensorRegion, result: Tensor, search: RowSearch) -> Tensor:
    """Search again on the rows where `result` fails, and keep whatever fools the model."""
    with suppress(OutOfTime):
        rows = (region.active & ~victim.fooled(result, region.labels)).nonzero()[:, 0]
        if len(rows):
            part = region[rows]
            point = part.project(search(victim, part))
            fooled = victim.fooled(point, part.labels)
            result = result.index_put((rows[fooled],), point[fooled])
    return result


def _count_classes(victim: Victim, region: TensorRegion) -> int:
    return victim(region.x[:1]).shape[1]


def _linear_searches(victim: Victim, region: TensorRegion) -> list[RowSearch]:
    """One search per wrong class. Together they are exact for a linear model."""
    return [partial(linear_step, rank=rank) for rank in range(_count_classes(victim, region) - 1)]


def _searches_on_bits(
    victim: Victim, region: TensorRegion, settings: AttackSettings, rng: torch.Generator
) -> list[RowSearch]:
    """One search for any wrong class, then one for each in turn: exact for an additive model."""
    targets = _count_classes(victim, region) - 1
    if getattr(victim.model, "linear", False):
        moves = 1
    else:
        moves = max(2, settings.steps // STEPS_PER_MOVE)
        targets = min(targets, max(LEAST_TARGETS, settings.targets))
    search: RowSearch = partial(frank_wolfe, moves=moves, rng=rng)
    targeted = [partial(frank_wolfe, moves=moves, rng=rng, rank=rank) for rank in range(targets)]
    return [*[search] * settings.restarts, *targeted]


def _random_changes(region: TensorRegion, rng: torch.Generator) -> Tensor:
    """Spend the whole budget at random: the mild case, as when sensors fail."""
    point = region.snap(region.random_start(rng))
    for kind in region.threat.swaps:
        point = kind.random(point, region.active, rng)
    return region.project(point)


def _without_gradients(
    victim: Victim, region: TensorRegion, settings: AttackSettings, rng: torch.Generator
) -> Tensor:
    bridge = Bridge(region.threat.box)

    def scores(values: np.ndarray) -> np.ndarray:
        return victim(bridge.columns(values, region.x)).double().cpu().numpy()

    def search(victim: Victim, part: TensorRegion) -> Tensor:
        queries = settings.queries or QUERIES_PER_STEP * settings.steps
        seed = int(torch.randint(2**31, (), generator=rng))
        on_values = bridge.region(part, _count_classes(victim, part))
        verdicts = evolution(scores, queries, seed).run(on_values, victim.deadline)
        return bridge.changed_columns(verdicts.evasions, part.x)

    return _retry(victim, region, region.x, search)


def _strong(
    victim: Victim, region: TensorRegion, settings: AttackSettings, rng: torch.Generator
) -> Tensor:
    """The worst case per row over PGD, adaptive PGD, targeted margins and a gradient-free search.

    It follows AutoAttack (Croce and Hein, 2020), but takes any threat and any number of classes.
    """
    # Starting as `attack=pgd` does, from the same random numbers, makes this never weaker.
    linear = _linear_searches(victim, region)
    searches: list[RowSearch] = [partial(pgd, steps=AttackSettings().steps, rng=rng), *linear]
    if not region.threat.continuous:
        return _worst_of(victim, region, searches)
    adaptive = partial(auto_pgd, steps=settings.steps, rng=rng)
    searches += [adaptive] * settings.restarts
    searches += [partial(adaptive, rank=rank) for rank in range(min(settings.targets, len(linear)))]
    result = _worst_of(victim, region, searches)
    with suppress(OutOfTime):
        standing = region.active & ~victim.fooled(result, region.labels)
        corners = partial(_random_search, queries=settings.queries, rng=rng)
        result = _retry(victim, region, result, corners)
        _warn_of_gradients(victim, region, result, standing)
    return result


def _warn_of_gradients(
    victim: Victim, region: TensorRegion, result: Tensor, standing: Tensor
) -> None:
    """`standing` marks the rows that stood every gradient attack."""
    if (standing & victim.fooled(result, region.labels)).float().mean() > SUSPICIOUS_SHARE:
        victim.warnings.add(
            "The gradient-free search broke rows that no gradient attack could: "
            "the model may mask its gradients, so trust the certified figure."
        )
    flat = (victim.loss_gradient(region.x, region.labels).gradient == 0).all(1)
    if (standing & flat).float().mean() > SUSPICIOUS_SHARE:
        victim.warnings.add("Gradients vanish on some rows, where gradient attacks are blind.")


def _random_search(
    victim: Victim, region: TensorRegion, queries: int, rng: torch.Generator
) -> Tensor:
    """Search the corners of the box, changing ever fewer columns at a time; then swap greedily."""
    point = region.x
    loss = margin(victim(point), region.labels)

    def keep_better(tried: Tensor) -> None:
        nonlocal point, loss
        tried_loss = margin(victim(region.project(tried)), region.labels)
        point = torch.where((tried_loss >= loss)[:, None], tried, point)
        loss = torch.maximum(loss, tried_loss)

    movable = region.threat.movable.nonzero()[:, 0]
    for query in range(queries):
        share = 0.3 * 0.03 ** (query / queries) if query else 1
        order = torch.randperm(len(movable), generator=rng).to(point.device)
        columns = movable[order[: max(1, round(share * len(movable)))]]
        current = point[:, columns]
        low = region.low[:, columns]
        high = region.high[:, columns]
        draws = (torch.rand(current.shape, generator=rng) < 0.5).to(point.device)
        goes_up = (current == low) | ((current != high) & draws)
        keep_better(point.index_copy(1, columns, torch.where(goes_up, high, low)))
    for kind in region.threat.swaps:
        for _ in range(kind.count):
            start = point
            for move in kind.distinct_moves:
                keep_better(kind.apply(start, move.expand(len(start)), region.active))
    return point
