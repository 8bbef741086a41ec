"""Faults: nothing finished is lost, and nothing damaged is believed."""

import errno
import json
import multiprocessing
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest

from robusta_cli.cli.config import experiment_of
from robusta_cli.cli.main import main
from robusta_cli.paper import stages
from robusta_cli.paper.workspace import Workspace
from robusta_cli.store import store
from robusta_cli.store.store import Stage, Store

RANDOM = "train method=mutual_info k=3"
# Children come from a server that has imported everything once, and has run no threads.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    ["robusta_cli.paper.compute", "captum.attr", "sklearn.ensemble", "torch._dynamo"]
)


def start(target, *arguments):
    process = PROCESSES.Process(target=target, args=arguments)
    process.start()
    return process


def interrupted(line, root, writes, how):
    """Run `line`, and be signalled in the middle of the given write to the store."""
    os.environ["ROBUSTA_CACHE"] = root
    store.CHECKPOINT_SECONDS, store.CHECKPOINT_OVERHEAD = 0, 1e9
    replace, left = Path.replace, iter(range(writes, -1, -1))

    def fatal_replace(path, target):
        if next(left, None) == 0:
            os.kill(os.getpid(), how)
        return replace(path, target)

    Path.replace = fatal_replace
    raise SystemExit(main(line.split()))


SEARCH = "dataset=digits dataset.rows=300 protocol.epochs=2 k=6"
COMMANDS = {
    f"train {SEARCH} dqn.steps=150 dqn.learning_starts=10 dqn.epsilon_steps=50 search.c=0.5": 40,
    f"train {SEARCH} method=robusta_plus plus.steps=60 plus.wrapper_size=2": 12,
    f"evaluate {SEARCH} method=lasso": 14,
}


@pytest.mark.parametrize("line", COMMANDS)
def test_killed_at_any_write_the_same_command_gives_the_same_result(
    robusta, tmp_path, monkeypatch, line
):
    def outcome():
        result = robusta.json(line)
        return {key: value for key, value in result.items() if key not in ("seconds", "cached")}

    expected, resumed = outcome(), []
    moments = np.random.default_rng(0).integers(COMMANDS[line] // 3, size=3) + np.arange(3) * (
        COMMANDS[line] // 3
    )
    for moment, how in zip(
        moments.tolist(), (signal.SIGKILL, signal.SIGINT, signal.SIGKILL), strict=True
    ):
        root = str(tmp_path / f"killed-{moment}")
        process = start(interrupted, line, root, moment, how)
        process.join()
        assert process.exitcode == (130 if how == signal.SIGINT else -how)
        monkeypatch.setenv("ROBUSTA_CACHE", root)
        assert outcome() == expected
        resumed.append("Resuming" in robusta.err)
        assert not list(Path(root).glob("checkpoints/*"))
    assert any(resumed) == line.startswith("train")


def slow_stage(root, seconds):
    def compute(_):
        with (Path(root) / "computed").open("a") as log:
            log.write("x")
        time.sleep(seconds)
        return {"answer": np.arange(3)}

    assert Store(Path(root)).get(Stage("slow", 1, {}, compute)).value["answer"].tolist() == [
        0,
        1,
        2,
    ]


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

    def fail(*_, **__):
        raise OSError(fault, os.strerror(fault))

    with monkeypatch.context() as patch:
        patch.setattr(call, fail)
        assert robusta.json(RANDOM)["cached"]
        assert robusta.json("train method=mutual_info k=2")["features"] == finished["features"][:2]
        assert os.strerror(fault) in robusta.err
    assert not list(Path("store").rglob("*.partial"))
    assert robusta.json(RANDOM)["cached"]
    assert not robusta.json("train method=mutual_info k=2")["cached"]


def test_a_key_follows_what_matters_and_nothing_else():
    def keys(*lines):
        experiments = (
            experiment_of(dict(word.split("=") for word in line.split())) for line in lines
        )
        return {stages.selection(Workspace(Store()), experiment).key for experiment in experiments}

    different = [
        "",
        "seed=1",
        "k=3",
        "eps=0.1",
        "threat=deletion",
        "dataset=digits",
        "dataset.rows=99",
    ]
    different += ["dqn.gamma=0.9", "search.c=1", "protocol.rate=0.1", "method=robusta_plus"]
    different += ["method=robusta_plus model=adversarial", "method=robusta_plus plus.steps=9"]
    assert len(keys(*different)) == len(different)
    assert len(keys("", "attack=fgsm", "plus.steps=9", "eps=16/510", "dqn.steps=4000")) == 1
    assert len(keys("method=lasso k=3", "method=lasso k=3 seed=1 eps=0.3")) == 1
