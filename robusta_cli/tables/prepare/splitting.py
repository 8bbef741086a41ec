"""Splitting a table so that no score is flattered by rows the model has already seen."""

import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from robusta_cli.errors import DataError
from robusta_cli.tables.read.names import listing, quoted
from robusta_cli.tables.schema import is_numeric
from robusta_cli.tables.splits import FIT_VALIDATION_HOLDOUT, TRAIN_TEST, stratified_split

LEAST_DATED = 0.8  # the share of rows that must have a date
LEAST_DATES = 4  # one for each part
LEAST_AGREEMENT = 0.5  # the correlation of dates with the rows' order
_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Split:
    train: np.ndarray
    test: np.ndarray
    parts: list[np.ndarray]  # positions within `train`
    notes: list[str]


def split_rows(
    columns: Iterable[np.ndarray],
    y: np.ndarray,
    seed: int,
    groups: np.ndarray | None,
    times: np.ndarray | None,
    first_test_row: int | None,
) -> Split:
    """Split by time if there are times, and otherwise at random within each class."""
    notes = []
    copies = _row_numbers(columns, len(y))
    repeats = len(y) - int(copies.max()) - 1
    related = copies if groups is None else _linked(copies, groups)
    if repeats and not _can_separate(copies, related, y, times):
        related = np.arange(len(y)) if groups is None else groups
        notes.append(
            f"Rows that repeat others ({repeats:,}) cannot be kept on one side, as too few "
            "distinct rows or groups would remain. Scores may include rows seen in training."
        )
    elif repeats and first_test_row is None:
        notes.append(f"Rows that repeat others ({repeats:,}) stay on one side of every split.")

    def cut(rows: np.ndarray, shares: Sequence[float]) -> list[np.ndarray]:
        if times is None:
            parts = _at_random(y[rows], related[rows], shares, seed)
        else:
            parts = _by_time(times[rows], related[rows], shares)
        if not all(map(len, parts)):
            keys = {"times in time=": times, "groups in group=": groups}
            cause = " or new ".join(key for key in keys if keys[key] is not None) or "rows"
            remedy = "" if times is None else " time=null splits at random."
            raise DataError(
                f"There are too few different {cause} to fit, validate and test on.{remedy}"
            )
        return parts

    if first_test_row is None:
        train, test = cut(np.arange(len(y)), TRAIN_TEST)
    else:
        train, test = np.split(np.arange(len(y)), [first_test_row])
        for numbers, relation in ((copies, "repeat"), (groups, "share a group with")):
            if numbers is not None and (count := np.isin(numbers[test], numbers[train]).sum()):
                notes.append(f"{count:,} test rows {relation} training rows, flattering the score.")
    parts = cut(train, FIT_VALIDATION_HOLDOUT)
    if unused := len(y) - len(test) - sum(map(len, parts)):
        notes.append(
            f"Rows that repeat an earlier period's row or group are not scored on: {unused:,}."
        )
    return Split(train, test, parts, notes)


def _row_numbers(columns: Iterable[np.ndarray], rows: int) -> np.ndarray:
    """Number equal rows alike, hashing a column at a time to need little memory."""
    hashes = np.zeros(rows, dtype=np.uint64)
    for values in columns:
        hashes ^= np.where(np.isnan(values), np.inf, values + 0.0).view(np.uint64)
        for _ in range(2):  # spreads every bit; `pd.util.hash_array` is slow to call
            hashes ^= hashes >> np.uint64(32)
            hashes *= _ODD
    return pd.factorize(hashes)[0]


def _linked(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the rows so that those sharing either number share the new one."""
    size = 2 * len(first)
    links = coo_array((np.ones(len(first)), (first, second + len(first))), shape=(size, size))
    return connected_components(links, directed=False)[1][first]


def _can_separate(
    copies: np.ndarray, related: np.ndarray, y: np.ndarray, times: np.ndarray | None
) -> bool:
    """Say whether enough different rows remain in every part once related rows go together."""
    if copies.max() + 1 < min(50, len(y) / 2) or np.bincount(related).max() > 0.6 * len(y):
        return False
    if times is not None:
        return len(_by_time(times, related[: len(times)], TRAIN_TEST)[1]) >= len(times) / 20
    return bool((pd.Series(related).groupby(y).nunique() >= 4).sum() >= 2)


def _at_random(
    y: np.ndarray, related: np.ndarray, shares: Sequence[float], seed: int
) -> list[np.ndarray]:
    """Return parts with those shares of every class, and with related rows in one part."""
    # A mixed group counts for the class of which it holds the largest share.
    held = pd.Series(1 / np.bincount(y)[y]).groupby([related, y]).transform("sum")
    strata = y[held.groupby(related).transform("idxmax").to_numpy(np.int64)]
    sizes = np.bincount(related)[related]
    part_of_row = np.zeros(len(y), dtype=np.int64)
    for stratum in np.unique(strata):
        rows = np.flatnonzero(strata == stratum)
        # A huge group would swamp a small part, so it goes to the first and counts for its share.
        huge = sizes[rows] > max(10, len(rows) / 100)
        if huge.mean() > shares[0] / 2:  # large groups are the rule here, and must be tested on
            huge = sizes[rows] > max(10, len(rows) / 10)
        remaining = list(shares)
        if huge.mean() < shares[0]:
            remaining[0] -= huge.mean()
            rows = rows[~huge]
        pieces = stratified_split(strata[rows], remaining, seed, related[rows])
        for part, piece in enumerate(pieces):
            part_of_row[rows[piece]] = part
    parts = [np.flatnonzero(part_of_row == part) for part in range(len(shares))]
    if all(map(len, parts)):
        return parts
    return stratified_split(np.zeros_like(y), shares, seed, related)


def _by_time(times: np.ndarray, related: np.ndarray, shares: Sequence[float]) -> list[np.ndarray]:
    """Cut between different times, and leave out rows related to those of an earlier part."""
    _, moments, counts = np.unique(times, return_inverse=True, return_counts=True)
    ends = np.cumsum(counts) / len(times)
    part_of_row = np.zeros(len(times), dtype=np.int64)
    last = -1  # the last moment of the part
    for part, share in enumerate(np.cumsum(shares[:-1])):
        nearest = int(abs(ends - share).argmin())
        latest = len(ends) - len(shares) + part  # leaves a moment for each later part
        last = max(last + 1, min(nearest, latest))
        part_of_row += moments > last
    earliest = pd.Series(part_of_row).groupby(related).transform("min").to_numpy()
    fresh = part_of_row == earliest
    return [np.flatnonzero(fresh & (part_of_row == part)) for part in range(len(shares))]


def date_column(dated: dict[str, pd.Series], order: str | None, warnings: list[str]) -> str | None:
    """Return which of a table's columns of dates to split by: of several, the one that the rows
    follow, forwards or backwards."""
    usable = [
        name
        for name, column in dated.items()
        if column.notna().mean() >= LEAST_DATED and column.nunique() >= LEAST_DATES
    ]
    if dated and not usable:
        warnings.append(
            f"The test rows are drawn at random, since {listing(dated)} has too few dates to split "
            "by. Figures on later rows may be worse."
        )
    if len(usable) < 2:
        return usable[0] if usable else None
    agreement = {}
    for name in usable:
        times = read_times(name, dated[name], order)
        agreement[name] = abs(np.corrcoef(times, np.arange(len(times)))[0, 1])
    best = max(usable, key=agreement.__getitem__)
    if agreement[best] < LEAST_AGREEMENT:
        raise DataError(
            f"The rows follow none of the dates in {listing(usable)}. Name the column whose latest "
            "rows to test on with time=, or split at random with time=null."
        )
    return best


def read_times(name: str, column: pd.Series, order: str | None) -> np.ndarray:
    """Return values that sort as the column's numbers or dates do. A blank comes first, since a
    row without a date cannot be known to be later than the training rows."""
    if column.isna().any():
        if column.notna().mean() < LEAST_DATED:
            row = column.isna().idxmax() + 1
            raise DataError(f"The time column {quoted(name)} is often empty, as in data row {row}.")
        times = np.full(len(column), -1)
        times[column.notna()] = read_times(name, column.dropna(), order)
        return times
    if is_numeric(column) or column.dtype.kind == "M":
        return column.factorize(sort=True)[0]
    text = column.astype(str)
    for reading in (pd.to_numeric(text, errors="coerce"), _dates(text, "ISO8601")):
        if reading.notna().all():
            return reading.factorize(sort=True)[0]
    if re.match(r"\d{4}", text.iloc[0]):
        order = "mdy"  # after the year comes the month
    readings = [_dates_in_order(text, tried) for tried in ("dmy", "mdy") if order in (None, tried)]
    ranks = [dates.factorize(sort=True)[0] for dates in readings if dates.notna().all()]
    if not ranks:
        row = max(readings, key=pd.Series.count).isna().idxmax()
        raise DataError(
            f"The time column {quoted(name)} has {quoted(text[row])} in data row {row + 1}, which "
            "is not a date like the others. Write dates as 2024-01-31, check dates=, or split "
            "at random with time=null."
        )
    if not np.array_equal(ranks[0], ranks[-1]):
        raise DataError(
            f"The dates in {quoted(name)}, such as {quoted(text.iloc[0])}, could begin with the "
            "day or the month. Give dates=dmy or dates=mdy."
        )
    return ranks[0]


def _dates_in_order(text: pd.Series, order: str) -> pd.Series:
    """Return the dates as read in the order "dmy" or "mdy", and NaT where there is none."""
    # pandas treats `dayfirst` as a mere hint, so numeric dates are rewritten as ISO ones.
    swap = r"\3-\2-\1" if order == "dmy" else r"\3-\1-\2"
    text = text.str.replace(r"^(\d\d?[-/.]\d\d?[-/.])([7-9]\d)\b", r"\g<1>19\2", regex=True)
    text = text.str.replace(r"^(\d\d?[-/.]\d\d?[-/.])(\d\d)\b", r"\g<1>20\2", regex=True)
    text = text.str.replace(r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})", swap, regex=True)
    days = text.str.extract(r"^(\d{4}-\d\d?-\d\d?)")[0].fillna("2000-1-1")
    return _dates(text, "mixed").where(_dates(days, "%Y-%m-%d").notna())


def _dates(text: pd.Series, format: str) -> pd.Series:
    with warnings.catch_warnings(action="ignore"):
        return pd.to_datetime(text, format=format, errors="coerce", utc=True)
