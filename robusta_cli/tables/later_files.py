"""Reading rows that must line up with the training table: to predict, or to test on."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from robusta_cli.errors import DataError
from robusta_cli.tables.read.inputs import as_frame, blaming, is_file, load, read_chunks
from robusta_cli.tables.read.names import Names, quoted, tidy
from robusta_cli.tables.read.numbers import Notation, NumberReader
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.raw import Column, RawTable, Request, from_frame, unique_names
from robusta_cli.tables.read.reading import filled_rows, simplified, text_cells, used_width
from robusta_cli.tables.schema import Feature, Native, Positions, Schema, locate

Source = Callable[[np.ndarray], pd.DataFrame]  # gives all columns of the rows at some positions


@dataclass(frozen=True)
class Batch:
    frame: pd.DataFrame  # the schema's columns
    ids: pd.DataFrame  # text, as typed
    notes: list[str]  # those that no earlier batch had


def read_batches(
    schema: Schema,
    path: str | Path,
    reading: Mapping[str, Any],
    options: TableOptions | None = None,
    ids: Sequence[str] = (),
) -> Iterator[Batch]:
    """Read a file of any length as the training table was read: a row for each of its rows."""
    reader = LaterReader.of(schema, reading, options)
    names: list[str] = []
    with blaming(path):
        for chunk in read_chunks(path, reader.request(streaming=True)):
            if chunk.names != names:  # the first chunk, or a sparse file that has grown wider
                names = chunk.names
                places = reader.line_up(chunk)
                present = unique_names(chunk)
                passed = {name: present.index(name) for name in Names(present).find_all(ids, "id")}
            frame, notes = reader.read(chunk, places)
            typed = {name: chunk.as_typed(place).to_pandas() for name, place in passed.items()}
            yield Batch(frame, pd.DataFrame(typed, index=frame.index), notes)


def read_rows(schema: Schema, rows: Any, reading: Mapping[str, Any]) -> pd.DataFrame:
    """Read the schema's columns of a file or a frame, as `read_batches` does, all at once."""
    if is_file(rows):
        batches = read_batches(schema, rows, reading)
        return pd.concat([batch.frame for batch in batches], ignore_index=True)
    frame = as_frame(rows)
    places = locate(schema.names, [tidy(str(name)) for name in frame.columns])
    columns = from_frame(frame.iloc[:, places])
    return LaterReader.of(schema, reading).read(columns, range(len(places)))[0]


def with_natives(schema: Schema, frame: pd.DataFrame) -> Schema:
    """Return the schema with each level as `frame` writes it. `frame` has its columns, in order."""
    columns = [column for _, column in frame.items()]
    return replace(schema, features=list(map(_with_native, schema.features, columns)))


def _with_native(feature: Feature, column: pd.Series) -> Feature:
    # An export reads float64, and an evasion that is rounded to less may not fool it.
    dtype = np.dtype(float) if column.dtype.kind == "f" else column.dtype
    if not feature.levels:
        return replace(feature, native=Native(column.name, dtype))
    written = defaultdict(list)
    for cell, _ in Counter(column.dropna().tolist()).most_common():
        written[feature.code(cell)].append(cell)
    numbers = feature.level_numbers if dtype.kind in "biuf" else None
    cells = tuple(
        written[code][0] if code in written else usual
        for code, usual in enumerate(numbers or feature.levels)
    )
    spellings = tuple(
        tuple(dict.fromkeys([*known, *map(str, written[code])]))
        for code, known in enumerate(feature.spellings)
    )
    return replace(feature, spellings=spellings, native=Native(column.name, dtype, cells))


def source_of(rows: Any, request: Request) -> Source:
    """Return what fetches some of a table's rows again, as they were given."""
    if is_file(rows):
        return partial(rows_as_typed, rows, replace(request, streaming=True))
    return as_frame(rows).take


def rows_as_typed(path: str | Path, request: Request, rows: np.ndarray) -> pd.DataFrame:
    """Return all columns of the rows at these positions, as text and in the order asked."""
    parts = []
    with blaming(path):
        for chunk in read_chunks(path, request):
            inside = np.intersect1d(rows - chunk.first_row, np.arange(chunk.rows))
            names = unique_names(chunk)[: used_width(chunk)]
            piece = RawTable(chunk.names, [column.take(inside) for column in chunk.columns])
            cells = {name: piece.as_typed(place).to_pylist() for place, name in enumerate(names)}
            parts.append(pd.DataFrame(cells, index=inside + chunk.first_row, dtype=object))
    return pd.concat(parts).loc[rows].fillna("")


class LaterReader:
    """Reads the named columns of later rows: those `as_text` as they are, the rest as numbers."""

    def __init__(
        self,
        names: Sequence[str],
        as_text: Collection[str],
        notation: Notation,
        positions: Positions | None,
        options: TableOptions,
        flags: Collection[str] = (),
    ) -> None:
        self.names = names
        self._as_text = as_text
        self._flags = flags
        self._positions = positions
        if notation.had_header and options.header is None:
            options = options.model_copy(update={"header": True})
        self._options = options
        self._encoding = notation.encoding
        self._numbers = NumberReader(options, notation)
        self._noted: set[str] = set()

    @classmethod
    def of(
        cls, schema: Schema, reading: Mapping[str, Any], options: TableOptions | None = None
    ) -> "LaterReader":
        return cls(
            schema.names,
            {feature.name for feature in schema.features if feature.levels},
            Notation.from_json(reading),
            schema.positions,
            options or TableOptions(),
            flags={feature.name for feature in schema.features if _is_flag(feature)},
        )

    def request(self, streaming: bool) -> Request:
        return Request(self._options, False, streaming, self.names, self._encoding)

    def read_whole(self, path: str | Path) -> tuple[pd.DataFrame, list[str]]:
        """Read a file of test rows, without the blank ones. The index is their position in it."""
        with blaming(path):
            table = load(path, self.request(streaming=False))
            places = self.line_up(table)
            columns = [simplified("", column, []) for column in table.columns]
            kept = filled_rows(columns, table.notes)
            if not kept.all():
                table.columns = [column.filter(pa.array(kept)) for column in table.columns]
            frame, notes = self.read(table, places)
        return frame.set_axis(np.flatnonzero(kept)), notes

    def line_up(self, table: RawTable) -> list[int]:
        """Return the position of each of the columns in a file."""
        if self._positions and not any(table.names):
            return locate(self.names, _training_names(table, self._positions, self.names))
        return locate(self.names, unique_names(table))

    def read(self, table: RawTable, places: Sequence[int]) -> tuple[pd.DataFrame, list[str]]:
        """Return the columns at `places`, and the notes that are new."""
        notes = list(table.notes)
        self._numbers.look_at(table.columns, table.sep, table.decimal)
        cells = {
            name: self._cells(name, simplified(name, table.columns[place], notes), table.first_row)
            for name, place in zip(self.names, places, strict=True)
        }
        notes = [note for note in notes + self._numbers.notes() if note not in self._noted]
        self._noted.update(notes)
        return pd.DataFrame(cells, index=pd.RangeIndex(table.rows), copy=False), notes

    def _cells(self, name: str, column: Column, first_row: int) -> Any:
        if pa.types.is_timestamp(column.type):
            if name not in self._as_text:
                raise DataError(f"Column {quoted(name)} holds dates, where numbers belong.")
            return column.to_pandas()
        if name not in self._as_text or not pa.types.is_string(column.type):
            return self._numbers.require(name, column, first_row)
        if name in self._flags:  # it may be written as any number is, such as 1,0
            numbers = self._numbers.read(name, column)
            if numbers is not None:
                return numbers
        return text_cells(column, self._numbers.marks)[0]


def _is_flag(feature: Feature) -> bool:
    """Say whether a category was a column of numbers: a flag, or one number among blanks."""
    is_tick = len(feature.levels) == 1 and not feature.spellings and bool(feature.level_numbers)
    return is_tick or feature.levels in (("0", "1"), ("-1", "1"))


def _training_names(table: RawTable, positions: Positions, wanted: Sequence[str]) -> list[str]:
    """Work out, from its width, which columns a file without a header has left out."""
    target = {positions.target}
    dropped = set(positions.dropped)
    widths = range(used_width(table), len(table.names) + 1)
    layouts = {}
    for absent in (set(), target, dropped, target | dropped):
        names = [str(place) for place in range(1, positions.width + 1) if place not in absent]
        if len(names) in widths and set(wanted).issubset(names):
            layouts[tuple(locate(wanted, names))] = names
    if len(layouts) != 1:
        raise DataError(
            f"There are {widths[0]} columns and no header, while the training file had "
            f"{positions.width}, so it is unclear which are which. Give all {positions.width}, or "
            "add a line with each column's position in the training file and give header=yes."
        )
    return next(iter(layouts.values()))
