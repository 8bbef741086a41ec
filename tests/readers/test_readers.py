"""What a model's own library does, in the cases where a reader could assume something else."""

import json
import tracemalloc
from itertools import product

import catboost
import lightgbm
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
import xgboost
from onnx import TensorProto, helper, numpy_helper
from scipy import sparse
from sklearn import ensemble, impute, linear_model, preprocessing, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from zoo import cat, lgbm, xgb

from robusta_cli import RobustaError, audit
from robusta_cli.readers import any_model, inputs
from robusta_cli.readers.inputs import Asked, read_inputs
from robusta_cli.tables.read.options import TableOptions

RNG = np.random.default_rng(0)
COUNTS = pd.DataFrame(RNG.integers(0, 6, (400, 3)), columns=["links", "words", "age"]).astype(float)
SPAM = ((COUNTS.links == 0) | (COUNTS.links + COUNTS.words + RNG.normal(0, 0.7, 400) > 7)) * 1
X, Y = COUNTS[:60], SPAM[:60]
BY_ONE = {"columns": {"links": 1, "words": 1}, "others": "frozen"}
FLIP = {"frozen": ["age"]}


@pytest.fixture(autouse=True)
def without_trial(monkeypatch):
    monkeypatch.setattr(any_model, "_try", lambda kind, path: None)


def truth(predict, X=X, y=Y):
    steps = product((-1, 0, 1), (-1, 0, 1), [0])
    moved = ((X + np.array(step)).clip(lower=0).astype(X.dtypes) for step in steps)
    return pytest.approx(100 * np.all([np.ravel(predict(rows)) == y for rows in moved], 0).mean())


def proved(found):
    assert found.certified == found.white_box, found.notes
    return found.certified


def channels(levels):
    table = pd.DataFrame({"channel": pd.Series(levels * 40, dtype=object), "age": 1.5})
    return table, pd.Series(np.arange(len(table)) % len(levels) == 0) * 1


def test_xgboost_takes_an_absent_entry_for_a_blank():
    model = xgb().fit(sparse.csr_matrix(COUNTS), SPAM)
    threat = {"columns": {"x0": 1, "x1": 1}, "others": "frozen"}
    expected = truth(lambda rows: model.predict(sparse.csr_matrix(rows)))
    assert proved(audit(model, sparse.csr_matrix(X), Y, threat)) == expected
    assert proved(audit(model, X.to_numpy(), Y, threat)) == truth(model.predict) != expected


@pytest.mark.parametrize("missing", [0, 3])
def test_an_xgboost_file_is_told_its_blank_or_asks_for_it(missing, robusta):
    model = xgboost.XGBClassifier(n_estimators=10, missing=missing).fit(COUNTS, SPAM)
    model.save_model("model.json")
    assert proved(audit("model.json", X, Y, BY_ONE, missing=missing)) == truth(model.predict)
    if missing == 0:
        unsaid = audit("model.json", X[X.links > 0], Y[X.links > 0], BY_ONE)
        assert unsaid.certified is None and "say missing=0" in " ".join(unsaid.notes)
        X.assign(label=Y).to_csv("rows.csv", index=False)
        with open("threat.yaml", "w") as file:  # noqa: PTH123
            json.dump(BY_ONE, file)
        found = robusta.json("audit model.json rows.csv target=label threat=threat.yaml missing=0")
        assert round(found["certified"]["mean"], 3) == round(truth(model.predict).expected, 3)


def test_an_xgboost_file_that_met_no_blank_asks_for_none():
    model = xgboost.XGBClassifier(n_estimators=30).fit(COUNTS, SPAM)
    assert proved(audit(model.get_booster(), X, Y, BY_ONE)) == truth(model.predict)


@pytest.mark.parametrize(
    "model",
    [
        xgb(objective="binary:logitraw"),
        xgb(objective="binary:hinge"),
        lgbm(boosting_type="rf", subsample=0.7, subsample_freq=1),
        ensemble.GradientBoostingClassifier(n_estimators=4, loss="exponential"),
        make_pipeline(preprocessing.StandardScaler(), svm.LinearSVC()),
    ],
)
def test_the_decision_is_the_librarys_own(model):
    assert proved(audit(model.fit(COUNTS, SPAM), X, Y, BY_ONE)) == truth(model.predict)


@pytest.mark.parametrize(
    ("keys", "probability"),
    [
        ({"objective": "cross_entropy_lambda"}, lambda found: 1 - np.exp(-found)),
        ({"objective": "binary", "sigmoid": 2.5}, lambda found: found),
        ({"objective": "binary", "boosting": "rf", "feature_fraction": 0.7}, lambda found: found),
    ],
)
def test_a_threshold_goes_through_lightgbms_own_link(keys, probability):
    model = lightgbm.train(keys | {"verbose": -1}, lightgbm.Dataset(COUNTS, SPAM), 9)
    expected = truth(lambda rows: probability(model.predict(rows)) >= 0.3)
    assert proved(audit(model, X, Y, BY_ONE, threshold=0.3)) == expected


def test_a_scaler_computes_in_the_rows_own_type():
    rng = np.random.default_rng(1)
    table = pd.DataFrame(rng.integers(0, 60, (500, 3)), columns=X.columns).astype("float32")
    y = (table.links + table.words - table.age + rng.normal(0, 10, 500) > 30) * 1
    model = make_pipeline(
        preprocessing.StandardScaler(), ensemble.RandomForestClassifier(15, random_state=0)
    )
    model.fit(table[:300], y[:300])
    found = audit(model, table[300:], y[300:], BY_ONE)
    assert proved(found) == truth(model.predict, table[300:], y[300:])
    assert (found.evasions.dtypes == "float32").all()


def test_a_pipeline_that_overflows_when_probed_is_still_attacked():
    steps = preprocessing.StandardScaler(), preprocessing.MinMaxScaler(), lgbm()
    table = COUNTS.assign(age=(COUNTS.age + SPAM) * 1e-12).astype("float32")
    model = make_pipeline(*steps).fit(table, SPAM)
    found = audit(model, table[:60], Y, BY_ONE)
    assert found.white_box == truth(model.predict, table[:60])
    assert "Reading it failed" in found.model.unread


def test_a_flip_reaches_none_if_the_encoder_knows_it():
    table, y = channels([None, "web", "shop"])
    encoder = make_column_transformer((preprocessing.OneHotEncoder(handle_unknown="ignore"), [0]))
    model = make_pipeline(encoder, linear_model.LogisticRegression()).fit(table, y)
    found = audit(model, table[y == 0], y[y == 0], FLIP)
    assert proved(found) == 0 and set(found.evasions.channel) == {None}


def test_a_flip_reaches_a_level_that_only_the_last_step_knows():
    table, y = channels(["phone", "web", "shop"])
    keep = make_column_transformer(("passthrough", ["age", "channel"])).set_output(
        transform="pandas"
    )
    model = make_pipeline(keep, lgbm()).fit(table.astype({"channel": "category"}), y)
    found = audit(model, table[y == 0].astype({"channel": "category"}), y[y == 0], FLIP)
    assert proved(found) == 0 and set(found.evasions.channel) == {"phone"}


@pytest.mark.parametrize(
    ("levels", "dtype"), [(["café", "münchen", "web", "店"], str), ([443, 80, 22], "int32")]
)
def test_xgboosts_odd_levels(levels, dtype):
    table, y = channels(levels)
    table = table.astype({"channel": dtype}).astype({"channel": "category"})
    model = xgb(enable_categorical=True).fit(table, y)
    found = audit(model, table[y == 0], y[y == 0], {"frozen": ["age"], "attackers": [0]})
    assert (found.clean, proved(found)) == (100, 0)


def test_levels_that_look_like_one_number_stay_apart_in_a_file(robusta):
    table, y = channels(["1.10", "1.1", "1.2"])
    table["flag"] = np.arange(len(table)) % 2
    data = lightgbm.Dataset(table.astype({"channel": "category"}), y, categorical_feature=[0, 2])
    lightgbm.train({"objective": "binary", "verbose": -1}, data, 30).save_model("model.txt")
    table.assign(label=y).to_csv("rows.csv", index=False)
    found = robusta.json("audit model.txt rows.csv target=label eps=0 out=run")
    assert (found["clean"]["mean"], found["certified"]["mean"]) == (100, 0)
    evasions = pd.read_csv("run/evasions.csv", dtype=str)
    assert set(evasions.channel[evasions.label == "0"]) == {"1.10"}


def test_a_lightgbm_file_of_another_version(robusta, tmp_path):
    """It warns of a parameter, and knows a category only by its codes."""
    model = lgbm().fit(COUNTS, SPAM, categorical_feature=["links"])
    text = model.booster_.model_to_string().partition("\npandas_categorical")[0]
    text = text.replace("[boosting: gbdt]", "[boosting: gbdt]\n[sparse_threshold: 0.8]")
    (tmp_path / "model.txt").write_text(text)
    X.assign(label=Y).to_csv("rows.csv", index=False)
    found = robusta.json("audit model.txt rows.csv target=label eps=0 categorical=links")
    right = [model.predict(X.assign(links=level)) == Y for level in range(7)]
    assert found["certified"]["mean"] == pytest.approx(100 * np.all(right, 0).mean(), 1e-4)
    X.assign(label=Y, links="many").to_csv("rows.csv", index=False)
    assert "only as the codes" in robusta.error("audit model.txt rows.csv target=label")


@pytest.mark.parametrize("first", [0, 1])
def test_libsvm_rows_meet_the_columns_that_the_model_counted(first, robusta):
    """XGBoost reads such a file from index 0, and scikit-learn's loader from its lowest."""
    rows = sparse.csr_matrix(np.c_[np.zeros((len(COUNTS), 1 - first)), COUNTS])
    model = xgb().fit(rows, SPAM)
    model.save_model("model.json")
    dump_svmlight_file(COUNTS, SPAM, "rows.libsvm", zero_based=False)
    line = "audit model.json rows.libsvm target=label eps=0"
    assert robusta.json(line)["certified"]["mean"] == pytest.approx(100 * model.score(rows, SPAM))
    dump_svmlight_file(COUNTS.assign(age=0), SPAM, "rows.libsvm", zero_based=False)
    assert "first_index=0 or 1" in robusta.error(line)
    assert robusta.json(line, f"first_index={first}")["clean"]["mean"] > 85


class Cautious(GridSearchCV):
    def predict(self, X):
        return (self.predict_proba(X)[:, 1] > 0.1).astype(int)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (Cautious(linear_model.LogisticRegression(), {"C": [1]}, cv=2), "Cautious decides"),
        (CalibratedClassifierCV(linear_model.RidgeClassifier(), cv=2), "ensemble=False"),
        (
            make_pipeline(preprocessing.Normalizer(), linear_model.LogisticRegression()),
            "Normalizer",
        ),
    ],
)
def test_what_we_do_not_know_is_attacked_through_its_own_predict(model, reason):
    found = audit(model.fit(COUNTS, SPAM), X, Y, BY_ONE)
    assert found.white_box == truth(model.predict)
    assert reason in found.model.unread


@pytest.mark.parametrize("name", ["model.cbm", "model.json"])
def test_catboosts_files_keep_their_own_threshold(name):
    model = catboost.CatBoostClassifier(8, 0.7, 3, verbose=0, allow_writing_files=False)
    model.fit(COUNTS, SPAM).set_probability_threshold(0.2)
    model.save_model(name, format=name.partition(".")[2])
    loaded = catboost.CatBoostClassifier().load_model(name, name.partition(".")[2])
    for found in (audit(name, X, Y, BY_ONE), audit(loaded, X, Y, BY_ONE)):
        assert (proved(found), found.threshold) == (truth(model.predict), 0.2)


def test_a_level_that_catboost_knows_only_by_its_hash_withdraws_the_proof():
    table, y = channels(["phone", "web", "shop"])
    table = table.rename(columns={"channel": "colour"}).assign(age=np.arange(120) % 7)
    model, rows = cat(one_hot_max_size=5).fit(table, y), table[y == 0]
    found = audit(model, rows, y[y == 0], FLIP)
    assert found.certified is None and "only the model knows" in " ".join(found.notes)
    assert proved(audit(model, rows, y[y == 0], FLIP, train=table)) == 0
    statistics = audit(cat(one_hot_max_size=1).fit(table, y), table[:6], y[:6], FLIP)
    assert statistics.white_box == 0 and "target statistics" in statistics.model.unread


def saved_graph(path, nodes, rows, outputs, **weights):
    graph = helper.make_graph(
        nodes,
        "model",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [rows, 3])],
        [helper.make_tensor_value_info("p", TensorProto.FLOAT, [rows, outputs])],
        [numpy_helper.from_array(np.float32(value), name) for name, value in weights.items()],
    )
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("ai.onnx.ml", 5)]
    path.write_bytes(
        helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()
    )
    session = onnxruntime.InferenceSession(path)
    return lambda table: np.vstack(
        [session.run(None, {"x": row[None]})[0] for row in np.float32(table)]
    )


@pytest.mark.parametrize("rows", ["N", 1])
def test_an_onnx_network_of_one_output(rows, tmp_path):
    rng, node = np.random.default_rng(3), helper.make_node
    nodes = [
        node("Sub", ["x", "mean"], ["c"]),
        node("Gemm", ["c", "w", "b"], ["h"], transB=1),
        node("Relu", ["h"], ["r"]),
        node("MatMul", ["r", "v"], ["z"]),
        node("Sigmoid", ["z"], ["p"]),
    ]
    shapes = {"w": (6, 3), "b": 6, "v": (6, 1)}
    weights = {name: rng.normal(size=shape) for name, shape in shapes.items()}
    run = saved_graph(tmp_path / "model.onnx", nodes, rows, 1, mean=np.full(3, 2.5), **weights)
    y = np.ravel(run(X) >= 0.3) * 1
    expected = truth(lambda table: run(table) >= 0.3, X, y)
    assert 0 < proved(audit("model.onnx", X, y, BY_ONE, threshold=0.3)) == expected != 100


def test_an_onnx_model_may_lack_a_batch_axis_and_keep_its_weights_beside_it(tmp_path):
    nodes = [helper.make_node("MatMul", ["x", "w"], ["z"]), helper.make_node("Sigmoid", "z", "p")]
    run = saved_graph(tmp_path / "model.onnx", nodes, "N", 1, w=[[1.0], [-0.7], [-0.4]])
    y = np.ravel(run(X) >= 0.3) * 1
    expected = truth(lambda table: run(table) >= 0.3, X, y)

    model = onnx.load("model.onnx")
    for value in (*model.graph.input, *model.graph.output):
        del value.type.tensor_type.shape.dim[0]
    onnx.save(model, "one.onnx", save_as_external_data=True, location="one.data", size_threshold=0)
    assert 0 < proved(audit("one.onnx", X, y, BY_ONE, threshold=0.3)) == expected != 100
    (tmp_path / "one.data").unlink()
    with pytest.raises(RobustaError, match="must lie beside it"):
        audit("one.onnx", X, y, BY_ONE, threshold=0.3)


def tensor(values, dtype=np.float32):
    return numpy_helper.from_array(np.array(values, dtype))


def test_onnx_trees_of_the_fifth_opset(tmp_path):
    trees = helper.make_node(
        "TreeEnsemble", ["x"], ["s"], domain="ai.onnx.ml", n_targets=1, tree_roots=[0, 2],
        nodes_modes=tensor([1, 2, 3], np.uint8), nodes_featureids=[0, 1, 1],
        nodes_splits=tensor([3, 4, 1]),
        nodes_truenodeids=[0, 1, 3], nodes_trueleafs=[1, 1, 1],
        nodes_falsenodeids=[1, 2, 4], nodes_falseleafs=[0, 1, 1],
        leaf_targetids=[0] * 5, leaf_weights=tensor([-2, 3, 0.5, 0.25, -1]),
    )  # fmt: skip
    nodes = [
        trees,
        helper.make_node("Add", ["s", "base"], ["z"]),
        helper.make_node("Sigmoid", ["z"], ["p"]),
    ]
    run = saved_graph(tmp_path / "model.onnx", nodes, "N", 1, base=[-0.1])
    assert proved(audit("model.onnx", X, Y, BY_ONE)) == truth(lambda table: run(table) > 0.5)


def test_onnx_trees_that_test_for_levels_and_track_blanks(tmp_path):
    trees = helper.make_node(
        "TreeEnsemble", ["x"], ["p"], domain="ai.onnx.ml", n_targets=3, tree_roots=[0, 2],
        nodes_modes=tensor([6, 3, 4], np.uint8), nodes_featureids=[0, 1, 0],
        nodes_splits=tensor([0, 2, 5]), membership_values=tensor([1, 4, np.nan]),
        nodes_missing_value_tracks_true=[0, 1, 1],
        nodes_truenodeids=[0, 1, 3], nodes_trueleafs=[1, 1, 1],
        nodes_falsenodeids=[1, 2, 4], nodes_falseleafs=[0, 1, 1],
        leaf_targetids=[0, 1, 2, 0, 2], leaf_weights=tensor([2, 3, 2.5, 4, -1]),
    )  # fmt: skip
    run = saved_graph(tmp_path / "model.onnx", [trees], "N", 3)
    rows = pd.DataFrame(product([*range(6), np.nan], [1, 2, 3, np.nan], [0.5]))
    y = run(rows).argmax(1)
    model, table, _ = read_inputs("model.onnx", rows, y, None, None, Asked(), TableOptions())
    assert table.schema.is_category.tolist() == [True, False, False]
    assert (model.structure.scores(table.values) == run(rows)).all()


def test_a_network_is_read_only_if_a_blank_stands_for_a_number():
    rows = COUNTS.assign(age=COUNTS.age.mask(COUNTS.words == 0))

    def read(**keys):
        imputer = impute.SimpleImputer(strategy="constant", fill_value=9, **keys)
        steps = imputer, preprocessing.StandardScaler(), linear_model.LogisticRegression()
        fitted = make_pipeline(*steps).fit(rows, SPAM)
        return read_inputs(fitted, rows, SPAM, None, None, Asked(), TableOptions())[0]

    assert read().structure.encoding.fill == pytest.approx(9)
    assert "as add_indicator does" in read(add_indicator=True).unread


def test_float32_makes_a_short_move_of_a_timestamp_a_long_one(tmp_path):
    """Unix seconds come in steps of 128 there, so 40 more are read as 128 more."""
    nodes = [
        helper.make_node("Sub", ["x", "start"], ["c"]),
        helper.make_node("Gemm", ["c", "w", "b"], ["p"]),
    ]
    start = float(np.float32(1.7e9))
    weights = {"start": [start, 0, 0], "w": [[0.01], [0], [0]], "b": [-1.1]}
    run = saved_graph(tmp_path / "model.onnx", nodes, "N", 1, **weights)
    rows = np.array([[start + 30, 0.5, 0.5], [start - 9000, 0.5, 0.5]])
    assert np.ravel(run(np.add(rows, [40, 0, 0])) > 0).tolist() == [True, False]
    found = audit("model.onnx", rows, [0, 0], {"columns": {"x0": 40}, "others": "frozen"})
    assert proved(found) == 50


def test_a_torch_module_behind_a_scaler():
    torch.manual_seed(0)
    layers = (
        torch.nn.Linear(3, 8),
        torch.nn.ReLU(),
        torch.nn.Dropout(),
        torch.nn.Linear(8, 1, False),
    )
    model = make_pipeline(preprocessing.StandardScaler().fit(COUNTS), torch.nn.Sequential(*layers))

    def predict(rows):
        x = torch.tensor(model[0].transform(rows), dtype=torch.float32)
        return layers[3](layers[0](x).relu()).detach().numpy() > 0

    y = np.ravel(predict(X)) * 1
    assert 0 < proved(audit(model, X, y, BY_ONE)) == truth(predict, X, y) != 100
    assert model[1].training
    curved = torch.nn.Sequential(layers[0], torch.nn.Tanh(), layers[3])
    assert "It applies tanh" in audit(curved, X, y, eps=0).model.unread


@pytest.mark.parametrize(
    "model",
    [
        linear_model.LinearRegression().fit(X, Y),
        lightgbm.LGBMRegressor(n_estimators=1, verbose=-1).fit(X, Y).booster_,
        xgboost.XGBRegressor(n_estimators=1).fit(X, Y).get_booster(),
        catboost.CatBoostRegressor(1, verbose=0, allow_writing_files=False).fit(X, Y),
    ],
)
def test_regression_is_refused(model):
    with pytest.raises(RobustaError, match="regression and ranking are outside"):
        audit(model, X, Y)


def many_levels(rows, levels):
    rng = np.random.default_rng(0)
    codes = {name: rng.permutation(rows) % levels for name in ("shop", "city", "device")}
    table = pd.DataFrame(codes).map("n{}".format).astype("category").assign(age=rng.random(rows))
    return table, ((codes["shop"] % 2 == 0) ^ (table.age > 0.8)) * 1


def encoded(final):
    encoder = preprocessing.OneHotEncoder(handle_unknown="ignore")
    steps = make_column_transformer((encoder, ["shop", "city", "device"]), remainder="passthrough")
    return make_pipeline(steps, final)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "share"),
    [(lgbm(), 0.1), (encoded(ensemble.RandomForestClassifier(10, max_depth=4)), 0.6)],
)
def test_trees_are_read_without_a_cell_for_each_row_and_level(model, share):
    table, y = many_levels(6000, 900)
    model.fit(table, y)
    tracemalloc.start()
    read, rows, _ = read_inputs(model, table, y, None, None, Asked(), TableOptions())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < share * 6000 * 2700 * 8
    assert (read.structure.scores(rows.values).argmax(1) == model.predict(table)).all()


def test_only_a_network_is_limited_by_its_number_of_levels(monkeypatch):
    monkeypatch.setattr(inputs, "MOST_WIDTH", 100)
    monkeypatch.setattr(inputs, "MOST_CELLS", 1000)
    table, y = many_levels(200, 40)
    arguments = table, y, None, None, Asked(), TableOptions()
    assert len(read_inputs(lgbm().fit(table, y), *arguments)[1]) == 200
    linear = encoded(linear_model.LogisticRegression()).fit(table, y)
    with pytest.raises(RobustaError, match="over 100 columns"):
        read_inputs(linear, *arguments)
    monkeypatch.setattr(inputs, "MOST_WIDTH", 121)
    assert len(read_inputs(linear, *arguments)[1]) == 1000 // 121


def test_the_model_is_not_asked_again_about_rows_that_it_has_seen():
    asked = []

    def scores(rows):
        asked.append(len(rows))
        return rows.links.to_numpy() - 2.5

    model, table, _ = read_inputs(scores, X, Y, BY_ONE, None, Asked(), TableOptions())
    asked.clear()
    values = np.vstack([table.values, [[2.75, 0, 0]]])
    for _ in range(2):
        assert (model.predict(values) == (values[:, 0] > 2.5)).all()
    assert asked == [1]
