"""What one column's rule comes to, in the column's own units."""

import math
from typing import NamedTuple

import numpy as np

from robusta_cli.errors import RobustaError
from robusta_cli.tables.read.names import Names, quoted
from robusta_cli.tables.schema import Feature
from robusta_cli.threats.relations import ROUNDING
from robusta_cli.threats.scope import is_flag, unknown
from robusta_cli.threats.spec import SEEN, ColumnRule, Cost

FILL_LENGTH = 1.0  # in a ball: that of a flip without a cost of its own
MOST_FLIP_CELLS = 4_000_000


class Budgets(NamedTuple):
    down: float = 0.0
    up: float = 0.0
    down_share: float = 0.0
    up_share: float = 0.0
    low: float = -math.inf
    high: float = math.inf
    integer: bool = False
    deleted_value: float = math.nan
    fill_low: float = math.nan  # the range in which a blank may be filled in, if it may
    fill_high: float = math.nan


class FlipTable(NamedTuple):
    """The length of a flip from each level to each, infinite where it is barred.

    The last level stands for blank, rare and unseen ones. Levels that flip alike share a row.
    """

    lengths: np.ndarray  # (rows, levels + 1)
    origins: np.ndarray  # (levels + 1,) the row for each level that a flip starts from

    @property
    def shortest(self) -> np.ndarray:
        """The length of a flip to each level, from wherever that is least."""
        return self.lengths.min(0)

    @property
    def allows_any(self) -> bool:
        return bool((self.lengths < math.inf).any())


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


def flip_table(feature: Feature, rule: ColumnRule, radius: float) -> FlipTable:
    size = len(feature.levels) + 1
    origins = np.zeros(size, int)
    if feature.kind == "number" or rule.frozen:
        return FlipTable(np.full((1, size), math.inf), origins)
    down, up = costs_of(feature, rule)
    numbers = np.array(feature.level_numbers or [0])
    lengths = np.full(size, min(down, up))
    lengths[:-1] = np.where(numbers == numbers.max(), up, down)  # only a flag's two differ
    lengths[lengths > radius * (1 + ROUNDING)] = math.inf
    if rule.becomes is None:
        return FlipTable(lengths[None], origins)
    rows: dict[frozenset[str], int] = {}  # by the levels that they lead to
    if isinstance(rule.becomes, dict):
        rows[frozenset()] = 0
        for origin, targets in rule.becomes.items():
            origins[_code(feature, origin)] = rows.setdefault(frozenset(targets), len(rows))
    else:
        rows[frozenset(rule.becomes)] = 0
    if len(rows) * size > MOST_FLIP_CELLS:
        raise RobustaError(
            f"The threat has {len(rows) - 1:,} different lists of what {quoted(feature.name)} "
            f"becomes. With its many levels it can have {MOST_FLIP_CELLS // size - 1:,}."
        )
    allowed = np.zeros((len(rows), size), bool)
    for typed_levels, row in rows.items():
        allowed[row, [_code(feature, typed) for typed in sorted(typed_levels)]] = True
    return FlipTable(np.where(allowed, lengths, math.inf), origins)


def _code(feature: Feature, typed: str) -> int:
    code = feature.levels.index(typed) if typed in feature.levels else feature.code(typed)
    if typed and code < 0 and not feature.lacks_levels:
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
    fill_low, fill_high = _fill_range(feature, rule, integer)
    return Budgets(down, up, down_share, up_share, low, high, integer, deleted, fill_low, fill_high)


def _fill_range(feature: Feature, rule: ColumnRule, integer: bool) -> tuple[float, float]:
    """Return the bounds that the rule writes, and for one that it lacks, the range seen."""
    low = _bound(rule.min, feature.minimum, -math.inf)
    high = _bound(rule.max, feature.maximum, math.inf)
    least = low if math.isfinite(low) else min(feature.minimum, high)
    most = high if math.isfinite(high) else max(feature.maximum, low)
    return (np.ceil(least), np.floor(most)) if integer else (least, most)
