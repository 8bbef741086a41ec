"""A certificate is a promise about what the export's `predict` does with raw cells."""

import json
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from robusta_cli import RobustaClassifier, ThreatSpec, load_export

LEVELS = {"kind": ["a", "b", "c", None, "unseen"], "flag": [0, 1, None]}
THREATS = {
    "box": {"flips": 0, "columns": {"count": 1, "size": 0.4}},
    "one way": {
        "flips": 0,
        "attackers": ["1"],
        "columns": {"count": {"budget": 2, "direction": "decrease", "min": 1}, "size": "frozen"},
    },
    "flips": {"flips": 2, "frozen": ["count", "size"]},
    "deletion": {"flips": 0, "deletions": 1, "columns": {"count": 0, "size": 0}},
    "deleted value": {
        "flips": 0,
        "deletions": 2,
        "attackers": ["1"],
        "columns": {"count": {"budget": 0, "deleted_value": 0}, "size": "frozen"},
    },
    "all at once": {
        "flips": 1,
        "deletions": 1,
        "attackers": ["0"],
        "frozen": ["flag"],
        "columns": {"count": 1, "size": {"budget": 0.3, "deletable": False}},
    },
}
MODELS = ("standard", "adversarial", "certified", "additive", "boosting", "svm")


def table_of(rows, classes, rng):
    y = rng.integers(classes, size=rows)
    table = pd.DataFrame(
        {
            "count": rng.poisson(2 + 3 * y).astype(float),
            "size": rng.normal(y).round(2),
            "kind": np.array(["a", "b", "c"], object)[(y + (rng.random(rows) < 0.3)) % 3],
            "flag": (rng.random(rows) < 0.2 + 0.3 * y).astype(float),
        }
    )
    return table.mask(rng.random(table.shape) < 0.07).assign(label=y)


def reachable(row, threat, seen):
    """All that the attacker can make of a row, with a grid for the one real number."""
    if str(row["label"]) not in threat.get("attackers", "012"):
        return [row]
    rules, frozen = threat.get("columns", {}), threat.get("frozen", [])
    rules = {n: rule if isinstance(rule, dict) else {"budget": rule} for n, rule in rules.items()}
    free = [n for n in (*LEVELS, "count", "size") if n not in frozen]
    free = [n for n in free if rules.get(n) != {"budget": "frozen"}]

    def moves(name):
        if name not in free or pd.isna(row[name]) or not (budget := rules[name]["budget"]):
            return [row[name]]
        steps = (
            np.arange(-budget, budget + 1) if name == "count" else np.linspace(-budget, budget, 9)
        )
        steps = steps[steps <= 0] if "direction" in rules[name] else steps
        least = min(row[name], rules[name].get("min", 0 if name == "count" else -np.inf))
        return [value for value in row[name] + steps if value >= least]

    def up_to(count, names):
        return (some for size in range(count + 1) for some in combinations(names, size))

    ends = LEVELS | {
        name: np.linspace(seen[name].min(), seen[name].max(), count)
        for name, count in (("count", int(seen["count"].max()) + 1), ("size", 30))
        if pd.isna(row[name]) and name in free and rules[name]["budget"]
    }
    flips = [
        dict(zip(names, levels, strict=True))
        for names in up_to(threat["flips"], [name for name in ends if name in free])
        for levels in product(*map(ends.get, names))
    ]
    deletable = [name for name in free if rules.get(name, {}).get("deletable", True)]
    deletions = [
        {name: rules.get(name, {}).get("deleted_value") for name in names}
        for names in up_to(threat.get("deletions", 0), deletable)
    ]
    return [
        row | {"count": count, "size": size} | flip | gone
        for count, size, flip, gone in product(moves("count"), moves("size"), flips, deletions)
    ]


def allowed(evasion, options):
    """Whether an evasion is one of `options`, or lies between two of them in `size`."""
    same = np.ones(len(options), bool)
    for name in ("count", "kind", "flag"):
        same &= options[name].isna() if pd.isna(evasion[name]) else options[name] == evasion[name]
    sizes = options["size"][same].astype(float)
    if pd.isna(evasion["size"]):
        return sizes.isna().any()
    return sizes.min() - 1e-9 <= evasion["size"] <= sizes.max() + 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(18))
def test_no_certified_row_is_flipped_and_every_broken_one_is(robusta, seed):
    rng, threat = np.random.default_rng(seed), list(THREATS.values())[seed % 6]
    model, classes = MODELS[(seed + seed // 6 * 3 + seed // 9) % 6], 2 + (seed % 4 == 3)
    model = "robust_trees" if seed >= 12 else model  # the default meets every threat
    (train := table_of(120, classes, rng)).to_csv("train.csv", index=False)
    (test := table_of(40, classes, rng)).to_csv("test.csv", index=False)
    Path("threat.yaml").write_text(json.dumps(threat))
    result = robusta.json(
        f"select train.csv target=label test=test.csv threat=threat.yaml method=all model={model} "
        f"model.steps=60 metric=accuracy evidence=false proof_limit=0.3 seed={seed} out=run",
        *["positive=1", "fpr=0.2"] * (seed % 5 == 0),
    )
    export, truth = load_export("run"), test.label.astype(str)
    options = [pd.DataFrame(reachable(row, threat, train)) for row in test.to_dict("records")]
    everything = pd.concat(options, keys=test.index)
    wrong = export.predict(everything) != everything.label.astype(str)
    flipped, clean = wrong.groupby(level=0).any(), export.predict(test) == truth

    evasions = pd.read_csv("run/evasions.csv")
    undecided = json.loads(Path("run/findings.json").read_text())["undecided"]
    standing = clean & ~test.index.isin(evasions.source_row)
    safe = standing & ~test.index.isin(undecided)
    assert safe.any() and not (safe & flipped).any()
    figures = [result[kind]["mean"] for kind in ("clean", "white_box", "certified")]
    assert figures == pytest.approx([100 * marks.mean() for marks in (clean, standing, safe)])
    details = ["source_row", "cost", "changed", "score_before", "score_after"]
    assert list(evasions.columns) == [*test.columns, *details]
    assert len(evasions) >= (clean & flipped).sum() - len(undecided)
    if len(evasions):
        replayed = robusta.json("predict run run/evasions.csv")["predictions"]
        assert (truth[evasions.source_row] != replayed).all()
    assert all(allowed(row, options[row["source_row"]]) for row in evasions.to_dict("records"))


def trap(name, rng):
    """Tables on which a blank or rare cell reads as innocent, and that cell."""
    fraud = np.arange(600) % 2 == 0
    if name == "deleted":
        age = np.where(
            fraud & (rng.random(600) < 0.7), rng.uniform(0, 20, 600), rng.uniform(200, 400, 600)
        )
        return pd.DataFrame({"cell": age.round(1)}), age < 100, None
    odd = ~fraud & (rng.random(600) < 0.5)
    common = np.array([f"s{i // 2 % (3 if name == 'blank' else 20)}" for i in range(600)], object)
    rare = None if name == "blank" else np.array([f"r{i}" for i in range(600)], object)
    risk = np.where(fraud | odd, rng.uniform(6, 9, 600), rng.uniform(1, 4, 600)).round(2)
    table = pd.DataFrame({"risk": risk, "cell": np.where(odd, rare, common)})
    return table, fraud, None if name == "blank" else "r7"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["blank", "rare", "deleted"])
def test_a_cell_that_reads_as_missing_is_a_move(name):
    X, fraud, cell = trap(name, np.random.default_rng(0))
    moves = {"eps": 0, "deletions": 1} if name == "deleted" else {"frozen": ["risk"]}
    threat = ThreatSpec(attackers=["true"], **moves)
    model = RobustaClassifier(threat=threat, model="standard", method="all", evidence=False)
    recall = model.fit(X, fraud).summary_["recall"]["true"]
    assert model.predict(X[fraud].assign(cell=cell)).mean() < 0.1
    assert recall["clean"] > 70 and recall["certified"] <= recall["white_box"] < 10


def test_an_evasion_keeps_a_relation_with_a_column_that_was_not_chosen():
    rng = np.random.default_rng(0)
    links = rng.integers(10, size=200)
    X = pd.DataFrame({"links": links, "words": links + rng.integers(2, size=200)})
    threat = ThreatSpec(columns={"links": 3, "words": 1}, relations=["links <= words"])
    options = {"method": "mutual_info", "keep": "links", "evidence": False}
    RobustaClassifier(1, threat, "additive", **options).fit(X, links > 4).save("run")
    evasions = pd.read_csv("run/evasions.csv")
    moves = evasions[["links", "words"]].to_numpy() - X.to_numpy()[evasions.source_row]
    assert (evasions.links <= evasions.words).all() and moves[:, 1].any()
    assert (np.abs(moves) <= [3, 1]).all()
