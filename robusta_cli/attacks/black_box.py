"""Searches that need only the model's scores."""

from collections.abc import Iterator
from contextlib import suppress

import torch
from torch import Tensor

from robusta_cli.attacks.region import TensorRegion
from robusta_cli.attacks.victim import OutOfTime, Victim, margin, ranked_targets, targeted_margin
from robusta_cli.settings.classifier import AttackSettings

QUERIES_PER_STEP = 5  # for an attack that names no queries of its own
POPULATION = 16  # variants of each row in one call of the model
CELLS_AT_ONCE = 2**21
PATIENCE = 3  # rounds without a gain, and more for many columns
TRADE = 0.3  # how often a variant takes back some changes, to free a shared budget
STRAY = 0.1  # how often a variant changes many columns at once, to leave a plateau


def attack(
    victim: Victim, region: TensorRegion, settings: AttackSettings, rng: torch.Generator
) -> Tensor:
    queries, found = settings.queries or QUERIES_PER_STEP * settings.steps, region.x.clone()
    rows = (region.active & ~victim.fooled(region.x, region.labels)).nonzero()[:, 0]
    if len(rows) and (region.threat.continuous or region.threat.swaps):
        rounds = -(-queries // (POPULATION + 1))
        with suppress(OutOfTime):
            for batch in rows.split(max(1, CELLS_AT_ONCE // (POPULATION * region.x.shape[1]))):
                for best in _evolve(victim, region[batch], rounds, rng):
                    found[batch] = best
    return found


def _evolve(
    victim: Victim, region: TensorRegion, rounds: int, rng: torch.Generator
) -> Iterator[Tensor]:
    """Each round tries a brood of small changes to each row, then all that helped at once, and
    yields the best. A row's genes are its place in the box, then a move (or -1) for each swap."""
    rows, found = torch.arange(len(region.x), device=region.x.device), region.x.clone()
    start = torch.cat([region.x, region.x.new_full((len(rows), region.threat.swap_count), -1)], 1)
    scores = victim(region.x)
    targets, attempts = ranked_targets(scores, region.labels), torch.zeros_like(rows)
    parent, loss, stale = (
        start.clone(),
        targeted_margin(scores, region.labels, targets[0]),
        0 * rows,
    )

    def tried(rows: Tensor, genes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        part, target = region[rows], targets[attempts[rows] % len(targets), rows]
        genes, point = _expressed(part, genes)
        scores = victim(point)
        ahead = targeted_margin(scores, part.labels, target)
        return genes, point, ahead.masked_fill(scores.argmax(1) != part.labels, torch.inf)

    for _ in range(rounds):
        population = rows.repeat_interleave(POPULATION)
        mutants = _mutated(region[population], parent[population], start[population], rng)
        genes, points, losses = (
            v.unflatten(0, (-1, POPULATION)) for v in tried(population, mutants)
        )
        mutants, gains = mutants.view_as(genes), (losses - loss[rows, None]).clamp(0, 1e30)
        gain, donor = ((mutants != parent[rows, None]) * gains[:, :, None]).max(1)
        blend = torch.where(gain > 0, mutants.gather(1, donor[:, None])[:, 0], parent[rows])
        genes, points, losses = (
            torch.cat([last[:, None], earlier], 1)
            for last, earlier in zip(tried(rows, blend), (genes, points, losses), strict=True)
        )
        # Ties are taken, at random, so that the search drifts over flat ground.
        top = losses.amax(1)
        order = _uniform(losses, rng).masked_fill(losses < top[:, None], -1)
        best, taken = (torch.arange(len(rows)).to(rows), order.argmax(1)), top >= loss[rows]
        parent[rows[taken]], found[rows[taken]] = genes[best][taken], points[best][taken]
        stale[rows] = (stale[rows] + 1) * (top <= loss[rows])
        loss[rows] = torch.maximum(loss[rows], top)
        yield found
        if not len(rows := rows[top < torch.inf]):
            break
        # A row that has stalled starts again, towards its next target class.
        again = rows[stale[rows] > PATIENCE + start.shape[1] // POPULATION]
        parent[again], loss[again], stale[again] = start[again], -torch.inf, 0
        attempts[again] += 1


def _uniform(like: Tensor, rng: torch.Generator) -> Tensor:
    return torch.rand(like.shape, generator=rng).to(like)


def _mutated(region: TensorRegion, genes: Tensor, start: Tensor, rng: torch.Generator) -> Tensor:
    """Change one gene of each row, or now and then several."""
    width, column = region.x.shape[1], genes[:, :1]
    slots = [kind for kind in region.threat.swaps for _ in range(kind.count)]
    shares = [min(len(kind.distinct_moves), width) / kind.count for kind in slots]
    odds = torch.cat([region.low < region.high, genes.new_tensor(shares).expand(len(genes), -1)], 1)
    draws = _uniform(genes, rng)
    keys = draws.log() / odds  # the greatest is a draw in proportion to the odds
    changed = keys == keys.amax(1, keepdim=True)
    changed |= (_uniform(column, rng) < STRAY) & (draws > 1 - 0.5 * _uniform(column, rng))

    # Each of these about as often: a limit, on the way to one, a short step, and no change.
    now, style, far = genes[:, :width], _uniform(column, rng), _uniform(column, rng)
    limit = torch.where(_uniform(now, rng) < 0.5, region.low, region.high)
    share = torch.where(style < 0.35, 1, torch.where(style < 0.7, far, far**4))
    moved = torch.where(share == 1, limit, torch.lerp(now, limit, share))
    fresh = [torch.where(style < 0.92, region.snap(moved), region.x)]
    for kind in slots:
        moves = torch.cat([kind.distinct_moves, kind.distinct_moves.new_tensor([-1])])
        fresh.append(moves[torch.randint(len(moves), column.shape, generator=rng)].to(genes))
    if region.threat.limits:
        undone = (_uniform(column, rng) < TRADE) & (_uniform(genes, rng) < _uniform(column, rng))
        genes = torch.where(undone, start, genes)
    return torch.where(changed & (odds > 0), torch.cat(fresh, 1), genes)


def _expressed(region: TensorRegion, genes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the genes as repaired, and the allowed rows that they stand for."""
    moved, moves = genes.split([region.x.shape[1], region.threat.swap_count], 1)
    slots = [kind for kind in region.threat.swaps for _ in range(kind.count)]
    point = moved
    for kind, move in zip(slots, moves.long().T, strict=True):
        point = kind.apply(point, move.clamp(min=0), move >= 0)
    repaired = region.repair(point)
    return torch.cat([torch.where(point == moved, repaired, moved), moves], 1), repaired


def random_search(
    victim: Victim, region: TensorRegion, queries: int, rng: torch.Generator
) -> Tensor:
    """Search the corners of the box, changing ever fewer columns at a time; then swap greedily."""
    point, loss = region.x, margin(victim(region.x), region.labels)

    def keep_better(tried: Tensor) -> None:
        nonlocal point, loss
        tried_loss = margin(victim(region.repair(tried)), region.labels)
        point = torch.where((tried_loss >= loss)[:, None], tried, point)
        loss = torch.maximum(loss, tried_loss)

    movable = region.threat.movable.nonzero()[:, 0]
    for query in range(queries if len(movable) else 0):
        share = 0.3 * 0.03 ** (query / queries) if query else 1
        order = torch.randperm(len(movable), generator=rng).to(point.device)
        columns = movable[order[: max(1, round(share * len(movable)))]]
        now, low, high = (values[:, columns] for values in (point, region.low, region.high))
        draws = (torch.rand(now.shape, generator=rng) < 0.5).to(point.device)
        upper = (now == low) | ((now != high) & draws)
        keep_better(point.index_copy(1, columns, torch.where(upper, high, low)))
    for kind in region.threat.swaps:
        for _ in range(kind.count):
            start = point
            for move in kind.distinct_moves:
                keep_better(kind.apply(start, move.expand(len(start)), region.active))
    return point
