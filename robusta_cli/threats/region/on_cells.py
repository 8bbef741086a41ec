"""A user's threat, from its columns' own units to the columns that a classifier sees."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from robusta_cli.runtime.encoder import Encoder, numeric_features
from robusta_cli.threats.region.ball import Ball
from robusta_cli.threats.region.box import CellBox, TableBox
from robusta_cli.threats.region.limit import Layout, Limit
from robusta_cli.threats.region.relations import Relations
from robusta_cli.threats.region.swaps import Swaps
from robusta_cli.threats.region.threat import Threat
from robusta_cli.threats.spec import ThreatSpec
from robusta_cli.threats.spec.naming import level_values
from robusta_cli.threats.spec.resolved import ResolvedThreat, Scope, resolve_threat


def cell_threat(
    resolved: ResolvedThreat,
    encoder: Encoder,
    device: torch.device,
    blanks: ArrayLike | None = None,
) -> Threat:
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
        blanked=by_column([rule.deleted_value is None for rule in resolved.rules]),
    )
    return replace(threat, limits=tuple(_limits(resolved, encoder, layout)), layout=layout)


def table_threat(resolved: ResolvedThreat, encoder: Encoder, device: torch.device) -> Threat:
    """The same threat on the encoder's columns, for training and selection, which take the box
    around a ball and ignore relations."""
    return _encoded(cell_threat(resolved, encoder, device), encoder, curved=True)


def numeric_threat(
    spec: ThreatSpec, x: Tensor, names: Sequence[str], labels: Sequence[str], eps: float | None
) -> Threat:
    """Apply a threat to a matrix whose columns are numbers in their own units, with no blanks."""
    encoder = Encoder(numeric_features(x.cpu().numpy(), names))
    resolved = resolve_threat(spec, Scope(encoder.features, labels), eps)
    threat = _on_cells(resolved, encoder, resolved.deleted_value, x.device)
    return _encoded(threat, encoder, curved=False)


def _by_column(values: ArrayLike, encoder: Encoder, device: torch.device) -> Tensor:
    return torch.as_tensor(np.asarray(values)[encoder.feature_of_column], device=device)


def _on_cells(
    resolved: ResolvedThreat, encoder: Encoder, deleted: ArrayLike, device: torch.device
) -> Threat:
    by_column = partial(_by_column, encoder=encoder, device=device)
    limits = (resolved.down, resolved.up, resolved.low, resolved.high, resolved.integer)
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
    )
    deletions = Swaps(resolved.deletions, feature, by_column(resolved.deletable), blank)
    attackers = (
        None if resolved.attackers.all() else torch.as_tensor(resolved.attackers, device=device)
    )
    return Threat(box, tuple(kind for kind in (flips, deletions) if kind.count), attackers)


def _limits(resolved: ResolvedThreat, encoder: Encoder, layout: Layout) -> Iterator[Limit]:
    by_column = partial(_by_column, encoder=encoder, device=layout.feature.device)
    cost, features = by_column(resolved.cost), encoder.features
    if ball := resolved.ball:
        deletable = by_column(resolved.deletable)
        yield Ball(ball.radius, ball.power, cost, cost, resolved.deletions, deletable)
    if relations := resolved.relations:
        values = np.concatenate([level_values(each) or [0.0] * each.width for each in features])
        weights = np.array([[r.weights.get(f.name, 0.0) for f in features] for r in relations])
        yield Relations(
            layout,
            cost.new_tensor(weights[:, encoder.feature_of_column] * values),
            cost.new_tensor([relation.bound for relation in relations]),
            cost,
        )


def scaling_of(encoder: Encoder, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Return each column's centre and scale, and whether the encoder curves it."""
    features = encoder.features
    return (
        _by_column([float(feature.center) for feature in features], encoder, device),
        _by_column([float(feature.scale) for feature in features], encoder, device),
        _by_column([feature.kind == "number" for feature in features], encoder, device),
    )


def _encoded(threat: Threat, encoder: Encoder, curved: bool) -> Threat:
    center, scale, numbers = scaling_of(encoder, threat.box.low.device)
    box = TableBox(**vars(threat.box), center=center, scale=scale, curved=numbers & curved)
    swaps = tuple(
        replace(kind, blank=kind.blank.float() if kind.flips else box.encode(kind.blank))
        for kind in threat.swaps
    )
    return Threat(box, swaps, threat.attackers)
