"""What one column's rule comes to, in the column's own units."""

import math
from typing import NamedTuple

import numpy as np

from robusta_cli.errors import RobustaError
from robusta_cli.tables.read.names import quoted
from robusta_cli.tables.schema import Feature
from robusta_cli.threats.naming import is_flag, level_values
from robusta_cli.threats.spec import ROUNDING, SEEN, ColumnRule, Cost


class Budgets(NamedTuple):
    down: float = 0.0
    up: float = 0.0
    down_share: float = 0.0
    up_share: float = 0.0
    low: float = -math.inf
    high: float = math.inf
    integer: bool = False
    deleted_value: float = 0.0


def short(number: float) -> str:
    """Write a number to four digits, or in full if it is large."""
    return f"{number:.0f}" if 1000 <= abs(number) < 1e15 else f"{number + 0.0:.4g}"


def costs_of(feature: Feature, rule: ColumnRule) -> tuple[float, float]:
    """Return the length in a ball of one unit, or of a flip: down, and up."""
    if isinstance(cost := rule.cost, Cost):
        down, up = cost.down or math.inf, cost.up or math.inf
        return (down, up) if feature.kind == "number" or is_flag(feature) else (min(down, up),) * 2
    span = 1.0 if feature.kind == "category" else feature.maximum - feature.minimum
    return (cost or (1 / span if span else math.inf),) * 2


def flip_costs(feature: Feature, down: float, up: float) -> list[float]:
    """Return the length of a flip to each level, and last to a blank. Only a flag has an up."""
    values = level_values(feature) or [0.0] * feature.width
    return [*(up if value == max(values) else down for value in values), min(down, up)]


def _amount_and_share(
    budget: float | str | None, default: float, most_move: float, factor: float
) -> tuple[float, float]:
    if isinstance(budget, str):
        return 0.0, float(budget[:-1]) / 100 * factor if most_move else 0.0
    budget = default if budget is None else budget
    return (most_move if budget == math.inf else min(budget * factor, most_move)), 0.0


def _bound(written: float | str | None, seen: float, default: float) -> float:
    return default if written is None else seen if written == SEEN else float(written)


def budgets_of(
    feature: Feature, rule: ColumnRule, eps: float | None, reach: np.ndarray, factor: float
) -> Budgets:
    """`reach` is how far the whole ball would move this feature: down, and up."""
    if feature.kind == "category":
        return Budgets()
    integer = feature.integer if rule.integer is None else rule.integer
    default = math.inf if eps is None else max(eps * feature.scale, 1.0 if integer and eps else 0.0)
    if integer:
        reach = reach * (1 + ROUNDING / 2)  # 1 / (1 / 49) falls short of 49
    (down, down_share), (up, up_share) = (
        _amount_and_share(rule.budget if own is None else own, default, most, factor)
        for own, most in zip((rule.down, rule.up), reach, strict=True)
    )
    low = _bound(rule.min, feature.minimum, 0.0 if feature.minimum >= 0 else -math.inf)
    high = _bound(rule.max, feature.maximum, math.inf)
    if integer:
        down, up, low, high = np.floor(down), np.floor(up), np.ceil(low), np.floor(high)
    highest = feature.maximum + up + up_share * abs(feature.maximum)
    lowest = feature.minimum - down - down_share * abs(feature.minimum)
    if low > high or (factor == 1 and (low > highest or high < lowest)):
        raise RobustaError(
            f"The threat bounds {quoted(feature.name)} by {short(low)} and {short(high)}, while "
            f"its values run from {short(feature.minimum)} to {short(feature.maximum)}. "
            "Check min and max."
        )
    deleted = min(max(0.0, low), high) if rule.deleted_value is None else rule.deleted_value
    if not low <= deleted <= high or (integer and deleted % 1):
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
