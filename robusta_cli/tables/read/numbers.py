"""Numbers as people write them, and the record of how one table wrote them."""

import re
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import BaseModel, ConfigDict, ValidationError

from robusta_cli.errors import DataError
from robusta_cli.tables.read.cells import (
    HEXADECIMAL,
    INFINITIES,
    MISSING,
    MISSING_NUMBER,
    NO_TEXT,
    PLAIN_NUMBER,
    SPACES,
    UNIT,
    Column,
    looks_numeric,
    trim,
)
from robusta_cli.tables.read.names import listing, quoted
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.raw import concatenated

_OTHER = {".": ",", ",": "."}
_GRAMMAR = {
    mark: rf"^[+-]?((\d+|[1-9]\d{{0,2}}([{other}'’{SPACES}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
    r"([eE][+-]?\d+)?$"
    for mark, other in _OTHER.items()
}
_ADDRESS = r"^\d{1,3}(\.\d{1,3}){3}$"  # 192.168.100.200 shows no thousands points


class Notation(BaseModel):
    """How a training table was written, so that later cells are read alike."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    had_header: bool = True
    missing: tuple[str, ...] = ()
    not_missing: tuple[str, ...] = ()
    decimal: Literal[".", ","] | None = None  # None: no cell showed it
    grouped: bool = False  # whether the other mark stood between thousands
    units: dict[str, str] | None = None  # by column; None in exports from before they were kept
    encoding: str | None = None  # as given in `encoding=`

    @classmethod
    def from_json(cls, data: Any) -> "Notation":
        try:
            return cls.model_validate(data)
        except ValidationError:
            raise DataError("The saved record of how the table was read is damaged.") from None

    @property
    def missing_codes(self) -> list[float]:
        """The numbers that stand for a blank, in any column of numbers."""
        return [float(mark) for mark in self.missing if PLAIN_NUMBER.fullmatch(mark)]

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def spell(self, name: str, value: float) -> str:
        """Write a number as the column did, and so that it reads back exactly."""
        text = repr(float(value)).removesuffix(".0").replace(".", self.decimal or ".")
        unit = (self.units or {}).get(name, "")
        return f"{text} {unit}" if re.match("[A-Za-zµ°]", unit) else text + unit


class NumberReader:
    """Reads columns as numbers, settling `1,234` by what other cells, or else training, showed."""

    def __init__(
        self, options: TableOptions, learnt: Notation | None = None, keep_infinity: bool = False
    ) -> None:
        self._keep_infinity = keep_infinity
        self._given = options.decimal
        self._is_later = learnt is not None
        self._learnt = learnt or Notation()
        self._missing = tuple(dict.fromkeys(self._learnt.missing + options.missing))
        self._not_missing = tuple(dict.fromkeys(self._learnt.not_missing + options.not_missing))
        self.marks = MISSING.union(self._missing).difference(self._not_missing)
        self._shown: set[str] = set()  # the marks that some cell can only have as its decimal one
        self._likely: str | None = None  # the decimal mark where no other sign occurs
        self._trusted = False  # whether the other mark may be taken to group thousands
        self._used: set[str] = set()  # the decimal marks that columns were read with
        self._grouped = False
        self._units: dict[str, str] = {}
        self._infinite: dict[str, None] = {}

    def notes(self) -> list[str]:
        """Say what was assumed, beyond what the options and training had settled."""
        notes = []
        if "," in self._used - {self._given, self._learnt.decimal}:
            notes.append("Commas in numbers were read as decimal marks; decimal= changes that.")
        if self._units and self._learnt.units is None:
            units = listing(f"{name} ({unit})" for name, unit in self._units.items())
            notes.append(f"Units were removed from the numbers in {units}.")
        if self._infinite:
            notes.append(f"Infinite values count as missing in {listing(self._infinite)}.")
        return notes

    def notation(self, had_header: bool, encoding: str | None) -> Notation:
        """Return how the columns that were read so far are written."""
        used: Any = min(self._used) if len(self._used) == 1 else None
        return Notation(
            had_header=had_header,
            missing=self._missing,
            not_missing=self._not_missing,
            decimal=self._given or used,
            grouped=self._grouped,
            units=self._units,
            encoding=encoding,
        )

    def look_at(self, columns: Sequence[Column], sep: str | None, decimal: str | None) -> None:
        """Settle the decimal mark by the first cells of a table, or of its next chunk.

        `decimal` is the mark that the file's format prescribes, if any.
        """
        self._likely = self._given or decimal
        self._trusted = True
        if self._likely:
            return
        self._shown |= _decimal_marks(columns)
        if self._shown == {"."} or (self._shown == {","} and sep != ","):
            (self._likely,) = self._shown
        elif self._learnt.decimal and self._shown <= {self._learnt.decimal}:
            self._likely = self._learnt.decimal
            self._trusted = self._learnt.grouped
        else:
            self._likely = "." if sep != ";" and "," not in self._shown else None
            self._trusted = False

    def read(self, name: str, column: Column, first_row: int = 0) -> np.ndarray | None:
        """Return a column as float64, NaN where missing, or None if some cell is no number."""
        if pa.types.is_string(column.type):
            column = self._read_text(name, column, first_row)
            if column is None:
                return None
        values = np.asarray(column)
        missing = np.isinf(values) & (not self._keep_infinity)
        if missing.any():
            self._infinite[name] = None
        for mark in filter(PLAIN_NUMBER.fullmatch, self._missing):
            with np.errstate(over="ignore"):  # -999.9 is another number in each precision
                missing |= values == float(mark)
        return np.where(missing, np.nan, values).astype(float, copy=False)

    def require(self, name: str, column: Column, first_row: int = 0) -> np.ndarray:
        """Like `read`, for a column that has to hold numbers: name the cell that is none."""
        values = self.read(name, column, first_row)
        if values is not None:
            return values
        row = bisect_left(
            range(len(column)),
            True,
            key=lambda last: self.read(name, column[: last + 1], first_row) is None,
        )
        cell = trim(column, ())[row].as_py()
        unit = unit_of(cell)
        expected = self._unit(name)
        if not looks_numeric(cell):
            fault = "is not a number. Mend it"
        elif unit and unit != expected:
            trained = f"in {expected}" if expected else "without a unit"
            fault = f"is in {unit}, but the column's numbers are {trained}. Convert it"
        else:
            fault = "is not written like the other numbers. Mend it, check decimal="
        raise _bad_cell(name, first_row + row, cell, f"{fault}, or list it in missing=")

    def _unit(self, name: str) -> str | None:
        """Return the unit that a column's cells may carry, or None for any that they share."""
        if self._learnt.units is None:
            return self._units.get(name)
        return self._learnt.units.get(name, "")

    def _read_text(self, name: str, text: Column, first_row: int) -> np.ndarray | None:
        """Return the numbers by the one decimal mark that fits, or None if neither does."""
        if self._likely == "." and len(text) and PLAIN_NUMBER.fullmatch(str(text[0])):
            with suppress(pa.ArrowInvalid):  # most columns are plain, and need no closer look
                values = _floats(text, ".")
                if "." not in self._used and _has(text, "."):
                    self._used.add(".")
                return values
        text = trim(text, self.marks)
        readings = {}
        for mark in self._given or (",." if self._likely == "," else ".,"):
            reading = self._parse(name, text, mark)
            if reading is not None:
                readings[mark] = reading
                if self._trusted or (mark == self._likely and not _has(text, _OTHER[mark])):
                    break
        if len(readings) == 1:
            (mark,) = readings
            if _has(text, _OTHER[mark]):
                self._grouped = True
                self._used.add(mark)
            elif mark not in self._used and _has(text, mark):
                self._used.add(mark)
        elif readings:
            differs = (readings["."] != readings[","]) & ~np.isnan(readings["."])
            if differs.any():
                row = int(differs.argmax())
                fault = (
                    f"could be {readings['.'][row]:g} or {readings[','][row]:g}. "
                    "Give decimal=point or decimal=comma"
                )
                raise _bad_cell(name, first_row + row, text[row].as_py(), fault)
        return next(iter(readings.values()), None)

    def _parse(self, name: str, text: Column, mark: str) -> np.ndarray | None:
        """Return the numbers as written with that decimal mark, or None if some cell is none."""
        if mark == "." or not _has(text, "."):
            with suppress(pa.ArrowInvalid):
                return _floats(text, mark)
        lower = pc.utf8_lower(text)
        infinities = pc.if_else(pc.is_in(lower, pa.array(INFINITIES)), lower, NO_TEXT)
        text = pc.if_else(pc.is_in(lower, pa.array(MISSING_NUMBER)), NO_TEXT, text)
        if text.null_count == len(text):
            # Words such as "none" alone are a category, unless training knew better.
            return _floats(infinities, mark) if self._is_later else None
        first = text.drop_null()[0].as_py()
        has_thousands_points = self._trusted and self._likely == ","
        if not looks_numeric(first) or (re.match(_ADDRESS, first) and not has_thousands_points):
            return None
        unit = self._unit(name)
        if unit is None:
            unit = unit_of(first)
        if unit:  # a column that mixes units keeps some of them, and so is not read as numbers
            pattern = rf"[{SPACES}]?{re.escape(unit)}[{SPACES}]?"
            if unit not in "$€£¥":
                pattern += "$"
            text = pc.replace_substring_regex(text, pattern, "", max_replacements=1)
        text = pc.replace_substring(_without_hexadecimals(text), "−", "-")
        text = pc.replace_substring_regex(text, r"^\((.+)\)$|^(.+)-$", r"-\1\2")  # (12) and 12-
        if not pc.all(pc.match_substring_regex(text, _GRAMMAR[mark])).as_py():
            return None
        if unit:
            self._units[name] = unit
        digits = pc.replace_substring_regex(text, rf"[^\deE{mark}+-]", "")
        return _floats(pc.coalesce(digits, infinities), mark)


def _decimal_marks(columns: Sequence[Column]) -> set[str]:
    """Return the marks that one of the first cells can only have as its decimal mark."""
    texts = [column for column in columns if pa.types.is_string(column.type)]
    if not texts:
        return set()
    rows = max(10, 100_000 // len(texts))
    cells = trim(concatenated(column[:rows] for column in texts).unique(), ())
    cells = cells.filter(pc.invert(pc.match_substring_regex(cells, _ADDRESS)))
    fits = {mark: pc.match_substring_regex(cells, _GRAMMAR[mark]) for mark in _OTHER}
    return {mark for mark in fits if pc.and_not(fits[mark], fits[_OTHER[mark]]).true_count}


def _bad_cell(name: str, row: int, cell: str, fault: str) -> DataError:
    return DataError(f"Column {quoted(name)}, data row {row + 1}: {quoted(cell)} {fault}.")


def unit_of(cell: str) -> str:
    unit = re.search(UNIT, cell)
    return unit[0].strip() if unit else ""


def _without_hexadecimals(text: Column) -> Column:
    """Return the text with its hexadecimal numbers written as decimal ones."""
    hexadecimals = text.filter(pc.match_substring_regex(text, f"^{HEXADECIMAL}$")).unique()
    decimals = pa.array([str(int(cell, 16)) for cell in hexadecimals.to_pylist()], pa.string())
    return pc.coalesce(decimals.take(pc.index_in(text, hexadecimals)), text)


def _has(text: Column, sign: str) -> bool:
    return pc.any(pc.match_substring(text, sign)).as_py()


def _floats(text: Column, mark: str) -> np.ndarray:
    if mark != ".":
        text = pc.replace_substring(text, mark, ".")
    return np.asarray(text.cast(pa.float64()))
