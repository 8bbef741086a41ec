"""Robust trees: the bound that they are trained on, and what the training buys."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch

from robusta_cli.attacks.box import Box
from robusta_cli.attacks.region import TensorThreat
from robusta_cli.attacks.swaps import Swaps
from robusta_cli.classifiers.base import Task
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.trees import boxes
from robusta_cli.trees.boosting import Boosting
from robusta_cli.trees.training import fit


def task(x, y, radius, weights=None, classes=None):
    weights = np.ones(len(y)) if weights is None else weights
    threat = TensorThreat(Box.ball(torch.tensor(radius, dtype=torch.float64)))
    return Task(*map(torch.tensor, (x, y, weights)), classes or y.max() + 1, threat, None, None)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_trained_bound_is_sound_and_the_forest_is_the_booster(classes):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 9, (300, 3)).astype(float)
    y = ((x[:, 0] // 4 + (x[:, 1] > 4) * (x[:, 2] > 2) + (rng.random(300) < 0.1)) % classes).astype(
        int
    )
    given = task(x, y, [1, 1, 0])
    around = boxes.around(given.threat.around(given.x, given.labels))
    boosting = Boosting(x, y, np.ones(300), classes, around)
    objective = boosting.train_on(around)
    boosting.grow(20, objective.weights(np.ones(300), 0.5))
    objective.derivatives(boosting.boosters[0].predict(objective.x) + boosting.start, np.ones(600))
    clean, bound = np.split(objective.right, 2)

    def right(rows):
        return torch.tensor(boosting.forest().scores(rows)).softmax(1).numpy()[range(300), y]

    worst = np.min([right(x + move) for move in product([-1, 0, 1], [-1, 0, 1], [0])], 0)
    assert clean == pytest.approx(right(x), abs=1e-5)
    assert (bound <= worst + 1e-5).all() and (worst < clean - 0.1).any()
    assert (worst - bound).mean() < 0.1


def test_the_dial_moves_from_a_sharp_but_fragile_column_to_a_sturdy_one():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    x = np.c_[0.1 * y, 5.0 * (y ^ (rng.random(400) < 0.1)), np.full(400, 1e300)]
    plain, robust = (
        fit(task(x, y, [1, 1, 1]), ModelSettings(clean_weight=weight)) for weight in (1, 0.1)
    )
    attacked = torch.tensor(x - np.c_[2 * y - 1])
    assert (plain.gains.argmax(), robust.gains.argmax(), robust.gains[2]) == (0, 1, 0)
    assert (plain(attacked).argmax(1).numpy() == y).mean() == 0
    assert (robust(attacked).argmax(1).numpy() == y).mean() > 0.85


def test_evasions_teach_a_vote_where_one_box_leaves_nothing():
    """Each of five columns tells the class, and one can be deleted."""
    y = np.arange(200) % 2
    x = np.repeat(2.0 * y[:, None] - 1, 5, 1)
    given = task(x, y, [0] * 5)
    deletion = Swaps(1, torch.arange(5), torch.ones(5, dtype=bool), torch.ones(5).double())
    given = replace(given, threat=replace(given.threat, swaps=(deletion,)))

    def worst(evasions):
        model = fit(given, ModelSettings(evasions=evasions))
        answers = [model(torch.tensor(np.where(gone, 1, x))).argmax(1) for gone in np.eye(5)]
        return (np.array(answers) == y).all(0).mean()

    assert (worst(False), worst(True)) == (0.5, 1)


def test_weights_count_and_a_class_without_rows_is_never_decided():
    x = np.random.default_rng(0).normal(size=(300, 1))
    trusted = np.arange(300) % 3 == 0
    y = 2 * ((x[:, 0] > 0) == trusted)
    model = fit(task(x, y, [0.01], np.where(trusted, 2.9, 0.05), 4), ModelSettings())
    assert (model(torch.tensor(x)).argmax(1).numpy() == 2 * (x[:, 0] > 0)).mean() > 0.9
    lone = fit(task(x, np.ones(300, int), [0.01], classes=3), ModelSettings())
    assert lone(torch.tensor(x)).argmax(1).unique().tolist() == [1]
