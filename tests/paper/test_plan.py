"""The grids in configs/ plan exactly the jobs that the committed records hold."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from robusta_cli.paper.jobs import Runner
from robusta_cli.paper.plan import Study, TablesPlan, fill, sizes_around
from robusta_cli.paper.records import read_records
from robusta_cli.progress import SILENT
from robusta_cli.settings.base import defaults

RECORDS = read_records(Path(__file__).parents[2] / "results")


class Replay(Runner):
    """Answers each job with the recorded value of its name, and keeps what it was asked for."""

    def run(self, task, jobs):
        cells = RECORDS[self.overrides["dataset"]]["cells"]
        for name, job in jobs.items():
            assert job.paired == ("counts" in cells[name]["value"]), name
            self.jobs[name] = {
                "stage": job.stage,
                "overrides": self.overrides | job.overrides,
                "features": list(job.features),
                "value": cells[name]["value"],
            }
        return {name: cells[name]["value"] for name in jobs}


def planned(dataset, overrides):
    tables = TablesPlan.read(defaults("tables"))
    plan = tables.plans[dataset]
    names = [name for name in tables.studies if name not in plan.without]
    studies = {name: Study.read(defaults("studies")[name]) for name in names}
    runner = Replay(SimpleNamespace(progress=SILENT), None, map, {"dataset": dataset} | overrides)
    fill(runner, tables, plan, Study.read(defaults("paper")), studies)
    return runner.jobs


@pytest.mark.parametrize("dataset", RECORDS)
def test_the_grids_plan_the_recorded_jobs(dataset):
    def asked(job):
        return {key: job.get(key) for key in ("stage", "overrides", "features", "chosen", "study")}

    jobs = planned(dataset, {})
    cells = RECORDS[dataset]["cells"]
    assert jobs.keys() == cells.keys()
    for name, job in jobs.items():
        assert asked(job) == asked(cells[name]), name


def test_the_users_sample_replaces_the_plans():
    jobs = planned("mnist", {"protocol.attacked_rows": "50"})
    for name in ("test/lasso/pgd/0.2", "standard/all"):
        assert jobs[name]["overrides"]["protocol.attacked_rows"] == "50"


def test_sizes_stay_within_the_features():
    assert sizes_around(71, 784) == [66, 71, 76]
    assert sizes_around(4, 54) == [4, 9, 14]
    assert sizes_around(53, 54) == [43, 48, 53]


@pytest.mark.slow
def test_the_manuals_study_runs_with_no_code(robusta, monkeypatch):
    monkeypatch.setattr("robusta_cli.paper.report.write_figures", lambda *_: None)
    manual = (Path(__file__).parents[2] / "docs" / "reproduction.md").read_text("utf-8")
    Path("far.yaml").write_text(manual.split("```yaml\n")[1].split("```")[0])
    quick = "dqn.steps=9 plus.steps=9 plus.wrapper_size=0 protocol.epochs=2 protocol.trainings=1"
    robusta(f"tables datasets=spambase studies=far.yaml baselines=lasso seeds=0 jobs=1 {quick}")
    header, lasso, *_ = Path("results/tables/far.csv").read_text("utf-8").splitlines()
    assert header == "Data set,Method,0.05,0.1"
    near, far = map(float, lasso.split(",")[2:])
    assert near >= far
