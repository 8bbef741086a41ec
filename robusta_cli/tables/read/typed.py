"""Sources whose columns already have types: Parquet, NPZ and data frames."""

import math
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from robusta_cli.errors import DataError
from robusta_cli.tables.read.names import listing, quoted, tidy
from robusta_cli.tables.read.raw import Column, RawTable, check_size

_NAME_ARRAYS = ("feature_names", "columns", "names")


def read_parquet(path: Path) -> RawTable:
    with path.open("rb") as stream:
        file = pq.ParquetFile(stream)
        check_size(file.metadata.num_rows * file.metadata.num_columns, file.metadata.num_columns)
        table = file.read()
    table.validate(full=True)
    named = zip(table.column_names, table.columns, strict=True)
    # pandas appends its index, which would otherwise be the `last` column.
    kept = [(name, column) for name, column in named if not name.startswith("__index_level_")]
    return RawTable([tidy(name) for name, _ in kept], [column for _, column in kept])


def from_frame(frame: pd.DataFrame) -> RawTable:
    check_size(frame.size, frame.shape[1])
    names = [tidy(str(name)) for name in frame.columns]
    return RawTable(names, [_column(values) for _, values in frame.items()])


def read_npz(path: Path) -> RawTable:
    """Read one matrix, one array of its columns' names, and vectors as further columns."""
    _check_arrays(path)
    with np.load(path, allow_pickle=False) as archive:
        arrays = {key: archive[key] for key in archive.files}
    arrays = {
        key: array[:, 0] if array.ndim == 2 and array.shape[1] == 1 else array
        for key, array in arrays.items()
        if array.ndim
    }
    matrices = [array for array in arrays.values() if array.ndim == 2]
    given = next((arrays.pop(key) for key in _NAME_ARRAYS if matrices and key in arrays), None)
    if (
        len(matrices) > 1
        or len({len(array) for array in arrays.values()}) != 1
        or any(array.ndim > 2 for array in arrays.values())
    ):
        shapes = listing(f"{key} {array.shape}" for key, array in arrays.items())
        raise DataError(
            f"The arrays don't form one table: {shapes}. "
            "Save one matrix X and a vector y with as many rows."
        )
    vectors = list(matrices[0].T) if matrices else []
    names = [""] * len(vectors) if given is None else list(map(tidy, given.astype(str).ravel()))
    if len(names) != len(vectors):
        raise DataError(f"There are {len(names)} names for {len(vectors)} columns of the matrix.")
    for key, array in arrays.items():
        if array.ndim == 1:
            fields = array.dtype.names
            names += fields or [key]
            vectors += [array[field] for field in fields] if fields else [array]
    return RawTable(names, list(map(_column, vectors)), given is not None or not matrices)


def _check_arrays(path: Path) -> None:
    """Refuse pickles and huge arrays by their headers, before anything is loaded."""
    cells = 0
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as file:
                if np.lib.format.read_magic(file) == (1, 0):
                    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
                else:
                    shape, _, dtype = np.lib.format.read_array_header_2_0(file)
            if dtype.hasobject:
                raise DataError(
                    f"The array {quoted(name)} is a pickle, which is never loaded. "
                    "Save it with .astype(str) or .astype(float)."
                )
            cells += math.prod(shape)
            check_size(cells, math.prod(shape[1:]))


def _column(values: pd.Series | np.ndarray) -> Column:
    if isinstance(values, pd.Series) and isinstance(values.dtype, pd.CategoricalDtype):
        # Categories can be anything, such as the intervals of `pd.cut`.
        return pa.array(values.map(str, na_action="ignore").astype("category"))
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # mixed types, or ones Arrow lacks
        return pa.array(pd.Series(values.tolist()).map(str, na_action="ignore"), from_pandas=True)
