"""Finding the header and the first data row among the first rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise, repeat

from robusta_cli.errors import DataError
from robusta_cli.tables.read.cells import MISSING_NUMBER, looks_numeric
from robusta_cli.tables.read.limits import check_columns
from robusta_cli.tables.read.names import is_id_name, quoted, tidy
from robusta_cli.tables.read.options import TableOptions

ROW_NAMES = "row.names"  # as R calls them

Record = tuple[int, list[str]]  # a line number from 1, and the cells that start on it


@dataclass(frozen=True)
class Layout:
    names: list[str]  # one for each field; all empty without a header
    had_header: bool
    first_line: int  # the data is on this line or below
    notes: list[str]
    empty_lines_are_rows: bool = False  # as a table of one column writes a missing value


def is_blank(cells: Sequence[str]) -> bool:
    return not any(cell.strip() for cell in cells)


def first_records(records: Iterable[Record]) -> list[Record]:
    """Take enough records that hold something to judge a table by, and fewer of a wide one."""
    sample: list[Record] = []
    cells = 0
    for record in records:
        if is_blank(record[1]):
            continue
        check_columns(len(record[1]))
        sample.append(record)
        cells += len(record[1])
        if len(sample) >= 300 or (len(sample) >= 12 and cells > 50_000) or cells > 1_000_000:
            break
    return sample


def find_layout(
    sample: list[Record], options: TableOptions, in_doubt: bool | None, row_names: bool = False
) -> Layout:
    """Tell titles, the header and the data apart.

    `in_doubt` settles an unclear header, and `row_names` says that a first field looks like one.
    """
    if not sample:
        raise DataError("There are no rows" + (" after skip=." if options.skip else "."))
    sample = [(line, [tidy(cell) for cell in cells]) for line, cells in sample]
    lengths = Counter(len(cells) for _, cells in reversed(sample))  # a tie goes to later rows
    width = lengths.most_common(1)[0][0]
    start = 0 if options.skip is not None else _count_titles(sample, width, row_names)
    (line, first), below = sample[start], sample[start + 1 :]
    if not any(map(looks_numeric, first)):  # files joined end to end repeat their header
        below = [record for record in below if record[1] != first] or below
    profile = _Profile([cells for _, cells in below], width)
    notes = []
    if start:
        title = quoted(" ".join(filter(None, sample[0][1])))
        notes.append(f"Skipped the text above line {line}, from {title} on; skip= changes that.")

    # In a file that is spaced out throughout, an empty line is no missing value.
    gaps_count = width == 1 and any(b - a == 1 for (a, _), (b, _) in pairwise(sample[start:]))
    has_header = options.header
    if has_header is None and (below or in_doubt is None):
        has_header = profile.is_header(first)
    if has_header is None:
        has_header = in_doubt
    if has_header is None:
        raise DataError(
            f"Line {line} could be column names or data: {quoted(', '.join(first))}. "
            "Give header=yes or header=no."
        )
    if not has_header:
        if options.header is None:
            notes.append("No header was found, so the columns are named 1, 2, …")
        return Layout([""] * width, False, line if start else 1, notes, gaps_count)

    if not below:
        return Layout(first, True, line + 1, notes)
    second_line, second = below[0]
    if not options.header and _Profile([row for _, row in below[1:]], width).is_wordy(second):
        raise DataError(
            f"Line {second_line} has words where the rows below have numbers. Give omit="
            f"{second_line} if it holds units, skip={second_line - 1} if it is the header, "
            "transpose=true if each line is a column, or header=yes if it is data."
        )
    used = max(_used_length(cells) for _, cells in below)
    if len(first) == width - 1 and _has_row_names(first, [row for _, row in below], row_names):
        first = [ROW_NAMES, *first]
        notes.append("The header is one name short, so the first field is the row's name, as in R.")
    if len(first) < min(used, width):
        raise DataError(
            f"The header on line {line} has {len(first)} names, but the rows have {width} fields. "
            f"Add the missing names, or give skip={line} header=no to number the columns."
        )
    names = first[: max(width, _used_length(first))]
    return Layout(names + [""] * (width - len(names)), True, line + 1, notes, gaps_count)


def _has_row_names(header: list[str], rows: list[list[str]], marked: bool) -> bool:
    """Tell R's row names from a header that lacks a name: they differ, and are no measurements."""
    names = [cells[0] for cells in rows]
    if is_id_name(header[0]) or not any(any(row[len(header) :]) for row in rows):
        return False
    if marked or len(set(names)) < max(2, len(names)):
        return marked
    if not all(name.isdecimal() and len(name) < 10 for name in names):
        return not any(map(looks_numeric, names))
    numbers = list(map(int, names))  # a subset has gaps, and a shuffle another order
    return max(numbers) <= len(numbers) * (2 if len(numbers) >= 10 else 1)


def data_rows(records: Iterable[Record], layout: Layout) -> Iterator[list[str]]:
    """Yield the data rows at full width, and refuse any whose fields don't match the columns.

    A row of empty fields is a row. An empty line is a record without cells, and seldom one.
    """
    width = len(layout.names)
    needed = _used_length(layout.names) or width
    empty_lines = 0
    for line, cells in records:
        if line < layout.first_line:
            continue
        if not cells:
            empty_lines += layout.empty_lines_are_rows
            continue
        if empty_lines:  # those at the end of the file are not counted
            yield from repeat([""], empty_lines)
            empty_lines = 0
        if len(cells) != width:
            if not is_blank(cells[width:] if len(cells) >= needed else cells):
                raise DataError(
                    f"Line {line} has {len(cells)} fields, but the table has {width} columns. "
                    f"Mend it, leave it out with omit={line}, or check sep=."
                )
            cells = (cells + [""] * width)[:width]
        if layout.had_header and cells == layout.names:
            if len(layout.notes) < 10:
                layout.notes.append(f"Line {line} repeats the header and was left out.")
        else:
            yield cells


def _used_length(cells: Sequence[str]) -> int:
    return next((length for length in range(len(cells), 0, -1) if cells[length - 1]), 0)


def _count_titles(sample: list[Record], width: int, row_names: bool) -> int:
    """Count the records above the table: any thin ones above a header, else only lone phrases."""
    rows = [cells for _, cells in sample]
    filled = [sum(map(bool, cells)) for cells in rows]
    usual = sorted(filled)[len(filled) // 2]
    remark = [len(cells) != width and cells[0].startswith(("#", "%", "//")) for cells in rows]
    full = next((i for i, count in enumerate(filled) if count > usual / 2 and not remark[i]), 0)
    # A title may hold separators too, but seldom as many as a row.
    whole = next(i for i, cells in enumerate(rows) if len(cells) in (width, width - row_names))
    for index in sorted({full, max(full, whole)} - {0}, reverse=True):
        if _Profile(rows[index + 1 :], width).is_header(rows[index]):
            return index
    for index, cells in enumerate(rows[:full]):
        phrase = filled[index] == 1 and (len(cells) < width or " " in cells[0])
        if not remark[index] and (not phrase or looks_numeric(cells[0])):
            return index
    return full


class _Profile:
    """What each column usually holds, to judge whether another row belongs among its rows."""

    def __init__(self, rows: list[list[str]], width: int) -> None:
        self.numeric: set[int] = set()
        self.levels: dict[int, set[str]] = {}  # of the text columns
        self.closed: set[int] = set()  # text columns in which a new value would be a surprise
        full_rows = [(row + [""] * width)[:width] for row in rows]
        for position, column in enumerate(zip(*full_rows, strict=True)):
            if 1000 <= position < width - 1000:  # the ends of a wide table say enough
                continue
            cells = [cell for cell in column if cell.lower() not in MISSING_NUMBER]
            words = len(cells) - sum(map(looks_numeric, cells))
            if words < min(len(cells) / 2, 3 + len(cells) / 20):
                self.numeric.add(position)
            elif cells:
                counts = Counter(re.sub(r"\d+", "0", cell) for cell in cells)
                self.levels[position] = set(counts)
                if len(cells) >= 5 and list(counts.values()).count(1) <= len(cells) / 20:
                    self.closed.add(position)

    def is_wordy(self, row: list[str]) -> bool:
        words, numbers = self._words_and_numbers(row)
        return words > 0 and numbers == 0

    def is_header(self, row: list[str]) -> bool | None:
        """Return None where the evidence is mixed."""
        words, numbers = self._words_and_numbers(row)
        texts = {i: re.sub(r"\d+", "0", row[i]) for i in self.levels if i < len(row) and row[i]}
        familiar = sum(text in self.levels[i] for i, text in texts.items())
        strange = sum(i in self.closed and text not in self.levels[i] for i, text in texts.items())
        counting = [int(cell) for cell in row if cell.isdecimal() and len(cell) < 10]
        counts_up = len(counting) >= max(3, numbers) and counting[0] <= 1
        if counts_up and not familiar and all(b == a + 1 for a, b in pairwise(counting)):
            return True if words or strange or len(counting) > 5 else None  # pandas' 0, 1, 2, …
        if words:
            return True if words + strange >= numbers + familiar else None
        if numbers:
            return None if strange and not familiar else False
        if strange or familiar:
            return strange > familiar if not (strange and familiar) else None
        return None if self.levels else not any(map(looks_numeric, row))

    def _words_and_numbers(self, row: list[str]) -> tuple[int, int]:
        cells = [row[i] for i in self.numeric if i < len(row)]
        kinds = [looks_numeric(cell) for cell in cells if cell.lower() not in MISSING_NUMBER]
        return kinds.count(False), kinds.count(True)
