import pandas as pd
import pytest

from robusta_cli.tables.read.inputs import as_table
from robusta_cli.tables.read.names import tidy
from robusta_cli.tables.read.options import TableOptions


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="données (1).csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return saved


@pytest.fixture
def read(saved):
    def read(content, tidied=False, **options):
        table = as_table(saved(content), TableOptions(**options))
        frame = pd.DataFrame(table.columns)
        if tidied:
            frame = frame.map(lambda cell: tidy(cell) if isinstance(cell, str) else cell)
        frame.attrs["notes"] = table.notes
        return frame

    return read
