"""Arithmetic on columns, such as `links / (words + 1)`. It is parsed, never run."""

import math
import re
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from robusta_cli.errors import RobustaError
from robusta_cli.tables.read.names import quoted

MOST_NESTING = 20
MOST_TOKENS = 4000
_NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?![\w.])"
_NAME = r"""\w[\w.]*|`[^`]+`|"[^"]+"|'[^']+'"""
_TOKEN = rf"{_NUMBER}|{_NAME}|<=|>=|==|!=|\*\*|\S"
_SPELLINGS = {"≤": "<=", "≥": ">=", "=": "==", "≠": "!=", "−": "-", "×": "*", "^": "**"}
_OPERATIONS = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "**": np.power}
ARITHMETIC = {"+": 4, "-": 4, "*": 5, "/": 5, "**": 6}  # how tightly each operator binds

Value = TypeVar("Value")
Interval = tuple[np.ndarray, np.ndarray]


class Operator(NamedTuple):
    sign: str


Step = str | float | Operator  # a column, a number or an operator


@dataclass(frozen=True)
class Formula:
    """Columns, numbers and operators, each operator after its two operands."""

    steps: tuple[Step, ...]

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(step for step in self.steps if isinstance(step, str)))

    def renamed(self, names: Mapping[str, str | float]) -> "Formula":
        """Return the formula with each column replaced by another name, or by a number."""
        return Formula(tuple(names[step] if isinstance(step, str) else step for step in self.steps))

    def fold(
        self, leaf: Callable[[str | float], Value], apply: Callable[[str, Value, Value], Value]
    ) -> Value:
        """Return the formula's value, given that of each column or number and of each operator."""
        stack: list[Value] = []
        for step in self.steps:
            if isinstance(step, Operator):
                stack[-2:] = [apply(step.sign, *stack[-2:])]
            else:
                stack.append(leaf(step))
        return stack[0]

    def between(self, low: np.ndarray, high: np.ndarray) -> Interval:
        """Return bounds on its values, given the limits (names, n) of its columns.

        They are NaN where it may have no value. On single numbers they are the value itself.
        """

        def leaf(step: str | float) -> Interval:
            if isinstance(step, str):
                column = self.names.index(step)
                return low[column].copy(), high[column].copy()
            return np.full(low.shape[1], step), np.full(low.shape[1], step)

        with np.errstate(all="ignore"):
            return self.fold(leaf, _on_intervals)


def _on_intervals(sign: str, left: Interval, right: Interval) -> Interval:
    """Return an operation's bounds, which lie at the corners unless it passes through zero."""
    left_low, left_high = left
    right_low, right_high = right
    corners = np.array([_OPERATIONS[sign](a, b) for a in left for b in right])
    low = corners.min(0)
    high = corners.max(0)
    defined = np.isfinite([*left, *right, low, high]).all(0)
    if sign == "/":
        defined &= (right_low > 0) | (right_high < 0)
    if sign == "**":
        through_zero = (left_low <= 0) & (left_high >= 0)
        defined &= (left_low >= 0) | (right_low == right_high)
        defined &= ~through_zero | (right_low >= 0)
        low = np.where(through_zero & (right_high > 0), np.minimum(low, 0), low)
        error = np.where(low < high, 1e-15, 0)  # a power is not always the nearest float
        low = low - error * abs(low)
        high = high + error * abs(high)
    return np.where(defined, low, np.nan), np.where(defined, high, np.nan)


class Parser:
    """Reads operands and operators from the left, by the operators' precedence."""

    noun = "formula"
    example = "links / (words + 1), from + - * / ** and brackets"
    precedence = ARITHMETIC

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = deque(_SPELLINGS.get(token, token) for token in re.findall(_TOKEN, text))
        if len(self.tokens) > MOST_TOKENS:
            raise self.fault(f"has over {MOST_TOKENS:,} names, numbers and signs, the limit")
        self.tokens.append("")  # the end

    def fault(self, problem: str) -> RobustaError:
        return RobustaError(f"the {self.noun} {quoted(self.text)} {problem}")

    def unexpected(self, token: str) -> RobustaError:
        return self.fault(
            f"cannot be read at {quoted(token) if token else 'its end'}. "
            f"Write it as {self.example}, with `backticks` around unusual names"
        )

    def until(self, closing: str, depth: int = 0) -> Formula:
        """Return the expression before the token `closing`, and consume both."""
        steps = self._expression(1, depth)
        token = self.tokens.popleft()
        if token.lower() != closing:
            raise self.unexpected(token)
        return Formula(tuple(steps))

    def _expression(self, weakest: int, depth: int) -> list[Step]:
        """Return the steps up to the first operator that binds less tightly than `weakest`."""
        steps = self._operand(depth)
        while self.precedence.get(self.tokens[0].lower(), 0) >= weakest:
            sign = self.tokens.popleft().lower()
            if sign == "**":  # groups from the right
                steps += self._expression(self.precedence[sign], depth + 1)
            else:
                steps += self._expression(self.precedence[sign] + 1, depth)
            steps.append(Operator(sign))
        return steps

    def _operand(self, depth: int) -> list[Step]:
        if depth > MOST_NESTING:
            raise self.fault("is nested too deeply")
        token = self.tokens.popleft()
        if token == "(":
            return list(self.until(")", depth + 1).steps)
        if token in ("+", "-"):
            return [0.0, *self._expression(ARITHMETIC["**"], depth + 1), Operator(token)]
        if re.fullmatch(_NUMBER, token):
            if math.isinf(float(token)):
                raise self.fault("should have only finite numbers")
            return [float(token)]
        if re.fullmatch(_NAME, token):
            return [token[1:-1] if token[0] in "`\"'" else token]
        raise self.unexpected(token)


def parse_formula(text: str) -> Formula:
    """Return the formula that a text spells, or raise `RobustaError`."""
    parser = Parser(text)
    formula = parser.until("")
    if not formula.names:
        raise parser.fault("names no column")

    def constant(sign: str, left: float, right: float) -> float:
        """Return an operation's value, which is NaN if it depends on a column."""
        if sign == "/" and right == 0:
            raise parser.fault("divides by zero")
        return _OPERATIONS[sign](left, right)

    with np.errstate(all="ignore"):
        formula.fold(lambda step: math.nan if isinstance(step, str) else step, constant)
    return formula
