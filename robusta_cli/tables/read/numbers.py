"""Numbers as people write them, and the record of how one table wrote them."""

import re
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
    MISSING,
    MISSING_NUMBER,
    NO_TEXT,
    PLAIN_NUMBER,
    SPACES,
    UNIT,
    looks_numeric,
    trim,
)
from robusta_cli.tables.read.names import listing, quoted
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.raw import Column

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

    @classmethod
    def from_json(cls, data: Any) -> "Notation":
        try:
            return cls.model_validate(data)
        except ValidationError:
            raise DataError("The saved record of how the table was read is damaged.") from None

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def spell(self, name: str, value: float) -> str:
        """Write a number as the column did, and so that it reads back exactly."""
        text = repr(float(value)).removesuffix(".0").replace(".", self.decimal or ".")
        unit = (self.units or {}).get(name, "")
        return text + (f" {unit}" if unit[:1].isalpha() or unit[:1] == "°" else unit)


class NumberReader:
    """Reads columns as numbers, settling `1,234` by what other cells, or else training, showed."""

    def __init__(self, options: TableOptions, learnt: Notation | None = None) -> None:
        self._given = options.decimal
        self._learnt, self._is_later = learnt or Notation(), learnt is not None
        self._missing = tuple(dict.fromkeys((*self._learnt.missing, *options.missing)))
        self._not_missing = tuple(dict.fromkeys((*self._learnt.not_missing, *options.not_missing)))
        self.marks = MISSING.union(self._missing).difference(self._not_missing)
        self._codes = [float(mark) for mark in self._missing if PLAIN_NUMBER.fullmatch(mark)]
        self._shown: set[str] = set()  # the marks that some cell can only have as its decimal one
        self._likely: str | None = None  # the decimal mark where no other sign occurs
        self._trusted = False  # whether the other mark may be taken to group thousands
        self._used: set[str] = set()
        self._grouped = False
        self._units: dict[str, str] = {}
        self._infinite: dict[str, None] = {}

    def notes(self) -> list[str]:
        """Say what was assumed, beyond what the options and training had settled."""
        notes = []
        if "," in self._used and "," not in (self._given, self._learnt.decimal):
            notes.append("Commas in numbers were read as decimal marks; decimal= changes that.")
        if self._units and self._learnt.units is None:
            units = listing(f"{name} ({unit})" for name, unit in self._units.items())
            notes.append(f"Units were removed from the numbers in {units}.")
        if self._infinite:
            notes.append(f"Infinite values count as missing in {listing(self._infinite)}.")
        return notes

    def notation(self, had_header: bool) -> Notation:
        used: Any = self._given or (next(iter(self._used)) if len(self._used) == 1 else None)
        return Notation(
            had_header=had_header,
            missing=self._missing,
            not_missing=self._not_missing,
            decimal=used,
            grouped=self._grouped,
            units=self._units,
        )

    def look_at(self, columns: Sequence[Column], sep: str | None, decimal: str | None) -> None:
        """Settle the decimal mark by the first cells of a table, or of its next chunk."""
        texts = [column for column in columns if pa.types.is_string(column.type)]
        if texts and not self._given:
            rows = max(10, 100_000 // len(texts))
            heads = [cell for column in texts for cell in column[:rows].to_pylist()]
            cells = trim(pa.array(heads, pa.string()), ())
            cells = cells.filter(pc.invert(pc.match_substring_regex(cells, _ADDRESS)))
            fits = {mark: pc.match_substring_regex(cells, _GRAMMAR[mark]) for mark in _OTHER}
            for mark, other in _OTHER.items():
                if pc.any(pc.and_not(fits[mark], fits[other])).as_py():
                    self._shown.add(mark)
        if self._given or decimal:
            self._likely, self._trusted = self._given or decimal, True
        elif self._shown == {"."} or (self._shown == {","} and sep != ","):
            self._likely, self._trusted = next(iter(self._shown)), True
        elif self._learnt.decimal and self._shown <= {self._learnt.decimal}:
            self._likely, self._trusted = self._learnt.decimal, self._learnt.grouped
        else:
            self._likely = "." if sep != ";" and "," not in self._shown else None
            self._trusted = False

    def read(self, name: str, column: Column, first_row: int = 0) -> np.ndarray | None:
        """Return a column as float64, NaN where missing, or None if some cell is no number."""
        if pa.types.is_string(column.type):
            values = self._read_text(name, trim(column, self.marks), first_row)
            if values is None:
                return None
        else:
            values = column.to_numpy(zero_copy_only=False)
        missing = np.isinf(values)
        if missing.any():
            self._infinite[name] = None
        if self._codes:
            with np.errstate(over="ignore"):  # -999.9 is another number in each precision
                missing |= np.isin(values, np.array(self._codes).astype(values.dtype))
        return np.where(missing, np.nan, values).astype(np.float64, copy=False)

    def require(self, name: str, column: Column, first_row: int = 0) -> np.ndarray:
        """Like `read`, for a column that has to hold numbers: name the cell that is none."""
        if (values := self.read(name, column, first_row)) is not None:
            return values
        good, bad = 0, len(column)  # the longest start that reads, and the shortest that does not
        while bad - good > 1:
            middle = (good + bad) // 2
            fails = self.read(name, column[:middle], first_row) is None
            good, bad = (good, middle) if fails else (middle, bad)
        cell = trim(column[good:bad], ())[0].as_py()
        unit, expected = _unit_of(cell), self._unit(name)
        if not looks_numeric(cell):
            fault = "is not a number. Mend it, or list it in missing="
        elif unit and unit != expected:
            trained = f"in {expected}" if expected else "without a unit"
            fault = f"is in {unit}, but the column's numbers are {trained}. Convert it"
        else:
            fault = "is not written like the other numbers. Mend it, or check decimal="
        raise DataError(f"{_place(name, first_row + good)}: {quoted(cell)} {fault}.")

    def _unit(self, name: str) -> str | None:
        """The unit that a column's cells may carry. None: any that they share."""
        learnt = self._learnt.units
        return self._units.get(name) if learnt is None else learnt.get(name, "")

    def _read_text(self, name: str, text: Column, first_row: int) -> np.ndarray | None:
        readings = {}
        for mark in self._given or (",." if self._likely == "," else ".,"):
            if (values := self._parse(name, text, mark)) is not None:
                readings[mark] = values
                if self._trusted or (mark == self._likely and not _has(text, _OTHER[mark])):
                    break
        if len(readings) == 2:
            for row in np.flatnonzero(np.abs(readings["."] - readings[","]) > 0)[:1]:
                raise DataError(
                    f"{_place(name, first_row + row)}: {quoted(text[row].as_py())} could "
                    f"be {readings['.'][row]:g} or {readings[','][row]:g}. "
                    "Give decimal=point or decimal=comma."
                )
        elif readings:
            (mark,) = readings
            if not (self._grouped and mark in self._used):
                grouped = _has(text, _OTHER[mark])
                self._grouped |= grouped
                if grouped or (mark not in self._used and _has(text, mark)):
                    self._used.add(mark)
        return next(iter(readings.values()), None)

    def _parse(self, name: str, text: Column, mark: str) -> np.ndarray | None:
        if mark == "." or not _has(text, "."):
            with suppress(pa.ArrowInvalid):
                return _floats(text, mark)
        blank = pc.is_in(pc.utf8_lower(text), pa.array(MISSING_NUMBER))
        text = pc.if_else(blank, NO_TEXT, text)
        first = pc.drop_null(text)[:1].to_pylist()
        if not first:  # words such as "none" alone are a category, unless training knew better
            return np.full(len(text), np.nan) if self._is_later else None
        if not looks_numeric(first[0]):
            return None
        if not (self._trusted and self._likely == ",") and re.match(_ADDRESS, first[0]):
            return None
        unit = self._unit(name)
        unit = _unit_of(first[0]) if unit is None else unit
        if unit:  # a column that mixes units keeps some of them, and so is not read as numbers
            pattern = rf"[{SPACES}]?{re.escape(unit)}[{SPACES}]?"
            pattern += "$" if unit not in "$€£¥" else ""
            text = pc.replace_substring_regex(text, pattern, "", max_replacements=1)
        text = pc.replace_substring(_without_hexadecimals(text), "−", "-")
        text = pc.replace_substring_regex(text, r"^\((.+)\)$|^(.+)-$", r"-\1\2")
        if not pc.all(pc.match_substring_regex(text, _GRAMMAR[mark])).as_py():
            return None
        if unit:
            self._units[name] = unit
        return _floats(pc.replace_substring_regex(text, rf"[^\deE{mark}+-]", ""), mark)


def _place(name: str, row: int) -> str:
    return f"Column {quoted(name)}, data row {row + 1}"


def _unit_of(cell: str) -> str:
    unit = re.search(UNIT, cell)
    return unit[0].strip() if unit else ""


def _without_hexadecimals(text: Column) -> Column:
    found = pc.unique(text.filter(pc.match_substring_regex(text, f"^{HEXADECIMAL}$")))
    if not len(found):
        return text
    decimals = pa.array([str(int(cell, 16)) for cell in found.to_pylist()])
    return pc.coalesce(decimals.take(pc.index_in(text, found)), text)


def _has(text: Column, sign: str) -> bool:
    return bool(pc.any(pc.match_substring(text, sign)).as_py())


def _floats(text: Column, mark: str) -> np.ndarray:
    pointed = text if mark == "." else pc.replace_substring(text, mark, ".")
    return pc.cast(pointed, pa.float64()).to_numpy(zero_copy_only=False)
