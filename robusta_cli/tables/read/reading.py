"""From a table's cells to columns of numbers, text and dates."""

import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from robusta_cli.errors import DataError
from robusta_cli.tables.read.cells import MISSING, NO_TEXT, Column, trim
from robusta_cli.tables.read.names import Names, listing, quoted, tidy
from robusta_cli.tables.read.numbers import Notation, NumberReader
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.raw import RawTable, unique_names

_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt):?", re.IGNORECASE)


@dataclass(frozen=True)
class TypedTable:
    columns: dict[str, pd.Series]  # float64, text, declared categories and dates
    names: Names
    index: list[str]  # the columns that pandas saved as its index
    source_rows: np.ndarray  # the position of each row in the file, where blank rows count too
    notation: Notation
    notes: list[str]  # what was assumed
    libsvm: bool = False

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.columns)


def interpret(table: RawTable, options: TableOptions, keep_infinity: bool = False) -> TypedTable:
    """Give each column the type that its cells show, emptying `table` so that it is held once."""
    names = unique_names(table)[: used_width(table)]
    notes = list(table.notes)
    if renamed := [new for old, new in zip(table.names, names, strict=False) if old and old != new]:
        notes.append(f"Repeated names were given their positions: {listing(renamed)}.")
    columns = {}
    declared = set()  # as categories, by the file
    for name, column in zip(names, table.columns, strict=False):
        columns[name] = simplified(name, column, notes)
        if pa.types.is_dictionary(column.type):
            declared.add(name)
    table.columns.clear()
    kept = filled_rows(columns.values(), notes)
    if not kept.all():
        columns = {name: columns.pop(name).filter(kept) for name in names}
    known = Names(names, last=table.last)
    verbatim = declared.union(known.find_all(options.categorical, "categorical"))
    if options.group:
        verbatim.add(known.find(options.group, "group"))

    numbers = NumberReader(options, keep_infinity=keep_infinity)
    numbers.look_at(list(columns.values()), table.sep, table.decimal)
    data = {}
    with_marks = []
    for name in names:
        column = columns.pop(name)
        values = None
        if pa.types.is_timestamp(column.type):
            values = column.to_pandas()
        elif name not in verbatim or pa.types.is_floating(column.type):
            values = numbers.read(name, column)
        if values is None:
            values, marks = text_cells(column, numbers.marks)
            if marks - {"", "?"}:
                with_marks.append(name)
        data[name] = pd.Series(pd.Categorical(values) if name in declared else values, copy=False)
        if len(column) > 50_000:  # Arrow keeps freed memory, which NumPy cannot reuse
            pa.default_memory_pool().release_unused()

    notes += numbers.notes()
    if with_marks:
        notes.append(
            f"Marks such as NA count as missing in {listing(with_marks)}; not_missing= keeps them."
        )
    notation = numbers.notation(table.had_header, options.encoding)
    return TypedTable(data, known, table.index, np.flatnonzero(kept), notation, notes, table.libsvm)


def used_width(table: RawTable) -> int:
    """Count the columns without the nameless, empty ones that trailing separators make."""
    width = len(table.names)
    while width and not table.names[width - 1] and _blank(table.columns[width - 1]).all():
        width -= 1
    return width


def simplified(name: str, column: Column, notes: list[str]) -> Column:
    """Return a column as floats, text or timestamps. Any other type is missing, with a note."""
    with suppress(pa.ArrowException):
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        kind = column.type
        if pa.types.is_floating(kind) or pa.types.is_string(kind) or pa.types.is_timestamp(kind):
            return column
        if pa.types.is_integer(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind):
            with suppress(pa.ArrowInvalid):  # codes too long for a float pass through text
                return column.cast(pa.float64())
        if pa.types.is_duration(kind):
            return pa.array(column.to_pandas().dt.total_seconds())
        return column.cast(pa.timestamp("ms") if pa.types.is_date(kind) else pa.string())
    notes.append(f"Column {quoted(name)} holds {column.type} values, which count as missing.")
    return pa.nulls(len(column), pa.float64())


def filled_rows(columns: Collection[Column], notes: list[str]) -> np.ndarray:
    """Mark the rows that are neither blank, nor a last one with "Total" and otherwise numbers."""
    blank = np.ones(max(map(len, columns), default=0), dtype=bool)
    for column in columns:
        if blank.any():
            blank &= _blank(column)
    if blank.all():
        raise DataError("There are no rows of data.")
    last = np.flatnonzero(~blank)[-1]
    words = []
    for column in columns:
        if pa.types.is_string(column.type):
            cell = tidy(column[last].as_py() or "")
            if cell[:1].isalpha() and cell not in MISSING:
                words.append((column, cell))
    if last and len(words) == 1:
        column, word = words[0]
        if _TOTAL.fullmatch(word) and column.index(column[last]).as_py() == last:
            blank[last] = True
            notes.append(f"The last row, {quoted(word)}, was left out.")
    return ~blank


def text_cells(column: Column, marks: Collection[str]) -> tuple[Any, set[str]]:
    """Return a column's text as it was typed, and the marks for missing values that it held."""
    blanks = [text for text in column.drop_null().unique().to_pylist() if tidy(text) in marks]
    is_blank = pc.is_in(column, pa.array(blanks, pa.string()))
    return pc.if_else(is_blank, NO_TEXT, column).to_pandas(), set(map(tidy, blanks))


def _blank(column: Column) -> np.ndarray:
    if pa.types.is_string(column.type):
        column = trim(column, [""])
    return np.asarray(column.is_null(nan_is_null=True))
