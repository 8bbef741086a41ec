"""From a table's own units and categories to the columns a model takes."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from robusta_cli.errors import DataError
from robusta_cli.tables.read.cells import MISSING, MISSING_NUMBER, factorize, level_order
from robusta_cli.tables.read.names import Names, listing, quoted

MAX_LEVELS = 100
_FORMAT = 1
MISSING_LEVEL, UNSEEN_LEVEL = -1, -2


@dataclass(frozen=True)
class Feature:
    """One selectable column, as the training rows show it. A category has only levels."""

    name: str
    kind: Literal["number", "category"]
    levels: tuple[str, ...] = ()
    integer: bool = False
    center: float = 0.0  # the median, which also fills missing values
    scale: float = 1.0  # the robust spread
    minimum: float = 0.0
    maximum: float = 0.0
    unknown: float | None = None  # the share of blanks and rare levels; format 1 lacks it

    @property
    def width(self) -> int:
        return len(self.levels) if self.kind == "category" else 1

    def spellings(self) -> dict[str, int]:
        """Return the level of each usual way to write one, for a reader that only compares text."""
        texts = [*self.levels, "0", "1", "false", "true"]
        texts += [f"{text}.0" for text in texts if text.lstrip("-").isdigit()]
        texts += [case(text) for text in texts for case in (str.lower, str.upper, str.title)]
        found = zip(texts, _values(self, pd.Series(texts)).tolist(), strict=True)
        own = {text: index for index, text in enumerate(self.levels)}
        return {text: index for text, index in found if index >= 0} | own


@dataclass(frozen=True)
class Positions:
    """The layout of a training file without a header, counted from 1, to line up later files."""

    width: int
    target: int
    dropped: tuple[int, ...] = ()


@dataclass(frozen=True)
class Schema:
    """A number becomes asinh((value - center) / scale), and a category a column per level."""

    features: list[Feature]
    positions: Positions | None = None

    @classmethod
    def fit(
        cls,
        frame: pd.DataFrame,
        rows: np.ndarray | slice = slice(None),
        categorical: Collection[str] = (),
        numeric: Collection[str] = (),
    ) -> "Schema":
        """Describe every column by the given rows alone."""
        features = []
        for name, column in columns_of(frame).items():
            if is_numeric(column) and name not in categorical:
                values = column.to_numpy(np.float64, na_value=np.nan)[rows]
                features.append(_number(name, values, may_be_flag=name not in numeric))
            else:
                features.append(_category(name, column.iloc[rows]))
        return cls(features)

    @cached_property
    def feature_of_column(self) -> np.ndarray:
        widths = [feature.width for feature in self.features]
        return np.repeat(np.arange(len(widths)), widths)

    def subset(self, feature_indices: Iterable[int]) -> "Schema":
        return replace(self, features=[self.features[index] for index in feature_indices])

    def cells(self, frame: pd.DataFrame, fill: bool = True) -> np.ndarray:
        """Return float64 (rows, columns): numbers in their own units, and categories one-hot.

        A blank number is the median, or NaN without `fill`. A blank, rare or unseen level is zeros.
        """
        return self._laid_out(frame, np.float64, partial(_values, fill=fill))

    def transform(self, frame: pd.DataFrame) -> np.ndarray:
        """Encode the rows as float32 (rows, columns): the cells, with their numbers scaled."""
        return self._laid_out(frame, np.float32, _curved)

    def _laid_out(
        self, frame: pd.DataFrame, dtype: type, numbers: Callable[[Feature, pd.Series], np.ndarray]
    ) -> np.ndarray:
        columns: np.ndarray = np.zeros((len(frame), len(self.feature_of_column)), dtype)
        start = 0
        for feature, column in self._match(frame):
            if feature.kind == "number":
                columns[:, start] = numbers(feature, column)
            else:
                levels = _values(feature, column)
                rows = np.flatnonzero(levels >= 0)
                columns[rows, start + levels[rows]] = 1
            start += feature.width
        return columns

    def values(self, frame: pd.DataFrame, fill: bool = True) -> np.ndarray:
        """Return float64 (rows, features): numbers, and level indices (negative: none)."""
        values = np.empty((len(frame), len(self.features)))
        for index, (feature, column) in enumerate(self._match(frame)):
            values[:, index] = _values(feature, column, fill)
        return values

    def unseen(self, frame: pd.DataFrame) -> dict[str, int]:
        """Count the cells that hold a level without a column, for the features that have any."""
        counts = {
            feature.name: int((_values(feature, column) == UNSEEN_LEVEL).sum())
            for feature, column in self._match(frame)
            if feature.kind == "category"
        }
        return {name: count for name, count in counts.items() if count}

    def to_json(self) -> dict[str, Any]:
        return {
            "format": _FORMAT,
            "features": [vars(each) | {"levels": list(each.levels)} for each in self.features],
            "positions": self.positions
            and asdict(self.positions) | {"dropped": list(self.positions.dropped)},
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Schema":
        if not isinstance(data, dict) or data.get("format") != _FORMAT:
            raise DataError("The saved preprocessing is damaged, or is from a newer release.")
        try:
            return TypeAdapter(cls).validate_python(data)
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            raise DataError(f"The saved preprocessing is damaged at {where}.") from None

    def _match(self, frame: pd.DataFrame) -> list[tuple[Feature, pd.Series]]:
        found = locate([feature.name for feature in self.features], list(map(str, frame.columns)))
        columns = [column for _, column in frame.items()]
        return [(each, columns[at]) for each, at in zip(self.features, found, strict=True)]


def locate(wanted: Sequence[str], available: Sequence[str]) -> list[int]:
    """Return the position of each wanted column, and name those that are absent or repeated."""
    position = {name: index for index, name in enumerate(available)}
    # A column that is wanted under its own name cannot also stand in for a similar name.
    others = Names(position.keys() - set(wanted))
    found = [name if name in position else others.get(name) for name in wanted]
    if absent := [name for name, match in zip(wanted, found, strict=True) if match is None]:
        raise DataError(f"Columns are missing: {listing(absent)}. Found {listing(available)}.")
    repeated = {name for index, name in enumerate(available) if position[name] != index}
    if repeated := repeated.intersection(found):
        raise DataError(f"Columns occur twice: {listing(sorted(repeated))}. Rename one of each.")
    return [position[name] for name in found if name is not None]


def columns_of(frame: pd.DataFrame) -> dict[str, pd.Series]:
    return {str(name): column for name, column in frame.items()}


def is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "fiu"


def as_numbers(name: str, column: pd.Series) -> np.ndarray:
    """Return a column as float64, NaN where missing, and name a cell that is not a number."""
    if is_numeric(column):
        return column.to_numpy(np.float64, na_value=np.nan)
    codes, levels = factorize(column)
    numbers = pd.to_numeric(pd.Series([*levels, None], dtype=object), errors="coerce")
    for code in np.flatnonzero(numbers.isna()[:-1]):
        if levels[code].lower() not in MISSING_NUMBER:
            raise DataError(
                f"Column {quoted(name)}, data row {np.argmax(codes == code) + 1}: "
                f"{quoted(levels[code])} is not a number. Mend it, or list it in missing=."
            )
    return numbers.to_numpy(np.float64)[codes]


def numeric_features(x: np.ndarray, names: Sequence[str]) -> list[Feature]:
    """Describe the columns of a training matrix, all as numbers."""
    columns = zip(names, x.T, strict=True)
    return [_number(str(name), column.astype(np.float64)) for name, column in columns]


def _curved(feature: Feature, column: pd.Series) -> np.ndarray:
    with np.errstate(over="ignore"):
        scaled = (_values(feature, column) - feature.center) / feature.scale
    return np.arcsinh(np.nan_to_num(scaled))


def _values(feature: Feature, column: pd.Series, fill: bool = True) -> np.ndarray:
    if feature.kind == "number":
        numbers = as_numbers(feature.name, column)
        return np.where(np.isfinite(numbers), numbers, feature.center if fill else np.nan)
    codes, levels = factorize(column)
    known = Names(feature.levels)
    index: dict[str | None, int] = {text: i for i, text in enumerate(feature.levels)}
    if {*feature.levels} in ({"0", "1"}, {"false", "true"}):  # tools differ in how they save a flag
        index |= {"0": 0, "false": 0, "1": 1, "true": 1}
    found = [
        index.get(known.get(text) or text, MISSING_LEVEL if text in MISSING else UNSEEN_LEVEL)
        for text in levels
    ]
    return np.array([*found, MISSING_LEVEL])[codes]


def _number(name: str, values: np.ndarray, may_be_flag: bool = False) -> Feature:
    rows, values = len(values), np.sort(values[np.isfinite(values)])
    if not len(values):
        return Feature(name, "number", unknown=1.0)
    unknown = 1 - len(values) / rows
    low, high = float(values[0]), float(values[-1])
    if may_be_flag and low in (0, -1) and high == 1 and np.isin(values, (low, high)).all():
        return Feature(name, "category", levels=(str(int(low)), "1"), unknown=unknown)
    return Feature(
        name,
        "number",
        integer=bool((values == np.round(values)).all()),
        center=_quantile(values, 0.5),
        scale=_spread(values),
        minimum=low,
        maximum=high,
        unknown=unknown,
    )


def _spread(ordered: np.ndarray) -> float:
    """The interquartile range; for a sparse column, that of the values other than the commonest."""
    if spread := _quantile(ordered, 0.75) - _quantile(ordered, 0.25):
        return spread
    commonest = _quantile(ordered, 0.5)  # it fills the whole middle half
    others = ordered[ordered != commonest]
    if not len(others):
        return 1.0
    spread = _quantile(others, 0.75) - _quantile(others, 0.25)
    return spread or abs(_quantile(others, 0.5) - commonest)


def _quantile(ordered: np.ndarray, share: float) -> float:
    """`np.quantile` of sorted values, without an overhead that dominates on wide tables."""
    index, fraction = divmod(share * (len(ordered) - 1), 1)
    below, above = ordered[int(index)], ordered[int(index) + (fraction > 0)]
    return float(below + fraction * (above - below))


def _category(name: str, column: pd.Series) -> Feature:
    codes, levels = factorize(column)
    counts = dict(zip(levels, np.bincount(codes[codes >= 0]), strict=True))
    commonest = sorted(levels, key=lambda text: (-counts[text], text))[:MAX_LEVELS]
    # A category that is empty in training still needs a column to be selected by.
    kept = tuple(sorted(commonest, key=level_order)) or ("",)
    unknown = 1 - int(sum(counts[text] for text in commonest)) / max(1, len(column))
    return Feature(name, "category", levels=kept, unknown=unknown)
