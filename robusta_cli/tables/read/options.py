"""What a user can say about a table. The fields are the command line's keys."""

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

from robusta_cli.settings.base import Listed, Names
from robusta_cli.tables.read.limits import MAX_ROWS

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
        default=None, description="column of times; the latest rows are the test"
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
