"""A few evasions for a report, which differ in what they change."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from robusta_cli.auditing.evasions import Evasions

MOST_SHOWN = 4


@dataclass(frozen=True)
class Change:
    name: str
    before: str
    after: str


@dataclass(frozen=True)
class Example:
    label: int
    becomes: int
    changes: list[Change]
    row: Any  # as the user calls it
    cost: float
    score_before: float
    score_after: float


def examples(evasions: Evasions, details: pd.DataFrame) -> list[Example]:
    """Start with the cheapest, and go on with the cheapest that shares the least with those before.

    `details` has each evasion's cost and scores, under its row's name.
    """
    traits = np.hstack([evasions.changed(), evasions.labels[:, None] == np.unique(evasions.labels)])
    order, shown = np.argsort(details.cost.to_numpy(), kind="stable"), list[int]()
    while len(order) and len(shown) < MOST_SHOWN:
        shared = (traits[order] & traits[shown].any(0)).sum(1) / traits[order].sum(1)
        shown.append(int(order[shared.argmin()]))
        order = order[order != shown[-1]]
    figures = details.iloc[shown][["cost", "score_before", "score_after"]]
    return [
        Example(
            int(evasions.labels[at]),
            int(evasions.becomes[at]),
            [Change(*change) for change in evasions.in_words(at)],
            row if isinstance(row, int) else str(row),
            *values,
        )
        for at, row, values in zip(
            shown, figures.index.tolist(), figures.to_numpy().tolist(), strict=True
        )
    ]
