"""The committed results, and the code that draws them."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from robusta_cli.cli.config import experiment_of
from robusta_cli.paper.cells import Cell
from robusta_cli.paper.plan import sizes_around
from robusta_cli.paper.records import read_records
from robusta_cli.paper.report.claims import verdict
from robusta_cli.paper.report.paper_tables import paper_tables
from robusta_cli.paper.report.results import Results
from robusta_cli.paper.workspace import Workspace
from robusta_cli.presentation.table import Figure, Table
from robusta_cli.store.store import Store

RESULTS = Path(__file__).parents[2] / "results"


def numbers(name):
    with (RESULTS / "tables" / f"{name}.csv").open() as stream:
        return [float(cell) for row in list(csv.reader(stream))[1:] for cell in row[1:]]


def test_redrawing_from_the_records_gives_the_committed_tables(robusta):
    robusta("tables out=again", f"from={RESULTS}")
    committed, again = (
        {
            p.relative_to(root): p.suffix == ".png" or p.read_text()
            for p in root.rglob("*.*")
            if p.suffix != ".json"
        }
        for root in (RESULTS, Path("again"))
    )
    assert again == committed


def test_no_record_is_stale_or_failed():
    workspace, records = Workspace(Store()), read_records(RESULTS)
    assert records.keys() == {"spambase", "isolet", "mnist", "cifar10"}
    for record in records.values():
        assert record["overrides"] == {}
        for name, cell in record["cells"].items():
            if "chosen" not in cell:
                planned = Cell(cell["stage"], cell["overrides"], cell["features"])
                assert (
                    planned.build(workspace, experiment_of(cell["overrides"])).key == cell["key"]
                ), name


def test_tables_3_and_4_follow_from_1_and_2():
    pairs = list(zip(numbers("table01"), numbers("table02"), strict=True))
    assert numbers("table03") == pytest.approx([(c + a) / 2 for c, a in pairs], abs=0.011)
    for ratio, (clean, attacked) in zip(numbers("table04"), pairs, strict=True):
        assert clean / ratio == pytest.approx(attacked, abs=0.006, rel=0.006)


def test_bold_needs_a_lead_of_three_points_and_a_failure_shows_its_reason():
    def test(clean, transfer):
        return {"value": {"clean": [clean], "transfer": [transfer], "rows": 9, "attacked_rows": 9}}

    cells = {"test/lasso/pgd/0.1": test(90, 40), "test/robusta/pgd/0.1": test(87.5, 43)}
    cells["select/robusta_plus/seed=0"] = {"failed": "out of memory"}
    record = {"dataset": "isolet", "eps": ["0.1"], "baselines": ["lasso"], "cells": cells}
    clean, attacked = (
        table.rows[0][1:] for table in paper_tables(Results.of({"isolet": record}))[:2]
    )
    assert clean[:2] == [Figure("90.00", False, 76.65), Figure("87.50", False, 81.99)]
    assert [figure.bold for figure in attacked] == [False, True, False]
    assert attacked[2].text == "failed: out of memory"


def test_names_stay_text():
    table = Table("t", "50% of $", ["char_freq_#", "=1+1"], [["<script>|{a}\\", "-3.5"]])
    assert r"char\_freq\_\# & =1+1" in table.latex() and r"50\% of \$" in table.latex()
    assert r"\textless{}script\textgreater{}\textbar{}\{a\}\textbackslash{}" in table.latex()
    assert table.csv() == "char_freq_#,'=1+1\n<script>|{a}\\,-3.5\n"
    assert r"\<script\>\|" in table.markdown()


def test_sizes_and_verdicts():
    assert sizes_around(71, 784) == [61, 66, 71, 76, 81]
    assert sizes_around(4, 54) == [4, 9, 14, 19, 24]
    assert sizes_around(53, 54) == [33, 38, 43, 48, 53]
    outcomes = ([True], [True, False], [False], [])
    assert list(map(verdict, outcomes)) == ["holds", "partly holds", "doesn't hold", "not run"]


def test_a_part_is_run_and_the_other_rows_and_columns_are_kept(robusta):
    """With `reuse`, the plan runs on the committed cells; only the one removed is computed."""
    shutil.copytree(RESULTS / "records", "results/records")
    path = Path("results/records/spambase.json")
    record = json.loads(path.read_text())
    removed = record["cells"].pop("grid/0.1")
    path.write_text(json.dumps(record))
    robusta("tables datasets=spambase baselines=lasso,concrete reuse=true jobs=1")
    assert [p.name for p in Path("store/entries").glob("*/*")] == [removed["key"]]
    after = read_records(Path("results"))
    assert after["spambase"]["cells"].keys() == {*record["cells"], "grid/0.1"}
    assert after["mnist"] == read_records(RESULTS)["mnist"]
    header, *rows = Path("results/tables/table01.csv").read_text().splitlines()
    assert header == "Data set (ε),LASSO,Concrete,Robusta,Robusta+ (ours)" and len(rows) == 6
