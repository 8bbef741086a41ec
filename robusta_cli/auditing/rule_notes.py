"""Telling the user which rows do not fit their threat's relations and formulas."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from robusta_cli.attacks.region import TensorRegion
from robusta_cli.tables.read.names import quoted
from robusta_cli.threats.threat import Threat

MOST_NAMED = 10
NEAR = 0.01  # of a derived column's value or spread: files hold rounded numbers


def rule_notes(threat: Threat, region: TensorRegion, row_names: np.ndarray) -> list[str]:
    """`region` has every column."""
    notes = []
    for what, marks, outcome in _misfits(threat, region):
        if len(rows := row_names[marks.cpu().numpy()]):
            named = ", ".join([*map(str, rows[:MOST_NAMED]), *["..."] * (len(rows) > MOST_NAMED)])
            notes.append(f"Rows {what}: {len(rows):,} (source rows {named}). {outcome}")
    return notes


def _misfits(threat: Threat, region: TensorRegion) -> Iterator[tuple[str, Tensor, str]]:
    if relations := region.threat.relations:
        texts = np.array([threat.relations[at].text for at in relations.clause.tolist()])
        broken = relations.broken(region)
        for text in dict.fromkeys(texts.tolist()):
            yield (
                f"that break {quoted(text)} to begin with",
                broken[:, np.flatnonzero(texts == text)].any(1),
                "The attacker may not break it further there.",
            )
    if (derived := region.threat.derived) and region.enclosure:
        blank = derived.blanks(region)
        for rule in derived.rules:
            feature = threat.scope.features[int(region.layout.feature[rule.column])]
            name, value = quoted(feature.name), derived.computed(rule, region.x)
            apart = (value - region.x[:, rule.column]).abs() > NEAR * (value.abs() + feature.scale)
            yield (
                f"whose {name} is not what its formula gives",
                apart & ~blank[:, rule.parts.any(0)].any(1) & ~blank[:, rule.column],
                "Check the formula: it replaces the value once a part changes.",
            )
            yield (
                f"on which the formula for {name} may have no value, as by dividing by zero",
                region.enclosure.unbounded[:, rule.column],
                "They get no proof. Give its parts a min, or add a number to the divisor.",
            )
