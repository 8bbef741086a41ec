"""ARFF as Weka reads it, and KEEL's dialect. SciPy's reader lacks text, accents and sparse rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from robusta_cli.errors import DataError
from robusta_cli.tables.read.limits import check_columns, check_shape
from robusta_cli.tables.read.names import quoted, tidy
from robusta_cli.tables.read.raw import RawTable, Request, text_chunks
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
