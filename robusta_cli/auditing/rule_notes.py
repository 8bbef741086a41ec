"""Telling the user where their rows, or their model, do not fit the threat."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from robusta_cli.tables.read.names import listing, quoted
from robusta_cli.threats.inequalities import AS_SAVED
from robusta_cli.threats.region import Region

MOST_NAMED = 10
NEAR = 0.01  # of a derived column's value or spread: files hold rounded numbers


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
            broken[:, texts == text].any(1),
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
