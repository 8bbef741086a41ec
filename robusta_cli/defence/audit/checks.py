"""Every proof is checked against the real model before it is reported."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from robusta_cli.classifiers.tensors import generator
from robusta_cli.defence.audit.audited import AuditedModel
from robusta_cli.evaluation.measure import Measurement
from robusta_cli.tables.read.names import listing
from robusta_cli.threats.region.threat import Region
from robusta_cli.threats.spec.resolved import ResolvedThreat

POINTS = 1000  # for each of the two checks
MOST_CELLS = 2_000_000


def checked(
    model: AuditedModel, threat: ResolvedThreat, region: Region, found: Measurement
) -> tuple[AuditedModel, Measurement]:
    """Compare our reading with the library on attacked rows, and then try the real model around
    certified rows. A difference withdraws the proof, but not the evasions."""
    if found.certified is None or not (rows := region.active.nonzero()[:, 0]).numel():
        return model, found
    rng, doubt = generator(0), _unknown_levels(model, threat)
    if model.reading:
        cells = _attacked(model, region, rows, rng)[1].numpy()
        differs = model.reading.differs(cells, *model.reading.classifier.real.answers(cells))
        if differs.any():
            doubt = (
                f"We read this model differently from its own library, on {differs.sum():,} of "
                f"{len(differs):,} attacked rows."
            )
    if len(rows := rows[found.certified[rows]]):
        rows, points = _attacked(model, region, rows, rng, allowed=True)
        fooled = torch.from_numpy(model.decide(points.numpy())) != region.labels[rows]
        if fooled.any():
            rows, standing, examples = rows[fooled], found.white_box.clone(), found.examples.clone()
            standing[rows], examples[rows] = False, points[fooled]
            found = replace(found, white_box=standing, examples=examples)
            doubt = doubt or (
                f"The model itself was fooled near {len(rows.unique()):,} of the rows that our "
                "reading of it called safe."
            )
    if doubt is None:
        return model, found
    return replace(model, doubt=doubt), replace(found, certified=None)


def _unknown_levels(model: AuditedModel, threat: ResolvedThreat) -> str | None:
    free = [
        at for at in sorted(model.unnamed) if threat.flippable[at] and not threat.rules[at].becomes
    ]
    if not (threat.flips and free):
        return None
    return (
        f"A flip could reach levels of {listing(model.columns.features[at].name for at in free)} "
        "that only the model knows. Give the training rows as train=, or list levels in becomes."
    )


def _attacked(
    model: AuditedModel, region: Region, rows: Tensor, rng: torch.Generator, allowed: bool = False
) -> tuple[Tensor, Tensor]:
    """Return some of the `rows`, and for each a row within its box and swaps. Every level and
    blank is reached if there is room. Rows that must be `allowed` obey the whole threat."""
    swaps = region.threat.swaps
    wanted = max(POINTS, *(2 * len(kind.distinct_moves) for kind in swaps), 0)
    count = max(1, min(wanted, MOST_CELLS // region.x.shape[1]))
    rows = rows[torch.randperm(len(rows), generator=rng)][torch.arange(count) % len(rows)]
    part = region[rows]
    points = _moved(model, part, rng)
    for kind in swaps:
        moves = kind.distinct_moves[torch.randperm(count, generator=rng) % len(kind.distinct_moves)]
        legal = kind.legal_from(part.x).expand(count, -1).gather(1, moves[:, None])[:, 0]
        way = torch.randint(4, (count,), generator=rng)  # one move in half the rows; all; or none
        points = kind.apply(points, moves, legal & (way < 2))
        points = kind.random(points, way == 2, rng)
    if not allowed:
        return rows, points
    points = part.repair(points)
    kept = part.allows(points)
    return rows[kept], points[kept]


def _moved(model: AuditedModel, region: Region, rng: torch.Generator) -> Tensor:
    """Move a few numbers or all: to an end of their range, to zero, or to a side of a threshold."""
    x, low, high = region.x, region.low, region.high
    way, share = torch.rand(2, *x.shape, generator=rng, dtype=x.dtype)
    inner = low + share * (high - low)
    if forest := getattr(model.classifier, "forest", None):
        whole = region.threat.layout.integer if region.threat.layout else torch.zeros(x.shape[1])
        for column in region.threat.movable.nonzero()[:, 0].tolist():
            edges = torch.from_numpy(np.unique(forest.threshold[forest.column == column]))
            if len(edges):
                first, end = (
                    torch.searchsorted(edges, e[:, column].contiguous()) for e in (low, high)
                )
                edge = edges[
                    (first + share[:, column] * (end - first)).long().clamp(max=len(edges) - 1)
                ]
                sides = (
                    (edge.floor(), edge.floor() + 1)
                    if whole[column]
                    else (edge, edge.nextafter(edge + torch.inf))
                )
                inner[:, column] = torch.where(way[:, column] < 0.75, *sides)
    corner = torch.where(share < 0.5, low, high)
    corners_only = torch.rand(len(x), 1, generator=rng) < 0.25
    points = torch.where(corners_only | (way < 0.4), corner, torch.where(way < 0.5, 0, inner))
    moving = torch.rand(x.shape, generator=rng) < 4 * torch.rand(len(x), 1, generator=rng) ** 3
    return region.snap(torch.where(moving & (low < high), points.clamp(low, high), x))
