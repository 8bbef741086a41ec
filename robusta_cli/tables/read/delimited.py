"""CSV and its relatives. Arrow reads regular files; the `csv` module reads or explains the rest."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from robusta_cli.errors import DataError
from robusta_cli.tables.read.cells import MISSING, PLAIN_NUMBER, looks_numeric
from robusta_cli.tables.read.layout import Layout, Record, data_rows, find_layout, first_records
from robusta_cli.tables.read.limits import MAX_LINE_BYTES, check_cells, check_columns
from robusta_cli.tables.read.names import fold, tidy
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.raw import Column, RawTable, Request, text_chunks
from robusta_cli.tables.read.source import Line, Text, is_filler, numbered

BLOCK_SIGNS = 4 << 20
_SEPARATORS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "pipe", " ": "space"}
_EXCEL_HINT = re.compile(r'"?sep=([^"\n])"?\n')
_R_ROW = re.compile(r'"\d+".*[\s,;]-?\d')  # R quotes a row's number, but no other number

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))  # a cell may hold a whole e-mail


def read_delimited(text: Text, request: Request) -> Iterator[RawTable]:
    options = request.options
    if hint := _EXCEL_HINT.fullmatch(next(text.lines(), (1, ""))[1]):
        update = {"sep": options.sep or hint[1], "omit": (1, *options.omit)}
        options = options.model_copy(update=update)
    sep = options.sep or _find_separator(islice(text.lines(), options.skip, None))
    sample = first_records(_records(text.lines(), sep, options))
    lines = islice(text.lines(), sample[-1][0] - 1, None) if sample else iter(())
    row_names = options.transpose or bool(_R_ROW.match(next(lines, (0, ""))[1]))
    layout = find_layout(sample, options, request.header_in_doubt, row_names)
    body = _Body(text, sep, layout, options)
    chunks: Iterable[list[Column]] = body.chunks(set())
    if not request.streaming:
        if sep not in ",;\t|":  # the survey has counted those
            check_cells(text.filled_lines * len(layout.names))
        plain = _plain_columns(list(data_rows(sample, layout)), sep, options)
        if plain := plain - _spelt_columns(layout.names, options):
            with suppress(_NotPlain):
                chunks = list(body.chunks(plain))
    for columns in chunks:
        yield RawTable(layout.names, columns, layout.had_header, list(layout.notes), sep)


class _NotPlain(Exception):
    """Further down, the file is not as its first rows promised."""


@dataclass(frozen=True)
class _Body:
    """The lines below the header."""

    text: Text
    sep: str
    layout: Layout
    options: TableOptions

    def chunks(self, plain: set[int]) -> Iterator[list[Column]]:
        """Yield the columns of each block of lines: those `plain` as numbers, the rest as text."""
        width, start = len(self.layout.names), self.layout.first_line
        size = max(BLOCK_SIGNS, min(2000 * width, 64 << 20))
        suits_arrow = self.sep.isascii() and self.sep != " " and width > 1
        suits_arrow &= max(self.options.omit, default=0) < start > (self.options.skip or 0)
        with self.text.open(newline="") as file:  # a quoted cell keeps its carriage returns
            lines: Iterable[str] = file
            if not suits_arrow:
                start = 1
            elif (above := "".join(islice(file, start - 1))).count('"') % 2:
                lines, start = chain(io.StringIO(above, ""), file), 1  # a name of several lines
            else:
                while block := file.read(size) + file.readline():
                    if (columns := self._with_arrow(block, plain)) is None:
                        lines = chain(io.StringIO(block, ""), file)
                        break
                    if len(columns[0]):
                        yield columns
                    start += block.count("\n") + block.count("\r") - block.count("\r\n")
                else:
                    return
            if plain:
                raise _NotPlain
            records = _records(numbered(lines, start), self.sep, self.options)
            yield from text_chunks(data_rows(records, self.layout), width)

    def _with_arrow(self, block: str, plain: set[int]) -> list[Column] | None:
        """Return the columns, or None if anything in the block calls for the careful reader."""
        names = self.layout.names
        types = {str(i): pa.float64() if i in plain else pa.string() for i in range(len(names))}
        data = block.encode()
        try:
            columns = arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(
                    column_names=list(types), block_size=len(data) + 1, use_threads=False
                ),
                arrow_csv.ParseOptions(delimiter=self.sep),
                arrow_csv.ConvertOptions(column_types=types, null_values=list(MISSING)),
            ).columns
        except pa.ArrowInvalid:
            return None
        if '"' in block:
            texts = [column for i, column in enumerate(columns) if i not in plain]
            cells = pa.chunked_array([part for text in texts for part in text.chunks], pa.string())
            if pc.any(pc.match_substring_regex(cells, r'[\r\n]|^ +"')).as_py():
                return None
        first = next((i for i, name in enumerate(names) if name), None)
        if first is not None and not plain and pc.index(columns[first], names[first]).as_py() >= 0:
            return None  # perhaps the header again
        return columns


def _find_separator(file: Iterable[Line]) -> str:
    """Choose the separator that gives the most even rows and the most numbers."""
    lines, size = [], 0
    for _, line in file:
        if line.strip():
            check_columns(1 + max(map(line.count, ",;\t|")))
            lines.append(line)
            size += len(line)
        if len(lines) >= 300 or (len(lines) >= 12 and size > 100_000) or size > 4 << 20:
            break
    if lines and re.match(r'\s*(\{\s*"|\[\s*[\[{]|[\[{]\s*$|<[?!]|<html)', lines[0], re.I):
        raise DataError("This looks like JSON or markup, not a table. Save it as CSV or Parquet.")
    scores, numbers, throughout = {}, Counter[str](), False
    for sep in _SEPARATORS:
        rows = list(_split(lines, sep))
        widths = Counter(len(row) for row in rows if len(row) > 1)
        for width, count in widths.most_common(1):
            cells = [tidy(cell) for row in rows if len(row) == width for cell in row[:100]]
            cells = list(filter(None, cells)) or [""]
            even = (count + (len(rows[0]) == width - 1 > 1 and sep == " ")) / len(rows)  # as from R
            if even >= (0.8 if sep == " " else 0.25):
                found = sum(map(looks_numeric, cells))
                scores[sep], numbers[sep] = (
                    even + found / len(cells),
                    found * (even == 1 and sep != " "),
                )
                throughout |= even == 1 and sep != " "
    if throughout:  # then one that the first line lacks is inside the cells, as in 10,5 kg
        scores = {sep: score for sep, score in scores.items() if sep in lines[0]}
    if "\t" in scores or len(scores) > 1:  # spaces inside cells are far commoner than between them
        scores[" "] = scores.get(" ", 0) - 0.4
    best = [sep for sep, score in scores.items() if score == max(scores.values())]
    # A split can have the larger share of numbers just because it leaves most of them in one cell.
    best += [sep for sep in scores if sep not in best and numbers[sep] > numbers[best[0]] > 0]
    if len(best) > 1:
        choices = " or ".join(f"sep={_SEPARATORS[sep]}" for sep in best)
        raise DataError(f"From line 1 on, the rows split equally well in two ways. Give {choices}.")
    return best[0] if best else ","


def _split(lines: Iterable[str], sep: str, strict: bool = False) -> Iterator[list[str]]:
    if sep == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict)


def _records(lines: Iterable[Line], sep: str, options: TableOptions) -> Iterator[Record]:
    """Yield the rows with the numbers of their lines. An empty line has no cells."""
    omitted, skipped = set(options.omit), options.skip or 0
    pending: list[Line] = []  # the lines of the row being read

    def texts() -> Iterator[str]:
        for number, line in lines:
            if number > skipped and number not in omitted:
                is_row = pending or not is_filler(line.strip()) or sep in line.strip(" ")
                pending.append((number, line))
                yield line if is_row else "\n"

    try:
        for cells in _split(texts(), sep):
            if len(pending) > 1 or (cells and cells[-1].endswith(("\r", "\n"))):
                # Stray quotes are harmless within a line, but across lines they swallow rows.
                list(_split((line for _, line in pending), sep, strict=True))
            number = pending[0][0]
            pending.clear()
            yield number, cells
    except csv.Error:
        raise DataError(
            f"Line {pending[0][0]} opens a quote that is not closed properly. "
            f"Mend it, or leave it out with omit={pending[0][0]}."
        ) from None


def _spelt_columns(names: list[str], options: TableOptions) -> set[int]:
    """Find the categories, whose text must stay as it is: 1.10 is not 1.1."""
    wanted, last = set(map(fold, options.categorical)), {len(names): "last"}
    places = enumerate(names, 1)
    return {at - 1 for at, name in places if wanted & {fold(name), str(at), last.get(at)}}


def _plain_columns(rows: list[list[str]], sep: str, options: TableOptions) -> set[int]:
    """Find the columns that Arrow may turn into numbers: no commas in play, and no long codes."""
    if options.decimal == "," or (sep == ";" and not options.decimal):
        return set()
    if options.not_missing or options.transpose:
        return set()
    if any("," in cell and looks_numeric(tidy(cell)) for row in rows for cell in row):
        return set()

    def is_plain(cell: str) -> bool:
        is_long_code = len(cell) > 15 and cell.isdigit()
        return cell in MISSING or (bool(PLAIN_NUMBER.fullmatch(cell)) and not is_long_code)

    columns = enumerate(zip(*rows, strict=True))
    return {position for position, cells in columns if all(map(is_plain, cells))}
