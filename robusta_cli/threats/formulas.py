"""Arithmetic on columns, such as `links / (words + 1)`. It is parsed, never run."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from robusta_cli.errors import RobustaError
from robusta_cli.tables.read.names import quoted

MOST_NESTING = 20
_TOKEN = re.compile(
    r"""\s*(?:
      (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?![\w.]))
    | (?P<name>\w[\w.]*|`[^`]+`|"[^"]+"|'[^']+')
    | (?P<sign><=|>=|==|!=|\*\*|\S)
    )""",
    re.VERBOSE,
)
_SPELLINGS = {"≤": "<=", "≥": ">=", "=": "==", "≠": "!=", "−": "-", "×": "*", "^": "**"}

Value = TypeVar("Value")
Interval = tuple[np.ndarray, np.ndarray]


class Operator(NamedTuple):
    sign: str


@dataclass(frozen=True)
class Formula:
    """Columns, numbers and operators, each operator after its two operands."""

    steps: tuple[str | float | Operator, ...]

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(step for step in self.steps if isinstance(step, str)))

    def renamed(self, names: Mapping[str, str | float]) -> "Formula":
        return Formula(tuple(names[s] if isinstance(s, str) else s for s in self.steps))

    def fold(
        self, leaf: Callable[[str | float], Value], apply: Callable[[str, Value, Value], Value]
    ) -> Value:
        stack: list[Value] = []
        for step in self.steps:
            if isinstance(step, Operator):
                stack[-2:] = [apply(step.sign, *stack[-2:])]
            else:
                stack.append(leaf(step))
        return stack[0]

    def between(self, low: np.ndarray, high: np.ndarray) -> Interval:
        """Enclose its values, given the limits (names, n) of its columns. NaN where it may have
        none. On single numbers this is the value itself."""

        def leaf(step: str | float) -> Interval:
            if isinstance(step, str):
                return low[self.names.index(step)].copy(), high[self.names.index(step)].copy()
            return np.full(low.shape[1], step), np.full(low.shape[1], step)

        with np.errstate(all="ignore"):
            return self.fold(leaf, _on_intervals)


_OPERATIONS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power}


def _on_intervals(sign: str, left: Interval, right: Interval) -> Interval:
    """Each operation has its extremes at the corners, unless it passes through zero."""
    corners = np.array([_OPERATIONS[sign](a, b) for a in left for b in right])
    low, high = corners.min(0), corners.max(0)
    defined = np.isfinite([*left, *right, low, high]).all(0)
    if sign == "/":
        defined &= (right[0] > 0) | (right[1] < 0)
    if sign == "**":
        through_zero = (left[0] <= 0) & (left[1] >= 0)
        defined &= (left[0] >= 0) | (right[0] == right[1])
        defined &= ~through_zero | (right[0] >= 0)
        low = np.where(through_zero & (right[1] > 0), np.minimum(low, 0), low)
        error = 1e-15 * (low < high)  # a power is not always rounded to the nearest float
        low, high = low - error * abs(low), high + error * abs(high)
    return np.where(defined, low, np.nan), np.where(defined, high, np.nan)


class Parser:
    noun, example = "formula", "links / (words + 1), from + - * / ** and brackets"

    def __init__(self, text: str) -> None:
        self.text, self.place = text, 0
        found = [(str(each.lastgroup), each[0].strip()) for each in _TOKEN.finditer(text.strip())]
        self.tokens = [(kind, _SPELLINGS.get(token, token)) for kind, token in found]
        self.tokens.append(("end", ""))

    def fault(self, problem: str) -> RobustaError:
        return RobustaError(f"the {self.noun} {quoted(self.text)} {problem}")

    def unexpected(self) -> RobustaError:
        token = self.tokens[self.place][1]
        return self.fault(
            f"cannot be read at {quoted(token) if token else 'its end'}. "
            f"Write it as {self.example}, with `backticks` around unusual names"
        )

    def take(self, *signs: str) -> str | None:
        if (token := self.tokens[self.place][1].lower()) not in signs:
            return None
        self.place += 1
        return token

    def finish(self) -> None:
        if self.tokens[self.place][0] != "end":
            raise self.unexpected()

    def check_depth(self, depth: int) -> None:
        if depth > MOST_NESTING:
            raise self.fault("is nested too deeply")

    def sum(self, depth: int = 0) -> list[str | float | Operator]:
        steps = self._product(depth)
        while sign := self.take("+", "-"):
            steps += [*self._product(depth), Operator(sign)]
        return steps

    def _product(self, depth: int) -> list[str | float | Operator]:
        steps = self._power(depth)
        while sign := self.take("*", "/"):
            steps += [*self._power(depth), Operator(sign)]
        return steps

    def _power(self, depth: int) -> list[str | float | Operator]:
        self.check_depth(depth)
        if sign := self.take("+", "-"):
            return [0.0, *self._power(depth + 1), Operator(sign)]
        base = self._operand(depth)
        return [*base, *self._power(depth + 1), Operator("**")] if self.take("**") else base

    def _operand(self, depth: int) -> list[str | float | Operator]:
        kind, token = self.tokens[self.place]
        if self.take("("):
            inner = self.sum(depth + 1)
            if self.take(")"):
                return inner
        elif kind in ("number", "name"):
            self.place += 1
            if kind == "name":
                return [token[1:-1] if token[0] in "`\"'" else token]
            if math.isinf(float(token)):
                raise self.fault("should have only finite numbers")
            return [float(token)]
        raise self.unexpected()


def _constant(sign: str, left: float | None, right: float | None) -> float | None:
    """None stands for what depends on a column."""
    if sign == "/" and right == 0:
        raise ZeroDivisionError
    with np.errstate(all="ignore"):
        return None if left is None or right is None else _OPERATIONS[sign](left, right)


def parse_formula(text: str) -> Formula:
    parser = Parser(text)
    formula = Formula(tuple(parser.sum()))
    parser.finish()
    if not formula.names:
        raise parser.fault("names no column")
    try:
        formula.fold(lambda step: None if isinstance(step, str) else step, _constant)
    except ZeroDivisionError:
        raise parser.fault("divides by zero") from None
    return formula
