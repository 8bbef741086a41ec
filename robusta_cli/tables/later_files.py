"""Reading rows that must line up with the training table: to predict, or to test on."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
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
from robusta_cli.tables.read.raw import RawTable, Request, from_frame, unique_names
from robusta_cli.tables.read.reading import filled_rows, simplified, tidy_text, used_width
from robusta_cli.tables.schema import Positions, Schema, locate

Source = Callable[[np.ndarray], pd.DataFrame]  # gives all columns of the rows at some positions


@dataclass(frozen=True)
class Batch:
    frame: pd.DataFrame  # the encoder's columns
    ids: pd.DataFrame  # text, as typed
    notes: list[str]  # those that no earlier batch had


def read_batches(
    encoder: Schema,
    path: str | Path,
    reading: Mapping[str, Any],
    options: TableOptions | None = None,
    ids: Sequence[str] = (),
) -> Iterator[Batch]:
    """Read a file of any length as the training table was read: a row for each of its rows."""
    reader = LaterReader.of(encoder, reading, options)
    names: list[str] = []
    with blaming(path):
        for chunk in read_chunks(path, reader.request(streaming=True)):
            if chunk.names != names:  # the first chunk, or a sparse file that has grown wider
                names, places = chunk.names, reader.line_up(chunk)
                present = unique_names(chunk)
                passed = {name: present.index(name) for name in Names(present).find_all(ids, "id")}
            frame, notes = reader.read(chunk, places)
            typed = {name: chunk.as_typed(place).to_pandas() for name, place in passed.items()}
            yield Batch(frame, pd.DataFrame(typed, index=frame.index), notes)


def read_rows(encoder: Schema, rows: Any, reading: Mapping[str, Any]) -> pd.DataFrame:
    """Read the encoder's columns of a file or a frame, as `read_batches` does, all at once."""
    if is_file(rows):
        batches = read_batches(encoder, rows, reading)
        return pd.concat([batch.frame for batch in batches], ignore_index=True)
    reader, frame = LaterReader.of(encoder, reading), as_frame(rows)
    found = locate(reader.names, [tidy(str(name)) for name in frame.columns])
    return reader.read(from_frame(frame.iloc[:, found]), range(len(found)))[0]


def source_of(rows: Any, options: TableOptions) -> Source:
    """Return what fetches some of a table's rows again, as they were given."""
    if is_file(rows):
        return partial(rows_as_typed, rows, Request(options, streaming=True))
    return as_frame(rows).take


def rows_as_typed(path: str | Path, request: Request, rows: np.ndarray) -> pd.DataFrame:
    """Return all columns of the rows at these positions, as text and in the order asked."""
    parts = []
    with blaming(path):
        for chunk in read_chunks(path, request):
            inside = np.unique(
                rows[(rows >= chunk.first_row) & (rows < chunk.first_row + chunk.rows)]
            )
            names = unique_names(chunk)[: used_width(chunk)]
            taken = [column.take(inside - chunk.first_row) for column in chunk.columns]
            piece = RawTable(chunk.names, taken)
            cells = {name: piece.as_typed(place).to_pylist() for place, name in enumerate(names)}
            parts.append(pd.DataFrame(cells, index=inside, dtype=object))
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
        self._as_text, self._flags, self._positions = as_text, flags, positions
        if notation.had_header and options.header is None:
            options = options.model_copy(update={"header": True})
        self._options = options
        self._numbers = NumberReader(options, notation)
        self._noted: set[str] = set()

    @classmethod
    def of(
        cls, encoder: Schema, reading: Mapping[str, Any], options: TableOptions | None = None
    ) -> "LaterReader":
        features = encoder.features
        return cls(
            [each.name for each in features],
            {each.name for each in features if each.kind == "category"},
            Notation.from_json(reading),
            encoder.positions,
            options or TableOptions(),
            flags={each.name for each in features if each.levels in (("0", "1"), ("-1", "1"))},
        )

    def request(self, streaming: bool) -> Request:
        return Request(self._options, False, streaming, self.names)

    def read_whole(self, path: str | Path) -> tuple[pd.DataFrame, list[str]]:
        """Read a file of test rows, without the blank ones. The index is their position in it."""
        with blaming(path):
            table = load(path, self.request(streaming=False))
            places = self.line_up(table)
            kept = filled_rows([simplified("", each, []) for each in table.columns], table.notes)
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
        notes, numbers = list(table.notes), self._numbers
        numbers.look_at(table.columns, table.sep, table.decimal)
        data = {}
        for name, place in zip(self.names, places, strict=True):
            column = simplified(name, table.columns[place], notes)
            if pa.types.is_timestamp(column.type):
                if name not in self._as_text:
                    raise DataError(f"Column {quoted(name)} holds dates, where numbers belong.")
                data[name] = column.to_pandas()
            elif name not in self._as_text or not pa.types.is_string(column.type):
                data[name] = numbers.require(name, column, table.first_row)
            else:  # a flag was a number before it became a category, and may be written 1,0
                values = numbers.read(name, column) if name in self._flags else None
                data[name] = tidy_text(column, numbers.marks)[0] if values is None else values
        notes = [note for note in notes + numbers.notes() if note not in self._noted]
        self._noted.update(notes)
        return pd.DataFrame(data, index=pd.RangeIndex(table.rows), copy=False), notes


def _training_names(table: RawTable, positions: Positions, wanted: Sequence[str]) -> list[str]:
    """Work out, from its width, which columns a file without a header has left out."""
    target, dropped, needed = {positions.target}, set(positions.dropped), set(wanted)
    widths = range(used_width(table), len(table.names) + 1)
    layouts = {}
    for absent in (set(), target, dropped, target | dropped):
        places = [place for place in range(1, positions.width + 1) if place not in absent]
        names = list(map(str, places))
        if len(names) in widths and needed.issubset(names):
            layouts[tuple(locate(wanted, names))] = names
    if len(layouts) != 1:
        raise DataError(
            f"There are {widths[0]} columns and no header, while the training file had "
            f"{positions.width}, so it is unclear which are which. Give all {positions.width}, or "
            "add a line with each column's position in the training file and give header=yes."
        )
    return next(iter(layouts.values()))
