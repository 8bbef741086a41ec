"""The branch and bound alone, against brute force and closed forms."""

import os
import shutil
import subprocess
import sys
from itertools import count, product
from pathlib import Path

import numpy as np
import pytest
from brute_force import BOX, RULES, THREATS, small_table, variants

import robusta_cli
from robusta_cli.progress import Progress
from robusta_cli.tables.schema import Feature, Schema, same
from robusta_cli.threats.region import Region
from robusta_cli.threats.spec import ThreatSpec
from robusta_cli.threats.threat import Scope, resolve_threat
from robusta_cli.threats.verdicts import run_searches
from robusta_cli.trees.forest import Forest
from robusta_cli.trees.search import forest_searches, rounds, scores, search

TABLE = small_table(300, 1, derived=True)[0]
SCHEMA = Schema.fit(TABLE)
VALUES = SCHEMA.values(TABLE)
FROZEN = {name: keys | {"frozen": ["share", "mix"]} for name, keys in THREATS.items()}
EVERY_THREAT = FROZEN | RULES
SOME = np.r_[:8, np.flatnonzero(TABLE.a.isna())[-4:]]
SEEDS = int(os.environ.get("SEEDS", 4))


def full_trees(feature, threshold, leaves, base, blank_left=True, level_set=-1, sets=()):
    """Each tree has a row of `feature` and `threshold`, its splits in breadth-first order, and
    one of `leaves` (trees, splits + 1, classes)."""
    trees, splits = np.shape(feature)
    size = 2 * splits + 1

    def per_node(at_splits, at_leaves):
        at_splits = np.broadcast_to(at_splits, (trees, splits))
        return np.pad(at_splits, [(0, 0), (0, splits + 1)], constant_values=at_leaves).ravel()

    roots = size * np.arange(trees)
    left = roots[:, None] + 2 * np.arange(splits) + 1
    return Forest(
        roots=roots,
        feature=per_node(feature, -1).astype(int),
        threshold=per_node(threshold, 0).astype(float),
        level_set=per_node(level_set, -1),
        blank_left=per_node(blank_left, False),
        left=per_node(left, 0),
        right=per_node(left + 1, 0),
        value=np.pad(leaves, [(0, 0), (splits, 0), (0, 0)]).reshape(-1, len(base)).astype(float),
        base=np.array(base, float),
        sets=np.array(sets, bool, ndmin=2),
    )


def random_forest(x, seed, trees=12, depth=4, classes=3, categories=(), votes=False):
    """Its splits lie on the rows' own values or just beside them."""
    rng = np.random.default_rng(seed)
    shape = (trees, 2**depth - 1)
    feature = rng.integers(x.shape[1], size=shape)
    threshold = np.nan_to_num(x)[rng.integers(len(x), size=shape), feature]
    threshold += rng.choice([0, -0.01], shape)
    leaves = rng.normal(size=(trees, 2**depth, classes))
    if votes:  # as in a random forest, a few leaves are impure
        leaves = np.eye(classes)[leaves.argmax(2)]
        leaves[rng.random(leaves.shape[:2]) < 0.05] = rng.dirichlet(np.ones(classes))
    sets = list(product([False, True], repeat=4))
    level_set = np.where(np.isin(feature, categories), rng.integers(len(sets), size=shape), -1)
    blank_left = rng.random(shape) < 0.5
    return full_trees(feature, threshold, leaves, np.zeros(classes), blank_left, level_set, sets)


def stumps(*splits, base=(0, 0), **levels):
    """Each of `splits` is a feature, a threshold, and what the second class gains above it."""
    feature, threshold, gain = np.reshape(splits, (-1, 3)).T[:, :, None]
    return full_trees(feature, threshold, gain[:, :, None] * [[0, 0], [0, 1]], base, **levels)


def region_of(keys, features, x, labels):
    threat = resolve_threat(ThreatSpec(**keys), Scope(features, "012"))
    return Region.around(threat, np.array(x, float), np.array(labels))


def numbers(keys, x, labels=None, integer=False):
    """Return a region of numbers named x0, x1 and so on."""
    names = [f"x{index}" for index in range(np.shape(x)[1])]
    features = [Feature(name, "number", integer=integer, minimum=-3, maximum=3) for name in names]
    return region_of(keys, features, x, [0] * len(x) if labels is None else labels)


def rising(width=1, rows=1):
    """Return a region of zeros, each of which may rise to 1."""
    return numbers({"others": {"down": 0, "up": 1}}, np.zeros((rows, width)))


@pytest.mark.slow
@pytest.mark.parametrize("name", EVERY_THREAT)
def test_answers_and_least_costs_equal_brute_force(name):
    keys = {key: value for key, value in EVERY_THREAT[name].items() if key != "attackers"}
    x = VALUES[SOME]
    made = [
        SCHEMA.values(variants(row, EVERY_THREAT[name])) for _, row in TABLE.iloc[SOME].iterrows()
    ]
    region = region_of(keys, SCHEMA.features, x, [0] * 12)
    costs = [region[np.full(len(rows), row)].cost(rows) for row, rows in enumerate(made)]
    outcomes = set()
    for seed in range(SEEDS):
        forest = random_forest(VALUES, seed, 5 + seed % 3 * 4, 3, categories=[3, 4], votes=seed % 2)
        # A power's last digit is in doubt, so a threshold right on its value would be undecided.
        forest.threshold[forest.feature == 6] += 1e-9
        forest.base[seed % 3] = 1 + seed % 4  # so that some rows are safe
        labels = forest.scores(x).argmax(1)
        fooling = [forest.scores(rows).argmax(1) != y for rows, y in zip(made, labels, strict=True)]
        least = np.array([c[f].min(initial=np.inf) for c, f in zip(costs, fooling, strict=True)])
        region = region_of(keys, SCHEMA.features, x, labels)
        for cheapest in (False, True):
            verdicts = search(forest, region, cheapest=cheapest)
            assert verdicts.certified.tolist() == (least == np.inf).tolist()
            assert not verdicts.undecided.any()
            evasions = region.follow(verdicts.evasions)
            for row in np.flatnonzero(verdicts.broken):
                assert same(made[row], evasions[row]).all(1)[fooling[row]].any()
        paid = np.where(verdicts.broken, region.cost(evasions), np.inf)
        np.testing.assert_allclose([paid, verdicts.floors], [least, least], 1e-6)
        outcomes |= set(verdicts.certified)
    assert outcomes == {False, True}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["box", "l1", "deletion", "one change", "numbers alone"])
def test_a_number_that_is_moved_to_a_code_is_a_blank(name):
    keys = EVERY_THREAT.get(name, {"columns": THREATS["l1"]["columns"], "flips": 0})
    keys = {key: value for key, value in keys.items() if key != "attackers"}
    table = TABLE[(TABLE[list("abc")] != 4).all(axis=1)][:12]
    made = [SCHEMA.values(variants(row, keys, code=4)) for _, row in table.iterrows()]
    width = 7
    if name == "numbers alone":  # which the search takes a short cut on
        width = 3
        keys = {"columns": BOX, "flips": 0}
    x = SCHEMA.values(table)[:, :width]
    threat = resolve_threat(ThreatSpec(**keys), Scope(SCHEMA.features[:width], "012", codes=[4]))
    for seed in range(SEEDS):
        forest = random_forest(VALUES[:, :width], seed, 5, 3, categories=[3, 4])
        forest.base[seed % 3] = 2
        labels = forest.scores(x).argmax(1)
        answers = [set(forest.scores(rows[:, :width]).argmax(1)) for rows in made]
        verdicts = search(forest, Region.around(threat, x, labels))
        assert verdicts.certified.tolist() == [len(answer) == 1 for answer in answers]


def cells_within(forest, low, high):
    """Yield the corners of each box between `low` and `high` that no threshold cuts."""
    intervals = []
    for feature, (start, end) in enumerate(zip(low, high, strict=True)):
        cuts = np.unique(forest.threshold[forest.feature == feature])
        cuts = cuts[(start <= cuts) & (cuts < end)]
        starts = [start, *np.nextafter(cuts, np.inf)]
        intervals.append(zip(starts, [*cuts, end], strict=True))
    return (np.transpose(cell) for cell in product(*intervals))


def in_box(x, low, high):
    return abs(x.clip(low, high) - x).max() <= 0.15


def in_l1_ball(x, low, high):
    """Each unit by which x0 + x1 <= x2 + 0.5 is broken costs one more unit of length."""
    signs = np.array([1, 1, -1, 0])
    bound = max(0.5, signs @ x)
    nearest = x.clip(low, high)
    length = abs(nearest - x).sum() + max(0, signs @ nearest - bound)
    return signs @ np.where(signs > 0, low, high) <= bound and length / 6 <= 0.06


def in_l2_ball(x, low, high):
    """With x0 == x3, and either x1 < 0 or x2 <= 0.3, a cell comes to two boxes."""
    low[[0, 3]] = low[[0, 3]].max()
    high[[0, 3]] = high[[0, 3]].min()
    most = max(0.3, x[2]) if x[1] >= 0 else 0.3
    for limits in ([np.inf, -1e-300, np.inf, np.inf], [np.inf, np.inf, most, np.inf]):
        top = np.minimum(high, limits)
        if (low <= top).all() and np.linalg.norm(x.clip(low, top) - x) / 6 <= 0.05:
            return True
    return False


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "can_reach"),
    [
        ({"others": 0.15}, in_box),
        (
            {"ball": {"norm": "l1", "radius": 0.06}, "relations": ["x0 + x1 <= x2 + 0.5"]},
            in_l1_ball,
        ),
        (
            {"ball": {"radius": 0.05}, "relations": ["x0 - x3 == 0", "if x1 >= 0 then x2 <= 0.3"]},
            in_l2_ball,
        ),
    ],
)
def test_on_fractions_it_agrees_with_trying_every_cell(keys, can_reach):
    known = np.random.default_rng(0).normal(size=(60, 4))
    known[:, 3] = known[:, 0]
    forest = random_forest(known, 0, 6, 3, classes=2)
    region = numbers(keys, known[:16], forest.scores(known[:16]).argmax(1))
    safe = []
    for x, label in zip(region.x, region.labels, strict=True):
        cells = [cell for cell in cells_within(forest, x - 1, x + 1) if can_reach(x, *cell.copy())]
        safe.append((forest.scores(np.array(cells)[:, 0]).argmax(1) == label).all())
    verdicts = search(forest, region)
    assert 0 < sum(safe) < 16
    assert verdicts.certified.tolist() == safe
    fooled = forest.scores(region.project(verdicts.evasions)).argmax(1) != region.labels
    assert (fooled == ~verdicts.certified).all()


@pytest.mark.parametrize(("norm", "least"), [(None, 0.4), ("l1", 7), ("l2", 5)])
def test_the_least_cost_has_its_closed_form(norm, least):
    forest = stumps((0, 3, 0.6), (1, 4, 0.6), (2, 1, 0.1), base=(1, 0))
    in_ball = {"others": {"cost": 1}, "ball": {"norm": norm, "radius": 9}}
    verdicts = search(
        forest, numbers(in_ball if norm else {"others": 10}, [[0] * 3]), cheapest=True
    )
    assert verdicts.floors == pytest.approx(least)
    assert verdicts.evasions[0] == pytest.approx([3, 4, 0])


def test_a_fraction_among_whole_numbers_stays_or_moves_to_a_whole_one():
    region = numbers({"others": 1}, [[2.5]], integer=True)
    assert search(stumps((0, 2.6, 2), (0, 2.9, -2), base=(1, 0)), region).certified.all()
    assert search(stumps((0, 2.6, 2), base=(1, 0)), region).evasions == 3


@pytest.mark.parametrize(("reachable", "evasion"), [(140, 140), (76, 0)])
def test_a_flip_reaches_any_of_many_levels(reachable, evasion):
    levels = tuple(f"n{code}" for code in range(150))
    keys = {"columns": {"name": {"becomes": [levels[reachable]]}}}
    region = region_of(keys, [Feature("name", "category", levels)], [[0]], [0])
    verdicts = search(
        stumps((0, 0, 2), base=(1, 0), level_set=0, sets=np.arange(150) != 140), region
    )
    assert verdicts.evasions == evasion
    assert verdicts.certified == (evasion == 0)


def test_a_relation_binds_through_a_feature_that_the_forest_does_not_read():
    forest = stumps((0, 0.5, 2), base=(1, 0))
    for budget, safe in [(0.4, True), (0.6, False)]:
        keys = {"columns": {"x0": 1, "x1": budget}, "relations": ["x0 <= x1"]}
        assert search(forest, numbers(keys, [[0, 0]])).certified == safe


def test_a_row_whose_formula_may_divide_by_zero_is_not_proved():
    keys = {"columns": {"x0": 1}, "derived": {"x1": "1 / x0"}}
    region = numbers(keys, [[0.5, 2], [2, 0.5]])
    assert search(stumps((1, 100, 2), base=(1, 0)), region).certified.tolist() == [False, True]


def test_a_lead_that_float32_could_lose_is_no_proof():
    forest = stumps((0, 0.5, 1e6), (0, 0.5, -1e6), base=(0.01, 0))
    assert search(forest, rising()).certified.all()
    assert search(forest, rising(), tolerance=forest.tolerance(np.float32)).floors < np.inf


def test_a_tie_of_votes_is_exact_unless_a_fraction_is_in_it():
    assert search(stumps((0, 0.5, 1), (0, 0.7, -0.3), base=(1, 0)), rising()).certified.all()
    passed_by = stumps((0, 0.5, 1), (0, 0.7, 0.3), (0, 0.6, -1), base=(1, 0))
    assert search(passed_by, rising()).certified.all()
    assert search(stumps((0, 0.5, 0.7), (0, 0.5, 0.3), base=(1, 0)), rising()).floors < np.inf
    huge = stumps((0, 0.5, 1e9), (0, 0.5, -1e9), base=(1, 0))
    assert search(huge, rising(), tolerance=huge.tolerance(np.float32)).floors < np.inf


@pytest.mark.parametrize("wrong", [None, *product([0, 1], repeat=3)])
def test_the_real_model_is_asked_about_each_near_tie(wrong):
    """Each of the eight cells is a near tie, and the model errs in one of them, or in none."""
    forest = stumps(*((feature, 0.5, 1e-9) for feature in range(3)), base=(0.3, 0.3))
    region = numbers({"others": 1}, [[0, 0, 0] if wrong != (0, 0, 0) else [1, 1, 1]])

    def predict(values):
        return np.array([tuple(row > 0.5) == wrong for row in values], int)

    verdicts = run_searches(
        forest_searches(forest, None, "exact", predict=predict), region, predict
    )
    assert verdicts.certified == (wrong is None)
    assert verdicts.broken == (wrong is not None)


def test_an_evasion_that_the_real_model_denies_is_no_near_tie():
    """The forest misreads the model, so nothing that it says may count as a proof."""

    def predict(values):
        return np.zeros(len(values), int)

    searches = forest_searches(stumps((0, 0.5, 2), base=(1, 0)), None, "exact", predict=predict)
    assert run_searches(searches, rising(), predict).undecided.all()


def test_the_answer_does_not_depend_on_the_threads(monkeypatch):
    x = np.random.default_rng(0).normal(size=(40, 12))
    forest = random_forest(x, 0, trees=40, depth=7, classes=2)
    forest.base[0] = 40
    region = numbers({"others": 0.3}, x, forest.scores(x).argmax(1))
    answers = []
    for threads in (1, 3):
        monkeypatch.setattr(rounds, "allowed_threads", lambda threads=threads: threads)
        answers.append(search(forest, region, cheapest=True, work=2000))
    assert answers[0].undecided.any()
    np.testing.assert_equal(*map(vars, answers))


def test_it_stops_at_the_deadline_and_reports_progress(monkeypatch):
    totals = set()

    class Steps(Progress):
        def step(self, task, done, total):
            totals.add(total)

    # Parity, which no bound can settle: only the deadline ends this search.
    pairs = np.random.default_rng(0).integers(60, size=(900, 2))
    leaves = np.tile(np.outer([0, 1, 1, 0], [0, 1]), (900, 1, 1))
    forest = full_trees(pairs[:, [0, 1, 1]], 0.5, leaves, [700, 0])
    search(stumps(), rising())  # the time to compile is not counted
    monkeypatch.setattr(rounds, "time", type("Clock", (), {"monotonic": count().__next__}))
    monkeypatch.setattr(rounds, "TICK", 1e-3)
    verdicts = search(forest, rising(60, rows=2), work=np.inf, deadline=50, progress=Steps())
    assert verdicts.undecided.all()
    assert totals == {2}


def test_compiled_scores_equal_numpys():
    forest = random_forest(VALUES, 0, categories=[3, 4])
    np.testing.assert_allclose(scores(forest, VALUES), forest.scores(VALUES), atol=1e-12)


def test_a_forest_may_have_no_trees():
    assert scores(stumps(base=(2, 1)), VALUES).tolist() == [[2, 1]] * len(VALUES)
    assert search(stumps(base=(2, 1)), rising()).certified.all()


@pytest.mark.slow
def test_it_runs_without_torch_where_nothing_can_be_written(tmp_path):
    """Files stand where the caches would go, which stops even the superuser."""
    package = tmp_path / "robusta_cli"
    source = Path(robusta_cli.__file__).parent
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    home = package / "trees" / "search" / "__pycache__"
    home.touch()
    np.savez(tmp_path / "forest.npz", **vars(stumps((0, 0.5, 2), base=(1, 0))))
    code = """
import sys, numpy as np
from robusta_cli.trees.forest import Forest
from robusta_cli.trees.search import scoring
print(scoring.scores(Forest.from_state(np.load("forest.npz")), np.ones((1, 1))))
print(scoring.__file__)
assert "torch" not in sys.modules
"""
    variables = {"HOME": str(home), "XDG_CACHE_HOME": str(home), "NUMBA_CACHE_DIR": ""}
    done = subprocess.run(
        [sys.executable, "-c", code],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(f"[[1. 2.]]\n{package}")
