"""Evasions are cheap and plain, and finding them keeps to the time limit."""

import time

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from robusta_cli import audit
from robusta_cli.black_box.cheapest import shortest

X = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 3)), columns=list("abc"))
Y = (X.a - 2 * X.b > 0).astype(int)
WHOLE = (3 * X).round()


def test_the_shortest_decimal_in_a_range():
    low, high, near, wanted = np.array(
        [
            (-1e-6, 1e-35, 1e-35, 0),
            (0.4350001, 0.4362, 0.4350001, 0.436),
            (0.29999, 0.30001, 0.29999, 0.3),
            (1234.5, 1790, 1234.5, 1300),
            (-2.71828, -2.7, -2.71828, -2.7),
            (0.123, 0.123, 0.123, 0.123),
        ]
    ).T
    assert shortest(low, high, near).tolist() == wanted.tolist()


def test_a_linear_models_costs_have_their_closed_form():
    model = LogisticRegression().fit(X, Y)
    found = audit(model, X[:40], Y[:40], {"others": 0.4})
    least = abs(model.decision_function(X.loc[found.costs.index])) / abs(0.4 * model.coef_).sum()
    assert len(least) > 5
    assert (least <= found.costs).all()
    np.testing.assert_allclose(found.costs, least, atol=3e-3)


@pytest.mark.parametrize("keys", [{"others": 0.3}, {"ball": {"radius": 0.1}}])
def test_evasions_of_trees_have_few_digits_and_no_needless_change(keys):
    model = HistGradientBoostingClassifier(max_iter=10).fit(X, Y)
    evasions = audit(model, X[:40], Y[:40], keys).evasions
    before, labels = X.loc[evasions.index], Y[evasions.index]
    assert len(evasions) > 5
    assert (model.predict(evasions) != labels).all()
    for name in X:
        moved = evasions[name] != before[name]
        assert (evasions[name] == evasions[name].round(6))[moved].all()
        assert (model.predict(evasions.assign(**{name: before[name]})) == labels)[moved].all()


def test_a_functions_least_costs_equal_brute_force():
    def score(rows):
        return np.asarray(rows.a * rows.b - rows.c + 0.5) * 9

    rows, labels = WHOLE[:12], (score(WHOLE[:12]) > 0).astype(int)
    keys = {"ball": {"norm": "l1", "radius": 4}, "others": {"cost": 1, "min": -99}}
    steps = np.mgrid[-4:5, -4:5, -4:5].reshape(3, -1).T
    least = pd.Series(
        abs(steps[(score(pd.DataFrame(row + steps, columns=X.columns)) > 0) != label]).sum(1).min()
        for row, label in zip(rows.to_numpy(), labels, strict=True)
    )
    found = audit(score, rows, labels, keys)
    assert found.costs.to_dict() == least[least <= 4].to_dict()
    assert found.certified == pytest.approx(100 * (least > 4).mean())


@pytest.mark.parametrize("rows", [X, WHOLE], ids=["attacked", "enumerated"])
def test_a_slow_model_keeps_to_the_time_limit(rows, monkeypatch):
    """The clock is the model's: a row takes it a millisecond."""
    now = [0.0]

    def slow(given):
        now[0] += len(given) / 1000
        return np.asarray(given.a - 2 * given.b) * 9

    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    labels = (rows.a - 2 * rows.b > 0).astype(int)
    found = audit(slow, rows, labels, {"others": 0.1 if rows is X else 3}, time_limit=15)
    assert len(found.costs) > 0
    assert found.verdicts.timed_out
    assert 10 < now[0] < 20
