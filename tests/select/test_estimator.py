"""`RobustaClassifier` is the command, and a scikit-learn classifier."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from robusta_cli import RobustaClassifier, load_export

pytestmark = pytest.mark.slow

BARE = {"model": "additive", "method": "all", "evidence": False, "training": {"steps": 30}}


@parametrize_with_checks([RobustaClassifier(**BARE, eps=0.05)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def shop(rows=150):
    rng = np.random.default_rng(0)
    y = rng.random(rows) < 0.5
    X = pd.DataFrame(
        {
            "noise": rng.normal(size=rows).round(2),
            "total  paid": np.where(rng.random(rows) < 0.05, np.nan, rng.normal(3 * y).round(2)),
            "country": np.where(y ^ (rng.random(rows) < 0.2), "fr", rng.choice(["de", None], rows)),
        }
    )
    return X, pd.Series(np.where(y, 7, -1), name="fraud")


def test_it_saves_what_the_command_does(robusta):
    X, y = shop()
    X.assign(fraud=y).to_csv("shop.csv", index=False)
    short = "plus.steps=50 plus.pruning=1 plus.wrapper_size=2 model.steps=30 model=additive"
    short += " evidence=false"
    result = robusta.json(f"select shop.csv target=fraud k=2 seed=3 positive=7 out=run {short}")
    plus = {"steps": 50, "pruning": [1], "wrapper_size": 2}
    model = RobustaClassifier(2, "linf", "additive", 7, None, 3, plus=plus, training={"steps": 30})
    model.set_params(evidence=False).fit(pl.from_pandas(X), y).save("saved")
    assert model.summary_ | {"out": "run"} == result
    assert "total  paid" in model.get_feature_names_out()
    assert {p.name for p in Path("saved").iterdir()} == {p.name for p in Path("run").iterdir()}
    assert np.array_equal(model.predict_proba(X), load_export("run").predict_proba(X))
    assert np.array_equal(model.predict(X), load_export("saved").predict(X).astype(int))
    assert "The scorecard" in model._repr_mimebundle_()["text/html"]


def test_the_trees_have_the_commands_columns_and_survive_pickling(robusta):
    X, y = shop(400)
    X.assign(fraud=y).to_csv("shop.csv", index=False)
    result = robusta.json("select shop.csv target=fraud k=2 seed=5 out=run")
    model = pickle.loads(pickle.dumps(RobustaClassifier(k=2, random_state=5).fit(X, y)))
    assert model.summary_ | {"out": "run"} == result
    assert np.array_equal(model.predict_proba(X), load_export("run").predict_proba(X))
    model.save("saved")
    assert Path("saved/model.txt").read_bytes() == Path("run/model.txt").read_bytes()


def test_weights_count_and_groups_stay_together():
    x = np.random.default_rng(0).normal(size=(300, 1))
    trusted = np.arange(300) % 3 == 0
    y = (x[:, 0] > 0) == trusted  # the other two thirds say the opposite
    model = RobustaClassifier(**BARE, eps=0).fit(x, y, sample_weight=np.where(trusted, 20, 1))
    assert model.score(x[trusted], y[trusted]) > 0.9

    groups = np.arange(300) // 10
    model = RobustaClassifier(**BARE | {"model": "standard"}, eps=100)
    model.fit(np.c_[x, groups + 0.5], x[:, 0] > 0, groups=groups).save("run")
    tested = pd.read_csv("run/evasions.csv").x1.nunique()
    assert 3 <= tested <= 9  # a fifth of the 30 groups, where a plain split would touch most
