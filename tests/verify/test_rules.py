"""Each kind of rule against brute force, through the library's own `predict`."""

from functools import cache

import pytest
import torch
from brute_force import RULES, small_table, stands, variants
from helpers import random_network
from sklearn.ensemble import HistGradientBoostingClassifier

from robusta_cli import ThreatSpec, audit
from robusta_cli.evaluation.measure import measure
from robusta_cli.problem import CPU, Rows
from robusta_cli.runtime.encoder import Encoder
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.threats.region.on_cells import cell_threat
from robusta_cli.threats.spec.resolved import Scope, resolve_threat
from robusta_cli.verify.bounds import TUNED
from robusta_cli.verify.chain import verify
from robusta_cli.verify.enumeration import ENUMERATION
from robusta_cli.verify.milp import MILP

TABLE, LABELS = small_table(300, 1, derived=True)
LABELS = (LABELS > 0).astype(int)
SOME = slice(12)
FULL = small_table(300, 1, blanks=False, derived=True)[0]
ENCODER = Encoder.fit(FULL)


def resolved(keys):
    return resolve_threat(ThreatSpec(**keys), Scope(ENCODER.features, "012"))


@cache
def trees(columns=tuple(TABLE)):
    model = HistGradientBoostingClassifier(max_iter=5, max_depth=3, learning_rate=0.5)
    return model.fit(TABLE[list(columns)], LABELS)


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
    table, labels, threat = TABLE[SOME], LABELS[SOME], RULES[name]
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
    table, threat = FULL[SOME], cell_threat(resolved(RULES[name]), ENCODER, CPU)
    x = cells_of(table)
    labels = network()(x).argmax(1)
    made = [cells_of(variants(row, RULES[name])) for _, row in table.iterrows()]
    safe = torch.stack(
        [(network()(v).argmax(1) == y).all() for v, y in zip(made, labels, strict=True)]
    )
    assert 0 < safe.sum() < len(safe)

    def obeyed(examples):
        return all((v == example).all(1).any() for v, example in zip(made, examples, strict=True))

    region = threat.around(x, labels)
    # The solver only encloses a formula of another derived column, so it gets a single one.
    for verifier in (ENUMERATION,) if "derived" in RULES[name] else (ENUMERATION, MILP):
        found = verify(network(), region, [verifier])
        assert found.safe.tolist() == safe.tolist() == (~found.broken).tolist()
        assert obeyed(found.examples)
    assert not (verify(network(), region, [TUNED]).safe & ~safe).any()
    for attack in ("fgsm", "pgd", "random"):
        settings = AttackSettings(name=attack, steps=4)
        assert obeyed(measure(network(), Rows(x, labels), threat, settings, effort="none").examples)
