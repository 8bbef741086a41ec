"""What an audit is of: a model as a classifier of cells, and the labelled rows to attack."""

import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from robusta_cli.classifiers.trainers import restore
from robusta_cli.classifiers.widened import widened
from robusta_cli.defence.audit.columns import Columns
from robusta_cli.defence.audit.matching import class_numbers, model_columns
from robusta_cli.defence.audit.readers.model import Linear, Model, Trees
from robusta_cli.defence.audit.translation import (
    ColumnProbe,
    ForeignForest,
    Opaque,
    forest_of,
    linear_of,
)
from robusta_cli.errors import DataError, RobustaError
from robusta_cli.problem import CPU
from robusta_cli.runtime.encoder import Encoder, locate
from robusta_cli.runtime.export import Export
from robusta_cli.runtime.forms import scorer
from robusta_cli.tables.read.names import Names
from robusta_cli.tables.splits import sample_by_class

MOST_CELLS = 20_000_000
PROBING_ROWS = 64
TOLERANCE = 1e-4  # of a score, between our reading and the library: float32 sums differ


@dataclass(frozen=True)
class Data:
    """The user's rows. `related` names the columns that a threat's relations use."""

    frame: pd.DataFrame
    labels: pd.Series
    related: Collection[str] = ()
    dropped: Collection[str] = ()  # a threat may name them, to no effect
    reference: pd.DataFrame | None = None  # training rows, for spreads and ranges
    classes: Sequence[Any] | None = None
    categorical: Collection[str] = ()
    numeric: Collection[str] = ()
    most_rows: int | None = None
    as_array: bool = False  # the model is given arrays, as the user's rows were one
    notes: list[str] = field(default_factory=list)

    @property
    def names(self) -> list[str]:
        return [str(name) for name in self.frame.columns]

    def with_related(self, places: list[int]) -> list[int]:
        known = Names(self.names)
        related = {known.get(name) for name in self.related}
        return places + [
            at for at, name in enumerate(self.names) if name in related and at not in places
        ]

    def reference_for(self, frame: pd.DataFrame) -> pd.DataFrame:
        if self.reference is None:
            return frame
        places = locate(list(map(str, frame.columns)), list(map(str, self.reference.columns)))
        return self.reference.iloc[:, places].set_axis(frame.columns, axis=1)

    def sample(self, y: np.ndarray, width: int) -> np.ndarray:
        rows = np.flatnonzero(y >= 0)
        if not len(rows):
            raise DataError("No row has a label.")
        if len(rows) < len(y):
            self.notes.append(f"Rows without a label were left out: {len(y) - len(rows):,}.")
        most = min(MOST_CELLS // width, self.most_rows or len(rows))
        kept = np.sort(rows[sample_by_class(y[rows], most)])
        if len(kept) < len(rows):
            self.notes.append(f"Used a seeded sample of {len(kept):,} of the {len(rows):,} rows.")
        return kept


@dataclass(frozen=True, eq=False)
class AuditedModel:
    kind: str
    classifier: Any  # what is attacked and proved
    decide: Callable[[np.ndarray], np.ndarray]  # cells to class numbers, by the model itself
    columns: Columns  # the model's, then those that only relations use
    places: list[int]  # of those columns in the user's table
    rows: np.ndarray  # the positions there of the rows that are audited
    cells: np.ndarray
    blank: np.ndarray  # the cells of empty numbers
    y: np.ndarray
    labels: list[str]
    blanks: np.ndarray  # what each feature's blank number reads as
    blankable: np.ndarray  # whether the model takes a blank there


def of_export(export: Export, data: Data) -> AuditedModel:
    own = export.encoder.features
    places = data.with_related(locate(export.names, data.names))
    frame, others = export.read(data.frame), data.frame.iloc[:, places[len(own) :]]
    extra = Encoder.fit(data.reference_for(others), numeric=data.numeric).features
    encoder = Encoder([*own, *extra])
    frame = pd.concat([frame, others.reset_index(drop=True)], axis=1)
    labels, y = class_numbers(
        export.labels, data.labels, np.zeros((0, len(export.labels))), data.classes, data.notes
    )
    width, scores = len(export.encoder.feature_of_column), scorer(export.form)
    rows = data.sample(y, len(encoder.feature_of_column))
    classifier = widened(restore(export.form, CPU), width, len(encoder.feature_of_column) - width)
    given = data.frame.iloc[:, places]
    return AuditedModel(
        "Robusta's export",
        classifier,
        lambda cells: scores(cells[:, :width]).argmax(1),
        Columns.spelt_as(encoder.features, given),
        places,
        rows,
        encoder.cells(frame.iloc[rows]),
        np.isnan(encoder.cells(frame.iloc[rows], fill=False)),
        y[rows],
        labels,
        np.array([feature.center for feature in encoder.features]),
        np.ones(len(places), bool),
    )


def of_model(model: Model, data: Data) -> AuditedModel:
    data.notes.extend(model.notes)
    used = len(places := model_columns(model, data.names, data.notes))
    frame = data.frame.iloc[:, (places := data.with_related(places))]
    known = model.levels(frame.iloc[:, :used])
    columns = Columns.of(frame, data.reference_for(frame), known, data.categorical, data.numeric)

    def given(read: Callable[[Any], Any], rows: pd.DataFrame) -> Any:
        rows = rows.iloc[:, :used]
        with warnings.catch_warnings(action="ignore"):  # of unseen levels, on every call
            return read(rows.to_numpy() if data.as_array else rows)

    try:
        scores, decided = given(model.run, frame)
    except RobustaError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:300]
        raise DataError(f"The model cannot score these rows: {reason}") from error
    if np.isnan(scores).any():
        raise DataError("The model scores some of these rows as NaN. Fill or drop their blanks.")
    labels, y = class_numbers(
        model.classes, data.labels, _decisive(scores, decided), data.classes, data.notes
    )
    rows = data.sample(y, int(columns.starts[-1]))
    values, scores, decided, insides = (
        columns.values(frame.iloc[rows]),
        scores[rows],
        decided[rows],
        model.insides,
    )
    seen = insides.inputs if isinstance(insides, Trees) else lambda rows: model.run(rows)[0]

    def taken(rows: pd.DataFrame) -> np.ndarray:
        if np.isnan(given(model.run, rows)[0]).any():
            raise ValueError
        return given(seen, rows)

    columns, blankable = columns.probed(values[:PROBING_ROWS], taken, used)

    def on_values(read: Callable[[Any], Any]) -> Callable[[np.ndarray], Any]:
        return lambda values: given(read, columns.frame(values))

    def original(cells: np.ndarray) -> np.ndarray:
        if not len(cells):
            return scores[:0]
        return _decisive(*on_values(model.run)(columns.values_of(cells)))

    cells, probe = columns.cells(values), ColumnProbe(columns, values[0], blankable)
    blank, blanks = np.isnan(cells), np.full(len(places), np.nan)
    classifier: Any = Opaque(original)
    if isinstance(insides, Trees) and (
        forest := forest_of(insides, on_values(insides.inputs), probe)
    ):
        if not insides.knows_base:
            forest = replace(forest, base=scores[0] - forest.scores(cells[:1])[0])
        sums = forest.scores(cells)
        _check_reading(
            np.isclose(insides.link(sums), scores, TOLERANCE, TOLERANCE).all(1), sums, decided
        )
        classifier = ForeignForest(forest, original=classifier)
    elif isinstance(insides, Linear) and (found := linear_of(on_values(insides.margins), probe)):
        classifier, blanks = found
        cells = np.where(blank, blanks[columns.encoder.feature_of_column], cells)
        sums, theirs = (
            classifier(torch.from_numpy(cells)).numpy(),
            on_values(insides.margins)(values),
        )
        _check_reading(np.isclose(sums, theirs, TOLERANCE, TOLERANCE).all(1), sums, decided)
    return AuditedModel(
        model.kind,
        classifier,
        lambda cells: original(cells).argmax(1),
        columns,
        places,
        rows,
        cells,
        blank,
        y[rows],
        labels,
        blanks,
        blankable,
    )


def _decisive(scores: np.ndarray, decided: np.ndarray) -> np.ndarray:
    """Make the greatest score that of the class decided, as by a threshold of the model's own."""
    scores = np.nan_to_num(scores, posinf=1e30, neginf=-1e30)
    rows = np.flatnonzero(scores.argmax(1) != decided)
    scores[rows, decided[rows]] = 1 + 2 * abs(scores[rows]).max(1)
    return scores


def _check_reading(alike: np.ndarray, sums: np.ndarray, decided: np.ndarray) -> None:
    alike = alike & (sums.max(1) - sums[np.arange(len(sums)), decided] <= TOLERANCE)
    if not alike.all():
        raise DataError(
            f"We read this model differently from its own library, on {(~alike).sum():,} of "
            f"{len(alike):,} rows, so nothing proved of it would hold. To attack it without a "
            "proof, pass a function that scores rows to robusta_cli.audit()."
        )
