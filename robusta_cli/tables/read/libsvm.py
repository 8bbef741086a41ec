"""LIBSVM and SVMlight files: a label, and then index:value for each feature that is not 0."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from robusta_cli.errors import DataError
from robusta_cli.tables.read.limits import check_columns, check_shape
from robusta_cli.tables.read.names import quoted
from robusta_cli.tables.read.raw import CHUNK_CELLS, RawTable, Request
from robusta_cli.tables.read.source import Line, Text

_START = re.compile(  # of a line; one with several labels is refused later, and by name
    r"\s*[-+]?[\d.]++(e[-+]?\d+|[,\d]*+)"
    r"(\s+qid:\d+)?(?P<pair>\s+\d+:[-+.\w]+)?(\s+\d+:|\s*#|\s*$)"
)
_LINES_AT_ONCE = 2000


def is_libsvm(text: Text, request: Request) -> bool:
    starts = [_START.match(line) for _, line in islice(text.content(request.options, "#"), 20)]
    pairs = sum(bool(start and start["pair"]) for start in starts)
    return not request.options.sep and pairs > starts.count(None) and starts[0] is not None


def read_libsvm(text: Text, request: Request) -> Iterator[RawTable]:
    """The columns are `label`, `qid` if there is one, and `f1`, `f2`, … after their indices."""
    wanted = [int(name[1:]) for name in request.wanted if re.fullmatch(r"f\d{1,6}", name)]
    first, end = min([1, *wanted]), max([0, *wanted]) + 1
    lines, held, rows = text.content(request.options, "#"), [], 0
    while batch := list(islice(lines, _LINES_AT_ONCE)):
        part = _parse(batch)
        first = min(first, int(part.x.indices.min(initial=1)))
        end = max(end, part.x.shape[1])
        rows += len(batch)
        check_columns(end - first + 1)
        if request.streaming:
            step = max(100, CHUNK_CELLS // end)
            for start in range(0, len(batch), step):
                piece = slice(start, start + step)
                yield _table([_Rows(part.x[piece], part.y[piece], part.qid[piece])], first, end)
        else:
            check_shape(rows, end - first + 1)
            held.append(part)
    if held:
        yield _table(held, first, end)


@dataclass(frozen=True)
class _Rows:
    x: Any  # a sparse matrix whose columns are the indices as written
    y: np.ndarray
    qid: np.ndarray  # empty without queries


def _parse(batch: list[Line]) -> _Rows:
    from sklearn.datasets import load_svmlight_file

    data = io.BytesIO("\n".join(line for _, line in batch).encode())
    try:
        return _Rows(*load_svmlight_file(data, zero_based=True, query_id=True))
    except (ValueError, OverflowError):
        if len(batch) > 1:
            for each in batch:
                _parse([each])
        number, line = batch[0]
        raise DataError(
            f"Line {number} is not LIBSVM's one numeric label and index:value pairs in rising "
            f"order: {quoted(line)}. Mend it, or leave it out with omit={number}."
        ) from None


def _table(parts: list[_Rows], first: int, end: int) -> RawTable:
    vectors = {"label": np.concatenate([part.y for part in parts])}
    rows = len(vectors["label"])
    if len(qid := np.concatenate([part.qid for part in parts])) == rows:
        vectors["qid"] = qid
    dense, top = np.zeros((end, rows)), 0
    for part in parts:
        cells = part.x.tocoo()
        dense[cells.col, top + cells.row] = cells.data
        top += len(part.y)
    vectors |= {f"f{index}": dense[index] for index in range(first, end)}
    return RawTable(list(vectors), list(map(pa.array, vectors.values())), libsvm=True)
