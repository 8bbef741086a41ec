from functools import cache

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from brute_force import THREATS, small_table, stands, variants
from sklearn import ensemble, linear_model, neighbors
from sklearn.model_selection import FixedThresholdClassifier

from robusta_cli import RobustaError, audit
from robusta_cli.readers import lightgbm_models

TRAIN, LABELS = small_table(400, 1)
X, Y = small_table(14, 2)
X.index = X.index * 10 + 3
NUMBERS = ["a", "b", "c"]


@cache
def fitted():
    keys = {"num_leaves": 7, "min_data_per_group": 5, "cat_smooth": 1, "learning_rate": 0.4}
    return lightgbm.LGBMClassifier(n_estimators=4, verbose=-1, **keys).fit(TRAIN, LABELS)


def check_evasions(found, model, threat):
    evasions = found.evasions
    assert list(evasions.columns) == list(X.columns)
    assert (model.predict(evasions) != pd.Series(Y, X.index)[evasions.index]).all()
    for index, row in evasions.iterrows():
        allowed = variants(X.loc[index], threat).astype(object)
        assert ((allowed == row) | (allowed.isna() & row.isna())).all(axis=1).any()


def test_a_function_is_proved_by_trying_every_allowed_row():
    model, threat = fitted(), THREATS["l2"]
    found = audit(model.predict_proba, X, Y, threat)
    assert found.certified == found.white_box
    assert found.white_box == pytest.approx(100 * stands(model.predict, X, Y, threat).mean())
    check_evasions(found, model, threat)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        ensemble.GradientBoostingClassifier(n_estimators=5, learning_rate=0.5),
        ensemble.ExtraTreesClassifier(4, random_state=0),
        xgboost.XGBClassifier(n_estimators=4, booster="dart", rate_drop=0.5),
        lightgbm.LGBMClassifier(n_estimators=3, learning_rate=1, linear_tree=True, verbose=-1),
        neighbors.KNeighborsClassifier(3),
        FixedThresholdClassifier(linear_model.LogisticRegression(), threshold=0.8),
    ],
)
def test_two_classes_in_an_array_fall_where_predict_says(model):
    table, labels = small_table(220, 3, blanks=False)
    x, y = table[NUMBERS].to_numpy(), (labels > 1).astype(int)
    model, x, y = model.fit(x[20:], y[20:]), x[:20], y[:20]
    steps = np.mgrid[-1:2, -1:2, -1:2].reshape(3, -1).T
    expected = np.all([model.predict(np.maximum(x + step, 0)) == y for step in steps[:, None]], 0)
    found = audit(model, x, y, {"others": 1})
    assert found.white_box == pytest.approx(100 * expected.mean())
    assert found.certified == found.white_box
    assert (model.predict(found.evasions.to_numpy()) != y[found.evasions.index]).all()


def test_a_fraction_of_a_unit_crosses_a_float32_threshold():
    x = np.array([[0.1], [0.3]] * 10)
    model = xgboost.XGBClassifier(n_estimators=1, learning_rate=1).fit(x, [0, 1] * 10)
    assert audit(model, x[:1], [0], {"others": 0.2}).white_box == 0
    assert audit(model, x[:1], [0], {"others": 0.199999}).certified == 100


def test_rows_that_break_a_relation_are_counted_and_named():
    found = audit(fitted(), X, Y, {"eps": 0, "relations": ["b <= c + 2"]})
    broken = X.index[X.b > X.c + 2]
    assert f"{len(broken)} (source rows {', '.join(map(str, broken))})" in " ".join(found.notes)


def test_a_relation_binds_through_a_column_that_the_model_does_not_read():
    table = pd.DataFrame({"a": [2.0, 4, 6, 8] * 5, "total": [2.0, 4, 9, 9] * 5})
    model = linear_model.LogisticRegression().fit(table[["a"]], table.a > 5)
    threat = {"relations": ["a <= total"], "attackers": [False]}
    found = audit(model, table[:2], [False, False], threat | {"columns": {"a": 4, "total": 0}})
    assert (found.certified, len(found.evasions)) == (100, 0)
    found = audit(model, table[:2], [False, False], threat | {"columns": {"a": 4, "total": 4}})
    assert found.white_box == 0
    assert (found.evasions.a <= found.evasions.total).all()


def test_a_row_that_times_out_is_undecided_and_shuts_the_gate(monkeypatch):
    monkeypatch.setattr("robusta_cli.auditing.audit.LEAST_SECONDS", 0)
    threat = {"flips": 0, "relations": ["a == b", "b == c"]}
    found = audit(
        fitted(),
        X.assign(a=X.c, b=X.c),
        Y,
        threat | {"others": {"up": 9, "down": 9}, "columns": {"c": "frozen"}},
        time_limit=1e-9,
    )
    assert found.undecided > 0
    assert found.certified < found.white_box
    assert "undecided" in found.failures(found.white_box - 1)[0]


@pytest.mark.slow
def test_a_model_that_we_misread_is_only_attacked(monkeypatch):
    monkeypatch.setattr(lightgbm_models, "_ZERO", 5)
    found = audit(fitted(), X, Y, {"others": {"budget": 1, "integer": False}})
    assert found.certified is None and len(found.evasions)
    assert "differently from its own library" in " ".join(found.notes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": X.drop(columns="b")}, "Columns are missing: 'b'"),
        ({"y": Y + 5 * (Y > 1), "classes": [0, 1, 2]}, "'7' are not among the model's classes"),
        ({"y": np.array(list("cab"))[Y]}, "perhaps classes=c,a,b"),
        ({"y": Y[1:]}, "13 labels for 14 rows"),
        ({"model": linear_model.LogisticRegression()}, "fitted classifier"),
        ({"model": lambda rows: 1 / 0}, "cannot score these rows: division by zero"),
        ({"threat": {"eps": -1}}, "eps: should be greater"),
    ],
)
def test_a_mismatch_is_an_error(change, message):
    with pytest.raises(RobustaError, match=message):
        audit(**{"model": fitted(), "X": X, "y": Y} | change)
