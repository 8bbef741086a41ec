from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from brute_force import THREATS, small_table, stands, variants
from robusta_cli.attacks.on_cells import cell_threat, table_threat
from robusta_cli.classifiers.scaled import on_cells
from robusta_cli.classifiers.widened import widened
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from robusta_cli.attacks.thermometer import Thermometer
from robusta_cli.classifiers.base import Task
from robusta_cli.classifiers.network import Network, random_layer
from robusta_cli.classifiers.trainers import restore
from robusta_cli.evaluation.measure import measure
from robusta_cli.problem import CPU, Rows
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.tables.schema import Feature, Schema
from robusta_cli.threats.spec import ThreatSpec
from robusta_cli.threats.threat import Scope, resolve_threat
from robusta_cli.trees import plain as boosting
from robusta_cli.verify.bounds import margin_bounds

TABLE, LABELS = small_table(300, 0, blanks=False)
ENCODER = Schema.fit(TABLE)
CELLS = ENCODER.cells(TABLE)
SOME = slice(20)


def boosted(x, labels, classes=3):
    x, labels = torch.from_numpy(x), torch.from_numpy(labels).long()
    return boosting.fit(Task(x, labels, torch.ones(len(x)), classes, None, None, None), None)


def linear(x, steps=None):
    fitted = LogisticRegression(max_iter=500).fit(x, LABELS)
    return Network(((torch.tensor(fitted.coef_), torch.tensor(fitted.intercept_)),), steps)


@cache
def model(kind):
    if kind == "boosting":
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(boosting, "MOST_TREES", 1)
            patch.setattr(boosting, "LEAST_ROUNDS", 6)
            return on_cells(boosted(ENCODER.transform(TABLE), LABELS), ENCODER)
    if kind == "linear":
        return linear(CELLS)
    column = torch.tensor([0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 4, 5, 6, 7, 8])
    steps = Thermometer(column, torch.tensor([2.0, 4.5, 7] * 3 + [0.5] * 6).double())
    return linear(steps(torch.from_numpy(CELLS)), steps)


def threat_of(keys, make=cell_threat):
    return make(
        resolve_threat(ThreatSpec(**keys), Scope(ENCODER.features, list("012"))), ENCODER, CPU
    )


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *(("boosting", name) for name in THREATS),
        ("linear", "l2"),
        ("linear", "l1"),
        ("additive", "l2"),
    ],
)
def test_the_solver_alone_equals_brute_force(kind, name):
    classifier, rows = model(kind), Rows.of(CELLS, LABELS)[SOME]
    found = measure(classifier, rows, threat_of(THREATS[name]), None, effort="exact")

    def predict(table):
        return classifier(torch.from_numpy(ENCODER.cells(table))).argmax(1).numpy()

    expected = stands(predict, TABLE[SOME], LABELS[SOME], THREATS[name])
    assert 0 < expected.sum() < found.clean.sum()
    assert found.white_box.tolist() == found.certified.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("name", "black_box"), [("box", False), ("l2", False), ("deletion", True), ("l1", True)]
)
def test_the_searches_obey_the_threat_and_come_near_the_exact_answer(name, black_box):
    forest, rows, threat = model("boosting"), Rows.of(CELLS, LABELS)[SOME], threat_of(THREATS[name])

    def scores(x):
        return forest(x)

    scores.differentiable = False
    found = measure(scores if black_box else forest, rows, threat, AttackSettings(queries=1000))
    exact = measure(forest, rows, threat, None, effort="exact")
    assert found.white_box.sum() <= exact.white_box.sum() + 1
    for row in np.flatnonzero(found.clean & ~found.white_box):
        allowed = ENCODER.cells(variants(TABLE.loc[row], THREATS[name]))
        assert (allowed == found.examples[row].numpy()).all(1).any()


def test_a_linear_model_in_an_l2_ball_has_its_closed_form():
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(40, 6)), rng.normal(size=6)
    encoder = Schema([Feature(name, "number", minimum=-1, maximum=1) for name in "abcdef"])
    resolved = resolve_threat(ThreatSpec(ball={"radius": 0.3}), Scope(encoder.features, "01"))
    network = Network(((torch.tensor(np.outer([0, 1], weight)), torch.zeros(2).double()),))
    threat = cell_threat(resolved, encoder, CPU)
    found = measure(network, Rows.of(x, x @ weight > 0), threat, None, effort="exact")
    expected = abs(x @ weight) > 0.6 * np.linalg.norm(weight)
    assert found.white_box.tolist() == found.certified.tolist() == expected.tolist()


def test_boosting_is_scikit_learns_and_keeps_its_answers_on_cells():
    x, labels = ENCODER.transform(TABLE), 2 * (LABELS > 0)  # the middle class has no rows
    classifier = boosted(x, labels)
    theirs = HistGradientBoostingClassifier(min_samples_leaf=15, l2_regularization=1).fit(x, labels)
    scores = restore(on_cells(classifier, ENCODER).state(), CPU)(torch.from_numpy(CELLS))
    np.testing.assert_allclose(scores.softmax(1)[:, [0, 2]], theirs.predict_proba(x), atol=1e-9)


def test_a_forest_of_encoded_columns_is_attacked_in_whole_numbers():
    x, threat = ENCODER.transform(TABLE), threat_of(THREATS["box"], table_threat)
    found = measure(boosted(x, LABELS > 0, 2), Rows.of(x, LABELS > 0), threat, AttackSettings())
    assert (threat.box.decode(found.examples) % 1 == 0).all()
    assert 0 < found.score("certified") <= found.score("white_box") < found.score("clean") - 20


@pytest.mark.parametrize("kind", ["boosting", "linear", "additive"])
def test_a_widened_model_keeps_its_scores_and_its_kind(kind):
    x, wide = torch.from_numpy(CELLS), widened(model(kind), CELLS.shape[1], 2)
    assert type(wide) is type(model(kind))
    torch.testing.assert_close(wide(torch.cat([x, x[:, :2]], 1)), model(kind)(x))


def test_relations_tie_in_the_columns_that_a_model_does_not_read():
    resolved = resolve_threat(ThreatSpec(**THREATS["relations"]), Scope(ENCODER.features, "012"))
    assert resolved.tied([3, 2]) == [3, 2, 0, 1, 4]
    assert resolved.tied([3]) == [3]


@pytest.mark.parametrize("kind", ["linear", "additive"])
def test_a_network_is_attacked_within_the_ball_and_the_relations(kind):
    rows, threat = Rows.of(CELLS, LABELS)[SOME], THREATS["l2"]
    found = measure(model(kind), rows, threat_of(threat), AttackSettings(), effort="none")
    broken = np.flatnonzero(found.clean & ~found.white_box)
    assert len(broken)
    for row in broken:
        allowed = ENCODER.cells(variants(TABLE.loc[row], threat))
        assert (allowed == found.examples[row].numpy()).all(1).any()


@pytest.mark.parametrize("name", ["l1", "l2"])
def test_bounds_behind_thresholds_hold_in_a_ball_and_beat_its_box(name):
    rng, steps = torch.Generator().manual_seed(0), model("additive").steps
    layers = (random_layer(len(steps.column), 8, rng), random_layer(8, 3, rng))
    network, threat = Network(layers, steps), threat_of(THREATS[name])
    x, labels = torch.from_numpy(CELLS[SOME]), torch.from_numpy(LABELS[SOME])
    bounds = margin_bounds(network, threat.around(x, labels), tuning=2)
    for row, label in enumerate(labels):
        scores = network(torch.from_numpy(ENCODER.cells(variants(TABLE.loc[row], THREATS[name]))))
        leads = (scores - scores[:, [label]]).amax(0).index_fill(0, label, -torch.inf)
        assert (leads <= bounds[row] + 1e-9).all()
    in_box = margin_bounds(network, replace(threat, limits=()).around(x, labels), tuning=2)
    assert bounds.amax(1).mean() < in_box.amax(1).mean()


def test_a_change_costs_its_length_in_a_ball_and_else_its_share_of_the_budgets():
    row = TABLE[:1].assign(a=4.0, b=4.0, colour="red", flag=0.0)
    changed = [row, row.assign(a=5.0), row.assign(a=5.0, b=3.0), row.assign(flag=1.0, b=5.0)]
    points = torch.from_numpy(np.vstack([ENCODER.cells(each) for each in changed]))
    for name, costs in {"l1": [0, 0.5, 0.9, 1.4], "relations": [0, 0.5, 1, 0.5]}.items():
        region = threat_of(THREATS[name]).around(points[[0] * 4], torch.zeros(4).long())
        assert region.cost(points).tolist() == pytest.approx(costs)
