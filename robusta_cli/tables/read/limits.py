"""How large a table may be. Each limit is checked while reading, before memory runs out."""

from pathlib import Path

from robusta_cli.errors import DataError

MAX_CELLS = 300_000_000
MAX_SHEET_CELLS = 20_000_000  # lower, as every cell of a sheet becomes a Python object
MAX_COLUMNS = 200_000
MAX_ROWS = 50_000_000
MAX_CLASSES = 1000
MAX_BYTES = 8 << 30
MAX_LINE_BYTES = 16 << 20
MAX_BLANK_LINES = 1_500_000  # beyond one for each row; a sheet saved whole has 1,048,576 lines
MAX_INFLATION = 100  # of compressed data, once it has passed `FREE_BYTES`
FREE_BYTES = 1 << 30


def check_shape(rows: int, columns: int) -> None:
    check_columns(columns)
    check_cells(rows * columns)
    if rows > MAX_ROWS:
        raise DataError(f"The table is over the limit of {MAX_ROWS:,} rows. Save a sample of them.")


def check_columns(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise DataError(f"The table has {columns:,} columns, and the limit is {MAX_COLUMNS:,}.")


def check_cells(cells: float, limit: int | None = None) -> None:
    limit = limit or MAX_CELLS
    if cells > limit:
        raise DataError(
            f"The table is over the limit of {limit:,} cells. Save a sample of its rows."
        )


def check_bytes(unpacked: int, path: Path) -> None:
    if unpacked > MAX_BYTES:
        raise DataError(f"The data is over the limit of {MAX_BYTES >> 30} GiB. Save fewer rows.")
    if unpacked > max(FREE_BYTES, MAX_INFLATION * path.stat().st_size):
        raise DataError(
            f"The file unpacks to over {FREE_BYTES >> 30} GiB, where the limit is {MAX_INFLATION} "
            "times its size. Save fewer rows, or save it without compression."
        )


def check_lines(lines: int, filled: int, last_line_bytes: int) -> None:
    """Refuse a text by its lines so far, and by the length of the one that has not ended yet."""
    if last_line_bytes > MAX_LINE_BYTES:
        raise DataError(f"Line {lines + 1} is too long: the limit is {MAX_LINE_BYTES >> 20} MiB.")
    if lines - filled > filled + MAX_BLANK_LINES:
        raise DataError(
            f"Blank lines outnumber the rows by over {MAX_BLANK_LINES:,}, which is the limit. "
            "Remove them."
        )
