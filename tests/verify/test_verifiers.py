"""Every verifier and attack against brute force, on small tables with every kind of move."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import random_network, searched

from robusta_cli import ThreatSpec
from robusta_cli.attacks.build import input_region
from robusta_cli.attacks.thermometer import Thermometer
from robusta_cli.evaluation.on_tables import LoadedNetwork, network_searches, saved_network, shifted
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.tables.schema import Schema, same
from robusta_cli.threats.region import Region
from robusta_cli.threats.scope import Scope
from robusta_cli.threats.threat import resolve_threat
from robusta_cli.verify.bounds import INTERVALS, LINEAR, TUNED
from robusta_cli.verify.chain import ENUMERATION, MILP, verify
from robusta_cli.verify.splitting import SPLITTING

COLOURS = ["blue", "green", "red"]
SHAPES = ["flat", "round"]
ROWS = 24
THREATS = {
    "moves": (0, 0),
    "a flip": (1, 0),
    "a deletion": (0, 1),
    "two flips": (2, 0),
    "all": (1, 1),
}
STEPS = Thermometer(
    torch.tensor([0, 0, 0, 1, 1, 2, 3, 4, 5, 6]),
    torch.tensor([-0.4, 0.1, 0.5, -0.3, 0.2, 0.5, 0.5, 0.5, 0.5, 0.5]),
)
MODELS = {
    "linear": ((7, 3), None),
    "one layer": ((7, 6, 3), None),
    "two layers": ((7, 5, 4, 2), None),
    "additive": ((10, 3), STEPS),
    "thresholds": ((10, 6, 3), STEPS),
}


def variants(row, flips, deletions):
    """Write out the threat by hand: `a` moves by one, and `b` rises by up to two."""
    a, b, colour, shape = row
    options = [
        [(v, 0, 0) for v in (a - 1, a, a + 1) if v >= 0] + [(None, 0, 1)],
        [(v, 0, 0) for v in (b, b + 1, b + 2)] + [(None, 0, 1)],
        *(
            [(own, 0, 0), (None, 0, 1), *((v, 1, 0) for v in [*levels, None])]
            for own, levels in ((colour, COLOURS), (shape, SHAPES))
        ),
    ]
    for choice in product(*options):
        values, flipped, deleted = zip(*choice, strict=True)
        if sum(flipped) <= flips and sum(deleted) <= deletions:
            yield values


class Case:
    def __init__(self, model, threat):
        rng = np.random.default_rng(len(model) + len(threat))
        numbers = {name: rng.integers(0, 12, ROWS) for name in "ab"}
        levels = {"colour": rng.choice(COLOURS, ROWS), "shape": rng.choice(SHAPES, ROWS)}
        frame = pd.DataFrame(numbers | levels)
        schema = Schema.fit(frame)
        sizes, steps = MODELS[model]
        flips, deletions = THREATS[threat]
        rules = {"a": 1, "b": {"budget": 2.5, "direction": "increase"}}
        spec = ThreatSpec(flips=flips, deletions=deletions, columns=rules)
        self.threat = resolve_threat(spec, Scope(schema.features, list("xyz")[: sizes[-1]]))
        self.x = schema.values(frame)
        self.variants = [
            schema.values(pd.DataFrame(variants(row, flips, deletions), columns=frame.columns))
            for row in frame.itertuples(index=False)
        ]
        network = saved_network(replace(random_network(1, *sizes), steps=steps), schema)
        for favour in np.linspace(0, 2, 21):  # until some rows are safe and some are not
            offsets = favour * np.eye(sizes[-1])[0] - network.scores(self.x).mean(0)
            self.network = shifted(network, offsets)
            self.labels = self.network.scores(self.x).argmax(1)
            pairs = zip(self.variants, self.labels, strict=True)
            self.safe = np.array([(self.network.scores(v).argmax(1) == y).all() for v, y in pairs])
            if self.safe.sum() >= 4:
                break
        assert 4 <= self.safe.sum() < ROWS
        self.region = Region.around(self.threat, self.x, self.labels)
        self.loaded = LoadedNetwork(self.network)

    def obeyed_by(self, evasions):
        pairs = zip(self.variants, evasions, strict=True)
        return all(same(variants, evasion).all(1).any() for variants, evasion in pairs)


@pytest.mark.slow
@pytest.mark.parametrize("threat", THREATS)
@pytest.mark.parametrize("model", MODELS)
def test_against_brute_force(model, threat):
    case = Case(model, threat)
    for attack in ("pgd", "strong", "random"):
        settings = AttackSettings(name=attack, targets=2, queries=5)
        [search] = network_searches(case.network, settings, "none")
        claims = search.run(case.region, math.inf)
        assert case.obeyed_by(claims.evasions)
        fooled = case.network.scores(claims.evasions).argmax(1) != case.labels
        assert claims.broken.tolist() == fooled.tolist()

    bounded = searched(case.network, case.region, network_searches(case.network, None, "bounds"))
    if model in ("linear", "additive") and threat in ("moves", "a flip", "two flips"):
        assert bounded.certified.tolist() == case.safe.tolist()
    for verifier in (INTERVALS, LINEAR, TUNED, SPLITTING):
        verdicts = searched(case.network, case.region, [case.loaded.search_by(verifier)])
        assert not (verdicts.certified & ~case.safe).any()

    claims = case.loaded.solver().run(case.region, math.inf)
    assert (claims.certified != claims.broken).all() and not (claims.certified & ~case.safe).any()
    assert (case.network.scores(claims.evasions).argmax(1) != case.labels)[claims.broken].all()
    if not case.loaded.scaled:  # behind a scaling the program lets whole numbers be fractions
        assert claims.certified.tolist() == case.safe.tolist() and case.obeyed_by(claims.evasions)


@pytest.mark.parametrize("threat", ["moves", "a flip", "a deletion", "two flips"])
def test_an_additive_models_attack_and_bound_meet(threat):
    case = Case("additive", threat)
    searches = network_searches(case.network, AttackSettings(), "bounds")
    verdicts = searched(case.network, case.region, searches)
    assert verdicts.white_box.tolist() == verdicts.certified.tolist() == case.safe.tolist()


def test_a_row_that_runs_out_of_time_is_undecided():
    case = Case("thresholds", "all")
    for search in network_searches(case.network, AttackSettings(), "exact"):
        assert search.run(case.region, -math.inf).undecided.all()
    region = input_region(case.region, case.network.encoding)
    verdicts = verify(case.loaded.classifier, region, [ENUMERATION, TUNED, MILP], seconds=-1)
    assert not verdicts.safe.any() and not verdicts.broken.any()


def test_a_false_counterexample_breaks_nothing():
    case = Case("additive", "moves")

    def accuse(classifier, region, deadline):
        return replace(LINEAR.verify(classifier, region, -1), broken=region.active)

    region = input_region(case.region, case.network.encoding)
    assert not verify(case.loaded.classifier, region, [replace(LINEAR, verify=accuse)]).broken.any()


def test_a_blank_cell_is_not_moved():
    case = Case("linear", "moves")
    case.x[:, 0] = np.nan
    [attack] = network_searches(case.network, AttackSettings(), "none")
    claims = attack.run(Region.around(case.threat, case.x, case.labels), math.inf)
    moved = ~same(claims.evasions, case.x)
    assert not moved[:, 0].any() and moved[:, 1].any()
