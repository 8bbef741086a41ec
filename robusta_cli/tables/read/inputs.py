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
from robusta_cli.tables.read.binary_formats import read_binary, read_parquet
from robusta_cli.tables.read.cells import looks_numeric
from robusta_cli.tables.read.line_formats import read_text
from robusta_cli.tables.read.names import quoted, tidy
from robusta_cli.tables.read.options import TableOptions, check_columns, check_shape
from robusta_cli.tables.read.raw import RawTable, Request, concatenated, from_frame, joined
from robusta_cli.tables.read.reading import TypedTable, interpret
from robusta_cli.tables.read.source import WESTERN, survey

_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    csv.Error,
    CalamineError,
    pa.ArrowException,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)


def as_table(rows: Any, options: TableOptions, keep_infinity: bool = False) -> TypedTable:
    """Give each column the type that its cells show. `rows` is left as it is.

    Rows that are damaged, ambiguous or too many raise `DataError`. An infinity is a blank, unless
    it is kept for a model that reads it as a number.
    """
    if not is_file(rows):
        return interpret(from_frame(as_frame(rows)), options, keep_infinity)
    with blaming(rows):
        return interpret(load(rows, Request(options)), options, keep_infinity)


def as_frame(rows: Any) -> pd.DataFrame:
    """Return rows in the types that they came in, which a user's own model may depend on.

    The columns of an array or a sparse matrix are named x0, x1 and so on.
    """
    if is_file(rows):
        return as_table(rows, TableOptions()).frame()
    if not (hasattr(rows, "columns") or sparse.issparse(rows)):
        rows = np.asarray(rows)
    if len(rows.shape) != 2:
        raise DataError(
            "X should be a file, a DataFrame, or an array of rows and columns. "
            "Reshape your data to two dimensions."
        )
    check_shape(*rows.shape)
    if isinstance(rows, pd.DataFrame):
        return rows
    if hasattr(rows, "columns"):
        return rows.to_pandas()
    array = rows.toarray() if sparse.issparse(rows) else rows
    return pd.DataFrame(array).infer_objects().add_prefix("x")


def is_file(rows: Any) -> bool:
    return isinstance(rows, str | os.PathLike)


def has_names(rows: Any) -> bool:
    return is_file(rows) or hasattr(rows, "columns")


def usable(frame: pd.DataFrame, finite: bool = True) -> pd.DataFrame:
    """Refuse what no model can be fitted or audited on. The words are those of scikit-learn."""
    if frame.empty:
        unit = "feature" if len(frame) else "sample"
        raise DataError(
            f"X is empty: it has 0 {unit}(s) (shape={frame.shape}) while a minimum of 1 is "
            "required."
        )
    for name, column in frame.items():
        if column.dtype.kind == "c":
            raise DataError(f"Column {quoted(str(name))}: Complex data not supported.")
        if (
            finite
            and column.dtype.kind == "f"
            and np.isinf(column.to_numpy(float, na_value=0)).any()
        ):
            raise DataError(f"Column {quoted(str(name))} holds infinity. Use NaN for a blank.")
    return frame


@contextmanager
def blaming(path: str | Path) -> Iterator[None]:
    """Put the file's name before every complaint about it."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


def load(path: str | Path, request: Request) -> RawTable:
    """Return all the rows of a file."""
    return joined(read_chunks(path, request))


def read_chunks(path: str | Path, request: Request) -> Iterator[RawTable]:
    """Yield a file's rows, those of empty cells too. Each chunk has the notes that are new."""
    read = _transposed if request.options.transpose else _chunks
    rows = 0
    noted = set()
    try:
        for chunk in read(Path(path).expanduser(), request):
            if chunk.rows:
                notes = [note for note in dict.fromkeys(chunk.notes) if note not in noted]
                noted.update(notes)
                yield replace(chunk, notes=notes, first_row=rows)
                rows += chunk.rows
    except (DataError, MemoryError):
        raise
    except _DAMAGE as error:
        cause = getattr(error, "strerror", None)
        detail = str(error).partition("\n")[0]
        raise DataError(f"{cause}." if cause else f"The file is damaged: {detail}") from error
    if not rows:
        raise DataError("There are no rows below the header.")


def _chunks(path: Path, request: Request) -> Iterator[RawTable]:
    """Yield a file's rows by the reader of the format that its content shows."""
    if path.is_dir():
        yield from read_parquet(path, request)
        return
    if path.exists() and not path.is_file():
        raise DataError("This is a stream, not a file. Save the table to a file.")
    if not path.stat().st_size:
        raise DataError("The file is empty.")
    if chunks := read_binary(path, request):
        yield from chunks
        return
    text = survey(path, request)
    notes = []
    if text.encoding == WESTERN and not (request.options.encoding or request.encoding):
        notes.append("The file is not UTF-8 and was read as cp1252; encoding= changes that.")
    for chunk in read_text(text, request):
        yield replace(chunk, notes=notes + chunk.notes)


def _transposed(path: Path, request: Request) -> Iterator[RawTable]:
    """Make each line a column, which its first field names unless those are all numbers."""
    options = request.options.model_copy(update={"header": True})
    table = joined(_chunks(path, Request(options, encoding=request.encoding)))
    check_columns(table.rows + table.had_header)
    cells = concatenated(map(table.as_typed, range(len(table.names)))).combine_chunks()
    columns = [cells[row :: table.rows] for row in range(table.rows)]
    if table.had_header:
        columns.insert(0, pa.array(table.names))
    names = [tidy(column[0].as_py()) for column in columns]
    had_header = request.options.header
    if had_header is None:
        had_header = not all(map(looks_numeric, names[:-1]))  # the last line may be the labels
    if had_header:
        columns = [column[1:] for column in columns]
    else:
        names = [""] * len(columns)
    yield replace(table, names=names, columns=columns, had_header=had_header)
