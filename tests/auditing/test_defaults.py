"""What `audit` says of ordinary models, when it is told nothing."""

import csv
from pathlib import Path

import catboost
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn.tree import DecisionTreeClassifier
from zoo import lgbm

from robusta_cli import RobustaError, audit

pytestmark = pytest.mark.slow
ROWS = 600
RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=ROWS)
X = pd.DataFrame({"a": RNG.normal(Y).round(2), "b": RNG.normal(Y).round(2)})
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}


@pytest.mark.parametrize("levels", [[False, True], [" old", " new"], ["old", "nan"]])
def test_catboost_gets_each_level_as_it_was_trained_on_it(levels):
    rows = X.assign(plan=np.array(levels)[Y])
    model = catboost.CatBoostClassifier(10, cat_features=["plan"], **QUIET).fit(rows, Y)
    rows.assign(label=Y).to_csv("rows.csv", index=False)
    for given, labels in ((rows, Y), ("rows.csv", "label")):
        found = audit(model, given, labels, {"frozen": ["a", "b"]})
        assert (found.clean, found.white_box, found.certified) == (100, 0, 0)


def test_a_loss_or_weights_of_ones_own_are_no_bar_to_a_proof():
    loss = "Focal:focal_alpha=0.3;focal_gamma=1"
    focal = catboost.CatBoostClassifier(10, loss_function=loss, **QUIET).fit(X, Y)
    flags = X.assign(flag=np.arange(ROWS) % 2)
    xgboost.XGBClassifier(n_estimators=9, scale_pos_weight=6).fit(flags, Y).save_model("model.json")
    for found in (audit(focal, X, Y), audit("model.json", flags, Y)):
        assert 0 < found.certified == found.white_box < found.clean


def test_a_file_of_xgboost_runs_the_trees_past_its_best_round():
    training = xgboost.DMatrix(X[:400], Y[:400])
    stopping = [(xgboost.DMatrix(X[400:], Y[400:]), "stop")]
    keys = {"evals": stopping, "early_stopping_rounds": 20, "verbose_eval": False}
    booster = xgboost.train({"objective": "binary:logistic"}, training, 100, **keys)
    booster.save_model("model.json")
    right = (booster.predict(xgboost.DMatrix(X)) > 0.5) == Y
    assert audit("model.json", X, Y).clean == pytest.approx(100 * right.mean())


def test_a_blank_may_be_filled_in_unless_the_threat_bars_it():
    rows = pd.DataFrame({"income": np.where(Y, np.nan, RNG.uniform(20, 80, ROWS))})
    model = DecisionTreeClassifier().fit(rows, Y)
    threat = {"attackers": [1], "columns": {"income": 1}}
    assert audit(model, rows, Y, threat).recall["1"]["white_box"] == 0
    assert audit(model, rows, Y, threat | {"fillable": False}).recall["1"]["certified"] == 100


def test_a_divisor_that_can_reach_zero_hides_no_evasion():
    rows = pd.DataFrame({"owed": RNG.uniform(1, 9, 100), "earned": RNG.uniform(1, 3, 100)})
    rows["ratio"] = rows.owed / rows.earned
    labels = (rows.ratio > 2) * 1
    model = DecisionTreeClassifier().fit(rows, labels)
    threat = {"attackers": [1], "columns": {"owed": 0, "earned": {"budget": 3, "min": 0}}}
    found = audit(model, rows, labels, threat | {"derived": {"ratio": "owed / earned"}})
    can_evade = (labels == 1) & (rows.owed / (rows.earned + 3) < 1.8)
    assert set(rows.index[can_evade]) <= set(found.evasions.index)


def test_a_rare_class_that_sorts_first_is_not_taken_for_the_other():
    rare = (RNG.random(ROWS) < 0.08) * 1
    rows = X + 2 * rare[:, None]
    with pytest.raises(RobustaError, match="classes=ok,abuse"):
        audit(lgbm().fit(rows, rare).booster_, rows, np.where(rare, "abuse", "ok"))


def test_gates_watch_the_positive_class_and_the_false_alarms():
    rare = np.arange(ROWS) < 20
    rows = pd.DataFrame({"amount": np.where(rare, 101.0, RNG.uniform(0, 50, ROWS))})
    rows.loc[20:77, "amount"] = 200.0
    model = DecisionTreeClassifier().fit(rows, rows.amount > 100)
    found = audit(
        model, rows, rare, {"attackers": [True], "columns": {"amount": 40}}, positive=True
    )
    assert found.certified > 85
    assert "recall" in found.failures(fail_under_proved=80)[0]
    assert found.failures(fail_over_fpr=0.09) and not found.failures(fail_over_fpr=0.11)


def test_a_line_break_in_a_cell_starts_no_formula():
    rows = X.assign(remark=pd.Categorical(np.where(Y, "yes\r=A1", "no\r=A2")))
    audit(lgbm().fit(rows, X.a > 0), rows, X.a > 0, {"frozen": ["remark"]}).save("out")
    with Path("out/evasions.csv").open(newline="") as file:
        header, *evasions = csv.reader(file)
    assert evasions and {len(row) for row in evasions} == {len(header)}
