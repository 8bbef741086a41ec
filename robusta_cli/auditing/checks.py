"""Checking every proof against the real model, and the rows against the threat's rules."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from robusta_cli.readers.model import Model
from robusta_cli.tables.read.names import listing, quoted
from robusta_cli.threats.region import Region
from robusta_cli.threats.relations import AS_SAVED
from robusta_cli.threats.threat import Threat
from robusta_cli.threats.verdicts import Verdicts
from robusta_cli.trees.forest import Forest

FEWEST_POINTS = 400
MOST_POINTS = 1200  # and between those, one for every other row
MOST_CELLS = 2_000_000
MOST_NAMED = 10
NEAR = 0.01  # of a derived column's value or spread: files hold rounded numbers


def checked(model: Model, region: Region, verdicts: Verdicts) -> tuple[Model, Verdicts]:
    """Compare our reading with the library on attacked rows, and then try the real model around
    certified rows. A difference withdraws the proof, but not the evasions."""
    if not verdicts.provable or not region.active.any():
        return model, verdicts
    rng = np.random.default_rng(0)
    swaps = _every_swap(region.threat)
    count = max(FEWEST_POINTS, min(len(region) // 2, MOST_POINTS), 2 * len(swaps))
    count = max(1, min(count, MOST_CELLS // region.x.shape[1]))
    odds = region.active * (1 + 2.0 * verdicts.certified)
    rows = rng.choice(len(region), count, p=odds / odds.sum())
    points = _swapped(region[rows], _moved(model, region[rows], rng), swaps, rng)

    doubt = _unknown_levels(model, region.threat)
    if model.misread and (misread := model.misread(points).sum()):
        doubt = (
            f"We read this model differently from its own library, on {misread:,} of "
            f"{count:,} attacked rows."
        )
    safe = verdicts.certified[rows]
    rows = rows[safe]
    points = region[rows].project(points[safe], priority=rng.random(points[safe].shape))
    fooled = model.predict(points) != region.labels[rows]
    if fooled.any():
        verdicts.broken[rows[fooled]] = True
        verdicts.evasions[rows[fooled]] = points[fooled]
        doubt = doubt or (
            f"The model itself was fooled near {len(set(rows[fooled])):,} of the rows that our "
            "reading of it called safe."
        )
    if doubt is None:
        return model, verdicts
    return replace(model, doubt=doubt), replace(verdicts, provable=False)


def _unknown_levels(model: Model, threat: Threat) -> str | None:
    names = [
        threat.features[feature].name
        for feature in sorted(model.unnamed)
        if threat.flippable[feature] and not threat.rules[feature].becomes
    ]
    if not names:
        return None
    return (
        f"A flip could reach levels of {listing(names)} that only the model knows. Give the "
        "training rows as train=, or list levels in becomes."
    )


def _every_swap(threat: Threat) -> list[tuple[int, float]]:
    """Return each feature with each value that a flip or a deletion can give it."""
    swaps = [
        (feature, threat.deleted_value[feature])
        for feature in np.flatnonzero(threat.deletable).tolist()
    ]
    for feature in np.flatnonzero(threat.flippable).tolist():
        swaps += [(feature, value) for value in threat.flip_targets(feature)]
    return swaps


def _swapped(
    region: Region, points: np.ndarray, swaps: list[tuple[int, float]], rng: np.random.Generator
) -> np.ndarray:
    """Make each swap in turn in half of the rows, and several at random in a quarter."""
    half = len(points) // 2
    if swaps:
        features, values = np.resize(rng.permutation(swaps), (half, 2)).T
        points[np.arange(half), features.astype(int)] = values
    several = rng.random(points.shape) < 0.5
    several[: half + half // 2] = False
    swapped = region.random_swaps(rng)
    return np.where(several & region.can_swap, swapped, points)


@np.errstate(invalid="ignore")  # a blank has no range
def _moved(model: Model, region: Region, rng: np.random.Generator) -> np.ndarray:
    """Move a few numbers or all: to an end of their range, to zero, or to a side of a threshold."""
    low = region.low
    high = region.high
    way, share, draw = rng.random((3, *low.shape))
    inner = low + share * (high - low)
    if isinstance(forest := model.structure, Forest):
        for feature in np.intersect1d(forest.feature, np.flatnonzero((low < high).any(0))):
            edges = np.sort(forest.threshold[forest.feature == feature])
            first, end = edges.searchsorted([low[:, feature], high[:, feature]])
            below = edges.take((first + share[:, feature] * (end - first)).astype(int), mode="clip")
            above = np.nextafter(below, np.inf)
            if region.threat.integer[feature]:
                below = np.floor(below)
                above = below + 1
            inner[:, feature] = np.where(way[:, feature] < 0.75, below, above)
    to_corner = (way < 0.4) | (rng.random((len(low), 1)) < 0.25)
    points = np.where(to_corner, np.where(share < 0.5, low, high), np.where(way < 0.5, 0, inner))
    points = np.where(region.threat.integer, points.round(), points).clip(low, high)
    moving = (draw < 4 * rng.random((len(low), 1)) ** 3) & (low < high) & np.isfinite(high - low)
    return np.where(moving, points, region.x)


def rule_notes(region: Region, ids: pd.Index) -> list[str]:
    threat = region.threat
    notes = []
    for what, rows, outcome in _misfits(region):
        if rows.any():
            named = list(map(str, ids[rows][:MOST_NAMED]))
            if rows.sum() > MOST_NAMED:
                named.append("...")
            notes.append(f"Rows {what}: {rows.sum():,} (source rows {', '.join(named)}). {outcome}")
    if threat.spec.deletions and not threat.blankable.all():
        refused = listing(np.array(threat.schema.names, object)[~threat.blankable])
        notes.append(f"The model refuses blanks in {refused}; deleting needs a deleted_value.")
    return notes


def _misfits(region: Region) -> Iterator[tuple[str, np.ndarray, str]]:
    """Yield a fault, the rows that have it, and what follows from it."""
    threat = region.threat
    numbers = threat.numbers(region.x)
    inequalities = threat.inequalities
    broken = inequalities.unmet(numbers, inequalities.bounds, inequalities.strict, AS_SAVED)
    texts = np.array([clause.text for clause in threat.relations], object)[inequalities.clause]
    for text in dict.fromkeys(texts):
        yield (
            f"that break {quoted(text)} to begin with",
            broken[:, texts == text].sum(1) > 0,
            "The attacker may not break it further there.",
        )
    for index, formula, parts in threat.formulas:
        feature = threat.features[index]
        value, _ = formula.between(numbers[:, parts].T, numbers[:, parts].T)
        yield (
            f"whose {quoted(feature.name)} is not what its formula gives",
            abs(value - numbers[:, index]) > NEAR * (abs(value) + feature.scale),
            "Check the formula: it replaces the value once a part changes.",
        )
        yield (
            f"on which the formula for {quoted(feature.name)} may have no value, as by dividing "
            "by zero",
            region.enclosure.unbounded[:, index],
            "They get no proof. Give its parts a min, or add a number to the divisor.",
        )
