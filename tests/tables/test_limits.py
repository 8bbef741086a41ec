import gzip
import io

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

from robusta_cli.errors import DataError
from robusta_cli.tables.read import options as limits

# A start that does not shrink hides from any estimate how much follows.
START = "a,b,label\n" + "".join(f"{i**7 % 99991},{i},x\n" for i in range(400))
SPARSE_ARFF = "@relation r\n" + "@attribute a real\n" * 100 + "@data\n" + "{}\n" * 200


@pytest.mark.parametrize(
    ("limit", "value", "content", "message"),
    [
        ("MAX_CELLS", 10_000, START + "0,0,y\n" * 4000, "10,000 cells"),
        ("MAX_CELLS", 10_000, "0 0 1\n" * 4000, "10,000 cells"),
        ("MAX_CELLS", 10_000, "1 100:1\n" * 200, "10,000 cells"),
        ("MAX_CELLS", 10_000, SPARSE_ARFF, "10,000 cells"),
        ("MAX_CELLS", 2**31, "1 100000:1\n" * 30_000, "2,147,483,648 cells"),
        ("MAX_CELLS", 10_000, "".join(f'{{"k{i}": 1}}\n' for i in range(200)), "10,000 cells"),
        ("MAX_ROWS", 1000, START + "0,0,y\n" * 1000, "1,000 rows"),
        ("MAX_COLUMNS", 50, ("1," * 50 + "1\n") * 3, "51 columns"),
        ("MAX_COLUMNS", 50, "1 50:1\n", "51 columns"),
        ("MAX_COLUMNS", 50, SPARSE_ARFF, "51 columns"),
        ("MAX_BYTES", 10_000, START + "0,0,y\n" * 4000, "GiB"),
        ("FREE_BYTES", 10_000, "a,b\n" + "0,y\n" * 100_000, "100 times its size"),
        ("MAX_LINE_BYTES", 1 << 20, START + "x" * (3 << 20), "Line 402 is too long"),
        ("MAX_BLANK_LINES", 100, START + "\n" * 5000 + "1,1,x\n", "Blank lines"),
        ("MAX_BLANK_LINES", 100, START + " \n" * 5000 + "1,1,x\n", "Blank lines"),
        ("MAX_BLANK_LINES", 100, START + ",,\n" * 5000 + "1,1,x\n", "Blank lines"),
    ],
    ids=range(16),
)
def test_a_file_past_a_limit_is_refused(read, monkeypatch, limit, value, content, message):
    packed = gzip.compress(content.encode())
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(DataError, match=message):
        read(packed)


def test_a_file_spaced_out_by_blank_lines_is_within_the_limit(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BLANK_LINES", 10)
    assert len(read(START.replace("\n", "\r\r\n"))) == 400


def test_binary_files_are_refused_by_their_stated_size(read, monkeypatch):
    buffer = io.BytesIO()
    scipy.io.savemat(buffer, {"X": scipy.sparse.csc_array((10**6, 1000))})
    with pytest.raises(DataError, match="300,000,000 cells"):
        read(buffer.getvalue())
    monkeypatch.setattr(limits, "MAX_CELLS", 99)
    np.savez(buffer := io.BytesIO(), X=np.eye(10))
    for content in (buffer.getvalue(), pd.DataFrame(np.eye(10)).rename(columns=str).to_parquet()):
        with pytest.raises(DataError, match="99 cells"):
            read(content)
