"""Networks under balls, relations, counts of changes and derived columns, against brute force."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from brute_force import RULES, THREATS, small_table, variants
from helpers import random_network, searched

from robusta_cli.attacks.build import input_region, table_threat
from robusta_cli.attacks.thermometer import Thermometer
from robusta_cli.classifiers.network import Network
from robusta_cli.evaluation.on_tables import LoadedNetwork, network_searches, saved_network, shifted
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.tables.encoding import Encoding
from robusta_cli.tables.schema import Feature, Schema, same
from robusta_cli.threats.region import Region
from robusta_cli.threats.scope import Scope
from robusta_cli.threats.spec import ThreatSpec
from robusta_cli.threats.threat import resolve_threat
from robusta_cli.verify.bounds import TUNED, margin_bounds
from robusta_cli.verify.splitting import SPLITTING

TABLE = small_table(300, 1, derived=True)[0]
FULL = small_table(300, 1, blanks=False, derived=True)[0]
SCHEMA = Schema.fit(FULL)
SOME = TABLE[:10]
KEYS = RULES | {
    name: THREATS[name] | {"frozen": ["share", "mix"]} for name in ("relations", "l1", "l2")
}
STEPS = Thermometer(
    torch.tensor([0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 4, 5, 6, 7, 8, 9, 10]),
    torch.tensor([2.3, 4.5, 7.1] * 3 + [0.5] * 6 + [0.93, 0.27]).double(),
)


def threat_of(keys, schema=SCHEMA):
    return resolve_threat(ThreatSpec(**keys), Scope(schema.features, "012"))


@cache
def network_of(kind):
    """A small one whose decisions vary. A `narrow` one reads only the first two features."""
    classifier = {
        "hidden": random_network(3, 11, 6, 3),
        "narrow": random_network(3, 2, 6, 3),
        "thresholds": replace(random_network(4, 17, 6, 3), steps=STEPS),
    }[kind]
    schema = SCHEMA.subset([0, 1]) if kind == "narrow" else SCHEMA
    network = saved_network(classifier, schema, scaled=False)
    favour = [
        {"hidden": 0.15, "narrow": 0.25, "thresholds": 0.4}[kind],
        0,
        0,
    ]  # so that some rows are safe
    return shifted(network, favour - network.scores(SCHEMA.values(FULL)).mean(0))


class Case:
    def __init__(self, kind, name):
        self.network = network_of(kind)
        x = SCHEMA.values(SOME)
        labels = self.network.scores(x).argmax(1)
        self.region = Region.around(threat_of(KEYS[name]), x, labels)
        self.variants = [SCHEMA.values(variants(row, KEYS[name])) for _, row in SOME.iterrows()]
        pairs = zip(self.variants, labels, strict=True)
        self.safe = np.array([(self.network.scores(v).argmax(1) == y).all() for v, y in pairs])

    def obeyed_by(self, evasions):
        pairs = zip(self.variants, evasions, strict=True)
        return all(same(variants, evasion).all(1).any() for variants, evasion in pairs)


@pytest.mark.slow
@pytest.mark.parametrize("name", KEYS)
@pytest.mark.parametrize("kind", ["hidden", "narrow", "thresholds"])
def test_each_verifier_and_attack_alone_keeps_to_brute_force(kind, name):
    case = Case(kind, name)
    assert np.isnan(case.region.x).any() and 0 < case.safe.sum() < len(SOME)
    encoding = case.network.encoding
    low, high = input_region(case.region, encoding).hull()
    for row, made in enumerate(case.variants):
        inputs = torch.from_numpy(encoding.inputs(made))
        assert ((low[row] <= inputs) & (inputs <= high[row])).all()

    loaded = LoadedNetwork(case.network)
    solved = searched(case.network, case.region, [loaded.solver()])
    assert solved.certified.tolist() == case.safe.tolist() == (~solved.broken).tolist()
    assert case.obeyed_by(solved.evasions)
    for verifier in (TUNED, SPLITTING):
        verdicts = searched(case.network, case.region, [loaded.search_by(verifier)])
        assert not (verdicts.certified & ~case.safe).any()
    for attack in ("fgsm", "pgd", "random"):
        [search] = network_searches(case.network, AttackSettings(name=attack, steps=2), "none")
        evasions = search.run(case.region, math.inf).evasions
        assert case.obeyed_by(evasions if kind != "narrow" else case.region.project(evasions))


@pytest.mark.parametrize("name", ["l2", "one change", "relations"])
@pytest.mark.parametrize("kind", ["hidden", "thresholds"])
def test_the_attack_alone_breaks_most_of_what_can_be_broken(kind, name):
    case = Case(kind, name)
    searches = network_searches(case.network, AttackSettings(name="strong", queries=30), "none")
    broken = searched(case.network, case.region, searches).broken
    assert broken.sum() >= 0.5 * (~case.safe).sum() > 0


@pytest.mark.parametrize("name", ["l1", "l2"])
def test_bounds_behind_thresholds_hold_in_a_ball_and_beat_its_box(name):
    case = Case("thresholds", name)
    network = LoadedNetwork(case.network).classifier
    region = input_region(case.region, case.network.encoding)
    bounds = margin_bounds(network, region, tuning=2)
    for row, label in enumerate(case.region.labels):
        scores = case.network.scores(case.variants[row])
        leads = np.delete((scores - scores[:, [label]]).max(0) - bounds[row].numpy(), label)
        assert (leads <= 1e-9).all()
    in_box = margin_bounds(network, replace(region, rules=None), tuning=2)
    assert bounds.amax(1).mean() < in_box.amax(1).mean()


def test_a_linear_model_in_an_l2_ball_has_its_closed_form():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 6))
    weight = rng.normal(size=6)
    schema = Schema([Feature(name, "number", minimum=-1, maximum=1) for name in "abcdef"])
    layer = torch.tensor(np.outer([0, 1], weight)), torch.zeros(2).double()
    network = saved_network(Network((layer,)), schema, scaled=False)
    region = Region.around(threat_of({"ball": {"radius": 0.3}}, schema), x, 1 * (x @ weight > 0))
    solved = searched(network, region, [LoadedNetwork(network).solver()])
    expected = abs(x @ weight) > 0.6 * np.linalg.norm(weight)
    assert solved.white_box.tolist() == solved.certified.tolist() == expected.tolist()


@pytest.mark.parametrize("name", ["derived and deleted", "by level"])
def test_the_threat_that_training_sees_holds_every_allowed_row(name):
    encoding = Encoding(SCHEMA)
    values = SCHEMA.values(FULL)
    x = torch.from_numpy(encoding.scaled(values[:10]))
    threat = table_threat(threat_of(RULES[name]), values)
    low, high = threat.around(x, torch.zeros(len(x)).long()).hull()
    for at, (_, row) in enumerate(FULL[:10].iterrows()):
        made = torch.from_numpy(encoding.scaled(SCHEMA.values(variants(row, RULES[name]))))
        assert ((low[at] - 1e-5 <= made) & (made <= high[at] + 1e-5)).all()
        if name == "by level":  # and no level besides
            assert torch.equal(made.amax(0)[3:7], high[at, 3:7])
    assert (high - low).max() < 10
