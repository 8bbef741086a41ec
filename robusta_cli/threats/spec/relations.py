"""Linear relations between columns, such as `a + 3 * b <= c + 1`. They are parsed, never run."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass

from robusta_cli.errors import RobustaError
from robusta_cli.tables.read.names import quoted

MOST_NESTING = 20
_TOKEN = re.compile(
    r"""\s*(?:
      (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?![\w.]))
    | (?P<name>\w[\w.]*|`[^`]+`|"[^"]+"|'[^']+')
    | (?P<sign><=|>=|==|\S)
    )""",
    re.VERBOSE,
)
_SPELLINGS = {"≤": "<=", "≥": ">=", "=": "==", "−": "-", "×": "*"}
_SIDES = {"<=": (1,), ">=": (-1,), "==": (1, -1)}

Linear = dict[str | None, float]  # each column's weight, and under None the constant


@dataclass(frozen=True)
class Inequality:
    """The weighted sum of the columns is at most `bound`."""

    text: str  # the relation that it is a part of
    weights: dict[str, float]
    bound: float


def parse_relation(text: str) -> list[Inequality]:
    """An equation gives two inequalities, and a chain such as `0 <= a <= b` one for each link."""
    parser = _Parser(text)
    left, found = parser.sum(), []
    while comparison := parser.take(*_SIDES):
        right = parser.sum()
        for side in _SIDES[comparison]:
            difference = _added(_times(left, side), _times(right, -side))
            weights = {name: weight for name, weight in difference.items() if name and weight}
            if not weights or not all(map(math.isfinite, difference.values())):
                raise parser.fault("should compare columns, with finite numbers")
            found.append(Inequality(text, weights, -difference.get(None, 0.0)))
        left = right
    if parser.take("<", ">"):
        raise parser.fault("should use <= or >=. For whole numbers, a < b is a + 1 <= b")
    if parser.tokens or not found:
        raise parser.unexpected()
    return found


def _times(linear: Linear, factor: float) -> Linear:
    return {name: weight * factor for name, weight in linear.items()}


def _added(*parts: Linear) -> Linear:
    total: Linear = defaultdict(float)
    for part in parts:
        for name, weight in part.items():
            total[name] += weight
    return dict(total)


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        found = [(str(each.lastgroup), each[0].strip()) for each in _TOKEN.finditer(text.strip())]
        self.tokens = [(kind, _SPELLINGS.get(token, token)) for kind, token in reversed(found)]

    def fault(self, problem: str) -> RobustaError:
        return RobustaError(f"the relation {quoted(self.text)} {problem}")

    def unexpected(self) -> RobustaError:
        place = quoted(self.tokens[-1][1]) if self.tokens else "its end"
        return self.fault(
            f"cannot be read at {place}. Write it as a + 3 * b <= c + 1, "
            "with `backticks` around unusual names"
        )

    def take(self, *signs: str) -> str | None:
        return self.tokens.pop()[1] if self.tokens and self.tokens[-1][1] in signs else None

    def sum(self, depth: int = 0) -> Linear:
        terms = [self._product(depth)]
        while sign := self.take("+", "-"):
            terms.append(_times(self._product(depth), 1 if sign == "+" else -1))
        return _added(*terms)

    def _product(self, depth: int) -> Linear:
        product = self._factor(depth)
        while sign := self.take("*", "/"):
            factor = self._factor(depth)
            if sign == "*" and product.keys() == {None}:
                product, factor = factor, product
            if factor.keys() != {None}:
                raise self.fault("is not linear: multiply or divide a column by numbers only")
            if sign == "/" and not factor[None]:
                raise self.fault("divides by zero")
            product = _times(product, factor[None] if sign == "*" else 1 / factor[None])
        return product

    def _factor(self, depth: int) -> Linear:
        if depth > MOST_NESTING:
            raise self.fault("is nested too deeply")
        if sign := self.take("+", "-"):
            return _times(self._factor(depth + 1), 1 if sign == "+" else -1)
        if self.take("("):
            inner = self.sum(depth + 1)
            if self.take(")"):
                return inner
        elif self.tokens and self.tokens[-1][0] != "sign":
            kind, token = self.tokens.pop()
            if kind == "number":
                return {None: float(token)}
            return {token[1:-1] if token[0] in "`\"'" else token: 1.0}
        raise self.unexpected()
