"""The rows that fool a model, back in the table's own columns, cells and units."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from robusta_cli.presentation.table import csv_text
from robusta_cli.report.findings import Change, Example
from robusta_cli.tables.read.raw import from_frame, unique_names
from robusta_cli.tables.schema import Feature, locate, same
from robusta_cli.tables.table import Table

MOST_SHOWN = 4


@dataclass(frozen=True, eq=False)
class Evasions:
    before: Table  # the broken rows, as they were
    after: np.ndarray
    becomes: np.ndarray  # the class that each passes as
    details: pd.DataFrame  # `cost`, `score_before` and `score_after`, under the rows' ids

    @property
    def changed(self) -> np.ndarray:
        return ~same(self.before.values, self.after)

    def frame(self) -> pd.DataFrame:
        """Return them with the columns, the types and the index of the user's rows."""
        table = self.before
        frame = table.given.frame.iloc[table.positions].copy()
        places = locate(table.schema.names, list(map(str, frame.columns)))
        changed = self.changed
        for index in np.flatnonzero(changed.any(0)):
            old = frame.iloc[:, places[index]].reset_index(drop=True).astype(object)
            new = pd.Series(table.schema.features[index].native.column(self.after[:, index]))
            # An unchanged cell may not come back from its value, as a rare level does not.
            lost = ~changed[:, index] & (old != new.astype(object)) & old.notna()
            if lost.any():
                new = new.astype(object).mask(lost, old).infer_objects()
            frame.isetitem(places[index], new.array)
        return frame if table.given.has_names else frame.set_axis(range(frame.shape[1]), axis=1)

    def csv(self, columns: Collection[str] | None) -> str:
        """Return evasions.csv: the rows as they were typed, with the changes made."""
        table = self.before
        typed = table.given.as_typed(table.positions)
        if columns is not None:
            typed = typed.iloc[
                :, sorted({*locate(list(columns), unique_names(from_frame(typed[:0])))})
            ]
        names = list(map(str, typed.columns))
        cells = typed.to_numpy(object, copy=True)
        cells[pd.isna(cells)] = ""
        places = locate(table.schema.names, names)
        changed = self.changed
        for row, index in zip(*changed.nonzero(), strict=True):
            feature = table.schema.features[index]
            value = self.after[row, index]
            if feature.levels or np.isnan(value):
                cells[row, places[index]] = _level_text(feature, value)
            else:
                cells[row, places[index]] = table.given.notation.spell(feature.name, value)

        details = self.details.set_axis(typed.index).reset_index(names="source_row")
        features = np.array(table.schema.names, object)
        details.insert(2, "changed", ["; ".join(features[marks]) for marks in changed])
        for name in details:
            while name in names:
                name += "_"
            names.append(name)
        return csv_text([names, *np.hstack([cells, details.to_numpy(object)])])

    def examples(self) -> list[Example]:
        """Return a few that differ in what they change: the cheapest, and then each time the
        cheapest that shares the least with those before."""
        labels = self.before.y
        traits = np.hstack([self.changed, labels[:, None] == np.unique(labels)])
        left = np.argsort(self.details.cost.to_numpy(), kind="stable")
        shown: list[int] = []
        while len(left) and len(shown) < MOST_SHOWN:
            shared = (traits[left] & traits[shown].any(0)).sum(1) / traits[left].sum(1)
            shown.append(left[shared.argmin()])
            left = left[left != shown[-1]]
        return list(map(self._example, shown))

    def _example(self, row: int) -> Example:
        table = self.before
        changes = []
        for index in np.flatnonzero(self.changed[row]):
            feature = table.schema.features[index]
            before = _in_words(feature, table.values[row, index])
            changes.append(Change(feature.name, before, _in_words(feature, self.after[row, index])))
        (name,) = table.ids[[row]].tolist()
        return Example(
            int(table.y[row]),
            int(self.becomes[row]),
            changes,
            name if isinstance(name, int) else str(name),
            *self.details.iloc[row].tolist(),
        )


def _level_text(feature: Feature, value: float) -> str:
    if np.isnan(value):
        return ""
    cell = feature.native.cells[int(value)]
    if cell is None:
        return ""
    return cell if isinstance(cell, str) else feature.levels[int(value)]


def _in_words(feature: Feature, value: float) -> str:
    if feature.levels or np.isnan(value):
        return _level_text(feature, value) or "(blank)"
    return f"{value:.10g}"
