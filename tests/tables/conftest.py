import pytest

from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.reading import read_table


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="données (1).csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return saved


@pytest.fixture
def read(saved):
    return lambda content, **options: read_table(saved(content), TableOptions(**options))
