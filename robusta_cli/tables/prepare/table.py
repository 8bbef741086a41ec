"""From a file or a frame to labelled, split and encodable rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from robusta_cli.errors import DataError
from robusta_cli.tables.later_files import LaterReader, Source, rows_as_typed, source_of
from robusta_cli.tables.prepare.columns import (
    Roles,
    as_arrays,
    choose_features,
    date_like,
    find_leaks,
    find_roles,
    id_like,
)
from robusta_cli.tables.prepare.labels import merge_spellings, read_labels
from robusta_cli.tables.prepare.splitting import Split, read_times, split_rows
from robusta_cli.tables.read.cells import factorize
from robusta_cli.tables.read.inputs import as_table
from robusta_cli.tables.read.names import listing, quoted
from robusta_cli.tables.read.numbers import Notation
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.schema import (
    MAX_LEVELS,
    Positions,
    Schema,
    is_numeric,
)


@dataclass(frozen=True, eq=False)
class PreparedTable:
    rows: int  # in the file, usable or not
    target: str
    classes: dict[str, int]  # every label in the file
    labels: list[str]  # those in use; the index is the class number
    y: np.ndarray
    frame: pd.DataFrame  # usable rows and features, in their own units; a test file's rows last
    train: np.ndarray
    test: np.ndarray
    parts: list[np.ndarray]  # fit, validation and holdout, as positions within `train`
    ignored: dict[str, str]
    keep: list[int]
    notes: list[str]
    warnings: list[str]  # the first of the notes, if they say that many rows were left out
    encoder: Schema
    notation: Notation
    source_rows: np.ndarray  # for each row, its position from 0 in its own file or frame
    sources: dict[int, Source]  # of the table and of a test file, by their first row in `frame`

    @property
    def had_header(self) -> bool:
        return self.notation.had_header

    @property
    def reading(self) -> dict[str, Any]:
        """How the table was read, as JSON, for reading later rows alike."""
        return self.notation.to_json()

    def spell(self, name: str, value: float) -> str:
        return self.notation.spell(name, value)

    def source(self, rows: np.ndarray) -> pd.DataFrame:
        """Return these rows of `frame` as they were given, with all columns, read anew."""
        rows = np.asarray(rows, dtype=np.int64)
        origin = np.searchsorted(list(self.sources), rows, side="right") - 1
        parts = [
            read(self.source_rows[rows[places]]).set_axis(places)
            for number, read in enumerate(self.sources.values())
            if len(places := np.flatnonzero(origin == number)) or not (number or len(rows))
        ]
        return pd.concat(parts).sort_index()


def prepare(given: Any, options: TableOptions, seed: int = 0, groups: Any = None) -> PreparedTable:
    """Take a file or a frame, set useless columns aside, split the rows, and fit the encoder.

    `groups` has a value for each row, and stands in for a `group=` column.
    """
    table, source = as_table(given, options), source_of(given, options)
    group = None if groups is None else pd.Series(np.asarray(groups)[table.source_rows])
    columns, notes, source_rows = table.columns, table.notes, table.source_rows
    names, rows = table.names.names, len(source_rows)
    roles = find_roles(table, options)
    ignored = choose_features(columns, roles, table.index)
    features = [name for name in names if name not in ignored and name != roles.target]
    positions = None
    if not table.notation.had_header:
        place = {name: position for position, name in enumerate(names, 1)}
        positions = Positions(
            len(names), place[roles.target], tuple(map(place.__getitem__, roles.drop))
        )

    if options.test:
        needed = [*features, roles.target, *filter(None, [roles.group])]
        as_text = {name for name in needed if not is_numeric(columns[name])}
        reader = LaterReader(needed, as_text, table.notation, positions, options.for_test_file())
        test, test_notes = reader.read_whole(options.test)
        notes += [f"Test file: {note}" for note in test_notes]
        source_rows = np.r_[source_rows, test.index]
        for name, column in test.items():
            columns[name] = pd.concat([columns[name], column], ignore_index=True)
    declared = roles.target in roles.categorical
    labels = read_labels(roles.target, columns[roles.target], rows, declared, options.blank_class)
    notes[:0] = labels.warnings
    notes += labels.notes + _merge_levels(columns, set(features) - roles.categorical)
    usable = np.flatnonzero(labels.y >= 0)
    # A copy gathers the numbers in one block, without which pandas crawls on wide tables.
    frame = pd.DataFrame({name: columns[name] for name in features}, copy=len(features) > rows)
    if len(usable) < len(frame):
        frame = frame.iloc[usable].reset_index(drop=True)
    y = labels.y[usable]

    groups = times = first_test_row = None
    sources = {0: source}
    group = columns[roles.group] if roles.group else group
    if group is not None:
        groups = _group_numbers(group.reindex(usable))
    if roles.time:
        times = read_times(
            roles.time, columns[roles.time].iloc[usable[usable < rows]], options.dates
        )
    if options.test:
        first_test_row = int((usable < rows).sum())
        sources[first_test_row] = partial(rows_as_typed, options.test, reader.request(True))
        if first_test_row == len(y):
            raise DataError(
                f"{options.test}: No row has one of the labels {listing(labels.in_use)}."
            )
    arrays = as_arrays({name: columns[name] for name in features}, usable)
    split = split_rows(arrays.values(), y, seed, groups, times, first_test_row)
    encoder = Schema.fit(frame, split.train, roles.categorical, roles.numeric)
    notes += split.notes + _class_notes(split, y, labels.in_use)
    notes += _feature_notes(arrays, y, split.train, encoder, roles)
    index = {name: position for position, name in enumerate(features)}
    return PreparedTable(
        rows=rows,
        target=roles.target,
        classes=labels.classes,
        labels=labels.in_use,
        y=y,
        frame=frame,
        train=split.train,
        test=split.test,
        parts=split.parts,
        ignored={name: ignored[name] for name in names if name in ignored},
        keep=[index[name] for name in roles.keep],
        notes=notes,
        encoder=replace(encoder, positions=positions),
        notation=table.notation,
        source_rows=source_rows[usable],
        sources=sources,
        warnings=labels.warnings,
    )


def _merge_levels(columns: dict[str, pd.Series], names: set[str]) -> list[str]:
    """Give each text column one spelling for each level."""
    merged = []
    for name in columns:
        if name in names and not is_numeric(columns[name]):
            codes, levels, merges = merge_spellings(*factorize(columns[name]))
            columns[name] = pd.Series(pd.Categorical.from_codes(codes, pd.Index(levels)))
            merged += [name] if merges else []
    if not merged:
        return []
    return [
        f"Merged levels that differ in case or spacing in {listing(merged)}; "
        "categorical= keeps them apart."
    ]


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
            "The class follows time= or group= too closely to split by them."
        )
    notes = []
    for rows, part in ((fit, "to fit on"), (split.test, "to test on")):
        if absent := [labels[number] for number in np.setdiff1d(np.arange(len(labels)), y[rows])]:
            notes.append(f"The split leaves no rows {part} for the classes {listing(absent)}.")
    return notes


def _feature_notes(
    arrays: dict[str, np.ndarray], y: np.ndarray, train: np.ndarray, encoder: Schema, roles: Roles
) -> list[str]:
    crowded = [each.name for each in encoder.features if len(each.levels) == MAX_LEVELS]
    findings = {
        "{} alone gives the label away. If it is unknown when predicting, list it in drop=.": (
            find_leaks(arrays, y, train)
        ),
        "{} may hold codes, not quantities. See group=, categorical= and drop=.": [
            name for name in id_like(encoder) if name not in roles.numeric
        ],
        "{} may hold dates as a spreadsheet counts them. See time= and drop=.": date_like(encoder),
        f"Only the {MAX_LEVELS} commonest levels are told apart in {{}}.": crowded,
    }
    return [sentence.format(listing(names)) for sentence, names in findings.items() if names]
