"""The committed results: current, computed by this code, and quoted as they are."""

import csv
import json
import runpy
import shutil
from pathlib import Path

import pytest

from robusta_cli.cli.config import experiment_of
from robusta_cli.paper.jobs import Job, Runner
from robusta_cli.paper.records import finished, read_records
from robusta_cli.paper.workspace import Workspace
from robusta_cli.store.store import Store

ROOT = Path(__file__).parents[2]
RESULTS = ROOT / "results"


def numbers(name):
    with (RESULTS / "tables" / f"{name}.csv").open(encoding="utf-8") as stream:
        return [float(cell) for row in list(csv.reader(stream))[1:] for cell in row[1:]]


@pytest.mark.slow
def test_redrawing_from_the_records_gives_the_committed_tables(robusta):
    robusta("tables out=again", f"from={RESULTS}")
    committed, again = (
        {
            path.relative_to(root): path.suffix in (".png", ".pdf") or path.read_bytes()
            for pattern in ("*.md", "tables/*", "figures/*")
            for path in root.glob(pattern)
        }
        for root in (RESULTS, Path("again"))
    )
    assert again == committed


def test_the_manual_quotes_the_committed_tables():
    script = runpy.run_path(str(ROOT / "scripts" / "copy_results.py"))
    pages = [path.read_text("utf-8") for path in script["PAGES"]]
    assert any(map(script["QUOTE"].search, pages))
    assert list(map(script["up_to_date"], pages)) == pages, "Run scripts/copy_results.py."


@pytest.mark.slow
@pytest.mark.parametrize("dataset", ["spambase", "isolet", "mnist", "cifar10"])
def test_no_record_is_stale_or_failed(dataset):
    record = read_records(RESULTS)[dataset]
    runner = Runner(Workspace(Store()), experiment_of, map, {})
    assert record["overrides"] == {}
    assert [name for name, cell in record["cells"].items() if "failed" in cell] == []
    assert [name for name, cell in finished(record).items() if not runner.is_fresh(cell)] == []
    assert (RESULTS / "records" / f"{dataset}.json").stat().st_size < 1_000_000


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["select/stability/seed=0", "precomputed/robusta/pgd/8/255", "test/robusta_plus/pgd/8/255"],
)
def test_a_recorded_cell_is_what_the_code_computes(name):
    """To within what another processor's rounding does to a training."""
    recorded = read_records(RESULTS)["spambase"]["cells"][name]
    workspace = Workspace(Store(), "cpu")
    cell = Job(recorded["stage"], recorded["overrides"], recorded["features"])
    found = workspace.get(cell.build(workspace, experiment_of(cell.overrides))).value
    kinds = [k for k in ("clean", "precomputed", "white_box") if recorded["value"].get(k)]
    for kind in kinds:
        assert found[kind] == pytest.approx(recorded["value"][kind], abs=0.5)
    if not kinds:
        assert len(set(found["features"]) ^ set(recorded["value"]["features"])) <= 2


def test_tables_3_and_4_follow_from_1_and_2():
    pairs = list(zip(numbers("table01"), numbers("table02"), strict=True))
    assert numbers("table03") == pytest.approx([(c + a) / 2 for c, a in pairs], abs=0.011)
    for ratio, (clean, attacked) in zip(numbers("table04"), pairs, strict=True):
        assert clean / ratio == pytest.approx(attacked, abs=0.006, rel=0.006)


@pytest.mark.slow
def test_the_studies_records_stay_when_the_tables_come_out_otherwise(robusta, monkeypatch):
    monkeypatch.setattr("robusta_cli.paper.report.write_figures", lambda *_: None)
    shutil.copytree(RESULTS / "records", "results/records")
    path = Path("results/records/spambase.json")
    record = json.loads(path.read_bytes())
    record["cells"]["precomputed/lasso/pgd/8/255"]["key"] = "of another subset"
    path.write_text(json.dumps(record))
    robusta("tables datasets=spambase studies=[] reuse=true jobs=1")
    assert read_records(Path("results"))["spambase"]["cells"].keys() == record["cells"].keys()
    assert "Not run" not in Path("results/tables/verdicts.md").read_text("utf-8")


@pytest.mark.slow
def test_a_part_is_run_and_the_rest_is_kept_unless_it_is_stale(robusta, monkeypatch):
    """With `reuse`, the plan runs on the committed cells; only the one removed is computed."""
    monkeypatch.setattr("robusta_cli.paper.report.write_figures", lambda *_: None)
    shutil.copytree(RESULTS / "records", "results/records")
    path = Path("results/records/spambase.json")
    record = json.loads(path.read_bytes())
    removed = record["cells"].pop("grid/0.1")
    record["cells"]["select/steady/seed=0"]["key"] = "of older code"
    path.write_text(json.dumps(record))
    robusta("tables datasets=spambase baselines=lasso,concrete studies=training reuse=true jobs=1")
    assert [p.name for p in Path("store/entries").glob("*/*")] == [removed["key"]]
    after = read_records(Path("results"))
    expected = {*record["cells"], "grid/0.1"} - {"select/steady/seed=0"}
    assert after["spambase"]["cells"].keys() == expected
    assert after["mnist"] == read_records(RESULTS)["mnist"]
    header, *rows = Path("results/tables/table01.csv").read_text("utf-8").splitlines()
    assert header == "Data set (ε),LASSO,Concrete,Robusta,Robusta+ (ours)" and len(rows) == 6
