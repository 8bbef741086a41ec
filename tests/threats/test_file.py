import json
from dataclasses import fields

import numpy as np
import pytest

from robusta_cli.errors import RobustaError
from robusta_cli.tables.schema import Feature
from robusta_cli.threats.file import load_threat, starting_file
from robusta_cli.threats.formulas import parse_formula
from robusta_cli.threats.spec import ThreatSpec
from robusta_cli.threats.threat import Scope, Threat, resolve_threat

FEATURES = [
    Feature("amount", "number", scale=40, minimum=-5, maximum=500),
    Feature("links", "number", integer=True, scale=2, maximum=9),
    Feature("city", "category", levels=("Bern", "Oslo")),
]
LABELS = ["1", "no"]


@pytest.fixture
def resolve(tmp_path):
    def resolve(
        text, features=FEATURES, labels=LABELS, encoding="utf-8", ignored=(), constants=None, **keys
    ):
        path = tmp_path / "threat.yaml"
        path.write_bytes(text.encode(encoding))
        return resolve_threat(
            load_threat(path), Scope(features, labels, ignored, constants), **keys
        )

    return resolve


def test_the_default_threat_follows_each_spread():
    threat = resolve_threat(ThreatSpec(), Scope(FEATURES, LABELS))
    assert threat.up.tolist() == threat.down.tolist() == [10, 1, 0]
    assert threat.low.tolist() == [-np.inf, 0, -np.inf]
    assert (threat.flips, threat.deletions, threat.attackers.tolist()) == (1, 0, [True, True])
    assert threat.describe() == [
        "may move by up to 10",
        "may move by up to 1 in whole numbers, not below 0",
        "may become any other value",
    ]
    assert resolve_threat(ThreatSpec(eps=9), Scope(FEATURES, LABELS), eps=1.3).up.tolist() == [
        52,
        2,
        0,
    ]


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
    assert (threat.flips, threat.attackers.tolist()) == (1, [False, True])  # to fill a blank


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
        ("eps: nan", "eps: should be a finite number"),
        ("eps: 1/0", "eps: should be a number"),
        ("eps: -1", "eps: .*greater than or equal to 0"),
        ("flips: 1.5", "flips: .*integer"),
        ("flips: 4", "flips: 4.*Lower"),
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
        ("eps: !!python/name:math.pi", "eps: should be a number"),
        ("eps: 1e308", "eps: should be less than or equal to 10{15}"),
        ("columns: [a]", "columns: should be a valid dictionary"),
        ("columns: {amount: -5%}", "amount: budget: should be greater than or equal to 0"),
        ("columns: {amount: {cost: 2}}", "a cost needs a ball"),
        ("columns: {amount: {becomes: Bern}}", "it is a number"),
        ("columns: {city: {becomes: Berne}}", "Did you mean 'Bern'"),
        ("columns: {z*: 1}", "'z.', which is not a column"),
        ("columns: {am*: 1, '*t': 2}", "both match 'amount'"),
        ("columns: {<<: [1]}", "Line 1 .*a mapping for merging"),
        ("columns: &loop {amount: *loop}", "aliases written out"),
        ("ball: {norm: l3, radius: 1}", "ball: norm: should be 'l1' or 'l2'"),
        ("ball: {norm: l1}", "radius: Field required"),
        ("relations: [amount < links]", "should use <= or >="),
        ("relations: [amount * links <= 1]", "not linear"),
        ("relations: [amount / 0 <= 1]", "divides by zero"),
        ("relations: [amount + links]", "cannot be read at its end"),
        ("relations: [amount or links <= 1]", "cannot be read at 'or'"),
        ("relations: [(amount <= 1) + links <= 2]", "cannot be read at '.'"),
        ("relations: [amount <= 1e999]", "finite numbers"),
        ("relations: ['exit(1) <= 2']", "cannot be read at '.'"),
        ("relations: [amount <= link]", "Did you mean 'links'"),
        ("relations: [amount <= city]", "holds words"),
        ("relations: [if amount >= 1 links <= 2]", "cannot be read at 'amount'"),
        ("relations: [if amount >= 1 then]", "cannot be read at its end"),
        ("relations: [(amount >= 1 or links <= 2]", "cannot be read at its end"),
        (f"relations: [{' or '.join(['amount == 1'] * 7)}]", "too many cases"),
        (f"relations: [{'(' * 99}amount >= 1{')' * 99}]", "nested too deeply"),
        pytest.param(f"relations: [{'links <= 1 or ' * 1000}links > 2]", "4,000 names", id="long"),
        ("changes: -1", "changes: should be"),
        ("derived: {amount: log(links)}", "cannot be read at '.'"),
        ("derived: {amount: __import__.os}", "not a column"),
        ("derived: {amount: 2 ** 3}", "names no column"),
        ("derived: {amount: links / (1 - 1)}", "divides by zero"),
        ("derived: {amount: links, links: amount + 1}", "cycle: 'amount' needs 'links' needs"),
        ("derived: {amount: amount}", "cycle"),
        ("derived: {amount: city}", "holds words"),
        ("derived: {city: amount}", "List it in numeric="),
        ("derived: {amount: links}\nfrozen: amount", "follows its parts"),
        ("columns: {city: {becomes: {Berne: Oslo}}}", "Did you mean 'Bern'"),
        ("columns: {city: {becomes: {Bern: {Oslo: 1}}}}", "becomes: should be"),
        ("ball: {radius: 1}\ncolumns: {links: {cost: {up: 1}}}", "lacks down"),
        ("ball: {radius: 1}\ncolumns: {links: {cost: {up: 1, dwn: 2}}}", "Did you mean 'down'"),
        ("ball: {radius: 1}\ncolumns: {links: {cost: {up: 0, down: 2}}}", "cost: up: should be"),
        ("ball: {radius: 1}\ncolumns: {city: {cost: {up: 1, down: 2}}}", "have no order"),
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
    rules = [{}, "frozen", "decrease", "7%", 1e-7, {"up": 2.5, "min": -np.inf, "integer": True}]
    spec = ThreatSpec(
        eps=rng.random(),
        deletions=seed % 2,
        attackers=names[: 1 + seed],
        columns={name: rules[rng.integers(len(rules))] for name in names[1:]},
        others={"max": 20},
        relations=["`=1+1` <= 2 * null"] * (seed % 2),
        ball={"radius": 3} if seed > 5 else None,
    )
    threat = resolve_threat(spec, Scope(features, names))
    loaded = resolve(starting_file(threat), features, names)
    stored = Threat.from_json(json.loads(json.dumps(threat.to_json())))
    for name in {field.name for field in fields(threat)} - {"spec", "scope"}:
        np.testing.assert_equal(getattr(loaded, name), getattr(threat, name))
        np.testing.assert_equal(getattr(stored, name), getattr(threat, name))


def test_merge_keys_share_a_rule(resolve):
    text = "columns:\n  amount: &a {budget: 2, direction: increase}\n  links: {<<: *a, budget: 5}"
    assert resolve(text).describe()[:2] == [
        "may rise by up to 2",
        "may rise by up to 5 in whole numbers",
    ]


@pytest.mark.parametrize("form", ["[{}]", "{{<<: [{}]}}"])
def test_aliases_that_multiply_are_refused(resolve, form):
    lines = [f" - &a{i} " + form.format(f"*a{i - 1}," * 9) for i in range(1, 30)]
    with pytest.raises(RobustaError, match="aliases written out"):
        resolve("\n".join(["version:", " - &a0 {x: y}", *lines]))


@pytest.mark.parametrize(("typed", "labels"), [("1", ["0.0", "1.0"]), ("1.0", ["0", "1"])])
def test_a_class_is_found_however_its_number_is_spelt(resolve, typed, labels):
    assert resolve(f"attackers: [{typed}]", labels=labels).attackers.tolist() == [False, True]


def test_a_name_outranks_a_pattern_and_a_pattern_outranks_others(resolve):
    threat = resolve("others: 7\ncolumns: {'*I*': 10%, city: {becomes: oslo}}")
    assert threat.describe() == [
        "may move by up to 7",
        "may move by up to 10% in whole numbers, not below 0",
        "may become 'oslo'",
    ]
    assert threat.flip_targets(2).tolist() == [1]


def test_a_ball_replaces_the_default_budgets_and_prices_flips(resolve):
    threat = resolve("ball: {radius: 0.5}\nothers: {max: seen}")
    assert threat.describe() == [
        "may move by up to 252.5, not above 500; a unit costs 0.00198",
        "may move by up to 4 in whole numbers, not below 0 or above 9; a unit costs 0.1111",
        "frozen",
    ]
    threat = resolve("ball: {radius: 0.5}\neps: 1\ncolumns: {city: {cost: 0.5}, links: {cost: 1}}")
    assert threat.describe() == [
        "may move by up to 40; a unit costs 0.00198",
        "frozen",
        "may become any other value; that costs 0.5",
    ]


def test_relations_are_brought_to_one_form(resolve):
    text = "relations: ['2 * (Amount - 1) + id >= `links` / 4', '1 <= links = amount']"
    found = resolve(text, ignored=["id"], constants={"id": 5}).relations
    assert [(each.weights, each.bound) for clause in found for each in clause.inequalities] == [
        ({"amount": -2, "links": 0.25}, 3),
        ({"links": -1}, -1),
        ({"links": 1, "amount": -1}, 0),
        ({"links": -1, "amount": 1}, 0),
    ]


EVERY_RULE = """
attackers: [no]
changes: 2
ball: {norm: l1, radius: 30}
derived: {amount: "-links ** 2 / (links + 1)"}
relations: [if links >= 8 then amount <= 0 or amount > 3]
columns:
  links: {cost: {up: 1, down: 5}}
  city: {becomes: {Bern: [Oslo, ""]}, cost: 4}
"""


def test_the_attacker_is_described_in_words_and_prices(resolve):
    threat = resolve(EVERY_RULE)
    assert threat.describe() == [
        "follows links",
        "may fall by up to 6 or rise by up to 30 in whole numbers, not below 0; "
        "a unit costs 5 down and 1 up",
        "may change from 'Bern' to 'Oslo' or a blank; that costs 4",
    ]
    assert threat.sentences() == [
        "The attacker may change rows of “no”.",
        "They have 30 to spend on each row.",
        "In one row they may change at most 2 columns and switch or fill in at most 2 categories "
        "or blank numbers.",
        "Some columns are computed from others, and follow them: "
        "amount = -links ** 2 / (links + 1).",
        "They must keep these true: if links >= 8 then amount <= 0 or amount > 3.",
    ]


def test_every_rule_survives_an_export_and_a_starting_file(resolve):
    threat = resolve(EVERY_RULE)
    stored = Threat.from_json(json.loads(json.dumps(threat.on([0, 1, 2]).to_json())))
    for again in (stored, resolve(starting_file(threat))):
        assert (again.describe(), again.sentences()) == (threat.describe(), threat.sentences())


def test_a_derived_column_is_frozen_only_with_its_parts(resolve):
    threat = resolve("derived: {amount: 2 * links}\nothers: frozen\ncolumns: {links: 1}")
    assert threat.frozen.tolist() == threat.freezing([0]).frozen.tolist() == [False, False, True]
    assert threat.freezing([1]).frozen.all()
    assert threat.tied([0]) == [0, 1] and threat.tied([1]) == [1, 0]


def test_a_constant_column_that_may_move_is_not_taken_for_fixed(resolve):
    with pytest.raises(RobustaError, match="never changing"):
        resolve("relations: [links <= id]\ncolumns: {id: 3}", ignored=["id"], constants={"id": 5})


def test_the_words_of_conditions_can_still_name_columns(resolve):
    features = [Feature(name, "number") for name in ("if", "or", "then")]
    (clause,) = resolve("relations: [if + or <= 1]", features).relations
    assert clause.inequalities[0].weights == {"if": 1, "or": 1}


@pytest.mark.parametrize(
    "text", ["a * b - a / (b + 9)", "-a ** 2 + b ** 3", "2 ** a * (b + 9) ^ -0.5"]
)
def test_a_formula_is_pythons_and_its_interval_holds_its_values(text):
    rng, formula = np.random.default_rng(0), parse_formula(text)
    low, middle, high = np.sort(rng.uniform(-3, 3, (3, 2, 500)), 0)
    value, (least, most) = formula.between(middle, middle)[0], formula.between(low, high)
    np.testing.assert_allclose(
        value, eval(text.replace("^", "**"), dict(zip("ab", middle, strict=True)))
    )
    assert ((least <= value) & (value <= most)).all()
