"""Every verifier and attack against brute force, on small tables with every kind of move."""

import math
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CPU, random_network

from robusta_cli import ThreatSpec
from robusta_cli.attacks.on_cells import cell_threat
from robusta_cli.attacks.thermometer import Thermometer
from robusta_cli.black_box.enumeration import ENUMERATION
from robusta_cli.classifiers.scaled import Scaled, on_cells
from robusta_cli.evaluation.measure import measure
from robusta_cli.problem import Rows
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.tables.schema import Schema
from robusta_cli.threats.threat import Scope, resolve_threat
from robusta_cli.verify.bounds import INTERVALS, LINEAR, TUNED
from robusta_cli.verify.chain import verify
from robusta_cli.verify.milp import MILP

COLOURS, SHAPES = ["blue", "green", "red"], ["flat", "round"]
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
        encoder, (sizes, steps), (flips, deletions) = (
            Schema.fit(frame),
            MODELS[model],
            THREATS[threat],
        )
        rules = {"a": 1, "b": {"budget": 2.5, "direction": "increase"}}
        spec = ThreatSpec(flips=flips, deletions=deletions, columns=rules)
        resolved = resolve_threat(spec, Scope(encoder.features, list("xyz")[: sizes[-1]]))
        self.threat, self.x = (
            cell_threat(resolved, encoder, CPU),
            torch.tensor(encoder.cells(frame)),
        )
        self.variants = [
            torch.tensor(
                encoder.cells(pd.DataFrame(variants(row, flips, deletions), columns=frame.columns))
            )
            for row in frame.itertuples(index=False)
        ]
        classifier = on_cells(replace(random_network(1, *sizes), steps=steps), encoder)
        for favour in np.linspace(0, 2, 21):  # until some rows are safe and some are not
            offsets = favour * torch.eye(sizes[-1])[0] - classifier(self.x).mean(0)
            self.classifier = classifier.shifted(offsets)
            self.labels = self.classifier(self.x).argmax(1)
            pairs = zip(self.variants, self.labels, strict=True)
            self.safe = torch.stack([(self.classifier(v).argmax(1) == y).all() for v, y in pairs])
            if self.safe.sum() >= 4:
                break
        assert 4 <= self.safe.sum() < ROWS
        self.region = self.threat.around(self.x, self.labels)

    def obeyed_by(self, examples):
        pairs = zip(self.variants, examples, strict=True)
        return all((variants == example).all(1).any() for variants, example in pairs)


@pytest.mark.parametrize("threat", THREATS)
@pytest.mark.parametrize("model", MODELS)
def test_against_brute_force(model, threat):
    case = Case(model, threat)
    exact = verify(case.classifier, case.region, [ENUMERATION])
    assert torch.equal(exact.safe, case.safe) and torch.equal(exact.broken, ~case.safe)
    assert case.obeyed_by(exact.examples)

    for attack in (None, "pgd", "strong", "random"):
        settings = attack and AttackSettings(name=attack, targets=2, queries=5)
        found = measure(case.classifier, Rows(case.x, case.labels), case.threat, settings)
        assert case.obeyed_by(found.examples)
        assert not (found.certified & ~case.safe).any() and not (case.safe & ~found.white_box).any()
    if model in ("linear", "additive") and threat in ("moves", "a flip", "two flips"):
        assert torch.equal(found.certified, case.safe)

    network, region = case.classifier, case.region
    if isinstance(network, Scaled):
        network, region = network.inner, region.through(network.scaling.apply, torch.arange(7))
    for verifier in (INTERVALS, LINEAR, TUNED):
        if verifier.supports(network, case.threat):
            assert not (verifier.verify(network, region, math.inf).safe & ~case.safe).any()
    solved = MILP.verify(network, region, math.inf)
    assert torch.equal(solved.safe, ~solved.broken) and not (solved.safe & ~case.safe).any()
    assert (network(solved.examples).argmax(1) != case.labels)[solved.broken].all()
    if network.steps:  # elsewhere the program lets whole numbers be fractions
        assert torch.equal(solved.safe, case.safe) and case.obeyed_by(solved.examples)


@pytest.mark.parametrize("threat", ["moves", "a flip", "a deletion", "two flips"])
def test_an_additive_models_attack_and_bound_meet(threat):
    case = Case("additive", threat)
    found = measure(case.classifier, Rows(case.x, case.labels), case.threat, AttackSettings())
    assert torch.equal(found.white_box, case.safe) and torch.equal(found.certified, case.safe)


def test_a_row_that_runs_out_of_time_is_undecided():
    case = Case("thresholds", "all")
    verdicts = verify(case.classifier, case.region, [ENUMERATION, TUNED, MILP], seconds=-1)
    assert not verdicts.safe.any() and not verdicts.broken.any()


def test_a_false_counterexample_breaks_nothing():
    case = Case("linear", "moves")

    def accuse(classifier, region, deadline):
        return replace(LINEAR.verify(classifier.inner, region, -1), broken=region.active)

    assert not verify(case.classifier, case.region, [replace(LINEAR, verify=accuse)]).broken.any()


def test_a_blank_cell_is_not_moved():
    case = Case("linear", "moves")
    blank = torch.zeros_like(case.x, dtype=torch.bool).index_fill(1, torch.tensor([0]), True)
    rows = Rows(case.x, case.labels, blank=blank)
    moved = measure(case.classifier, rows, case.threat, AttackSettings()).examples != case.x
    assert not moved[:, 0].any() and moved[:, 1].any()
