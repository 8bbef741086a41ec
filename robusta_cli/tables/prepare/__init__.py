"""From a file or a frame to a labelled table, split into rows to train and to test on."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from robusta_cli.errors import DataError
from robusta_cli.tables.later_files import (
    LaterReader,
    Source,
    rows_as_typed,
    source_of,
    with_natives,
)
from robusta_cli.tables.prepare.columns import (
    DATES,
    SPLITS_BY_TIME,
    Roles,
    as_arrays,
    choose_features,
    date_like,
    find_leaks,
    find_roles,
    id_like,
    with_tick_boxes,
)
from robusta_cli.tables.prepare.labels import read_labels
from robusta_cli.tables.prepare.splitting import Split, date_column, read_times, split_rows
from robusta_cli.tables.read.cells import factorize
from robusta_cli.tables.read.inputs import as_table
from robusta_cli.tables.read.names import Names, listing, quoted
from robusta_cli.tables.read.options import AUTO, TableOptions
from robusta_cli.tables.read.raw import Request
from robusta_cli.tables.schema import LEAST_LEVEL_ROWS, MAX_LEVELS, Positions, Schema, is_numeric
from robusta_cli.tables.table import Given, Table


@dataclass(frozen=True, eq=False)
class PreparedTable:
    table: Table  # the usable rows and features; a test file's rows last
    rows: int  # in the file, usable or not
    names: Names  # of all its columns
    target: str
    classes: dict[str, int]  # every label in the file, in use or not
    train: np.ndarray
    test: np.ndarray
    parts: list[np.ndarray]  # fit, validation and holdout, as positions within `train`
    ignored: dict[str, str]  # why each of the other columns was set aside
    keep: list[int]
    notes: list[str]
    warnings: list[str]  # the first of the notes, which bear on whether to trust the figures
    source_rows: np.ndarray  # for each row, its position from 0 in its own file or frame

    @property
    def reading(self) -> dict[str, Any]:
        """How the table was read, as JSON, for reading later rows alike."""
        return self.table.given.notation.to_json()

    def narrowed(self) -> "PreparedTable":
        """Return the table for a network or a linear model: see `Schema.narrowed`."""
        table = self.table
        crowded = [feature.name for feature in table.schema.features if feature.width > MAX_LEVELS]
        if not crowded:
            return self
        schema = table.schema.narrowed()
        note = f"Only the {MAX_LEVELS} commonest levels are told apart in {listing(crowded)}."
        table = replace(table, schema=schema, values=schema.values(table.given.frame))
        return replace(self, table=table, notes=[*self.notes, note])


def prepare(given: Any, options: TableOptions, seed: int = 0, groups: Any = None) -> PreparedTable:
    """Take a file or a frame, set useless columns aside, split the rows, and fit the schema.

    `groups` has a value for each row, and stands in for a `group=` column.
    """
    read = as_table(given, options)
    columns = read.columns
    notes = read.notes
    source_rows = read.source_rows
    rows = len(source_rows)
    names = read.names.names
    roles = find_roles(read, options)
    ignored = choose_features(columns, roles, read.index)
    warnings: list[str] = []
    if options.time == AUTO:
        dated = {name: columns[name] for name in names if ignored.get(name) == DATES}
        roles = replace(roles, time=date_column(dated, options.dates, warnings))
    if roles.time:
        ignored[roles.time] = SPLITS_BY_TIME
    features = [name for name in names if name not in ignored and name != roles.target]
    positions = None if read.notation.had_header else _positions(names, roles)
    sources = [source_of(given, Request(options))]

    if options.test:
        needed = [*features, roles.target, *filter(None, [roles.group])]
        as_text = {name for name in needed if not is_numeric(columns[name])}
        reader = LaterReader(needed, as_text, read.notation, positions, options.for_test_file())
        test, test_notes = reader.read_whole(options.test)
        notes += [f"Test file: {note}" for note in test_notes]
        source_rows = np.append(source_rows, test.index)
        sources.append(partial(rows_as_typed, options.test, reader.request(streaming=True)))
        for name, column in test.items():
            columns[name] = pd.concat([columns[name], column], ignore_index=True)

    declared = roles.target in roles.categorical
    labels = read_labels(roles.target, columns[roles.target], rows, declared, options.blank_class)
    usable = np.flatnonzero(labels.y >= 0)
    y = labels.y[usable]
    source_rows = source_rows[usable]
    in_test_file = usable >= rows

    times = first_test_row = None
    if roles.group:
        groups = _group_numbers(columns[roles.group].reindex(usable))
    elif groups is not None:
        groups = _group_numbers(pd.Series(np.asarray(groups)[read.source_rows]).reindex(usable))
    if roles.time:
        dates = columns[roles.time].iloc[usable[~in_test_file]]
        times = read_times(roles.time, dates, options.dates)
        if not options.test:
            notes.append(f"The test rows are the latest by {quoted(roles.time)}; see time=.")
    if options.test:
        if not in_test_file.any():
            raise DataError(
                f"{options.test}: No row has one of the labels {listing(labels.in_use)}."
            )
        first_test_row = int(in_test_file.argmax())
    columns = {name: columns[name] for name in features}
    arrays = as_arrays(columns, usable)
    split = split_rows(arrays.values(), y, seed, groups, times, first_test_row)

    # A copy gathers the numbers in one block, without which pandas crawls on wide tables.
    frame = pd.DataFrame(columns, copy=len(features) > rows)
    if len(usable) < len(frame):
        frame = frame.iloc[usable]
    frame.index = pd.Index(source_rows)
    schema = Schema.fit(frame, split.train, roles.categorical, roles.numeric)
    schema = with_tick_boxes(schema, roles.numeric)
    schema = with_natives(replace(schema, positions=positions), frame)
    notes += labels.notes + split.notes + _feature_notes(schema, roles)
    warnings += labels.warnings + _class_notes(split, y, labels.in_use)
    if leaks := find_leaks(arrays, y, split.train):
        warnings.append(
            f"{listing(leaks)} alone gives the label away. If it is unknown when predicting, "
            "list it in drop=."
        )
    as_typed = partial(_as_typed, sources, in_test_file, source_rows)
    origin = Given(frame, as_typed, read.notation)
    return PreparedTable(
        table=Table(schema, schema.values(frame), y, labels.in_use, origin, np.arange(len(y))),
        rows=rows,
        names=read.names,
        target=roles.target,
        classes=labels.classes,
        train=split.train,
        test=split.test,
        parts=split.parts,
        ignored={name: ignored[name] for name in names if name in ignored},
        keep=[features.index(name) for name in roles.keep],
        notes=warnings + notes,
        warnings=warnings,
        source_rows=source_rows,
    )


def _positions(names: list[str], roles: Roles) -> Positions:
    position = {name: number for number, name in enumerate(names, 1)}
    dropped = tuple(position[name] for name in roles.drop)
    return Positions(len(names), position[roles.target], dropped)


def _as_typed(
    sources: list[Source], in_test_file: np.ndarray, source_rows: np.ndarray, rows: np.ndarray
) -> pd.DataFrame:
    """Return some rows as they were given, read anew from the table and from its test file."""
    rows = np.asarray(rows, np.int64)
    parts = []
    for number, source in enumerate(sources):
        places = np.flatnonzero(in_test_file[rows] == number)
        if len(places) or not len(rows):  # no rows still have their columns
            parts.append(source(source_rows[rows[places]]).set_axis(places))
    return pd.concat(parts).sort_index().set_axis(source_rows[rows])


def _group_numbers(column: pd.Series) -> np.ndarray:
    """Number the groups. A row without one is a group of its own."""
    codes, levels = factorize(column)
    codes[codes < 0] = len(levels) + np.arange((codes < 0).sum())
    return codes


def _class_notes(split: Split, y: np.ndarray, labels: list[str]) -> list[str]:
    fit = split.train[split.parts[0]]
    if len(np.unique(y[fit])) < 2:
        raise DataError(
            f"The rows to fit on are all {quoted(labels[y[fit[0]]])}. "
            "The class follows time= or group= too closely to split by them. time=null splits "
            "at random."
        )
    notes = []
    for rows, part in ((fit, "to fit on"), (split.test, "to test on")):
        absent = [label for number, label in enumerate(labels) if number not in y[rows]]
        if absent:
            notes.append(f"The split leaves no rows {part} for the classes {listing(absent)}.")
    return notes


def _feature_notes(schema: Schema, roles: Roles) -> list[str]:
    merged = [
        feature.name
        for feature in schema.features
        if any(len(ways) > 1 for ways in feature.spellings)
    ]
    pooled = [feature.name for feature in schema.features if feature.pooled]
    findings = {
        "Levels that differ in case or spacing are one in {}, unless in categorical=.": merged,
        "{} may hold codes, not quantities. See group=, categorical= and drop=.": [
            name for name in id_like(schema) if name not in roles.numeric
        ],
        "{} may hold dates as a spreadsheet counts them. See time= and drop=.": date_like(schema),
        f"Levels with under {LEAST_LEVEL_ROWS} training rows count as blanks in {{}}.": pooled,
    }
    return [sentence.format(listing(names)) for sentence, names in findings.items() if names]
