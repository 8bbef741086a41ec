"""Searching many rows on every core: in rounds, each with more work for the rows that are left."""

import math
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robusta_cli.progress import SILENT, Progress
from robusta_cli.threads import allowed_threads
from robusta_cli.trees.forest import Forest
from robusta_cli.trees.search.depth_first import CHEAPER, TASK, workspace
from robusta_cli.trees.search.kernel import search_rows
from robusta_cli.trees.search.limits import Features, Limits
from robusta_cli.trees.search.nodes import SPAN
from robusta_cli.trees.search.scoring import scores
from robusta_cli.trees.search.sides import trees_of

WORK = 2**20  # visits to tree nodes for one row and class: some hundredths of a second
FIRST_WORK, GROWTH = 2**17, 8
LOCAL_SHARE = 0.25  # of a round's work, which a local search gets on top
PROVING, ATTACKING = 4.0, -4.0  # see `choose`
CHEAPEST_ROUND = 2**28  # least costs get more than `WORK` only while few rows lack them
CELLS_AT_ONCE, ROWS_AT_ONCE = 2**16, 256
TICK = 0.25  # seconds between reports of progress


@dataclass(frozen=True, eq=False)
class Outcome:
    """A row that is neither `safe` nor `found` is undecided."""

    found: np.ndarray  # its example is an evasion, or so near a tie that the real model must say
    examples: np.ndarray  # (n, m)
    costs: np.ndarray  # of the evasions; infinite where there is none, or only a near tie
    floors: np.ndarray  # no evasion costs less

    @property
    def safe(self) -> np.ndarray:
        return self.floors == np.inf


class _Pass(NamedTuple):
    work: int
    dear: float
    cheapest: bool = False
    local: bool = False


def search(
    forest: Forest,
    limits: Limits,
    labels: np.ndarray,
    *,
    tolerance: np.ndarray | None = None,
    cheapest: bool = False,
    work: float = WORK,
    deadline: float = math.inf,
    progress: Progress = SILENT,
) -> Outcome:
    """Look for allowed rows on which `forest` gives another class than `labels`.

    With `cheapest`, an evasion has no needless change, and the search goes on to the least cost:
    the length in the ball, or else the greatest share of a budget. `tolerance` is the forest's own
    by default. The answer depends on `work` and not on the machine, unless it is cut short at
    `deadline`, on the clock of `time.monotonic`.
    """
    tolerance = forest.tolerance() if tolerance is None else tolerance
    with ThreadPoolExecutor(allowed_threads()) as pool:
        rounds = _Rounds(forest, limits, labels, tolerance, cheapest, pool, deadline, progress)
        try:
            allowance = min(work, FIRST_WORK)
            while rounds.run(int(allowance)) and allowance < work:
                allowance = min(work, allowance * GROWTH, 2**60)
        finally:
            rounds.stop[0] = True
    return rounds.outcome


class _Rounds:
    def __init__(
        self,
        forest: Forest,
        limits: Limits,
        labels: np.ndarray,
        tolerance: np.ndarray,
        cheapest: bool,
        pool: ThreadPoolExecutor,
        deadline: float,
        progress: Progress,
    ) -> None:
        self.forest, self.features, self.labels = forest, Features(limits, forest.sets), labels
        self.trees, self.rules = trees_of(forest, self.features, tolerance), self.features.rules
        self.cheapest, self.pool, self.deadline, self.progress = cheapest, pool, deadline, progress
        self.stop, self.threads = np.zeros(1, bool), allowed_threads()
        # Whether the answer is known, and the least cost; or more work would not help.
        found, self.decided, self.least = np.zeros((3, len(labels)), bool)
        costs, floors = np.full(len(labels), np.inf), np.zeros(len(labels))
        self.outcome = Outcome(found, np.array(limits.x, float), costs, floors)
        if not search_rows.signatures:  # it is compiled once after installing, which is not counted
            started = time.monotonic()
            progress.step("Loading the search", 0, 1)
            self._part(np.arange(0), costs, _Pass(0, 0))
            progress.step("Loading the search", 1, 1)
            self.deadline += time.monotonic() - started

    def run(self, work: int) -> bool:
        """Give each open row so much work. Return whether another round could do more."""
        costs, floors = self.outcome.costs, self.outcome.floors
        dear, anything = PROVING if work > FIRST_WORK else ATTACKING, np.full(len(costs), np.inf)
        self._search(~self.decided, anything, _Pass(work, dear))
        self._search(~self.decided, anything, _Pass(int(LOCAL_SHARE * work), ATTACKING, local=True))
        # A proof at a low cost is quick, and the first evasion above one is nearly the cheapest.
        dearer = self.cheapest & (costs < np.inf) & ~self.least
        if work > WORK and work * dearer.sum() > CHEAPEST_ROUND:
            self.least |= dearer
        for share in (0.5, CHEAPER):
            due = dearer & ~self.least & (floors < share * costs)
            self._search(due, share * costs, _Pass(work, dear, cheapest=True))
        return not self.stop[0] and bool((~self.decided | (dearer & ~self.least)).any())

    def _search(self, due: np.ndarray, caps: np.ndarray, how: _Pass) -> None:
        if not len(rows := np.flatnonzero(due)):
            return
        size = min(ROWS_AT_ONCE, CELLS_AT_ONCE // len(self.features))
        if self.threads > 1:  # some rows take far longer than others
            size = min(size, len(rows) // (8 * self.threads))
        parts = np.split(rows, range(size + 1, len(rows), size + 1))
        self.stop[0] |= time.monotonic() >= self.deadline
        jobs = [self.pool.submit(self._part, part, caps, how) for part in parts]
        task = "Finding the cheapest evasions" if self.cheapest else "Searching"
        done = self.least if self.cheapest else self.decided
        while wait(jobs, min(TICK, abs(self.deadline - time.monotonic()))).not_done:
            self.stop[0] |= time.monotonic() >= self.deadline
            self.progress.step(task, int(done.sum()), len(done))
        for job in jobs:
            job.result()

    def _part(self, rows: np.ndarray, caps: np.ndarray, how: _Pass) -> None:
        if self.stop[0]:
            return
        tasks, spans = np.zeros(len(rows), TASK), np.zeros((len(rows), len(self.features)), SPAN)
        tasks["cap"], tasks["label"], tasks["thin"] = caps[rows], self.labels[rows], self.cheapest
        for name, value in how._asdict().items():
            tasks[name] = value
        cells, levels, bounds = self.features.pack(rows)
        tasks["box"] = self.features.only_box & ~np.isnan(cells["x"]).any(1)
        given = *workspace(self.trees, self.features), cells, levels, bounds
        search_rows(self.trees, self.rules, *given, self._targets(rows), tasks, spans, self.stop)

        known, cost, doubt = self.outcome, tasks["cost"], tasks["doubt"]
        broken, finished = cost < np.inf, tasks["finished"] & (not how.local)
        better = broken | ((tasks["lead"] > -np.inf) & ~known.found[rows] & (not how.local))
        known.examples[rows[better]] = self.features.unpack(spans[better])
        known.found[rows[better]], known.costs[rows[broken]] = True, cost[broken]
        proved = finished & (how.cheapest | ~broken)
        floors = np.where(proved, np.minimum(np.minimum(caps[rows], cost * CHEAPER), doubt), 0)
        known.floors[rows] = floors = np.maximum(known.floors[rows], floors)
        self.decided[rows] |= broken | finished
        self.least[rows] |= (floors >= known.costs[rows] * CHEAPER) | (proved & broken)
        self.least[rows] |= proved & (caps[rows] >= known.costs[rows] * CHEAPER)

    def _targets(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's wrong classes, likeliest first."""
        found = np.zeros((len(rows), len(self.forest.base)))
        if found.shape[1] > 2:
            found = scores(self.forest, self.features.limits.x[rows])
        found[np.arange(len(rows)), self.labels[rows]] = -np.inf
        return np.argsort(-found, axis=1, kind="stable")[:, :-1].copy()
