"""CSV and its relatives. Arrow reads regular files; the `csv` module reads or explains the rest."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from robusta_cli.errors import DataError
from robusta_cli.tables.read.cells import MISSING, PLAIN_NUMBER, looks_numeric
from robusta_cli.tables.read.layout import (
    Layout,
    Record,
    data_rows,
    find_layout,
    first_records,
    is_blank,
)
from robusta_cli.tables.read.names import tidy
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.raw import Column, RawTable, check_size
from robusta_cli.tables.read.source import open_bytes, open_text

_SEPARATORS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "pipe", " ": "space"}
_EXCEL_HINT = re.compile(r'"?sep=([^"\n])"?\n')
_NOT_A_ROW = re.compile(r"\s*(```\w*|\x1a)?\s*")  # blank, a code fence, or DOS's end of file

csv.field_size_limit(2**31 - 1)  # a cell may hold a whole e-mail


def read_delimited(
    path: Path, encoding: str, options: TableOptions, in_doubt: bool | None
) -> RawTable:
    with open_text(path, encoding) as file:
        hint = _EXCEL_HINT.fullmatch(file.readline(20))
    if hint:
        options = options.model_copy(
            update={"sep": options.sep or hint[1], "omit": (1, *options.omit)}
        )
    with open_text(path, encoding) as file:
        sep = options.sep or _find_separator(islice(file, options.skip, None))
    with open_text(path, encoding) as file:
        sample = first_records(_records(file, sep, options))
    layout = find_layout(sample, options, in_doubt)
    columns = None
    if sep.isascii() and sep != " " and max(options.omit, default=0) < layout.first_line:
        plain = _plain_columns(list(data_rows(sample, layout)), sep, options)
        columns = _read_with_arrow(path, encoding, sep, layout, plain)
    if columns is None:
        with open_text(path, encoding) as file:
            rows = data_rows(_records(file, sep, options), layout)
            columns = text_columns(rows, len(layout.names))
    notes = list(dict.fromkeys(layout.notes))
    return RawTable(layout.names, columns, layout.had_header, notes, sep)


def text_columns(rows: Iterator[list[str]], width: int) -> list[Column]:
    """Gather rows into columns, a batch at a time so that few cells are Python objects."""
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    count = 0
    while batch := list(islice(rows, max(100, 500_000 // width))):
        count += len(batch)
        check_size(count * width)
        for column, cells in zip(chunks, zip(*batch, strict=True), strict=True):
            column.append(pa.array(cells, pa.string()))
    return [pa.chunked_array(column, pa.string()) for column in chunks]


def _find_separator(file: Iterable[str]) -> str:
    """Choose the separator that gives the most even rows and the most numbers."""
    lines, size = [], 0
    for line in file:
        if line.strip():
            lines.append(line)
            size += len(line)
        if len(lines) >= 300 or (len(lines) >= 12 and size > 100_000):
            break
    if lines and re.match(r'\s*(\{\s*"|\[\s*[\[{]|[\[{]\s*$|<[?!]|<html)', lines[0], re.I):
        raise DataError("This looks like JSON or markup, not a table. Save it as CSV or Parquet.")
    scores = {}
    for sep in _SEPARATORS:
        rows = list(csv.reader(_spaced(lines, sep), delimiter=sep, skipinitialspace=True))
        widths = Counter(len(row) for row in rows if len(row) > 1)
        for width, count in widths.most_common(1):
            cells = [tidy(cell) for row in rows if len(row) == width for cell in row[:100]]
            cells = list(filter(None, cells)) or [""]
            even = count / len(rows)
            if even >= (0.8 if sep == " " else 0.25):
                scores[sep] = even + sum(map(looks_numeric, cells)) / len(cells)
    if "\t" in scores or len(scores) > 1:  # spaces inside cells are far commoner than between them
        scores[" "] = scores.get(" ", 0) - 0.4
    best = [sep for sep, score in scores.items() if score == max(scores.values())]
    if len(best) > 1:
        choices = " or ".join(f"sep={_SEPARATORS[sep]}" for sep in best)
        raise DataError(f"From line 1 on, the rows split equally well in two ways. Give {choices}.")
    return best[0] if best else ","


def _spaced(lines: Iterable[str], sep: str) -> Iterable[str]:
    return (line.replace("\t", " ").strip() + "\n" for line in lines) if sep == " " else lines


def _records(file: Iterable[str], sep: str, options: TableOptions) -> Iterator[Record]:
    """Yield the rows that hold something, with the numbers of their lines."""
    omitted = set(options.omit)
    pending: list[tuple[int, str]] = []  # the lines of the row being read

    def lines() -> Iterator[str]:
        for number, line in islice(enumerate(_spaced(file, sep), 1), options.skip, None):
            if number not in omitted and (pending or not _NOT_A_ROW.fullmatch(line)):
                pending.append((number, line))
                yield line

    for cells in csv.reader(lines(), delimiter=sep, skipinitialspace=True):
        number = pending[0][0]
        if len(pending) > 1 or cells[-1].endswith("\n"):
            # Stray quotes are harmless within a line, but across lines they swallow rows.
            text = (line for _, line in pending)
            try:
                list(csv.reader(text, delimiter=sep, skipinitialspace=True, strict=True))
            except csv.Error:
                raise DataError(
                    f"Line {number} opens a quote that is not closed properly. "
                    f"Mend it, or leave it out with omit={number}."
                ) from None
        pending.clear()
        if not is_blank(cells):
            yield number, cells


def _plain_columns(rows: list[list[str]], sep: str, options: TableOptions) -> set[int]:
    """Find the columns that Arrow may turn into numbers: no commas in play, and no long codes."""
    if options.decimal == "," or options.not_missing or (sep == ";" and not options.decimal):
        return set()
    if any("," in cell and looks_numeric(tidy(cell)) for row in rows for cell in row):
        return set()

    def is_plain(cell: str) -> bool:
        is_long_code = len(cell) > 15 and cell.isdigit()
        return cell in MISSING or (bool(PLAIN_NUMBER.fullmatch(cell)) and not is_long_code)

    columns = enumerate(zip(*rows, strict=True))
    return {position for position, cells in columns if all(map(is_plain, cells))}


def _read_with_arrow(
    path: Path, encoding: str, sep: str, layout: Layout, plain: set[int]
) -> list[Column] | None:
    """Return the columns, or None if anything in the file calls for the careful reader."""
    width = len(layout.names)
    types = {str(i): pa.float64() if i in plain else pa.string() for i in range(width)}
    reading = arrow_csv.ReadOptions(
        column_names=list(types),
        skip_rows=layout.first_line - 1,
        encoding=encoding,
        block_size=max(4 << 20, 2000 * width),
        use_threads=False,  # threads that outlive a failed read would use the closed file
    )
    parsing = arrow_csv.ParseOptions(delimiter=sep)
    converting = arrow_csv.ConvertOptions(column_types=types, null_values=list(MISSING))
    try:
        with open_bytes(path) as stream:
            columns = arrow_csv.read_csv(stream, reading, parsing, converting).columns
    except pa.ArrowInvalid:
        return None
    texts = [column for i, column in enumerate(columns) if i not in plain]
    cells = pa.chunked_array([chunk for text in texts for chunk in text.chunks], pa.string())
    if pc.any(pc.match_substring_regex(cells, r'[\r\n]|^ +"')).as_py():
        return None
    if layout.had_header and not plain and pc.index(columns[0], layout.names[0]).as_py() >= 0:
        return None  # perhaps the header again
    return columns
