import json
import pickle
import subprocess
import sys

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import xgboost
from brute_force import THREATS, small_table, stands
from skl2onnx import to_onnx
from sklearn import ensemble, linear_model, neighbors

from robusta_cli import audit
from robusta_cli.cli.main import main
from robusta_cli.export.export import Export
from robusta_cli.export.network import SavedNetwork
from robusta_cli.export.onnx_model import to_onnx as export_to_onnx
from robusta_cli.readers import any_model, library
from robusta_cli.tables.encoding import Encoding
from robusta_cli.tables.read.numbers import Notation
from robusta_cli.tables.schema import Schema

TRAIN, LABELS = small_table(400, 1)
X, Y = small_table(14, 2)
WORDS = np.array(["<i>ham", "phish", "spam"])
CLASSES = f"classes={','.join(WORDS)}"  # so few rows could not show their order


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X.assign(id=range(100, 114), label=WORDS[Y]).iloc[:, ::-1].to_csv("rows.csv", index=False)
    (tmp_path / "threat.yaml").write_text(json.dumps(THREATS["relations"]))
    return tmp_path


@pytest.fixture
def without_trial(monkeypatch):
    monkeypatch.setattr(any_model, "_try", lambda kind, path: None)


def run(capsys, *words):
    code = main(["audit", *words[:1], "rows.csv", "target=label", "format=json", *words[1:]])
    out, err = capsys.readouterr()
    return code, json.loads(out) if out else None, err


def saved(name):
    if name.endswith(".txt"):
        model = lightgbm.LGBMClassifier(n_estimators=4, min_data_per_group=5, verbose=-1)
        model.fit(TRAIN, LABELS).booster_.save_model(name)
    else:
        model = xgboost.XGBClassifier(n_estimators=4, max_depth=3, enable_categorical=True)
        model.fit(TRAIN, LABELS).save_model(name)
    return model


@pytest.mark.parametrize("name", ["model.json", "model.ubj"])
def test_xgboosts_files_equal_brute_force(folder, capsys, without_trial, name):
    expected = 100 * stands(saved(name).predict, X, Y, THREATS["relations"]).mean()
    code, found, _ = run(capsys, name, CLASSES, "threat=threat.yaml", f"fail_under={expected - 1}")
    assert found["white_box"]["mean"] == found["certified"]["mean"] == pytest.approx(expected, 1e-4)
    assert code == 0


@pytest.mark.slow
def test_the_command_writes_a_report_and_evasions_that_fool_the_model(
    folder, capsys, without_trial
):
    model = saved("model.txt")
    words = (CLASSES, "threat=threat.yaml", "out=out", "fail_under=99")
    code, found, err = run(capsys, "model.txt", *words)
    expected = 100 * stands(model.predict, X, Y, THREATS["relations"]).mean()
    assert (code, found["certified"]["mean"]) == (1, pytest.approx(expected, 1e-4))
    assert "is under 99" in err
    evasions = pd.read_csv("out/evasions.csv").astype({"colour": X.colour.dtype})
    assert (evasions.id == evasions.source_row + 100).all()
    assert len(evasions) == found["evasions"] > 0
    assert (WORDS[model.predict(evasions[X.columns])] != evasions.label).all()
    curve = [point["white_box"] for point in found["curve"]]
    assert curve == sorted(curve, reverse=True)
    best = found["columns"][0]
    frozen = THREATS["relations"] | {
        "columns": THREATS["relations"]["columns"] | {best["name"]: "frozen"}
    }
    gain = audit(model, X, Y, frozen).white_box - expected
    assert best["gain"] == pytest.approx(gain, abs=1e-3)
    page = (folder / "out/report.html").read_text("utf-8")
    assert "<i>ham" not in page
    assert "robusta select rows.csv target=label threat=threat.yaml out=robust" in page


@pytest.mark.parametrize(
    ("model", "classes", "read"),
    [
        (ensemble.RandomForestClassifier(3, max_depth=4, random_state=0), 2, True),
        (ensemble.RandomForestClassifier(3, max_depth=4, random_state=0), 3, True),
        (ensemble.GradientBoostingClassifier(n_estimators=9), 2, True),
        (linear_model.LogisticRegression(), 3, True),
        (neighbors.KNeighborsClassifier(3), 2, False),
    ],
)
def test_onnx_equals_brute_force(folder, without_trial, model, classes, read):
    table, labels = small_table(220, 3, blanks=False)
    x, y = table[list("abc")].to_numpy(np.float32), WORDS[labels.clip(3 - classes)]
    content = to_onnx(model.fit(x[20:], y[20:]), x[:1]).SerializeToString()
    (folder / "model.onnx").write_bytes(content)
    session, x, y = onnxruntime.InferenceSession(content), x[:20], y[:20]
    steps = np.mgrid[-1:2, -1:2, -1:2].reshape(3, -1).T.astype(np.float32)
    right = [session.run(None, {"X": np.maximum(x + step, 0)})[0] == y for step in steps]
    found = audit("model.onnx", x, y, {"others": 1})
    assert found.white_box == pytest.approx(100 * np.all(right, 0).mean())
    assert found.certified == found.white_box
    assert ("every allowed row is tried" in found.summary()["method"]) != read


def test_our_own_export_is_audited_as_predict_reads_it(folder, capsys, without_trial):
    schema = Schema.fit(TRAIN[["a", "colour"]])
    encoding = Encoding(schema)
    linear = linear_model.LogisticRegression().fit(encoding.inputs(schema.values(TRAIN)), LABELS)
    layers = [{"weight": np.ascontiguousarray(linear.coef_), "bias": linear.intercept_}]
    export = Export(
        schema,
        SavedNetwork(encoding, {"kind": "network", "layers": layers, "steps": None}),
        WORDS.tolist(),
        Notation().to_json(),
        {},
    )
    export.save(folder / "export")
    threat = THREATS["deletion"] | {"attackers": ["phish", "spam"]}
    (folder / "threat.yaml").write_text(json.dumps(threat))
    expected = stands(
        lambda rows: WORDS.searchsorted(export.predict(rows).astype(str)), X, Y, THREATS["deletion"]
    )
    found = run(capsys, "export", "threat=threat.yaml")[1]
    assert found["certified"]["mean"] == pytest.approx(100 * expected.mean(), 1e-4)
    evasions = audit(export, X, WORDS[Y], threat).evasions
    assert len(evasions) == found["evasions"] > 0
    assert (export.predict(evasions) != WORDS[Y[evasions.index]]).all()
    (folder / "model.onnx").write_bytes(export_to_onnx(export))
    black_box = run(capsys, "model.onnx", "threat=threat.yaml")[1]
    assert black_box["white_box"] == black_box["certified"] == found["white_box"]
    assert "every allowed row is tried" in black_box["method"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.txt", lambda data: data[: len(data) // 2], "cut short"),
        ("model.txt", lambda data: data.replace(b"num_leaves=", b"num_leaves=9999", 1), "damaged"),
        ("model.txt", lambda data: pickle.dumps(data), "robusta_cli.audit"),
        ("model.txt", lambda data: b'{"weights": [1]}', "not a model that audit reads"),
        ("model.txt", lambda data: b"", "not a model that audit reads"),
        ("model.txt", lambda data: data * 100, "the limit for a model"),
    ],
)
def test_a_bad_model_file_is_refused(folder, capsys, monkeypatch, name, damage, message):
    monkeypatch.setattr(library, "MOST_BYTES", 2**20)
    saved(name)
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    code, _, err = run(capsys, name)
    assert (code, message in err) == (2, True)


@pytest.mark.slow
def test_a_file_of_trees_is_read_without_torch_or_another_library(folder):
    saved("model.txt")
    program = """
import sys
from robusta_cli.readers.inputs import Asked, TableOptions, read_inputs
options = TableOptions(target="label")
asked = Asked(classes=["<i>ham", "phish", "spam"])
model, _, _ = read_inputs("model.txt", "rows.csv", None, None, None, asked, options)
print(type(model.structure).__name__, *sys.modules.keys() & {"torch", "xgboost", "onnx"})
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=False
    )
    assert done.stdout == "Forest\n", done.stderr
