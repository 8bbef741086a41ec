import pytest
from processes import report

from robusta_cli.cli import workers
from robusta_cli.paper.jobs import Failure


@pytest.fixture(autouse=True)
def four_cores(monkeypatch):
    monkeypatch.setattr(workers, "usable_cores", lambda: 4)
    yield
    workers._POOL.stop(*workers._POOL.executors)


@pytest.mark.slow
def test_workers_are_numbered_stay_warm_and_never_outnumber_the_jobs():
    first, again = (list(workers.on_cores(report, "ab", 5000)) for _ in range(2))
    assert first == again and len(workers._POOL.executors) == 2
    assert [(item, number) for item, _, number, _ in first] == [("a", "0"), ("b", "1")]
    assert workers.worker_count(5000) == 8


@pytest.mark.slow
def test_a_killed_worker_costs_only_its_own_job(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "16")
    a, dead, b, c = workers.on_cores(report, ["a", "die", "b", "c"], 2)
    assert isinstance(dead, Failure) and "killed" in dead.reason
    assert [(item, threads) for item, *_, threads in (a, b, c)] == [(item, "2") for item in "abc"]
