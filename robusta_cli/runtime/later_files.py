"""Reading a file that must line up with the training file: rows to predict, or to test on."""

from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd

from robusta_cli.errors import DataError
from robusta_cli.runtime.encoder import (
    Encoder,
    Positions,
    as_numbers,
    columns_of,
    is_numeric,
    locate,
)
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.raw import RawTable
from robusta_cli.tables.read.reading import blaming, load, to_frame, unique_names, used_width


def read_for(
    encoder: Encoder, path: str | Path, options: TableOptions | None = None, had_header: bool = True
) -> pd.DataFrame:
    """Read the encoder's columns, in its order, from a file that may hold others or lack them."""
    names = [feature.name for feature in encoder.features]
    categories = {feature.name for feature in encoder.features if feature.kind == "category"}
    options = options or TableOptions()
    return read_columns(path, options, names, categories, had_header, encoder.positions)


def read_columns(
    path: str | Path,
    options: TableOptions,
    names: Sequence[str],
    as_text: Collection[str],
    had_header: bool,
    positions: Positions | None,
) -> pd.DataFrame:
    """Read the named columns: those `as_text` as they are, and the others as numbers."""
    if had_header and options.header is None:
        options = options.model_copy(update={"header": True})
    with blaming(path):
        table = load(path, options, header_in_doubt=False)
        frame = to_frame(table, options, as_text, line_up(table, names, positions))
        attrs, frame.attrs = frame.attrs, {}  # pandas copies them into every column it hands out
        for name, column in columns_of(frame).items():
            if name not in as_text and not is_numeric(column):
                frame[name] = as_numbers(name, column)
    frame.attrs = attrs
    return frame


def line_up(table: RawTable, names: Sequence[str], positions: Positions | None) -> dict[str, int]:
    """Return where in `table` each of the training file's `names` stands."""
    available = unique_names(table)
    if positions and not table.had_header:
        available = _training_names(table, positions, names)
    return dict(zip(names, locate(names, available), strict=True))


def _training_names(table: RawTable, positions: Positions, wanted: Sequence[str]) -> list[str]:
    """Work out, from its width, which columns a file without a header has left out."""
    target, dropped, needed = {positions.target}, set(positions.dropped), set(wanted)
    widths = range(used_width(table), len(table.names) + 1)
    layouts = {}
    for absent in (set(), target, dropped, target | dropped):
        places = [place for place in range(1, positions.width + 1) if place not in absent]
        names = list(map(str, places))
        if len(names) in widths and needed.issubset(names):
            layouts[tuple(locate(wanted, names))] = names
    if len(layouts) != 1:
        raise DataError(
            f"There are {widths[0]} columns and no header, while the training file had "
            f"{positions.width}, so it is unclear which are which. Give all {positions.width}, or "
            "add a line with each column's position in the training file and give header=yes."
        )
    return next(iter(layouts.values()))
