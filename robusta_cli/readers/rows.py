"""The labelled rows that a model is audited on, from memory or from a file."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from robusta_cli.errors import DataError
from robusta_cli.export.export import Export
from robusta_cli.readers.library import LibraryModel, Trees, Unreadable
from robusta_cli.readers.matching import model_columns, schema_of
from robusta_cli.readers.real import Container
from robusta_cli.tables.later_files import LaterReader, source_of
from robusta_cli.tables.read.inputs import as_frame, as_table, has_names, usable
from robusta_cli.tables.read.names import Names, listing
from robusta_cli.tables.read.numbers import Notation
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.schema import Schema, locate
from robusta_cli.tables.table import Given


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
    categorical = options.categorical
    if isinstance(model, LibraryModel):  # which says itself whether its levels are text
        options = options.model_copy(update={"categorical": ()})
    elif options.decimal is None:
        options = options.model_copy(update={"decimal": Notation.from_json(model.reading).decimal})
    table, target, frame = _read_labelled(path, options)
    categorical = table.names.find_all(categorical, "categorical")
    if isinstance(model, LibraryModel) and not table.libsvm:
        texts = _misread_levels(model, frame, categorical)
        if texts:
            options = options.model_copy(update={"categorical": texts})
            table, target, frame = _read_labelled(path, options)
    dropped = sorted(table.columns.keys() - {target, *frame})
    reference = None if train is None else as_table(train, options).frame()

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
    source = source_of(path, options)
    return Rows(
        Given(frame, lambda at: source(table.source_rows[at]), table.notation, notes=table.notes),
        table.columns[target],
        dropped,
        reference,
        categorical,
        table.names.find_all(options.numeric, "numeric"),
        libsvm=table.libsvm,
    )


def _read_labelled(path: Any, options: TableOptions) -> tuple[Any, str, pd.DataFrame]:
    """Return a file's table, its target, and the columns that are left for a model."""
    table = as_table(path, options)
    if options.target is None:
        raise DataError(
            f"Name the labels' column with target=. The columns are {listing(table.names.names)}."
        )
    target = table.names.find(options.target, "target")
    aside = {target, *table.names.find_all(options.drop, "drop"), *table.index}
    return table, target, table.frame().drop(columns=list(aside)).set_axis(table.source_rows)


def _misread_levels(model: LibraryModel, frame: pd.DataFrame, listed: list[str]) -> list[str]:
    """Return the columns of a file that were read as numbers, but whose levels are text to the
    model: 1.1 and 1.10 may be two. If the model cannot tell, they are those `listed`."""
    own = frame.iloc[:, model_columns(model, names_of(frame), [])]
    try:
        known = model.levels(own)
    except Exception:  # it is said again, and in full, if those do not help
        return listed
    return [
        own.columns[place]
        for place, levels in known.items()
        if own.dtypes.iloc[place].kind == "f" and all(isinstance(cell, str) for cell in levels)
    ]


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
