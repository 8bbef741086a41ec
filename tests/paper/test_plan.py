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
