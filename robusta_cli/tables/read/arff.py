"""Weka's ARFF, dense or sparse. SciPy's reader lacks text attributes, accents and sparse rows."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from robusta_cli.errors import DataError
from robusta_cli.tables.read.delimited import text_columns
from robusta_cli.tables.read.layout import Layout, Record, data_rows
from robusta_cli.tables.read.names import quoted, tidy
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.raw import RawTable
from robusta_cli.tables.read.source import open_text

_QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
_ATTRIBUTE = re.compile(
    rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(?:\{{(.*)\}}|(?:numeric|real|integer|string|date)\b)",
    re.IGNORECASE,
)
_SPARSE_CELL = re.compile(rf"\s*(\d{{1,9}})\s+({_QUOTED}|[^,]+)\s*(?:,|$)")


def is_arff(path: Path, encoding: str) -> bool:
    with open_text(path, encoding) as file:
        return any(line.lower().startswith("@relation") for _, line in islice(_lines(file), 1))


def read_arff(path: Path, encoding: str, options: TableOptions) -> RawTable:
    names: list[str] = []
    nominal: dict[int, str] = {}  # the first level, which a sparse row leaves unsaid
    with open_text(path, encoding) as file:
        lines = (item for item in _lines(file) if item[0] not in options.omit)
        for number, line in islice(lines, 1, None):
            if line.lower().startswith("@data"):
                break
            if not (attribute := _ATTRIBUTE.match(line)):
                raise DataError(
                    f"Line {number} is neither @data nor a numeric, nominal, string or date "
                    f"@attribute: {quoted(line)}."
                )
            if attribute[2]:
                nominal[len(names)] = _split(attribute[2])[0]
            names.append(tidy(attribute[1]))
        if not names:
            raise DataError("The ARFF header has no @attribute line.")
        zeros = [nominal.get(position, "0") for position in range(len(names))]
        rows = data_rows(_records(lines, zeros), Layout(names, False, 1, []))
        columns = text_columns(rows, len(names))
    for position in nominal:
        columns[position] = columns[position].dictionary_encode()
    return RawTable(names, columns)


def _lines(file: Iterable[str]) -> Iterator[tuple[int, str]]:
    stripped = enumerate(map(str.strip, file), 1)
    return ((number, line) for number, line in stripped if line and not line.startswith("%"))


def _split(line: str) -> list[str]:
    quote = re.search("['\"]", line)
    reader = csv.reader(
        [line], quotechar=quote[0] if quote else "'", escapechar="\\", skipinitialspace=True
    )
    return next(reader)


def _records(lines: Iterator[tuple[int, str]], zeros: list[str]) -> Iterator[Record]:
    for number, line in lines:
        if not line.startswith("{"):
            yield number, _split(line)
            continue
        given = {int(index): cell for index, cell in _SPARSE_CELL.findall(line[1:-1])}
        leftover = _SPARSE_CELL.sub("", line[1:-1]).strip()
        if leftover or not line.endswith("}") or max(given, default=0) >= len(zeros):
            raise DataError(f"Line {number} is not a valid sparse row. Mend it or give omit=.")
        cells = zeros.copy()
        for index, cell in given.items():
            cells[index] = cell
        yield number, cells
