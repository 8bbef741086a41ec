"""ARFF as Weka reads it, and KEEL's dialect. SciPy's reader lacks text, accents and sparse rows."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from robusta_cli.errors import DataError
from robusta_cli.tables.read.limits import check_columns, check_shape
from robusta_cli.tables.read.names import listing, quoted, tidy
from robusta_cli.tables.read.raw import CHUNK_CELLS, RawTable, Request, text_chunks
from robusta_cli.tables.read.source import Line, Text

_QUOTED = r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+\""""
# As in Weka, commas and spaces both separate, and a per cent sign starts a comment.
_TOKEN = re.compile(rf"{_QUOTED}|[{{}}]|%.*|[^\s,{{}}%]+")
# Many files that Weka would refuse leave the spaces in a value unquoted.
_BETWEEN_COMMAS = re.compile(rf"(?:^|,)\s*({_QUOTED}|[^,]*)")
_SPECIAL = re.compile(r"""['"{%]""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_ATTRIBUTE = re.compile(rf"@attribute\s*({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_KIND = re.compile(r"(numeric|real|integer|string|date)\b", re.IGNORECASE)
_NO_COLUMN = ("@relation", "@input", "@output")


def is_arff(text: Text, request: Request) -> bool:
    _, first = next(text.content(request.options, "%"), (0, ""))
    return first.lower().startswith(("@relation", "@attribute"))


def read_arff(text: Text, request: Request) -> Iterator[RawTable]:
    lines = text.content(request.options, "%")
    header = _Header.read(lines)
    if not request.streaming:  # a short sparse row stands for every column
        check_shape(text.filled_lines - header.lines, len(header.names))
    weighted: list[int] = []
    for columns in text_chunks(_rows(lines, header, weighted), len(header.names)):
        for position in header.nominal:
            columns[position] = columns[position].dictionary_encode()
        notes = [
            f"Row weights, such as that on line {line}, are not used: every row counts once."
            for line in weighted
        ]
        yield RawTable(header.names, columns, notes=notes, decimal=".")


@dataclass
class _Header:
    names: list[str] = field(default_factory=list)
    nominal: list[int] = field(default_factory=list)
    zeros: list[str] = field(default_factory=list)  # what a sparse row leaves unsaid
    lines: int = 0

    @classmethod
    def read(cls, lines: Iterator[Line]) -> "_Header":
        header = cls()
        for number, line in lines:
            line = line.strip()
            if line.lower().startswith("@data"):
                if not header.names:
                    raise DataError("The ARFF header has no @attribute line.")
                header.lines = number
                return header
            if not line.lower().startswith(_NO_COLUMN):
                header._add(number, line, lines)
        raise DataError("The ARFF header does not end with a @data line.")

    def _add(self, number: int, line: str, lines: Iterator[Line]) -> None:
        attribute = _ATTRIBUTE.match(line)
        if attribute and attribute[2].startswith("{"):
            piece = attribute[2]
            first = _unquoted(_BETWEEN_COMMAS.findall(piece[1:])[0].removesuffix("}"))
            tokens = _tokens(piece)
            while "}" not in piece and not piece.lstrip().startswith("@"):  # levels that run on
                piece = next(lines, (0, "@"))[1]
                tokens += _tokens(piece)
            if "}" not in piece:
                raise DataError(f"Line {number} opens a list of levels that is not closed.")
            self.nominal.append(len(self.names))
            self.zeros.append(first if first and "," in attribute[2] else _unquoted(tokens[1]))
        elif attribute and _KIND.match(attribute[2]):
            self.zeros.append("0")
        else:
            raise DataError(
                f"Line {number} is neither @data nor a numeric, nominal, string or date "
                f"@attribute: {quoted(line)}."
            )
        self.names.append(tidy(_unquoted(attribute[1])))
        check_columns(len(self.names))


def _rows(lines: Iterator[Line], header: _Header, weighted: list[int]) -> Iterator[list[str]]:
    """Yield each row's cells, and put the first line that has a weight in `weighted`."""
    width = len(header.names)
    for number, line in lines:
        line = line.strip()
        if not _SPECIAL.search(line) and len(cells := line.split(",")) == width:
            yield list(map(_unquoted, cells)) if "<null>" in line else cells
            continue
        tokens = _tokens(line)
        if len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}":
            del tokens[-3:]
            weighted[:] = weighted or [number]
        if tokens[:1] == ["{"]:
            yield _sparse_row(number, tokens, header.zeros)
            continue
        cells = tokens if len(tokens) == width else _BETWEEN_COMMAS.findall(line.split(" %")[0])
        if len(cells) != width:
            raise DataError(
                f"Line {number} has {len(tokens)} values, but there are {width} attributes. "
                f"Mend it, or leave it out with omit={number}."
            )
        yield list(map(_unquoted, cells))


def _sparse_row(number: int, tokens: list[str], zeros: list[str]) -> list[str]:
    indices, values = tokens[1:-1:2], tokens[2:-1:2]
    inside = all(i.isdecimal() and len(i) < 10 and int(i) < len(zeros) for i in indices)
    if tokens[-1] != "}" or len(indices) != len(values) or not inside:
        raise DataError(
            f"Line {number} is not a valid sparse row. Mend it, or leave it out with omit={number}."
        )
    cells = zeros.copy()
    for index, value in zip(indices, values, strict=True):
        cells[int(index)] = _unquoted(value)
    return cells


def _tokens(line: str) -> list[str]:
    tokens = _TOKEN.findall(line)
    return tokens[:-1] if tokens and tokens[-1].startswith("%") else tokens


def _unquoted(token: str) -> str:
    token = token.strip()
    if len(token) > 1 and token[0] == token[-1] and token[0] in "'\"":
        if "\\" not in token:
            return token[1:-1]
        return re.sub(r"\\(.)", lambda sign: _ESCAPES.get(sign[1], sign[1]), token[1:-1])
    return "?" if token == "<null>" else token  # KEEL's missing value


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


_START = re.compile(  # of a line; one with several labels is refused later, and by name
    r"\s*[-+]?[\d.]++(e[-+]?\d+|[,\d]*+)"
    r"(\s+qid:\d+)?(?P<pair>\s+\d+:[-+.\w]+)?(\s+\d+:|\s*#|\s*$)"
)
_LINES_AT_ONCE = 2000


def is_libsvm(text: Text, request: Request) -> bool:
    starts = [_START.match(line) for _, line in islice(text.content(request.options, "#"), 20)]
    pairs = sum(bool(start and start["pair"]) for start in starts)
    return not request.options.sep and pairs > starts.count(None) and starts[0] is not None


def read_libsvm(text: Text, request: Request) -> Iterator[RawTable]:
    """The columns are `label`, `qid` if there is one, and `f1`, `f2`, … after their indices."""
    wanted = [int(name[1:]) for name in request.wanted if re.fullmatch(r"f\d{1,6}", name)]
    first, end = min([1, *wanted]), max([0, *wanted]) + 1
    lines, held, rows = text.content(request.options, "#"), [], 0
    while batch := list(islice(lines, _LINES_AT_ONCE)):
        part = _parse(batch)
        first = min(first, int(part.x.indices.min(initial=1)))
        end = max(end, part.x.shape[1])
        rows += len(batch)
        check_columns(end - first + 1)
        if request.streaming:
            step = max(100, CHUNK_CELLS // end)
            for start in range(0, len(batch), step):
                piece = slice(start, start + step)
                yield _table([_Rows(part.x[piece], part.y[piece], part.qid[piece])], first, end)
        else:
            check_shape(rows, end - first + 1)
            held.append(part)
    if held:
        yield _table(held, first, end)


@dataclass(frozen=True)
class _Rows:
    x: Any  # a sparse matrix whose columns are the indices as written
    y: np.ndarray
    qid: np.ndarray  # empty without queries


def _parse(batch: list[Line]) -> _Rows:
    from sklearn.datasets import load_svmlight_file

    data = io.BytesIO("\n".join(line for _, line in batch).encode())
    try:
        return _Rows(*load_svmlight_file(data, zero_based=True, query_id=True))
    except (ValueError, OverflowError):
        if len(batch) > 1:
            for each in batch:
                _parse([each])
        number, line = batch[0]
        raise DataError(
            f"Line {number} is not LIBSVM's one numeric label and index:value pairs in rising "
            f"order: {quoted(line)}. Mend it, or leave it out with omit={number}."
        ) from None


def _table(parts: list[_Rows], first: int, end: int) -> RawTable:
    vectors = {"label": np.concatenate([part.y for part in parts])}
    rows = len(vectors["label"])
    if len(qid := np.concatenate([part.qid for part in parts])) == rows:
        vectors["qid"] = qid
    dense, top = np.zeros((end, rows)), 0
    for part in parts:
        cells = part.x.tocoo()
        dense[cells.col, top + cells.row] = cells.data
        top += len(part.y)
    vectors |= {f"f{index}": dense[index] for index in range(first, end)}
    return RawTable(list(vectors), list(map(pa.array, vectors.values())), libsvm=True)
