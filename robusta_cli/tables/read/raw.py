"""A table as a file holds it, before its text is interpreted, and what a reader is asked for."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from robusta_cli.errors import DataError
from robusta_cli.tables.read.cells import as_text
from robusta_cli.tables.read.limits import check_bytes, check_columns, check_shape
from robusta_cli.tables.read.names import tidy
from robusta_cli.tables.read.options import TableOptions

CHUNK_CELLS = 500_000

Column: TypeAlias = pa.Array | pa.ChunkedArray


@dataclass(frozen=True)
class Request:
    options: TableOptions
    header_in_doubt: bool | None = None  # settles a first row that could be either
    streaming: bool = False  # the rows are not kept, so there may be any number of them
    wanted: Collection[str] = ()  # columns that a sparse format may never mention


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
            return pc.fill_null(column.cast(pa.string()), "")
        except pa.ArrowException:  # lists, or bytes that are no text
            return pa.array(["" if cell is None else str(cell) for cell in column.to_pylist()])


def text_chunks(rows: Iterator[Sequence[str | None]], width: int) -> Iterator[list[Column]]:
    """Turn rows into columns a chunk at a time, so that few cells are Python objects."""
    while batch := list(islice(rows, max(100, CHUNK_CELLS // width))):
        yield [pa.array(cells, pa.string()) for cells in zip(*batch, strict=True)]


def joined(chunks: Iterable[RawTable]) -> RawTable:
    """Put chunks together. A later chunk may add columns, which are empty in the earlier ones."""
    parts, rows = [], 0
    for chunk in chunks:
        parts.append(chunk)
        rows += chunk.rows
        check_shape(rows, len(chunk.names))
    if not parts:
        raise DataError("There are no rows below the header.")
    if len(parts) == 1:
        return parts[0]
    columns = []
    for at, last in enumerate(parts[-1].columns):
        pieces = [
            part.columns[at] if at < len(part.columns) else pa.nulls(part.rows, last.type)
            for part in parts
        ]
        arrays = [array for piece in pieces for array in getattr(piece, "chunks", [piece])]
        columns.append(pa.chunked_array(arrays, last.type))
    notes = list(dict.fromkeys(note for part in parts for note in part.notes))
    return replace(parts[-1], columns=columns, notes=notes, first_row=0)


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


def read_parquet(path: Path, request: Request) -> Iterator[RawTable]:
    with path.open("rb") as stream:
        file = pq.ParquetFile(stream)
        facts, schema = file.metadata, file.schema_arrow
        check_columns(facts.num_columns)
        if not request.streaming:
            check_shape(facts.num_rows, facts.num_columns)
            groups = map(facts.row_group, range(facts.num_row_groups))
            check_bytes(sum(group.total_byte_size for group in groups), path.stat().st_size)
        pandas = schema.pandas_metadata or {}
        index = [tidy(name) for name in pandas.get("index_columns", []) if isinstance(name, str)]
        # Parquet itself forgets that a column of numbers was a category.
        categories = {
            column.get("field_name")
            for column in pandas.get("columns", [])
            if column.get("pandas_type") == "categorical"
        }
        rows = max(100, CHUNK_CELLS // max(1, facts.num_columns))
        for part in file.iter_batches(rows) if request.streaming else [file.read()]:
            part.validate(full=True)
            names, columns = [], []
            for name, column in zip(schema.names, part.columns, strict=True):
                if not name.startswith("__index_level_"):
                    names.append(tidy(name))
                    columns.append(column.dictionary_encode() if name in categories else column)
            last = next((name for name in reversed(names) if name not in index), None)
            yield RawTable(names, columns, index=index, last=last)


def from_frame(frame: pd.DataFrame) -> RawTable:
    names = [tidy(str(name)) for name in frame.columns]
    return RawTable(names, [arrow_column(values) for _, values in frame.items()])


def arrow_column(values: pd.Series | np.ndarray) -> Column:
    if isinstance(values, pd.Series) and isinstance(values.dtype, pd.CategoricalDtype):
        # Categories can be anything, such as the intervals of `pd.cut`.
        return pa.array(values.map(str, na_action="ignore").astype("category"))
    if isinstance(values.dtype, pd.SparseDtype):
        values = np.asarray(values)
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # mixed types, or ones Arrow lacks
        cells = pd.Series(values.tolist(), dtype=object)
        return pa.array(cells.map(as_text, na_action="ignore"), from_pandas=True)
