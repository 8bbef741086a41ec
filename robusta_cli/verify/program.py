"""Mixed-integer programs written as arithmetic, and asking HiGHS about them in such a way that its
"infeasible" can be believed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp

MOST_WHOLE = 1e5  # a wider range of whole numbers is beyond a solver's tolerances
SMALLEST = 1e-8  # of a constraint's greatest coefficient. HiGHS silently drops those under 1e-9
GOAL_SLACK = 1e-5  # as such a share: well above the solver's tolerances
ENTRIES_A_SECOND = 20_000  # HiGHS sets a program up without looking at the clock
INFEASIBLE = "The problem is infeasible."  # SciPy's status for it also stands for a model error
Numbers = np.ndarray | float


@dataclass(frozen=True)
class Sums:
    """A vector of weighted sums of a program's variables, of which the first is the constant 1."""

    matrix: sparse.csr_array
    __array_ufunc__ = None  # so that NumPy leaves `array + sums` to this class

    @staticmethod
    def constant(values: np.ndarray) -> "Sums":
        places = np.zeros(len(values), np.int64), np.arange(len(values) + 1)
        return Sums(sparse.csr_array((values.astype(float), *places), (len(values), 1)))

    @staticmethod
    def stack(*parts: "Sums") -> "Sums":
        width = max(part.matrix.shape[1] for part in parts)
        return Sums(sparse.vstack([part.padded(width) for part in parts], "csr"))

    def padded(self, width: int) -> sparse.csr_array:
        matrix = self.matrix
        if matrix.shape[1] == width:
            return matrix
        return sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), (len(self), width))

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def __getitem__(self, rows: np.ndarray | slice | list[int]) -> "Sums":
        return Sums(self.matrix[rows])

    def __add__(self, other: "Sums | Numbers") -> "Sums":
        if not isinstance(other, Sums):
            other = Sums.constant(np.broadcast_to(other, len(self)))
        width = max(self.matrix.shape[1], other.matrix.shape[1])
        return Sums(self.padded(width) + other.padded(width))

    def __mul__(self, factors: Numbers) -> "Sums":
        matrix = self.matrix.copy()
        matrix.data *= np.broadcast_to(factors, len(self)).repeat(np.diff(matrix.indptr))
        return Sums(matrix)

    def __sub__(self, other: "Sums | Numbers") -> "Sums":
        return self + other * -1.0

    def __rsub__(self, other: Numbers) -> "Sums":
        return self * -1.0 + other

    def mixed(self, weights: np.ndarray | sparse.sparray) -> "Sums":
        """Return `weights @ self`."""
        return Sums(sparse.csr_array(weights, dtype=float) @ self.matrix)

    def total(self) -> "Sums":
        return self.mixed(np.ones((1, len(self))))

    def grouped(self, group: np.ndarray, count: int) -> "Sums":
        """Add up those of each group."""
        places = group, np.arange(len(group))
        return self.mixed(sparse.csr_array((np.ones(len(group)), places), (count, len(group))))

    def at(self, solution: np.ndarray) -> np.ndarray:
        return self.matrix @ solution[: self.matrix.shape[1]]


class Program:
    def __init__(self) -> None:
        self.least = np.ones(1)
        self.most = np.ones(1)
        self.whole = np.zeros(1, bool)
        self.inequalities: list[Sums] = []
        self.equations: list[Sums] = []
        # Each is shown a solution, and says whether it has added a constraint that rules it out.
        self.cuts: list[Callable[[np.ndarray], bool]] = []

    def variables(self, low: np.ndarray, high: np.ndarray, whole: Numbers = False) -> Sums:
        """Whatever their units, the solver sees whole numbers, or numbers between -1 and 1."""
        size = np.maximum(abs(low), abs(high))
        start = len(self.least)
        whole = np.logical_and(whole, size <= MOST_WHOLE)
        unit = np.where(whole | (size == 0), 1, size)
        self.least = np.append(self.least, low / unit)
        self.most = np.append(self.most, high / unit)
        self.whole = np.append(self.whole, whole)
        places = np.arange(start, len(self.least)), np.arange(len(unit) + 1)
        return Sums(sparse.csr_array((unit.astype(float), *places), (len(unit), len(self.least))))

    def fractions(self, count: int) -> Sums:
        return self.variables(np.zeros(count), np.ones(count))

    def binaries(self, count: int) -> Sums:
        return self.variables(np.zeros(count), np.ones(count), whole=True)

    def require(self, *sums: Sums) -> None:
        """None of them may be negative."""
        self.inequalities += sums

    def equate(self, sums: Sums, other: Sums | Numbers) -> None:
        self.equations.append(sums - other)

    def greatest(self, sums: Sums) -> np.ndarray:
        """Bound each sum from above, taking each variable alone."""
        matrix = sums.padded(len(self.least))
        middle = matrix @ ((self.least + self.most) / 2)
        return middle + abs(matrix) @ ((self.most - self.least) / 2)


class Answer(NamedTuple):
    """With neither, the question is open."""

    solution: np.ndarray | None = None
    infeasible: bool = False


def solve(program: Program, goal: Sums, seconds: float, best: bool = False) -> Answer:
    """Look for a solution where `goal` is not negative: the first one found, or the `best`."""
    sums = Sums.stack(goal, *program.inequalities, *program.equations)
    matrix = sums.padded(len(program.least))
    if seconds <= 0 or matrix.nnz > ENTRIES_A_SECOND * (1 + seconds):
        return Answer()
    if not np.isfinite(np.r_[program.least, program.most, matrix.data]).all():
        return Answer()
    bounds = Bounds(program.least, program.most)
    matrix, low, high = _scaled(matrix, np.maximum(-program.least, program.most))
    high[: len(sums) - sum(map(len, program.equations))] = np.inf
    low[0] -= GOAL_SLACK
    needed = (np.diff(matrix.indptr) > 0) | (low > 0) | (high < 0)
    result = milp(
        -matrix[[0]].toarray()[0],
        constraints=LinearConstraint(matrix[needed], low[needed], high[needed]),
        integrality=program.whole,
        bounds=bounds,
        # Presolve has been known to call a feasible problem infeasible.
        options={"time_limit": seconds, "mip_rel_gap": 1e-3 if best else 1e9, "presolve": False},
    )
    return Answer(result.x, result.message.startswith(INFEASIBLE))


def _scaled(
    matrix: sparse.csr_array, sizes: np.ndarray
) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """Return sums whose greatest coefficient is 1, and limits that they keep where `matrix` gives
    zero. Coefficients that are too small go, and the limits widen by all that those could add."""
    constant = matrix[:, [0]].toarray()[:, 0]
    matrix = matrix @ sparse.diags_array(1.0 * (np.arange(len(sizes)) > 0))
    unit = abs(matrix).max(1).toarray()
    unit = np.where(unit > 0, unit, np.maximum(1, abs(constant)))
    matrix = sparse.csr_array(sparse.diags_array(1 / unit) @ matrix)
    small = abs(matrix)
    small.data[small.data >= SMALLEST] = 0
    matrix.data[abs(matrix.data) < SMALLEST] = 0
    matrix.eliminate_zeros()
    slack = small @ sizes + SMALLEST * (np.diff(matrix.indptr) == 0)
    most = abs(matrix) @ sizes + 1
    target = -constant / unit
    return matrix, np.clip(target - slack, -most, most), np.clip(target + slack, -most, most)
