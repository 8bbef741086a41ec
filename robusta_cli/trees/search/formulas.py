"""Derived cells in a node. Each is split like any number, at no cost, and is tied to its parts by
interval arithmetic. It stays as the row has it until a part changes, and is blank if a part is."""

import numpy as np

from robusta_cli.trees.search.compiling import compiled, inlined
from robusta_cli.trees.search.nodes import (
    ABOVE,
    BELOW,
    BY_DELETION,
    BY_LEVELS,
    CLOSED,
    HOLDS,
    Node,
    Record,
    clip,
    has,
    only,
)
from robusta_cli.trees.search.packing import DELETABLE, DELETED, KEPT, NUMBER, PART, SIGNS, Rules

ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER = map(SIGNS.index, ("+", "-", "*", "/", "**"))
STAYS, CHANGES, BLANK = 1, 2, 4  # what a feature can do


@inlined
def _part(node: Node, rules: Rules, feature: int, at_point: bool) -> tuple[float, float, int]:
    """Return the range of a part's value, reversed if it has none, and what it can do."""
    cell, span = node.cells[feature], node.spans[feature]
    low, high, can = np.inf, -np.inf, 0
    if span.fate == DELETED or (span.fate == DELETABLE and not at_point):
        can = STAYS if cell.derived and np.isnan(cell.x) else CHANGES
        if np.isnan(cell.fill):
            can |= BLANK | STAYS * (cell.derived and cell.blank)
        else:
            low = high = cell.fill
    if span.fate == DELETED:
        return low, high, can
    if cell.category:
        for level in range(64 * node.levels.shape[1]):
            if level == span.point if at_point else has(node.levels[feature], level):
                value = rules.values[cell.slot + level]
                can |= (STAYS if level == cell.x else CHANGES) | BLANK * np.isnan(value)
                if not np.isnan(value):
                    low, high = min(low, value), max(high, value)
        return low, high, can
    first, last = (span.point, span.point) if at_point else (span.low, span.high)
    if first <= cell.x <= last or np.isnan(first):
        can |= STAYS | BLANK * cell.blank
        if np.isnan(first) or (first == last and cell.blank):
            return low, high, can
    return min(low, first), max(high, last), can | CHANGES * (first != cell.x or last != cell.x)


@compiled
def _apply(sign: int, left: float, right: float) -> float:
    if sign in (ADD, SUBTRACT):
        return left + right if sign == ADD else left - right
    return left * right if sign == MULTIPLY else left / right if sign == DIVIDE else left**right


@compiled
def _enclose(node: Node, rules: Rules, formula: Record, at_point: bool) -> tuple[float, float, int]:
    """Return the same for a derived cell, by its parts. The range is NaN where it is unknown."""
    stack, top = node.operands, 0
    stays, valued, can = True, True, 0
    for index in range(formula.start, formula.end):
        step = rules.steps[index]
        low = high = step.number
        if step.sign == PART:
            low, high, does = _part(node, rules, int(step.number), at_point)
            stays, valued = stays and does & STAYS != 0, valued and low <= high
            can |= does & ~STAYS
        elif step.sign != NUMBER:
            top -= 2
            low, high, known = np.inf, -np.inf, True
            for corner in range(4):
                value = _apply(step.sign, stack[top, corner // 2], stack[top + 1, corner % 2])
                low, high, known = min(low, value), max(high, value), known and np.isfinite(value)
            least, most, under, over = (
                stack[top, 0],
                stack[top, 1],
                stack[top + 1, 0],
                stack[top + 1, 1],
            )
            if step.sign == DIVIDE:
                known &= under > 0 or over < 0
            if step.sign == POWER:
                known &= (least >= 0 or under == over) and (not least <= 0 <= most or under >= 0)
                low = min(low, 0.0) if least <= 0 <= most and over > 0 else low
                low, high = low - 1e-15 * abs(low), high + 1e-15 * abs(high)  # libraries differ
            if not known or np.isnan(least + under):
                low = high = np.nan
        stack[top, 0], stack[top, 1] = low, high
        top += 1
    cell, low, high = node.cells[formula.feature], stack[0, 0], stack[0, 1]
    if not (valued and can & CHANGES):
        low, high, can = np.inf, -np.inf, can if can & CHANGES else 0
    if stays and np.isnan(cell.x):
        can |= BLANK
    elif stays and not np.isnan(low):
        low, high = min(low, cell.x), max(high, cell.x)
    return low, high, can


@compiled
def follow(node: Node, rules: Rules) -> bool:
    """Narrow the derived cells, and give their points their values. False if the node is empty."""
    for index in range(len(rules.formulas)):
        formula = rules.formulas[index]
        cell, span = node.cells[formula.feature], node.spans[formula.feature]
        low, high, can = _enclose(node, rules, formula, index < 0)
        clip(cell, span, low, high)
        kept = span.fate != DELETED and span.low <= span.high
        if not (span.fate != KEPT and can & BLANK):
            span.fate = KEPT
            if not kept:
                return False
        elif not kept:
            span.fate = DELETED
        low, high, _ = _enclose(node, rules, formula, index >= 0)
        middle = (low + high) / 2
        span.point = min(max(middle, span.low), span.high) if low <= high else span.low
        span.point, span.touched = span.point if kept else np.nan, True
    return True


@compiled
def mend_formula(node: Node, rules: Rules) -> tuple[int, int, float]:
    """Return how to split the node, if a derived cell's point is not what its parts make it."""
    for index in range(len(rules.formulas)):
        formula = rules.formulas[index]
        span = node.spans[formula.feature]
        low, high, can = _enclose(node, rules, formula, index >= 0)
        if can & BLANK if span.fate == DELETED else low <= span.point <= high:
            continue
        if span.fate == DELETABLE:
            return formula.feature, BY_DELETION, 0.0
        chosen, widest = CLOSED, 0.0
        for feature in range(len(node.cells)):
            cell, span = node.cells[feature], node.spans[feature]
            if not rules.sources[index, feature] or span.fate == DELETED:
                continue
            if span.fate == DELETABLE:
                return feature, BY_DELETION, 0.0
            if cell.category:
                for word in range(node.levels.shape[1]):
                    if node.levels[feature, word] != only(span.point, word):
                        return feature, BY_LEVELS, 0.0
            elif (span.high - span.low) / (cell.high - cell.low) > widest:
                chosen, widest = feature, (span.high - span.low) / (cell.high - cell.low)
        if chosen == CLOSED:
            return CLOSED, 0, 0.0
        span = node.spans[chosen]
        middle = (span.low + span.high) / 2
        if span.high > span.point <= middle:
            return chosen, ABOVE, max(middle, np.nextafter(span.point, np.inf))
        return chosen, BELOW, min(middle, np.nextafter(span.point, -np.inf))
    return HOLDS, 0, 0.0
