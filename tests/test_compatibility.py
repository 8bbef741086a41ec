"""What was released keeps working. Never regenerate `format1/`."""

import inspect
import io
import json
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from sklearn.base import clone

import robusta_cli
from robusta_cli.cli.config import groups, known_keys
from robusta_cli.store.store import Store

RELEASE = "eab3fca"
FORMAT_1 = Path(__file__).parent / "format1"
RELEASED = json.loads((FORMAT_1 / "interface.json").read_text())


@pytest.mark.parametrize(("name", "parameters"), RELEASED["api"].items())
def test_public_names_and_their_arguments(name, parameters):
    assert name in robusta_cli.__all__
    if parameters:
        assert (
            list(inspect.signature(getattr(robusta_cli, name)).parameters)[: len(parameters)]
            == parameters
        )


def test_config_keys_and_choices():
    assert set(RELEASED["keys"]) <= set(known_keys({}))
    assert all(
        set(choices) <= set(groups()[group]) for group, choices in RELEASED["groups"].items()
    )


@pytest.mark.parametrize("line", RELEASED["json"])
def test_the_verbs_json_keys(robusta, line):
    shutil.copytree(FORMAT_1, ".", dirs_exist_ok=True)
    assert set(RELEASED["json"][line]) <= robusta.json(line).keys()


def test_a_format_1_store_opens_whole(robusta):
    shutil.copytree(FORMAT_1 / "store", "store")
    store = Store()
    entries = {folder.parent.name: store.read(folder) for folder in store.folders()}
    assert robusta.json("cache stage=selection")["entries"][0]["what"] == "lasso spambase"
    assert entries["selection"].value["names"] == RELEASED["selected"]
    assert entries["networks"].value["networks"][0]["layers"][0]["weight"].shape == (8, 2)
    assert len(entries["evaluation"].value["white_box"]) == 3
    run = entries["selection"].manifest["key"]
    assert (
        robusta.json(f"evaluate run={run} reference=false")["features"]
        == entries["selection"].value["features"]
    )


def test_a_format_1_export_predicts_as_it_did(robusta):
    found = robusta.json("predict", FORMAT_1 / "export", FORMAT_1 / "table.csv")
    assert found["predictions"] == RELEASED["predicted"]["predictions"]
    assert found["scores"] == pytest.approx(RELEASED["predicted"]["scores"], abs=2e-4)


def test_a_format_1_record_is_drawn(robusta):
    robusta("tables out=drawn", f"from={FORMAT_1}")
    assert Path("drawn/tables/table09.csv").read_text().splitlines()[1] == RELEASED["table09"]


PICKLING = """
import pickle, sys
import numpy as np, pandas as pd
from sklearn.pipeline import make_pipeline
import robusta_cli
from robusta_cli import *

assert "release" in robusta_cli.__file__
X = pd.DataFrame(np.random.default_rng(0).normal(size=(90, 7))).add_prefix("x")
y = X.x0 + X.x1 > 0
pipeline = make_pipeline(
    LassoSelector(6),
    StabilitySelector(5, n_samples=4),
    ConcreteSelector(4, supervised=True, n_steps=20),
    RobustaSelector(k=3, n_steps=8, search={"c": 1, "score_rows": 20}),
    RobustaPlusSelector(2, threat=ThreatSpec(others=0.1), plus={"pruning": []}),
    FDropClassifier(0),
).fit(X, y)
export, table = load_export(sys.argv[1] + "/export"), pd.read_csv(sys.argv[1] + "/table.csv")
stored = (pipeline, X, y, pipeline.decision_function(X), export, table, export.predict(table))
open("stored.pickle", "wb").write(pickle.dumps(stored))
"""


def test_what_a_user_pickled_with_the_release_still_works():
    git = ["git", "-C", FORMAT_1.parents[1], "archive", RELEASE, "robusta_cli"]
    archive = subprocess.run(git, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip("this copy lacks the release's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall("release", filter="data")
    release = os.environ | {"PYTHONPATH": str(Path("release").resolve())}
    subprocess.run([sys.executable, "-c", PICKLING, FORMAT_1], env=release, check=True)

    pipeline, X, y, scores, export, table, labels = pickle.loads(Path("stored.pickle").read_bytes())
    assert pipeline.decision_function(X) == pytest.approx(scores)
    assert "RobustaPlusSelector" in repr(pipeline) and pipeline[4].trade_off_
    assert clone(pipeline).fit(X, y).predict(X).shape == y.shape
    assert export.predict(table).tolist() == labels.tolist()
