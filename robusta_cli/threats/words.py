"""An attacker in plain words and prices."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from robusta_cli.threats.budgets import FILL_LENGTH, Budgets, short
from robusta_cli.threats.spec import Ball, ColumnRule

MOST_LISTED = 4


def joined(texts: Sequence[str], last: str = "and") -> str:
    texts = [" ".join(text.splitlines()) for text in texts]
    if len(texts) > MOST_LISTED + 1:
        texts = [*texts[:MOST_LISTED], f"{len(texts) - MOST_LISTED:,} more"]
    return f"{', '.join(texts[:-1])} {last} {texts[-1]}" if texts[1:] else "".join(texts)


def _levels(texts: Sequence[str]) -> str:
    return joined([repr(text) if text else "a blank" for text in texts], "or")


def _size(amount: float, share: float) -> str:
    return f"{short(100 * share)}%" if share else short(amount) if amount else ""


def moves(budgets: Budgets, costs: np.ndarray | None) -> str:
    """`costs` are those of a unit down and up, if there is a ball."""
    down, up = _size(budgets.down, budgets.down_share), _size(budgets.up, budgets.up_share)
    if not (down or up):
        return ""
    ways = [f"{verb} by up to {size}" for verb, size in (("fall", down), ("rise", up)) if size]
    text = "may " + (f"move by up to {up}" if down == up else " or ".join(ways))
    text += " in whole numbers" if budgets.integer else ""
    ends = [f"below {short(budgets.low)}"] if down and budgets.low > -math.inf else []
    ends += [f"above {short(budgets.high)}"] if up and budgets.high < math.inf else []
    text += f", not {' or '.join(ends)}" if ends else ""
    if costs is None:
        return text
    if down and up and costs[0] != costs[1]:
        return f"{text}; a unit costs {short(costs[0])} down and {short(costs[1])} up"
    return f"{text}; a unit costs {short(costs[1] if up else costs[0])}"


def fills(budgets: Budgets | None) -> str:
    if budgets is None:
        return "a blank stays blank"
    return f"a blank may become {short(budgets.fill_low)} to {short(budgets.fill_high)}"


def flips(rule: ColumnRule, costs: np.ndarray | None) -> str:
    if isinstance(rule.becomes, dict):
        ways = [f"from {_levels([at])} to {_levels(to)}" for at, to in rule.becomes.items() if to]
        text = f"may change {joined(ways, 'or')}"
    else:
        text = f"may become {_levels(rule.becomes) if rule.becomes else 'any other value'}"
    if costs is None:
        return text
    if costs[0] != costs[1]:
        return f"{text}; that costs {short(costs[0])} down and {short(costs[1])} up"
    return f"{text}; that costs {short(costs[0])}"


def who(attackers: Sequence[str] | None) -> str:
    if attackers is None:
        return "The attacker may change rows of every class."
    return f"The attacker may change rows of {joined([f'“{label}”' for label in attackers])}."


def ball(limit: Ball | None, priced: bool) -> Iterator[str]:
    if limit:
        yield f"They have {short(limit.radius)} to spend on each row."
        if not priced:
            yield "Crossing a column's whole range costs 1, and so does changing a category."
        if limit.norm == "l2":
            yield (
                "Changes to several columns together cost the square root of the sum of their "
                "squared costs."
            )


def counts(
    changes: int | None, flips: int, deletions: int, *, switches: object, fills: object
) -> Iterator[str]:
    """`switches` and `fills` say whether a flip can be that of a category, and of a blank."""

    def some(count: int, one: str, many: str) -> str:
        return f"at most {count:,} {one if count == 1 else many}"

    parts = [f"change {some(changes, 'column', 'columns')}"] if changes is not None else []
    if switches and fills:
        either = some(flips, "category or blank number", "categories or blank numbers")
        parts.append(f"switch or fill in {either}")
    elif switches:
        parts.append(f"switch {some(flips, 'category', 'categories')}")
    elif fills:
        parts.append(f"fill in {some(flips, 'blank number', 'blank numbers')}")
    parts += [f"delete {some(deletions, 'value', 'values')}"] if deletions else []
    if parts:
        yield f"In one row they may {joined(parts)}."


def blanks(fillable: Sequence[str], barred: Sequence[str], in_ball: bool) -> Iterator[str]:
    if fillable:
        price = f", at a cost of {short(FILL_LENGTH)}" if in_ball else ""
        yield f"A blank in {joined(fillable, 'or')} may become any value in its range{price}."
    if barred:
        yield f"A blank in {joined(barred, 'or')} stays blank."


def codes(numbers: Sequence[float]) -> Iterator[str]:
    if numbers:
        yield f"A number that they move to {joined(list(map(short, numbers)), 'or')} is a blank."


def formulas(derived: Mapping[str, str]) -> Iterator[str]:
    if derived:
        texts = "; ".join(f"{name} = {text}" for name, text in derived.items())
        yield f"Some columns are computed from others, and follow them: {texts}."


def constants(names: Sequence[str]) -> Iterator[str]:
    if names:
        yield f"They cannot change {joined(names, 'or')}, which the training rows hold constant."


def relations(texts: Sequence[str]) -> Iterator[str]:
    if texts:
        yield f"They must keep these true: {'; '.join(dict.fromkeys(texts))}."
