"""Each kind of rule against brute force, through the library's own `predict`."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from brute_force import DERIVED, FORMULAS, RULES, small_table, stands, variants
from helpers import random_network
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from robusta_cli import RobustaClassifier, ThreatSpec, audit
from robusta_cli.attacks.on_cells import cell_threat, table_threat
from robusta_cli.black_box.enumeration import ENUMERATION
from robusta_cli.classifiers.network import Network
from robusta_cli.evaluation.measure import measure
from robusta_cli.problem import CPU, Rows
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.tables.schema import Schema
from robusta_cli.threats.threat import Scope, resolve_threat
from robusta_cli.verify.bounds import TUNED
from robusta_cli.verify.chain import verify
from robusta_cli.verify.milp import MILP
from robusta_cli.verify.splitting import SPLITTING

TABLE, LABELS = small_table(300, 1, derived=True)
LABELS = (LABELS > 0).astype(int)
SOME = slice(10)
FULL = small_table(300, 1, blanks=False, derived=True)[0]
ENCODER = Schema.fit(FULL)


def resolved(keys):
    return resolve_threat(ThreatSpec(**keys), Scope(ENCODER.features, "012"))


@cache
def trees():
    model = HistGradientBoostingClassifier(max_iter=5, max_depth=3, learning_rate=0.5)
    return model.fit(TABLE, LABELS)


@cache
def network():
    """A small one whose decisions vary, and which reads a blank as the median."""
    x, net = torch.from_numpy(ENCODER.cells(FULL)), random_network(3, 11, 6, 3)
    return net.shifted(-net(x).mean(0))


def cells_of(table):
    return torch.from_numpy(ENCODER.cells(table))


def among(found, table, threat):
    """Whether each row of `found` is one that the threat allows in place of that of `table`."""
    return all(
        len(found.loc[[index]].merge(variants(table.loc[index], threat)[found.columns]))
        for index in found.index
    )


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


@pytest.mark.parametrize("name", RULES)
def test_each_verifier_and_attack_alone_keeps_to_brute_force_on_a_network(name):
    table, threat = TABLE[SOME], cell_threat(resolved(RULES[name]), ENCODER, CPU)
    x, blank = cells_of(table), torch.from_numpy(ENCODER.cells(table, fill=False)).isnan()
    labels = network()(x).argmax(1)
    made = [cells_of(variants(row, RULES[name])) for _, row in table.iterrows()]
    pairs = zip(made, labels, strict=True)
    safe = torch.stack([(network()(v).argmax(1) == y).all() for v, y in pairs])
    assert blank.any() and 0 < safe.sum() < len(safe)

    def obeyed(examples):
        return all((v == example).all(1).any() for v, example in zip(made, examples, strict=True))

    region = threat.around(x, labels, blank)
    low, high = region.hull()
    assert all(((low[at] <= v) & (v <= high[at])).all() for at, v in enumerate(made))
    for verifier in (ENUMERATION, MILP):
        found = verify(network(), region, [verifier])
        assert found.safe.tolist() == safe.tolist() == (~found.broken).tolist()
        assert obeyed(found.examples)
    for verifier in (TUNED, SPLITTING):
        assert not (verify(network(), region, [verifier]).safe & ~safe).any()
    for attack in ("fgsm", "pgd", "random"):
        rows, settings = Rows(x, labels, blank=blank), AttackSettings(name=attack, steps=2)
        assert obeyed(measure(network(), rows, threat, settings, effort="none").examples)


@pytest.mark.parametrize("name", ["derived and deleted", "by level"])
def test_the_threat_that_training_sees_holds_every_allowed_row(name):
    x = torch.from_numpy(ENCODER.transform(FULL[SOME]))
    threat = table_threat(resolved(RULES[name]), ENCODER, CPU, FULL)
    low, high = threat.around(x, torch.zeros(len(x)).long()).hull()
    for at, (_, row) in enumerate(FULL[SOME].iterrows()):
        made = torch.from_numpy(ENCODER.transform(variants(row, RULES[name])))
        assert ((low[at] - 1e-5 <= made) & (made <= high[at] + 1e-5)).all()
        if name == "by level":  # and no level besides
            assert torch.equal(made.amax(0)[3:7], high[at, 3:7])
    assert (high - low).max() < 10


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
    a = np.arange(9.0)
    X, relation = pd.DataFrame({"a": a, "b": a + 1}), "b - a == 1"
    encoder, keys = Schema.fit(X), {"a": {"budget": 1, "deletable": False}, "b": 0}
    spec = ThreatSpec(deletions=1, columns=keys, relations=[relation])
    threat = cell_threat(resolve_threat(spec, Scope(encoder.features, "01")), encoder, CPU)
    net = Network(((torch.tensor([[0.0, 0], [1, 0]]), torch.tensor([0, -4.5])),))
    region = threat.around(torch.tensor([[4.0, 5.0]]).double(), torch.tensor([0]))
    for verifier in (ENUMERATION, MILP):
        found = verify(net, region, [verifier])
        assert found.broken.all() and found.examples.tolist() == [[5, 5]]
        assert region.deleted(found.examples).tolist() == [[False, True]]


@pytest.mark.parametrize("model", ["robust_trees", "additive"])
def test_select_proves_what_brute_force_finds_under_every_rule(model):
    threat = RULES["all at once"]
    fitted = RobustaClassifier(threat=threat, model=model, method="all", evidence=False)
    table, labels = TABLE[SOME], fitted.fit(TABLE, LABELS).predict(TABLE[SOME])
    assert fitted.prove(table).tolist() == stands(fitted.predict, table, labels, threat).tolist()
