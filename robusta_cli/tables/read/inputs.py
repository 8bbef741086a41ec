"""The one way in for rows: a file, a pandas or polars frame, an array or a sparse matrix."""

import csv
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError
from scipy import sparse

from robusta_cli.errors import DataError
from robusta_cli.tables.read.binary_formats import read_matlab, read_npz, read_workbook
from robusta_cli.tables.read.cells import looks_numeric
from robusta_cli.tables.read.delimited import read_delimited
from robusta_cli.tables.read.limits import check_columns, check_shape
from robusta_cli.tables.read.line_formats import (
    is_arff,
    is_json_lines,
    is_libsvm,
    is_zeek,
    read_arff,
    read_json_lines,
    read_libsvm,
    read_zeek,
)
from robusta_cli.tables.read.names import quoted, tidy
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.raw import RawTable, Request, from_frame, joined, read_parquet
from robusta_cli.tables.read.reading import TypedTable, interpret
from robusta_cli.tables.read.source import survey


def as_table(rows: Any, options: TableOptions) -> TypedTable:
    """Give each column the type that its cells show. `rows` is left as it is.

    Rows that are damaged, ambiguous or too many raise `DataError`.
    """
    if not is_file(rows):
        return interpret(from_frame(as_frame(rows)), options)
    with blaming(rows):
        return interpret(load(rows, Request(options)), options)


def as_frame(rows: Any) -> pd.DataFrame:
    """Return rows in the types that they came in, which a user's own model may depend on.

    The columns of an array or a sparse matrix are named x0, x1 and so on.
    """
    if is_file(rows):
        return as_table(Path(rows).expanduser(), TableOptions()).frame()
    if not (hasattr(rows, "columns") or sparse.issparse(rows)):
        rows = np.asarray(rows)
    if len(rows.shape) != 2:
        raise DataError(
            "X should be a file, a DataFrame, or an array of rows and columns. "
            "Reshape your data to two dimensions."
        )
    check_shape(*rows.shape)
    if hasattr(rows, "columns"):
        return rows if isinstance(rows, pd.DataFrame) else rows.to_pandas()
    array = rows.toarray() if sparse.issparse(rows) else rows
    return pd.DataFrame(array).infer_objects().add_prefix("x")


def is_file(rows: Any) -> bool:
    return isinstance(rows, str | os.PathLike)


def has_names(rows: Any) -> bool:
    return is_file(rows) or hasattr(rows, "columns")


def usable(frame: pd.DataFrame) -> pd.DataFrame:
    """Refuse what no model can be fitted or audited on. The words are those of scikit-learn."""
    for count, unit in zip(frame.shape, ("sample", "feature"), strict=True):
        if not count:
            raise DataError(
                f"X is empty: it has 0 {unit}(s) (shape={frame.shape}) while a minimum of 1 is "
                "required."
            )
    for name, column in frame.items():
        if column.dtype.kind == "c":
            raise DataError(f"Column {quoted(str(name))}: Complex data not supported.")
        if column.dtype.kind == "f" and np.isinf(column.to_numpy(float, na_value=0)).any():
            raise DataError(f"Column {quoted(str(name))} holds infinity. Use NaN for a blank.")
    return frame


_TEXT_FORMATS = {
    is_arff: read_arff,
    is_zeek: read_zeek,
    is_json_lines: read_json_lines,
    is_libsvm: read_libsvm,
}
_DAMAGE = (
    *(OSError, EOFError, ValueError, RuntimeError, csv.Error, CalamineError, pa.ArrowException),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)


@contextmanager
def blaming(path: str | Path) -> Iterator[None]:
    """Put the file's name before every complaint about it."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


def load(path: str | Path, request: Request) -> RawTable:
    return joined(read_chunks(path, request))


def read_chunks(path: str | Path, request: Request) -> Iterator[RawTable]:
    """Yield a file's rows, those of empty cells too. Each chunk has the notes that are new."""
    path, rows, noted = Path(path).expanduser(), 0, set()
    try:
        for chunk in (_transposed if request.options.transpose else _chunks)(path, request):
            notes = [note for note in dict.fromkeys(chunk.notes) if note not in noted]
            noted.update(notes)
            if count := chunk.rows:
                yield replace(chunk, notes=notes, first_row=rows)
                rows += count
    except (DataError, MemoryError):
        raise
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None)
        detail = str(error).partition("\n")[0]
        raise DataError(f"{cause}." if cause else f"The file is damaged: {detail}") from error
    if not rows:
        raise DataError("There are no rows below the header.")


def _chunks(path: Path, request: Request) -> Iterator[RawTable]:
    if path.exists() and not path.is_file():
        raise DataError("This is a folder or a stream, not a file. Name the table's file.")
    with path.open("rb") as file:
        magic = file.read(128)
    if not magic:
        raise DataError("The file is empty.")
    members = []
    if magic.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    if magic.startswith(b"\xd0\xcf\x11\xe0") or {"[Content_Types].xml", "mimetype"} & {*members}:
        yield from read_workbook(path, request)
    elif magic.startswith(b"PAR1\x15"):
        yield from read_parquet(path, request)
    elif members and all(member.endswith(".npy") for member in members):
        yield from read_npz(path, request)
    elif magic[124:] in (b"\0\1IM", b"\0\2IM", b"\1\0MI", b"\2\0MI") or (
        path.suffix == ".mat" and magic[2:4] == b"\0\0"  # format 4 has no mark of its own
    ):
        yield from read_matlab(path, request)
    else:
        text = survey(path, request.options.encoding, request.streaming)
        readers = (read for fits, read in _TEXT_FORMATS.items() if fits(text, request))
        for chunk in next(readers, read_delimited)(text, request):
            yield replace(chunk, notes=text.notes + chunk.notes)


def _transposed(path: Path, request: Request) -> Iterator[RawTable]:
    """Make each line a column, which its first field names unless those are all numbers."""
    options = request.options.model_copy(update={"header": True})
    table = joined(_chunks(path, Request(options)))
    lines = table.rows + table.had_header
    check_columns(lines)
    pieces = []
    for position, name in enumerate(table.names):
        column = table.as_typed(position)
        pieces += [pa.array([name][: table.had_header], pa.string())]
        pieces += getattr(column, "chunks", [column])
    order = np.arange(len(table.names) * lines).reshape(-1, lines).T
    cells = pa.concat_arrays(pieces).take(order.ravel())
    columns = [
        cells.slice(start, len(table.names)) for start in range(0, len(cells), order.shape[1])
    ]
    names = [tidy(column[0].as_py()) for column in columns]
    had_header = request.options.header
    if had_header is None:
        had_header = not all(map(looks_numeric, names[:-1]))  # the last line may be the labels
    if had_header:
        columns = [column[1:] for column in columns]
    names = names if had_header else [""] * lines
    yield replace(table, names=names, columns=columns, had_header=had_header)
