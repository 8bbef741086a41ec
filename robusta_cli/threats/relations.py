"""Relations between columns, such as `a + 3 * b <= c + 1` or `if a >= 20 then b >= 3 or c == 0`."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

from robusta_cli.threats.formulas import ARITHMETIC, Parser

MOST_CLAUSES = 100  # of one relation
_COMPARISONS = ("<=", ">=", "==", "<", ">", "!=")

Linear = dict[str | None, float]  # each column's weight, and under None the constant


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
