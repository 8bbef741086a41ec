"""What the columns of a table are, and how their cells become values and come back.

A *value* is a float64: a number in its own units, the code of a level, or NaN for a blank.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import TypeAdapter, ValidationError

from robusta_cli.errors import DataError
from robusta_cli.tables.read.cells import (
    MISSING_NUMBER,
    PLAIN_NUMBER,
    by_word,
    factorize,
    level,
    level_order,
)
from robusta_cli.tables.read.names import Names, listing, quoted

MAX_LEVELS = 100  # that a network tells apart, as each takes an input of its own
LEAST_LEVEL_ROWS = 5  # for a level of a category that has more than those
_FORMAT = 1
_FLAG_NUMBERS = {"false": 0.0, "true": 1.0}


@dataclass(frozen=True, eq=False)
class Native:
    """How the user's own frame holds a column, which their model may depend on."""

    label: Any
    dtype: Any
    cells: tuple[Any, ...] = ()  # one for each level
    blank: Any = np.nan  # or None
    fraction_dtype: Any = np.dtype(float)  # noqa: RUF009  # what a fraction is held in

    def column(self, values: np.ndarray) -> Any:
        """Return values as the user's own cells, in their own type where it can hold them."""
        if self.cells:
            codes = level_codes(values)
            if self.dtype == "category":
                return self._categorical(codes)
            if self.dtype.kind not in "biuf" or not all(isinstance(c, Real) for c in self.cells):
                return self._objects(codes)
            values = np.array([*self.cells, np.nan], float)[codes]
        with np.errstate(invalid="ignore", over="ignore"):
            if self.dtype.kind in "biu" and (values.astype(self.dtype.type) == values).all():
                return values.astype(self.dtype.type)
            return values.astype(self.fraction_dtype)

    def _categorical(self, codes: np.ndarray) -> pd.Categorical:
        categories = self.dtype.categories
        if len(self.cells) != len(categories) or tuple(categories) != self.cells:
            categories = pd.Index(self.cells)
        return pd.Categorical.from_codes(codes, categories, self.dtype.ordered)

    def _objects(self, codes: np.ndarray) -> pd.Series:
        cells = np.array([*self.cells, self.blank], object)[codes]
        is_text = self.blank is not None and all(isinstance(cell, str) for cell in self.cells)
        return pd.Series(cells, dtype=self.dtype if is_text and self.dtype.kind == "O" else object)


@dataclass(frozen=True)
class Feature:
    """One column, as the training rows show it. A category has only levels.

    Of more than `MAX_LEVELS` levels, that many of the commonest come first.
    """

    name: str
    kind: Literal["number", "category"]
    levels: tuple[str, ...] = ()
    integer: bool = False
    center: float = 0.0  # the median
    scale: float = 1.0  # the robust spread
    minimum: float = 0.0
    maximum: float = 0.0
    unknown: float | None = None  # the share of blanks and rare levels; format 1 lacks it
    pooled: bool = False  # whether some levels were too rare to keep, and count as blanks
    # How the table typed each level, the commonest way first; none if they were numbers.
    spellings: tuple[tuple[str, ...], ...] = ()
    native: Any = None  # a `Native`, where rows go back to their user. It is never stored

    @property
    def width(self) -> int:
        """How many inputs a network has for it."""
        return len(self.levels) or 1

    @property
    def lacks_levels(self) -> bool:
        """Whether training may have seen other levels too. Before format 4, only the width says."""
        return self.pooled or self.width == MAX_LEVELS

    def narrowed(self) -> "Feature":
        """Return the feature with only the levels that a network has inputs for."""
        if self.width <= MAX_LEVELS:
            return self
        native = self.native and replace(self.native, cells=self.native.cells[:MAX_LEVELS])
        levels = self.levels[:MAX_LEVELS]
        spellings = self.spellings[:MAX_LEVELS]
        return replace(self, levels=levels, spellings=spellings, pooled=True, native=native)

    @cached_property
    def level_numbers(self) -> list[float] | None:
        """What each level counts as in a relation or a formula; None if some are words."""
        if all(text in _FLAG_NUMBERS or PLAIN_NUMBER.fullmatch(text) for text in self.levels):
            return [float(_FLAG_NUMBERS.get(text, text)) for text in self.levels]
        return None

    @cached_property
    def _codes(self) -> dict[str, int]:
        codes = {text: code for code, text in enumerate(self.levels)}
        if codes.keys() in ({"0", "1"}, {"false", "true"}):  # tools differ in how they save a flag
            codes |= {"0": 0, "false": 0, "1": 1, "true": 1}
        for code, spellings in enumerate(self.spellings):
            codes |= dict.fromkeys(spellings, code)
        return codes

    @cached_property
    def _level_names(self) -> Names:
        return Names(self.levels)

    def code(self, cell: Any) -> int:
        """Return the code of a cell's level, or -1. A spelling that is no level's is forgiven."""
        if isinstance(cell, str) and cell in self._codes:
            return self._codes[cell]
        text = level(cell)
        return self._codes.get(self._level_names.get(text) or text, -1)

    def values(self, column: pd.Series) -> np.ndarray:
        if self.kind == "number":
            return as_numbers(self.name, column)
        native_cells = self.native.cells if self.native else ()
        exact = {cell: code for code, cell in enumerate(native_cells)}
        places, cells = pd.factorize(column)
        codes = [exact[cell] if cell in exact else self.code(cell) for cell in cells.tolist()]
        row_codes = np.array([*codes, -1])[places]
        if None in exact:  # the model tells None from NaN
            row_codes[[cell is None for cell in column]] = exact[None]
        return np.where(row_codes < 0, np.nan, row_codes)


@dataclass(frozen=True)
class Positions:
    """The layout of a training file without a header, counted from 1, to line up later files."""

    width: int
    target: int
    dropped: tuple[int, ...] = ()


@dataclass(frozen=True)
class Schema:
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
        """Describe every column by the given rows alone. `categorical` ones are taken as spelt."""
        features = []
        for label, column in frame.items():
            name = str(label)
            if is_numeric(column) and name not in categorical:
                numbers = as_numbers(name, column)[rows]
                features.append(number_feature(name, numbers, may_be_flag=name not in numeric))
            else:
                features.append(_category_feature(name, column.iloc[rows], name in categorical))
        return cls(features)

    @cached_property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @cached_property
    def is_category(self) -> np.ndarray:
        return np.array([feature.kind == "category" for feature in self.features], bool)

    def subset(self, features: Iterable[int]) -> "Schema":
        return replace(self, features=[self.features[index] for index in features])

    def narrowed(self) -> "Schema":
        """Return the schema with at most `MAX_LEVELS` levels a category. These keep their codes."""
        return replace(self, features=[feature.narrowed() for feature in self.features])

    def values(self, frame: pd.DataFrame) -> np.ndarray:
        """Return the values (rows, features) of a frame. An unknown level is a blank."""
        names = list(map(str, frame.columns))
        if names != self.names:
            frame = frame.iloc[:, locate(self.names, names)]
        values = np.empty(frame.shape)
        for index, (_, column) in enumerate(frame.items()):
            values[:, index] = self.features[index].values(column)
        return values

    def frame(self, values: np.ndarray) -> pd.DataFrame:
        """Return values as the user's own cells and types. Each feature needs its `native`."""
        natives = [feature.native for feature in self.features]
        labels = [native.label for native in natives]
        dtype, *other_dtypes = {native.dtype for native in natives}
        if not other_dtypes and not self.is_category.any() and dtype in (np.float32, np.float64):
            return pd.DataFrame(values.astype(dtype), columns=labels, copy=False)  # far quicker
        columns = map(Native.column, natives, values.T.copy())
        return pd.DataFrame(dict(enumerate(columns)), copy=False).set_axis(labels, axis=1)

    def to_json(self) -> dict[str, Any]:
        stored = asdict(replace(self, features=[replace(f, native=None) for f in self.features]))
        for feature in stored["features"]:
            del feature["native"]
        return {"format": _FORMAT, **stored}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Schema":
        if not isinstance(data, dict) or data.get("format") != _FORMAT:
            raise DataError("The saved preprocessing is damaged, or is from a newer release.")
        try:
            return TypeAdapter(cls).validate_python(data)
        except ValidationError as error:
            where = ".".join(map(str, error.errors()[0]["loc"]))
            raise DataError(f"The saved preprocessing is damaged at {where}.") from None


def level_codes(values: np.ndarray) -> np.ndarray:
    """Return a category's values as integers. A blank is -1, and so indexes a list's last item."""
    return np.where(np.isnan(values), -1, values).astype(np.int64)


def same(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Compare values, taking a blank as equal to a blank."""
    return (first == second) | (np.isnan(first) & np.isnan(second))


def locate(wanted: Sequence[str], available: Sequence[str]) -> list[int]:
    """Return the position of each wanted column, and name those that are absent or repeated."""
    position = {name: index for index, name in enumerate(available)}
    # A column that is wanted under its own name cannot also stand in for a similar name.
    others = Names(position.keys() - set(wanted))
    matches = [name if name in position else others.get(name) for name in wanted]
    absent = [name for name, match in zip(wanted, matches, strict=True) if match is None]
    if absent:
        raise DataError(f"Columns are missing: {listing(absent)}. Found {listing(available)}.")
    repeated = {name for index, name in enumerate(available) if position[name] != index}
    if repeated := repeated.intersection(matches):
        raise DataError(f"Columns occur twice: {listing(sorted(repeated))}. Rename one of each.")
    return [position[name] for name in matches if name is not None]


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


def number_feature(name: str, column: np.ndarray, may_be_flag: bool = False) -> Feature:
    """Describe a column of float64. One that holds only 1 and either 0 or -1 may be a flag."""
    numbers = np.sort(column[np.isfinite(column)])
    if not len(numbers):
        return Feature(name, "number", unknown=1.0)
    unknown = 1 - len(numbers) / len(column)
    low, high = numbers[[0, -1]].tolist()
    if may_be_flag and low in (0, -1) and high == 1 and np.isin(numbers, (low, high)).all():
        return Feature(name, "category", levels=(str(int(low)), "1"), unknown=unknown)
    return Feature(
        name,
        "number",
        integer=bool((numbers == np.round(numbers)).all()),
        center=_quantile(numbers, 0.5),
        scale=_spread(numbers),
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
    below = ordered[int(index)]
    above = ordered[int(index) + (fraction > 0)]
    return float(below + fraction * (above - below))


def _category_feature(name: str, column: pd.Series, as_spelt: bool) -> Feature:
    counts = Counter[str]()
    for cell, count in Counter(column.dropna().tolist()).items():
        counts[cell if isinstance(cell, str) else level(cell)] += count
    texts = list(counts)
    groups = [[text] for text in texts]
    if not as_spelt:
        groups = [[texts[i] for i in places] for places in by_word(texts, list(counts.values()))]
    # A level is named by its plainest spelling, unless that is another's too, as of 1.1 and 1.10.
    plain_names = [level(group[0]) for group in groups]
    namesakes = Counter(plain_names)
    spellings = {}
    rows = {}
    for plain, group in zip(plain_names, groups, strict=True):
        text = plain if namesakes[plain] == 1 else group[0]
        spellings[text] = tuple(group)
        rows[text] = sum(counts[typed] for typed in group)

    kept = sorted(rows, key=lambda text: (-rows[text], text))
    if len(kept) > MAX_LEVELS:  # the rare ones teach nothing, and may be somebody's address
        kept = [text for text in kept if rows[text] >= LEAST_LEVEL_ROWS]
    kept[:MAX_LEVELS] = sorted(kept[:MAX_LEVELS], key=level_order)
    return Feature(
        name,
        "category",
        levels=tuple(kept) or ("",),  # one that is empty still needs a level to be selected by
        unknown=1 - sum(rows[text] for text in kept) / max(1, len(column)),
        pooled=len(kept) < len(rows),
        spellings=() if is_numeric(column) else tuple(spellings[text] for text in kept),
    )
