"""Judging columns: which are no use as features, and which give the label away."""

import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from robusta_cli.errors import DataError
from robusta_cli.tables.read.cells import MISSING_NUMBER, factorize, looks_numeric
from robusta_cli.tables.read.names import is_id_name, listing, quoted
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.reading import TypedTable
from robusta_cli.tables.schema import Schema, as_numbers, is_numeric

_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/])\d\d?\3\d\d(\d\d)?|\d\d?\.\d\d?\.\d{4}"
    r"|\d\d?[ -][A-Za-z]{3,9}[ -]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})([ T]\d.*)?"
)
_ID = "an id; numeric= or categorical= uses it anyway"
_DATES = "dates; time= splits by them"


def set_aside(
    columns: dict[str, pd.Series], insisted: Collection[str], categorical: Collection[str]
) -> dict[str, str]:
    """Give the reason for each column that is no use. One `insisted` on need only vary."""
    reasons = {}
    first_with: dict[bytes, str] = {}
    for name in sorted(columns, key=lambda name: name not in insisted):
        column = columns[name]
        if is_numeric(column):
            values = column.to_numpy() + 0.0  # turns -0.0 into 0.0
            present = values[~np.isnan(values)]
            reason = _invariance(present, len(values))
            if not reason and name not in insisted and _is_numeric_id(name, present):
                reason = _ID
            if not reason and name not in insisted and name == "ts" and present.min() > 9e8:
                reason = _DATES  # seconds since 1970, as Zeek logs them
            content = np.where(np.isnan(values), np.inf, values).tobytes()
        else:
            codes, levels = factorize(column)
            reason = _invariance(codes[codes >= 0], len(codes))
            if not reason and name not in categorical:
                reason = _text_reason(name, column, codes, levels, name in insisted)
            content = codes.tobytes() + "\0".join(levels).encode()
        if not reason:
            original = first_with.setdefault(hashlib.blake2b(content).digest(), name)
            if original != name and name not in insisted:
                reason = f"a duplicate of {quoted(original)}"
        if reason:
            reasons[name] = reason
    return reasons


def _invariance(present: np.ndarray, rows: int) -> str | None:
    if not len(present):
        return "empty"
    if present.min() == present.max():
        return "constant" if len(present) == rows else "constant, apart from missing cells"
    return None


def _is_numeric_id(name: str, values: np.ndarray) -> bool:
    """Distinct whole numbers may well be byte counts, so an id must count rows or be named so."""
    spans_rows = len(values) >= 10 and values[-1] - values[0] == len(values) - 1
    if spans_rows and values[0].is_integer() and (np.diff(values) == 1).all():
        return True
    whole = is_id_name(name) and (values == np.round(values)).all()
    return bool(whole) and len(np.unique(values)) > len(values) / 2


def _text_reason(
    name: str, column: pd.Series, codes: np.ndarray, levels: list[str], insisted: bool
) -> str | None:
    if isinstance(column.dtype, pd.CategoricalDtype) and len(levels) <= len(codes) / 2:
        return None
    counts = np.bincount(codes[codes >= 0])
    sample = levels[:1000]
    if column.dtype.kind == "M" or sum(bool(_DATE.fullmatch(x)) for x in sample) > len(sample) / 2:
        return None if insisted else _DATES
    scattered = len(levels) > counts.sum() / 2 and len(levels) >= 10
    if scattered and is_id_name(name) and not insisted:
        return _ID
    numeric = np.array([_is_quantity(text) for text in sample])
    if numeric.sum() >= 3 and counts[:1000][numeric].sum() > 0.8 * counts[:1000].sum():
        _refuse_spoilt_numbers(name, codes, levels)
    if not scattered or insisted:
        return None
    wordy = sum(" " in text for text in sample) > len(sample) / 2
    return "free text" if wordy else "an id or free text; categorical= uses it anyway"


def _is_quantity(text: str) -> bool:
    # Addresses and versions, such as 10.0.0.1, are not numbers gone wrong.
    return looks_numeric(text) and not re.fullmatch(r"\d+(\.\d+){2,}", text)


def _refuse_spoilt_numbers(name: str, codes: np.ndarray, levels: list[str]) -> None:
    """Numbers with a stray word among them would otherwise pass for categories or ids."""
    remedy = "or list the column in categorical= or drop="
    for code, text in enumerate(levels):
        if not (looks_numeric(text) and text.isascii()) and text.lower() not in MISSING_NUMBER:
            raise DataError(
                f"Column {quoted(name)} holds numbers, but data row {np.argmax(codes == code) + 1} "
                f"has {quoted(text)}. Mend it, list it in missing=, {remedy}."
            )
    shapes = {re.sub(r"^-|\d+", "", text): text for text in levels}
    raise DataError(
        f"Column {quoted(name)} mixes units or ways to write numbers: {listing(shapes.values(), 4)}"
        f". Mend it, check decimal=, {remedy}."
    )


def id_like(encoder: Schema) -> list[str]:
    """Name the whole numbers that are called ids, but repeat too often to identify rows."""
    return [each.name for each in encoder.features if each.integer and is_id_name(each.name)]


def date_like(encoder: Schema) -> list[str]:
    """Name the whole numbers that all lie where spreadsheets count the days of 2000 to 2035."""
    return [
        each.name
        for each in encoder.features
        if each.integer and 36_526 <= each.minimum < each.maximum <= 49_674
    ]


def as_arrays(columns: dict[str, pd.Series], rows: np.ndarray) -> dict[str, np.ndarray]:
    """Give numbers as floats and levels as integers. On wide tables pandas' overhead dominates."""
    arrays = {}
    for name, column in columns.items():
        values = column.to_numpy() if is_numeric(column) else column.factorize()[0]
        arrays[name] = values if len(rows) == len(values) else values[rows]
    return arrays


def find_leaks(columns: dict[str, np.ndarray], y: np.ndarray, rows: np.ndarray) -> list[str]:
    """Name the columns in whose order nearly every row follows one of its own class."""
    shuffled = np.random.default_rng(0).permutation(rows)
    rows = shuffled[pd.Series(y[shuffled]).groupby(y[shuffled]).cumcount().to_numpy() < 1000]
    labels = y[rows]
    pairs = np.bincount(labels) - 1  # the first row of a class has to follow another class
    if len(rows) < 20 or (pairs > 0).sum() < 2:
        return []
    leaks = []
    for name, column in columns.items():
        values = column[rows] if column.dtype.kind == "f" else pd.factorize(column[rows])[0]
        ordered = labels[np.argsort(values, kind="stable")]
        hits = np.bincount(ordered[1:][ordered[1:] == ordered[:-1]], minlength=len(pairs))
        _, joint = np.unique(values, return_inverse=True)
        levels = joint.max() + 1
        # Several levels for each class interleave in this order, yet each tells its class.
        pure = levels <= len(rows) / 10 and len(np.unique(joint * len(pairs) + labels)) == levels
        if pure or (hits[pairs > 0] / pairs[pairs > 0]).mean() >= 0.98:
            leaks.append(name)
    return leaks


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
    _refuse_sideways(table, options)
    names = table.names
    if len(names.names) < 2:
        raise DataError(f"There is only one column, {quoted(names.names[0])}. Check sep=.")
    if options.target is None:
        raise DataError(
            "Name the column to predict with target=: a name, a position or last. "
            f"The columns are {listing(names.names)}."
        )
    roles = Roles(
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


def choose_features(
    columns: dict[str, pd.Series], roles: Roles, index: list[str]
) -> dict[str, str]:
    """Return the reason for each column that is neither a feature nor the target."""
    ignored = dict.fromkeys(roles.drop, "dropped with drop=")
    for key, name in (("group", roles.group), ("time", roles.time)):
        if name:
            ignored[name] = f"splits the rows, as {key}="
    insisted = {*roles.keep, *roles.categorical, *roles.numeric}
    for name in (columns.keys() & index) - insisted - {roles.target}:
        ignored.setdefault(name, "pandas' index; numeric= or categorical= uses it anyway")
    for name in roles.numeric - ignored.keys():
        columns[name] = pd.Series(as_numbers(name, columns[name]))
    candidates = {
        name: column
        for name, column in columns.items()
        if name not in ignored and name != roles.target
    }
    reasons = set_aside(candidates, insisted, roles.categorical)
    for name in roles.keep:
        if name in reasons:
            raise DataError(f"keep= names {quoted(name)}, which is {reasons[name]}. Remove it.")
    if len(reasons) == len(candidates):
        causes = listing(f"{name}: {reason}" for name, reason in (reasons | ignored).items())
        raise DataError(f"No column is left to use as a feature. Set aside: {causes}.")
    return ignored | reasons


def _refuse_sideways(table: TypedTable, options: TableOptions) -> None:
    target, first = options.target, next(iter(table.columns.values()))
    is_name = target and not (target.isdecimal() or target == "last" or table.names.get(target))
    if is_name and not is_numeric(first) and (first == target).sum() == 1:
        raise DataError(
            f"target= names a row, not a column: {quoted(str(target))}. "
            "If each line of the file is a column, give transpose=true."
        )
