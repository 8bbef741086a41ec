"""Time-outs through submitit's local executor, and Slurm's kills through a stand-in for it."""

import sys
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
from processes import counted_to_three

from robusta_cli.cli import cluster
from robusta_cli.cli.sweep import map_of
from robusta_cli.settings.experiment import Launch


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_job_out_of_time_is_requeued_and_goes_on_from_its_checkpoint(monkeypatch):
    monkeypatch.setenv("ROBUSTA_CACHE", "the lab's store (é)")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=":")
    run = map_of(Launch(launcher="submitit_local", minutes=5))
    assert list(run(counted_to_three, ["counting"])) == [{"count": 3}]
    once = map_of(Launch(launcher="submitit_local", minutes=5, requeues=0))
    assert "ran out of time (minutes=5)" in next(once(counted_to_three, ["again"])).reason


@pytest.mark.parametrize(
    ("state", "log", "reason"),
    [
        ("OUT_OF_MEMORY", "", "ran out of memory (memory_gb=6)"),
        ("FAILED", "error: Detected 1 oom_kill event in StepId=7.0", "out of memory"),
        ("UNKNOWN", "*** JOB 7 ON a CANCELLED AT noon DUE TO TIME LIMIT ***", "out of time"),
        ("NODE_FAIL", None, "lost its node"),
        ("CANCELLED by 1000", "", "job killed was cancelled"),
        ("FAILED", "Traceback\nNo module named 'torch'\n", "FAILED: No module named 'torch'"),
    ],
)
def test_a_kill_is_named_and_a_suspended_job_waited_for(monkeypatch, tmp_path, state, log, reason):
    def job_of(item):
        return SimpleNamespace(
            job_id=item,
            state=state if item == "killed" else "SUSPENDED",
            paths=SimpleNamespace(result_pickle=tmp_path / item),
            done=lambda: True,  # as submitit says of both
            stderr=lambda: log,
            exception=lambda: None,
            result=lambda: item,
        )

    def squeue(*_, **__):
        if next(polls) == 9:
            (tmp_path / "suspended").touch()
        return SimpleNamespace(returncode=0, stdout="suspended")

    polls = count()
    executor = SimpleNamespace(map_array=lambda _, __, items: list(map(job_of, items)))
    monkeypatch.setattr(cluster, "_executor", lambda *_: executor)
    monkeypatch.setattr(cluster, "POLL_SECONDS", 0)
    monkeypatch.setattr(cluster, "SQUEUE_SECONDS", 0)
    monkeypatch.setattr("subprocess.run", squeue)
    items, launch = ["killed", "suspended"], Launch(launcher="slurm")
    failure, result = cluster.submitted(print, items, launch, tmp_path)
    assert reason in failure.reason and result == "suspended"
