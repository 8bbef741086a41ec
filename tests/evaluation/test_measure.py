"""Trees and models without gradients on a problem's columns, against brute force on its table."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from brute_force import RULES, THREATS, small_table, stands, variants
from helpers import CPU, random_network

from robusta_cli.attacks import build
from robusta_cli.classifiers.trainers import fit_classifier, restore
from robusta_cli.evaluation.measure import measure
from robusta_cli.evaluation.on_tables import problem_of
from robusta_cli.problem import Rows
from robusta_cli.settings.classifier import AttackSettings, ModelSettings
from robusta_cli.settings.experiment import ThreatSettings
from robusta_cli.tables.encoding import Encoding
from robusta_cli.tables.schema import Schema
from robusta_cli.tables.table import Given, Table
from robusta_cli.threats.scope import Scope
from robusta_cli.threats.spec import ThreatSpec
from robusta_cli.threats.threat import resolve_threat

FRAME, LABELS = small_table(300, 0, blanks=False)
SCHEMA = Schema.fit(FRAME)
KEYS = {"box": THREATS["box"], "deletion": THREATS["deletion"]}
KEYS["by level"] = RULES["by level"] | {"frozen": []}
SOME = slice(20)


def columns_of(frame):
    return torch.from_numpy(Encoding(SCHEMA).scaled(SCHEMA.values(frame)))


@cache
def problem_under(name):
    rows = np.arange(len(FRAME))
    table = Table(
        SCHEMA, SCHEMA.values(FRAME), LABELS, list("012"), Given(FRAME, pd.DataFrame), rows
    )
    threat = resolve_threat(ThreatSpec(**KEYS[name]), Scope(SCHEMA.features, "012"))
    return problem_of(table, threat, [rows] * 3)


@cache
def trees():
    problem = problem_under("box")
    fitted = fit_classifier(problem, problem.train, range(5), ModelSettings(name="boosting"), 0)
    return restore(fitted.state(), CPU)


def expected_under(name):
    def predict(frame):
        return trees()(columns_of(frame)).argmax(1).numpy()

    return stands(predict, FRAME[SOME], LABELS[SOME], KEYS[name])


def assert_allowed(examples, name):
    for row, example in enumerate(examples):
        allowed = columns_of(variants(FRAME.loc[row], KEYS[name]))
        assert torch.isclose(allowed, example, atol=1e-6).all(1).any()


@pytest.mark.slow
@pytest.mark.parametrize("name", KEYS)
def test_trees_on_encoded_columns_are_decided_as_by_brute_force(name):
    problem = problem_under(name)
    measured = measure(trees(), problem.train[SOME], problem.threat, AttackSettings())
    expected = expected_under(name)
    assert 0 < expected.sum() < measured.clean.sum()
    assert measured.white_box.tolist() == measured.certified.tolist() == expected.tolist()
    assert_allowed(measured.examples, name)


@pytest.mark.slow
@pytest.mark.parametrize("name", KEYS)
def test_a_model_without_gradients_is_attacked_nearly_as_well(name):
    def scores(x):
        return trees()(x)

    scores.differentiable = False
    problem = problem_under(name)
    measured = measure(scores, problem.train[SOME], problem.threat, AttackSettings(queries=1000))
    assert measured.certified is None
    assert measured.white_box.sum() <= expected_under(name).sum() + 1
    assert_allowed(measured.examples, name)


def test_an_exact_effort_tries_every_deletion():
    network = random_network(6, 7, 10, 3)
    x = torch.rand(100, 7, generator=torch.Generator().manual_seed(0))
    labels = network(x).argmax(1)
    deleted = torch.stack([network(x * keep).argmax(1) for keep in 1 - torch.eye(7)])
    expected = (deleted == labels).all(0)
    threat = build.deletion(1, ThreatSettings(), 7, CPU)
    measured = measure(network, Rows(x, labels), threat, None, effort="exact")
    assert 0 < expected.sum() < len(x)
    assert measured.white_box.tolist() == measured.certified.tolist() == expected.tolist()
