"""Trained forests under the searches that an audit runs on them, and the threats that they meet."""

from functools import cache

import numpy as np
import pytest
from brute_force import THREATS, small_table, stands, variants
from sklearn.ensemble import RandomForestClassifier

from robusta_cli import audit
from robusta_cli.black_box.evolution import evolution
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.tables.schema import Schema, same
from robusta_cli.threats.region import Region
from robusta_cli.threats.spec import ThreatSpec
from robusta_cli.threats.threat import Scope, resolve_threat
from robusta_cli.threats.verdicts import run_searches
from robusta_cli.trees.search import forest_searches
from robusta_cli.trees.training import fit_plain

TABLE, LABELS = small_table(300, 0)
SCHEMA = Schema.fit(TABLE)
VALUES = SCHEMA.values(TABLE)
SOME = slice(20)


def region_of(name):
    threat = resolve_threat(ThreatSpec(**THREATS[name]), Scope(SCHEMA.features, list("012")))
    return Region.around(threat, VALUES, LABELS)


@cache
def forest():
    return fit_plain(region_of("box"), np.ones(len(LABELS)), ModelSettings())[0]


def predict(values):
    return forest().scores(values).argmax(1)


def truly_safe(name):
    def on_frame(frame):
        return predict(SCHEMA.values(frame))

    return stands(on_frame, TABLE[SOME], LABELS[SOME], THREATS[name])


def assert_allowed(verdicts, name):
    for row in np.flatnonzero(verdicts.broken):
        allowed = SCHEMA.values(variants(TABLE.loc[row], THREATS[name]))
        assert same(allowed, verdicts.evasions[row]).all(1).any()


@pytest.mark.slow
@pytest.mark.parametrize("name", THREATS)
def test_the_quick_search_equals_brute_force(name):
    verdicts = run_searches(forest_searches(forest()), region_of(name)[SOME], predict)
    expected = truly_safe(name)
    assert 0 < expected.sum() < verdicts.clean.sum()
    assert verdicts.white_box.tolist() == verdicts.certified.tolist() == expected.tolist()
    assert_allowed(verdicts, name)


def test_without_effort_it_attacks_and_certifies_nothing():
    searches = forest_searches(forest(), effort="none")
    verdicts = run_searches(searches, region_of("box")[SOME], predict)
    assert verdicts.white_box.tolist() == truly_safe("box").tolist()
    assert not verdicts.certified.any()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["deletion", "l1"])
def test_a_black_box_attack_obeys_the_threat_and_comes_near_the_exact_answer(name):
    verdicts = run_searches([evolution(forest().scores, 1000, 0)], region_of(name)[SOME], predict)
    assert verdicts.white_box.sum() <= truly_safe(name).sum() + 1
    assert_allowed(verdicts, name)


@pytest.mark.parametrize("threshold", [None, 0.25, 0.5])
def test_the_search_settles_a_random_forests_ties(threshold):
    """Whole votes tie exactly. Where a fraction is in the tie, only the model can say."""
    rng = np.random.default_rng(0)
    x = rng.integers(25, size=(400, 2)).astype(float)
    y = (x.sum(1) + 3 * rng.normal(size=400) > 24).astype(int)
    model = RandomForestClassifier(4, random_state=0).fit(x, y)
    near = [np.maximum(x + step, 0) for step in np.mgrid[-1:2, -1:2].reshape(2, -1).T]
    shares = np.array([model.predict_proba(rows)[:, 1] for rows in near])
    flagged = shares >= threshold if threshold else shares > 0.5
    safe = (flagged == y).all(0)
    votes = np.array([[tree.predict_proba(rows)[:, 1] for tree in model] for rows in near])
    tied = np.isclose(shares, threshold or 0.5)
    pure = ~(tied & (votes % 1).any(1)).any(0)
    assert (safe & pure & tied.any(0)).any()
    assert (safe & ~pure).any() == (threshold == 0.5)

    result = audit(model, x, y, {"others": 1}, threshold=threshold)
    real = result.model
    quick = forest_searches(real.structure, real.tolerance)
    verdicts = run_searches(quick, result.region, real.predict)
    assert verdicts.certified.tolist() == (safe & pure).tolist()
    exact = forest_searches(real.structure, real.tolerance, "exact", predict=real.predict)
    verdicts = run_searches(exact, result.region, real.predict)
    assert verdicts.certified.tolist() == verdicts.white_box.tolist() == safe.tolist()


def test_relations_tie_in_the_columns_that_a_model_does_not_read():
    threat = region_of("relations").threat
    assert threat.tied([3, 2]) == [3, 2, 0, 1, 4]
    assert threat.tied([3]) == [3]


@pytest.mark.parametrize(
    ("name", "costs"), [("l1", [0, 0.5, 0.9, 1.4]), ("relations", [0, 0.5, 1, 0.5])]
)
def test_a_change_costs_its_length_in_a_ball_and_else_its_share_of_the_budgets(name, costs):
    row = TABLE[:1].assign(a=4.0, b=4.0, colour="red", flag=0.0)
    changed = [row, row.assign(a=5.0), row.assign(a=5.0, b=3.0), row.assign(flag=1.0, b=5.0)]
    points = np.vstack([SCHEMA.values(frame) for frame in changed])
    region = Region.around(region_of(name).threat, points[[0] * 4], np.zeros(4, int))
    assert region.cost(points).tolist() == pytest.approx(costs)
