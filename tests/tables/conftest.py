import pandas as pd
import pytest

from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.reading import read_file


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="données (1).csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return saved


@pytest.fixture
def read(saved):
    def read(content, **options):
        table = read_file(saved(content), TableOptions(**options))
        frame = pd.DataFrame(table.columns)
        frame.attrs["notes"] = table.notes
        return frame

    return read
