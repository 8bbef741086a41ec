import csv
import sys
from pathlib import Path
from statistics import fmean, stdev

import pytest
from processes import counted_to_three, report

from robusta_cli.cli.app import choices
from robusta_cli.cli.config import groups
from robusta_cli.cli.sweep import launcher_overrides, map_of
from robusta_cli.paper.jobs import Failure
from robusta_cli.settings.experiment import Launch

needs_signals = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")


@pytest.mark.slow
@pytest.mark.parametrize(
    "launch", ["jobs=1", "hydra/launcher=joblib hydra.launcher.n_jobs=2", "launcher=submitit_local"]
)
def test_a_sweep_shares_the_store_and_a_failure_hides_nothing(robusta, launch):
    runs = robusta.json(f"train method=random -m k=0,2 seed=range(1,2) {launch}", code=1)["runs"]
    assert "k=0: should be" in runs[0]["error"]
    alone = robusta.json("train method=random k=2 seed=1")
    assert alone["cached"] and alone["features"] == runs[1]["features"]
    assert not list(Path("store").rglob("*.pkl"))


@pytest.mark.slow
def test_a_sweep_ends_in_a_table_of_means_over_seeds(robusta):
    line = "evaluate -m method=random k=2,5 seed=0,1,2 protocol.epochs=2 precomputed=false jobs=1"
    runs = robusta.json(f"{line} hydra.sweep.dir=sweep")["runs"]
    rows = list(csv.DictReader(Path("sweep/summary.csv").read_text().splitlines()))
    assert [(row["k"], row["seeds"]) for row in rows] == [("2", "3"), ("5", "3")]
    clean = [run["clean"]["mean"] for run in runs[3:]]
    assert float(rows[1]["clean_mean"]) == pytest.approx(fmean(clean), abs=0.01)
    assert float(rows[1]["clean_std"]) == pytest.approx(stdev(clean), abs=0.01)
    assert f"{fmean(clean):.1f}" in Path("sweep/summary.tex").read_text()


@pytest.mark.slow
def test_glob_sweeps_over_every_method(robusta):
    small = "dataset=digits dataset.rows=200 k=2 protocol.epochs=1 dqn.steps=20 search.c=1"
    quick = "plus.steps=20 plus.wrapper_size=0 concrete.steps=20 stability.samples=4"
    runs = robusta.json(f"train -m method=glob(*) {small} {quick} jobs=1")["runs"]
    assert [run["method"] for run in runs] == groups()["method"]


def test_slurm_is_hydras_launcher_with_the_resources_asked_for(robusta):
    shown = robusta("train launcher=slurm partition=batch cpus=4 minutes=30 --cfg hydra")
    for line in ("SlurmLauncher", "partition: batch", "cpus_per_task: 4", "timeout_min: 30"):
        assert line in shown
    assert launcher_overrides(Launch(jobs=1)) == ["hydra.launcher.n_jobs=1"]


@pytest.mark.slow
@needs_signals
def test_a_killed_worker_is_a_failure_and_no_traceback(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=":")
    *_, dead = map_of(Launch(jobs=2))(report, ["a", "die"])
    assert isinstance(dead, Failure) and "killed" in dead.reason


@pytest.mark.slow
@needs_signals
def test_a_job_out_of_time_is_requeued_and_goes_on_from_its_checkpoint(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]), prepend=":")
    run = map_of(Launch(launcher="submitit_local", minutes=5))
    assert list(run(counted_to_three, ["counting"])) == [{"count": 3}]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("choice(a, b)", ["a", "b"]),
        ("8/255,1e-1", ["8/255", "1e-1"]),
        ("[4,7],[3,8]", ["[4,7]", "[3,8]"]),
        ("a b.yaml,données (1).yaml,bob's.yaml", ["a b.yaml", "données (1).yaml", "bob's.yaml"]),
        (
            "C:\\x\\a.yaml,${x}=1.yaml,[old] 007.yaml",
            ["C:\\x\\a.yaml", "${x}=1.yaml", "[old] 007.yaml"],
        ),
        ("'a,b.yaml',c.yaml", ["a,b.yaml", "c.yaml"]),
        ("here, with a comma.yaml", ["here, with a comma.yaml"]),
    ],
)
def test_values_and_odd_file_names_come_through_as_typed(value, expected):
    Path("here, with a comma.yaml").touch()
    assert choices(value) == expected


def test_a_sweep_past_the_limit_is_refused_at_once(robusta):
    assert "10,000 runs" in robusta.error("train -m seed=range(0,1000000000000)")
    assert "interval" in robusta.error("train -m eps=interval(0,1)").lower()
