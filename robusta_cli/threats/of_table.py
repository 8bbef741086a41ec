"""From `threat=` and `eps=` to what may happen to each column of a user's table."""

from pathlib import Path

import numpy as np
import pandas as pd

from robusta_cli.errors import RobustaError
from robusta_cli.tables.prepare.table import PreparedTable
from robusta_cli.threats.budgets import ResolvedThreat, resolve_threat
from robusta_cli.threats.file import load_threat
from robusta_cli.threats.spec import ThreatSpec


def threat_of(table: PreparedTable, threat: str | Path | ThreatSpec, eps: float | None) -> ResolvedThreat:
    """`threat` is linf (a multiple of each column's spread), deletion, or the path of a file."""
    spec = None
    if isinstance(threat, ThreatSpec):
        spec = threat
    elif threat == "deletion":
        count = 1 if eps is None else eps
        if count != int(count):
            raise RobustaError(f"eps={eps:g}: under deletion, eps is a whole number of columns.")
        spec, eps = ThreatSpec(flips=0, deletions=int(count)), 0
    elif threat != "linf":
        spec = load_threat(Path(threat).expanduser())
    features = table.encoder.features
    return resolve_threat(
        spec,
        features,
        table.labels,
        eps=eps,
        ignored=table.ignored,
        constants=_constants(table) if spec and spec.relations else {},
    )


def _constants(table: PreparedTable) -> dict[str, float]:
    """A relation may name a column that was set aside for never changing."""
    names = [name for name, reason in table.ignored.items() if reason == "constant"]
    row = table.source(np.zeros(1, np.int64)).rename(columns=str).reindex(columns=names)
    return pd.to_numeric(row.iloc[0], errors="coerce").dropna().to_dict()


def in_words(threat: ResolvedThreat, labels: list[str]) -> str:
    """Say what the per-column budgets leave out."""
    attackers = [
        f"“{label}”" for label, attacks in zip(labels, threat.attackers, strict=True) if attacks
    ]
    who = "every class" if threat.attackers.all() else ", ".join(attackers)
    swaps = f"Flips per row: {threat.flips}; deletions: {threat.deletions}."
    return " ".join([f"Rows of {who} attack.", swaps, *threat.joint_limits()])
