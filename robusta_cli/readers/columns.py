"""A user's rows as cells, and cells as rows of the user's own types, which their model can take."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from robusta_cli.errors import DataError
from robusta_cli.readers.library import Levels, codes_of
from robusta_cli.tables.read.cells import PLAIN_NUMBER, level, level_order
from robusta_cli.tables.read.names import quoted
from robusta_cli.tables.schema import Feature, Schema, is_numeric
from robusta_cli.threats.naming import level_values

MOST_WIDTH = 20_000
PROBING_ROWS = 64
UNSEEN = "unseen"


@dataclass(frozen=True, eq=False)
class Columns:
    """Unlike an export's encoder, this tells all levels apart, as the audited model may."""

    features: list[Feature]
    levels: list[list[Any]]  # as the user's own values; none for a number
    dtypes: list[Any]
    names: list[Any]
    nones: frozenset[int] = frozenset()  # the categories whose blank is None, and not NaN

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        reference: pd.DataFrame,
        known: Levels,
        categorical: Collection[str] = (),
        numeric: Collection[str] = (),
    ) -> "Columns":
        """Spreads and ranges are those of `reference`. `known` are the model's own categories."""
        names = [str(name) for name in frame.columns]
        declared = {*categorical, *(names[place] for place in known)}
        features = Schema.fit(reference, slice(None), declared, numeric).features
        levels: list[list[Any]] = []
        nones = set()
        for place, (feature, (_, column)) in enumerate(zip(features, frame.items(), strict=True)):
            values = []
            if feature.kind == "category" or not is_numeric(column):
                values = _levels(column, reference.iloc[:, place], known.get(place, ()))
                features[place] = Feature(feature.name, "category", tuple(map(_spelt, values)))
                if _blanks(column, known.get(place, ())) == [None]:
                    nones.add(place)
            elif np.isinf(column.to_numpy(np.float64, na_value=0)).any():
                raise DataError(f"Column {quoted(names[place])} holds infinity. Make it a blank.")
            levels.append(values)
        if sum(feature.width for feature in features) > MOST_WIDTH:
            widest = max(features, key=lambda feature: feature.width)
            raise DataError(
                f"With one for each level there are over {MOST_WIDTH:,} columns, which is the "
                f"limit. The widest is {quoted(widest.name)}, with {widest.width:,}."
            )
        return cls(features, levels, list(frame.dtypes), list(frame.columns), frozenset(nones))

    @classmethod
    def spelt_as(cls, features: list[Feature], frame: pd.DataFrame) -> "Columns":
        """Take an export's features, with each level as `frame` writes it."""
        levels: list[list] = []
        for feature, (_, column) in zip(features, frame.items(), strict=True):
            if not feature.levels:
                levels.append([])
                continue
            index = feature.spellings()
            own = {index.get(level(each)): each for each in column.dropna().unique().tolist()}
            usual = level_values(feature) if column.dtype.kind in "biuf" else None
            spelt = enumerate(usual or feature.levels)
            levels.append([own.get(place, value) for place, value in spelt])
        return cls(features, levels, list(frame.dtypes), list(frame.columns))

    @cached_property
    def encoder(self) -> Schema:
        return Schema(self.features)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum([0, *(feature.width for feature in self.features)])

    def values(self, frame: pd.DataFrame) -> np.ndarray:
        """Return (rows, features): numbers and the places of levels, with NaN for a blank."""
        if self._plain:
            return frame.to_numpy(np.float64, copy=True)
        values = np.empty(frame.shape)
        for place, (levels, (_, column)) in enumerate(zip(self.levels, frame.items(), strict=True)):
            if levels:
                found, seen = pd.factorize(column)
                codes = np.append(pd.Index(levels, object).get_indexer(seen.astype(object)), -1)[
                    found
                ]
                if None in levels:
                    codes[[cell is None for cell in column]] = levels.index(None)
                values[:, place] = np.where(codes < 0, np.nan, codes)
            else:
                values[:, place] = column.to_numpy(np.float64, na_value=np.nan)
        return values

    def cells(self, values: np.ndarray) -> np.ndarray:
        if not any(self.levels):
            return values
        owner = self.encoder.feature_of_column
        category = np.array([len(levels) > 0 for levels in self.levels])[owner]
        return np.where(
            category,
            values[:, owner] == np.arange(len(owner)) - self.starts[owner],
            values[:, owner],
        )

    def values_of(self, cells: np.ndarray) -> np.ndarray:
        values = cells[:, self.starts[:-1]]
        for place in np.flatnonzero([len(levels) for levels in self.levels]):
            own = cells[:, self.starts[place] : self.starts[place + 1]]
            values[:, place] = np.where(own.any(1), own.argmax(1), np.nan)
        return values

    def frame(self, values: np.ndarray) -> pd.DataFrame:
        if self._plain:
            return pd.DataFrame(values.astype(self.dtypes[0]), columns=self.names, copy=False)
        made = {place: self._column(place, each) for place, each in enumerate(values.T.copy())}
        return pd.DataFrame(made, copy=False).set_axis(self.names, axis=1)

    @cached_property
    def _plain(self) -> bool:
        """Whether all are numbers of one type, which is quicker than a column at a time."""
        return not any(self.levels) and set(self.dtypes) in ({np.dtype("f4")}, {np.dtype("f8")})

    @cached_property
    def floats(self) -> list[np.dtype]:
        """The type in which each column holds a fraction. Whole numbers take one that leaves the
        frame's common type, which a model computes in, as it was."""
        own = [
            np.dtype(getattr(each, "numpy_dtype", each.type if each.kind in "biuf" else int))
            for each in self.dtypes
        ]
        numbers = [each for each, levels in zip(own, self.levels, strict=True) if not levels]
        common = np.result_type(*numbers, bool)
        return [next(t for t in (each, common, np.dtype(float)) if t.kind == "f") for each in own]

    def _column(self, place: int, values: np.ndarray) -> Any:
        levels, dtype = self.levels[place], self.dtypes[place]
        if levels:
            codes = np.nan_to_num(values, nan=-1).astype(np.int64)
            if dtype == "category":
                kept = dtype.categories.dtype if len(levels) == len(dtype.categories) else None
                return pd.Categorical.from_codes(codes, pd.Index(levels, kept), dtype.ordered)
            if dtype.kind not in "biuf" or not all(isinstance(each, Real) for each in levels):
                none = place in self.nones
                texts = dtype.kind == "O" and not none and all(isinstance(t, str) for t in levels)
                cells = np.array([*levels, None if none else np.nan], object)[codes]
                return pd.Series(cells, dtype=dtype if texts else object)
            values = np.array([*levels, np.nan], np.float64)[codes]
        with np.errstate(invalid="ignore", over="ignore"):
            if dtype.kind in "biu" and ((whole := values.astype(dtype.type)) == values).all():
                return whole
            return values.astype(self.floats[place])

    def with_level(self, place: int, value: Any) -> "Columns":
        features, levels = list(self.features), list(self.levels)
        levels[place] = [*levels[place], value]
        features[place] = replace(features[place], levels=(*features[place].levels, _spelt(value)))
        return replace(self, features=features, levels=levels)

    def probed(
        self, frame: pd.DataFrame, known: Levels, read: Callable[[pd.DataFrame], Any], used: int
    ) -> tuple["Columns", np.ndarray]:
        """Ask the model, through `read`, which of its `used` columns may be blank. A category
        gains an unseen level, and None beside NaN, if the model takes it and not as a blank."""
        values = self.values(frame.iloc[:PROBING_ROWS])

        def answer(columns: Columns, places: Any, value: float) -> np.ndarray | None:
            changed = values.copy()
            changed[:, places] = value
            try:
                return read(columns.frame(changed))
            except Exception:  # each library refuses in its own way
                return None

        columns, blankable = self, np.ones(len(self.features), bool)
        if answer(self, slice(None), np.nan) is None:
            blankable[:used] = [answer(self, place, np.nan) is not None for place in range(used)]
        for place, levels in enumerate(self.levels[:used]):
            strangers = _strangers(levels) if levels else []
            if levels and len(_blanks(frame.iloc[:, place], known.get(place, ()))) == 2:
                strangers.append(None)
            blank = answer(self, place, np.nan) if strangers else None
            for stranger in strangers:
                wider = columns.with_level(place, stranger)
                found = answer(wider, place, len(columns.levels[place]))
                if found is not None and not (
                    blank is not None and np.array_equal(found, blank, equal_nan=True)
                ):
                    columns = wider
        return columns, blankable


def _levels(column: pd.Series, reference: pd.Series, known: Sequence[Any]) -> list[Any]:
    seen = [*column.dropna().unique().tolist(), *reference.dropna().unique().tolist()]
    if column.dtype == "category":
        seen = [*column.cat.categories, *seen]
    elif set(seen) <= {0, 1} and not known:  # a flag has both its values, whichever are seen
        seen += [False, True] if column.dtype.kind == "b" else [0, 1]
    known = [each for each in known if each is not None]
    met = set(codes_of(seen, known))
    found = list(dict.fromkeys([*seen, *(each for at, each in enumerate(known) if at not in met)]))
    if column.dtype == "category":
        return found or [UNSEEN]
    return sorted(found, key=lambda each: level_order(level(each))) or [UNSEEN]


def _spelt(value: Any) -> str:
    """Text that looks like a number stays as it is: version 1.10 is not 1.1."""
    return value if isinstance(value, str) and PLAIN_NUMBER.fullmatch(value) else level(value)


def _blanks(column: pd.Series, known: Sequence[Any]) -> list[float | None]:
    """Return the ways in which the rows and the model write a blank: NaN, None, both or neither."""
    held = {cell is None for cell in column[column.isna()]} | ({True} if None in known else set())
    return [None if none else np.nan for none in sorted(held)]


def _strangers(levels: list[Any]) -> list[Any]:
    """Return a value that is none of the levels. A flag has no such value."""
    if all(isinstance(each, str) for each in levels):
        texts = (UNSEEN + "_" * size for size in range(len(levels) + 1))
        return [next(text for text in texts if text not in levels)]
    if set(levels) <= {-1, 0, 1} or not all(isinstance(each, int | float) for each in levels):
        return []
    return [max(levels) + 1]
