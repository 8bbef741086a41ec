"""Relations between columns, such as `a + 3 * b <= c + 1` or `if a >= 20 then b >= 3 or c == 0`."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import chain, product

from robusta_cli.threats.formulas import Formula, Parser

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
        weights = {name: -weight for name, weight in self.weights.items()}
        return Inequality(weights, -self.bound, not self.strict, premise=True)


@dataclass(frozen=True)
class Clause:
    """One of the inequalities at least must hold."""

    text: str  # the relation that it is a part of
    inequalities: tuple[Inequality, ...]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(name for each in self.inequalities for name in each.weights))


Condition = list[tuple[Inequality, ...]]  # all of these, and of each any one


def parse_relation(text: str) -> list[Clause]:
    """An equation gives two clauses, and a chain such as `0 <= a <= b` one for each link."""
    return [Clause(text, each) for each in _Relation(text).whole()]


class _Relation(Parser):
    noun, example = "relation", "a + 3 * b <= c + 1, or as if a >= 2 then b <= 0 or c == 1"

    def whole(self) -> Condition:
        # The words are known by their place, so a column may still be called `if`.
        if "then" in (token.lower() for _, token in self.tokens) and self.take("if"):
            premise = self._any(0)
            if not self.take("then"):
                raise self.unexpected()
            denied = self._either([[(each.denied(),) for each in clause] for clause in premise])
            found = self._either([denied, self._any(0)])
        else:
            found = self._any(0)
        self.finish()
        if any(len(clause) == 1 and clause[0].strict for clause in found):
            raise self.fault("should use <= or >=. For whole numbers, a < b is a + 1 <= b")
        return found

    def _either(self, conditions: list[Condition]) -> Condition:
        if len(conditions) > 1 and math.prod(map(len, conditions)) > MOST_CLAUSES:
            raise self.fault("has too many cases. Write it as several relations")
        return [tuple(chain(*clauses)) for clauses in product(*conditions)]

    def _any(self, depth: int) -> Condition:
        conditions = [self._all(depth)]
        while self.take("or"):
            conditions.append(self._all(depth))
        return self._either(conditions)

    def _all(self, depth: int) -> Condition:
        found = self._comparison(depth)
        while self.take("and"):
            found += self._comparison(depth)
        return found

    def _opens_condition(self) -> bool:
        """Whether a bracket comes next that holds a comparison, and not just a sum."""
        depth = 0
        for _, token in self.tokens[self.place :]:
            depth += (token == "(") - (token == ")")
            if not depth or token in _COMPARISONS:
                break
        return depth > 0 and token != ""

    def _comparison(self, depth: int) -> Condition:
        self.check_depth(depth)
        found: Condition = []
        if self._opens_condition() and self.take("("):
            found = self._any(depth + 1)
            if not self.take(")"):
                raise self.unexpected()
            return found
        left = self._linear(depth)
        while sign := self.take(*_COMPARISONS):
            right = self._linear(depth)
            at_most, at_least = self._at_most(left, right), self._at_most(right, left)
            below, above = replace(at_most, strict=True), replace(at_least, strict=True)
            meanings: dict[str, Condition] = {
                "<=": [(at_most,)],
                ">=": [(at_least,)],
                "==": [(at_most,), (at_least,)],
                "<": [(below,)],
                ">": [(above,)],
                "!=": [(below, above)],
            }
            found, left = found + meanings[sign], right
        if not found:
            raise self.unexpected()
        return found

    def _at_most(self, left: Linear, right: Linear) -> Inequality:
        difference = self._apply("-", left, right)
        weights = {name: weight for name, weight in difference.items() if name and weight}
        if not weights or not all(map(math.isfinite, difference.values())):
            raise self.fault("should compare columns, with finite numbers")
        return Inequality(weights, -difference.get(None, 0.0))

    def _linear(self, depth: int) -> Linear:
        def leaf(step: str | float) -> Linear:
            return {step: 1.0} if isinstance(step, str) else {None: step}

        return Formula(tuple(self.sum(depth))).fold(leaf, self._apply)

    def _apply(self, sign: str, left: Linear, right: Linear) -> Linear:
        if sign in "+-":
            total = defaultdict(float, left)
            for name, weight in right.items():
                total[name] += weight if sign == "+" else -weight
            return total
        if sign == "*" and left.keys() == {None}:
            left, right = right, left
        if sign == "**" or right.keys() != {None}:
            raise self.fault(
                "is not linear: multiply or divide a column by numbers only. "
                "A column that is a ratio, product or power of others goes under derived"
            )
        if sign == "/" and not right[None]:
            raise self.fault("divides by zero")
        factor = right[None] if sign == "*" else 1 / right[None]
        return {name: weight * factor for name, weight in left.items()}
