"""A user's threat, from its columns' own units to the columns that a classifier sees."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from robusta_cli.attacks.ball import Ball
from robusta_cli.attacks.box import Box, CellBox, TableBox
from robusta_cli.attacks.changes import Changes
from robusta_cli.attacks.derived import Derived, Rule
from robusta_cli.attacks.edit import Layout
from robusta_cli.attacks.limit import Limit
from robusta_cli.attacks.region import TensorThreat
from robusta_cli.attacks.relations import Relations
from robusta_cli.attacks.swaps import Swaps
from robusta_cli.tables.schema import Schema, numeric_features
from robusta_cli.threats.budgets import flip_costs
from robusta_cli.threats.naming import level_values
from robusta_cli.threats.spec import MOST_BUDGET, ThreatSpec
from robusta_cli.threats.threat import Scope, Threat, resolve_threat


def cell_threat(
    resolved: Threat,
    encoder: Schema,
    device: torch.device,
    blanks: ArrayLike | None = None,
) -> TensorThreat:
    """The threat on what `predict` reads: numbers in their own units, and one-hot categories.

    A deleted number is a blank, unless the user says what it becomes. `blanks` says what each
    feature's blank reads as: by default the median, with which `predict` fills it.
    """
    blanks = [feature.center for feature in encoder.features] if blanks is None else blanks
    given = np.array([rule.deleted_value for rule in resolved.rules], float)
    threat = _on_cells(resolved, encoder, np.where(np.isnan(given), blanks, given), device)
    by_column, features = partial(_by_column, encoder=encoder, device=device), encoder.features
    layout = Layout(
        feature=by_column(np.arange(len(features))),
        category=by_column([each.kind == "category" for each in features]),
        integer=by_column(resolved.integer),
        derived=by_column(resolved.follows & ~resolved.frozen),
        blanked=by_column(np.isnan(given)),
        fill=by_column(np.array(blanks, float)),
    )
    return replace(threat, limits=tuple(_limits(resolved, encoder, layout)), layout=layout)


def table_threat(
    resolved: Threat,
    encoder: Schema,
    device: torch.device,
    frame: pd.DataFrame | None = None,
) -> TensorThreat:
    """The same threat on the encoder's columns, for training and selection, which take the box
    and the swaps around its limits.

    A derived column moves as far as it can in any row of `frame`, or without one anywhere.
    """
    threat = cell_threat(resolved, encoder, device)
    if threat.derived and frame is not None:
        threat = replace(threat, box=_fitted(threat.box, resolved, encoder, frame))
    return _encoded(threat, encoder, curved=True)


def _fitted(box: Box, resolved: Threat, encoder: Schema, frame: pd.DataFrame) -> Box:
    tied = resolved.tied(np.flatnonzero(resolved.follows).tolist())
    few, device = encoder.subset(tied), box.low.device
    threat = replace(cell_threat(resolved.on(tied), few, device), attackers=None)
    x, raw = (torch.as_tensor(few.cells(frame, fill), device=device) for fill in (True, False))
    region = threat.around(x, x.new_zeros(len(x), dtype=torch.long), raw.isnan())
    assert region.enclosure
    known = region.layout.derived & ~region.enclosure.unbounded.any(0)
    places = encoder.feature_of_column.searchsorted(np.array(tied)[few.feature_of_column])
    columns = torch.as_tensor(places, device=device)[known]
    found = {
        "down": (x - region.low).amax(0),
        "up": (region.high - x).amax(0),
        "low": region.low.amin(0),
        "high": region.high.amax(0),
    }
    return replace(
        box, **{k: getattr(box, k).index_put((columns,), found[k][known]) for k in found}
    )


def numeric_threat(
    spec: ThreatSpec, x: Tensor, names: Sequence[str], labels: Sequence[str], eps: float | None
) -> TensorThreat:
    """Apply a threat to a matrix whose columns are numbers in their own units, with no blanks."""
    encoder = Schema(numeric_features(x.cpu().numpy(), names))
    resolved = resolve_threat(spec, Scope(encoder.features, labels), eps)
    threat = _on_cells(resolved, encoder, resolved.deleted_value, x.device)
    return _encoded(threat, encoder, curved=False)


def _by_column(values: ArrayLike, encoder: Schema, device: torch.device) -> Tensor:
    return torch.as_tensor(np.asarray(values)[encoder.feature_of_column], device=device)


def _on_cells(
    resolved: Threat, encoder: Schema, deleted: ArrayLike, device: torch.device
) -> TensorThreat:
    by_column = partial(_by_column, encoder=encoder, device=device)
    # A derived column may be anywhere, until its formula narrows that down for each row.
    loose, anywhere = resolved.follows & ~resolved.frozen, (MOST_BUDGET,) * 2 + (-np.inf, np.inf)
    own = resolved.down, resolved.up, resolved.low, resolved.high
    limits = [np.where(loose, *pair) for pair in zip(anywhere, own, strict=True)]
    limits.append(resolved.integer)
    shares = np.column_stack([resolved.down_share, resolved.up_share])
    box = CellBox(*map(by_column, limits), shares=by_column(shares) if shares.any() else None)
    feature, flippable = by_column(np.arange(len(encoder.features))), by_column(resolved.flippable)
    pairs = zip(encoder.features, resolved.targets, strict=True)
    targets = [level in levels for each, levels in pairs for level in range(each.width)]
    numbers = by_column([each.kind == "number" for each in encoder.features])
    blank = torch.where(numbers, by_column(deleted).double(), 0)
    flips = Swaps(
        resolved.flips,
        feature,
        flippable & torch.tensor(targets, dtype=torch.bool, device=device),
        torch.zeros_like(blank),
        flips=True,
        blankable=flippable & by_column([-1 in levels for levels in resolved.targets]),
        origins=_origins(resolved, encoder, device) if any(resolved.origins) else None,
    )
    deletions = Swaps(resolved.deletions, feature, by_column(resolved.deletable), blank)
    attackers = (
        None if resolved.attackers.all() else torch.as_tensor(resolved.attackers, device=device)
    )
    return TensorThreat(box, tuple(kind for kind in (flips, deletions) if kind.count), attackers)


def _origins(resolved: Threat, encoder: Schema, device: torch.device) -> Tensor:
    widths = [feature.width for feature in encoder.features]
    tables = [np.ones((width, 2, 1 + max(widths)), bool) for width in widths]
    for table, origins in zip(tables, resolved.origins, strict=True):
        table &= origins is None
        for origin, targets in (origins or {}).items():
            table[[at for at in targets if at >= 0], 0, 1 + origin] = True
            table[:, 1, 1 + origin] = -1 in targets
    return torch.as_tensor(np.concatenate(tables), device=device)


def _limits(resolved: Threat, encoder: Schema, layout: Layout) -> Iterator[Limit]:
    """In the order in which they mend a row."""
    tensor, features = layout.fill.new_tensor, encoder.features
    owner, places = encoder.feature_of_column, resolved.places
    down, up = tensor(resolved.cost[owner].T) * ~layout.derived
    values = np.concatenate([level_values(each) or [0.0] * each.width for each in features])
    if resolved.changes and resolved.changes < (~resolved.frozen & ~resolved.follows).sum():
        yield Changes(layout, resolved.changes)
    if ball := resolved.ball:
        pairs = zip(features, resolved.cost, strict=True)
        flips = [flip_costs(feature, *costs) for feature, costs in pairs]
        up = torch.where(layout.category, tensor(np.concatenate([f[:-1] for f in flips])), up)
        down = torch.where(layout.category, tensor([flips[at][-1] for at in owner]), down)
        yield Ball(ball.radius, ball.power, up, down)
    if clauses := resolved.relations:
        parts = [(at, each) for at, clause in enumerate(clauses) for each in clause.inequalities]
        weights = np.array([[each.weights.get(f.name, 0.0) for f in features] for _, each in parts])
        table = tensor([(each.bound, each.strict, each.premise, at) for at, each in parts]).T
        bounds, strict, premise, clause = table[0], table[1] > 0, table[2] > 0, table[3].long()
        weighted = tensor(weights[:, owner] * values)
        yield Relations(layout, weighted, bounds, strict, premise, clause, up.minimum(down))
    rules = [
        Rule(
            int(owner.searchsorted(places[name])),
            formula,
            torch.stack([layout.feature == places[part] for part in formula.names]),
        )
        for name, formula in resolved.derived.items()
        if not resolved.frozen[places[name]]
    ]
    if rules:
        yield Derived(layout, tuple(rules), tensor(values), tensor(resolved.blankable[owner]) > 0)


def scaling_of(encoder: Schema, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Return each column's centre and scale, and whether the encoder curves it."""
    features = encoder.features
    return (
        _by_column([float(feature.center) for feature in features], encoder, device),
        _by_column([float(feature.scale) for feature in features], encoder, device),
        _by_column([feature.kind == "number" for feature in features], encoder, device),
    )


def _encoded(threat: TensorThreat, encoder: Schema, curved: bool) -> TensorThreat:
    center, scale, numbers = scaling_of(encoder, threat.box.low.device)
    box = TableBox(**vars(threat.box), center=center, scale=scale, curved=numbers & curved)
    swaps = tuple(
        replace(kind, blank=kind.blank.float() if kind.flips else box.encode(kind.blank))
        for kind in threat.swaps
    )
    return TensorThreat(box, swaps, threat.attackers)
