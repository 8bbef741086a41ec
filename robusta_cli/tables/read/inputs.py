"""The one way in for rows: a file, a pandas or polars frame, an array or a sparse matrix."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from robusta_cli.errors import DataError
from robusta_cli.tables.read.formats import blaming, load
from robusta_cli.tables.read.limits import check_shape
from robusta_cli.tables.read.names import quoted
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.raw import Request
from robusta_cli.tables.read.reading import TypedTable, interpret
from robusta_cli.tables.read.typed import from_frame


def as_table(rows: Any, options: TableOptions) -> TypedTable:
    """Give each column the type that its cells show. `rows` is left as it is.

    Rows that are damaged, ambiguous or too many raise `DataError`.
    """
    if not is_file(rows):
        return interpret(from_frame(as_frame(rows)), options)
    with blaming(rows):
        return interpret(load(rows, Request(options)), options)


def as_frame(rows: Any) -> pd.DataFrame:
    """Return rows in the types that they came in, which a user's own model may depend on.

    The columns of an array or a sparse matrix are named x0, x1 and so on.
    """
    if is_file(rows):
        return as_table(Path(rows).expanduser(), TableOptions()).frame()
    if not (hasattr(rows, "columns") or sparse.issparse(rows)):
        rows = np.asarray(rows)
    if len(rows.shape) != 2:
        raise DataError(
            "X should be a file, a DataFrame, or an array of rows and columns. "
            "Reshape your data to two dimensions."
        )
    check_shape(*rows.shape)
    if hasattr(rows, "columns"):
        return rows if isinstance(rows, pd.DataFrame) else rows.to_pandas()
    array = rows.toarray() if sparse.issparse(rows) else rows
    return pd.DataFrame(array).infer_objects().add_prefix("x")


def is_file(rows: Any) -> bool:
    return isinstance(rows, str | os.PathLike)


def has_names(rows: Any) -> bool:
    return is_file(rows) or hasattr(rows, "columns")


def usable(frame: pd.DataFrame) -> pd.DataFrame:
    """Refuse what no model can be fitted or audited on. The words are those of scikit-learn."""
    for count, unit in zip(frame.shape, ("sample", "feature"), strict=True):
        if not count:
            raise DataError(
                f"X is empty: it has 0 {unit}(s) (shape={frame.shape}) while a minimum of 1 is "
                "required."
            )
    for name, column in frame.items():
        if column.dtype.kind == "c":
            raise DataError(f"Column {quoted(str(name))}: Complex data not supported.")
        if column.dtype.kind == "f" and np.isinf(column.to_numpy(float, na_value=0)).any():
            raise DataError(f"Column {quoted(str(name))} holds infinity. Use NaN for a blank.")
    return frame
