"""A user's rows as cells, and cells as rows of the user's own types, which their model can take."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from robusta_cli.errors import DataError
from robusta_cli.runtime.encoder import Encoder, Feature, is_numeric
from robusta_cli.tables.read.cells import level, level_order
from robusta_cli.tables.read.names import quoted
from robusta_cli.threats.spec.naming import level_values

MOST_WIDTH = 20_000
UNSEEN = "unseen"


@dataclass(frozen=True, eq=False)
class Columns:
    """Unlike an export's encoder, this tells all levels apart, as the audited model may."""

    features: list[Feature]
    levels: list[list[Any]]  # as the user's own values; none for a number
    dtypes: list[Any]
    names: list[Any]

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        reference: pd.DataFrame,
        known: Mapping[int, Sequence[Any]],
        categorical: Collection[str] = (),
        numeric: Collection[str] = (),
    ) -> "Columns":
        """Spreads and ranges are those of `reference`. `known` are the model's own categories."""
        names = [str(name) for name in frame.columns]
        declared = {*categorical, *(names[place] for place in known)}
        features = Encoder.fit(reference, slice(None), declared, numeric).features
        levels: list[list[Any]] = []
        for place, feature in enumerate(features):
            column, values = frame.iloc[:, place], []
            if feature.kind == "category" or not is_numeric(column):
                values = _levels(column, reference.iloc[:, place], known.get(place, ()))
                features[place] = Feature(feature.name, "category", tuple(map(level, values)))
            elif np.isinf(column).any():
                raise DataError(f"Column {quoted(names[place])} holds infinity. Make it a blank.")
            levels.append(values)
        if sum(feature.width for feature in features) > MOST_WIDTH:
            widest = max(features, key=lambda feature: feature.width)
            raise DataError(
                f"With one for each level there are over {MOST_WIDTH:,} columns, which is the "
                f"limit. The widest is {quoted(widest.name)}, with {widest.width:,}."
            )
        return cls(features, levels, list(frame.dtypes), list(frame.columns))

    @classmethod
    def spelt_as(cls, features: list[Feature], frame: pd.DataFrame) -> "Columns":
        """Take an export's features, with each level as `frame` writes it."""
        levels = []
        for feature, (_, column) in zip(features, frame.items(), strict=True):
            index = feature.spellings() if feature.levels else {}
            own = {index.get(level(each)): each for each in column.dropna().unique().tolist()}
            usual = level_values(feature) if column.dtype.kind in "biuf" else None
            spelt = enumerate(feature.levels and (usual or feature.levels))
            levels.append([own.get(place, value) for place, value in spelt])
        return cls(features, levels, list(frame.dtypes), list(frame.columns))

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.features)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum([0, *(feature.width for feature in self.features)])

    def values(self, frame: pd.DataFrame) -> np.ndarray:
        """Return (rows, features): numbers and the places of levels, with NaN for a blank."""
        values = np.empty(frame.shape)
        for place, (levels, (_, column)) in enumerate(zip(self.levels, frame.items(), strict=True)):
            if levels:
                found = pd.Index(levels, dtype=object).get_indexer(column.astype(object))
                values[:, place] = np.where(found < 0, np.nan, found)
            else:
                values[:, place] = column.to_numpy(np.float64, na_value=np.nan)
        return values

    def cells(self, values: np.ndarray) -> np.ndarray:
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
        made = [
            _column(values[:, place], self.levels[place], dtype)
            for place, dtype in enumerate(self.dtypes)
        ]
        return pd.DataFrame(dict(enumerate(made)), copy=False).set_axis(self.names, axis=1)

    def with_level(self, place: int, value: Any) -> "Columns":
        features, levels = list(self.features), list(self.levels)
        levels[place] = [*levels[place], value]
        features[place] = replace(features[place], levels=(*features[place].levels, level(value)))
        return replace(self, features=features, levels=levels)

    def probed(
        self, values: np.ndarray, read: Callable[[pd.DataFrame], np.ndarray], used: int
    ) -> tuple["Columns", np.ndarray]:
        """Ask the model, through `read`, which of its `used` columns may be blank. A category
        gains an unseen level if the model takes one, and not as a blank."""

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
            if levels and (stranger := _stranger(levels)) is not None:
                wider = columns.with_level(place, stranger)
                unseen, blank = answer(wider, place, len(levels)), answer(self, place, np.nan)
                if unseen is not None and not (
                    blank is not None and np.array_equal(unseen, blank, equal_nan=True)
                ):
                    columns = wider
        return columns, blankable


def _levels(column: pd.Series, reference: pd.Series, known: Sequence[Any]) -> list[Any]:
    seen = [*column.dropna().unique().tolist(), *reference.dropna().unique().tolist()]
    if column.dtype == "category":
        seen = [*column.cat.categories, *seen]
    elif set(seen) <= {0, 1} and not known:  # a flag has both its values, whichever are seen
        seen += [False, True] if column.dtype.kind == "b" else [0, 1]
    spelt = set(map(level, seen))
    found = list(dict.fromkeys([*seen, *(each for each in known if level(each) not in spelt)]))
    if column.dtype == "category":
        return found or [UNSEEN]
    return sorted(found, key=lambda each: level_order(level(each))) or [UNSEEN]


def _stranger(levels: list[Any]) -> Any:
    """Return a value that is none of the levels. A flag has no such value."""
    if all(isinstance(each, str) for each in levels):
        return next(
            text for size in range(len(levels) + 1) if (text := UNSEEN + "_" * size) not in levels
        )
    if set(levels) <= {-1, 0, 1} or not all(isinstance(each, int | float) for each in levels):
        return None
    return max(levels) + 1


def _column(values: np.ndarray, levels: list[Any], dtype: Any) -> Any:
    if levels:
        codes = np.nan_to_num(values, nan=-1).astype(np.int64)
        if dtype == "category":
            return pd.Categorical.from_codes(codes, levels, dtype.ordered)
        values = np.array([*levels, np.nan], object)[codes]
        if dtype.kind not in "biuf":
            return pd.Series(values, dtype=dtype)
        values = values.astype(np.float64)
    if dtype.kind in "biu" and (values % 1 == 0).all() and (abs(values) < 2**62).all():
        return values.astype(bool if dtype.kind == "b" else np.int64)
    return values
