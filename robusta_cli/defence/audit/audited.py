"""What is audited: a model as a classifier of cells, and the labelled rows to attack."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from robusta_cli.classifiers.trainers import restore
from robusta_cli.classifiers.widened import widened
from robusta_cli.defence.audit.columns import Columns
from robusta_cli.defence.audit.data import Data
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
from robusta_cli.runtime.encoder import Encoder, Feature, locate
from robusta_cli.runtime.export import Export
from robusta_cli.runtime.forms import scorer
from robusta_cli.runtime.later_files import read_rows

PROBING_ROWS = 64
TOLERANCE = 1e-4  # of a score, between our reading and the library: float32 sums differ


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
    positive: int | None = None  # the class that raises an alarm

    def on(self, rows: np.ndarray) -> "AuditedModel":
        """Keep only these of the audited rows."""
        per_row = ("rows", "cells", "blank", "y")
        return replace(self, **{name: getattr(self, name)[rows] for name in per_row})


def of_export(export: Export, data: Data, tied: Sequence[Feature] | None = None) -> AuditedModel:
    """`tied` are the further features of its stored threat, if that is the one to audit under."""
    own = export.encoder.features
    if tied is None:
        others = data.frame.iloc[:, data.with_related(locate(export.names, data.names))[len(own) :]]
        tied = Encoder.fit(data.reference_for(others), numeric=data.numeric).features
    encoder = Encoder([*own, *tied])
    places = locate([feature.name for feature in encoder.features], data.names)
    frame = read_rows(encoder, data.frame, export.reading)
    labels, y = class_numbers(
        export.labels, data.labels, np.zeros((0, len(export.labels))), data.classes, data.notes
    )
    width, scores = len(export.encoder.feature_of_column), scorer(export.form)
    rows = data.sample(y, len(encoder.feature_of_column))
    classifier = widened(restore(export.form, CPU), width, len(encoder.feature_of_column) - width)
    given, cells = data.frame.iloc[:, places], encoder.cells(frame.iloc[rows], fill=False)
    blank, medians = np.isnan(cells), np.array([feature.center for feature in encoder.features])
    return AuditedModel(
        "Robusta's export",
        classifier,
        lambda cells: scores(cells[:, :width]).argmax(1),
        Columns.spelt_as(encoder.features, given),
        places,
        rows,
        np.where(blank, medians[encoder.feature_of_column], cells),
        blank,
        y[rows],
        labels,
        medians,
        np.ones(len(places), bool),
        None if export.positive is None else export.labels.index(export.positive),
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
