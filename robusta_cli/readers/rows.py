"""The labelled rows that a model is audited on, from memory or from a file."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from robusta_cli.errors import DataError
from robusta_cli.export.export import Export
from robusta_cli.readers.library import Categories, LibraryModel, Trees, Unreadable, as_hashed
from robusta_cli.readers.matching import FLAGS, UNSEEN, model_columns, schema_of
from robusta_cli.readers.real import Container
from robusta_cli.tables.later_files import LaterReader, source_of
from robusta_cli.tables.read.cells import MISSING, Column, level
from robusta_cli.tables.read.inputs import as_frame, blaming, has_names, is_file, load, usable
from robusta_cli.tables.read.names import Names, listing, tidy
from robusta_cli.tables.read.numbers import Notation
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.raw import Request, unique_names
from robusta_cli.tables.read.reading import TypedTable, interpret
from robusta_cli.tables.schema import Schema, is_numeric, locate
from robusta_cli.tables.table import Given

PANDAS_BLANKS = MISSING - {"?", "\\N"} | {"None", "null"}
PROBING_ROWS = 2000


@dataclass(frozen=True)
class Rows:
    given: Given
    labels: pd.Series
    dropped: Collection[str]  # a threat may name them, to no effect
    reference: pd.DataFrame | None  # training rows, for spreads and ranges
    categorical: Collection[str]
    numeric: Collection[str]
    container: Container = "frame"  # the model is given rows as the user's were
    libsvm: bool = False
    missing: float | None = None  # what the user says that the model takes for a blank

    def schema_of(self, frame: pd.DataFrame, known: dict[int, list[Any]]) -> Schema:
        """Return the schema of some of the columns. `known` are the model's own categories."""
        reference = frame
        if self.reference is not None:
            places = locate(names_of(frame), names_of(self.reference))
            reference = self.reference.iloc[:, places].set_axis(frame.columns, axis=1)
        return schema_of(frame, reference, known, self.categorical, self.numeric)


def names_of(frame: pd.DataFrame) -> list[str]:
    return list(map(str, frame.columns))


def rows_in_memory(
    X: Any, y: Any, train: Any, model_names: Sequence[str], options: TableOptions
) -> Rows:
    """The columns of an array get the model's names, if it has any."""
    frame = usable(as_frame(X))
    reference = None if train is None else usable(as_frame(train))
    container: Container = "frame"
    if not has_names(X):
        container = "sparse" if issparse(X) else "array"
        if len(model_names) not in (0, frame.shape[1]):
            raise DataError(
                f"The model takes {len(model_names)} columns, and X has {frame.shape[1]}."
            )
        if len(model_names):
            frame = frame.set_axis(model_names, axis=1)
            if reference is not None:
                reference = reference.set_axis(model_names, axis=1)
    names = Names(names_of(frame))
    as_typed = frame.reset_index(drop=True).take
    aside = dropped = names.find_all(options.drop, "drop")
    if options.target is not None:
        target = names.find(options.target, "y")
        aside = [*dropped, target]
        y = frame.iloc[:, names.names.index(target)]
    labels = pd.Series(np.ravel(y))
    if len(labels) != len(frame):
        raise DataError(f"y has {len(labels):,} labels for {len(frame):,} rows.")
    if aside:
        frame = frame.loc[:, [name not in aside for name in names.names]]
    return Rows(
        Given(frame, as_typed, has_names=has_names(X)),
        labels,
        dropped,
        reference,
        names.find_all(options.categorical, "categorical"),
        names.find_all(options.numeric, "numeric"),
        container,
    )


def rows_in_file(
    path: Any,
    train: Any,
    model: LibraryModel | Export,
    first_index: int | None,
    options: TableOptions,
) -> Rows:
    """The columns of an export are read as `predict` reads them."""
    if isinstance(model, Export) and options.decimal is None:
        options = options.model_copy(update={"decimal": Notation.from_json(model.reading).decimal})
    table, frame = _read(path, model, options)
    if options.target is None:
        raise DataError(
            f"Name the labels' column with target=. The columns are {listing(table.names.names)}."
        )
    reference = None
    if train is not None:
        reference = _read(train, model, options)[1] if is_file(train) else as_frame(train)

    if isinstance(model, Export):
        own, _ = LaterReader.of(model.schema, model.reading, options).read_whole(path)
        for place, name in zip(locate(model.names, names_of(frame)), own, strict=True):
            frame.isetitem(place, own[name].reindex(table.source_rows).array)
    else:
        if table.libsvm and model.names is None and model.width:
            columns = _libsvm_columns(frame, model, model.width, first_index, table.notes)
            frame = frame.reindex(columns=columns, fill_value=0.0)
        if reference is None:
            table.notes.append(
                "Spreads and ranges are those of this file. train= takes them from another."
            )
        elif table.libsvm:
            reference = reference.reindex(columns=frame.columns, fill_value=0.0)
    source = source_of(path, _request(model, options))
    return Rows(
        Given(frame, lambda at: source(table.source_rows[at]), table.notation, notes=table.notes),
        table.columns[table.names.find(options.target, "target")],
        [*table.names.find_all(options.drop, "drop"), *table.index],
        reference,
        table.names.find_all(options.categorical, "categorical"),
        table.names.find_all(options.numeric, "numeric"),
        libsvm=table.libsvm,
    )


def _request(model: LibraryModel | Export, options: TableOptions) -> Request:
    encoding = model.reading.get("encoding") if isinstance(model, Export) else None
    return Request(options, encoding=encoding)


def _read(
    path: Any, model: LibraryModel | Export, options: TableOptions
) -> tuple[TypedTable, pd.DataFrame]:
    """Return a file's table, and the columns that are left for a model.

    Another library's model gets each cell as pandas reads it, or as a level that the model knows.
    """
    is_export = isinstance(model, Export)
    with blaming(path):
        raw = load(path, _request(model, options))
        stored = dict(zip(unique_names(raw), raw.columns, strict=True))
        table = interpret(raw, options.model_copy(update={"categorical": ()}), not is_export)
    aside = list(table.index)
    for key, typed in (("target", [options.target or ""]), ("drop", options.drop)):
        with suppress(DataError):  # a file of training rows need not have those
            aside += table.names.find_all(typed, key)
    frame = table.frame().drop(columns=aside)
    if isinstance(model, Export) or table.libsvm or options.target is None:
        return table, frame.set_axis(table.source_rows)

    table.notes[:] = [note for note in table.notes if not note.startswith("Marks such as NA")]
    blanks = frozenset() if Path(path).suffix in (".parquet", ".pq") else PANDAS_BLANKS
    blanks = blanks.difference(options.not_missing)
    stored = {name: stored[name].take(table.source_rows) for name in frame}
    for name, column in stored.items():
        frame[name] = _as_pandas_reads(column, frame[name], blanks, options.missing)
    own = frame.iloc[:, model_columns(model, names_of(frame), [])]
    listed = own.columns.intersection(table.names.find_all(options.categorical, "categorical"))
    known = {}
    with suppress(Exception):  # it is said in full when the model is asked
        known = model.levels(own.astype(dict.fromkeys(listed, "category")))
    unnamed = {}
    for place, levels in known.items():
        name = own.columns[place]
        typed = stored[name].to_pandas().astype(object).map(str, "ignore").rename(name)
        typed = typed.mask(typed.isin(options.missing))
        if levels:
            frame[name] = _as_levels(typed, frame[name], levels, table.notes)
        else:
            unnamed[name] = typed.fillna("")
    frame = frame.assign(**_more_familiar(model, frame[own.columns], unnamed))
    return table, frame.set_axis(table.source_rows)


def _as_pandas_reads(
    stored: Column, ours: pd.Series, blanks: Collection[str], missing: Collection[str]
) -> pd.Series:
    """Return a column in the type and the spelling that pandas gives it, with the user's `missing`
    marks as blanks too. `ours` is our own reading, which knows more ways to write a number."""
    cells = stored.to_pandas()
    if is_numeric(ours):
        if is_numeric(cells):
            return cells.mask(ours.isna())
        has_points = (ours % 1 != 0).any() or cells.astype(str).str.contains("[.eE]").any()
        return ours if has_points or abs(ours).max() > 2**53 else ours.astype(int)
    if ours.dtype.kind == "M" or (ours.dtype == "category" and is_numeric(ours.cat.categories)):
        return ours
    text = cells.astype(object).map(str, "ignore")
    cells = cells.mask(text.isin(blanks) | text.map(tidy, "ignore").isin(missing))
    flags = {cell: FLAGS.get(level(cell)) for cell in cells.dropna().unique()}
    if None in flags.values() or cells.dtype == "category":
        return cells
    return cells.map(flags).astype("boolean" if cells.hasnans else bool)


def _as_levels(typed: pd.Series, cells: pd.Series, levels: list[Any], notes: list[str]) -> Any:
    """Return a category's `cells` as the model's levels. A spelling is forgiven only if the model
    does not know it, and if the column does not hold the level that it resembles too."""
    if any(isinstance(cell, str) for cell in levels):
        cells = typed.where(cells.notna() | typed.isin(levels))
    seen = set(cells.dropna().tolist())
    absent = {_plain(cell): cell for cell in levels if cell not in seen and cell is not None}
    if not cells.hasnans:
        absent = dict.fromkeys(MISSING, np.nan) | absent
    respelt = {cell: absent[_plain(cell)] for cell in seen - set(levels) if _plain(cell) in absent}
    if respelt:
        notes.append(
            f"Some levels of {typed.name!r} were respelt as the model's: "
            f"{listing(map(str, respelt))}."
        )
    cells = cells.astype(object).map(lambda cell: respelt.get(cell, cell), "ignore")
    return cells.astype("category") if isinstance(levels, Categories) else cells


def _plain(cell: Any) -> str:
    """Return what is left of a level without its type and stray spaces. "007" is not "7"."""
    return tidy(cell) if isinstance(cell, str) and level(cell) not in FLAGS else level(cell)


def _more_familiar(
    model: LibraryModel, frame: pd.DataFrame, typed: dict[str, pd.Series]
) -> dict[str, pd.Series]:
    """Return the text of the categories whose levels a model does not name, as CatBoost does not.

    It is as `typed`, unless the model knows more of the rows as `frame` has them: 7 for 007.
    """
    sample = frame.assign(**typed)[:PROBING_ROWS]

    def familiar(name: str, cells: pd.Series | str) -> int:
        scores, as_unseen = (model.scores(sample.assign(**{name: c})) for c in (cells, UNSEEN))
        return (scores != as_unseen).any(1).sum()

    texts = dict(typed)
    for name, cells in typed.items():
        read = (
            frame[name]
            .astype(object)
            .map(lambda cell: tidy(as_hashed(cell)), "ignore")
            .fillna(cells)
        )
        if read.nunique() == cells.nunique() and (read != cells).any():
            as_typed = familiar(name, cells)
            is_word = frame[name].dtype.kind == "O"
            if familiar(name, read) > as_typed and not (is_word and as_typed):
                texts[name] = read
    return texts


def _libsvm_columns(
    frame: pd.DataFrame, model: LibraryModel, width: int, first: int | None, notes: list[str]
) -> list[str]:
    """Return the column of a LIBSVM file for each input of a model, from the index `first`.

    A library that read the file itself counts from 0, and leaves that input unused if the file
    counts from 1. scikit-learn's loader takes the lowest index for the first column.
    """
    indices = [int(name[1:]) for name in frame.columns if name != "qid"]
    if first is None:
        if min(indices) == 0 or max(indices) == width:
            first = min(indices)
        elif max(indices) == width - 1 and _ignores_first_input(model, width):
            first = 0
        else:
            raise DataError(
                f"The model takes {width} columns, and the file's indices end at "
                f"{max(indices)}. Say which index is its first column: first_index=0 or 1."
            )
        notes.append(f"The model's first column was taken to be index {first}; see first_index=.")
    wanted = range(first, first + width)
    for index in reversed(indices):
        if index not in wanted and frame[f"f{index}"].any():
            raise DataError(
                f"The file has the index {index}, which is not among the model's {width} "
                f"columns from index {first}."
            )
    return [f"f{index}" for index in wanted]


def _ignores_first_input(model: LibraryModel, width: int) -> bool:
    try:
        trees = model.insides(np.zeros((1, width)))
    except Unreadable:
        return False
    if not isinstance(trees, Trees) or trees.transformed:
        return False
    return all(split.input != 0 for split in trees.splits)
