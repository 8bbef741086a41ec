"""Time-outs through submitit's local executor, and Slurm's kills through a stand-in for it."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from processes import counted_to_three

from robusta_cli.cli import cluster
from robusta_cli.cli.launch import Launch, map_of


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_job_out_of_time_is_requeued_and_goes_on_from_its_checkpoint(monkeypatch, capsys):
    monkeypatch.setenv("ROBUSTA_CACHE", "the lab's store (é)")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=":")
    run = map_of(Launch(launcher="submitit_local", minutes=5))
    assert list(run(counted_to_three, ["counting"])) == [{"count": 3}]
    assert capsys.readouterr().err.count("ran out of time (minutes=5). It is requeued") == 2


@pytest.mark.parametrize(
    ("state", "log", "reason", "tries"),
    [
        ("OUT_OF_MEMORY", "", "ran out of memory (memory_gb=6), after 2 requeues", 3),
        ("FAILED", "error: Detected 1 oom_kill event in StepId=7.0", "out of memory", 3),
        ("TIMEOUT", "", "ran out of time (minutes=120)", 3),
        ("UNKNOWN", "*** JOB 7 ON a CANCELLED AT noon DUE TO TIME LIMIT ***", "out of time", 3),
        ("NODE_FAIL", None, "lost its node", 3),
        ("CANCELLED by 1000", "", "job 7 was cancelled", 1),
        ("FAILED", "Traceback\nNo module named 'torch'\n", "FAILED: No module named 'torch'", 1),
    ],
)
def test_a_kill_is_reported_by_its_cause(monkeypatch, tmp_path, state, log, reason, tries):
    submissions = []

    def job_of(item):
        submissions.append(item)
        return SimpleNamespace(
            job_id="7",
            state=state,
            paths=SimpleNamespace(result_pickle=tmp_path / item),
            done=lambda: state != "UNKNOWN",  # as on a cluster without accounting
            stderr=lambda: log,
            exception=lambda: None,
            result=lambda: item,
        )

    (tmp_path / "fine").touch()
    executor = SimpleNamespace(map_array=lambda _, items: list(map(job_of, items)))
    monkeypatch.setattr(cluster, "_executor", lambda *_: executor)
    monkeypatch.setattr(cluster, "POLL_SECONDS", 0)
    monkeypatch.setattr(cluster, "SQUEUE_SECONDS", 0)
    monkeypatch.setattr("subprocess.run", lambda *_, **__: SimpleNamespace(returncode=0, stdout=""))
    launch = Launch(launcher="slurm", requeues=2)
    failure, result = cluster.submitted(print, ["killed", "fine"], launch, tmp_path)
    assert reason in failure.reason and result == "fine"
    assert (submissions.count("killed"), submissions.count("fine")) == (tries, 1)
