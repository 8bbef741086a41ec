"""The branch and bound alone, against brute force, the solver and closed forms."""

import os
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from brute_force import RULES, THREATS, small_table, variants
from sklearn.ensemble import RandomForestClassifier

from robusta_cli import audit
from robusta_cli.attacks.on_cells import cell_threat
from robusta_cli.classifiers.forest import ForestClassifier
from robusta_cli.progress import Progress
from robusta_cli.tables.schema import Feature, Schema
from robusta_cli.threats.spec import ThreatSpec
from robusta_cli.threats.threat import Scope, resolve_threat
from robusta_cli.trees import search as branching
from robusta_cli.trees.forest import Forest, Tree
from robusta_cli.trees.search import Limits, rounds, scores, search
from robusta_cli.trees.search.region import search_region
from robusta_cli.verify.chain import verify
from robusta_cli.verify.milp import MILP

TABLE = small_table(300, 1, derived=True)[0]
ENCODER = Schema.fit(small_table(300, 1, blanks=False, derived=True)[0])
FROZEN = {name: keys | {"frozen": ["share", "mix"]} for name, keys in THREATS.items()}
EVERY_THREAT = FROZEN | RULES
SEEDS = int(os.environ.get("SEEDS", 4))


def random_forest(x, seed, trees=12, depth=4, classes=3, sets=None, votes=False):
    """Its splits lie on the rows' own values or just beside them."""
    rng = np.random.default_rng(seed)
    sets = np.zeros((0, x.shape[1]), bool) if sets is None else sets
    read, made = np.nan_to_num(np.hstack([x, np.nan_to_num(x) @ sets.T])), []
    nodes = np.arange(2 ** (depth + 1) - 1)
    for _ in range(trees):
        column = rng.integers(read.shape[1], size=len(nodes))
        threshold = read[rng.integers(len(x), size=len(nodes)), column]
        threshold += rng.choice([0, -0.01], len(nodes))
        value = rng.normal(size=(len(nodes), classes))
        if votes:  # as in a random forest, a few leaves are impure
            value = np.eye(classes)[value.argmax(1)]
            value[rng.random(len(nodes)) < 0.05] = rng.dirichlet(np.ones(classes))
        column[nodes >= len(nodes) // 2] = -1
        blank_left = rng.random(len(nodes)) < 0.5
        made.append(Tree(column, threshold, blank_left, 2 * nodes + 1, 2 * nodes + 2, value))
    return Forest.join(made, np.zeros(classes), sets)


def stumps(*splits, width=1, base=(0, 0)):
    """Each of `splits` is a column, a threshold, and what the second class gains above it."""
    sides = np.ones(3, bool), np.array([1, 0, 0]), np.array([2, 0, 0])
    trees = [
        Tree(np.array([column, -1, -1]), np.full(3, edge), *sides, np.outer([0, 0, gain], [0, 1]))
        for column, edge, gain in splits
    ]
    return Forest.join(trees, np.array(base, float), np.zeros((0, width), bool))


def region_of(keys, encoder, x, labels):
    resolved = resolve_threat(ThreatSpec(**keys), Scope(encoder.features, "012"))
    threat = cell_threat(
        resolved, encoder, torch.device("cpu"), np.full(len(encoder.features), np.nan)
    )
    return threat.around(torch.from_numpy(x), torch.from_numpy(labels))


@pytest.mark.parametrize("name", EVERY_THREAT)
def test_answers_and_least_costs_equal_brute_force(name):
    keys = {key: value for key, value in EVERY_THREAT[name].items() if key != "attackers"}
    table, known = TABLE[:12], ENCODER.cells(TABLE, fill=False)
    made = [
        ENCODER.cells(variants(row, EVERY_THREAT[name]), fill=False) for _, row in table.iterrows()
    ]
    x, sets = known[:12], np.zeros((3, known.shape[1]), bool)
    sets[0, [3, 4]] = sets[1, [4, 5, 6]] = True  # of colours; the last is empty
    region = region_of(keys, ENCODER, x, np.zeros(12, int))
    costs = [
        region[torch.full((len(rows),), row)].cost(torch.from_numpy(rows)).numpy()
        for row, rows in enumerate(made)
    ]
    outcomes = set()
    for seed in range(SEEDS):
        forest = random_forest(known, seed, 5 + seed % 3 * 4, 3, sets=sets, votes=seed % 2)
        forest.base[seed % 3] = 1 + seed % 4  # so that some rows are safe
        labels = forest.scores(x).argmax(1)
        fooling = [forest.scores(rows).argmax(1) != y for rows, y in zip(made, labels, strict=True)]
        least = np.array([c[f].min(initial=np.inf) for c, f in zip(costs, fooling, strict=True)])
        region = region_of(keys, ENCODER, x, labels)
        for cheapest in (False, True):
            found = search_region(forest, region, cheapest=cheapest)
            assert found.safe.tolist() == (least == np.inf).tolist() == (~found.found).tolist()
            evasions = region.follow(torch.from_numpy(found.examples)).numpy()
            for row in np.flatnonzero(found.found):
                same = np.isclose(made[row], evasions[row], equal_nan=True).all(1)
                assert (same & fooling[row]).any()
        np.testing.assert_allclose([found.costs, found.floors], [least, least], 1e-6)
        outcomes |= set(found.safe)
    assert outcomes == {False, True}


@pytest.mark.parametrize(
    "keys",
    [
        {"others": 0.15},
        {"ball": {"norm": "l1", "radius": 0.06}, "relations": ["a + b <= c + 0.5"]},
        {"ball": {"radius": 0.05}, "relations": ["a - d == 0", "if b >= 0 then c <= 0.3"]},
    ],
)
def test_on_fractions_it_agrees_with_the_solver(keys):
    x = np.random.default_rng(0).normal(size=(60, 4))
    x[:, 3] = x[:, 0]
    encoder = Schema([Feature(name, "number", minimum=-3, maximum=3) for name in "abcd"])
    forest = random_forest(x, 0, 6, 3, classes=2)
    region = region_of(keys, encoder, x[:16], forest.scores(x[:16]).argmax(1))
    found, judged = search_region(forest, region), verify(ForestClassifier(forest), region, [MILP])
    assert 0 < found.safe.sum() < 16
    assert found.safe.tolist() == judged.safe.tolist() == (~found.found).tolist()
    evasions = region.repair(torch.from_numpy(found.examples)).numpy()
    assert ((forest.scores(evasions).argmax(1) != region.labels.numpy()) == found.found).all()


def test_the_least_cost_has_its_closed_form():
    forest = stumps((0, 3, 0.6), (1, 4, 0.6), (2, 1, 0.1), width=3, base=(1, 0))
    x = np.zeros((1, 3))
    ball = {"radius": 9, "price_up": 1.0, "price_down": 1.0}
    for keys, least in [({}, 0.4), (ball, 7), (ball | {"power": 2}, 5)]:
        found = search(forest, Limits(x, x - 10, x + 10, **keys), np.array([0]), cheapest=True)
        assert found.costs == pytest.approx(least) == found.floors
        assert found.examples[0] == pytest.approx([3, 4, 0])


def test_a_fraction_among_whole_numbers_stays_or_moves_to_a_whole_one():
    x = np.array([[2.5]])
    limits, label = Limits(x, x - 0.5, x + 0.5, whole=True), np.array([0])
    assert search(stumps((0, 2.6, 2), (0, 2.9, -2), base=(1, 0)), limits, label).safe.all()
    assert search(stumps((0, 2.6, 2), base=(1, 0)), limits, label).examples == 3


def test_a_flip_reaches_any_of_many_levels():
    x, forest = np.eye(1, 150), stumps((140, 0.5, 2), width=150, base=(1, 0))
    for reachable in (140, 76):
        levels = {"feature": np.zeros(150, int), "settable": np.arange(150) == reachable}
        found = search(forest, Limits(x, x, x, flips=1, **levels), np.array([0]))
        assert found.examples.argmax() == (140 if reachable == 140 else 0)
        assert found.safe == (reachable != 140)


def test_a_lead_that_float32_could_lose_is_no_proof():
    forest, x = stumps((0, 0.5, 1e6), (0, 0.5, -1e6), base=(0.01, 0)), np.zeros((1, 1))
    limits, label = Limits(x, x, x + 1), np.array([0])
    assert search(forest, limits, label).safe.all()
    found = search(forest, limits, label, tolerance=forest.tolerance(np.float32))
    assert not found.safe.any()
    assert found.costs == np.inf


def test_a_tie_of_votes_is_exact_unless_a_fraction_is_in_it():
    x, label = np.zeros((1, 1)), np.array([0])
    limits = Limits(x, x, x + 1)
    assert search(stumps((0, 0.5, 1), (0, 0.7, -0.3), base=(1, 0)), limits, label).safe.all()
    passed_by = stumps((0, 0.5, 1), (0, 0.7, 0.3), (0, 0.6, -1), base=(1, 0))
    assert search(passed_by, limits, label).safe.all()
    assert not search(stumps((0, 0.5, 0.7), (0, 0.5, 0.3), base=(1, 0)), limits, label).safe.any()
    huge = stumps((0, 0.5, 1e9), (0, 0.5, -1e9), base=(1, 0))
    assert not search(huge, limits, label, tolerance=huge.tolerance(np.float32)).safe.any()


def hard_case():
    x = np.random.default_rng(0).normal(size=(40, 12))
    forest = random_forest(x, 0, trees=40, depth=7, classes=2)
    forest.base[0] = 40
    return forest, Limits(x, x - 0.3, x + 0.3), forest.scores(x).argmax(1)


def test_the_answer_does_not_depend_on_the_threads(monkeypatch):
    found = []
    for threads in (1, 3):
        monkeypatch.setattr(rounds, "allowed_threads", lambda threads=threads: threads)
        found.append(vars(search(*hard_case(), cheapest=True, work=2000)))
    assert (~found[0]["found"] & (found[0]["floors"] < np.inf)).any()
    np.testing.assert_equal(*found)


def test_it_stops_at_the_deadline_and_reports_progress(monkeypatch):
    class Steps(Progress):
        def step(self, task, done, total):
            seen.append(total)

    seen, x = [], np.zeros((2, 60))
    # Parity, which no bound can settle: only the deadline ends this search.
    nodes, columns = np.arange(7), np.random.default_rng(0).integers(60, size=(900, 2))
    value = np.outer([0, 0, 0, 0, 1, 1, 0], [0, 1.0])
    trees = [
        Tree(
            np.array([a, b, b, -1, -1, -1, -1]),
            np.full(7, 0.5),
            nodes > 0,
            2 * nodes + 1,
            2 * nodes + 2,
            value,
        )
        for a, b in columns
    ]
    forest = Forest.join(trees, np.array([700.0, 0]), np.zeros((0, 60), bool))
    search(forest, Limits(x, x, x), np.zeros(2, int))
    monkeypatch.setattr(rounds, "time", type("Clock", (), {"monotonic": count().__next__}))
    monkeypatch.setattr(rounds, "TICK", 1e-3)
    found = search(
        forest, Limits(x, x, x + 1), np.zeros(2, int), work=np.inf, deadline=50, progress=Steps()
    )
    assert not found.safe.any()
    assert set(seen) == {2}


def test_compiled_scores_equal_numpys():
    x = ENCODER.cells(TABLE, fill=False)
    forest = random_forest(x, 0, sets=np.isin(np.arange(x.shape[1]), [3, 5])[None])
    np.testing.assert_allclose(scores(forest, x), forest.scores(x), atol=1e-12)
    assert scores(stumps(base=(1, 2)), x).tolist() == [[1, 2]] * len(x)
    assert search(stumps(base=(1, 2)), Limits(*np.zeros((3, 1, 1))), np.array([1])).safe.all()


def test_it_runs_where_nothing_can_be_written(tmp_path):
    """Files stand where the caches would go, which stops even the superuser."""
    package = tmp_path / "robusta_cli"
    source = Path(branching.__file__).parents[1]
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    (home := package / "branching" / "__pycache__").touch()
    code = """
import sys, numpy as np
from robusta_cli.trees.search import scores
from robusta_cli.trees.forest import Forest
print(scores(Forest.join([], np.ones(2), np.zeros((0, 1), bool)), np.zeros((1, 1))))
assert "torch" not in sys.modules
"""
    variables = {"HOME": str(home), "XDG_CACHE_HOME": str(home), "NUMBA_CACHE_DIR": ""}
    done = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True
    )
    assert done.stdout == "[[1. 1.]]\n", done.stderr


@pytest.mark.parametrize("threshold", [None, 0.25, 0.5])
def test_a_random_forests_ties_need_no_solver(threshold, monkeypatch):
    monkeypatch.setattr("robusta_cli.verify.chain.VERIFIERS", [])
    rng = np.random.default_rng(0)
    x = rng.integers(25, size=(400, 2)).astype(float)
    y = (x.sum(1) + 3 * rng.normal(size=400) > 24).astype(int)
    model = RandomForestClassifier(4, random_state=0).fit(x, y)
    near = [np.maximum(x + step, 0) for step in np.mgrid[-1:2, -1:2].reshape(2, -1).T]
    shares = np.array([model.predict_proba(rows)[:, 1] for rows in near])
    safe = ((shares >= threshold if threshold else shares > 0.5) == y).all(0)
    votes = np.array([[tree.predict_proba(rows)[:, 1] for tree in model] for rows in near])
    tied = np.isclose(shares, threshold or 0.5)
    pure = ~(tied & (votes % 1).any(1)).any(0)
    assert (safe & pure & tied.any(0)).any()
    assert (votes % 1).any()
    found = audit(model, x, y, {"others": 1}, threshold=threshold).found
    assert found.certified[pure].tolist() == safe[pure].tolist()
