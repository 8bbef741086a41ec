"""From `threat=` and `eps=` to what may happen to each column of a user's table."""

from typing import Any

import numpy as np
import pandas as pd

from robusta_cli.errors import RobustaError
from robusta_cli.tables.prepare.table import PreparedTable
from robusta_cli.threats.file import threat_spec
from robusta_cli.threats.spec import ThreatSpec
from robusta_cli.threats.threat import Scope, Threat, resolve_threat


def spec_of(threat: Any, eps: float | None) -> tuple[ThreatSpec | None, float | None]:
    """`threat` is linf (a multiple of each column's spread), deletion, or what `threat_spec` takes.

    Also return what is left of `eps`.
    """
    if threat == "deletion":
        count = 1 if eps is None else eps
        if not (count >= 0 and count % 1 == 0):
            raise RobustaError(f"eps={eps:g}: under deletion, eps is a whole number of columns.")
        return ThreatSpec(flips=0, deletions=int(count)), 0
    if threat is None:
        return None, eps
    return ThreatSpec() if threat == "linf" else threat_spec(threat), eps


def threat_of(table: PreparedTable, threat: Any, eps: float | None) -> Threat:
    given, eps = spec_of(threat, eps)
    spec = given or ThreatSpec()
    constants = _constants(table) if spec.related else {}
    return resolve_threat(
        spec, Scope(table.encoder.features, table.labels, table.ignored, constants), eps
    )


def _constants(table: PreparedTable) -> dict[str, float]:
    """A relation or a formula may name a column that was set aside for never changing."""
    names = [name for name, reason in table.ignored.items() if reason == "constant"]
    row = table.source(np.zeros(1, np.int64)).rename(columns=str).reindex(columns=names)
    return pd.to_numeric(row.iloc[0], errors="coerce").dropna().to_dict()
