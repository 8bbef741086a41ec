"""Every kind of model that `audit` reads, fitted on a small table in one of several flavours."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import catboost
import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
import torch
import xgboost
from attacker import COLOURS, COUNTS
from skl2onnx import to_onnx
from sklearn import ensemble, impute, linear_model, neighbors, neural_network, preprocessing, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import make_pipeline

from robusta_cli import RobustaClassifier

NUMERIC = [*COUNTS, "size", "share", "flag"]


def table(rows, classes, rng):
    found = pd.DataFrame(rng.integers(0, 7, (rows, 3)).astype(float), columns=COUNTS)
    found["size"], found["share"] = rng.integers(0, 16, rows) / 4, found.a / (found.b + 1)
    found["flag"], found["colour"] = np.arange(rows) % 2.0, rng.choice(COLOURS, rows).astype(object)
    score = found.a - 0.7 * found.b + 0.5 * found.c + found["size"] + found.flag + found.share
    score += 3 * (found.c == 0) + 2 * found.colour.isin(["1.10", "007"]) + rng.normal(size=rows)
    for name in ("size", "colour"):
        found.loc[rng.random(rows) < 0.1, name] = np.nan
    return found, np.digitize(score, score.quantile(np.arange(1, classes) / classes))


@dataclass
class Fitted:
    """`typed` turns plain rows into what the library takes, which `predict` is then given."""

    model: Any
    typed: Callable
    predict: Callable
    predict_proba: Callable | None
    keys: dict


@dataclass
class Flavour:
    rows: pd.DataFrame
    y: np.ndarray
    dtype: str
    folder: Path
    rng: np.random.Generator

    def texts(self, rows):
        return rows.astype(dict.fromkeys(NUMERIC, self.dtype) | {"colour": object})

    def categories(self, rows):
        return self.texts(rows).astype({"colour": "category"})

    def all_categories(self, rows):
        known = rows.colour.where(rows.colour.isin(COLOURS))
        return self.texts(rows).assign(colour=pd.Categorical(known, COLOURS))

    def numbers(self, rows):
        return rows[NUMERIC].astype(self.dtype)

    def fit(self, model, typed=None, **keys):
        typed = typed or self.texts
        model.fit(typed(self.rows), self.y)
        return Fitted(model, typed, model.predict, getattr(model, "predict_proba", None), keys)

    def saved(self, fitted, name, save, **keys):
        save(str(path := self.folder / name))
        return Fitted(path, fitted.typed, fitted.predict, fitted.predict_proba, keys)


def behind(final, scaler=preprocessing.StandardScaler, **options):
    numbers = make_pipeline(impute.SimpleImputer(), scaler())
    levels = preprocessing.OneHotEncoder(handle_unknown="ignore")
    parts = (levels, ["colour"]), (numbers, NUMERIC)
    return make_pipeline(make_column_transformer(*parts, **options), final)


def scaled(final, scaler=preprocessing.StandardScaler):
    return make_pipeline(impute.SimpleImputer(), scaler(), final)


def either(*makers):
    """Two forms of one kind of model, of which a flavour takes one."""
    return lambda it: makers[it.rng.integers(len(makers))](it)


def lgbm(**keys):
    small = {"min_data_per_group": 5, "cat_smooth": 1, "min_child_samples": 5, "n_jobs": 1}
    return lightgbm.LGBMClassifier(
        n_estimators=4, num_leaves=8, learning_rate=0.5, verbose=-1, **small, **keys
    )


def xgb(**keys):
    return xgboost.XGBClassifier(n_estimators=4, max_depth=3, learning_rate=0.6, n_jobs=1, **keys)


def cat(**keys):
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return catboost.CatBoostClassifier(5, 0.8, 3, cat_features=["colour"], **quiet, **keys)


def mlp():
    return neural_network.MLPClassifier(
        (5, 4), learning_rate_init=0.05, max_iter=40, random_state=1
    )


def forest():
    return ensemble.RandomForestClassifier(5, max_depth=5, random_state=0)


def lightgbm_file(it):
    fitted = it.fit(lgbm(), it.categories)
    return it.saved(fitted, "model.txt", fitted.model.booster_.save_model)


def xgboost_file(it):
    fitted = it.fit(xgb(missing=0), it.numbers)
    return it.saved(fitted, "model.json", fitted.model.save_model, missing=0)


def catboost_file(it):
    fitted = it.fit(cat(one_hot_max_size=9, grow_policy="Depthwise", nan_mode="Max"), _named(it))
    return it.saved(fitted, "model.cbm", fitted.model.save_model, train=fitted.typed(it.rows))


def _named(it):
    """CatBoost refuses a blank level."""
    it.rows = it.rows.fillna({"colour": COLOURS[0]})
    return it.texts


def onnx_file(final):
    def make(it):
        it.dtype = "float32"
        typed = _named(it)
        model = it.fit(behind(final()), typed).model
        content = to_onnx(model, typed(it.rows), options={"zipmap": False}).SerializeToString()
        (path := it.folder / "model.onnx").write_bytes(content)
        session = onnxruntime.InferenceSession(content)

        def run(rows):
            return session.run(None, {n: rows[[n]].fillna({"colour": ""}).to_numpy() for n in rows})

        return Fitted(path, typed, lambda rows: run(rows)[0].ravel(), lambda rows: run(rows)[1], {})

    return make


class Net(torch.nn.Module):
    def __init__(self, rows, classes):
        super().__init__()
        self.register_buffer("mean", rows.mean(0))
        self.first, self.norm = torch.nn.Linear(rows.shape[1], 6), torch.nn.BatchNorm1d(6)
        self.last = torch.nn.Linear(6, classes)

    def forward(self, x):
        return self.last(torch.relu(self.norm(self.first((x - self.mean) / 2))))


def torch_module(it):
    it.rows = it.rows.fillna({"size": 1.0})
    x, y = torch.tensor(it.numbers(it.rows).to_numpy("float32")), torch.tensor(it.y)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        net = Net(x, it.y.max() + 1)
    for _ in range(30):
        net.zero_grad()
        torch.nn.functional.cross_entropy(net(x), y).backward()
        for each in net.parameters():
            each.data -= 0.5 * each.grad

    @torch.no_grad()
    def probabilities(rows):
        found = net.eval()(torch.tensor(rows.to_numpy("float32"))).softmax(1).numpy()
        if np.isnan(found).any():
            raise ValueError("NaN")
        return found

    return Fitted(net, it.numbers, lambda rows: probabilities(rows).argmax(1), probabilities, {})


def export(model):
    def make(it):
        options = {"method": "all", "evidence": False, "metric": "accuracy"}
        return it.fit(RobustaClassifier(model=model, eps=0, random_state=0, **options))

    return make


def function(it):
    fitted = it.fit(lgbm(), it.all_categories)
    return Fitted(fitted.predict_proba, fitted.typed, fitted.predict, fitted.predict_proba, {})


def calibrated(model, method):
    return CalibratedClassifierCV(model, method=method, cv=2, ensemble=False)


def histogram():
    return ensemble.HistGradientBoostingClassifier(max_iter=4, max_depth=3, learning_rate=0.5)


TREES = {
    "lightgbm": either(lambda it: it.fit(lgbm(), it.categories), lightgbm_file),
    "xgboost": lambda it: it.fit(
        xgb(enable_categorical=True, max_cat_to_onehot=1), it.all_categories
    ),
    "zero as a blank": either(
        xgboost_file, lambda it: it.fit(lgbm(zero_as_missing=True), it.numbers)
    ),
    "sparse steps": lambda it: it.fit(
        behind(xgb(), preprocessing.MaxAbsScaler, sparse_threshold=1)
    ),
    "catboost": either(
        lambda it: it.fit(cat(one_hot_max_size=9), _named(it), train=it.texts(it.rows)),
        catboost_file,
    ),
    "boosting": either(
        lambda it: it.fit(histogram(), it.categories),
        lambda it: it.fit(
            scaled(
                ensemble.GradientBoostingClassifier(n_estimators=4, learning_rate=0.6),
                preprocessing.MinMaxScaler,
            ),
            it.numbers,
        ),
    ),
    "forest": either(
        lambda it: it.fit(scaled(forest()), it.numbers),
        lambda it: it.fit(tree.DecisionTreeClassifier(max_depth=4, random_state=0), it.numbers),
    ),
    "votes": lambda it: it.fit(ensemble.ExtraTreesClassifier(4, random_state=0), it.numbers),
    "onnx trees": onnx_file(forest),
    "export of trees": either(export("robust_trees"), export("boosting")),
}
OF_TWO_CLASSES = {
    "calibration": either(
        lambda it: it.fit(calibrated(xgb(), "isotonic"), it.numbers),
        lambda it: it.fit(
            calibrated(scaled(linear_model.RidgeClassifier()), "sigmoid"), it.numbers
        ),
    ),
    "own threshold": either(
        lambda it: it.fit(
            FixedThresholdClassifier(forest(), threshold=0.3, pos_label=0), it.numbers
        ),
        lambda it: it.fit(
            TunedThresholdClassifierCV(calibrated(lgbm(), "temperature"), cv=0.3, random_state=0),
            it.numbers,
        ),
    ),
}
NETWORKS = {
    "linear": either(
        lambda it: it.fit(behind(linear_model.LogisticRegression())),
        onnx_file(linear_model.LogisticRegression),
    ),
    "mlp": lambda it: it.fit(scaled(mlp(), preprocessing.RobustScaler), it.numbers),
    "onnx network": onnx_file(mlp),
    "torch": torch_module,
    "export of a network": either(export("additive"), export("svm")),
}
OPAQUE = {
    "opaque": either(
        function, lambda it: it.fit(scaled(neighbors.KNeighborsClassifier()), it.numbers)
    ),
}
MODELS = TREES | OF_TWO_CLASSES | NETWORKS | OPAQUE
