"""A threat's relations as one matrix, on rows of numbers in which a blank is NaN."""

from collections.abc import Mapping, Sequence

import numpy as np

from robusta_cli.threats.relations import Clause
from robusta_cli.threats.spec import ROUNDING

SUMMING = 1e-12  # what a sum may be off by, as a share of its terms
AS_SAVED = 1e-6  # the same, for numbers from a file


class Inequalities:
    """Clauses of inequalities `weights @ row <= bounds`. One inequality of each must hold.

    A clause does not bind where one of its cells is blank, and a row that breaks it to begin with
    may not break it further. So each row has bounds of its own.
    """

    def __init__(self, clauses: Sequence[Clause], places: Mapping[str, int]) -> None:
        inequalities = [each for clause in clauses for each in clause.inequalities]
        sizes = np.array([len(clause.inequalities) for clause in clauses], int)
        self.clause = np.repeat(np.arange(len(clauses)), sizes)
        self.alone = sizes[self.clause] == 1
        self.weights = np.zeros((len(inequalities), len(places)))
        for index, inequality in enumerate(inequalities):
            for name, weight in inequality.weights.items():
                self.weights[index, places[name]] = weight
        self.bounds = np.array([each.bound for each in inequalities], float)
        self.strict = np.array([each.strict for each in inequalities], bool)
        self.premise = np.array([each.premise for each in inequalities], bool)
        self.involved = self._any_in_clause(self.weights.T != 0).T  # (inequalities, features)

    def __len__(self) -> int:
        return len(self.bounds)

    def _any_in_clause(self, marks: np.ndarray) -> np.ndarray:
        """Say of each inequality (rows, inequalities) whether any of its clause is marked."""
        if self.alone.all():
            return marks
        starts = np.flatnonzero(np.diff(self.clause, prepend=-1))
        return np.logical_or.reduceat(marks, starts, axis=1)[:, self.clause]

    def touched_by(self, cells: np.ndarray) -> np.ndarray:
        """Say of each inequality whether any of the marked `cells` is in its clause."""
        return cells.astype(np.float32) @ self.involved.T > 0

    def _excess(
        self, numbers: np.ndarray, bounds: np.ndarray, strict: np.ndarray, slack: float = SUMMING
    ) -> np.ndarray:
        """Return how far (rows, inequalities) each sum must fall; 0 where the inequality holds."""
        numbers = np.nan_to_num(numbers)
        excess = numbers @ self.weights.T - bounds
        size = abs(numbers) @ abs(self.weights).T
        holds = np.where(strict, excess < 0, excess <= slack * size)
        return np.where(holds, 0, excess + strict * ROUNDING * np.where(size, size, 1))

    def unmet(
        self, numbers: np.ndarray, bounds: np.ndarray, strict: np.ndarray, slack: float = SUMMING
    ) -> np.ndarray:
        """Return the excess of each inequality whose whole clause is broken, and otherwise 0."""
        excess = self._excess(numbers, bounds, strict, slack)
        met = self._any_in_clause(excess == 0) | self.touched_by(np.isnan(numbers))
        return np.where(met, 0, excess)

    def eased_for(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return these rows' own bounds, infinite where void, and which of them are strict."""
        sums = np.nan_to_num(numbers) @ self.weights.T
        holds = self._excess(numbers, self.bounds, self.strict) == 0
        eased = np.where(holds, sums > self.bounds, ~(self._any_in_clause(holds) | self.premise))
        bounds = np.where(eased, sums, self.bounds)
        bounds[self.touched_by(np.isnan(numbers))] = np.inf
        return bounds, self.strict & ~eased
