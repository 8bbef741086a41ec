"""Relations between columns, such as `a + 3 * b <= c + 1` or `if a >= 20 then b >= 3 or c == 0`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from robusta_cli.threats.formulas import ARITHMETIC, Parser

MOST_CLAUSES = 100  # of one relation
_COMPARISONS = ("<=", ">=", "==", "<", ">", "!=")

Linear = dict[str | None, float]  # each column's weight, and under None the constant
ROUNDING = 1e-9  # what a length or a sum may exceed its limit by, as a share
SUMMING = 1e-12  # what a sum may be off by, as a share of its terms
AS_SAVED = 1e-6  # the same, for numbers from a file


@dataclass(frozen=True)
class Inequality:
    """The weighted sum of the columns is at most `bound`, or below it if `strict`."""

    weights: dict[str, float]
    bound: float
    strict: bool = False
    premise: bool = False  # it says that the `if` of its relation does not apply

    def denied(self) -> "Inequality":
        """Return the opposite, as it stands for an `if` that does not apply."""
        weights = {name: -weight for name, weight in self.weights.items()}
        return Inequality(weights, -self.bound, not self.strict, premise=True)


@dataclass(frozen=True)
class Clause:
    """One of the inequalities at least must hold."""

    text: str  # the relation that it is a part of
    inequalities: tuple[Inequality, ...]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for part in self.inequalities for name in part.weights))


Clauses = list[tuple[Inequality, ...]]  # all of these must hold, and of each any one


@dataclass(frozen=True)
class _Condition:
    clauses: Clauses
    last_side: Linear | None = None  # of a comparison, which a chain goes on from


def parse_relation(text: str) -> list[Clause]:
    """Return a relation's clauses: two for an equation, and one for each link of `0 <= a <= b`."""
    return [Clause(text, inequalities) for inequalities in _Relation(text).clauses()]


def _term(step: str | float) -> Linear | _Condition:
    return {step: 1.0} if isinstance(step, str) else {None: step}


class _Relation(Parser):
    noun = "relation"
    example = "a + 3 * b <= c + 1, or as if a >= 2 then b <= 0 or c == 1"
    precedence = {"or": 1, "and": 2} | dict.fromkeys(_COMPARISONS, 3) | ARITHMETIC

    def clauses(self) -> Clauses:
        """Return the whole relation, with `if` and `or` written out."""
        excused: Clauses = [()]  # the cases in which the `if` does not apply
        # The words are known by their place, so a column may still be called `if`.
        if self.tokens[0].lower() == "if" and "then" in map(str.lower, self.tokens):
            self.tokens.popleft()
            for clause in self._condition_until("then"):
                excused = self._either(excused, [(part.denied(),) for part in clause])
        clauses = self._either(excused, self._condition_until(""))
        if any(len(clause) == 1 and clause[0].strict for clause in clauses):
            raise self.fault("should use <= or >=. For whole numbers, a < b is a + 1 <= b")
        return clauses

    def _condition_until(self, closing: str) -> Clauses:
        value = self.until(closing).fold(_term, self._apply)
        if not isinstance(value, _Condition):
            raise self.unexpected(closing)
        return value.clauses

    def _either(self, left: Clauses, right: Clauses) -> Clauses:
        if left != [()] and len(left) * len(right) > MOST_CLAUSES:
            raise self.fault("has too many cases. Write it as several relations")
        return [first + second for first, second in product(left, right)]

    def _apply(self, sign: str, left: Any, right: Any) -> Linear | _Condition:
        """Return what an operator makes of two sums or conditions."""
        match left, right:
            case dict(), dict() if sign in ARITHMETIC:
                return self._calculate(sign, left, right)
            case dict(), dict() if sign in _COMPARISONS:
                return _Condition(self._compare(sign, left, right), right)
            case _Condition(clauses, dict() as middle), dict() if sign in _COMPARISONS:
                return _Condition(clauses + self._compare(sign, middle, right), right)
            case _Condition(), _Condition() if sign == "and":
                return _Condition(left.clauses + right.clauses)
            case _Condition(), _Condition() if sign == "or":
                return _Condition(self._either(left.clauses, right.clauses))
        raise self.unexpected(sign)

    def _compare(self, sign: str, left: Linear, right: Linear) -> Clauses:
        strict = sign in ("<", ">", "!=")
        below = self._at_most(left, right, strict)
        above = self._at_most(right, left, strict)
        if sign == "==":
            return [(below,), (above,)]
        if sign == "!=":
            return [(below, above)]
        return [(below if "<" in sign else above,)]

    def _at_most(self, left: Linear, right: Linear, strict: bool) -> Inequality:
        difference = self._calculate("-", left, right)
        weights = {name: weight for name, weight in difference.items() if name and weight}
        if not weights or not all(map(math.isfinite, difference.values())):
            raise self.fault("should compare columns, with finite numbers")
        return Inequality(weights, -difference.get(None, 0.0), strict)

    def _calculate(self, sign: str, left: Linear, right: Linear) -> Linear:
        if sign in "+-":
            direction = 1 if sign == "+" else -1
            return left | {name: left.get(name, 0.0) + direction * right[name] for name in right}
        if sign == "*" and left.keys() == {None} != right.keys():
            return self._calculate(sign, right, left)
        if sign == "**" or right.keys() != {None}:
            raise self.fault(
                "is not linear: multiply or divide a column by numbers only. "
                "A column that is a ratio, product or power of others goes under derived"
            )
        if sign == "/" and not right[None]:
            raise self.fault("divides by zero")
        factor = right[None] if sign == "*" else 1 / right[None]
        return {name: weight * factor for name, weight in left.items()}


class Inequalities:
    """Clauses of inequalities `weights @ row <= bounds`. One inequality of each must hold.

    A clause does not bind while one of its cells is blank or infinite, and a row that breaks it to
    begin with may not break it further. So each row has bounds of its own.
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
        numbers = np.nan_to_num(numbers, posinf=0, neginf=0)
        excess = numbers @ self.weights.T - bounds
        size = abs(numbers) @ abs(self.weights).T
        holds = np.where(strict, excess < 0, excess <= slack * size)
        return np.where(holds, 0, excess + strict * ROUNDING * np.where(size, size, 1))

    def unmet(
        self, numbers: np.ndarray, bounds: np.ndarray, strict: np.ndarray, slack: float = SUMMING
    ) -> np.ndarray:
        """Return the excess of each inequality whose whole clause is broken, and otherwise 0."""
        excess = self._excess(numbers, bounds, strict, slack)
        met = self._any_in_clause(excess == 0) | self.touched_by(~np.isfinite(numbers))
        return np.where(met, 0, excess)

    def eased_for(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return these rows' own bounds, and which of them are strict."""
        sums = np.nan_to_num(numbers, posinf=0, neginf=0) @ self.weights.T
        holds = self._excess(numbers, self.bounds, self.strict) == 0
        eased = np.where(holds, sums > self.bounds, ~(self._any_in_clause(holds) | self.premise))
        eased &= ~self.touched_by(~np.isfinite(numbers))
        return np.where(eased, sums, self.bounds), self.strict & ~eased
