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

RELEASES = ("eab3fca", "82070c8")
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


def run_in(release, program, *arguments):
    git = ["git", "-C", FORMAT_1.parents[1], "archive", release, "robusta_cli", "configs"]
    archive = subprocess.run(git, capture_output=True, check=False)
    if archive.returncode:
        pytest.skip("this copy lacks the release's history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall("release", filter="data")
    environment = os.environ | {"PYTHONPATH": str(Path("release").resolve())}
    subprocess.run([sys.executable, "-c", program, *arguments], env=environment, check=True)


@pytest.mark.parametrize("release", RELEASES)
def test_what_a_user_pickled_with_a_release_still_works(release):
    run_in(release, PICKLING, FORMAT_1)
    pipeline, X, y, scores, export, table, labels = pickle.loads(Path("stored.pickle").read_bytes())
    assert pipeline.decision_function(X) == pytest.approx(scores)
    assert "RobustaPlusSelector" in repr(pipeline) and pipeline[4].trade_off_
    assert clone(pipeline).fit(X, y).predict(X).shape == y.shape
    assert export.predict(table).tolist() == labels.tolist()


CLASSIFYING = """
import inspect, pickle
import numpy as np, pandas as pd
import robusta_cli
from robusta_cli import *

assert "release" in robusta_cli.__file__
X = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)).round(2)).add_prefix("x")
y = X.x0 + X.x1 > 0
threat = ThreatSpec(columns={"x0": {"cost": 2}}, ball={"radius": 1}, relations=["x0 <= x2 + 9"])
model = RobustaClassifier(2, threat, "additive", True, method="lasso", training={"steps": 20})
model.fit(X, y).save("then")
names = [name for name in robusta_cli.__all__ if name != "RobustaError"]
interface = {name: list(inspect.signature(globals()[name]).parameters) for name in names}
summary = audit(model, X[:9], y[:9], eps=0.1).summary()
open("stored.pickle", "wb").write(pickle.dumps((model, X, y, model.predict(X), interface, summary)))
"""


def test_a_classifier_of_the_second_release_predicts_reports_and_is_audited():
    run_in(RELEASES[1], CLASSIFYING)
    model, X, y, labels, interface, summary = pickle.loads(Path("stored.pickle").read_bytes())
    assert model.predict(X).tolist() == labels.tolist()
    for name, parameters in interface.items():
        assert {*parameters} <= {*inspect.signature(getattr(robusta_cli, name)).parameters}
    now = robusta_cli.audit("then", X[:9], y[:9], eps=0.1).summary()
    assert summary.keys() <= now.keys() and now["certified"] == summary["certified"]

    pickle.loads(pickle.dumps(model)).save("now")
    clone(model).fit(X, y).save("again")
    then, now, again = (
        json.loads(Path(each, "findings.json").read_text()) for each in ("then", "now", "again")
    )
    assert then.keys() <= again.keys()
    for key in ("chosen", "columns", "detection", "evasion_count", "undecided", "notes"):
        assert now[key] == then[key]
    assert Path("now/evasions.csv").read_text() == Path("then/evasions.csv").read_text()
    assert "The scorecard" in Path("now/report.html").read_text()
