from itertools import combinations

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from robusta_cli.classifiers.fdrop import solver as fdrop_solver
from robusta_cli.classifiers.fdrop.estimator import FDropClassifier
from robusta_cli.classifiers.fdrop.loss import pack_rows, soft_top_k
from robusta_cli.errors import RobustaError

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def make_problem(seed, n_classes=2, n_rows=45, n_features=8, density=0.85):
    """Noisy copies of one signed pattern per class, with some entries missing."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(n_rows) % n_classes
    patterns = rng.choice([-1.0, 1.0], (n_classes, n_features))
    patterns[1] = -patterns[0]
    X = patterns[y] + rng.normal(0, 0.8, (n_rows, n_features))
    return X * (rng.random(X.shape) < density), y


def deletable_columns(model, X):
    return np.delete(np.arange(X.shape[1]), [] if model.protected is None else model.protected)


def duels(model, y, coef, intercept):
    """For each class and rival: the class's rows, their cost, and the weights of their margin."""
    n_classes = y.max() + 1
    codes = np.eye(n_classes) if n_classes > 2 else np.array([[0], [1]])
    for label in range(n_classes):
        cost = model.C * (model.class_weight or {}).get(label, 1)
        for contrast in codes[label] - np.delete(codes, label, axis=0):
            yield y == label, cost, contrast @ coef, contrast @ intercept


def brute_force_margins(model, X, weights, bias):
    sizes = [model.n_deleted] if model.exactly else range(model.n_deleted + 1)
    masks = [
        np.isin(np.arange(X.shape[1]), deleted)
        for size in sizes
        for deleted in combinations(deletable_columns(model, X), size)
    ]
    return np.min([np.where(mask, model.deleted_value, X) @ weights + bias for mask in masks], 0)


def brute_force_objective(model, X, y):
    return np.sum(model.coef_**2) / 2 + sum(
        cost * np.maximum(1 - brute_force_margins(model, X[rows], weights, bias), 0).sum()
        for rows, cost, weights, bias in duels(model, y, model.coef_, model.intercept_)
    )


def solve_qp(model, X, y):
    """Globerson and Roweis's quadratic program. Returns its optimum and weights."""
    coef, intercept = cp.Variable(model.coef_.shape), cp.Variable(model.intercept_.shape)
    columns = deletable_columns(model, X)
    objective, constraints = cp.sum_squares(coef) / 2, []
    for rows, cost, weights, bias in duels(model, y, coef, intercept):
        damage = ((X[rows] - model.deleted_value) @ cp.diag(weights))[:, columns]
        z = cp.Variable(rows.sum(), nonneg=not model.exactly)
        v = cp.Variable(damage.shape, nonneg=True)
        constraints.append(z[:, None] @ np.ones((1, len(columns))) + v >= damage)
        worst = model.n_deleted * z + cp.sum(v, axis=1)
        objective += cost * cp.sum(cp.pos(1 - X[rows] @ weights - bias + worst))
    return cp.Problem(cp.Minimize(objective), constraints).solve(cp.CLARABEL), coef.value


def assert_solves_qp(model, X, y):
    optimum, coef = solve_qp(model.fit(X, y), X, y)
    assert np.linalg.norm(coef) > 0.1
    excess = 1 - optimum / brute_force_objective(model, X, y)
    assert -1e-6 <= excess <= model.dual_gap_ + 1e-6
    assert model.dual_gap_ <= model.tol


@pytest.mark.parametrize(("seed", "n_classes"), [(0, 2), (1, 2), (2, 3)])
@pytest.mark.parametrize(
    "options",
    [
        {"n_deleted": 2},
        {"n_deleted": 1, "C": 100.0},
        {"n_deleted": 2, "C": 0.02, "tol": 1e-5},
        {"n_deleted": 2, "exactly": True},
        {"n_deleted": 3, "protected": [0, 5]},
        {"n_deleted": 2, "class_weight": {0: 4.0, 1: 0.5}},
        {"n_deleted": 1, "deleted_value": np.linspace(-1, 1, 8)},
    ],
    ids=lambda options: "-".join(options),
)
def test_objective_matches_the_qp(options, seed, n_classes):
    assert_solves_qp(FDropClassifier(**options), *make_problem(seed, n_classes))


def test_forced_deletions_cost_less_than_optional_ones():
    X, y = make_problem(3, density=1)
    X[:4] *= -1  # misleading rows, which deletions help
    models = [FDropClassifier(3, exactly=exactly) for exactly in (True, False)]
    for model in models:
        assert_solves_qp(model, X, y)
    forced, optional = (brute_force_objective(model, X, y) for model in models)
    assert forced < 0.99 * optional


@pytest.mark.parametrize("n_classes", [2, 3])
def test_conjugate_gradients_reach_the_same_optimum(n_classes, monkeypatch):
    monkeypatch.setattr(fdrop_solver, "MAX_FACTORISED", 0)
    assert_solves_qp(FDropClassifier(2), *make_problem(4, n_classes))


def test_unscaled_columns_reach_the_optimum():
    X, y = make_problem(5)
    assert_solves_qp(FDropClassifier(2), X * np.logspace(-2, 3, 8), y)


def test_rows_of_very_different_lengths_reach_the_optimum():
    X, y = make_problem(6, n_rows=20, n_features=300, density=0.03)
    X[:2] = make_problem(6, n_rows=20, n_features=300, density=1)[0][:2]
    assert_solves_qp(FDropClassifier(1), X, y)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_no_deletions_is_a_linear_svm(class_weight):
    X, y = make_problem(0, n_classes=3, n_rows=150, n_features=4)
    y = np.where(y == 0, "spam", "ham")
    svm = SVC(kernel="linear", tol=1e-8, class_weight=class_weight).fit(X, y)
    model = FDropClassifier(0, tol=1e-7, class_weight=class_weight).fit(X, y)
    np.testing.assert_allclose(model.coef_, svm.coef_, atol=5e-3)
    np.testing.assert_allclose(model.intercept_, svm.intercept_, atol=5e-3)


@pytest.mark.parametrize("exactly", [False, True])
@pytest.mark.parametrize("n_deleted", [0, 1, 4, 6])
def test_worst_case_loss_matches_brute_force(n_deleted, exactly):
    X, _ = make_problem(7)
    weights = np.random.default_rng(7).normal(size=8)
    exposed = np.arange(8) >= 2
    (rows,) = pack_rows(sparse.csr_array(X), exposed, n_deleted, 6 if exactly else 6 + n_deleted)
    model = FDropClassifier(n_deleted, exactly=exactly, protected=[0, 1])
    np.testing.assert_allclose(
        rows.shortfalls(weights), 1 - brute_force_margins(model, X, weights, 0)
    )


@pytest.mark.parametrize("k", [1, 4, 9])
@pytest.mark.parametrize("width", [0.05, 1.0, 20.0])
def test_soft_top_k_solves_its_quadratic_program(k, width):
    scores = np.random.default_rng(k).normal(size=(20, 9)).round(1)
    s = cp.Variable(scores.shape, bounds=[0, 1])
    value = cp.sum(cp.multiply(s, scores)) + width / 2 * (cp.sum(s) - cp.sum_squares(s))
    optimum = cp.Problem(cp.Maximize(value), [cp.sum(s, axis=1) == k]).solve(cp.CLARABEL)
    shares, exact, smooth = soft_top_k(scores, k, width)
    np.testing.assert_allclose(shares, s.value, atol=5e-3)
    np.testing.assert_allclose(exact, np.sort(scores)[:, -k:].sum(axis=1), atol=1e-12)
    assert smooth.sum() == pytest.approx(optimum, abs=1e-5)


def test_redundant_features_survive_the_deletion_that_breaks_an_svm():
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1], 400)
    X = signs[:, None] + rng.normal(size=(400, 8))
    X[:, 0] = 10 * (signs > 0)  # a giveaway, on which the SVM relies
    accuracies = []
    for n_deleted in 0, 1:
        model = FDropClassifier(n_deleted).fit(X[:200], signs[:200])
        signed = signs[200:, None] * X[200:]
        bias = signs[200:] * model.intercept_
        margins = brute_force_margins(FDropClassifier(1), signed, model.coef_[0], bias)
        accuracies.append(np.mean(margins > 0))
    assert accuracies[1] > max(0.9, accuracies[0] + 0.1)


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
@pytest.mark.parametrize("deleted_value", [0.0, 0.5])
def test_sparse_input_equals_dense(container, deleted_value):
    X, y = make_problem(8, n_classes=3, density=0.6)
    from_dense = FDropClassifier(1, deleted_value=deleted_value).fit(X, y)
    from_sparse = FDropClassifier(1, deleted_value=deleted_value).fit(container(X), y)
    assert np.abs(from_dense.coef_).max() > 0.1
    np.testing.assert_allclose(
        from_sparse.decision_function(container(X)), from_dense.decision_function(X), atol=1e-8
    )


def test_a_mask_protects_the_same_columns_as_indices():
    X, y = make_problem(9)
    by_index = FDropClassifier(2, protected=[1, 4]).fit(X, y)
    by_mask = FDropClassifier(2, protected=np.isin(np.arange(8), [1, 4])).fit(X, y)
    np.testing.assert_array_equal(by_mask.coef_, by_index.coef_)


@pytest.mark.parametrize("scale", [1, 0], ids=["all-deleted", "all-zero"])
def test_only_the_bias_is_left_when_no_feature_is(scale):
    X, y = make_problem(0)
    model = FDropClassifier(8, class_weight={1: 3}).fit(X * scale, y)
    np.testing.assert_allclose(model.coef_, 0, atol=0.02)
    np.testing.assert_allclose(model.intercept_, 1, atol=0.02)


def test_stopping_short_warns():
    with pytest.warns(ConvergenceWarning, match="after 2 steps"):
        model = FDropClassifier(2, max_iter=2).fit(*make_problem(0))
    assert model.dual_gap_ > model.tol


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("n_deleted", value) for value in (-1, 1.5, 9, np.nan, "2", True)],
        *[("protected", value) for value in ([8], [True, False], ["age"], [0.5])],
        *[("deleted_value", value) for value in ([0, 1], np.nan, "mean")],
        ("class_weight", {0: 0}),
        ("C", 0),
        ("tol", -1),
        ("max_iter", 0),
    ],
)
def test_bad_options_are_named(name, value):
    with pytest.raises(RobustaError, match=f"^{name} must be"):
        FDropClassifier(**{name: value}).fit(*make_problem(0))


@pytest.mark.slow
@parametrize_with_checks([FDropClassifier(n_deleted, tol=0.05) for n_deleted in (0, 1)])
def test_estimator_checks(estimator, check):
    check(estimator)
