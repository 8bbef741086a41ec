"""Reading a table, in any supported format, into a frame of numbers, text and dates."""

import csv
import lzma
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CalamineError

from robusta_cli.errors import DataError
from robusta_cli.tables.read.arff import is_arff, read_arff
from robusta_cli.tables.read.cells import MISSING, PLAIN_NUMBER, NumberReader, level, trim
from robusta_cli.tables.read.delimited import read_delimited
from robusta_cli.tables.read.names import Names, listing, quoted, tidy
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.raw import Column, RawTable
from robusta_cli.tables.read.source import check_text_size, find_encoding
from robusta_cli.tables.read.typed import read_npz, read_parquet
from robusta_cli.tables.read.workbook import read_workbook

_DAMAGE = (
    *(EOFError, ValueError, RuntimeError, csv.Error, CalamineError, pa.ArrowException),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)


def read_table(path: str | Path, options: TableOptions | None = None) -> pd.DataFrame:
    """Read a file into columns of float64, text, declared categories and dates.

    `attrs["notes"]` lists what was assumed, and `attrs["had_header"]` says whether the file named
    its columns. A file that is damaged, ambiguous or too large raises `DataError`.
    """
    options = options or TableOptions()
    with blaming(path):
        return to_frame(load(path, options), options)


@contextmanager
def blaming(path: str | Path) -> Iterator[None]:
    """Put the file's name before every complaint about it."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


def load(path: str | Path, options: TableOptions, header_in_doubt: bool | None = None) -> RawTable:
    """Read a file's cells, telling its format by its content."""
    try:
        return _load(Path(path).expanduser(), options, header_in_doubt)
    except DataError:
        raise
    except (OSError, *_DAMAGE) as error:
        cause = getattr(error, "strerror", None)
        detail = str(error).partition("\n")[0]
        raise DataError(f"{cause}." if cause else f"The file is damaged: {detail}") from error


def _load(path: Path, options: TableOptions, header_in_doubt: bool | None) -> RawTable:
    if path.exists() and not path.is_file():
        raise DataError("This is a folder or a stream, not a file. Name the table's file.")
    with path.open("rb") as file:
        magic = file.read(6)
    if not magic:
        raise DataError("The file is empty.")
    members = []
    if magic.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path) as archive:
            members = archive.namelist()
    if magic.startswith(b"\xd0\xcf\x11\xe0") or {"[Content_Types].xml", "mimetype"} & {*members}:
        return read_workbook(path, options, header_in_doubt)
    if magic.startswith(b"PAR1\x15"):
        return read_parquet(path)
    if members and all(member.endswith(".npy") for member in members):
        return read_npz(path)
    check_text_size(path)
    encoding, notes = find_encoding(path, options.encoding)
    if is_arff(path, encoding):
        table = read_arff(path, encoding, options)
    else:
        table = read_delimited(path, encoding, options, header_in_doubt)
    table.notes[:0] = notes
    return table


def used_width(table: RawTable) -> int:
    """Count the columns without the nameless, empty ones that trailing separators make."""
    width = len(table.names)
    while width and not table.names[width - 1] and _blank(table.columns[width - 1]).all():
        width -= 1
    return width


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


def to_frame(
    table: RawTable,
    options: TableOptions,
    as_text: Collection[str] | None = None,
    only: Mapping[str, int] | None = None,
) -> pd.DataFrame:
    """Interpret the cells, emptying `table` on the way so that it is never held twice.

    The columns `as_text`, by default those of `categorical=` and `group=`, are not made numbers.
    `only` gives the names and positions of the columns to return.
    """
    names = unique_names(table)[: None if only else used_width(table)]
    notes = list(table.notes)
    if renamed := [new for old, new in zip(table.names, names, strict=False) if old and old != new]:
        notes.append(f"Repeated names were given their positions: {listing(renamed)}.")
    columns = dict(zip(names, table.columns, strict=False))
    table.columns.clear()
    declared = {name for name, column in columns.items() if pa.types.is_dictionary(column.type)}
    columns = {name: _simplify(name, column, notes) for name, column in columns.items()}
    columns = _without_filler_rows(columns, notes)
    if as_text is None:
        known = Names(names)
        as_text = known.find_all(options.categorical, "categorical")
        as_text += [known.find(options.group, "group")] if options.group else []
    verbatim = declared.union(as_text)

    marks = MISSING.union(options.missing).difference(options.not_missing)
    codes = [float(mark) for mark in options.missing if PLAIN_NUMBER.fullmatch(mark)]
    texts = [column for column in columns.values() if pa.types.is_string(column.type)]
    numbers = NumberReader(texts, options.decimal, table.sep)
    del texts
    if only:  # the others have had their say on blank rows and decimal marks
        columns = {name: columns[names[position]] for name, position in only.items()}
        verbatim, declared = set(as_text), set()
    data: dict[str, Any] = {}
    infinite, marked = [], []
    for name in list(columns):
        column = columns.pop(name)
        if pa.types.is_timestamp(column.type):
            data[name] = column.to_pandas()
            continue
        if pa.types.is_string(column.type):
            values = None if name in verbatim else numbers.read(name, trim(column, marks))
        else:
            values = column.to_numpy(zero_copy_only=False)
        if values is None:
            values, found = _tidy_text(column, marks)
            marked += [name] if found - {"", "?"} else []
        else:
            infinite += [name] if np.isinf(values).any() else []
            values = np.where(np.isinf(values) | np.isin(values, codes), np.nan, values)
        data[name] = pd.Categorical(values) if name in declared else values
        if len(column) > 50_000:  # Arrow keeps freed memory, which NumPy cannot reuse
            pa.default_memory_pool().release_unused()

    if numbers.used_comma and not options.decimal:
        notes.append("Commas in numbers were read as decimal marks; decimal= changes that.")
    if numbers.units:
        units = listing(f"{name} ({unit})" for name, unit in numbers.units.items())
        notes.append(f"Units were removed from the numbers in {units}.")
    if infinite:
        notes.append(f"Infinite values count as missing in {listing(infinite)}.")
    if marked:
        notes.append(
            f"Marks such as NA count as missing in {listing(marked)}; not_missing= keeps them."
        )
    frame = pd.DataFrame(data, copy=False)
    frame.attrs = {"notes": notes, "had_header": table.had_header}
    return frame


def _simplify(name: str, column: Column, notes: list[str]) -> Column:
    """Cast a column to float64, text or timestamps."""
    with suppress(pa.ArrowException):
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        kind = column.type
        if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
            return column if kind == pa.float64() else column.cast(pa.float64())
        if pa.types.is_integer(kind):
            with suppress(pa.ArrowInvalid):  # codes too long for a float pass through text
                return column.cast(pa.float64())
        if pa.types.is_duration(kind):
            return pa.array(column.to_pandas().dt.total_seconds())
        if pa.types.is_date(kind):
            return column.cast(pa.timestamp("ms"))
        return column if pa.types.is_timestamp(kind) else column.cast(pa.string())
    notes.append(f"Column {quoted(name)} holds {column.type} values, which count as missing.")
    return pa.nulls(len(column), pa.float64())


def _blank(column: Column) -> np.ndarray:
    if pa.types.is_string(column.type):
        column = trim(column, [""])
    return pc.is_null(column, nan_is_null=True).to_numpy(zero_copy_only=False)


def _without_filler_rows(columns: dict[str, Column], notes: list[str]) -> dict[str, Column]:
    """Leave out blank rows, and a last row that says "Total" and otherwise holds only numbers."""
    blank = np.ones(max(map(len, columns.values()), default=0), dtype=bool)
    for column in columns.values():
        if blank.any():
            blank &= _blank(column)
    if blank.all():
        raise DataError("There are no rows of data.")
    last = np.flatnonzero(~blank)[-1]
    texts = [column for column in columns.values() if pa.types.is_string(column.type)]
    words = [(column, tidy(column[last].as_py() or "")) for column in texts]
    words = [(column, word) for column, word in words if word[:1].isalpha()]
    if last and len(words) == 1 and _TOTAL.fullmatch(words[0][1]):
        column, word = words[0]
        if pc.index(column, column[last]).as_py() == last:
            blank[last] = True
            notes.append(f"The last row, {quoted(word)}, was left out.")
    if not blank.any():
        return columns
    kept = pa.array(~blank)
    return {name: columns.pop(name).filter(kept) for name in list(columns)}


def _tidy_text(column: Column, marks: Collection[str]) -> tuple[Any, set[str]]:
    """Return a column's tidy text, and the marks for missing values that it held."""
    distinct = pc.unique(column)
    texts = [tidy(text or "") for text in distinct.to_pylist()]
    texts = [level(text) if text.lower() in ("true", "false") else text for text in texts]
    cleaned = pa.array([None if text in marks else text for text in texts], pa.string())
    return cleaned.take(pc.index_in(column, distinct)).to_pandas(), set(texts).intersection(marks)
