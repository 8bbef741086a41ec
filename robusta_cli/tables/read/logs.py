"""Logs: Zeek's own format, and one JSON object a line, as Zeek and Suricata write too."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import pyarrow as pa

from robusta_cli.errors import DataError
from robusta_cli.tables.read.limits import check_columns
from robusta_cli.tables.read.names import listing, tidy
from robusta_cli.tables.read.raw import CHUNK_CELLS, RawTable, Request, text_chunks
from robusta_cli.tables.read.source import Line, Text

_ZEEK_START = re.compile(r"#(separator|fields)\s")
_CATEGORIES = ("string", "enum", "addr", "subnet", "bool")
_JSON_COMMENTS = ("#", "//")
_AS_TYPED = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def is_zeek(text: Text, request: Request) -> bool:
    return bool(_ZEEK_START.match(next(text.content(request.options), (0, ""))[1]))


def read_zeek(text: Text, request: Request) -> Iterator[RawTable]:
    header = _ZeekHeader()
    rows = header.rows(text.content(request.options))
    if (first := next(rows, None)) is None:
        return
    names = list(map(tidy, header.fields))
    for columns in text_chunks(chain([first], rows), len(names)):
        for position, kind in enumerate(header.types[: len(names)]):
            if kind in _CATEGORIES:
                columns[position] = columns[position].dictionary_encode()
        yield RawTable(names, columns, decimal=".")


@dataclass
class _ZeekHeader:
    separator: str = "\t"
    gap: str = ""  # IoT-23 sets its labels off by spaces
    marks: dict[str, str] = field(
        default_factory=lambda: {"#unset_field": "-", "#empty_field": "(empty)"}
    )
    fields: list[str] = field(default_factory=list)
    types: list[str] = field(default_factory=list)

    def rows(self, lines: Iterator[Line]) -> Iterator[list[str | None]]:
        """Yield the rows. Logs that were joined end to end repeat their header."""
        blank = set(self.marks.values())
        for number, line in lines:
            if line.startswith("#"):
                self._read(number, line.strip())
                blank = set(self.marks.values())
                continue
            cells = self._split(line)
            if len(cells) != len(self.fields) and (
                len(cells) < len(self.fields) or "".join(cells[len(self.fields) :]).strip()
            ):
                raise DataError(
                    f"Line {number} has {len(cells)} fields, but #fields names {len(self.fields)}. "
                    f"Mend it, or leave it out with omit={number}."
                )
            yield [None if cell in blank else cell for cell in cells[: len(self.fields)]]

    def _split(self, line: str) -> list[str]:
        cells = line.split(self.separator)
        if self.gap:
            cells[-1:] = cells[-1].split(self.gap)
        return cells

    def _read(self, number: int, line: str) -> None:
        key = line.split()[0].split(self.separator)[0]
        value = line[len(key) + 1 :]
        if key == "#separator" and value:
            self.separator = re.sub(r"\\x([0-9a-fA-F]{2})", lambda x: chr(int(x[1], 16)), value)
        elif key in self.marks:
            self.marks[key] = value
        elif key == "#types":
            self.types = self._split(value)
        elif key == "#fields":
            self.gap = next(iter(re.findall("  +", value)), "")
            if self.fields and self.fields != self._split(value):
                raise DataError(f"Line {number} starts a log with other fields. Split the file.")
            self.fields = self._split(value)
            check_columns(len(self.fields))


def is_json_lines(text: Text, request: Request) -> bool:
    _, first = next(text.content(request.options, _JSON_COMMENTS), (0, ""))
    return bool(re.fullmatch(r'\s*\{\s*".*\}\s*', first))


def read_json_lines(text: Text, request: Request) -> Iterator[RawTable]:
    """A column for each key, in the order first met. A key that a line lacks is missing there."""
    keys: dict[str, Any] = {}
    batch: list[dict[str, str | None]] = []
    for number, line in text.content(request.options, _JSON_COMMENTS):
        try:
            record = _AS_TYPED.decode(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise DataError(
                f"Line {number} is no JSON object. Mend it, or leave it out with omit={number}."
            )
        batch.append(dict(_flattened(record, "")))
        keys |= batch[-1]
        check_columns(len(keys))
        if len(batch) * len(keys) >= CHUNK_CELLS:
            yield _json_chunk(batch, keys, request)
            batch = []
    if batch:
        yield _json_chunk(batch, keys, request)


def _json_chunk(
    batch: list[dict[str, str | None]], keys: dict[str, Any], request: Request
) -> RawTable:
    notes = []
    absent = [name for name in request.wanted if name not in keys]
    if 0 < len(absent) < len(request.wanted):  # if all are absent, this is the wrong file
        keys |= dict.fromkeys(absent)
        notes.append(f"The first lines lack the keys {listing(absent)}, which count as missing.")
    columns = [pa.array([record.get(key) for record in batch], pa.string()) for key in keys]
    last = tidy(next(reversed(batch[-1]), ""))  # a rare key may have been met after it
    return RawTable(list(map(tidy, keys)), columns, notes=notes, decimal=".", last=last)


def _flattened(record: dict[str, Any], prefix: str) -> Iterator[tuple[str, str | None]]:
    for key, value in record.items():
        if value is None or isinstance(value, str):
            yield prefix + key, value
        elif isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, list):  # in brackets, lest [1,5] pass for a number
            yield prefix + key, f"[{','.join(map(str, value))}]" if value else None
        else:
            yield prefix + key, str(value).lower()
