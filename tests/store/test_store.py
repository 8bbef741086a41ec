"""Faults: nothing finished is lost, and nothing damaged is believed."""

import errno
import json
import os
import sys
import time
from pathlib import Path

import pytest
from processes import slow_stage, start

RANDOM = "train method=mutual_info k=3"


@pytest.mark.slow
def test_four_processes_compute_one_key_once(tmp_path):
    processes = [start(slow_stage, str(tmp_path), 1) for _ in range(4)]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 4
    assert (tmp_path / "computed").read_text() == "x"


def test_a_dead_lock_holder_blocks_nobody(tmp_path):
    holder = start(slow_stage, str(tmp_path), 600)
    while holder.is_alive() and not (tmp_path / "computed").exists():
        time.sleep(0.01)
    waiter = start(slow_stage, str(tmp_path), 0)
    holder.kill()
    waiter.join(60)
    assert waiter.exitcode == 0 and (tmp_path / "computed").read_text() == "xx"


@pytest.mark.slow
@pytest.mark.parametrize("pattern", ["manifest.json", "arrays-*"])
@pytest.mark.parametrize("damage", ["cut", "flip", "empty"])
def test_a_damaged_entry_is_named_and_recomputed(robusta, pattern, damage):
    expected = robusta.json(RANDOM)["features"]
    (path,) = Path("store/entries/mutual_info").glob(f"*/{pattern}")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes({"cut": path.read_bytes()[:-9], "flip": content, "empty": b""}[damage])
    assert robusta.json("train method=mutual_info k=4")["features"][:3] == expected
    assert f"{path.parent.name} is damaged" in robusta.err


def test_an_edited_result_is_not_believed(robusta):
    first = robusta.json(RANDOM)
    path = Path("store/entries/selection") / first["run"] / "manifest.json"
    index = json.loads(path.read_text())
    index["value"]["features"] = [0, 1, 2]
    path.write_text(json.dumps(index))
    assert robusta.json(RANDOM)["features"] == first["features"] != [0, 1, 2]


def test_a_newer_format_is_refused_and_left_alone(robusta):
    path = Path("store/entries/selection") / robusta.json(RANDOM)["run"] / "manifest.json"
    path.write_text(newer := json.dumps({"format": 2, "other": "layout"}))
    assert "newer Robusta" in robusta.error(RANDOM)
    assert path.read_text() == newer


@pytest.mark.parametrize(("call", "fault"), [("os.fsync", errno.ENOSPC), ("os.mkdir", errno.EROFS)])
def test_a_full_or_read_only_store_costs_only_the_cache(robusta, monkeypatch, call, fault):
    finished = robusta.json(RANDOM)

    def fail(path, *arguments, mkdir=os.mkdir):
        if call == "os.mkdir" and "outputs" in str(path):
            return mkdir(path, *arguments)
        raise OSError(fault, os.strerror(fault))

    with monkeypatch.context() as patch:
        patch.setattr(call, fail)
        assert robusta.json(RANDOM)["cached"]
        assert robusta.json("train method=mutual_info k=2")["features"] == finished["features"][:2]
        assert os.strerror(fault) in robusta.err
    assert not list(Path("store").rglob("*.partial"))
    assert robusta.json(RANDOM)["cached"]
    assert not robusta.json("train method=mutual_info k=2")["cached"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs fcntl")
@pytest.mark.parametrize("fault", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_is_named_and_results_are_kept(robusta, monkeypatch, fault):
    def fail(*_):
        raise OSError(fault, os.strerror(fault))

    monkeypatch.setattr("fcntl.flock", fail)
    robusta("train -m method=random k=2 seed=0,1 jobs=1")
    assert robusta.err.count("has no locks") == 1 and "Cannot write" not in robusta.err
    assert robusta.json("train method=random k=2 seed=1")["cached"]
