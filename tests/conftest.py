import atexit
import gc
import json
import os

import pytest

from robusta_cli.cli.main import main

# Before any library starts its threads: the tests' matrices are too small to share.
os.environ["OMP_NUM_THREADS"] = "1"
# As in the command, since looking for cycles among the libraries' objects is slow.
gc.set_threshold(50_000)
atexit.register(gc.freeze)


@pytest.fixture(autouse=True)
def private_folders(tmp_path, monkeypatch):
    """No test sees the user's data or store, or writes to the checkout."""
    monkeypatch.setenv("ROBUSTA_CACHE", str(tmp_path / "store"))
    monkeypatch.setenv("ROBUSTA_DATA", str(tmp_path / "data"))
    monkeypatch.setattr("platformdirs.user_data_path", lambda name: tmp_path / "default-data")
    monkeypatch.chdir(tmp_path)


class Command:
    """Runs `robusta` in this process."""

    def __init__(self, capsys):
        self.capsys = capsys

    def __call__(self, line, *words, code=0):
        found = main([*line.split(), *map(str, words)])
        self.out, self.err = self.capsys.readouterr()
        assert found == code, self.err
        return self.out

    def json(self, line, *words, code=0):
        return json.loads(self(line, *words, "format=json", code=code))

    def error(self, line, *words):
        assert self(line, *words, code=2) == ""
        return self.err


@pytest.fixture
def robusta(capsys):
    return Command(capsys)
