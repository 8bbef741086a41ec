"""A table as a file holds it, before its text is interpreted, and the limits on its size."""

from dataclasses import dataclass, field
from typing import TypeAlias

import pyarrow as pa

from robusta_cli.errors import DataError

MAX_CELLS = 300_000_000
MAX_COLUMNS = 200_000

Column: TypeAlias = pa.Array | pa.ChunkedArray


@dataclass
class RawTable:
    names: list[str]  # empty where the file gives none
    columns: list[Column]  # dictionary-encoded where the file declares a category
    had_header: bool = True
    notes: list[str] = field(default_factory=list)
    sep: str | None = None


def check_size(cells: float, columns: int = 0, limit: int | None = None) -> None:
    limit = limit or MAX_CELLS
    if cells > limit:
        raise DataError(
            f"The table has about {cells:,.0f} cells, and the limit for its format is {limit:,}. "
            "Save a sample of its rows."
        )
    if columns > MAX_COLUMNS:
        raise DataError(f"The table has {columns:,} columns, and the limit is {MAX_COLUMNS:,}.")
