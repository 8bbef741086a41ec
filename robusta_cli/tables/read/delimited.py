"""CSV and its relatives. Arrow reads regular files; the `csv` module reads or explains the rest."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from robusta_cli.errors import DataError
from robusta_cli.tables.read.cells import Column, looks_numeric
from robusta_cli.tables.read.layout import Layout, Record, find_layout, padded, used_length
from robusta_cli.tables.read.names import tidy
from robusta_cli.tables.read.options import MAX_LINE_BYTES, check_cells
from robusta_cli.tables.read.raw import RawTable, Request, concatenated, text_chunks
from robusta_cli.tables.read.source import Line, Text, bad_line, is_filler

BLOCK_SIGNS = 4 << 20
_SEPARATORS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "pipe", " ": "space"}
_EXCEL_HINT = r'"?sep=([^"\r\n])"?[\r\n]'
_R_ROW = re.compile(r'"\d+".*[\s,;]-?\d')  # R quotes a row's number, but no other number
_MARKUP = r'(?i)\s*(\{\s*"|\[\s*[\[{]|[\[{]\s*$|<[?!]|<html)'

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))  # a cell may hold a whole e-mail


def read_delimited(text: Text, request: Request) -> Iterator[RawTable]:
    """Yield the rows below the header in chunks, with every cell as text."""
    sep = request.options.sep
    with text.open() as file:
        if hint := re.match(_EXCEL_HINT, file.readline()):
            sep = sep or hint[1]
            text.omit.add(1)
    sep = sep or _find_separator(_first_lines(replace(text, omit=set())))
    row_names = request.options.transpose or any(map(_R_ROW.match, _first_lines(text)[-1:]))
    with text.open() as file:
        layout = find_layout(_records(text.numbered(file), sep), request, row_names)
    if not request.streaming and sep not in ",;\t|":  # the survey has counted those
        check_cells(text.filled_lines * len(layout.names))
    for columns in _body(text, sep, layout):
        yield RawTable(layout.names, columns, layout.had_header, layout.notes, sep)


def _body(text: Text, sep: str, layout: Layout) -> Iterator[list[Column]]:
    """Yield the columns of each block of lines: by Arrow, until a block is irregular."""
    width = len(layout.names)
    block_signs = max(BLOCK_SIGNS, min(2000 * width, 64 << 20))
    with text.open() as file:
        start = 1
        unread = "".join(islice(file, layout.first_line - 1))
        name_runs_on = unread.count('"') % 2
        leaves_lines_out = max({text.skip, *text.omit}) >= layout.first_line
        if sep.isascii() and sep != " " and width > 1 and not (name_runs_on or leaves_lines_out):
            start = layout.first_line
            while unread := file.read(block_signs) + file.readline():
                block = unread.encode()
                table = _regular_block(block, sep, layout.names)
                if table is None:
                    break
                yield table.columns
                start += len(block.splitlines())
        records = _records(text.numbered(chain(io.StringIO(unread, newline=""), file), start), sep)
        yield from text_chunks(_data_rows(records, layout), width)


def _regular_block(block: bytes, sep: str, names: list[str]) -> pa.Table | None:
    """Return a block as Arrow reads it, or None if anything in it calls for the `csv` module."""
    types = dict.fromkeys(map(str, range(len(names))), pa.string())
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(block),
            arrow_csv.ReadOptions(
                column_names=list(types), block_size=len(block) + 1, use_threads=False
            ),
            arrow_csv.ParseOptions(delimiter=sep),
            arrow_csv.ConvertOptions(column_types=types),
        )
    except pa.ArrowInvalid:
        return None
    if b'"' in block:  # a quote may be unclosed, or may follow a space
        cells = concatenated(table.columns)
        if pc.any(pc.match_substring_regex(cells, r'[\r\n]|^ +"')).as_py():
            return None
    for name, column in zip(names, table.columns, strict=True):
        if name:  # if the first name is among its own cells, the header may be repeated
            return table if pc.index(column, name).as_py() < 0 else None
    return table


def _first_lines(text: Text) -> list[str]:
    """Return enough lines to judge a table by, and fewer of a wide table."""
    lines = []
    size = 0
    for _, line in islice(text.content(), 300):
        lines.append(line)
        size += len(line)
        if (len(lines) >= 12 and size > 100_000) or size > 4 << 20:
            break
    return lines


def _find_separator(lines: list[str]) -> str:
    """Return the separator that gives the most even rows and the most numbers."""
    if lines and re.match(_MARKUP, lines[0]):
        raise DataError("This looks like JSON or markup, not a table. Save it as CSV or Parquet.")
    scores = {}
    numbers = Counter[str]()  # for each sign that splits all lines alike, the numbers it gives
    for sep in _SEPARATORS:
        rows = list(_split(lines, sep))
        widths = Counter(len(row) for row in rows if len(row) > 1)
        if not widths:
            continue
        width, count = widths.most_common(1)[0]
        if sep == " " and len(rows[0]) == width - 1 > 1:
            count += 1  # R's header is one name short
        evenness = count / len(rows)
        if evenness < (0.8 if sep == " " else 0.25):
            continue
        cells = [tidy(cell) for row in rows if len(row) == width for cell in row[:100]]
        numeric = [looks_numeric(cell) for cell in cells if cell]
        scores[sep] = evenness + sum(numeric) / max(1, len(numeric))
        if evenness == 1 and sep != " ":
            numbers[sep] = sum(numeric)
    if numbers:  # then a sign that the first line lacks is inside the cells, as in 10,5 kg
        scores = {sep: score for sep, score in scores.items() if sep in lines[0]}
    if not scores:
        return ","
    if " " in scores:  # spaces inside cells are far commoner than between them
        scores[" "] -= 0.4
    best = [sep for sep, score in scores.items() if score == max(scores.values())]
    # A split can have the larger share of numbers just because it leaves most of them in one cell.
    best += [sep for sep in scores if sep not in best and numbers[sep] > numbers[best[0]] > 0]
    if len(best) > 1:
        choices = " or ".join(f"sep={_SEPARATORS[sep]}" for sep in best)
        raise DataError(f"From line 1 on, the rows split equally well in two ways. Give {choices}.")
    return best[0]


def _split(lines: Iterable[str], sep: str, strict: bool = False) -> Iterator[list[str]]:
    if sep == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict)


def _records(lines: Iterable[Line], sep: str) -> Iterator[Record]:
    """Yield the rows with the numbers of their first lines. An empty line has no cells."""
    quote_after_space = re.compile(rf'(^|{re.escape(sep)}) +"')
    start = 0
    pending: list[str] = []  # the lines of the row being read

    def texts() -> Iterator[str]:
        nonlocal start
        for number, line in lines:
            if not pending:
                start = number
                if is_filler(line.strip()) and sep not in line.strip(" "):
                    line = "\n"
            pending.append(line)
            yield line

    try:
        for cells in _split(texts(), sep):
            if len(pending) > 1 or (cells and cells[-1].endswith(("\r", "\n"))):
                # Stray quotes are harmless within a line, but across lines they swallow rows.
                list(_split(pending, sep, strict=True))
            record = "".join(pending)
            if sep != " " and " " in record and not quote_after_space.search(record):
                cells = next(csv.reader(pending, delimiter=sep))  # as typed, with leading spaces
            pending.clear()
            yield start, cells
    except csv.Error:
        raise bad_line(start, "opens a quote that is not closed properly") from None


def _data_rows(records: Iterable[Record], layout: Layout) -> Iterator[list[str]]:
    """Yield the data rows at full width, and refuse any whose fields don't match the columns.

    A row of empty fields is a row. An empty line is a record without cells, and seldom one.
    """
    width = len(layout.names)
    needed = used_length(layout.names) or width
    empty_rows = []  # held back, as those at the end of the file are not rows
    for line, cells in records:
        if line < layout.first_line:
            continue
        if not cells:
            if layout.empty_lines_are_rows:
                empty_rows.append([""])
            continue
        yield from empty_rows
        empty_rows.clear()
        if len(cells) != width:
            misfits = cells[width:] if len(cells) >= needed else cells
            if any(map(str.strip, misfits)):
                raise DataError(
                    f"Line {line} has {len(cells)} fields, but the table has {width} columns. "
                    f"Mend it, leave it out with omit={line}, or check sep=."
                )
            cells = padded(cells, width)
        if not layout.had_header or list(map(str.strip, cells)) != layout.names:
            yield cells
        elif len(layout.notes) < 10:
            layout.notes.append(f"Line {line} repeats the header and was left out.")
