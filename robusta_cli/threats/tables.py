"""A user's threat, from its columns' own units to the columns that a classifier sees."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from robusta_cli.runtime.encoder import Encoder, numeric_features
from robusta_cli.threats.box import TableBox
from robusta_cli.threats.budgets import ResolvedThreat, resolve_threat
from robusta_cli.threats.spec import ThreatSpec
from robusta_cli.threats.swaps import Swaps
from robusta_cli.threats.threat import Threat


def table_threat(
    resolved: ResolvedThreat, encoder: Encoder, device: torch.device, curved: bool = True
) -> Threat:
    """`curved` says that the columns are the encoder's; otherwise they hold the values as such."""
    features, owner = encoder.features, encoder.feature_of_column

    def by_column(values: np.ndarray | list) -> Tensor:
        return torch.as_tensor(np.asarray(values)[owner], device=device)

    box = TableBox(
        down=by_column(resolved.down),
        up=by_column(resolved.up),
        low=by_column(resolved.low),
        high=by_column(resolved.high),
        center=by_column([float(feature.center) for feature in features]),
        scale=by_column([float(feature.scale) for feature in features]),
        integer=by_column(resolved.integer),
        curved=by_column([curved and feature.kind == "number" for feature in features]),
    )
    feature = by_column(np.arange(len(features)))
    blank = box.encode(by_column(resolved.deleted_value))
    flips = Swaps(resolved.flips, feature, by_column(resolved.flippable), 0 * blank, flips=True)
    deletions = Swaps(resolved.deletions, feature, by_column(resolved.deletable), blank)
    attackers = (
        None if resolved.attackers.all() else torch.as_tensor(resolved.attackers, device=device)
    )
    return Threat(box, tuple(kind for kind in (flips, deletions) if kind.count), attackers)


def numeric_threat(
    spec: ThreatSpec, x: Tensor, names: Sequence[str], labels: Sequence[str], eps: float | None
) -> Threat:
    """Apply a threat to a matrix whose columns are numbers in their own units."""
    features = numeric_features(x.cpu().numpy(), names)
    resolved = resolve_threat(spec, features, labels, eps=eps)
    return table_threat(resolved, Encoder(features), x.device, curved=False)
