"""What one column's rule comes to, in the column's own units."""

import math
from typing import NamedTuple

import numpy as np

from robusta_cli.errors import RobustaError
from robusta_cli.tables.read.names import Names, quoted
from robusta_cli.tables.schema import MAX_LEVELS, Feature
from robusta_cli.threats.relations import ROUNDING
from robusta_cli.threats.scope import is_flag, unknown
from robusta_cli.threats.spec import SEEN, ColumnRule, Cost


class Budgets(NamedTuple):
    down: float = 0.0
    up: float = 0.0
    down_share: float = 0.0
    up_share: float = 0.0
    low: float = -math.inf
    high: float = math.inf
    integer: bool = False
    deleted_value: float = math.nan


def short(number: float) -> str:
    """Write a number to four digits, or in full if it is large."""
    return f"{number:.0f}" if 1000 <= abs(number) < 1e15 else f"{number + 0.0:.4g}"


def costs_of(feature: Feature, rule: ColumnRule) -> tuple[float, float]:
    """Return the length in a ball of one unit, or of a flip: down, and up."""
    if isinstance(rule.cost, Cost):
        down = rule.cost.down or math.inf
        up = rule.cost.up or math.inf
        if feature.kind == "number" or is_flag(feature):
            return down, up
        return min(down, up), min(down, up)
    span = 1.0 if feature.kind == "category" else feature.maximum - feature.minimum
    cost = rule.cost or (1 / span if span else math.inf)
    return cost, cost


def flip_table(feature: Feature, rule: ColumnRule, radius: float) -> np.ndarray:
    """Return the length of a flip from each level to each, infinite where it is barred.

    The last row and column stand for blank, rare and unseen levels. Where it does not matter
    which level a flip starts from, there is one row.
    """
    size = len(feature.levels) + 1
    if feature.kind == "number" or rule.frozen:
        return np.full((1, size), math.inf)
    down, up = costs_of(feature, rule)
    numbers = np.array(feature.level_numbers or [0])
    lengths = np.full(size, min(down, up))
    lengths[:-1] = np.where(numbers == numbers.max(), up, down)  # only a flag's two differ
    lengths[lengths > radius * (1 + ROUNDING)] = math.inf
    if rule.becomes is None:
        return lengths[None]
    if isinstance(rule.becomes, dict):
        allowed = np.zeros((size, size), bool)
        for origin, targets in rule.becomes.items():
            allowed[_code(feature, origin), [_code(feature, typed) for typed in targets]] = True
    else:
        allowed = np.zeros((1, size), bool)
        allowed[0, [_code(feature, typed) for typed in rule.becomes]] = True
    return np.where(allowed, lengths, math.inf)


def _code(feature: Feature, typed: str) -> int:
    code = feature.levels.index(typed) if typed in feature.levels else feature.code(typed)
    if typed and code < 0 and feature.width != MAX_LEVELS:
        raise unknown(typed, Names(feature.levels, f"level of {quoted(feature.name)}"))
    return code


def _amount_and_share(
    budget: float | str | None, default: float, reach: float, factor: float
) -> tuple[float, float]:
    """Return a budget as an amount and as a share of the value, of which one is 0."""
    if isinstance(budget, str):
        return 0.0, float(budget[:-1]) / 100 * factor if reach else 0.0
    amount = default if budget is None else budget
    if amount == math.inf:
        return reach, 0.0
    return min(amount * factor, reach), 0.0


def _bound(written: float | str | None, seen: float, default: float) -> float:
    if written is None:
        return default
    return seen if written == SEEN else float(written)


def budgets_of(
    feature: Feature, rule: ColumnRule, eps: float | None, reach: np.ndarray, factor: float
) -> Budgets:
    """`reach` is how far the whole ball would move this feature: down, and up."""
    if feature.kind == "category":
        return Budgets()
    integer = feature.integer if rule.integer is None else rule.integer
    default = math.inf if eps is None else eps * feature.scale
    if integer:
        default = max(default, 1.0) if eps else default
        reach = reach * (1 + ROUNDING / 2)  # 1 / (1 / 49) falls short of 49
    written_down = rule.budget if rule.down is None else rule.down
    written_up = rule.budget if rule.up is None else rule.up
    down, down_share = _amount_and_share(written_down, default, reach[0], factor)
    up, up_share = _amount_and_share(written_up, default, reach[1], factor)
    low = _bound(rule.min, feature.minimum, 0.0 if feature.minimum >= 0 else -math.inf)
    high = _bound(rule.max, feature.maximum, math.inf)
    if integer:
        down, up, high = np.floor([down, up, high])
        low = np.ceil(low)

    highest = feature.maximum + up + up_share * abs(feature.maximum)
    lowest = feature.minimum - down - down_share * abs(feature.minimum)
    if low > high or (factor == 1 and (low > highest or high < lowest)):
        raise RobustaError(
            f"The threat bounds {quoted(feature.name)} by {short(low)} and {short(high)}, while "
            f"its values run from {short(feature.minimum)} to {short(feature.maximum)}. "
            "Check min and max."
        )
    deleted = math.nan if rule.deleted_value is None else rule.deleted_value
    if deleted < low or deleted > high or (integer and deleted % 1 > 0):
        raise RobustaError(
            f"The threat's deleted_value for {quoted(feature.name)}, {short(deleted)}, is not a "
            "valid value of that column. Change it, or min, max or integer."
        )

    still = rule.frozen or low == high
    if still or rule.direction == "increase":
        down = down_share = 0.0
    if still or rule.direction == "decrease":
        up = up_share = 0.0
    return Budgets(down, up, down_share, up_share, low, high, integer, deleted)
