"""Finding the header and the first data row among the first rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from statistics import median_high, mode

from robusta_cli.errors import DataError
from robusta_cli.tables.read.cells import MISSING_NUMBER, looks_numeric
from robusta_cli.tables.read.names import is_id_name, quoted, tidy
from robusta_cli.tables.read.options import check_columns
from robusta_cli.tables.read.raw import Request

Row = list[str]
Record = tuple[int, Row]  # a line number from 1, and the cells that start on it


@dataclass(frozen=True)
class Layout:
    names: list[str]  # one for each field; all empty without a header
    had_header: bool
    first_line: int  # the data is on this line or below
    notes: list[str]
    empty_lines_are_rows: bool = False  # as a table of one column writes a missing value


def padded(cells: Row, width: int) -> Row:
    """Return exactly `width` cells, by cutting a row or by adding empty ones."""
    return (cells + [""] * width)[:width]


def used_length(cells: Row) -> int:
    """Return the number of cells up to the last one that is not empty."""
    length = len(cells)
    while length and not cells[length - 1]:
        length -= 1
    return length


def find_layout(records: Iterable[Record], request: Request, row_names: bool = False) -> Layout:
    """Tell titles, the header and the data apart.

    `row_names` says that the first fields look like the row names that R writes.
    """
    options = request.options
    sample = _sample(records)
    if not sample:
        raise DataError("There are no rows" + (" after skip=." if options.skip else "."))
    lines = list(sample)
    rows = list(sample.values())
    width = mode(map(len, reversed(rows)))  # a tie goes to later rows
    titles = _count_titles(rows, width, row_names) if options.skip is None else 0
    line = lines[titles]
    first, *below = rows[titles:]
    if not any(map(looks_numeric, first)):  # files joined end to end repeat their header
        below = [row for row in below if row != first] or below
    notes = []
    if titles:
        title = quoted(" ".join(filter(None, rows[0])))
        notes.append(f"Skipped the text above line {line}, from {title} on; skip= changes that.")
    # In a file that is spaced out throughout, an empty line is no missing value.
    gaps_are_rows = width == 1 and any(number + 1 in sample for number in lines[titles:])

    has_header = options.header
    if has_header is None and (below or request.header_in_doubt is None):
        has_header = _Profile(below, width).is_header(first)
    if has_header is None:
        has_header = request.header_in_doubt
    if has_header is None:
        raise DataError(
            f"Line {line} could be column names or data: {quoted(', '.join(first))}. "
            "Give header=yes or header=no."
        )
    if not has_header:
        if options.header is None:
            notes.append("No header was found, so the columns are named 1, 2, …")
        return Layout([""] * width, False, line if titles else 1, notes, gaps_are_rows)
    if not below:
        return Layout(first, True, line + 1, notes)

    if not options.header and _is_wordy(below, width):
        second = lines[rows.index(below[0], titles + 1)]
        raise DataError(
            f"Line {second} has words where the rows below have numbers. Give omit="
            f"{second} if it holds units, skip={second - 1} if it is the header, "
            "transpose=true if each line is a column, or header=yes if it is data."
        )
    if len(first) < min(max(map(used_length, below)), width):
        if len(first) < width - 1 or is_id_name(first[0]) or not (row_names or _are_named(below)):
            raise DataError(
                f"The header on line {line} has {len(first)} names, but the rows have {width} "
                f"fields. Add the missing names, or give skip={line} header=no to number the "
                "columns."
            )
        first = ["row.names", *first]
        notes.append("The header is one name short, so the first field is the row's name, as in R.")
    names = padded(first, max(width, used_length(first)))
    return Layout(names, True, line + 1, notes, gaps_are_rows)


def _sample(records: Iterable[Record]) -> dict[int, Row]:
    """Return enough tidy rows to judge a table by, and fewer of a wide one, by line number."""
    sample = {}
    cells = 0
    for line, row in records:
        if any(map(str.strip, row)):
            check_columns(len(row))
            sample[line] = list(map(tidy, row))
            cells += len(row)
        if len(sample) >= 300 or (len(sample) >= 12 and cells > 50_000) or cells > 1_000_000:
            break
    return sample


def _is_wordy(rows: list[Row], width: int) -> bool:
    """Say whether the first row has only words in the columns where the others have numbers."""
    if all(map(looks_numeric, rows[0])):
        return False
    words, numbers = _Profile(rows[1:], width).words_and_numbers(rows[0])
    return words > 0 and numbers == 0


def _are_named(rows: list[Row]) -> bool:
    """Say whether the first fields name the rows: they differ, and are no measurements."""
    names = {row[0] for row in rows}
    if len(names) < max(2, len(rows)):
        return False
    if not all(map(_is_count, names)):
        return not any(map(looks_numeric, names))
    # A subset of a table has gaps in its row numbers, and a shuffled one another order.
    return max(map(int, names)) <= len(rows) * (2 if len(rows) >= 10 else 1)


def _is_count(cell: str) -> bool:
    return cell.isdecimal() and len(cell) < 10


def _count_titles(rows: list[Row], width: int, row_names: bool) -> int:
    """Count the rows above the table: any thin ones above a header, else only lone phrases."""
    filled = [len(row) - row.count("") for row in rows]
    usual = median_high(filled)
    is_comment = [len(row) != width and row[0].startswith(("#", "%", "//")) for row in rows]
    first_full = next(
        (
            index
            for index, count in enumerate(filled)
            if count > usual / 2 and not is_comment[index]
        ),
        0,
    )
    # A title may hold separators too, but seldom as many as a row.
    widths = (width, width - 1) if row_names else (width,)
    first_wide = next(index for index, row in enumerate(rows) if len(row) in widths)
    for index in (max(first_full, first_wide), first_full):
        if index and _Profile(rows[index + 1 :], width).is_header(rows[index]):
            return index
    for index, row in enumerate(rows[:first_full]):
        is_phrase = filled[index] == 1 and (len(row) < width or " " in row[0])
        if not is_comment[index] and (not is_phrase or looks_numeric(row[0])):
            return index
    return first_full


def _shape(cell: str) -> str:
    """Return a text with every number in it made the same."""
    return re.sub(r"\d+", "0", cell)


class _Profile:
    """What each column usually holds, to judge whether another row belongs among its rows."""

    def __init__(self, rows: list[Row], width: int) -> None:
        self.numeric = set()
        self.shapes = {}  # of the cells of each text column
        self.closed = set()  # text columns in which a new value would be a surprise
        for position, column in enumerate(zip(*(padded(row, width) for row in rows), strict=True)):
            cells = [cell for cell in column if cell.lower() not in MISSING_NUMBER]
            if not cells or 1000 <= position < width - 1000:  # a wide table's ends say enough
                continue
            words = len(cells) - sum(map(looks_numeric, cells))
            if words < min(len(cells) / 2, 3 + len(cells) / 20):
                self.numeric.add(position)
                continue
            counts = Counter(map(_shape, cells))
            self.shapes[position] = counts
            if len(cells) >= 5 and list(counts.values()).count(1) <= len(cells) / 20:
                self.closed.add(position)

    def words_and_numbers(self, row: Row) -> tuple[int, int]:
        """Count the words and the numbers that a row has in the columns of numbers."""
        is_number = [
            looks_numeric(cell)
            for position, cell in enumerate(row)
            if position in self.numeric and cell.lower() not in MISSING_NUMBER
        ]
        return is_number.count(False), is_number.count(True)

    def is_header(self, row: Row) -> bool | None:
        """Say whether a row names these columns. Return None where the evidence is mixed."""
        words, numbers = self.words_and_numbers(row)
        familiar = strange = 0
        for position, cell in enumerate(row):
            if _shape(cell) in self.shapes.get(position, ()):
                familiar += 1
            elif cell and position in self.closed:
                strange += 1
        counts = list(map(int, filter(_is_count, row)))
        counts_up = len(counts) >= max(3, numbers) and counts[0] <= 1  # as pandas' 0, 1, 2, …
        if counts_up and not familiar and all(b == a + 1 for a, b in pairwise(counts)):
            return True if words or strange or len(counts) > 5 else None
        if words:
            return True if words + strange >= numbers + familiar else None
        if numbers:
            return None if strange and not familiar else False
        if strange and familiar:
            return None
        if strange or familiar:
            return strange > familiar
        return None if self.shapes else not any(map(looks_numeric, row))
