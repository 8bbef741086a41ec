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
from robusta_cli.tables.read.cells import level, trim
from robusta_cli.tables.read.names import Names, listing, quoted, tidy
from robusta_cli.tables.read.numbers import Notation, NumberReader
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.raw import Column, RawTable, unique_names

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


def interpret(table: RawTable, options: TableOptions) -> TypedTable:
    """Give each column the type that its cells show, emptying `table` so that it is held once."""
    names = unique_names(table)[: used_width(table)]
    notes = list(table.notes)
    if renamed := [new for old, new in zip(table.names, names, strict=False) if old and old != new]:
        notes.append(f"Repeated names were given their positions: {listing(renamed)}.")
    columns = dict(zip(names, table.columns, strict=False))
    table.columns.clear()
    declared = {name for name, column in columns.items() if pa.types.is_dictionary(column.type)}
    columns = {name: simplified(name, column, notes) for name, column in columns.items()}
    kept = filled_rows(columns.values(), notes)
    if not kept.all():
        mask = pa.array(kept)
        columns = {name: columns.pop(name).filter(mask) for name in names}
    known = Names(names, last=table.last)
    verbatim = declared.union(known.find_all(options.categorical, "categorical"))
    verbatim.update([known.find(options.group, "group")] if options.group else [])

    numbers = NumberReader(options)
    numbers.look_at(list(columns.values()), table.sep, table.decimal)
    data, marked = {}, []
    rows = pd.RangeIndex(int(kept.sum()))
    for name in names:
        column = columns.pop(name)
        if pa.types.is_timestamp(column.type):
            data[name] = column.to_pandas()
            continue
        is_verbatim = name in verbatim and pa.types.is_string(column.type)
        values = None if is_verbatim else numbers.read(name, column)
        if values is None:
            values, found = tidy_text(column, numbers.marks)
            marked += [name] if found - {"", "?"} else []
        data[name] = pd.Series(
            pd.Categorical(values) if name in declared else values, rows, copy=False
        )
        if len(column) > 50_000:  # Arrow keeps freed memory, which NumPy cannot reuse
            pa.default_memory_pool().release_unused()

    notes += numbers.notes()
    if marked:
        notes.append(
            f"Marks such as NA count as missing in {listing(marked)}; not_missing= keeps them."
        )
    notation = numbers.notation(table.had_header)
    return TypedTable(data, known, table.index, np.flatnonzero(kept), notation, notes, table.libsvm)


def used_width(table: RawTable) -> int:
    """Count the columns without the nameless, empty ones that trailing separators make."""
    width = len(table.names)
    while width and not table.names[width - 1] and _blank(table.columns[width - 1]).all():
        width -= 1
    return width


def simplified(name: str, column: Column, notes: list[str]) -> Column:
    """Cast a column to floats, text or timestamps."""
    with suppress(pa.ArrowException):
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        kind = column.type
        if pa.types.is_floating(kind) or pa.types.is_string(kind) or pa.types.is_timestamp(kind):
            return column
        if pa.types.is_integer(kind) or pa.types.is_null(kind):
            with suppress(pa.ArrowInvalid):  # codes too long for a float pass through text
                return column.cast(pa.float64())
        if pa.types.is_decimal(kind):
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
    texts = [column for column in columns if pa.types.is_string(column.type)]
    words = [(column, tidy(column[last].as_py() or "")) for column in texts]
    words = [(column, word) for column, word in words if word[:1].isalpha()]
    if last and len(words) == 1 and _TOTAL.fullmatch(words[0][1]):
        column, word = words[0]
        if pc.index(column, column[last]).as_py() == last:
            blank[last] = True
            notes.append(f"The last row, {quoted(word)}, was left out.")
    return ~blank


def tidy_text(column: Column, marks: Collection[str]) -> tuple[Any, set[str]]:
    """Return a column's tidy text, and the marks for missing values that it held."""
    distinct = pc.unique(column)
    texts = [tidy(text or "") for text in distinct.to_pylist()]
    texts = [level(text) if text.lower() in ("true", "false") else text for text in texts]
    cleaned = pa.array([None if text in marks else text for text in texts], pa.string())
    return cleaned.take(pc.index_in(column, distinct)).to_pandas(), set(texts).intersection(marks)


def _blank(column: Column) -> np.ndarray:
    if pa.types.is_string(column.type):
        column = trim(column, [""])
    return pc.is_null(column, nan_is_null=True).to_numpy(zero_copy_only=False)
