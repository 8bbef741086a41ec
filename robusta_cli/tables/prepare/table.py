"""From a file or a frame to labelled, split and encodable rows."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from robusta_cli.errors import DataError
from robusta_cli.runtime.encoder import (
    MAX_LEVELS,
    Encoder,
    Positions,
    as_numbers,
    columns_of,
    is_numeric,
)
from robusta_cli.runtime.later_files import read_columns
from robusta_cli.tables.prepare.columns import date_like, find_leaks, id_like, set_aside
from robusta_cli.tables.prepare.labels import merge_spellings, read_labels
from robusta_cli.tables.prepare.splitting import Split, read_times, split_rows
from robusta_cli.tables.read.cells import factorize
from robusta_cli.tables.read.names import Names, listing, quoted
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.reading import read_table, to_frame
from robusta_cli.tables.read.typed import from_frame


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
    encoder: Encoder
    had_header: bool


@dataclass(frozen=True)
class _Roles:
    """The columns that the options name."""

    target: str
    group: str | None
    time: str | None
    drop: list[str]
    keep: list[str]
    categorical: set[str]
    numeric: set[str]


def prepare(path: str | Path, options: TableOptions, seed: int = 0) -> PreparedTable:
    """Read a file, set useless columns aside, split the rows, and fit the encoder."""
    frame = read_table(path, options)
    return _prepare(frame, options, seed)


def prepare_frame(frame: pd.DataFrame, options: TableOptions, seed: int = 0) -> PreparedTable:
    """Like `prepare`, for a frame in memory, which is left as it is."""
    return _prepare(to_frame(from_frame(frame), options), options, seed)


def _prepare(table: pd.DataFrame, options: TableOptions, seed: int) -> PreparedTable:
    notes, had_header = table.attrs["notes"], table.attrs["had_header"]
    table.attrs = {}  # pandas copies them into every column it hands out
    names, rows = list(table.columns), len(table)
    roles = _find_roles(Names(names), options)
    columns = columns_of(table)
    ignored = _choose_features(columns, roles)
    features = [name for name in names if name not in ignored and name != roles.target]
    positions = None
    if not had_header:
        place = {name: position for position, name in enumerate(names, 1)}
        positions = Positions(
            len(names), place[roles.target], tuple(map(place.__getitem__, roles.drop))
        )

    if options.test:
        needed = [*features, roles.target, *filter(None, [roles.group])]
        notes += _append_test_file(columns, needed, options, had_header, positions)
    labels = read_labels(
        roles.target, columns[roles.target], rows, roles.target in roles.categorical
    )
    notes += labels.notes + _merge_levels(columns, set(features) - roles.categorical)
    usable = np.flatnonzero(labels.y >= 0)
    frame = pd.DataFrame({name: columns[name] for name in features}, copy=False)
    if len(usable) < len(frame):
        frame = frame.iloc[usable].reset_index(drop=True)
    y = labels.y[usable]

    groups = times = first_test_row = None
    if roles.group:
        groups = _group_numbers(columns[roles.group].iloc[usable])
    if roles.time:
        times = read_times(
            roles.time, columns[roles.time].iloc[usable[usable < rows]], options.dates
        )
    if options.test:
        first_test_row = int((usable < rows).sum())
        if first_test_row == len(y):
            raise DataError(
                f"{options.test}: No row has one of the labels {listing(labels.in_use)}."
            )
    split = split_rows(frame, y, seed, groups, times, first_test_row)
    encoder = Encoder.fit(frame, split.train, roles.categorical, roles.numeric)
    notes += split.notes + _class_notes(split, y, labels.in_use)
    notes += _feature_notes(frame, y, split.train, encoder, roles)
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
        had_header=had_header,
    )


def _find_roles(names: Names, options: TableOptions) -> _Roles:
    if len(names.names) < 2:
        raise DataError(f"There is only one column, {quoted(names.names[0])}. Check sep=.")
    if options.target is None:
        raise DataError(
            "Name the column to predict with target=: a name, a position or last. "
            f"The columns are {listing(names.names)}."
        )
    roles = _Roles(
        target=names.find(options.target, "target"),
        group=names.find(options.group, "group") if options.group else None,
        time=names.find(options.time, "time") if options.time else None,
        drop=names.find_all(options.drop, "drop"),
        keep=names.find_all(options.keep, "keep"),
        categorical=set(names.find_all(options.categorical, "categorical")),
        numeric=set(names.find_all(options.numeric, "numeric")),
    )
    clashes = {
        "target= and drop=, keep=, group= or time=": {roles.target}
        & {*roles.drop, *roles.keep, roles.group, roles.time},
        "keep= and drop=, group= or time=": {*roles.keep} & {*roles.drop, roles.group, roles.time},
        "categorical= and numeric=": roles.categorical & roles.numeric,
    }
    for keys, both in clashes.items():
        if both:
            raise DataError(f"{listing(sorted(both))} cannot be in both {keys}. Remove one.")
    return roles


def _choose_features(columns: dict[str, pd.Series], roles: _Roles) -> dict[str, str]:
    """Return the reason for each column that is neither a feature nor the target."""
    ignored = dict.fromkeys(roles.drop, "dropped with drop=")
    for key, name in (("group", roles.group), ("time", roles.time)):
        if name:
            ignored[name] = f"splits the rows, as {key}="
    for name in roles.numeric - ignored.keys():
        columns[name] = pd.Series(as_numbers(name, columns[name]))
    candidates = {
        name: column
        for name, column in columns.items()
        if name not in ignored and name != roles.target
    }
    insisted = {*roles.keep, *roles.categorical, *roles.numeric}
    reasons = set_aside(candidates, insisted, roles.categorical)
    for name in roles.keep:
        if name in reasons:
            raise DataError(f"keep= names {quoted(name)}, which is {reasons[name]}. Remove it.")
    if len(reasons) == len(candidates):
        causes = listing(f"{name}: {reason}" for name, reason in (reasons | ignored).items())
        raise DataError(f"No column is left to use as a feature. Set aside: {causes}.")
    return ignored | reasons


def _append_test_file(
    columns: dict[str, pd.Series],
    names: list[str],
    options: TableOptions,
    had_header: bool,
    positions: Positions | None,
) -> list[str]:
    as_text = {name for name in names if not is_numeric(columns[name])}
    # Line numbers and sheets describe the training file alone.
    reading = options.model_copy(update={"skip": None, "omit": (), "sheet": None})
    test = read_columns(str(options.test), reading, names, as_text, had_header, positions)
    notes, test.attrs = test.attrs["notes"], {}
    for name, column in columns_of(test).items():
        columns[name] = pd.concat([columns[name], column], ignore_index=True)
    return [f"Test file: {note}" for note in notes]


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
    frame: pd.DataFrame, y: np.ndarray, train: np.ndarray, encoder: Encoder, roles: _Roles
) -> list[str]:
    crowded = [each.name for each in encoder.features if len(each.levels) == MAX_LEVELS]
    findings = {
        "{} alone gives the label away. If it is unknown when predicting, list it in drop=.": (
            find_leaks(frame, y, train)
        ),
        "{} may hold codes, not quantities. See group=, categorical= and drop=.": [
            name for name in id_like(encoder) if name not in roles.numeric
        ],
        "{} may hold dates as a spreadsheet counts them. See time= and drop=.": date_like(encoder),
        f"Only the {MAX_LEVELS} commonest levels are told apart in {{}}.": crowded,
    }
    return [sentence.format(listing(names)) for sentence, names in findings.items() if names]
