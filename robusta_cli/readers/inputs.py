"""From all that `audit` is given to a `Model`, a `Table` and a `Threat`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, Field

from robusta_cli.errors import DataError, RobustaError
from robusta_cli.export.export import Export
from robusta_cli.export.network import SavedNetwork
from robusta_cli.readers.any_model import model_of
from robusta_cli.readers.library import Insides, Layers, Levels, LibraryModel, Unreadable
from robusta_cli.readers.matching import class_numbers, model_columns, open_categories, probe_blanks
from robusta_cli.readers.model import Model, shifted
from robusta_cli.readers.operating_point import (
    AskedPoint,
    OperatingPoint,
    deciding_margin,
    own_point,
)
from robusta_cli.readers.real import RealModel, decisive, hand_over, trying_to_read
from robusta_cli.readers.rows import Rows, names_of, rows_in_file, rows_in_memory
from robusta_cli.readers.translation import MOST_WIDTH
from robusta_cli.readers.xgboost_models import doubt_about_missing
from robusta_cli.settings.base import Count, split_list
from robusta_cli.tables.later_files import with_natives
from robusta_cli.tables.read.cells import PLAIN_NUMBER
from robusta_cli.tables.read.inputs import as_frame, as_table, is_file
from robusta_cli.tables.read.names import Names, quoted
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.schema import Schema, locate
from robusta_cli.tables.splits import sample_by_class
from robusta_cli.tables.table import Table
from robusta_cli.threats.scope import Scope
from robusta_cli.threats.spec import ThreatSpec
from robusta_cli.threats.threat import Threat, resolve_threat, spec_of

MOST_CELLS = 20_000_000


class Asked(AskedPoint):
    """What the user says about the model and its rows. `audit` explains each."""

    train: Any = None
    classes: Annotated[tuple[Any, ...], BeforeValidator(partial(split_list, brackets=False))] = ()
    missing: Any = None  # the number that the model takes for a blank, which may be NaN
    first_index: Annotated[int, Field(ge=0, le=1)] | None = None
    rows: Count | None = None


def read_inputs(
    model: Any, X: Any, y: Any, threat: Any, eps: float | None, asked: Asked, options: TableOptions
) -> tuple[Model, Table, Threat]:
    """The table has the model's features, and then those that only the threat's rules use.

    Without `threat`, an export meets the threat that it was made for.
    """
    spec, eps = spec_of(threat, eps)
    source, rows = _open(model, X, y, asked, options)
    if isinstance(source, Export) and source.threat and spec is None:
        stored = _with_eps(Threat.from_json(source.threat, source.missing_numbers), eps)
        return *_export_on_rows(source, stored.schema, rows, asked, ()), stored

    spec = spec or ThreatSpec()
    attackers = spec.attackers or ()
    rows = replace(rows, numeric=[*rows.numeric, *spec.derived])
    frame = rows.given.frame
    names = names_of(frame)
    if isinstance(source, Export):
        places = locate(source.names, names)
        model, table = _export_on_rows(source, source.schema, rows, asked, attackers)
        blankable = np.ones(len(places), bool)
        codes = source.missing_numbers
    else:
        rows.given.notes.extend(source.notes)
        codes = rows.given.notation.missing_codes
        places = model_columns(source, names, rows.given.notes)
        model, table, blankable = _library_on_rows(
            source, frame.iloc[:, places], rows, asked, attackers
        )

    related = set(map(Names(names).get, spec.related))
    others = sorted(set(range(len(names))).difference(places))
    tied = frame.iloc[:, [place for place in others if names[place] in related]]
    tied_schema = rows.schema_of(tied, {})
    table = replace(
        table,
        schema=Schema(table.schema.features + tied_schema.features),
        values=np.hstack([table.values, tied_schema.values(tied.iloc[table.positions])]),
    )
    ignored = [names[place] for place in others if names[place] not in related]
    ignored += rows.dropped
    scope = Scope(table.schema.features, table.labels, ignored, whole=False, codes=codes)
    blankable = np.pad(blankable, (0, tied.shape[1]), constant_values=True)
    return model, table, resolve_threat(spec, scope, eps).taking_blanks(blankable)


def _with_eps(threat: Threat, eps: float | None) -> Threat:
    """Return an export's threat with another `eps`, which under deletion counts the columns."""
    if eps is None:
        return threat
    spec: ThreatSpec | None = threat.spec
    given = threat.spec.model_fields_set
    if threat.eps == 0 and given == {"flips", "deletions"} and not threat.spec.flips:
        spec, eps = spec_of("deletion", eps)
    return resolve_threat(spec or threat.spec, threat.scope, eps)


def _open(
    model: Any, X: Any, y: Any, asked: Asked, options: TableOptions
) -> tuple[LibraryModel | Export, Rows]:
    """Return the model as its reader gives it, and all of its rows."""
    missing = asked.missing
    if is_file(X) and options.target is None and y is not None:
        X = as_table(X, options).frame()
    source = model_of(model, 0 if is_file(X) else as_frame(X).shape[1])

    if is_file(X):
        numbers = [
            mark for mark in options.missing if PLAIN_NUMBER.fullmatch(mark) or mark == "nan"
        ]
        if isinstance(source, LibraryModel) and source.with_missing and len(numbers) == 1:
            missing = float(numbers[0])
            if missing == 0:  # which stays a number in the rows, since an attacker can move from it
                marks = tuple(mark for mark in options.missing if mark not in numbers)
                options = options.model_copy(update={"missing": marks})
        rows = rows_in_file(Path(X).expanduser(), asked.train, source, asked.first_index, options)
    else:
        names = source.names or ()
        if hasattr(model, "export_"):  # it takes all the columns that it was fitted on
            names = getattr(model, "feature_names_in_", ())
        rows = rows_in_memory(X, y, asked.train, names, options)
    if options.blank_class is not None:
        rows = replace(rows, labels=rows.labels.astype(object).fillna(options.blank_class))
    return source, replace(rows, missing=missing)


def _sample(y: np.ndarray, width: int, asked: Asked, notes: list[str]) -> np.ndarray:
    """Return the positions of the rows to audit, when each takes up `width` cells."""
    labelled = np.flatnonzero(y >= 0)
    if not len(labelled):
        raise DataError("No row has a label.")
    if len(labelled) < len(y):
        notes.append(f"Rows without a label were left out: {len(y) - len(labelled):,}.")
    most = min(MOST_CELLS // width, asked.rows or len(labelled))
    kept = np.sort(labelled[sample_by_class(y[labelled], most)])
    if len(kept) < len(labelled):
        notes.append(f"Used a seeded sample of {len(kept):,} of the {len(labelled):,} rows.")
    return kept


def _width(schema: Schema, is_network: bool) -> int:
    """Return how many cells a row takes up. Only a network has one for each level."""
    return sum(feature.width if is_network else 1 for feature in schema.features)


def model_of_export(export: Export) -> Model:
    """Return an export at its own operating point. That is inside its scores, as their tie."""
    is_binary = len(export.labels) == 2
    positive = 1 if is_binary else None
    if export.positive is not None:
        positive = export.labels.index(export.positive)
    threshold = export.thresholds[positive or 0] if is_binary else None
    source: Any = "default" if threshold == 0.5 else "model"
    return Model(
        "Robusta's export",
        OperatingPoint(positive, threshold, source, named=export.positive is not None),
        predict=lambda values: export.scores(values).argmax(1),
        scores=export.scores,
        probabilities=lambda values: export.calibration(export.scores(values)),
        structure=export.structure,
    )


def _export_on_rows(
    export: Export, schema: Schema, rows: Rows, asked: Asked, attackers: Sequence[str]
) -> tuple[Model, Table]:
    """`schema` has the export's features, and perhaps those of its stored threat after them."""
    frame = rows.given.frame
    notes = rows.given.notes
    schema = with_natives(schema, frame.iloc[:, locate(schema.names, names_of(frame))])
    no_scores = np.zeros((0, len(export.labels)))
    labels, y = class_numbers(export.labels, asked.classes, rows.labels, no_scores, notes)
    kept = _sample(y, _width(schema, isinstance(export.structure, SavedNetwork)), asked, notes)
    table = Table(schema, export.read(frame, schema)[kept], y[kept], labels, rows.given, kept)
    model = model_of_export(export)
    point = asked.point(
        model.point,
        labels,
        attackers,
        table.y,
        lambda: export.calibration(export.scores(table.values)),
    )
    if point.imposed:
        model = _export_at(export, model, point)
    return replace(model, point=point), table


def _export_at(export: Export, model: Model, point: OperatingPoint) -> Model:
    """Return the export's model, deciding at another threshold than its own."""

    def decide(scores: np.ndarray) -> np.ndarray:
        return point.decide(export.calibration(scores))

    def decisive_scores(values: np.ndarray) -> np.ndarray:
        scores = export.scores(values)
        return decisive(scores, decide(scores))

    model = replace(
        model, predict=lambda values: decide(export.scores(values)), scores=decisive_scores
    )
    if len(export.labels) > 2:
        reason = "An export of many classes is proved only at its own threshold."
        return replace(model, structure=None, unread=reason)
    shift = np.array([0, -deciding_margin(decide)])
    return replace(model, structure=shifted(export.structure, shift))


def _library_on_rows(
    source: LibraryModel, frame: pd.DataFrame, rows: Rows, asked: Asked, attackers: Sequence[str]
) -> tuple[Model, Table, np.ndarray]:
    """Return the model, a table of its columns `frame`, and which of them it takes a blank in."""
    notes = rows.given.notes
    ask = partial(hand_over, rows.container)
    source, assumed_missing = _with_missing(source, rows)
    known, scores, decided = _first_answers(source, ask, frame)
    labels, y = class_numbers(source.classes, asked.classes, rows.labels, scores, notes)
    insides = None
    try:
        with trying_to_read():
            insides = ask(source.insides, frame.iloc[:1])
    except Unreadable as reason:
        unread = str(reason)

    schema = rows.schema_of(frame, known)
    is_network = isinstance(insides, Layers)
    if is_network:
        _check_width(schema)
    kept = _sample(y, _width(schema, is_network), asked, notes)
    tell = partial(ask, partial(_tell, source, insides))
    schema, blankable = probe_blanks(schema, frame, known, tell)
    table = Table(schema, schema.values(frame.iloc[kept]), y[kept], labels, rows.given, kept)
    scores = scores[kept]
    decided = decided[kept]

    ask_of_table = partial(ask, frame=frame.iloc[kept])
    doubt = None
    if assumed_missing is not None and insides:
        doubt = ask_of_table(partial(doubt_about_missing, source, assumed_missing, table.y))
    source, own = own_point(source, scores, decided, ask_of_table)
    probabilities = source.probabilities and partial(ask_of_table, source.probabilities)
    point = asked.point(own, labels, attackers, table.y, probabilities)
    if point.imposed:
        source = point.imposed_on(source)
        decided = ask_of_table(source.decide)

    real = RealModel(source, point, schema, rows.container, len(labels))
    real.remember(table.values, decided)
    if insides:
        try:
            model = real.read(insides, blankable, table.values, scores, decided)
            return replace(model, doubt=doubt), table, blankable
        except Unreadable as reason:
            unread = str(reason)
    # The rows are written anew from their values here, which must make no difference.
    changed = (real.ask(source.decide, table.values) != decided).sum()
    if changed:
        doubt = f"Asked again, the model changed its answer on {changed:,} of the rows."
    unnamed = open_categories(schema, known) if rows.reference is None else frozenset()
    return replace(real.opaque(), unread=unread, doubt=doubt, unnamed=unnamed), table, blankable


def _with_missing(source: LibraryModel, rows: Rows) -> tuple[LibraryModel, float | None]:
    """Return the model, told what it takes for a blank; and that number, if we had to assume it."""
    notes = rows.given.notes
    if not source.with_missing:
        if rows.missing is not None:
            notes.append("missing= was not used: this model says what it takes for a blank.")
        return source, None
    if rows.missing is not None:
        return source.with_missing(rows.missing), None
    if rows.libsvm:
        notes.append("As XGBoost reads LIBSVM, an absent entry is a blank; missing=nan makes it 0.")
        return source.with_missing(0), 0
    return source, np.nan


def _first_answers(
    source: LibraryModel, ask: Callable, frame: pd.DataFrame
) -> tuple[Levels, np.ndarray, np.ndarray]:
    """Return the model's levels, scores and decisions, or say why it cannot take the rows."""
    known = {}
    try:
        known = ask(source.levels, frame)
        scores, decided = ask(source.answers, frame)
    except RobustaError:
        raise
    except Exception as error:
        for place, (name, column) in enumerate(frame.items()):
            if place not in known:
                _refuse_odd_number(str(name), column)
        reason = str(error).strip().partition("\n")[0][:300]
        raise DataError(f"The model cannot score these rows: {reason}") from error
    if np.isnan(scores).any():
        raise DataError("The model scores some of these rows as NaN. Fill or drop their blanks.")
    return known, scores, decided


def _refuse_odd_number(name: str, column: pd.Series) -> None:
    """Name a word or an infinity in a column of numbers, as the likely cause of a refusal."""
    numbers = pd.to_numeric(column.astype(object), errors="coerce").astype(float)
    odd = column.notna() & ~np.isfinite(numbers)
    if 0 < odd.sum() < column.count() / 2:
        row = odd.argmax()
        raise DataError(
            f"Column {quoted(name)}, data row {row + 1}: the model cannot take "
            f"{quoted(str(column.iloc[row]))} for a number. Mend it, or list it in missing=."
        )


def _tell(source: LibraryModel, insides: Insides | None, rows: Any) -> np.ndarray | None:
    """Return the model's inputs if we know them, or else its scores; None if it refuses rows."""
    try:
        scores, _ = source.answers(rows)
        if np.isnan(scores).any():
            return None
        return insides.inputs(rows) if insides else scores
    except Exception:  # each library refuses in its own way
        return None


def _check_width(schema: Schema) -> None:
    if _width(schema, is_network=True) > MOST_WIDTH:
        widest = max(schema.features, key=lambda feature: feature.width)
        raise DataError(
            f"With one for each level there are over {MOST_WIDTH:,} columns, which is the "
            f"limit. The widest is {quoted(widest.name)}, with {widest.width:,}."
        )
