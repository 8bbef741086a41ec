"""Every proof is checked against the real model before it is reported."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks.region import TensorRegion
from robusta_cli.classifiers.tensors import generator
from robusta_cli.evaluation.measure import Measurement
from robusta_cli.readers.audited import AuditedModel
from robusta_cli.tables.read.names import listing
from robusta_cli.threats.threat import Threat

FEWEST_POINTS, MOST_POINTS = 400, 1200  # and between those, one for every other row
MOST_CELLS = 2_000_000


def checked(
    model: AuditedModel, threat: Threat, region: TensorRegion, found: Measurement
) -> tuple[AuditedModel, Measurement]:
    """Compare our reading with the library on attacked rows, and then try the real model around
    certified rows. A difference withdraws the proof, but not the evasions."""
    if found.certified is None or not region.active.any():
        return model, found
    rng, doubt = generator(0), _unknown_levels(model, threat)
    rows = _sample(region, found.certified, rng)
    part = region[rows]
    points = _attacked(model, part, rng)
    if model.reading:
        cells, real = points.numpy(), model.reading.classifier.real
        scores, decided = real.answers(cells)
        real.remember(cells, decided)
        if (differs := model.reading.differs(cells, scores, decided)).any():
            doubt = (
                f"We read this model differently from its own library, on {differs.sum():,} of "
                f"{len(differs):,} attacked rows."
            )
    safe = found.certified[rows]
    rows, part = rows[safe], part[safe]
    points = part.repair(points[safe])
    fooled = part.allows(points) & (torch.from_numpy(model.decide(points.numpy())) != part.labels)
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


def _unknown_levels(model: AuditedModel, threat: Threat) -> str | None:
    free = [
        at for at in sorted(model.unnamed) if threat.flippable[at] and not threat.rules[at].becomes
    ]
    if not (threat.flips and free):
        return None
    return (
        f"A flip could reach levels of {listing(model.columns.features[at].name for at in free)} "
        "that only the model knows. Give the training rows as train=, or list levels in becomes."
    )


def _sample(region: TensorRegion, certified: Tensor, rng: torch.Generator) -> Tensor:
    """Draw attacked rows, mostly certified ones, and enough for every level and blank."""
    moves = max((len(kind.distinct_moves) for kind in region.threat.swaps), default=0)
    count = max(FEWEST_POINTS, min(len(certified) // 2, MOST_POINTS), 2 * moves)
    count = max(1, min(count, MOST_CELLS // region.x.shape[1]))
    weights = region.active * (1 + 2.0 * certified)
    return torch.multinomial(weights, count, replacement=True, generator=rng)


def _attacked(model: AuditedModel, region: TensorRegion, rng: torch.Generator) -> Tensor:
    """Return rows within the box and the swaps. Half make each move of a kind in turn, a quarter
    as many moves as they may, and the rest none."""
    points, count = _moved(model, region), len(region.x)
    for kind in region.threat.swaps:
        turn = torch.randperm(count, generator=rng)
        moves = kind.distinct_moves[turn % len(kind.distinct_moves)]
        legal = kind.legal_from(region.x).expand(count, -1).gather(1, moves[:, None])[:, 0]
        points = kind.apply(points, moves, legal & (turn < count / 2))
        points = kind.random(points, turn >= 0.75 * count, rng)
    return points


@np.errstate(invalid="ignore")  # a blank has no range
def _moved(model: AuditedModel, region: TensorRegion) -> Tensor:
    """Move a few numbers or all: to an end of their range, to zero, or to a side of a threshold."""
    rng, (x, low, high) = (
        np.random.default_rng(0),
        (t.numpy() for t in (region.x, region.low, region.high)),
    )
    way, share, moves = rng.random((3, *x.shape))
    inner, layout = low + share * (high - low), region.threat.layout
    if (forest := getattr(model.classifier, "forest", None)) and layout:
        order = np.lexsort((forest.threshold, forest.column))
        starts = forest.column[order].searchsorted(np.arange(x.shape[1] + 1))
        for column in np.flatnonzero(np.diff(starts) * (low < high).any(0)):
            edges = forest.threshold[order[starts[column] : starts[column + 1]]]
            first, end = edges.searchsorted(low[:, column]), edges.searchsorted(high[:, column])
            edge = edges.take((first + share[:, column] * (end - first)).astype(int), mode="clip")
            below = np.floor(edge) if layout.integer[column] else edge
            above = below + 1 if layout.integer[column] else np.nextafter(edge, np.inf)
            inner[:, column] = np.where(way[:, column] < 0.75, below, above)
    to_corner = (way < 0.4) | (rng.random((len(x), 1)) < 0.25)
    points = np.where(to_corner, np.where(share < 0.5, low, high), np.where(way < 0.5, 0, inner))
    moving = (moves < 4 * rng.random((len(x), 1)) ** 3) & (low < high) & np.isfinite(high - low)
    return region.snap(torch.from_numpy(np.where(moving, points.clip(low, high), x)))
