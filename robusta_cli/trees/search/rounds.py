"""Searching many rows on every core: in rounds, each with more work for the rows that are left."""

import math
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from robusta_cli.progress import SILENT, Progress
from robusta_cli.threads import allowed_threads
from robusta_cli.threats.region import Region
from robusta_cli.threats.verdicts import Effort, OnValues, Search, Verdicts
from robusta_cli.trees.forest import Forest
from robusta_cli.trees.search.depth_first import CHEAPER, TASK, Batch, search_rows, workspace
from robusta_cli.trees.search.nodes import SPAN
from robusta_cli.trees.search.packing import Packing
from robusta_cli.trees.search.scoring import scores
from robusta_cli.trees.search.sides import trees_of

# Work is counted in visits to tree nodes, for one row and class. A second is tens of millions.
WORK = 2**20
CHEAPEST_WORK = 2**26
EXACT_WORK = 2**29
FIRST_WORK = 2**17
GROWTH = 8  # of the work, from one round to the next
LOCAL_SHARE = 0.25  # of a round's work, which a local search gets on top
CHEAPEST_ROUND = 2**28  # least costs get more than `WORK` only while few rows lack them

MOST_TIES = 30  # of one row, that the real model is asked about
PROVING = 4.0  # values of a task's `length_bias`
ATTACKING = -4.0
CELLS_AT_ONCE = 2**16
ROWS_AT_ONCE = 256
TICK = 0.25  # seconds between reports of progress


def forest_searches(
    forest: Forest,
    tolerance: np.ndarray | None = None,
    effort: Effort = "bounds",
    progress: Progress = SILENT,
    predict: OnValues | None = None,
) -> list[Search]:
    """Return the quick search, which is the attack on trees too, and if "exact" a long one.

    Given the real model's `predict`, the long one goes on past the near ties that it gets right.
    """
    quick = _Searcher(forest, tolerance, progress)
    searches = [Search(quick, proves=effort != "none")]
    if effort == "exact":
        searches.append(Search(replace(quick, work=EXACT_WORK, predict=predict), costly=True))
    return searches


def cheapest_search(forest: Forest, tolerance: np.ndarray | None, progress: Progress) -> Search:
    """Return the search for each row's cheapest evasion."""
    return Search(_Searcher(forest, tolerance, progress, CHEAPEST_WORK, cheapest=True))


def search(
    forest: Forest,
    region: Region,
    *,
    tolerance: np.ndarray | None = None,
    cheapest: bool = False,
    work: float = WORK,
    deadline: float = math.inf,
    progress: Progress = SILENT,
) -> Verdicts:
    """Look in the region for rows to which `forest` gives another class than their label.

    A `broken` row has an evasion, or so near a tie that the real model must say. How near is up to
    `tolerance`, which is the forest's own by default. With `cheapest`, an evasion has no needless
    change, and the search goes on to the least `Region.cost`. The answer depends on `work` and not
    on the machine, unless it is cut short at `deadline`, on the clock of `time.monotonic`.
    """
    return _Searcher(forest, tolerance, progress, work, cheapest)(region, deadline)


@dataclass
class _Searcher:
    """A forest, and how to search it."""

    forest: Forest
    tolerance: np.ndarray | None
    progress: Progress
    work: float = WORK
    cheapest: bool = False
    predict: OnValues | None = None
    ties_left: int = MOST_TIES

    def __call__(self, region: Region, deadline: float) -> Verdicts:
        with ThreadPoolExecutor(allowed_threads()) as pool:
            rounds = _Rounds(self, region, pool, deadline)
            try:
                work = min(self.work, FIRST_WORK)
                while rounds.run(int(work)) and work < self.work:
                    work = min(self.work, work * GROWTH, 2**60)
            finally:
                rounds.stop[0] = True
        if self.predict and self.ties_left:
            self._pass_near_ties(rounds, self.predict)
        rounds.verdicts.floors[~region.bounded] = 0
        return rounds.verdicts

    def _pass_near_ties(self, rounds: "_Rounds", predict: OnValues) -> None:
        """Where the real model gets a near tie right, rule its leaves out and search again."""
        verdicts = rounds.verdicts
        tolerance = rounds.trees.tolerance
        for row in np.flatnonzero(verdicts.broken & (rounds.costs == np.inf)):
            label = verdicts.labels[row]
            if time.monotonic() >= rounds.deadline or predict(verdicts.evasions[[row]]) != label:
                continue
            bonus = np.zeros(len(tolerance))
            bonus[label] = np.ceil(4 * tolerance.max()) + 1
            forest = _with_bonus(self.forest, verdicts.evasions[row], bonus)
            searcher = replace(
                self,
                forest=forest,
                tolerance=tolerance,
                progress=SILENT,
                ties_left=self.ties_left - 1,
            )
            again = searcher(rounds.region[row : row + 1], rounds.deadline)
            verdicts.broken[row] = again.broken[0]
            verdicts.evasions[row] = again.evasions[0]
            verdicts.floors[row] = again.floors[0]


def _with_bonus(forest: Forest, point: np.ndarray, bonus: np.ndarray) -> Forest:
    """Return the forest and one more tree, which adds `bonus` to the scores of just those rows
    that reach the same leaves as `point`, and so get the same answer from the real model."""
    goes_left = forest.goes_left(np.arange(len(forest.feature)), point[forest.feature.clip(0)])
    passed = []
    for node in forest.roots:
        while forest.feature[node] >= 0:
            passed.append(node)
            node = forest.left[node] if goes_left[node] else forest.right[node]

    # The tree is a chain of those splits, then the leaf at its end, then a way out of each split.
    count = len(passed)
    onward = len(forest.feature) + 1 + np.arange(count)
    out = onward + count
    tests = ("feature", "threshold", "level_set", "blank_left")
    chain = {name: getattr(forest, name)[passed] for name in tests}
    chain["left"] = np.where(goes_left[passed], onward, out)
    chain["right"] = np.where(goes_left[passed], out, onward)
    nodes = {
        name: np.pad(np.append(getattr(forest, name), splits), (0, count + 1), constant_values=-1)
        for name, splits in chain.items()
    }
    return replace(
        forest,
        roots=np.append(forest.roots, len(forest.feature)),
        value=np.vstack([forest.value, np.pad([bonus], [(count, count), (0, 0)])]),
        **nodes,
    )


class _Pass(NamedTuple):
    """The fields of `TASK` that are the same for all rows."""

    work: int
    length_bias: float
    cheapest: bool = False
    local: bool = False


class _Rounds:
    """What is known so far of a region's rows."""

    def __init__(
        self, searcher: _Searcher, region: Region, pool: ThreadPoolExecutor, deadline: float
    ) -> None:
        forest = searcher.forest
        tolerance = forest.tolerance() if searcher.tolerance is None else searcher.tolerance
        self.cheapest = searcher.cheapest
        self.progress = searcher.progress
        self.region = region
        self.pool = pool
        self.deadline = deadline
        self.packing = Packing(region.threat)
        self.trees = trees_of(forest, self.packing, tolerance)
        self.targets = _wrong_classes(forest, region)
        self.stop = np.zeros(1, bool)
        self.verdicts = Verdicts.unknown(region)
        self.costs = np.full(len(region), np.inf)  # of the evasions that are more than near ties
        # Each of these is also set where more work would not help.
        self.decided = np.zeros(len(region), bool)
        self.least_cost_known = np.zeros(len(region), bool)
        if not search_rows.signatures:  # it is compiled once after installing, which is not counted
            started = time.monotonic()
            self.progress.step("Loading the search", 0, 1)
            self._search_batch(np.arange(0), self.costs, _Pass(0, 0))
            self.progress.step("Loading the search", 1, 1)
            self.deadline += time.monotonic() - started

    def run(self, work: int) -> bool:
        """Give each open row so much work. Return whether another round could do more."""
        length_bias = PROVING if work > FIRST_WORK else ATTACKING
        no_caps = np.full(len(self.region), np.inf)
        self._search(~self.decided, no_caps, _Pass(work, length_bias))
        self._search(~self.decided, no_caps, _Pass(int(LOCAL_SHARE * work), ATTACKING, local=True))
        if work > WORK and work * self._may_be_cheaper().sum() > CHEAPEST_ROUND:
            self.least_cost_known |= self._may_be_cheaper()
        # A proof at a low cost is quick, and the first evasion above one is nearly the cheapest.
        for share in (0.5, CHEAPER):
            caps = share * self.costs
            due = self._may_be_cheaper() & (self.verdicts.floors < caps)
            self._search(due, caps, _Pass(work, length_bias, cheapest=True))
        return not self.stop[0] and bool((~self.decided | self._may_be_cheaper()).any())

    def _may_be_cheaper(self) -> np.ndarray:
        return self.cheapest & (self.costs < np.inf) & ~self.least_cost_known

    def _search(self, due: np.ndarray, caps: np.ndarray, how: _Pass) -> None:
        """Search the rows that are `due`, in batches on all threads, at costs of up to `caps`."""
        rows = np.flatnonzero(due)
        size = min(ROWS_AT_ONCE, CELLS_AT_ONCE // self.region.x.shape[1])
        if allowed_threads() > 1:  # some rows take far longer than others
            size = min(size, len(rows) // (8 * allowed_threads()))
        size += 1
        self.stop[0] |= time.monotonic() >= self.deadline
        jobs = [
            self.pool.submit(self._search_batch, rows[start : start + size], caps, how)
            for start in range(0, len(rows), size)
        ]
        task = "Finding the cheapest evasions" if self.cheapest else "Searching"
        done = self.least_cost_known if self.cheapest else self.decided
        while wait(jobs, min(TICK, abs(self.deadline - time.monotonic()))).not_done:
            self.stop[0] |= time.monotonic() >= self.deadline
            self.progress.step(task, int(done.sum()), len(done))
        for job in jobs:
            job.result()

    def _search_batch(self, rows: np.ndarray, caps: np.ndarray, how: _Pass) -> None:
        if self.stop[0]:
            return
        cells, levels, bounds = self.packing.pack(self.region[rows])
        tasks = np.zeros(len(rows), TASK)
        tasks["row"] = range(len(rows))
        tasks["cap"] = caps[rows]
        tasks["label"] = self.region.labels[rows]
        tasks["thin"] = self.cheapest
        tasks["only_box"] = self.packing.only_box & ~np.isnan(cells["x"]).any(1)
        for name, value in how._asdict().items():
            tasks[name] = value
        points = np.zeros(cells.shape, SPAN)
        batch = Batch(cells, levels, bounds, self.targets[rows], tasks, points, self.stop)
        rules = self.packing.rules
        search_rows(self.trees, rules, workspace(self.trees, rules, batch))
        self._record(rows, tasks, points)

    def _record(self, rows: np.ndarray, tasks: np.ndarray, points: np.ndarray) -> None:
        """Add the answers to `tasks` to what is known of these rows."""
        verdicts = self.verdicts
        evaded = tasks["cost"] < np.inf
        near_tie = (tasks["lead"] > -np.inf) & ~tasks["local"]
        better = evaded | (near_tie & ~verdicts.broken[rows])
        verdicts.evasions[rows[better]] = self.packing.unpack(points[better])
        verdicts.broken[rows[better]] = True
        self.costs[rows[evaded]] = tasks["cost"][evaded]

        finished = tasks["finished"] & ~tasks["local"]
        exhausted = finished & (tasks["cheapest"] | ~evaded)
        floors = np.min([tasks["cap"], tasks["cost"] * CHEAPER, tasks["doubt"]], axis=0)
        floors = np.maximum(verdicts.floors[rows], np.where(exhausted, floors, 0))
        verdicts.floors[rows] = floors
        self.decided[rows] |= evaded | finished
        wanted = self.costs[rows] * CHEAPER
        nothing_cheaper = exhausted & (evaded | (tasks["cap"] >= wanted))
        self.least_cost_known[rows] |= (floors >= wanted) | nothing_cheaper


def _wrong_classes(forest: Forest, region: Region) -> np.ndarray:
    """Return each row's wrong classes (rows, classes - 1), the likeliest first."""
    likelihood = np.zeros((len(region), len(forest.base)))
    if len(forest.base) > 2:
        likelihood = scores(forest, region.x)
    likelihood[np.arange(len(region)), region.labels] = -np.inf
    return np.argsort(-likelihood, axis=1, kind="stable")[:, :-1].copy()
