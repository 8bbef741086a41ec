"""An additive model as a scorecard: the points that each range or level of a column earns."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from robusta_cli.export.export import Export
from robusta_cli.export.forms import scorer
from robusta_cli.tables.schema import Feature

DIGITS = 6


@dataclass(frozen=True)
class Line:
    when: str
    points: list[float]  # for each of the scorecard's labels


@dataclass(frozen=True)
class Scorecard:
    """With one label, a total above zero predicts it. Otherwise the greatest total wins."""

    labels: list[str]
    start: list[float]  # the points of a row that is all blank
    columns: dict[str, list[Line]]  # those that matter most come first


def scorecard(export: Export) -> Scorecard | None:
    """Return None unless the model is a sum of one step function per column."""
    form, encoder, labels = export.form, export.encoder, export.labels
    if form["kind"] != "network" or not form["steps"] or len(form["layers"]) > 1:
        return None
    contrast = np.eye(len(labels))
    if len(labels) == 2:
        shown = labels.index(export.positive or labels[1])
        contrast, labels = contrast[[shown]] - contrast[[1 - shown]], [labels[shown]]
    owner, column, cuts = (
        encoder.feature_of_column,
        *map(form["steps"].get, ("column", "threshold")),
    )
    weight = contrast @ form["layers"][0]["weight"]
    blank = np.array([feature.center for feature in encoder.features])[owner]

    columns = {}
    for index, feature in enumerate(encoder.features):
        own = np.flatnonzero(owner[column] == index)
        words, cells = _cases(feature, np.unique(cuts[own]))
        bits = cells[:, column[own] - np.searchsorted(owner, index)] > cuts[own]
        points = (bits.astype(float) - (blank[column[own]] > cuts[own])) @ weight[:, own].T
        if points.round(DIGITS).any():
            lines = zip(words, (points.round(DIGITS) + 0.0).tolist(), strict=True)
            columns[feature.name] = [Line(*line) for line in lines]
    start = contrast @ scorer(form)(blank[None])[0]
    order = sorted(columns, key=lambda name: -np.ptp([x.points for x in columns[name]], 0).max())
    return Scorecard(labels, start.round(DIGITS).tolist(), {name: columns[name] for name in order})


def _cases(feature: Feature, cuts: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return each case in words, and cells that fall under it."""
    if feature.kind == "category":
        return [*feature.levels, "blank or other"], np.eye(feature.width + 1, feature.width)
    edges = [f"{cut:.6g}" for cut in cuts]
    words = [f"over {low}, to {high}" for low, high in pairwise(edges)]
    words = [f"up to {edges[0]}", *words, f"over {edges[-1]}"] if edges else ["any"]
    return words, np.array([*cuts, math.inf])[:, None]
