"""Robust trees: the bound that they are trained on, and what the training buys."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from robusta_cli import RobustaError, ThreatSpec
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.tables.schema import Schema
from robusta_cli.threats.region import Region
from robusta_cli.threats.threat import Scope, resolve_threat
from robusta_cli.trees.boosting import Boosting
from robusta_cli.trees.objective import stretched, unswapped, worst_scores
from robusta_cli.trees.training import fit


def region_of(rows, y, budgets=(), classes=None, **threat):
    frame = pd.DataFrame(rows).rename(columns=str)
    schema = Schema.fit(frame, numeric=frame.select_dtypes("number").columns)
    columns = {str(at): {"budget": size, "min": -1e9} for at, size in enumerate(budgets)}
    scope = Scope(schema.features, [str(label) for label in range(classes or y.max() + 1)])
    spec = ThreatSpec(**{"columns": columns, "eps": 0} | threat)
    return Region.around(resolve_threat(spec, scope), schema.values(frame), y)


def trained(region, weights=None, **settings):
    weights = np.ones(len(region)) if weights is None else weights
    return fit(region, weights, ModelSettings(**settings))


@pytest.mark.parametrize("classes", [2, 3])
def test_the_trained_bound_is_sound_and_the_forest_is_the_booster(classes):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.integers(0, 9, (300, 3)).astype(float))
    rows[3] = rng.choice([*"abcdefg", None], 300)
    rows[2] = rows[2].mask(rng.random(300) < 0.2)
    signs = rows[0] // 4 + (rows[1] > 4) * rows[2].isna() + rows[3].isin(["b", "e", None])
    y = (signs + (rng.random(300) < 0.1)).clip(1, classes).to_numpy(int) - 1
    region = region_of(rows, y, [1, 1], flips=0)
    boxes = unswapped(region)
    boosting = Boosting(region.threat.schema, region.x, y, np.zeros(classes), boxes)
    boosting.train_on([boosting.corners(boxes)], 0.5, {"num_leaves": 31, "learning_rate": 0.3})
    boosting.grow(20, np.ones(300))
    labels = np.r_[y, y]
    scores = np.c_[np.zeros(600), boosting.scores] if classes == 2 else None
    scores = worst_scores(boosting.scores, labels) if scores is None else scores
    clean, bound = np.split(softmax(scores, 1)[range(600), labels], 2)
    forest = boosting.forest()

    def right(x):
        return softmax(forest.scores(x), 1)[range(300), y]

    moves = product([-1, 0, 1], [-1, 0, 1], [0], [0])
    worst = np.min([right(region.x + move) for move in moves], 0)
    assert forest.well_formed() and len(forest.sets)
    assert clean == pytest.approx(right(region.x), abs=1e-5)
    assert (bound <= worst + 1e-5).all() and (worst < clean - 0.1).any()
    assert (worst - bound).mean() < 0.1


def test_each_row_is_trained_at_its_own_multiple_of_the_budget():
    region = region_of(np.linspace(0, 1, 4000)[:, None], np.arange(4000) % 2, [0.5])
    factors = (stretched(region, 0.25, np.random.default_rng(0)).high - region.x) / 0.5
    assert factors.min() >= 1 - 1e-9
    assert factors.mean() == pytest.approx(1.25, abs=0.02)


def test_a_margin_removes_the_cliff_past_the_budget():
    """Most innocent rows are at 0, so trees for the very budget split just out of its reach."""
    rng = np.random.default_rng(0)
    y = np.arange(2000) % 2
    x = (y * rng.uniform(3, 9, 2000) + (1 - y) * rng.choice([0, 0.1], 2000))[:, None]
    x = np.where((y == 1) & (rng.random(2000) < 0.6), 3, x[:, 0])[:, None]
    region = region_of(x, y, [1], attackers=["1"])

    def recall(margin, factor):
        forest, _ = trained(region, clean_weight=0.4, margin=margin)
        return forest.scores(x[y == 1] - factor).argmax(1).mean()

    assert recall(0, 1) == 1
    assert recall(0, 2.2) < 0.5 < 0.9 < recall(0.25, 2.2)


def test_the_dial_moves_from_a_sharp_but_fragile_column_to_a_sturdy_one():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=400)
    x = np.c_[0.1 * y, 5.0 * (y ^ (rng.random(400) < 0.1)), np.full(400, 1e300)]
    region = region_of(x, y, [1, 1])
    plain, plain_gains = trained(region, clean_weight=1)
    robust, gains = trained(region, clean_weight=0.1)
    attacked = x - np.c_[2 * y - 1]
    assert (plain_gains.argmax(), gains.argmax(), gains[2]) == (0, 1, 0)
    assert (plain.scores(attacked).argmax(1) == y).mean() == 0
    assert (robust.scores(attacked).argmax(1) == y).mean() > 0.85


@pytest.mark.parametrize("swap", ["deletion", "flip"])
def test_evasions_teach_a_vote(swap):
    """Each of five columns tells the class, and one can be made to lie."""
    y = np.arange(200) % 2
    x = np.repeat(y[:, None], 5, 1)
    if swap == "flip":
        region = region_of(np.array(["no", "yes"])[x], y)
    else:
        region = region_of(x, y, deletions=1, others={"deleted_value": 1})

    def worst(clean_weight):
        forest, _ = trained(region, clean_weight=clean_weight)
        lies = [np.where(column, 1 - x if swap == "flip" else 1, x) * 1.0 for column in np.eye(5)]
        return np.all([forest.scores(lie).argmax(1) == y for lie in lies], 0).mean()

    assert worst(1) <= 0.5 and worst(0.4) == 1


def test_weights_count_and_a_class_without_rows_is_never_decided():
    x = np.random.default_rng(0).normal(size=(300, 1))
    trusted = np.arange(300) % 3 == 0
    y = 2 * ((x[:, 0] > 0) == trusted)
    forest, _ = trained(region_of(x, y, [0.01], 4), np.where(trusted, 2.9, 0.05))
    assert (forest.scores(x).argmax(1) == 2 * (x[:, 0] > 0)).mean() > 0.9
    lone, _ = trained(region_of(x, np.ones(300, int), [0.01], classes=3))
    assert set(lone.scores(x).argmax(1)) == {1}


def test_lightgbms_parameters_are_the_users_and_a_bad_one_is_named():
    x = np.random.default_rng(0).normal(size=(300, 2))
    region = region_of(x, (x.prod(1) > 0) * 1, [0.01, 0.01])
    forest, _ = trained(region, lightgbm={"num_leaves": 2, "n_estimators": 7})
    assert (len(forest.roots), len(forest.feature)) == (7, 21)
    with pytest.raises(RobustaError, match="num_leaves"):
        trained(region, lightgbm={"num_leaves": 1})
