"""Each kind of rule against brute force, through the library's own `predict`."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from brute_force import DERIVED, FORMULAS, RULES, small_table, stands, variants
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from robusta_cli import RobustaClassifier, ThreatSpec, audit
from robusta_cli.black_box.enumeration import enumeration
from robusta_cli.black_box.evolution import evolution
from robusta_cli.evaluation.on_tables import network_searches
from robusta_cli.export.network import SavedNetwork
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.tables.encoding import Encoding
from robusta_cli.tables.schema import Schema, same
from robusta_cli.threats.region import Region
from robusta_cli.threats.threat import Scope, resolve_threat
from robusta_cli.threats.verdicts import run_searches

TABLE, LABELS = small_table(300, 1, derived=True)
LABELS = (LABELS > 0).astype(int)
SOME = slice(10)
FULL = small_table(300, 1, blanks=False, derived=True)[0]
SCHEMA = Schema.fit(FULL)


def resolved(keys):
    return resolve_threat(ThreatSpec(**keys), Scope(SCHEMA.features, "012"))


@cache
def trees():
    model = HistGradientBoostingClassifier(max_iter=5, max_depth=3, learning_rate=0.5)
    return model.fit(TABLE, LABELS)


@cache
def network():
    """A small one whose decisions vary, and which reads a blank as the median."""
    rng = np.random.default_rng(3)
    layers = [
        {"weight": rng.normal(size=(outputs, inputs)) / inputs**0.5, "bias": np.zeros(outputs)}
        for inputs, outputs in ((11, 6), (6, 3))
    ]
    saved = SavedNetwork(Encoding(SCHEMA), {"kind": "network", "layers": layers, "steps": None})
    layers[-1]["bias"] -= saved.scores(SCHEMA.values(FULL)).mean(0)
    return saved


def among(found, table, threat):
    """Whether each row of `found` is one that the threat allows in place of that of `table`."""
    return all(
        len(found.loc[[index]].merge(variants(table.loc[index], threat)[found.columns]))
        for index in found.index
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", RULES)
def test_an_audit_of_trees_equals_brute_force(name):
    table, labels, threat = TABLE[:16], LABELS[:16], RULES[name]
    result = audit(trees(), table, labels, threat=threat, train=TABLE)
    expected = stands(trees().predict, table, labels, threat)
    assert 0 < expected.sum() < (trees().predict(table) == labels).sum()
    assert result.undecided == 0
    assert set(result.evasions.index) == set(
        table.index[(trees().predict(table) == labels) & ~expected]
    )
    assert (trees().predict(result.evasions) != labels[result.evasions.index]).all()
    assert among(result.evasions, table, threat)


@pytest.mark.slow
@pytest.mark.parametrize("name", RULES)
def test_each_search_alone_keeps_to_brute_force_on_a_network(name):
    def predict(values):
        return network().scores(values).argmax(1)

    table = TABLE[SOME]
    x = SCHEMA.values(table)
    region = Region.around(resolved(RULES[name]), x, predict(x))
    made = [SCHEMA.values(variants(row, RULES[name])) for _, row in table.iterrows()]
    safe = np.array([len(set(predict(rows))) == 1 for rows in made])
    assert np.isnan(x).any() and 0 < safe.sum() < len(safe)

    every_row = run_searches([enumeration(network().scores)], region, predict)
    assert every_row.certified.tolist() == safe.tolist() == (~every_row.broken).tolist()
    attack = evolution(network().scores, 2000, 0)
    assert run_searches([attack], region, predict).broken.tolist() == (~safe).tolist()
    for search in [attack, *network_searches(network(), AttackSettings(steps=2), "exact")]:
        verdicts = run_searches([search], region, predict)
        assert not (verdicts.certified & ~safe).any()
        for rows, evasion in zip(made, verdicts.evasions, strict=True):
            assert same(rows, evasion).all(1).any()


def test_a_model_that_reads_only_a_derived_column_is_evaded_through_its_parts():
    table, threat = FULL[:40], {"columns": {"a": 1}, "others": "frozen", "derived": DERIVED}
    model = HistGradientBoostingClassifier(max_iter=5).fit(FULL[["share"]], FULL.share > 1)
    labels = model.predict(table[["share"]])
    moved = [((table.a + step).clip(0) / (table.b + 1)).to_frame("share") for step in (-1, 1)]
    expected = np.all([model.predict(each) == labels for each in moved], 0)
    result = audit(model, table, labels, threat=threat)
    assert 0 < len(result.evasions) == (~expected).sum() and result.undecided == 0
    for name, (_, compute) in FORMULAS.items():
        assert result.evasions[name].tolist() == compute(result.evasions).tolist()


def test_a_row_whose_divisor_may_be_zero_is_never_proved():
    X = pd.DataFrame({"a": np.arange(40.0) % 5 + 2, "b": np.arange(40.0) % 4 + 1})
    X["share"] = X.a / X.b
    model = LogisticRegression().fit(X, X.share > 5.5)
    threat = {"columns": {"a": 0, "b": 1}, "derived": {"share": "a / b"}}
    result = audit(model, X, model.predict(X), threat=threat)
    broken = X.index.isin(result.evasions.index)
    assert result.undecided == ((X.b == 1) & ~broken).sum() > 0
    assert any("dividing by zero: 10 " in note for note in result.notes)
    threat["columns"]["b"] = {"budget": 1, "min": 1}
    assert audit(model, X, model.predict(X), threat=threat).undecided == 0


def test_a_formula_of_fractions_is_decided_as_by_its_closed_form():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(2, 4, (200, 2)), columns=["a", "b"]).eval("ratio = a / b")
    model = LogisticRegression().fit(X, X.ratio > 1)
    threat = {"columns": {"a": 0.3, "b": 0.3}, "derived": {"ratio": "a / b"}, "changes": 1}
    rows, labels = X[:25], model.predict(X[:25])
    ends = [rows.assign(**{name: rows[name] + step}) for name in "ab" for step in (-0.3, 0.3)]
    expected = np.all([model.predict(end.eval("ratio = a / b")) == labels for end in ends], 0)
    result = audit(model, rows, labels, threat=threat)
    assert 0 < len(result.evasions) == (~expected).sum() and result.undecided == 0


@pytest.mark.slow
def test_the_answer_is_the_same_in_any_units():
    def certified(unit):
        rng = np.random.default_rng(0)
        a, c = rng.uniform(0, 10, (2, 60))
        X = pd.DataFrame({"a": a * unit, "b": (a + rng.uniform(0, 2, 60)) * unit, "c": c})
        model = make_pipeline(StandardScaler(), LogisticRegression()).fit(X, a + c > 10)
        budgets, ball = {"a": 2 * unit, "b": 0.5 * unit, "c": 1}, {"norm": "l1", "radius": 0.25}
        threat = ThreatSpec(columns=budgets, relations=["a <= b"], ball=ball)
        result = audit(model, X, a + c > 10, threat=threat)
        return result.white_box, result.certified

    attacked, proved = certified(1)
    assert certified(1e15) == certified(1e-9) == (attacked, proved) == (proved, proved)


def test_deleting_a_cell_that_equals_its_fill_still_voids_a_relation():
    X = pd.DataFrame({"a": np.arange(9.0), "b": np.arange(9.0) + 1})
    model = make_pipeline(SimpleImputer(), LogisticRegression(C=1e4)).fit(X, X.a > 4)
    model[-1].coef_, model[-1].intercept_ = np.array([[1.0, 0]]), np.array([-4.5])
    columns = {"a": {"budget": 1, "deletable": False}, "b": 0}
    threat = ThreatSpec(deletions=1, columns=columns, relations=["b - a == 1"])
    evasions = audit(model, X[4:6], [False, True], threat, train=X).evasions
    assert evasions.a.tolist() == [5, 4] and evasions.b.isna().all()


@pytest.mark.slow
@pytest.mark.parametrize("model", ["robust_trees", "additive"])
def test_select_proves_what_brute_force_finds_under_every_rule(model):
    threat = RULES["all at once"]
    fitted = RobustaClassifier(threat=threat, model=model, method="all", evidence=False)
    table, labels = TABLE[SOME], fitted.fit(TABLE, LABELS).predict(TABLE[SOME])
    assert fitted.prove(table).tolist() == stands(fitted.predict, table, labels, threat).tolist()
