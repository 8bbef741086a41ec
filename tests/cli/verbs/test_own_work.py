"""A researcher's own table and method, and runs that were stored under other settings."""

import csv
import sys
from pathlib import Path

import pytest
from helpers import planted

from robusta_cli.cli.config import experiment_of
from robusta_cli.cli.verbs.evaluate import judging
from robusta_cli.paper.runs import Run
from robusta_cli.settings.experiment import Experiment

QUICK = "protocol.epochs=4 protocol.hidden=16 protocol.trainings=2"


@pytest.fixture
def table():
    """Three columns that tell the class, two of noise, and a category."""
    x, y = planted(0, rows=300)
    with Path("my table.csv").open("w", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(["a", "b", "c", "noise", "hiss", "colour", "label"])
        for i, (row, label) in enumerate(zip(x.round(3), y, strict=True)):
            writer.writerow([*row[[0, 1, 2, 6, 7]], "rgb"[i % 3], ["ham", "spam"][label]])
    return "dataset=my table.csv"


@pytest.fixture
def method(monkeypatch, tmp_path):
    """Write a plug-in that returns the given features."""
    monkeypatch.syspath_prepend(tmp_path)
    name = f"method_of_{tmp_path.name}"

    def write(features):
        source = f"def select(problem, settings, context):\n    return {features}\n"
        Path(f"{name}.py").write_text(source)
        monkeypatch.delitem(sys.modules, name, raising=False)
        return name

    return write


@pytest.mark.slow
def test_a_table_is_trained_on_and_judged_until_it_is_edited(robusta, table):
    run = robusta.json(f"train target=label method=lasso k=3 {QUICK}", table)
    assert sorted(run["names"]) == ["a", "b", "c"]
    found = robusta.json("evaluate reference=true")
    assert (found["run"], found["rows"], found["all_features"]["count"]) == (run["run"], 60, 6)
    assert found["clean"]["mean"] > 70 and found["white_box"]["mean"] < found["clean"]["mean"]
    assert robusta.json("evaluate features=colour,0")["features"] == [5, 0]
    assert "Did you mean colour?" in robusta.error("evaluate features=color")
    Path("frozen.yaml").write_text("others: {frozen: true}")
    frozen = robusta.json("evaluate threat=frozen.yaml")
    assert frozen["precomputed"] == frozen["white_box"] == frozen["clean"]
    path = Path("my table.csv")
    path.write_text(path.read_text().replace("a,b,c,", "c,b,a,", 1))
    assert "names 0" in robusta.error(f"evaluate run={run['run']}")
    assert "target=" in robusta.error("train method=all", table)


def test_an_edited_plug_in_selects_again(robusta, method):
    line = f"method={method([3, 1])} k=3 {QUICK}"
    assert robusta.json(f"train {line}")["features"] == [3, 1]
    assert robusta.json(f"train {line}")["cached"]
    method([20, 22, 4])
    assert robusta.json(f"evaluate {line}")["features"] == [20, 22, 4]


@pytest.mark.slow
def test_a_table_and_a_plug_in_get_the_papers_tables(robusta, table, method):
    name = method([3, 4])
    quick = f"{QUICK} dqn.steps=20 search.c=1 plus.steps=20 plus.wrapper_size=1"
    line = f"tables target=label k=2 baselines={name} seeds=0 studies=seeds jobs=1 out=mine {quick}"
    robusta(line, table)
    header, row = csv.reader(Path("mine/tables/table01.csv").read_text().splitlines())
    assert header[1:3] == [name, "Robusta"] and row[0] == "my table.csv (0.25)"
    assert float(row[1]) < 65 < float(row[2])


def test_a_stored_run_is_judged_with_the_settings_that_it_was_made_with():
    released = experiment_of({"dataset": "isolet", "protocol.batch": "256"}).model_dump(mode="json")
    released["dataset"] = {"name": "isolet", "classes": [], "rows": None, "binary": False}
    judged = judging(Run("id", Experiment.read(released), [1]), {"attack": "attack=fgsm"})
    assert (judged.dataset.scale, judged.protocol.batch) == ("native", 256)
