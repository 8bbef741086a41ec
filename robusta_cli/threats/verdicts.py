"""What is known of each row, and running searches in turn until all is known."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from robusta_cli.progress import SILENT, Progress
from robusta_cli.threats.region import Region

OnValues = Callable[[np.ndarray], np.ndarray]
Kind = Literal["clean", "white_box", "certified"]
Effort = Literal["none", "bounds", "exact"]  # of proofs: none, the quick ones, or all


@dataclass(eq=False)
class Verdicts:
    """A row that the model has right is broken, proved safe, or else undecided."""

    labels: np.ndarray
    clean: np.ndarray  # whether the model has it right
    broken: np.ndarray
    evasions: np.ndarray  # (rows, features) a broken row as changed, and any other as it was
    floors: np.ndarray  # no evasion costs less, so a safe row's is infinite
    provable: bool = True  # whether any proof was tried, and may be reported
    timed_out: bool = False
    warnings: set[str] = field(default_factory=set)

    @classmethod
    def unknown(cls, region: Region) -> "Verdicts":
        """Return verdicts for a search to fill in: every row is right, and undecided."""
        count = len(region)
        return cls(
            region.labels,
            np.ones(count, bool),
            np.zeros(count, bool),
            region.x.copy(),
            np.zeros(count),
        )

    def __getitem__(self, rows: np.ndarray) -> "Verdicts":
        per_row = ("labels", "clean", "broken", "evasions", "floors")
        return replace(self, **{name: getattr(self, name)[rows] for name in per_row})

    @property
    def white_box(self) -> np.ndarray:
        """The rows that are right, and stay so under the best attack found."""
        return self.clean & ~self.broken

    @property
    def certified(self) -> np.ndarray:
        """The rows that are right, and proved to stay so."""
        return self.white_box & (self.floors == np.inf) & self.provable

    @property
    def undecided(self) -> np.ndarray:
        return self.white_box & ~self.certified

    def score(self, kind: Kind, balanced: bool = False, weights: np.ndarray | None = None) -> float:
        """Return the accuracy, or the mean recall of the classes, as a percentage."""
        return accuracy(getattr(self, kind), self.labels, balanced, weights)


def accuracy(
    hits: np.ndarray, labels: np.ndarray, balanced: bool, weights: np.ndarray | None = None
) -> float:
    """Return the percentage of hits; if `balanced`, the mean of that over the classes."""
    if weights is None:
        weights = np.ones(len(labels))
    if balanced:
        weights = weights / np.bincount(labels, weights).clip(1e-30)[labels]
    return round(100 * float(weights @ hits / weights.sum()), 6)


class Search(NamedTuple):
    """`run(region, deadline)` claims verdicts for rows that the model has right. It leaves
    undecided what it cannot settle by `deadline`, on the clock of `time.monotonic`."""

    run: Callable[[Region, float], Verdicts]
    proves: bool = True  # or else it is an attack
    costly: bool = False  # it counts against `proof_seconds`
    time_share: float = 1.0  # of what is left when it starts


def run_searches(
    searches: Iterable[Search],
    region: Region,
    predict: OnValues,
    deadline: float = math.inf,
    proof_seconds: float = math.inf,
    progress: Progress = SILENT,
) -> Verdicts:
    """Give each search in turn the rows that are still undecided.

    No search is taken at its word that a row is broken: `predict`, the model itself, is asked.
    """
    verdicts = Verdicts.unknown(region)
    verdicts.clean = predict(region.x) == region.labels
    verdicts.floors[~region.active] = np.inf
    verdicts.provable = False
    for search in searches:
        verdicts.provable |= search.proves
        rows = np.flatnonzero(verdicts.white_box & (verdicts.floors < np.inf))
        now = time.monotonic()
        if not len(rows) or now >= deadline:
            continue
        if search.costly:
            deadline = min(deadline, now + proof_seconds)
        progress.step("Deciding", len(region) - len(rows), len(region))
        part = region[rows]
        claims = search.run(part, now + search.time_share * (deadline - now))
        verdicts.warnings |= claims.warnings
        verdicts.timed_out |= claims.timed_out
        verdicts.floors[rows] = np.maximum(
            verdicts.floors[rows], np.where(part.bounded, claims.floors, 0)
        )
        suspects = rows[claims.broken]
        if len(suspects):
            evasions = region[suspects].project(claims.evasions[claims.broken])
            fooled = predict(evasions) != region.labels[suspects]
            verdicts.broken[suspects] = fooled
            verdicts.evasions[suspects[fooled]] = evasions[fooled]
    progress.step("Deciding", len(region), len(region))
    verdicts.timed_out |= time.monotonic() >= deadline
    return verdicts
