"""From what a scikit-learn user passes to checked rows, labels and a threat."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.validation import _check_sample_weight, validate_data

from robusta_cli.errors import DataError, RobustaError
from robusta_cli.tables.encoding import Encoding
from robusta_cli.tables.read.cells import level
from robusta_cli.tables.read.inputs import as_frame, has_names, usable
from robusta_cli.tables.read.names import listing, quoted, suggest
from robusta_cli.tables.read.options import MAX_CLASSES, check_cells
from robusta_cli.tables.schema import Schema
from robusta_cli.threats.scope import Scope
from robusta_cli.threats.spec import MOST_BUDGET, ColumnRule, ThreatSpec
from robusta_cli.threats.threat import Threat, resolve_threat

Seed = int | np.random.RandomState | None
MOST_COPIES = 4  # of a row, on average. With more, a table's few different rows are not merged
NO_PAIR = "bounds should be a pair (low, high), each of them a number or one per feature."


@dataclass(frozen=True)
class Sample:
    frame: pd.DataFrame  # float64 numbers and categories, under names that are text and differ
    columns: pd.Index | None  # the labels of X's own columns, if it has any
    classes: np.ndarray
    labels: np.ndarray  # each row's place in `classes`
    groups: np.ndarray | None
    weights: np.ndarray | None

    def rows(self, rows: np.ndarray) -> "Sample":
        return replace(
            self,
            frame=self.frame.iloc[rows].reset_index(drop=True),
            labels=self.labels[rows],
            groups=None if self.groups is None else self.groups[rows],
            weights=None if self.weights is None else self.weights[rows],
        )

    @cached_property
    def schema(self) -> Schema:
        """The types decide: a number stays a number, even if it is only ever 0 or 1."""
        schema = Schema.fit(self.frame, numeric=set(self.frame.columns)).narrowed()
        check_cells(len(self.frame) * sum(feature.width for feature in schema.features))
        return schema

    @cached_property
    def encoding(self) -> Encoding:
        return Encoding(self.schema)

    @cached_property
    def values(self) -> np.ndarray:
        return self.schema.values(self.frame)

    def positions(self, option: str, chosen: Any) -> tuple[int, ...]:
        """Find the columns that an option gives by name or by position."""
        if chosen is None:
            return ()
        if not pd.api.types.is_list_like(chosen):
            chosen = [chosen]
        names = list(map(str, self.frame.columns if self.columns is None else self.columns))
        return tuple(dict.fromkeys(_position(option, column, names) for column in chosen))


def _position(option: str, column: Any, names: list[str]) -> int:
    if isinstance(column, str):
        if column in names:
            return names.index(column)
        raise RobustaError(f"{option}: X has no column {quoted(column)}. {suggest(column, names)}")
    is_whole = isinstance(column, Integral) and not isinstance(column, bool)
    if is_whole and 0 <= column < len(names):
        return int(column)
    raise RobustaError(
        f"{option}: {column} is no column's name, or position from 0 to {len(names) - 1}."
    )


def seed_of(state: Seed) -> int:
    if isinstance(state, Integral):
        return int(state)
    with _as_ours():
        return int(check_random_state(state).randint(2**31))


def read_sample(estimator: Any, X: Any, y: Any, groups: Any, sample_weight: Any) -> Sample:
    """Check the arguments of `fit`, and record `X`'s names and width on `estimator`."""
    with _as_ours():
        given = checked_frame(estimator, X, reset=True)
        if y is None:
            raise DataError("fit requires y to be passed, but the target y is None.")
        y = pd.Series(column_or_1d(y, warn=True)).infer_objects().to_numpy()
        check_consistent_length(given, y, groups)
        weights = _check_sample_weight(sample_weight, y, dtype=np.float64, ensure_non_negative=True)
        groups = None if groups is None else _group_numbers(column_or_1d(groups))
    counted = np.flatnonzero(weights)
    if not len(counted):
        raise DataError("Every sample weight is zero, so there is nothing to learn.")
    classes = _classes(y[counted])
    names = getattr(estimator, "feature_names_in_", ())
    if len(set(names)) < given.shape[1]:
        names = [f"x{place}" for place in range(given.shape[1])]
    cells = {name: _typed(*item) for name, item in zip(names, given.items(), strict=True)}
    columns = given.columns if has_names(X) else None
    labels = pd.Index(classes).get_indexer(y)
    sample = Sample(pd.DataFrame(cells), columns, classes, labels, groups, weights)
    return _canonical(sample.rows(counted) if len(counted) < len(y) else sample)


@contextmanager
def _as_ours() -> Iterator[None]:
    """scikit-learn's checks word their faults well; only the type is ours."""
    try:
        yield
    except RobustaError:
        raise
    except ValueError as error:
        raise DataError(str(error)) from None


def checked_frame(estimator: Any, X: Any, reset: bool) -> pd.DataFrame:
    """Return `X` as a frame, whose names and width `estimator` records, or else is held to."""
    frame = as_frame(X).reset_index(drop=True)
    validate_data(
        estimator,
        frame if has_names(X) else np.broadcast_to(0, frame.shape),
        reset=reset,
        skip_check_array=True,
    )
    return usable(frame) if reset else frame


def _typed(label: Any, column: pd.Series) -> Any:
    """Return a column as float64 if it holds numbers, and else as a category."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column
    if column.dtype.kind in "mM":
        raise DataError(
            f"Column {quoted(str(label))} is of type {column.dtype}. Turn it into real numbers."
        )
    with suppress(ValueError, TypeError):
        numbers = column.to_numpy(np.float64, na_value=np.nan)
        return np.where(np.isinf(numbers), np.nan, numbers)  # as the text inf is in a file
    return column.map(str, na_action="ignore")


def _group_numbers(groups: np.ndarray) -> np.ndarray:
    """A row without a group is a group of its own."""
    numbers = pd.factorize(groups)[0]
    return pd.factorize(np.where(numbers < 0, -1 - np.arange(len(numbers)), numbers))[0]


def _classes(y: np.ndarray) -> np.ndarray:
    if missing := pd.isna(y).sum():
        raise DataError(f"y lacks a label in {missing:,} row(s). Leave them out, or name a class.")
    if y.dtype.kind == "f" and not (np.isfinite(y) & (y == y.round())).all():
        raise DataError("y is continuous, and classes are needed. Cut it up, as pandas.qcut does.")
    if y.dtype.kind in "Oc" and not all(isinstance(label, str) for label in y):
        raise DataError("y should be all text, or all whole numbers.")
    classes = np.unique(y)
    if len(classes) < 2:
        raise DataError("y holds one class only, so there is nothing to learn.")
    if len(classes) == len(y):
        raise DataError("Every class of y has one row. Is it an id, or a quantity?")
    if len(classes) > MAX_CLASSES:
        raise DataError(f"y has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}.")
    return classes


def _canonical(sample: Sample) -> Sample:
    """Sort the rows by their content and merge copies, so that the order of the rows changes
    nothing, and a row of weight 2 is the same as that row twice."""
    assert sample.weights is not None
    hashes = pd.util.hash_pandas_object(sample.frame, index=False)
    keys = np.column_stack([hashes.to_numpy().view(np.int64), sample.labels])
    if sample.groups is not None:
        keys = np.column_stack([keys, sample.groups])
    _, first, number = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    number = number.ravel()
    if len(first) < len(keys) and max(len(keys), sample.weights.sum()) > MOST_COPIES * len(first):
        rows = np.argsort(number, kind="stable")
        weights = sample.weights[rows]
    else:
        rows = first
        weights = np.bincount(number, sample.weights)
    # Around 1, weights survive float32 and mean the same to every estimator.
    return replace(sample.rows(rows), weights=weights / weights.mean() if np.ptp(weights) else None)


def attacker(sample: Sample, threat: Any, eps: Any, bounds: Any) -> Threat:
    features = sample.schema.features
    scope = Scope(features, [level(label) for label in sample.classes.tolist()])
    if isinstance(threat, ThreatSpec):
        return resolve_threat(threat, scope)
    if threat == "deletion":
        return resolve_threat(_deletion(eps, len(features)), scope)
    if threat != "linf":
        raise RobustaError(
            f"threat={threat}: should be 'linf', 'deletion' or a ThreatSpec, as from load_threat."
        )
    numbers = ~sample.schema.is_category
    budgets = _per_feature("eps", eps, sample, numbers)
    if ((budgets < 0) | (budgets > MOST_BUDGET)).any():
        raise RobustaError(f"eps should be finite, at most {MOST_BUDGET:g}, and not negative.")
    low, high = _bounds(bounds, sample, numbers)
    still = resolve_threat(ThreatSpec(eps=0), scope)
    flippable = still.flippable & (budgets != 0)
    moves = np.where(numbers, budgets, 0)
    return replace(
        still,
        down=moves,
        up=moves,
        low=low,
        high=high,
        integer=np.zeros_like(numbers),
        flippable=flippable,
        flips=int(flippable.any()),
    )


def _deletion(count: Any, features: int) -> ThreatSpec:
    if not isinstance(count, Real) or count not in range(features + 1):
        raise RobustaError(
            f"eps={count}: under deletion, eps is the number of features deleted, "
            f"a whole number from 0 to {features}."
        )
    to_zero = ColumnRule(deleted_value=0)
    return ThreatSpec(eps=0, flips=0, deletions=int(float(count)), others=to_zero)


def _bounds(bounds: Any, sample: Sample, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(bounds, pd.DataFrame):  # as from X.agg(["min", "max"])
        bounds = [row for _, row in bounds.iterrows()]
    try:
        low, high = (None, None) if bounds is None else bounds
    except (TypeError, ValueError):
        raise RobustaError(NO_PAIR) from None

    def side(given: Any, unbounded: float) -> np.ndarray:
        ends = _per_feature("bounds", unbounded if given is None else given, sample, numbers)
        return np.where(numbers, ends, unbounded)

    low = side(low, -np.inf)
    high = side(high, np.inf)
    if (low > high).any():
        names = listing(sample.frame.columns[low > high])
        raise RobustaError(f"The bounds are reversed for {names}: give (low, high).")
    return low, high


def _per_feature(option: str, values: Any, sample: Sample, numbers: np.ndarray) -> np.ndarray:
    """Read one value, or one per feature. Those with labels go by them; a category needs none."""
    columns = None
    if isinstance(values, Mapping):
        values = pd.Series(values, dtype=object)
        columns = sample.frame.columns if sample.columns is None else sample.columns
    elif isinstance(values, pd.Series) and not isinstance(values.index, pd.RangeIndex):
        columns = sample.columns
    try:
        if columns is not None:
            values = values.reindex(columns)
        cells = np.broadcast_to(np.asarray(values, object), numbers.shape)
        # What a category is given need not be a number: X.min() has a word for it.
        per_feature = np.where(numbers, cells, pd.to_numeric(cells, errors="coerce")).astype(float)
    except (TypeError, ValueError):
        raise RobustaError(f"{option} should be a number, or one per feature.") from None
    absent = numbers & np.isnan(per_feature)
    if absent.any():
        raise RobustaError(f"{option} has no number for {listing(sample.frame.columns[absent])}.")
    return per_feature
