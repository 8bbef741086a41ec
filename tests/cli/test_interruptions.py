"""A command that is killed loses nothing that it had finished."""

import signal
import sys
from pathlib import Path

import pytest
from processes import interrupted, start

from robusta_cli.store import store

SEARCH = "dataset=digits dataset.rows=300 protocol.epochs=2 k=6"
OF_THE_COMMAND = {"seconds", "cached", "folder"}
COMMANDS = [
    f"train {SEARCH} dqn.steps=150 dqn.learning_starts=10 dqn.epsilon_steps=50 search.c=0.5",
    f"train {SEARCH} method=robusta_plus plus.steps=60 plus.wrapper_size=2",
    f"evaluate {SEARCH} method=lasso",
    f"train -m {SEARCH} dqn.steps=50 search.c=0.5 seed=0,1 jobs=1",
]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("line", COMMANDS)
def test_killed_at_any_write_the_same_command_gives_the_same_result(
    robusta, tmp_path, monkeypatch, line
):
    def outcome():
        result = robusta.json(line)
        runs = result.get("runs", [result])
        return [{key: run[key] for key in run.keys() - OF_THE_COMMAND} for run in runs]

    writes, replace = [], Path.replace
    with monkeypatch.context() as patch:
        patch.setattr(store, "CHECKPOINT_SECONDS", 0)
        patch.setattr(store, "CHECKPOINT_OVERHEAD", 1e9)
        patch.setattr(Path, "replace", lambda *paths: writes.append(replace(*paths)))
        expected, resumed = outcome(), []
    for share, how in ((0.3, signal.SIGKILL), (0.55, signal.SIGINT), (0.8, signal.SIGKILL)):
        root = str(tmp_path / f"killed-{share}")
        process = start(interrupted, line, root, int(share * len(writes)), how)
        process.join()
        assert process.exitcode == (130 if how == signal.SIGINT else -how)
        monkeypatch.setenv("ROBUSTA_CACHE", root)
        assert outcome() == expected
        resumed.append("Resuming" in robusta.err)
        assert not list(Path(root).glob("checkpoints/*"))
    assert any(resumed) or not line.startswith("train dataset")
