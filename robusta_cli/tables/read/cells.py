"""The meaning of text cells: missing values, numbers as people write them, and category levels."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from robusta_cli.errors import DataError
from robusta_cli.tables.read.names import quoted, tidy
from robusta_cli.tables.read.raw import Column

MISSING = frozenset({"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "<NA>", "\\N"})
# Among words these may be real values, such as the attack type "none". Among numbers they are not.
MISSING_NUMBER = frozenset(mark.lower() for mark in MISSING) | {
    *("none", "null", "nil", "missing", "unknown", "n.a.", "-", "--", "---", "–", "—", "."),
    *("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
    *("inf", "+inf", "-inf", "infinity", "-infinity"),
}
PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)

_SPACES = " \u00a0\u202f"
_UNIT = rf"[$€£¥][{_SPACES}]?|[{_SPACES}]?[%$€£¥]$|[{_SPACES}][A-Za-zµ°][A-Za-z/²³]*$"
_NUMBER_LIKE = re.compile(rf"[(+−-]*[.,]?\d[\d.,'’{_SPACES}]*([eE][+-]?\d+)?[)-]?")
_GRAMMAR = {
    mark: rf"^[+-]?((\d+|[1-9]\d{{0,2}}([{other}'’{_SPACES}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
    r"([eE][+-]?\d+)?$"
    for mark, other in (".,", ",.")
}
_ADDRESS = r"^\d{1,3}(\.\d{1,3}){3}$"  # 192.168.100.200 shows no thousands points
_NO_TEXT = pa.scalar(None, pa.string())


def looks_numeric(cell: str) -> bool:
    """Say whether a tidy cell is a number in some notation, with or without a unit."""
    return bool(_NUMBER_LIKE.fullmatch(cell) or _NUMBER_LIKE.fullmatch(re.sub(_UNIT, "", cell)))


def trim(text: Column, marks: Collection[str]) -> Column:
    """Strip spaces and quotes, and make the cells that hold one of `marks` null."""
    text = pc.utf8_trim(text, f"{_SPACES}\t\r\n\0'\"")
    return pc.if_else(pc.is_in(text, pa.array(marks, pa.string())), _NO_TEXT, text)


class NumberReader:
    """Reads columns of text as numbers, settling `1,234` by what the other cells show."""

    def __init__(self, columns: Sequence[Column], decimal: str | None, sep: str | None) -> None:
        self.units: dict[str, str] = {}
        self.used_comma = False
        self._marks = decimal or ".,"
        self._trusted = decimal
        self._points_are_decimal = False
        if decimal is None and columns:
            rows = max(10, 100_000 // len(columns))
            heads = [cell for column in columns for cell in column[:rows].to_pylist()]
            cells = trim(pa.array(heads, pa.string()), ())
            cells = cells.filter(pc.invert(pc.match_substring_regex(cells, _ADDRESS)))
            point, comma = (pc.match_substring_regex(cells, _GRAMMAR[mark]) for mark in ".,")
            shows_point = pc.any(pc.and_not(point, comma)).as_py()
            shows_comma = pc.any(pc.and_not(comma, point)).as_py()
            if shows_point and not shows_comma:
                self._trusted = "."
            elif shows_comma and not shows_point and sep != ",":
                self._trusted, self._marks = ",", ",."
            self._points_are_decimal = sep != ";" and not shows_comma

    def read(self, name: str, text: Column) -> np.ndarray | None:
        """Return the numbers in a trimmed column, or None if some cell is not a number."""
        readings = {}
        for mark in self._marks:
            if (values := self._parse(name, text, mark)) is not None:
                readings[mark] = values
                if self._trusted or (self._points_are_decimal and not _has(text, ",")):
                    break
        if len(readings) == 2:
            differ = np.flatnonzero(np.abs(readings["."] - readings[","]) > 0)
            if len(differ):
                row = differ[0]
                raise DataError(
                    f"Column {quoted(name)}, data row {row + 1}: {quoted(text[row].as_py())} could "
                    f"be {readings['.'][row]:g} or {readings[','][row]:g}. "
                    "Give decimal=point or decimal=comma."
                )
        self.used_comma |= list(readings) == [","] and _has(text, ",")
        return next(iter(readings.values()), None)

    def _parse(self, name: str, text: Column, mark: str) -> np.ndarray | None:
        if mark == "." or not _has(text, "."):
            with suppress(pa.ArrowInvalid):
                return _floats(text, mark)
        blank = pc.is_in(pc.utf8_lower(text), pa.array(MISSING_NUMBER))
        text = pc.if_else(blank, _NO_TEXT, text)
        first = pc.drop_null(text)[:1].to_pylist()
        if not first or not looks_numeric(first[0]):
            return None
        if self._trusted != "," and re.match(_ADDRESS, first[0]):
            return None
        if unit := re.search(_UNIT, first[0]):
            # A column that mixes units keeps some of them, and so is not read as numbers.
            text = pc.replace_substring(text, unit[0], "", max_replacements=1)
        text = pc.replace_substring(text, "−", "-")
        text = pc.replace_substring_regex(text, r"^\((.+)\)$|^(.+)-$", r"-\1\2")
        if not pc.all(pc.match_substring_regex(text, _GRAMMAR[mark])).as_py():
            return None
        if unit:
            self.units[name] = unit[0].strip()
        return _floats(pc.replace_substring_regex(text, rf"[^\deE{mark}+-]", ""), mark)


def _has(text: Column, sign: str) -> bool:
    return bool(pc.any(pc.match_substring(text, sign)).as_py())


def _floats(text: Column, mark: str) -> np.ndarray:
    pointed = text if mark == "." else pc.replace_substring(text, mark, ".")
    return pc.cast(pointed, pa.float64()).to_numpy(zero_copy_only=False)


def level(value: object) -> str:
    """Return the one spelling of a category's value: 1, "1" and "1.0" are all "1"."""
    text = tidy(str(value))
    if text.lower() in ("true", "false"):
        return text.lower()
    if not PLAIN_NUMBER.fullmatch(text) or len(text) > 300:
        return text
    if text.lstrip("+-").isdigit():
        return str(int(text))  # exact, however long the code
    number = float(text)
    if not np.isfinite(number):
        return text
    return str(int(number)) if number.is_integer() and abs(number) < 1e18 else repr(number)


def factorize(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return each row's level number, -1 where it is missing, and the levels."""
    codes, values = pd.factorize(column)
    numbers: dict[str, int] = {}
    renumbered = [numbers.setdefault(level(value), len(numbers)) for value in values.tolist()]
    return np.array([*renumbered, -1])[codes], list(numbers)


def level_order(text: str) -> tuple[bool, float, str]:
    """Sort numbers by value, before words."""
    is_number = bool(PLAIN_NUMBER.fullmatch(text))
    return not is_number, float(text) if is_number else 0.0, text
