"""Labelled rows, as every model, search and proof takes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from robusta_cli.tables.read.numbers import Notation
from robusta_cli.tables.schema import Schema


@dataclass(frozen=True, eq=False)
class Given:
    """All the rows as their user gave them, so that evasions go back in the same form."""

    frame: pd.DataFrame  # without the target. Its index says what the user calls each row
    # From positions in `frame` to those rows as typed, with all columns, indexed by `source_row`.
    as_typed: Callable[[np.ndarray], pd.DataFrame]
    notation: Notation = field(default_factory=Notation)
    has_names: bool = True  # or else it was an array
    notes: list[str] = field(default_factory=list)  # what was assumed in reading them


@dataclass(frozen=True, eq=False)
class Table:
    schema: Schema
    values: np.ndarray  # (rows, features) float64: a number, the code of a level, or NaN
    y: np.ndarray  # each row's place in `labels`
    labels: list[str]
    given: Given
    positions: np.ndarray  # of the rows in `given.frame`

    def __len__(self) -> int:
        return len(self.y)

    @property
    def ids(self) -> pd.Index:
        """What the user calls each row."""
        return self.given.frame.index[self.positions]

    def with_rows(self, rows: np.ndarray) -> "Table":
        return replace(
            self, values=self.values[rows], y=self.y[rows], positions=self.positions[rows]
        )

    def with_features(self, features: Sequence[int]) -> "Table":
        return replace(self, schema=self.schema.subset(features), values=self.values[:, features])
