"""Variables and linear constraints, written as arithmetic. `verify.solver` solves them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

MOST_WHOLE = 1e5  # a wider range of whole numbers is beyond a solver's tolerances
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
