"""A table as a file holds it, before its text is interpreted, and what a reader is asked for."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TypeAlias

import pyarrow as pa
import pyarrow.compute as pc

from robusta_cli.errors import DataError
from robusta_cli.tables.read.limits import check_shape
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
