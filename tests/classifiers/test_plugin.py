"""A new classifier is one file, and needs no change to the package."""

import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROBUST, planted
from sklearn.neighbors import NearestCentroid

from robusta_cli import RobustaError, load_export
from robusta_cli.paper.data import load_dataset


@pytest.fixture(autouse=True)
def plugin(monkeypatch):
    shutil.copy(Path(__file__).with_name("centroids.py"), ".")
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    sys.modules.pop("centroids", None)


@pytest.mark.filterwarnings("ignore:self.within_class_std_dev_")
@pytest.mark.slow
def test_through_evaluate(robusta):
    features = [10, 21, 26, 36, 42, 61]
    line = f"evaluate dataset=digits model=centroids features={features}"
    found = robusta.json(line.replace(", ", ","), "attack=strong")
    data = load_dataset("digits")
    peer = NearestCentroid().fit(data.train_x[:, features], data.train_y)
    expected = 100 * peer.score(data.test_x[:, features], data.test_y)
    assert found["clean"]["mean"] == pytest.approx(expected, abs=0.01)
    assert 0 < found["certified"]["mean"] == found["white_box"]["mean"] < found["clean"]["mean"]


@pytest.mark.slow
def test_through_select_and_its_export(robusta):
    x, y = planted(0, rows=400, noise=1)
    table = pd.DataFrame(x).add_prefix("x").assign(label=y)
    table.to_csv("table.csv", index=False)
    Path("threat.yaml").write_text("others: 0.25")
    found = robusta.json(
        "select table.csv target=label threat=threat.yaml model=centroids k=3 out=run",
        *("plus.steps=60", "plus.wrapper_size=3", "model.steps=20"),
    )
    assert {int(name[1:]) for name in found["names"]} <= ROBUST and found["model"] == "centroids"
    assert 70 < found["certified"]["mean"] == found["white_box"]["mean"]
    assert (load_export("run").predict(table).astype(int) == y).mean() > 0.85
    del sys.modules["centroids"]
    with pytest.raises(RobustaError, match="plug-in"):
        load_export("run").predict(table)
