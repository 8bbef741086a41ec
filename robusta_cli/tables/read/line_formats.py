"""Text formats that describe their own columns: ARFF, Zeek's logs, JSON lines and LIBSVM."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from robusta_cli.errors import DataError
from robusta_cli.tables.read.delimited import read_delimited
from robusta_cli.tables.read.names import listing, quoted, tidy
from robusta_cli.tables.read.options import check_columns, check_shape
from robusta_cli.tables.read.raw import CHUNK_CELLS, RawTable, Request, chunk_rows, text_chunks
from robusta_cli.tables.read.source import Line, Text, bad_line


def read_text(text: Text, request: Request) -> Iterator[RawTable]:
    """Return the chunks of a text, read as the format that its first lines show, or as CSV."""
    if text.starts_with("(?i)@relation|@attribute", "%"):
        return _read_arff(text, request)
    if text.starts_with(r"#(separator|fields)\s"):
        return _read_zeek(text)
    if text.starts_with(r'\s*\{\s*".*\}\s*$', "#", "//"):
        return _read_json_lines(text, request)
    if not request.options.sep and _is_libsvm(text):
        return _read_libsvm(text, request)
    return read_delimited(text, request)


def _declared_chunks(
    names: list[str], categories: list[int], rows: Iterator[Any], notes: list[str]
) -> Iterator[RawTable]:
    """Yield rows of text in chunks, for a format that says which columns are categories."""
    for columns in text_chunks(rows, len(names)):
        for position in categories:
            columns[position] = columns[position].dictionary_encode()
        yield RawTable(list(map(tidy, names)), columns, notes=notes, decimal=".")


# ARFF as Weka reads it, and KEEL's dialect. SciPy's reader lacks text, accents and sparse rows.

_QUOTED = r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+\""""
# As in Weka, commas and spaces both separate, and a per cent sign starts a comment.
_TOKEN = re.compile(rf"%.*|({_QUOTED}|[{{}}]|[^\s,{{}}%]+)")
# Many files that Weka would refuse leave the spaces in a value unquoted.
_BETWEEN_COMMAS = re.compile(rf"(?:^|,)\s*({_QUOTED}|[^,]*)")
_ATTRIBUTE = re.compile(
    rf"(?i)@attribute\s*(?P<name>{_QUOTED}|[^\s{{]++)\s*"
    r"(\{(?P<levels>.*)|(numeric|real|integer|string|date)\b)"
)
_SPECIAL = re.compile(r"""['"{%]|<null>""")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


def _read_arff(text: Text, request: Request) -> Iterator[RawTable]:
    lines = ((number, line.strip()) for number, line in text.content("%"))
    names: list[str] = []
    nominal = []
    zeros = []  # what a sparse row leaves unsaid
    for number, line in lines:
        if line.lower().startswith("@data"):
            break
        if line.lower().startswith(("@relation", "@input", "@output")):
            continue
        attribute = _ATTRIBUTE.match(line)
        if not attribute:
            raise DataError(
                f"Line {number} is neither @data nor a numeric, nominal, string or date "
                f"@attribute: {quoted(line)}."
            )
        if attribute["levels"] is None:
            zeros.append("0")
        else:
            nominal.append(len(names))
            zeros.append(_first_level(number, attribute["levels"], lines))
        names.append(_unquoted(attribute["name"]))
        check_columns(len(names))
    else:
        raise DataError("The ARFF header does not end with a @data line.")
    if not names:
        raise DataError("The ARFF header has no @attribute line.")
    if not request.streaming:  # a short sparse row stands for every column
        check_shape(text.filled_lines - number, len(names))
    notes: list[str] = []
    return _declared_chunks(names, nominal, _arff_rows(lines, zeros, notes), notes)


def _first_level(number: int, levels: str, lines: Iterator[Line]) -> str:
    """Return the first of a list of levels, and consume the `lines` on which the list runs on."""
    line = levels
    tokens = _tokens(line)
    while "}" not in line:
        _, line = next(lines, (0, "@"))
        if line.startswith("@"):
            raise DataError(f"Line {number} opens a list of levels that is not closed.")
        tokens += _tokens(line)
    first = _unquoted(_BETWEEN_COMMAS.findall(levels)[0].removesuffix("}"))
    return first if first and "," in levels else _unquoted(tokens[0])


def _arff_rows(lines: Iterator[Line], zeros: list[str], notes: list[str]) -> Iterator[list[str]]:
    """Yield each row's cells, and add a note at the first row that has a weight."""
    width = len(zeros)
    for number, line in lines:
        cells = line.split(",")
        if len(cells) == width and not _SPECIAL.search(line):
            yield list(map(str.strip, cells))
            continue
        tokens = _tokens(line)
        if len(tokens) > 3 and tokens[-3] == "{" and tokens[-1] == "}":
            del tokens[-3:]
            if not notes:
                notes.append(
                    f"Row weights, such as that on line {number}, are not used: "
                    "every row counts once."
                )
        if tokens[:1] == ["{"]:
            yield _sparse_row(number, tokens, zeros)
            continue
        cells = tokens if len(tokens) == width else _BETWEEN_COMMAS.findall(line.split(" %")[0])
        if len(cells) != width:
            raise bad_line(number, f"has {len(tokens)} values, but there are {width} attributes")
        yield list(map(_unquoted, cells))


def _sparse_row(number: int, tokens: list[str], zeros: list[str]) -> list[str]:
    """Return all the cells of a row that is written as `{index value, index value}`."""
    cells = zeros.copy()
    if tokens[-1] == "}" and all(map(str.isdecimal, tokens[1:-1:2])):
        with suppress(ValueError, IndexError):
            for index, value in zip(tokens[1:-1:2], tokens[2:-1:2], strict=True):
                cells[int(index)] = _unquoted(value)
            return cells
    raise bad_line(number, "is not a valid sparse row")


def _tokens(line: str) -> list[str]:
    return list(filter(None, _TOKEN.findall(line)))  # a comment is found as ""


def _unquoted(token: str) -> str:
    token = token.strip()
    if len(token) > 1 and token[0] == token[-1] and token[0] in "'\"":
        return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), token[1:-1])
    return "?" if token == "<null>" else token  # KEEL's missing value


# Zeek's own format. Logs that were joined end to end repeat their header.


def _read_zeek(text: Text) -> Iterator[RawTable]:
    header: dict[str, list[str]] = {"#fields": [], "#types": []}
    rows = _zeek_rows(text, header)
    first = list(islice(rows, 1))  # the header has been read by then
    names = header["#fields"]
    categories = [
        position
        for position, kind in enumerate(header["#types"][: len(names)])
        if kind in ("string", "enum", "addr", "subnet", "bool")
    ]
    return _declared_chunks(names, categories, chain(first, rows), [])


def _zeek_rows(text: Text, header: dict[str, list[str]]) -> Iterator[list[str | None]]:
    """Yield each row's cells, and put the header's lines in `header` as they come."""
    separator = "\t"
    gap = ""  # IoT-23 sets its labels off by spaces
    marks = {"#unset_field": "-", "#empty_field": "(empty)"}

    def split(line: str) -> list[str]:
        cells = line.split(separator)
        return cells[:-1] + cells[-1].split(gap or separator)

    for number, line in text.content():
        if not line.startswith("#"):
            cells = split(line)
            width = len(header["#fields"])
            if len(cells) < width or "".join(cells[width:]).strip():
                raise bad_line(number, f"has {len(cells)} fields, but #fields names {width}")
            missing = set(marks.values())
            yield [None if cell in missing else cell for cell in cells[:width]]
            continue
        key = line.split()[0].split(separator)[0]
        value = line.strip()[len(key) + 1 :]
        if key == "#separator" and value:
            separator = re.sub(r"\\x([0-9a-fA-F]{2})", lambda code: chr(int(code[1], 16)), value)
        elif key in marks:
            marks[key] = value
        elif key == "#fields":
            gap = next(iter(re.findall("  +", value)), "")
            if header[key] and header[key] != split(value):
                raise DataError(f"Line {number} starts a log with other fields. Split the file.")
        header[key] = split(value)
        check_columns(len(header[key]))


# One JSON object a line, as Zeek and Suricata write.

_AS_TYPED = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def _read_json_lines(text: Text, request: Request) -> Iterator[RawTable]:
    """Yield a column for each key, in the order first met. An absent key is missing."""
    records = (dict(_flattened(_json_object(*line))) for line in text.content("#", "//"))
    keys: dict[str, Any] = {}
    while True:
        batch = []
        for record in records:
            batch.append(record)
            keys |= record
            check_columns(len(keys))
            if len(batch) * len(keys) >= CHUNK_CELLS:
                break
        if not batch:
            return
        notes = []
        absent = [name for name in request.wanted if name not in keys]
        if 0 < len(absent) < len(request.wanted):  # if all are absent, this is the wrong file
            keys |= dict.fromkeys(absent)
            notes = [f"The first lines lack the keys {listing(absent)}, which count as missing."]
        columns = [pa.array([record.get(key) for record in batch], pa.string()) for key in keys]
        last = tidy(next(reversed(batch[-1]), ""))  # a rare key may have been met after it
        yield RawTable(list(map(tidy, keys)), columns, notes=notes, decimal=".", last=last)


def _json_object(number: int, line: str) -> dict[str, Any]:
    if line.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            return _AS_TYPED.decode(line)
    raise bad_line(number, "is no JSON object")


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str | None]]:
    """Yield each key with its value as text. A nested key is named `outer.inner`."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
            continue
        if isinstance(value, list):  # in brackets, lest [1,5] pass for a number
            value = f"[{','.join(map(str, value))}]" if value else None
        elif isinstance(value, bool):
            value = str(value).lower()
        yield prefix + key, value


# LIBSVM and SVMlight: a label, and then index:value for each feature that is not 0.

_LIBSVM_START = re.compile(  # of a line; one with several labels is refused later, and by name
    r"\s*[-+]?[\d.]++(e[-+]?\d+|[,\d]*+)"
    r"(\s+qid:\d+)?(?P<pair>\s+\d+:[-+.\w]+)?(\s+\d+:|\s*#|\s*$)"
)
_LINES_AT_ONCE = 2000


def _is_libsvm(text: Text) -> bool:
    starts = [_LIBSVM_START.match(line) for _, line in islice(text.content("#"), 20)]
    with_pairs = [start for start in starts if start and start["pair"]]
    return len(with_pairs) > starts.count(None) and starts[0] is not None


def _read_libsvm(text: Text, request: Request) -> Iterator[RawTable]:
    """Yield the columns `label`, `qid` if there is one, and `f1`, `f2`, … after their indices."""
    wanted = [int(name[1:]) for name in request.wanted if re.fullmatch(r"f\d{1,6}", name)]
    first = 0 if 0 in wanted else 1
    end = max(wanted, default=0) + 1
    lines = text.content("#")
    while batch := list(islice(lines, _LINES_AT_ONCE)):
        matrix, labels, queries = _parse_libsvm(batch)
        first = int(matrix.indices.min(initial=first))
        end = max(end, matrix.shape[1])
        check_shape(0 if request.streaming else text.filled_lines, end - first + 1)
        matrix.resize(len(batch), end)
        vectors = {"label": labels}
        if len(queries) == len(batch):
            vectors["qid"] = queries
        names = [*vectors, *(f"f{index}" for index in range(first, end))]
        step = chunk_rows(end) if request.streaming else len(batch)
        for start in range(0, len(batch), step):
            rows = slice(start, start + step)
            columns = [vector[rows] for vector in vectors.values()]
            columns.extend(matrix[rows].toarray(order="F").T[first:])
            yield RawTable(names, list(map(pa.array, columns)), libsvm=True)


def _parse_libsvm(batch: list[Line]) -> Any:
    """Return a sparse matrix with the indices as written, the labels, and any query ids."""
    from sklearn.datasets import load_svmlight_file

    data = io.BytesIO("\n".join(line for _, line in batch).encode())
    try:
        return load_svmlight_file(data, zero_based=True, query_id=True)
    except (ValueError, OverflowError):
        for number_and_line in batch[:-1]:  # raises at the first line that is at fault
            _parse_libsvm([number_and_line])
        number, line = batch[-1]
        raise bad_line(
            number,
            "is not LIBSVM's one numeric label and index:value pairs in rising order: "
            + quoted(line),
        ) from None
