"""A user's threat, from its columns' own units to the columns that a classifier sees."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from robusta_cli.runtime.encoder import Encoder, numeric_features
from robusta_cli.threats.box import CellBox, TableBox
from robusta_cli.threats.budgets import ResolvedThreat, resolve_threat
from robusta_cli.threats.spec import ThreatSpec
from robusta_cli.threats.swaps import Swaps
from robusta_cli.threats.threat import Threat


def cell_threat(resolved: ResolvedThreat, encoder: Encoder, device: torch.device) -> Threat:
    """The threat on what `predict` reads: numbers in their own units, and one-hot categories.

    A deleted number is a blank, which `predict` fills with the median, unless the user says what
    it becomes.
    """
    deleted = [
        feature.center if rule.deleted_value is None else rule.deleted_value
        for feature, rule in zip(encoder.features, resolved.rules, strict=True)
    ]
    return _on_cells(resolved, encoder, deleted, device)


def table_threat(resolved: ResolvedThreat, encoder: Encoder, device: torch.device) -> Threat:
    """The same threat on the encoder's columns, for training and selection."""
    return _encoded(cell_threat(resolved, encoder, device), encoder, curved=True)


def numeric_threat(
    spec: ThreatSpec, x: Tensor, names: Sequence[str], labels: Sequence[str], eps: float | None
) -> Threat:
    """Apply a threat to a matrix whose columns are numbers in their own units, with no blanks."""
    encoder = Encoder(numeric_features(x.cpu().numpy(), names))
    resolved = resolve_threat(spec, encoder.features, labels, eps=eps)
    threat = _on_cells(resolved, encoder, resolved.deleted_value, x.device)
    return _encoded(threat, encoder, curved=False)


def _by_column(values: ArrayLike, encoder: Encoder, device: torch.device) -> Tensor:
    return torch.as_tensor(np.asarray(values)[encoder.feature_of_column], device=device)


def _on_cells(
    resolved: ResolvedThreat, encoder: Encoder, deleted: ArrayLike, device: torch.device
) -> Threat:
    by_column = partial(_by_column, encoder=encoder, device=device)
    limits = (resolved.down, resolved.up, resolved.low, resolved.high, resolved.integer)
    feature, blank = by_column(np.arange(len(encoder.features))), by_column(deleted).double()
    flips = Swaps(resolved.flips, feature, by_column(resolved.flippable), 0 * blank, flips=True)
    deletions = Swaps(resolved.deletions, feature, by_column(resolved.deletable), blank)
    attackers = (
        None if resolved.attackers.all() else torch.as_tensor(resolved.attackers, device=device)
    )
    swaps = tuple(kind for kind in (flips, deletions) if kind.count)
    return Threat(CellBox(*map(by_column, limits)), swaps, attackers)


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
    return replace(threat, box=box, swaps=swaps)
