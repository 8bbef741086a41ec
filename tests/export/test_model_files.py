"""Stock LightGBM serves model.txt, and ONNX Runtime model.onnx, as `predict` serves the export."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from recipes import check_lightgbm, check_onnx, in_idiom

from robusta_cli import load_export
from robusta_cli.export.export import Calibration, Export
from robusta_cli.export.network import SavedNetwork
from robusta_cli.tables.encoding import Encoding
from robusta_cli.tables.prepare import prepare
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.trees.forest import Forest

LEVELS = {
    "town": ["Köln", 'say "hi"', "a=b", "7"],
    "shop": [f"s{number}" for number in range(70)],
    "flag": [0, 1],
    "sign": [-1, 0, 1],
    "zip": [0, 31, 32, 90210],
    "v9": [-2.5, 0.1, 0.5, 40, 10**12],  # named as the graph's own values are
    "truth": [False, True],
}
TARGET = TableOptions(target="y")
UNSEEN = {"town": "Bonn", "shop": "new", "flag": 2, "sign": -999, "zip": 41, "v9": 0.3}


def write_rows(path, count, seed, classes, unseen=()):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {name: rng.choice(np.array(levels, object), count) for name, levels in LEVELS.items()}
    )
    frame['an "odd": [name]=$'] = rng.normal(size=count).round(1)
    frame["label"] = rng.integers(50, size=count) + 17e11  # float32 would not tell these apart
    frame = frame.mask(rng.random(frame.shape) < 0.1)
    for row, name in enumerate(unseen):
        frame.loc[row::15, name] = UNSEEN[name]
    frame.assign(y=np.arange(count) % classes).to_csv(path, index=False)


def random_forest(table, rng, trees=30):
    """Return trees up to four deep, with any sets, and cuts at the table's own values."""
    classes = len(table.labels)
    nodes = []

    def grow(depth):
        index = len(nodes)
        nodes.append(None)
        if depth == 0 or rng.random() < 0.1:
            value = rng.normal(size=classes) * (rng.random(classes) < 0.7) / 3
            nodes[index] = (-1, 0.0, -1, False, 0, 0, value)
            return index
        feature = rng.integers(len(table.schema.features))
        cut = np.nan_to_num(rng.choice(table.values[:, feature]), nan=np.inf)
        level_set = rng.integers(50) if table.schema.is_category[feature] else -1
        children = [grow(depth - 1), grow(depth - 1)]
        nodes[index] = (feature, cut, level_set, rng.random() < 0.5, *children, np.zeros(classes))
        return index

    roots = np.array([grow(4) for _ in range(trees)])
    sets = rng.random((50, 70)) < rng.random((50, 1))
    forest = Forest(roots, *map(np.array, zip(*nodes, strict=True)), rng.normal(size=classes), sets)
    return replace(forest.counted(table.values), gain=rng.random(len(nodes)))


def written(structure_of, classes=2, seed=0, positive=None):
    """Write an export to run/, and rows with blanks and unseen levels to new.csv."""
    write_rows("train.csv", 600, seed, classes)
    write_rows("new.csv", 600, seed + 1, classes, UNSEEN)
    prepared = prepare("train.csv", TableOptions(target="y", categorical="sign,zip,v9"))
    table = prepared.table
    structure = structure_of(table, np.random.default_rng(seed))
    calibration = Calibration(0.8, [0.4, -0.7, 0.1][:classes])
    reading = prepared.reading
    export = Export(table.schema, structure, table.labels, reading, {}, positive, calibration)
    export.checked(table).write(Path("run"))
    return load_export("run")


@pytest.mark.slow
@pytest.mark.parametrize("classes", [2, 3])
def test_any_trees_give_the_exports_probabilities_and_decisions(classes):
    export = written(random_forest, classes, seed=classes)
    served = check_lightgbm(export, "new.csv")
    frame = pd.read_csv("new.csv").convert_dtypes()
    assert np.array_equal(in_idiom(frame[export.names]), served.probabilities)
    model = served.model
    assert model.feature_importance().all() and len(export.names) == 9
    assert model.dump_model()["feature_names"][7] == "an__odd_:_[name]=$"
    text = Path("run/model.txt").read_text()  # lleaves needs the sizes, and refuses a cut at 0.0
    assert "\ntree_sizes=" in text and not re.search(r"\nthreshold=(.* )?-?0\.0\s", text)
    labels = check_onnx(export, pd.read_csv("new.csv"))
    assert (labels != export.predict_proba("new.csv").argmax(1).astype(str)).any()


def test_trees_without_a_split_are_written():
    def lone_leaf(table, rng):
        node = np.array([-1])
        value = np.array([[0.0, 1.5]])
        no_sets = np.zeros((0, 1), bool)
        return Forest(
            node + 1, node, node * 0.0, node, node > 0, node, node, value, value[0], no_sets
        )

    export = written(lone_leaf)
    check_lightgbm(export, "new.csv")
    check_onnx(export, pd.read_csv("new.csv"))


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["MOST_SPLITS", "MOST_BYTES"])
def test_levels_that_take_too_much_room_as_numbers_become_categories(monkeypatch, limit):
    monkeypatch.setattr(f"robusta_cli.export.lightgbm_model.{limit}", 10)
    export = written(random_forest)
    served = check_lightgbm(export, "new.csv")
    assert Path("run/model.txt").stat().st_size < 50_000
    frame = pd.read_csv("new.csv").astype({"truth": float})[export.names]
    with pytest.raises(ValueError, match="categorical_feature do not match"):
        in_idiom(frame)
    frame = frame.astype(dict.fromkeys(["sign", "zip", "v9"], "category"))
    assert np.array_equal(in_idiom(frame), served.probabilities)


@pytest.mark.parametrize(("classes", "positive"), [(2, None), (2, "0"), (3, "0")])
def test_contributions_add_up_to_the_raw_score(classes, positive):
    """Some leaves of these trees have no training row, and some are written many times."""
    export = written(partial(random_forest, trees=4), classes, positive=positive)
    assert not export.structure.count.all()
    served = check_lightgbm(export, "new.csv")
    raw = served.model.predict(served.rows, raw_score=True).reshape(600, -1)
    shares = served.model.predict(served.rows, pred_contrib=True).reshape(600, -1, 10)
    assert shares.sum(2) == pytest.approx(raw)
    assert export.contributions(export.read("new.csv")).sum(2) == pytest.approx(raw)


def test_contributions_and_importance_are_those_of_the_training_rows():
    """A sum of stumps gives each column its own stumps' part, less their mean in training."""

    def stumps(table, rng):
        feature = np.array([0, -1, -1, 8, -1, -1])
        value = np.outer([0, 1, -2, 0, 0.5, 3], [0, 1])
        level_set = np.where(feature == 0, 0, -1)
        node = np.arange(6)
        tests = (feature, np.full(6, 17e11 + 9), level_set, node < 0, node + 1, node + 2)
        forest = Forest(node[::3], *tests, value, np.zeros(2), np.array([[True, False] * 2]))
        return replace(forest.counted(table.values), gain=np.array([7.0, 0, 0, 2, 0, 0]))

    export = written(stumps)
    values = export.read("train.csv")
    parts = np.zeros(values.shape)
    parts[:, 0] = 0.8 * np.where(values[:, 0] % 2 == 0, 1, -2)
    parts[:, 8] = 0.8 * np.where(values[:, 8] <= 17e11 + 9, 0.5, 3)
    served = check_lightgbm(export, "train.csv")
    shares = served.model.predict(served.rows, pred_contrib=True)
    assert shares[:, :-1] == pytest.approx(parts - parts.mean(0))
    assert export.contributions(values)[:, 0] == pytest.approx(shares)
    assert served.model.feature_importance("gain")[[0, 8]].tolist() == [7, 2]


def test_a_model_txt_that_differs_is_withheld_with_a_note():
    """LightGBM reads all these numbers as zero."""
    table = prepare(pd.DataFrame({"a": np.arange(60) * 1e-40, "y": [0, 1] * 30}), TARGET).table
    node = np.arange(3)
    tests = (
        np.array([0, -1, -1]),
        np.full(3, 29.5e-40),
        node * 0 - 1,
        node < 0,
        node + 1,
        node + 2,
    )
    forest = Forest(node[:1], *tests, np.eye(3)[:, 1:], np.zeros(2), np.zeros((0, 1), bool))
    export = Export(table.schema, forest, table.labels, {"missing": []}, {}).checked(table)
    export.write(Path("run"))
    assert [path.name for path in Path("run").glob("model.*")] == ["model.onnx"]
    assert "no model.txt" in export.notes()[0] and " 30 of" in export.notes()[0]


def test_a_network_with_no_steps_left_is_its_bias():
    def no_steps(table, rng):
        steps = {"column": np.zeros(0, int), "threshold": np.zeros(0)}
        layer = {"weight": np.zeros((2, 0), np.float32), "bias": np.float32([0, 1])}
        form = {"kind": "network", "steps": steps, "layers": [layer]}
        return SavedNetwork(Encoding(table.schema), form)

    assert set(check_onnx(written(no_steps), pd.read_csv("new.csv"))) == {"1"}


@pytest.mark.slow
def test_missing_codes_and_infinities_are_blanks():
    export = written(random_forest)
    export = replace(export, reading=export.reading | {"missing": ["-999"]})
    export.write(Path("run"))
    frame = pd.read_csv("new.csv")
    frame["label"] = np.resize([-999, np.inf, -np.inf, np.nan], len(frame))
    check_onnx(export, frame)
    check_lightgbm(export, frame)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "classes"),
    [
        ("adversarial", 3),
        ("certified", 2),
        ("additive", 3),
        ("boosting", 2),
        ("boosting", 3),
        ("robust_trees", 2),
        ("robust_trees", 3),
    ],
)
def test_trained_models_agree(model, classes):
    from robusta_cli import RobustaClassifier

    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=150)
    X = pd.DataFrame(
        {
            "label": rng.normal(y).round(1) / 1000 + 1e6,  # float32 would not tell these apart
            "v5": rng.poisson(1 + 3 * y).astype(float),
            "kind é": np.array(["Web", "shop", "7"], object)[(y + (rng.random(150) < 0.3)) % 3],
            "flag": rng.random(150) < 0.2 + 0.3 * y,
        }
    )
    options = {"method": "all", "evidence": False, "training": {"steps": 40}, "eps": 0.01}
    fitted = RobustaClassifier(threat="linf", model=model, positive=1, fpr=0.2, **options)
    export = fitted.fit(X, y).export_
    export.write(Path("run"))
    if model in ("boosting", "robust_trees"):
        X.mask(rng.random(X.shape) < 0.1).to_csv("new.csv", index=False)
        check_lightgbm(export, "new.csv")
    X = X.astype({"flag": str})
    X.loc[:5, "label"] = [np.nan, np.inf, 1e200, -1e200, 0, 1e6]
    X.loc[4:8, "kind é"] = ["", "unseen", "WEB", "7.0", "nan"]
    X.loc[7:9, "flag"] = ["1", "0.0", ""]
    assert len(set(check_onnx(export, X))) == classes


@pytest.mark.slow
def test_an_audit_reads_model_txt_as_the_export(robusta):
    export = written(random_forest)
    pd.read_csv("train.csv").astype({"truth": float}).to_csv("coded.csv", index=False)
    audited = robusta.json("audit run/model.txt coded.csv target=y threat=linf eps=0")
    right = export.predict("train.csv") == pd.read_csv("train.csv")["y"].astype(str)
    assert audited["clean"]["mean"] == pytest.approx(100 * right.mean(), abs=1e-3)
    assert audited["certified"]["mean"] == audited["white_box"]["mean"]
