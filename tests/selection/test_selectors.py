from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import EPS, FRAGILE, ROBUST, planted
from sklearn.base import clone
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression, MultiTaskLasso, lasso_path
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from robusta_cli import (
    ConcreteSelector,
    LassoSelector,
    RobustaPlusSelector,
    RobustaSelector,
    StabilitySelector,
    ThreatSpec,
)
from robusta_cli.selection.stability import allowance, l1_logistic_path
from robusta_cli.settings.experiment import ProtocolSettings
from robusta_cli.settings.selection import StabilitySettings

QUICK_PLUS = {"steps": 200, "pruning": [1], "wrapper_size": 4}


@pytest.fixture(autouse=True)
def short_trainings(monkeypatch):
    monkeypatch.setattr(
        ProtocolSettings, "for_rows", lambda rows: ProtocolSettings(epochs=10, batch=128, hidden=32)
    )


@pytest.fixture
def few_trees(monkeypatch):
    monkeypatch.setattr("sklearn.ensemble.ExtraTreesClassifier", partial(ExtraTreesClassifier, 3))


@pytest.mark.slow
@parametrize_with_checks(
    [
        RobustaSelector(n_steps=6, search={"c": 0.5, "steps": 2}),
        RobustaPlusSelector(k=1, plus={"steps": 20, "pruning": [1], "wrapper_size": 0}),
        LassoSelector(),
        StabilitySelector(n_samples=4),
        ConcreteSelector(n_steps=10),
    ]
)
def test_estimator_checks(estimator, check, few_trees):
    check(estimator)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "selector",
    [RobustaSelector(eps=EPS, n_steps=200), RobustaPlusSelector(eps=EPS, plus=QUICK_PLUS)],
    ids=["robusta", "plus"],
)
def test_robust_features_are_recovered_and_fragile_ones_dropped(selector, seed):
    x, y = planted(seed)
    chosen = set(selector.set_params(random_state=seed).fit(x, y).order_)
    assert chosen >= ROBUST and not chosen & FRAGILE


def test_without_an_attacker_the_fragile_features_are_the_best():
    selector = RobustaPlusSelector(k=3, eps=0, plus=QUICK_PLUS).fit(*planted(0))
    assert len(set(selector.order_) & FRAGILE) >= 2
    assert [len(point["features"]) for point in selector.trade_off_] == [1, 2, 3]


@pytest.mark.slow
def test_a_frozen_column_is_safe_however_small():
    x, y = planted(0)
    frame = pd.DataFrame(x).add_prefix("c")
    threat = ThreatSpec(others={"budget": 3}, frozen=["c4"])
    selector = RobustaPlusSelector(threat=threat, plus=QUICK_PLUS).fit(frame, y)
    assert selector.get_feature_names_out().tolist() == ["c4"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "selector",
    [RobustaSelector(n_steps=100), RobustaPlusSelector(model="fdrop", plus=QUICK_PLUS)],
    ids=["robusta", "plus"],
)
def test_deletion_keeps_the_copies_that_it_needs(selector):
    """With two deletions, it takes three copies of the label to be sure."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=600)
    x = np.hstack(
        [(2 * y[:, None] - 1) * rng.uniform(0.9, 1.1, (600, 6)), rng.normal(size=(600, 6))]
    )
    chosen = selector.set_params(threat="deletion", eps=2).fit(x, y).order_
    assert 3 <= (chosen < 6).sum() <= 5 and (chosen >= 6).sum() <= 1


@pytest.mark.slow
def test_robusta_serves_any_estimator_in_a_grid_search():
    x, y = planted(0, rows=400)
    frame = pd.DataFrame(x).add_prefix("c")
    selector = RobustaSelector(DecisionTreeClassifier(max_depth=2), eps=2 * EPS, n_steps=25)
    search = GridSearchCV(
        make_pipeline(selector, LogisticRegression()), {"robustaselector__k": [1, 3]}, cv=2
    )
    fitted = search.fit(frame, np.array(["ham", "spam"])[y]).best_estimator_[0]
    assert search.best_score_ > 0.8
    assert fitted.get_feature_names_out().tolist() == [f"c{i}" for i in sorted(fitted.order_)]
    assert fitted.history_["c"] == 0.5 and len(fitted.history_["steps"]["loss"]) == 25


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "selector",
    # Each of the autoencoder's selectors may settle on a poor feature, so it gets two to spare.
    [
        LassoSelector(3),
        StabilitySelector(3, n_samples=10),
        ConcreteSelector(5, supervised=True, n_steps=500),
    ],
    ids=["lasso", "stability", "concrete"],
)
def test_baselines_recover_planted_features(selector, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((900, 15))
    y = x[:, [2, 7, 11]].argmax(1)
    assert set(selector.fit(x, y).order_) >= {2, 7, 11}
    if not seed:
        assert len(set(clone(selector).set_params(k=14).fit(x, y).order_)) == 14


@pytest.mark.slow
def test_the_unsupervised_autoencoder_takes_one_feature_from_each_cluster():
    rng = np.random.default_rng(0)
    x = np.repeat(rng.standard_normal((600, 4)), 5, axis=1) + 0.05 * rng.standard_normal((600, 20))
    selector = ConcreteSelector(4, n_steps=800).fit(x, rng.integers(2, size=600))
    assert sorted(selector.order_ // 5) == [0, 1, 2, 3]


def correlated(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((300, 10)) @ (np.eye(10) + 0.3 * rng.standard_normal((10, 10)))
    return x - x.mean(0), (x @ rng.standard_normal((10, 3))).argmax(1)


@pytest.mark.parametrize("seed", range(2))
def test_lasso_follows_scikit_learns_paths(seed):
    x, y = correlated(seed)
    path = lasso_path(x, y - y.mean(), alphas=1000, tol=1e-7, max_iter=10**5)[1] != 0
    expected = np.argsort(np.where(path.any(1), path.argmax(1), 1000))[:6]
    assert LassoSelector(6, target="number").fit(x, y).order_.tolist() == expected.tolist()
    fits = (MultiTaskLasso(alpha).fit(x, np.eye(3)[y]) for alpha in np.geomspace(1, 0.15, 30))
    used = np.flatnonzero(np.any([fit.coef_.any(0) for fit in fits], axis=0))
    assert 1 < len(used) < 10
    assert sorted(LassoSelector(len(used)).fit(x, y).order_) == used.tolist()


def test_the_batched_solver_matches_scikit_learn_on_each_subsample():
    x, y = correlated(0)
    y, masks = y == 0, np.random.default_rng(0).random((300, 4)) < 0.5
    tensors = (torch.tensor(values, dtype=torch.float32) for values in (x, y, masks / masks.sum(0)))
    *_, ours = l1_logistic_path(*tensors, np.geomspace(0.3, 0.03, 10))
    for mask, weights in zip(masks.T, ours.T, strict=True):
        theirs = LogisticRegression(
            C=1 / (0.03 * mask.sum()), l1_ratio=1, solver="saga", tol=1e-8, max_iter=10000
        )
        expected = theirs.fit(x[mask], y[mask]).coef_[0]
        assert 0 < np.count_nonzero(expected) < 10
        assert weights.tolist() == pytest.approx(expected, abs=0.01)


@pytest.mark.slow
def test_stability_selection_keeps_its_bound_on_noise():
    y, selector = np.arange(200) % 2, StabilitySelector(n_samples=20)
    noises = (np.random.default_rng(seed).normal(size=(200, 30)) for seed in range(5))
    kept = [selector.fit(x, y).support_.sum() for x in noises]
    assert min(kept) == 0 and np.mean(kept) <= 1


def test_strong_features_do_not_hide_a_weak_one_from_stability_selection():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 30))
    y = x[:, :3] @ [2, 1, 0.7] + rng.normal(0, 0.5, 400) > 0
    assert StabilitySelector(n_samples=20).fit(x, y).order_.tolist() == [0, 1, 2]


def test_the_allowance_is_theorem_one():
    """Meinshausen and Bühlmann's own example: at 0.9, q = √(0.8·p) for one false selection."""
    assert allowance(1000, StabilitySettings(threshold=0.9)) == pytest.approx(800**0.5)


@pytest.mark.slow
def test_train_returns_one_feature_and_says_so_when_none_is_stable(robusta):
    line = "train dataset=digits dataset.classes=3,8 method=stability stability.samples=4"
    assert len(robusta.json(line, "stability.false_selections=1e-9")["features"]) == 1
    assert "No feature is stable" in robusta.err
