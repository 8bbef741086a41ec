"""The rows that fool a model: from cells back to the table's own columns and units."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch

from robusta_cli.attacks.region import TensorRegion
from robusta_cli.presentation.table import csv_text
from robusta_cli.tables.schema import Feature, Schema, locate

Decide = Callable[[np.ndarray], np.ndarray]  # cells to class numbers
Value = float | str | None  # a number, a level or a blank


@dataclass(frozen=True, eq=False)
class Evasions:
    """The rows that a model gets right as they are, and wrong once the attacker has moved."""

    encoder: Schema
    rows: np.ndarray  # positions among the rows that were attacked
    labels: np.ndarray
    becomes: np.ndarray
    before: np.ndarray  # cells
    after: np.ndarray
    deleted: np.ndarray  # which of those are blanks that the attacker made

    @classmethod
    def among(
        cls, decide: Decide, encoder: Schema, region: TensorRegion, examples: np.ndarray
    ) -> Self:
        """Replay `examples`, one for each row of `region`."""
        cells, labels, becomes = region.x.numpy(), region.labels.numpy(), decide(examples)
        rows = np.flatnonzero((decide(cells) == labels) & (becomes != labels))
        before, after = cells[rows], examples[rows]
        deleted = _blanked(region, rows, after)
        return cls(encoder, rows, labels[rows], becomes[rows], before, after, deleted)

    def __len__(self) -> int:
        return len(self.rows)

    def changed(self) -> np.ndarray:
        """Return which features (evasions, features) each evasion changes."""
        return np.column_stack([self._differ(own) for _, own in self._features()])

    def changes(self) -> Iterator[tuple[Feature, np.ndarray, list[Value]]]:
        """Yield each feature that changes, the evasions in which it does, and its new values."""
        for feature, own in self._features():
            if len(rows := np.flatnonzero(self._differ(own))):
                cells, gone = self.after[rows, own], self.deleted[rows, own.start]
                values = [_value(feature, each) for each in cells]
                yield feature, rows, [None if g else v for v, g in zip(values, gone, strict=True)]

    def csv(
        self, typed: pd.DataFrame, spell: Callable[[str, float], str], details: pd.DataFrame
    ) -> str:
        """Write evasions.csv. `typed` holds these rows as given, indexed by their source rows."""
        names, table = list(map(str, typed.columns)), typed.to_numpy(object, copy=True)
        table[pd.isna(table)] = ""
        features = [feature.name for feature in self.encoder.features]
        place = dict(zip(features, locate(features, names), strict=True))
        for feature, rows, values in self.changes():
            table[rows, place[feature.name]] = [
                spell(feature.name, value) if isinstance(value, float) else value or ""
                for value in values
            ]
        details = details.set_axis(typed.index).reset_index(names="source_row")
        for name in details:
            while name in names:
                name += "_"
            names.append(name)
        return csv_text([names, *np.hstack([table, details.to_numpy(object)])])

    def in_words(self, evasion: int) -> Iterator[tuple[str, str, str]]:
        """Yield each feature that an evasion changes, with its old value and its new one."""
        for (feature, own), changed in zip(self._features(), self.changed()[evasion], strict=True):
            if changed:
                before, after = (_text(feature, x[evasion, own]) for x in (self.before, self.after))
                yield feature.name, before, "(blank)" if self.deleted[evasion, own.start] else after

    def _features(self) -> Iterator[tuple[Feature, slice]]:
        start = 0
        for feature in self.encoder.features:
            yield feature, slice(start, start := start + feature.width)

    def _differ(self, own: slice) -> np.ndarray:
        before, after = self.before[:, own], self.after[:, own]
        moved = (before != after) & ~(np.isnan(before) & np.isnan(after))
        return (moved | self.deleted[:, own]).any(1)


def _blanked(region: TensorRegion, rows: np.ndarray, after: np.ndarray) -> np.ndarray:
    deleted = region[torch.from_numpy(rows)].deleted(torch.from_numpy(after))
    return (deleted & region.layout.blanked).numpy()


def _value(feature: Feature, cells: np.ndarray) -> Value:
    if feature.kind == "category":
        return feature.levels[cells.argmax()] if cells.any() else None
    return None if math.isnan(cells[0]) else float(cells[0])


def _text(feature: Feature, cells: np.ndarray) -> str:
    value = _value(feature, cells)
    return f"{value:.10g}" if isinstance(value, float) else value or "(blank)"
