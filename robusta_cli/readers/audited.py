"""What is audited: a model as a classifier of cells, and the labelled rows to attack."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch

from robusta_cli.classifiers.trainers import restore
from robusta_cli.classifiers.widened import widened
from robusta_cli.errors import DataError, RobustaError
from robusta_cli.export.export import Export
from robusta_cli.export.forms import scorer
from robusta_cli.problem import CPU
from robusta_cli.readers.columns import Columns
from robusta_cli.readers.data import Data
from robusta_cli.readers.foreign import WIDEST_MARGIN, Opaque, Reading, reading_of
from robusta_cli.readers.insides import Unreadable, trying_to_read
from robusta_cli.readers.matching import class_numbers, model_columns
from robusta_cli.readers.missing import doubt_about_missing
from robusta_cli.readers.library import Levels, Model
from robusta_cli.readers.operating_point import (
    OperatingPoint,
    cut_of,
    own_point,
    point_of_export,
)
from robusta_cli.readers.real import Handover, RealModel, decisive
from robusta_cli.tables.later_files import read_rows
from robusta_cli.tables.schema import Feature, Schema, locate

OfCells = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class AuditedModel:
    kind: str
    classifier: Any  # what is attacked and proved
    decide: OfCells  # cells to class numbers, by the model itself
    columns: Columns  # the model's, then those that only relations use
    places: list[int]  # of those columns in the user's table
    rows: np.ndarray  # the positions there of the rows that are audited
    cells: np.ndarray
    blank: np.ndarray  # the cells of empty numbers
    y: np.ndarray
    labels: list[str]
    blanks: np.ndarray  # what each feature's blank number reads as
    blankable: np.ndarray  # whether the model takes a blank there
    point: OperatingPoint
    probabilities: OfCells | None  # by the model itself
    reading: Reading | None = None  # of another library's model
    unread: str | None = None  # why it could not be read, and what would make it readable
    doubt: str | None = None  # why no proof may be reported
    unnamed: frozenset[int] = frozenset()  # categories that may have levels which we do not know

    @property
    def positive(self) -> int | None:
        """The class that raises an alarm."""
        return self.point.positive if self.point.named else None

    def score(self, cells: np.ndarray, classes: np.ndarray | int) -> np.ndarray:
        """Return each row's probability of its class, or without those that class's lead."""
        rows = np.arange(len(cells))
        if self.probabilities:
            return self.probabilities(cells)[rows, classes].astype(np.float64)
        x, reading = torch.from_numpy(cells), self.reading
        scores = (reading.classifier.read(x)[0] if reading else self.classifier(x)).numpy().copy()
        own, scores[rows, classes] = scores[rows, classes], -np.inf
        return own - scores.max(1)

    def on(self, rows: np.ndarray) -> "AuditedModel":
        """Keep only these of the audited rows."""
        per_row = ("rows", "cells", "blank", "y")
        return replace(self, **{name: getattr(self, name)[rows] for name in per_row})


def of_export(export: Export, data: Data, tied: Sequence[Feature] | None = None) -> AuditedModel:
    """`tied` are the further features of its stored threat, if that is the one to audit under."""
    own = export.encoder.features
    if tied is None:
        others = data.frame.iloc[:, data.with_related(locate(export.names, data.names))[len(own) :]]
        tied = Schema.fit(data.reference_for(others), numeric=data.numeric).features
    encoder = Schema([*own, *tied])
    places = locate([feature.name for feature in encoder.features], data.names)
    frame = read_rows(encoder, data.frame, export.reading)
    labels, y = class_numbers(
        export.labels, data.labels, np.zeros((0, len(export.labels))), data.classes, data.notes
    )
    width, scores = len(export.encoder.feature_of_column), scorer(export.form)
    rows = data.sample(y, len(encoder.feature_of_column))
    classifier: Any = widened(
        restore(export.form, CPU), width, len(encoder.feature_of_column) - width
    )
    given, cells = data.frame.iloc[:, places], encoder.cells(frame.iloc[rows], fill=False)
    blank, medians = np.isnan(cells), np.array([feature.center for feature in encoder.features])
    cells, unread = np.where(blank, medians[encoder.feature_of_column], cells), None

    def probabilities(cells: np.ndarray) -> np.ndarray:
        return export.calibration(scores(cells[:, :width]))

    def decide(cells: np.ndarray) -> np.ndarray:
        return (
            point.decide(probabilities(cells))
            if point.imposed
            else scores(cells[:, :width]).argmax(1)
        )

    point = data.asked.point(
        point_of_export(export), labels, y[rows], partial(probabilities, cells)
    )
    if point.imposed and len(labels) == 2:
        cut = cut_of(lambda sums: point.decide(export.calibration(sums)), WIDEST_MARGIN)
        classifier = classifier.shifted(torch.tensor([0, -cut], dtype=torch.float64))
    elif point.imposed:
        classifier = Opaque(lambda cells: decisive(scores(cells[:, :width]), decide(cells)))
        unread = "An export of many classes is proved only at its own threshold."
    return AuditedModel(
        "Robusta's export",
        classifier,
        decide,
        Columns.spelt_as(encoder.features, given),
        places,
        rows,
        cells,
        blank,
        y[rows],
        labels,
        medians,
        np.ones(len(places), bool),
        point,
        probabilities,
        unread=unread,
    )


def of_model(model: Model, data: Data) -> AuditedModel:
    data.notes.extend(model.notes)
    used = len(places := model_columns(model, data.names, data.notes))
    frame = data.frame.iloc[:, (places := data.with_related(places))]
    handover, missing = Handover(used, data.container), data.missing
    if model.with_missing and missing is None and data.libsvm:
        data.notes.append(
            "As XGBoost reads LIBSVM, an absent entry is a blank; missing=nan makes it 0."
        )
    elif missing is not None and not model.with_missing:
        data.notes.append("missing= was not used: this model says what it takes for a blank.")
    assumed = missing if missing is not None else 0 if data.libsvm else np.nan
    model = model.with_missing(assumed) if model.with_missing else model
    try:
        known = handover(model.levels, frame)
        scores, decided = handover(model.answers, frame)
    except RobustaError:
        raise
    except Exception as error:
        reason = str(error).strip().partition("\n")[0][:300]
        raise DataError(f"The model cannot score these rows: {reason}") from error
    if np.isnan(scores).any():
        raise DataError("The model scores some of these rows as NaN. Fill or drop their blanks.")
    labels, y = class_numbers(
        model.classes, data.labels, decisive(scores, decided), data.classes, data.notes
    )
    columns = Columns.of(frame, data.reference_for(frame), known, data.categorical, data.numeric)
    rows = data.sample(y, int(columns.starts[-1]))
    columns, blankable = columns.probed(frame, known, _telling(model, handover, frame), used)
    frame, y, scores, decided = frame.iloc[rows], y[rows], scores[rows], decided[rows]
    doubt = None
    if model.with_missing and missing is None:
        doubt = handover(partial(doubt_about_missing, model, assumed, y), frame)

    model, own = own_point(model, scores, decided, partial(handover, frame=frame))
    point = data.asked.point(
        own, labels, y, model.probabilities and partial(handover, model.probabilities, frame)
    )
    if point.imposed:
        model = point.imposed_on(model)
        decided = handover(model.decide, frame)

    real, values = RealModel(model, columns, handover, len(labels)), columns.values(frame)
    cells, fills = columns.cells(values), np.full(len(places), np.nan)
    blank, reading, unread = np.isnan(cells), None, None
    try:
        reading = reading_of(real, point, values, scores, decided, blankable)
        fills, unnamed = reading.fills, reading.unnamed
    except Unreadable as reason:
        unread, unnamed = str(reason), _unnamed(columns, known, used, data)
        if (differs := real.decide(cells) != decided).any():
            doubt = f"Asked again, the model changed its answer on {differs.sum():,} of the rows."
    cells = np.where(blank, fills[columns.encoder.feature_of_column], cells)
    real.remember(cells, decided)
    return AuditedModel(
        model.kind,
        reading.classifier if reading else Opaque(real.decisive),
        real.decide,
        columns,
        places,
        rows,
        cells,
        blank,
        y,
        labels,
        fills,
        blankable,
        point,
        model.probabilities and real.probabilities,
        reading=reading,
        unread=unread,
        doubt=doubt,
        unnamed=frozenset(unnamed),
    )


def _telling(model: Model, handover: Handover, frame: pd.DataFrame) -> Callable[[Any], np.ndarray]:
    """Return what the model can tell of rows: its inputs if we know them, or else its scores.
    That raises an error for rows which the model refuses."""
    try:
        with trying_to_read():
            inputs = handover(model.insides, frame.iloc[:1]).inputs
    except Unreadable:
        inputs = model.scores

    def tell(rows: Any) -> np.ndarray:
        if np.isnan(model.answers(rows)[0]).any():
            raise ValueError
        return inputs(rows)

    return partial(handover, tell)


def _unnamed(columns: Columns, known: Levels, used: int, data: Data) -> set[int]:
    """Return the categories of which a model that we cannot read may know further levels."""

    def listed(place: int) -> bool:
        flag = set(columns.levels[place]) <= {-1, 0, 1}
        return flag or bool(known[place] if place in known else columns.dtypes[place] == "category")

    places = range(used if data.reference is None else 0)
    return {place for place in places if columns.levels[place] and not listed(place)}
