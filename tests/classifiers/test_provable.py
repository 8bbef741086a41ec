"""The models that are trained for their proof."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import CPU, EPS, ROBUST, planted, problem_of, settings_of

from robusta_cli.classifiers.trainers import fit_classifier, restore, task_of
from robusta_cli.classifiers.worst_case import choose_steps
from robusta_cli.evaluation.measure import measure_subset
from robusta_cli.export.network import form_scores
from robusta_cli.progress import Context
from robusta_cli.selection.base import run_method
from robusta_cli.selection.plus.pruning import bound_order
from robusta_cli.settings.classifier import AttackSettings, ModelSettings


def fitted(problem, name, **values):
    model = ModelSettings(name=name, steps=200, **values)
    return fit_classifier(problem, problem.part("fit"), range(len(problem.names)), model, 0)


def test_a_threshold_falls_in_the_gap_that_the_attacker_cannot_cross():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=500)
    x = np.stack([y + rng.uniform(-0.2, 0.2, 500), np.full(500, 3.0)], 1)
    problem = problem_of(x, y)
    steps = choose_steps(task_of(problem, problem.train, [0, 1], 0), 8, 0.01)
    assert steps.column.tolist() == [0, 1]
    assert 0.2 + EPS - 0.01 < steps.threshold[0] < 0.8 - EPS + 0.01


@pytest.mark.parametrize(
    ("name", "values"), [("certified", {}), ("certified", {"thresholds": 0}), ("additive", {})]
)
@pytest.mark.slow
def test_the_proof_comes_near_the_best_possible_and_the_attack(name, values):
    """The best rule adds the three sturdy columns: it stands Φ(0.75 √3 / 0.9), or 92.6%."""
    problem, fresh = problem_of(*planted(0)), problem_of(*planted(1))
    classifier = fitted(problem, name, **values)
    attack = AttackSettings(name="strong", targets=1, queries=20)
    found = measure_subset(fresh, range(12), classifier, fresh.train, attack, effort="bounds")
    assert 87 < found.score("certified") <= found.score("white_box") < found.score("certified") + 2

    x, saved = fresh.train.columns.double(), classifier.state()
    assert torch.equal(restore(saved, CPU)(x), classifier(x))
    assert form_scores(saved, x.numpy()) == pytest.approx(classifier(x).numpy())


@pytest.mark.parametrize("name", ["standard", "additive", "svm"])
@pytest.mark.slow
def test_weights_and_offsets_move_the_boundary(name):
    """With a column that says nothing, the answer is whichever class weighs more."""
    y = np.arange(400) % 4 == 0
    problem = problem_of(np.random.default_rng(0).normal(size=(400, 1)) / 100, y.astype(int))
    weighted = replace(problem.train, weights=torch.where(problem.train.labels == 1, 9.0, 1.0))
    for variant, answer in [
        (problem, 0),
        (replace(problem, train=weighted), 1),
        (replace(problem, offsets=torch.tensor([0, 2.2])), 1),
    ]:
        assert (fitted(variant, name)(problem.train.columns).argmax(1) == answer).all()


@pytest.mark.parametrize("name", ["certified", "additive"])
@pytest.mark.slow
def test_selecting_for_the_proof(name):
    problem = problem_of(*planted(2))
    plus = {"steps": 300, "wrapper_size": 0}
    settings = settings_of("robusta_plus", k=3, model={"name": name, "steps": 400}, plus=plus)
    assert set(bound_order(problem, list(range(12))[::-1], 3, settings)[:3]) == ROBUST
    selection = run_method(problem, settings, Context())
    assert set(selection.features) == ROBUST
    for point in selection.details["trade_off"]:
        assert point["worth"] == pytest.approx((point["clean"] + point["certified"]) / 2)
        assert point["certified"] <= point["attacked"] < point["clean"]
