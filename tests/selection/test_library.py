"""The selectors on tables and options as users really pass them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
import torch
from sklearn.base import clone
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from robusta_cli import (
    ConcreteSelector,
    LassoSelector,
    RobustaError,
    RobustaPlusSelector,
    RobustaSelector,
    StabilitySelector,
    ThreatSpec,
)
from robusta_cli.selection.estimators.own_model import OwnModel
from robusta_cli.selection.sample import read_sample
from robusta_cli.settings.experiment import ProtocolSettings
from robusta_cli.tables.encoding import Encoding

SELECTORS = [
    RobustaSelector(k=1, n_steps=12, search={"c": 0.5}, dqn="steady"),
    RobustaPlusSelector(k=1, plus={"steps": 60, "pruning": [1], "wrapper_size": 1}),
    LassoSelector(1),
    StabilitySelector(1, n_samples=6),
    ConcreteSelector(1, supervised=True, n_steps=200),
]
each_selector = pytest.mark.parametrize("selector", SELECTORS, ids=lambda s: type(s).__name__)


@pytest.fixture(autouse=True)
def short_trainings(monkeypatch):
    protocol = ProtocolSettings(rate=0.03, epochs=12, batch=64, hidden=16)
    monkeypatch.setattr(ProtocolSettings, "for_rows", lambda rows: protocol)


@pytest.fixture
def table():
    """Only c2 tells the class, by a gap of 5."""
    y = np.arange(100) % 2
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 5))).add_prefix("c")
    X["c2"] = X.c2 / 2 + 5 * y
    return X, pd.Series(np.array(["a", "b"])[y])


def plus(**options):
    return clone(SELECTORS[1]).set_params(**options)


def chosen(selector, *data, **others):
    return selector.fit(*data, **others).get_feature_names_out().tolist()


def mixed(table):
    """Only `shop` tells the class. Every kind of column has blanks."""
    X, y = table
    shop = np.where(y == "a", np.resize(["n", "n", "e", "e"], 100), "s")
    X = X[["c0", "c1"]].assign(
        shop=shop,
        size=pd.Categorical(np.arange(100) % 3),
        count=pd.array(np.arange(100) % 7, "Int64"),
        flag=np.arange(100) % 5 == 0,
    )
    X.loc[3::25, ["c0", "shop", "size", "count"]] = None
    return X.set_axis(range(300, 200, -1)), y


@each_selector
@pytest.mark.slow
def test_categories_and_missing_values(selector, table):
    X, y = mixed(table)
    selector = clone(selector).set_output(transform="pandas")
    selector.set_params(**{"eps": 0} if hasattr(selector, "eps") else {})
    pd.testing.assert_frame_equal(selector.fit_transform(X, y), X[["shop"]])


def test_polars_and_object_arrays_give_the_same(table):
    X, y = mixed(table)
    frame = pl.from_pandas(X.astype({"size": "str"}))
    selector = LassoSelector(1).set_output(transform="polars").fit(frame, pl.Series(y))
    assert selector.transform(frame).equals(frame.select("shop"))
    assert LassoSelector(1).fit_transform(X.to_numpy(), y)[:2].tolist() == [["n"], ["s"]]


def test_a_category_flips_unless_its_budget_is_zero(table):
    X, y = mixed(table)
    X = X[["shop", "c1"]].assign(c1=X.c1 + 3 * (y == "b").to_numpy())
    assert chosen(plus(eps=0.1), X, y) == ["c1"]
    assert chosen(plus(eps={"c1": 1, "shop": 0}), X, y) == ["shop"]


@each_selector
def test_keep_takes_names_and_positions(selector, table):
    assert chosen(clone(selector).set_params(k=3, keep=["c4", 0]), *table)[::2] == ["c0", "c4"]


@each_selector
@pytest.mark.slow
def test_rows_count_by_their_weights(selector):
    """`many` tells the class of three rows in four, and `few` that of the others."""
    rng, y, few = np.random.default_rng(0), np.arange(200) % 2, np.arange(200) < 50
    sign = 2 * y - 1
    X = pd.DataFrame({"many": np.where(few, 0, sign), "few": np.where(few, sign, 0)})
    X = X + rng.normal(0, 0.05, X.shape)
    selector = clone(selector).set_params(**{"n_steps": 60} if selector is SELECTORS[0] else {})
    assert chosen(selector, X, y) == ["many"]
    assert chosen(selector, X, y, sample_weight=np.where(few, 30, 1)) == ["few"]


def test_a_group_stays_on_one_side(table, monkeypatch):
    X, y = table
    X["c0"] = groups = np.arange(100) // 4
    search, seen = RobustaPlusSelector._search, []

    def watched(self, problem, *others):
        seen.extend(set(problem.part(part).columns[:, 0].tolist()) for part in problem.parts)
        return search(self, problem, *others)

    monkeypatch.setattr(RobustaPlusSelector, "_search", watched)
    assert chosen(plus(), X, y, groups=[f"g{group}" for group in groups]) == ["c2"]
    assert sum(map(len, seen)) == 25


@pytest.mark.slow
def test_stability_draws_whole_groups():
    """Sixty subjects, each measured twenty times, are no more evidence than sixty rows."""
    rng, groups = np.random.default_rng(0), np.arange(1200) // 20
    X = rng.normal(size=(60, 20))[groups] + rng.normal(0, 0.05, (1200, 20))
    by_row, by_group = (
        StabilitySelector(1, n_samples=20).fit(X, groups % 2, each).history_["stability"]
        for each in (None, groups)
    )
    assert (by_row > 0.9).sum() >= 5 and (by_group > 0.9).sum() <= 2


def test_an_outlier_hides_no_column(table):
    X, y = table
    X.loc[0, "c2"] = 1e6
    assert chosen(plus(), X, y) == ["c2"]


@pytest.mark.parametrize("kind", [pd.Series, dict])
def test_budgets_go_by_name(kind, table):
    X, y = table
    twins = pd.DataFrame({"a": X.c2, "b": X.c2 + X.c1 / 10})
    assert chosen(plus(eps=kind({"b": 0, "a": 9})), twins, y) == ["b"]


@pytest.mark.slow
def test_bounds_in_every_form_hold_the_attacker(table):
    """A budget of 4 breaks c2, unless the upper class cannot fall and the lower cannot rise."""
    X, y = table
    low, high = X.min(), X.max()
    low["c2"], high["c2"] = 3, 3
    X = X.assign(c2=X.c2 + 2 * (y == "b"))

    def attacked(bounds):
        return plus(eps=5, bounds=bounds, keep="c2").fit(X, y).trade_off_[0]["attacked"]

    forms = [(low[::-1], high), np.array([low, high]), pd.DataFrame([low, high]), (3, 3)]
    assert len({attacked(form) for form in forms}) == 1
    assert attacked(None) < 20 < attacked(forms[0])


def test_a_sparse_matrix(table):
    X, y = table
    assert plus().fit_transform(scipy.sparse.csr_matrix(X), y).toarray()[:, 0].tolist() == [*X.c2]


def test_a_class_attacks_however_its_number_is_written(table):
    X, y = table
    assert chosen(plus(threat=ThreatSpec(attackers=[1])), X, (y == "b") * 1.0) == ["c2"]


@pytest.mark.parametrize("selector", SELECTORS[:2], ids=["robusta", "plus"])
def test_an_estimator_gets_a_frame_of_its_own_columns(selector, table):
    X, y = table
    columns = make_column_transformer(
        ("passthrough", make_column_selector("^c")),
        (OneHotEncoder(), make_column_selector(dtype_include="category")),
    )
    selector = clone(selector).set_params(estimator=make_pipeline(columns, LogisticRegression()))
    X["shop"] = pd.Categorical(np.resize(["n", "e", "s"], 100))
    assert chosen(selector, X, y, sample_weight=1 + np.arange(100) % 3) == ["c2"]


@pytest.mark.slow
def test_the_estimator_judges_the_subsets():
    """The class is an interval of `band`, which a line cannot use and a tree can."""
    rng = np.random.default_rng(0)
    band = rng.uniform(-1, 1, 400)
    y = np.abs(band) < 0.5
    X = pd.DataFrame({"band": band, "slope": y + rng.normal(0, 0.6, 400)})
    tree, line = (
        plus(k=2, eps=0.01, estimator=estimator).fit(X, y).trade_off_[0]
        for estimator in (DecisionTreeClassifier(), LogisticRegression())
    )
    assert tree["features"] == [0] and tree["clean"] > 95 and line["clean"] < 85


def test_encoded_columns_come_back_as_they_were(table):
    sample = read_sample(LassoSelector(), *mixed(table), None, None)
    subset = [4, 2, 3, 0]
    decode = OwnModel(LogisticRegression(), sample).for_subset(subset).decode
    expected = sample.frame.iloc[:, subset].fillna(sample.frame[["c0", "count"]].median())
    found = decode(Encoding(sample.schema.subset(subset)).scaled(sample.values[:, subset]))
    pd.testing.assert_frame_equal(found, expected, atol=1e-6)
    assert found["count"].equals(expected["count"])


@pytest.mark.slow
def test_the_callers_torch_settings_are_borrowed_and_returned(table):
    torch.set_default_dtype(torch.float64)
    before = torch.get_rng_state()
    try:
        with torch.inference_mode():
            assert chosen(plus(), *table) == chosen(clone(SELECTORS[4]), *table) == ["c2"]
            assert torch.is_inference_mode_enabled() and not torch.is_grad_enabled()
        assert torch.get_default_dtype() == torch.float64
        assert torch.equal(torch.get_rng_state(), before)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 6}, "more than the 5"),
        ({"k": 0}, "k=0"),
        ({"k": 1, "keep": [0, 1]}, "less than the 2 features to keep"),
        ({"keep": "c22"}, "no column 'c22'"),
        ({"keep": [True]}, "position from 0 to 4"),
        ({"eps": -1}, "not negative"),
        ({"eps": np.inf}, "finite"),
        ({"eps": [0.1, 0.2]}, "one per feature"),
        ({"eps": {"c0": 1}}, "no number for 'c1'"),
        ({"bounds": [(-9, 9)] * 5}, r"a pair \(low, high\)"),
        ({"bounds": (9, -9)}, "reversed"),
        ({"threat": "l2"}, "'linf', 'deletion'"),
        ({"threat": "deletion", "eps": 0.5}, "whole number"),
        ({"search": {"cc": 1}}, "search.cc"),
        ({"search": {"hidden": 2 * 10**9}}, "search.hidden.*at most 4096"),
        ({"dqn": "best"}, "'steady'"),
        ({"estimator": LinearRegression()}, "classifier"),
        ({"estimator": LogisticRegression}, "classifier"),
    ],
)
def test_bad_options_are_named(options, message, table):
    with pytest.raises(RobustaError, match=message):
        RobustaSelector(**options).fit(*table)


@pytest.mark.parametrize(
    "selector", [RobustaPlusSelector(), LassoSelector()], ids=["plus", "lasso"]
)
def test_bad_data_is_named(selector, table):
    X, y = table
    faults = {
        "continuous": (X, X.c1),
        "Every class of y has one row": (X, np.arange(100)),
        "one class": (X, np.zeros(100)),
        "lacks a label in 1 row": (X, y.where(y.index > 0)),
        "inconsistent numbers": (X, y, np.arange(5)),
        "Negative": (X, y, None, -np.ones(100)),
        "'c0' holds infinity": (X.assign(c0=np.inf), y),
        "'day' is of type datetime": (X.assign(day=pd.Timestamp("2024-01-01")), y),
        "limit": (scipy.sparse.csr_matrix((100, 10**9)), y),
    }
    for message, data in faults.items():
        with pytest.raises(RobustaError, match=message):
            selector.fit(*data)
