"""Searching many rows on every core: in rounds, each with more work for the rows that are left."""

import math
import time
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass

import numpy as np

from robusta_cli.branching.kernel import CHEAPER, TASK, search_rows, workspace
from robusta_cli.branching.limits import Features, Limits
from robusta_cli.branching.nodes import SPAN
from robusta_cli.branching.sides import trees_of
from robusta_cli.progress import SILENT, Progress
from robusta_cli.runtime.forest import Forest
from robusta_cli.threads import allowed_threads

WORK = 2**22  # visits to tree nodes for one row and class: some hundredths of a second
FIRST_WORK, GROWTH = 2**19, 8
SHARES = (0.25, 0.5, 0.75, CHEAPER)  # of an evasion's cost, up to which a cheaper one is sought
CELLS_AT_ONCE, ROWS_AT_ONCE = 2**16, 256
TICK = 0.25  # seconds between reports of progress


@dataclass(frozen=True, eq=False)
class Outcome:
    """A row that is neither `safe` nor `found` is undecided."""

    safe: np.ndarray
    found: np.ndarray  # its example is an evasion, or so near a tie that the real model must say
    examples: np.ndarray  # (n, m)
    costs: np.ndarray  # of the evasions; infinite where there is none, or only a near tie
    floors: np.ndarray  # no evasion costs less; infinite for a safe row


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

    An evasion has no needless change. With `cheapest`, the search goes on to the least cost: the
    length in the ball, or else the greatest share of a budget. `tolerance` is `Forest.tolerance`.
    The answer depends on `work` and not on the machine, unless it is cut short at `deadline`,
    on the clock of `time.monotonic`.
    """
    with ThreadPoolExecutor(allowed_threads()) as pool:
        tolerance = forest.tolerance() if tolerance is None else tolerance
        rounds = _Rounds(forest, limits, labels, tolerance, pool, deadline, progress)
        try:
            allowance = min(work, FIRST_WORK)
            while rounds.run(int(allowance), cheapest) and allowance < work:
                allowance = min(work, allowance * GROWTH, 2**60)
        finally:
            rounds.stop[0] = True
    return Outcome(
        rounds.floors == np.inf, rounds.found, rounds.examples, rounds.costs, rounds.floors
    )


class _Rounds:
    def __init__(
        self,
        forest: Forest,
        limits: Limits,
        labels: np.ndarray,
        tolerance: np.ndarray,
        pool: ThreadPoolExecutor,
        deadline: float,
        progress: Progress,
    ) -> None:
        self.forest, self.features, self.labels = forest, Features(limits, forest.sets), labels
        self.trees, self.rules = trees_of(forest, self.features, tolerance), self.features.rules
        self.pool, self.deadline, self.progress = pool, deadline, progress
        self.stop, self.threads = np.zeros(1, bool), allowed_threads()
        self.examples = np.array(limits.x, float)
        self.costs, self.floors = np.full(len(labels), np.inf), np.zeros(len(labels))
        # Whether the answer is known, and the least cost; or more work would not help.
        self.found, self.decided, self.least = np.zeros((3, len(labels)), bool)
        if not search_rows.signatures:  # compiling, once after installing, is not counted
            started, none = time.monotonic(), np.arange(0)
            self._part(none, np.zeros(0), False, 0)
            self.deadline += time.monotonic() - started

    def run(self, work: int, cheapest: bool) -> bool:
        """Give each open row so much work. Return whether another round could do more."""
        rows = np.flatnonzero(~self.decided)
        self._search(rows, np.full(len(rows), np.inf), False, work)
        # A proof at a low cost is quick, and the first evasion above one is nearly the cheapest.
        trying = cheapest & ~self.least
        for share in SHARES:
            caps = share * np.minimum(self.costs, self.features.limits.full_cost)
            last = share == CHEAPER
            rows = np.flatnonzero(
                trying & ~self.least & (self.decided if last else self.floors < caps)
            )
            trying[rows] = self._search(rows, caps[rows], True, work)
        return not self.stop[0] and not (self.decided & (self.least | (not cheapest))).all()

    def _search(self, rows: np.ndarray, caps: np.ndarray, cheapest: bool, work: int) -> np.ndarray:
        """Return which rows were searched to the end."""
        if not len(rows):
            return np.zeros(0, bool)
        size = min(
            ROWS_AT_ONCE, CELLS_AT_ONCE // len(self.features), len(rows) // (8 * self.threads)
        )
        parts = [slice(start, start + size + 1) for start in range(0, len(rows), size + 1)]
        self.stop[0] |= time.monotonic() >= self.deadline
        jobs = [self.pool.submit(self._part, rows[at], caps[at], cheapest, work) for at in parts]
        task, done = (
            ("Finding the cheapest evasions", self.least)
            if cheapest
            else ("Searching", self.decided)
        )
        while wait(
            jobs, TICK if self.stop[0] else min(TICK, self.deadline - time.monotonic())
        ).not_done:
            self.stop[0] |= time.monotonic() >= self.deadline
            self.progress.step(task, int(done.sum()), len(done))
        return np.concatenate([job.result() for job in jobs])

    def _part(self, rows: np.ndarray, caps: np.ndarray, cheapest: bool, work: int) -> np.ndarray:
        if self.stop[0]:
            return np.zeros(len(rows), bool)
        tasks, spans = np.zeros(len(rows), TASK), np.zeros((len(rows), len(self.features)), SPAN)
        tasks["cap"], tasks["label"] = caps, self.labels[rows]
        given = (
            *workspace(self.trees, self.features),
            *self.features.pack(rows),
            self._targets(rows),
        )
        search_rows(self.trees, self.rules, *given, tasks, spans, cheapest, work, self.stop)

        cost, doubt, finished = tasks["cost"], tasks["doubt"], tasks["finished"]
        broken = cost < np.inf
        better = broken | ((tasks["tie"] > -np.inf) & ~self.found[rows])
        self.examples[rows[better]] = self.features.unpack(spans[better])
        self.found[rows[better]], self.costs[rows[broken]] = True, cost[broken]
        proved = finished & (cheapest | ~broken)
        floors = np.minimum(np.minimum(caps, cost * CHEAPER), doubt)
        self.floors[rows] = np.maximum(self.floors[rows], np.where(proved, floors, 0))
        self.decided[rows] |= broken | (finished & (not cheapest))
        reached = self.floors[rows] >= self.costs[rows] * CHEAPER
        self.least[rows] |= reached | (proved & (broken | (doubt < np.inf)))
        return finished

    def _targets(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's wrong classes, likeliest first."""
        scores = np.zeros((len(rows), len(self.forest.base)))
        if scores.shape[1] > 2:
            scores = self.forest.scores(self.features.limits.x[rows])
        scores[np.arange(len(rows)), self.labels[rows]] = -np.inf
        return np.ascontiguousarray(np.argsort(-scores, axis=1, kind="stable")[:, :-1])
