from dataclasses import fields
from types import SimpleNamespace

import numpy as np
import pytest

from robusta_cli.errors import RobustaError
from robusta_cli.runtime.encoder import Encoder, Feature
from robusta_cli.threats.file import (
    ThreatSpec,
    load_threat,
    resolve_threat,
    starting_file,
)

FEATURES = [
    Feature("amount", "number", scale=40, minimum=-5, maximum=500),
    Feature("links", "number", integer=True, scale=2, maximum=9),
    Feature("city", "category", levels=("Bern", "Oslo")),
]
LABELS = ["1", "no"]


@pytest.fixture
def resolve(tmp_path):
    def resolve(text, features=FEATURES, labels=LABELS, encoding="utf-8", **keys):
        path = tmp_path / "threat.yaml"
        path.write_bytes(text.encode(encoding))
        return resolve_threat(load_threat(path), features, labels, **keys)

    return resolve


def test_the_default_threat_follows_each_spread():
    threat = resolve_threat(None, FEATURES, LABELS)
    assert threat.up.tolist() == threat.down.tolist() == [10, 1, 0]
    assert threat.low.tolist() == [-np.inf, 0, -np.inf]
    assert (threat.flips, threat.deletions, threat.attackers.tolist()) == (1, 0, [True, True])
    assert threat.describe() == ["±10", "±1, whole, ≥ 0", "may flip"]
    assert resolve_threat(ThreatSpec(eps=9), FEATURES, LABELS, eps=1.3).up.tolist() == [52, 2, 0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_sets_budgets_in_real_units(resolve, encoding):
    text = """
        deletions: 1
        attackers: no
        frozen: [city]
        columns:
          amount: {budget: 8/255, direction: Increase, max: 1e3, deleted_value: -1}
          links: {down: 2.9, up: 1e-3, min: 0.5, deletable: no}
    """
    threat = resolve(text.replace("\n", "\r\n"), encoding=encoding)
    assert (threat.down.tolist(), threat.up.tolist()) == ([0, 2, 0], [8 / 255, 0, 0])
    assert (threat.low[1], threat.high[0], threat.deleted_value[0]) == (1, 1000, -1)
    assert threat.deletable.tolist() == [True, False, False]
    assert (threat.flips, threat.attackers.tolist()) == (0, [False, True])


def test_a_column_that_nothing_can_move_is_frozen(resolve):
    threat = resolve("others: frozen\ncolumns: {links: 0.9, id: 3}", ignored=["id"])
    assert threat.describe() == ["frozen"] * 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has none"),
        ("version: 2\nnovelty: 1", "version '2'.*Upgrade"),
        ("epss: 1", "Did you mean 'eps'"),
        ("eps: 1\neps: 2", "Line 2 repeats"),
        ("eps: nan", "eps: give a number"),
        ("eps: 1/0", "eps: give a number"),
        ("eps: -1", "eps: .*greater than or equal to 0"),
        ("flips: 1.5", "flips: .*integer"),
        ("flips: 2", "flips: 2.*Lower"),
        ("deletions: 4", "deletions: 4.*Lower"),
        ("attackers: [noo]", "Did you mean 'no'"),
        ("attackers: []", "no attackers"),
        ("columns: {amout: 1}", "Did you mean 'amount'"),
        ("columns: {amount: {buget: 1}}", "amount: .*Did you mean 'budget'"),
        ("columns: {amount: frozn}", "Did you mean 'frozen'"),
        ("columns: {amount: 1, Amount: 2}", "two rules"),
        ("columns: {amount: {frozen: true, budget: 1}}", "frozen column"),
        ("columns: {amount: {direction: increase, down: 1}}", "the other way"),
        ("columns: {amount: {min: 3, max: 2}}", "Check min and max"),
        ("columns: {links: {deleted_value: -1}}", "deleted_value"),
        ("columns: {city: increase}", "category or flag"),
        ("columns:\n\tamount: 1", "Line 2 is not valid YAML"),
        ("eps: !!python/name:math.pi", "eps: give a number"),
    ],
)
def test_a_faulty_threat_is_explained(resolve, text, message):
    with pytest.raises(RobustaError, match=message):
        resolve(text)


def test_names_that_yaml_would_convert_stay_text(resolve):
    features = [Feature(name, "number") for name in ("1", "null", "no", "${x}", "1.0")]
    threat = resolve("columns:\n  1: 1\n  null: 2\n  no: 3\n  ${x}: 4\n  1.0: 5\n", features)
    assert threat.up.tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("seed", range(8))
def test_the_starting_file_loads_back_whatever_the_names(resolve, seed):
    rng = np.random.default_rng(seed)
    names = ["<script>", "=1+1", "${x}", "null", "a: b # c", 'q"\\', "données\n", "x" * 1100, "<<"]
    features = [Feature(name, "number", scale=rng.random(), maximum=9) for name in names]
    features.append(Feature("1", "category", levels=("a\nb", "#")))
    rules = [{}, "frozen", "decrease", 1e-7, {"up": 2.5, "min": -np.inf, "integer": True}]
    spec = ThreatSpec(
        eps=rng.random(),
        deletions=seed % 2,
        attackers=names[: 1 + seed],
        columns={name: rules[rng.integers(len(rules))] for name in names[1:]},
        others={"max": 20},
    )
    threat = resolve_threat(spec, features, names)
    prepared = SimpleNamespace(labels=names, encoder=Encoder(features))
    loaded = resolve(starting_file(prepared, threat), features, names)
    for field in fields(threat):
        np.testing.assert_equal(getattr(loaded, field.name), getattr(threat, field.name))
