"""Sources whose columns already have types: Parquet and data frames."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from robusta_cli.tables.read.cells import as_text
from robusta_cli.tables.read.limits import check_bytes, check_columns, check_shape
from robusta_cli.tables.read.names import tidy
from robusta_cli.tables.read.raw import CHUNK_CELLS, Column, RawTable, Request


def read_parquet(path: Path, request: Request) -> Iterator[RawTable]:
    with path.open("rb") as stream:
        file = pq.ParquetFile(stream)
        facts, schema = file.metadata, file.schema_arrow
        check_columns(facts.num_columns)
        if not request.streaming:
            check_shape(facts.num_rows, facts.num_columns)
            groups = map(facts.row_group, range(facts.num_row_groups))
            check_bytes(sum(group.total_byte_size for group in groups), path.stat().st_size)
        pandas = schema.pandas_metadata or {}
        index = [tidy(name) for name in pandas.get("index_columns", []) if isinstance(name, str)]
        # Parquet itself forgets that a column of numbers was a category.
        categories = {
            column.get("field_name")
            for column in pandas.get("columns", [])
            if column.get("pandas_type") == "categorical"
        }
        rows = max(100, CHUNK_CELLS // max(1, facts.num_columns))
        for part in file.iter_batches(rows) if request.streaming else [file.read()]:
            part.validate(full=True)
            names, columns = [], []
            for name, column in zip(schema.names, part.columns, strict=True):
                if not name.startswith("__index_level_"):
                    names.append(tidy(name))
                    columns.append(column.dictionary_encode() if name in categories else column)
            last = next((name for name in reversed(names) if name not in index), None)
            yield RawTable(names, columns, index=index, last=last)


def from_frame(frame: pd.DataFrame) -> RawTable:
    names = [tidy(str(name)) for name in frame.columns]
    return RawTable(names, [arrow_column(values) for _, values in frame.items()])


def arrow_column(values: pd.Series | np.ndarray) -> Column:
    if isinstance(values, pd.Series) and isinstance(values.dtype, pd.CategoricalDtype):
        # Categories can be anything, such as the intervals of `pd.cut`.
        return pa.array(values.map(str, na_action="ignore").astype("category"))
    if isinstance(values.dtype, pd.SparseDtype):
        values = np.asarray(values)
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # mixed types, or ones Arrow lacks
        cells = pd.Series(values.tolist(), dtype=object)
        return pa.array(cells.map(as_text, na_action="ignore"), from_pandas=True)
