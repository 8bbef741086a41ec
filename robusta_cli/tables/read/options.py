"""What a user can say about a table, in the command line's keys, and how large it may be."""

import codecs
from pathlib import Path
from typing import Annotated, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    field_validator,
)

from robusta_cli.errors import DataError
from robusta_cli.settings.base import Listed, Names

_SIGNS = {
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "\\t": "\t",
    "pipe": "|",
    "space": " ",
    "point": ".",
    "dot": ".",
}
AUTO = "auto"
FOR_SPLITTING = ("keep", "group", "time", "test", "dates")  # an audit has no use for these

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


class TableOptions(BaseModel):
    """Columns are given by name, by position from 1, or as `last`; lists as `a,b` or `"a,b",c`."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    target: str | None = Field(
        default=None, description="column to predict: a name, a position or last"
    )
    drop: Names = Field(default=(), description="columns to leave out")
    keep: Names = Field(default=(), description="columns that must be among the chosen")
    group: str | None = Field(
        default=None, description="column whose equal values stay on one side"
    )
    time: str | None = Field(
        default=AUTO, description="column whose latest rows are the test (the dates); null for none"
    )
    test: Path | None = Field(default=None, description="file of test rows, instead of a split")
    blank_class: str | None = Field(
        default=None, description="name for the class of the rows whose target is blank"
    )
    categorical: Names = Field(default=(), description="columns to treat as categories, as spelled")
    numeric: Names = Field(default=(), description="flags or id-like columns to treat as numbers")

    sep: str | None = Field(
        default=None, description="separator: comma, semicolon, tab, space or a sign"
    )
    decimal: Literal[".", ","] | None = Field(
        default=None, description="decimal mark: point or comma"
    )
    encoding: str | None = Field(
        default=None, description="text encoding, such as cp1252 or shift_jis"
    )
    header: bool | None = Field(default=None, description="whether the first row names the columns")
    skip: NonNegativeInt | None = Field(
        default=None, le=MAX_ROWS, description="number of lines above the table"
    )
    omit: Annotated[tuple[PositiveInt, ...], Listed] = Field(
        default=(), description="numbers of lines to leave out, such as a row of units"
    )
    transpose: bool = Field(
        default=False, description="true if each line is a column, as for genes"
    )
    sheet: str | None = Field(default=None, description="sheet of a workbook: a name or a position")
    missing: Names = Field(
        default=(), description="further marks for a missing value, such as -999"
    )
    not_missing: Names = Field(
        default=(), description="usual marks that are real values, such as NA"
    )
    dates: Literal["dmy", "mdy"] | None = Field(
        default=None, description="order in 01/02/2024: dmy or mdy"
    )

    def for_test_file(self) -> "TableOptions":
        """Line numbers and sheets describe the training file alone."""
        return self.model_copy(update={"skip": None, "omit": (), "sheet": None})

    @field_validator("sep", "decimal", mode="before")
    @classmethod
    def _spell_sign(cls, value: object) -> object:
        return _SIGNS.get(value.lower(), value) if isinstance(value, str) else value

    @field_validator("time")
    @classmethod
    def _no_time(cls, value: str | None) -> str | None:
        return None if value == "null" else value

    @field_validator("sep")
    @classmethod
    def _one_sign(cls, value: str | None) -> str | None:
        if value is not None and (len(value) != 1 or value in '"\r\n\0'):
            raise ValueError("give one character, or comma, semicolon, tab, pipe or space")
        return value

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str | None) -> str | None:
        if value is None:
            return None
        try:
            "a".encode(value)  # unlike a look-up, refuses codecs such as zip and rot13
        except (LookupError, UnicodeError):
            raise ValueError("unknown encoding; try utf-8, utf-16 or cp1252") from None
        return codecs.lookup(value).name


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


def check_bytes(unpacked: int, *paths: Path) -> None:
    if unpacked > MAX_BYTES:
        raise DataError(f"The data is over the limit of {MAX_BYTES >> 30} GiB. Save fewer rows.")
    if unpacked > max(FREE_BYTES, MAX_INFLATION * sum(path.stat().st_size for path in paths)):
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
