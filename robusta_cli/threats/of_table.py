"""From `threat=` and `eps=` to what may happen to each column of a user's table."""

from typing import Any

import numpy as np
import pandas as pd

from robusta_cli.progress import State
from robusta_cli.tables.prepare import PreparedTable
from robusta_cli.tables.read.names import Names
from robusta_cli.threats.scope import Scope
from robusta_cli.threats.spec import ThreatSpec
from robusta_cli.threats.threat import Threat, resolve_threat, spec_of


def threat_of(prepared: PreparedTable, threat: Any, eps: float | None) -> Threat:
    """Return the threat to all features of a table. `threat` is whatever `spec_of` takes."""
    spec, eps = spec_of(threat, eps)
    spec = spec or ThreatSpec()
    constants = _constants(prepared, spec) if spec.related else {}
    table = prepared.table
    codes = table.given.notation.missing_codes
    scope = Scope(table.schema.features, table.labels, prepared.ignored, constants, codes=codes)
    return resolve_threat(spec, scope, eps)


def _constants(prepared: PreparedTable, spec: ThreatSpec) -> dict[str, float]:
    """Return the columns that were set aside for never changing, and that a relation names."""
    related = dict.fromkeys(map(Names(list(prepared.ignored)).get, spec.related))
    names = [name for name in related if name and prepared.ignored[name] == "constant"]
    first_row = prepared.table.given.as_typed(np.array([0]))
    cells = first_row.rename(columns=str).reindex(columns=names).iloc[0]
    return pd.to_numeric(cells, errors="coerce").dropna().to_dict()


def overview(prepared: PreparedTable, threat: Threat) -> State:
    """Return how a table and its threat were read, as JSON."""
    return {
        "rows": prepared.rows,
        "target": prepared.target,
        "classes": prepared.classes,
        "names": threat.schema.names,
        "ignored": prepared.ignored,
        "kinds": [
            f"{feature.width} levels" if feature.levels else "number" for feature in threat.features
        ],
        "budgets": threat.describe(),
        "threat": threat.in_words(),
        "split": {"train": len(prepared.train), "test": len(prepared.test)},
        "notes": prepared.notes,
    }
