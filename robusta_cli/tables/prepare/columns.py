"""The part that each column plays: target, splitter of rows, feature, or none."""

import hashlib
import re
from dataclasses import dataclass, replace
from statistics import mode

import numpy as np
import pandas as pd
import pyarrow as pa

from robusta_cli.errors import DataError
from robusta_cli.tables.read.cells import factorize, level, looks_numeric
from robusta_cli.tables.read.names import is_id_name, listing, quoted, tidy
from robusta_cli.tables.read.numbers import Notation, NumberReader, unit_of
from robusta_cli.tables.read.options import AUTO, TableOptions
from robusta_cli.tables.read.reading import TypedTable
from robusta_cli.tables.schema import Feature, Schema, as_numbers, is_numeric

_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/])\d\d?\3\d\d(\d\d)?|\d\d?\.\d\d?\.\d{4}"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})([ T]\d.*)?"
)
MOST_SLOTS = 24  # so few times of day are a category, as the hours of a timetable are
_ID = "an id; numeric= or categorical= uses it anyway"
DATES = "dates; time= splits by them"
SPLITS_BY_TIME = "splits the rows, as time="
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([AaPp][Mm])?")


@dataclass(frozen=True)
class Roles:
    """The columns that the options name."""

    target: str
    group: str | None
    time: str | None
    drop: list[str]
    keep: list[str]
    categorical: set[str]
    numeric: set[str]


def find_roles(table: TypedTable, options: TableOptions) -> Roles:
    """Return the columns that the options name, unless the options contradict each other."""
    names = table.names
    target = options.target
    first = table.columns[names.names[0]]
    is_unknown = target and not (target.isdecimal() or target == "last" or names.get(target))
    if is_unknown and (first == target).sum() == 1:
        raise DataError(
            f"target= names a row, not a column: {quoted(str(target))}. "
            "If each line of the file is a column, give transpose=true."
        )
    if len(table.columns) < 2:
        raise DataError(f"There is only one column, {listing(table.columns)}. Check sep=.")
    if target is None:
        raise DataError(
            "Name the column to predict with target=: a name, a position or last. "
            f"The columns are {listing(table.columns)}."
        )
    roles = Roles(
        target=names.find(target, "target"),
        group=names.find(options.group, "group") if options.group else None,
        time=names.find(options.time, "time") if options.time not in (None, AUTO) else None,
        drop=names.find_all(options.drop, "drop"),
        keep=names.find_all(options.keep, "keep"),
        categorical=set(names.find_all(options.categorical, "categorical")),
        numeric=set(names.find_all(options.numeric, "numeric")),
    )
    no_features = {*roles.drop, roles.group, roles.time}
    clashes = {
        "target= and drop=, keep=, group= or time=": {roles.target} & {*no_features, *roles.keep},
        "keep= and drop=, group= or time=": set(roles.keep) & no_features,
        "categorical= and numeric=": roles.categorical & roles.numeric,
    }
    for keys, both in clashes.items():
        if both:
            raise DataError(f"{listing(sorted(both))} cannot be in both {keys}. Remove one.")
    return roles


def choose_features(
    columns: dict[str, pd.Series], roles: Roles, index: list[str]
) -> dict[str, str]:
    """Return the reason for each column that is neither a feature nor the target.

    The columns of `numeric=` are made numbers in place. `index` names those of pandas' index.
    """
    insisted = {*roles.keep, *roles.categorical, *roles.numeric}
    ignored = {}
    first_with: dict[bytes, str] = {}  # by a digest of its cells
    # Of equal columns the first is used, so those that the user insists on come first.
    for name in sorted(columns, key=lambda name: name not in insisted):
        if name == roles.time:
            ignored[name] = SPLITS_BY_TIME
        elif name == roles.group:
            ignored[name] = "splits the rows, as group="
        elif name in roles.drop:
            ignored[name] = "dropped with drop="
        elif name in index and name not in insisted and name != roles.target:
            ignored[name] = "pandas' index; numeric= or categorical= uses it anyway"
        elif name in roles.numeric:
            columns[name] = pd.Series(as_numbers(name, columns[name]))
        if name in ignored or name == roles.target:
            continue
        reason, content = _judge(name, columns[name], name in insisted, name in roles.categorical)
        if not reason:
            original = first_with.setdefault(hashlib.blake2b(content).digest(), name)
            if original == name or name in insisted:
                continue
            reason = f"a duplicate of {quoted(original)}"
        if name in roles.keep:
            raise DataError(f"keep= names {quoted(name)}, which is {reason}. Remove it.")
        ignored[name] = reason
    if not first_with:
        causes = listing(f"{name}: {reason}" for name, reason in ignored.items())
        raise DataError(f"No column is left to use as a feature. Set aside: {causes}.")
    return ignored


def _judge(
    name: str, column: pd.Series, insisted: bool, categorical: bool
) -> tuple[str | None, bytes]:
    """Return why a column is of no use, or None, and bytes that equal columns share."""
    if not is_numeric(column):
        codes, cells = pd.factorize(column)
        levels = list(map(str, cells))
        reason = _invariance(codes[codes >= 0], len(codes))
        if not (reason or categorical):
            reason = _text_reason(name, column, codes, levels, insisted)
        return reason, codes.tobytes() + "\0".join(levels).encode()
    values = column.to_numpy() + 0.0  # turns -0.0 into 0.0
    missing = np.isnan(values)
    present = values[~missing]
    reason = _invariance(present, len(values))
    if not (reason or insisted):
        reason = _number_reason(name, present)
    return reason, np.where(missing, np.inf, values).tobytes()


def _invariance(present: np.ndarray, rows: int) -> str | None:
    if not len(present):
        return "empty"
    if len(present) == rows and present.min() == present.max():  # a blank is a value too
        return "constant"
    return None


def with_tick_boxes(schema: Schema, numeric: set[str]) -> Schema:
    """Return the schema with each column of one number and blanks as a category, like a flag."""
    features = []
    for feature in schema.features:
        has_one_value = feature.kind == "number" and feature.minimum == feature.maximum
        if has_one_value and feature.unknown not in (0, 1) and feature.name not in numeric:
            levels = (level(feature.minimum),)
            feature = Feature(feature.name, "category", levels, unknown=feature.unknown)
        features.append(feature)
    return replace(schema, features=features)


def _number_reason(name: str, values: np.ndarray) -> str | None:
    """Return why numbers are ids or dates, if they are.

    Distinct whole numbers may well be byte counts, so an id must count rows or be named so.
    """
    if len(values) >= 10 and values[0].is_integer() and (np.diff(values) == 1).all():
        return _ID
    if is_id_name(name) and not (values % 1).any() and len(np.unique(values)) > len(values) / 2:
        return _ID
    if name == "ts" and values.min() > 9e8:  # seconds since 1970, as Zeek logs them
        return DATES
    return None


def _text_reason(
    name: str, column: pd.Series, codes: np.ndarray, levels: list[str], insisted: bool
) -> str | None:
    """Return why text is dates, ids or free text, if it is."""
    if column.dtype == "category" and len(levels) <= len(codes) / 2:
        return None
    counts = np.bincount(codes[codes >= 0])
    sample = list(map(tidy, levels[:1000]))
    if column.dtype.kind == "M" or np.mean([bool(_DATE.fullmatch(text)) for text in sample]) > 0.5:
        return None if insisted else DATES
    if not insisted and len(levels) > MOST_SLOTS and all(map(_TIME_OF_DAY.fullmatch, sample)):
        return "times of day; write them as a number of hours, or use categorical="
    scattered = not insisted and len(levels) > counts.sum() / 2 and len(levels) >= 10
    if scattered and is_id_name(name):
        return _ID
    # Addresses and versions, such as 10.0.0.1, are not numbers gone wrong.
    numeric = [looks_numeric(text) and not re.fullmatch(r"\d+(\.\d+){2,}", text) for text in sample]
    if sum(numeric) >= 3 and np.average(numeric, weights=counts[:1000]) > 0.8:
        _refuse_spoilt_numbers(name, column)
    if not scattered:
        return None
    if np.mean([" " in text for text in sample]) > 0.5:
        return "free text"
    return "an id or free text; categorical= uses it anyway"


def _refuse_spoilt_numbers(name: str, column: pd.Series) -> None:
    """Name the stray cell among numbers, which would else pass for a category."""
    text = pa.array(column.astype(object), pa.string(), from_pandas=True)
    usual_unit = mode(unit_of(tidy(cell)) for cell in column.dropna().iloc[:1000])
    reader = NumberReader(TableOptions(), Notation(units={name: usual_unit}))
    reader.look_at([text], None, None)
    try:
        reader.require(name, text)
    except DataError as error:
        raise DataError(f"{error} If these are no numbers, use categorical= or drop=.") from None


def id_like(encoder: Schema) -> list[str]:
    """Name the whole numbers that are called ids, but repeat too often to identify rows."""
    return [
        feature.name for feature in encoder.features if feature.integer and is_id_name(feature.name)
    ]


def date_like(encoder: Schema) -> list[str]:
    """Name the whole numbers that all lie where spreadsheets count the days of 2000 to 2035."""
    return [
        feature.name
        for feature in encoder.features
        if feature.integer and 36_526 <= feature.minimum < feature.maximum <= 49_674
    ]


def as_arrays(columns: dict[str, pd.Series], rows: np.ndarray) -> dict[str, np.ndarray]:
    """Give numbers as floats and levels as integers. On wide tables pandas' overhead dominates."""
    arrays = {}
    for name, column in columns.items():
        values = column.to_numpy() if is_numeric(column) else factorize(column)[0]
        arrays[name] = values if len(rows) == len(values) else values[rows]
    return arrays


def find_leaks(columns: dict[str, np.ndarray], y: np.ndarray, rows: np.ndarray) -> list[str]:
    """Name the columns in whose order nearly every row follows one of its own class."""
    shuffled = pd.Series(np.random.default_rng(0).permutation(rows))
    rows = shuffled.groupby(y[shuffled]).head(1000).to_numpy()
    labels = y[rows]
    most_hits = np.bincount(labels) - 1  # the first row of a class has to follow another class
    judged = most_hits > 0
    if len(rows) < 20 or judged.sum() < 2:
        return []
    leaks = []
    for name, column in columns.items():
        values = column[rows]
        if column.dtype.kind != "f":
            values = pd.factorize(values)[0]
        ordered = labels[np.argsort(values, kind="stable")]
        hits = np.bincount(ordered[1:], ordered[1:] == ordered[:-1], len(judged))
        # Several levels for each class interleave in this order, yet each tells its class.
        levels, codes = np.unique(values, return_inverse=True)
        pairs = np.unique(codes * len(judged) + labels)
        is_pure = len(pairs) == len(levels) <= len(rows) / 10
        if is_pure or np.mean(hits[judged] / most_hits[judged]) >= 0.98:
            leaks.append(name)
    return leaks
