"""How a table meets another library's model: its columns, their levels, and its classes."""

import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from robusta_cli.errors import DataError
from robusta_cli.readers.library import Levels, LibraryModel, ranks
from robusta_cli.tables.read.cells import factorize, level, level_order
from robusta_cli.tables.read.names import Names, fold, listing
from robusta_cli.tables.schema import Feature, Native, Schema, is_numeric, locate

CLEARLY = 2  # standard errors, by which the assumed order of classes must fit the scores
PROBING_ROWS = 64
UNSEEN = "unseen"
FLAG_LEVELS = {-1, 0, 1}
FLAGS = {"false": False, "true": True}
_FLAG_LABELS = {"false": "0", "true": "1"}


def model_columns(model: LibraryModel, names: Sequence[str], notes: list[str]) -> list[int]:
    """Return the position in the table of each of the model's inputs."""
    if model.names is not None:
        # LightGBM and ONNX write an underscore for what a name of theirs may not hold.
        plain = [name if name in model.names else _underscored(name) for name in names]
        available = [
            new if plain.count(new) == 1 else old for old, new in zip(names, plain, strict=True)
        ]
        wanted = []
        for name in model.names:
            respelt = name not in available and _underscored(name) in available
            wanted.append(_underscored(name) if respelt else name)
        return locate(wanted, available)
    if model.width not in (None, len(names)):
        raise DataError(
            f"The model takes {model.width} columns and does not name them, while the table has "
            f"{len(names)} beside the target. Leave out the others, with drop= for a file."
        )
    if model.width:
        notes.append("The model does not name its columns, so they were taken in order.")
    return list(range(len(names)))


def _underscored(name: str) -> str:
    return re.sub(r"\W", "_", name)


def schema_of(
    frame: pd.DataFrame,
    reference: pd.DataFrame,
    known: Levels,
    categorical: Collection[str],
    numeric: Collection[str],
) -> Schema:
    """Return a schema that tells all levels apart, as the model may, and knows the user's types.

    Spreads and ranges are those of `reference`. `known` are the model's own categories.
    """
    declared = {*categorical, *(str(frame.columns[place]) for place in known)}
    fitted = Schema.fit(reference, categorical=declared, numeric=numeric).features
    columns = [column for _, column in frame.items()]
    numbers = {
        place: _numpy_type(column.dtype)
        for place, column in enumerate(columns)
        if fitted[place].kind == "number" and is_numeric(column)
    }
    common_type = np.result_type(*numbers.values(), bool)
    features = []
    for place, (feature, column) in enumerate(zip(fitted, columns, strict=True)):
        # Whole numbers take fractions in a type that leaves the frame's common type as it was,
        # since a model computes in that.
        types = (_numpy_type(column.dtype), common_type, np.dtype(float))
        fraction_dtype = next(dtype for dtype in types if dtype.kind == "f")
        native = Native(column.name, column.dtype, fraction_dtype=fraction_dtype)
        if place not in numbers:
            model_levels = known.get(place, [])
            if _blanks(column, model_levels) == {None}:
                native = replace(native, blank=None)
            cells = _levels(column, reference.iloc[:, place], model_levels)
            features.append(_category(feature.name, native, cells))
        else:
            features.append(replace(feature, native=native))
    return Schema(features)


def _numpy_type(dtype: Any) -> np.dtype:
    return np.dtype(getattr(dtype, "numpy_dtype", dtype.type if dtype.kind in "biuf" else int))


def _category(name: str, native: Native, cells: Sequence[Any]) -> Feature:
    native = replace(native, cells=tuple(cells))
    return Feature(name, "category", tuple(map(_spelt, cells)), native=native)


def _spelt(cell: Any) -> str:
    """Text stays as it is, since the model tells "1.10" from "1.1", and " a" from "a"."""
    return cell if isinstance(cell, str) and level(cell) not in FLAGS else level(cell)


def _levels(column: pd.Series, reference: pd.Series, known: Sequence[Any]) -> list[Any]:
    """Return the levels of the rows, and those that only the model knows."""
    seen = column.dropna().unique().tolist() + reference.dropna().unique().tolist()
    if column.dtype == "category":
        seen = [*column.cat.categories, *seen]
    elif set(seen) <= {0, 1} and not known:  # a flag has both its values, whichever are seen
        seen += [False, True] if column.dtype.kind == "b" else [0, 1]
    levels = list(dict.fromkeys(seen + [cell for cell in known if cell is not None]))
    if column.dtype != "category":
        levels.sort(key=lambda cell: level_order(level(cell)))
    return levels or [UNSEEN]


def _blanks(column: pd.Series, known: Sequence[Any]) -> set[float | None]:
    """Return the ways in which the rows and the model write a blank: NaN, None, both or neither."""
    blanks = {None if cell is None else np.nan for cell in column[column.isna()]}
    return blanks | {None}.intersection(known)


def probe_blanks(
    schema: Schema, frame: pd.DataFrame, known: Levels, tell: Callable[[pd.DataFrame], Any]
) -> tuple[Schema, np.ndarray]:
    """Return the schema with further levels, and which features the model takes a blank in.

    A category gains an unseen level, and None beside NaN, if the model takes it and not as a blank.
    `tell` returns what the model can tell of rows, or None if it refuses them.
    """
    values = schema.values(frame.iloc[:PROBING_ROWS])

    def answer(features: list[Feature], places: Any, value: float) -> np.ndarray | None:
        changed = values.copy()
        changed[:, places] = value
        return tell(Schema(features).frame(changed))

    features = schema.features
    blankable = np.ones(len(features), bool)
    if answer(features, slice(None), np.nan) is None:
        blankable[:] = [
            answer(features, place, np.nan) is not None for place in range(len(features))
        ]
    for place in np.flatnonzero(schema.is_category).tolist():
        strangers = _strangers(features[place].native.cells)
        if len(_blanks(frame.iloc[:, place], known.get(place, ()))) == 2:
            strangers.append(None)
        as_blank = answer(features, place, np.nan) if strangers else None
        for stranger in strangers:
            feature = features[place]
            wider = features.copy()
            wider[place] = _category(
                feature.name, feature.native, [*feature.native.cells, stranger]
            )
            as_level = answer(wider, place, feature.width)
            if as_level is None:
                continue
            if as_blank is None or not np.array_equal(as_level, as_blank, equal_nan=True):
                features = wider
    return Schema(features), blankable


def _strangers(levels: Sequence[Any]) -> list[Any]:
    """Return a list of one value that is none of the levels. A flag has no such value."""
    if all(isinstance(cell, str) for cell in levels):
        text = UNSEEN
        while text in levels:
            text += "_"
        return [text]
    if set(levels) <= FLAG_LEVELS or not all(isinstance(cell, int | float) for cell in levels):
        return []
    return [max(levels) + 1]


def open_categories(schema: Schema, known: Levels) -> frozenset[int]:
    """Return the categories of which a model that we cannot read may know further levels."""
    places = []
    for place, feature in enumerate(schema.features):
        is_listed = known.get(place, feature.native.dtype == "category")
        if not (is_listed or set(feature.native.cells) <= FLAG_LEVELS):
            places.append(place)
    return frozenset(places)


def class_numbers(
    own: Sequence[object] | None,
    given: Sequence[object],
    column: pd.Series,
    scores: np.ndarray,
    notes: list[str],
) -> tuple[list[str], np.ndarray]:
    """Return the label of each of the model's classes, and each row's class (-1 for no label).

    The classes are those `given` by the user, or else the model's `own`, or else only numbered.
    """
    codes, seen = factorize(column)
    count = scores.shape[1]
    numbered = list(map(str, range(count)))
    labels = list(map(level, given or own or numbered))
    if len(labels) != count or len(set(labels)) != count:
        raise DataError(f"classes should name each of the model's {count} outputs once.")
    if len(seen) > count:  # FRAUD is fraud, unless the model has both
        rarest_first = np.bincount(codes[codes >= 0]).argsort()
        usual = {fold(seen[code]): seen[code] for code in rarest_first}
        seen = [label if label in labels else usual[fold(label)] for label in seen]
    places = _places(seen, labels)
    assumed = None in places.values() and labels == numbered and not given and len(places) == count
    if assumed:
        labels = sorted(places, key=level_order)
        places = _places(seen, labels)
    strangers = [label for label, place in places.items() if place is None]
    if strangers:
        raise DataError(
            f"The labels {listing(strangers)} are not among the model's classes, "
            f"{listing(labels)}. Name its outputs in order, as in classes=ham,spam."
        )
    y = np.array([*map(places.get, seen), -1])[codes]
    if assumed:
        _check_order(labels, y[y >= 0], scores[y >= 0])
        notes.append(f"The model numbers its classes; they were taken to be {listing(labels)}.")
    spelling = {place: label for label, place in places.items()}
    return [spelling.get(place, label) for place, label in enumerate(labels)], y


def class_number(label: object, labels: Sequence[str]) -> int | None:
    return _places([level(label)], list(map(level, labels)))[level(label)]


def _places(seen: list[str], labels: list[str]) -> dict[str, int | None]:
    """Return the place of each of `seen` among the labels, where true is 1 and false is 0."""
    place_of: dict[Any, int] = {
        _FLAG_LABELS.get(label, label): at for at, label in enumerate(labels)
    }
    known = Names(place_of)
    return {label: place_of.get(known.get(_FLAG_LABELS.get(label, label))) for label in seen}


def _check_order(labels: list[str], y: np.ndarray, scores: np.ndarray) -> None:
    """Refuse unless each output clearly ranks the rows of its own label highest.

    Decisions would not show that: a detector of a rare class may never decide for it.
    """
    groups = pd.DataFrame(ranks(scores) - 0.5 - 0.5 / len(y)).groupby(y)
    _, best = linear_sum_assignment(groups.mean().T, maximize=True)
    sizes = groups.size()
    evidence = np.diag(groups.sum()) / np.sqrt(sizes * (len(y) - sizes) / len(y) / 12)
    if (np.diff(best) < 0).any() or evidence.mean() < CLEARLY:
        raise DataError(
            "The model numbers its classes, and its scores do not bear out their sorted order. "
            f"Name its outputs in order, perhaps classes={','.join(labels[at] for at in best)}."
        )
