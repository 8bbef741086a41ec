"""A table as a file or a frame holds it, before its text is interpreted."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa

from robusta_cli.errors import DataError
from robusta_cli.tables.read.cells import Column, as_text
from robusta_cli.tables.read.names import tidy
from robusta_cli.tables.read.options import TableOptions, check_shape

CHUNK_CELLS = 500_000


@dataclass(frozen=True)
class Request:
    """What a reader is asked for."""

    options: TableOptions
    header_in_doubt: bool | None = None  # settles a first row that could be either
    streaming: bool = False  # the rows are not kept, so there may be any number of them
    wanted: Collection[str] = ()  # columns that a sparse format may never mention
    encoding: str | None = None  # of the training file, for text that is not Unicode


@dataclass
class RawTable:
    """A whole table, or a chunk of its rows."""

    names: list[str]  # empty where the file gives none
    columns: list[Column]  # dictionary-encoded where the file declares a category
    had_header: bool = True
    notes: list[str] = field(default_factory=list)
    sep: str | None = None
    decimal: str | None = None  # where the format prescribes the mark
    index: list[str] = field(default_factory=list)  # the columns that pandas saved as its index
    last: str | None = None  # what `last` stands for, if not the last column
    first_row: int = 0
    libsvm: bool = False  # its columns are indices, and an absent entry was made 0

    @property
    def rows(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def as_typed(self, position: int) -> Column:
        """Return a column as text, with "" for an empty cell."""
        column = self.columns[position]
        try:
            return column.cast(pa.string()).fill_null("")
        except pa.ArrowException:  # lists, or bytes that are no text
            return pa.array(["" if cell is None else str(cell) for cell in column.to_pylist()])


def from_frame(frame: pd.DataFrame) -> RawTable:
    names = [tidy(str(name)) for name in frame.columns]
    return RawTable(names, [arrow_column(values) for _, values in frame.items()])


def arrow_column(values: pd.Series | np.ndarray) -> Column:
    """Return values in their own type if Arrow has it, and otherwise as text."""
    if isinstance(values, pd.Series) and values.dtype == "category":
        # Categories can be anything, such as the intervals of `pd.cut`.
        return pa.array(values.map(str, na_action="ignore").astype("category"))
    if isinstance(values.dtype, pd.SparseDtype):
        values = np.asarray(values)
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        cells = pd.Series(values.tolist(), dtype=object)
        return pa.array(cells.map(as_text, na_action="ignore"), from_pandas=True)


def chunk_rows(width: int) -> int:
    """Return how many rows of that width make a chunk."""
    return max(100, CHUNK_CELLS // max(1, width))


def text_chunks(rows: Iterator[Sequence[str | None]], width: int) -> Iterator[list[Column]]:
    """Turn rows into columns a chunk at a time, so that few cells are Python objects."""
    while batch := list(islice(rows, chunk_rows(width))):
        yield [pa.array(cells, pa.string()) for cells in zip(*batch, strict=True)]


def concatenated(columns: Iterable[Column]) -> pa.ChunkedArray:
    """Return columns of one type end to end, without copying them."""
    return pa.chunked_array(part for column in columns for part in pa.chunked_array(column).chunks)


def joined(chunks: Iterable[RawTable]) -> RawTable:
    """Return chunks as one table. A later chunk of a sparse format may add columns."""
    parts = []
    rows = 0
    for chunk in chunks:
        parts.append(chunk)
        rows += chunk.rows
        check_shape(rows, len(chunk.names))
    if not parts:
        raise DataError("There are no rows below the header.")
    last = parts[-1]
    if len(parts) == 1:
        return last
    for part in parts:
        if part.names != last.names:
            present = dict(zip(part.names, part.columns, strict=True))
            absent = pa.repeat(0.0, part.rows) if part.libsvm else pa.nulls(part.rows, pa.string())
            part.columns = [present.get(name, absent) for name in last.names]
    columns = map(concatenated, zip(*(part.columns for part in parts), strict=True))
    notes = [note for part in parts for note in part.notes]
    return replace(last, columns=list(columns), notes=notes, first_row=0)


def unique_names(table: RawTable) -> list[str]:
    """Name nameless columns by position, and tell repeated names apart by position too."""
    taken = set(table.names)
    names: dict[str, None] = {}
    for position, given in enumerate(table.names, 1):
        name = given or str(position)
        while name in names or (name != given and name in taken):
            name = f"{name} ({position})"
        names[name] = None
    return list(names)
