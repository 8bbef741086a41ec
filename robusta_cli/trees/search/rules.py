"""Relations and formulas narrow a node, by interval arithmetic, and split it where they break.

A derived cell is split like any number, at no cost, and is tied to its parts here. It stays as the
row has it until a part changes, and is blank if a part is.
"""

import numpy as np

from robusta_cli.compiling import Record, compiled, inlined, record
from robusta_cli.trees.search.nodes import (
    DELETABLE,
    DELETED,
    FILLABLE,
    KEPT,
    Node,
    Rules,
    clip,
    find_point,
    has_level,
    level_word,
    mask_of,
    raised,
)

TERM = record(feature=np.int64, weight=float)
FORMULA = record(feature=np.int64, start=np.int64, end=np.int64)  # its steps, in postfix order
STEP = record(kind=np.int64, operand=float)  # the operand is a number, or the feature of a part
SIGNS = ("+", "-", "*", "/", "**")
ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, NUMBER, PART = range(7)  # kinds of steps

# What a feature can do, as bits.
STAYS = 1
CHANGES = 2
BLANK = 4
# In place of a feature to split: the point keeps the rules, or no row of the node does.
HOLDS = -1
CLOSED = -2
# Numba would compile a function once more for each of Python's own constants.
AT_POINT = np.bool_(True)
IN_NODE = np.bool_(False)

PASSES = 6  # of narrowing by the relations
SLACK = 1e-14  # the rounding of a sum, as a share of its terms
FINEST = 2.0**-6  # of a part's box. Where its formula has no bounds, halving would never end


@compiled
def propagate(node: Node, rules: Rules, cap: float) -> float:
    """`find_point`, and narrow the node by the formulas, and by each clause that has only one
    inequality left, while that moves the point. Return its cost; infinite if the node is empty."""
    for passes_left in range(PASSES, -1, -1):
        cost = find_point(node, rules, cap)
        if cost == np.inf or not _narrow_by_formulas(node, rules):
            return np.inf
        if not passes_left:
            break
        moved = False
        for clause in range(len(rules.clauses) - 1):
            possible = last = 0
            room = 0.0
            for inequality in _members(rules.clauses, clause):
                _, least, slack = _excess(node, rules, inequality)
                if not least > slack:
                    possible += 1
                    last = inequality
                    room = slack - least
            if not possible:
                return np.inf
            if possible == 1 and room < np.inf:
                moved |= _narrow_by_inequality(node, rules, last, room)
        if not moved:
            break
    return cost


@compiled
def split_for_rules(node: Node, rules: Rules) -> tuple[int, float]:
    """Return the feature and the cut for a `split` towards a rule that the point breaks."""
    for index in range(len(rules.formulas)):
        formula = rules.formulas[index]
        span = node.spans[formula.feature]
        low, high, can = _formula_range(node, rules, formula, AT_POINT)
        follows = can & BLANK != 0 if span.fate == DELETED else low <= span.point <= high
        if follows:
            continue
        if span.fate == DELETABLE:
            return formula.feature, 0.0
        has_bounds = not np.isnan(_formula_range(node, rules, formula, IN_NODE)[0])
        return _split_parts(node, rules.sources[index], 0.0 if has_bounds else FINEST)
    for clause in range(len(rules.clauses) - 1):
        if not _is_broken(node, rules, clause):
            continue
        for inequality in _members(rules.clauses, clause):
            feature, cut = _split_towards(node, rules, inequality)
            if feature != CLOSED:
                return feature, cut
        return CLOSED, 0.0
    return HOLDS, 0.0


@inlined
def _members(starts: np.ndarray, index: int) -> range:
    return range(starts[index], starts[index + 1])


@inlined
def _range(node: Node, rules: Rules, feature: int, at_point: bool) -> tuple[float, float, int]:
    """Return the least and the greatest number that a feature counts as, at the point or in the
    whole node, and what it can do there. The range is reversed if it can only be blank."""
    cell = node.cells[feature]
    span = node.spans[feature]
    low = np.inf
    high = -np.inf
    can = 0
    if span.fate == DELETED or (span.fate == DELETABLE and not at_point):
        can = STAYS if cell.derived and np.isnan(cell.x) else CHANGES
        if np.isnan(cell.deleted_value):
            can |= BLANK
        else:
            low = high = cell.deleted_value
    if span.fate == DELETED:
        return low, high, can
    if cell.levels:
        for level in range(cell.levels):
            if level == span.point or (not at_point and has_level(mask_of(node, cell), level)):
                number = rules.level_numbers[cell.first_level + level]
                can |= STAYS if level == cell.x else CHANGES
                if np.isnan(number):
                    can |= BLANK
                else:
                    low = min(low, number)
                    high = max(high, number)
        return low, high, can
    first = span.point if at_point else span.low
    last = span.point if at_point else span.high
    if np.isnan(span.point):
        can |= STAYS | BLANK
    if np.isnan(first):
        return low, high, can
    if first <= cell.x <= last:
        can |= STAYS
    if not first == cell.x == last:
        can |= CHANGES
    return min(low, first), max(high, last), can


@inlined
def _least_term(node: Node, rules: Rules, term: Record, at_point: bool) -> float:
    """Return the least that a term adds to its sum. A blank makes the inequality hold."""
    low, high, can = _range(node, rules, term.feature, at_point)
    if can & BLANK:
        return -np.inf
    return term.weight * (low if term.weight > 0 else high)


@compiled
def _excess(node: Node, rules: Rules, inequality: int) -> tuple[float, float, float]:
    """Return a sum less its bound, at the point and at least in the node; and its rounding."""
    now = least = -node.bounds[inequality]
    size = 0.0
    if now > -np.inf:
        for index in _members(rules.inequalities, inequality):
            added = _least_term(node, rules, rules.terms[index], AT_POINT)
            now += added
            least += _least_term(node, rules, rules.terms[index], IN_NODE)
            if added > -np.inf:
                size += abs(added)
    return now, least, SLACK * size


@inlined
def _is_broken(node: Node, rules: Rules, clause: int) -> bool:
    for inequality in _members(rules.clauses, clause):
        excess, _, slack = _excess(node, rules, inequality)
        if not excess > 4 * slack:
            return False
    return True


@inlined
def _narrow_by_inequality(node: Node, rules: Rules, inequality: int, room: float) -> bool:
    """Let no number add more than `room` to the least sum. Return whether the point must move."""
    moved = False
    for index in _members(rules.inequalities, inequality):
        term = rules.terms[index]
        cell = node.cells[term.feature]
        span = node.spans[term.feature]
        if span.fate == KEPT and not cell.levels:
            reach = room * (1 + SLACK) / term.weight
            if term.weight > 0:
                clip(cell, span, -np.inf, span.low + reach)
            else:
                clip(cell, span, span.high + reach, np.inf)
            moved |= not span.low <= span.point <= span.high
    return moved


@inlined
def _split_towards(node: Node, rules: Rules, inequality: int) -> tuple[int, float]:
    """Return a split towards a broken inequality: by the cheapest number that can meet it alone,
    or else by a flip or a deletion, or else by halving the number with the most room."""
    excess, least, slack = _excess(node, rules, inequality)
    if least > slack:
        return CLOSED, 0.0
    chosen = CLOSED
    chosen_cut = 0.0
    best_rank = (-1, 0.0)
    rate = 0.0  # the most that a unit of the ball takes off the sum
    for index in _members(rules.inequalities, inequality):
        term = rules.terms[index]
        cell = node.cells[term.feature]
        span = node.spans[term.feature]
        room = _least_term(node, rules, term, AT_POINT) - _least_term(node, rules, term, IN_NODE)
        if not room > 0:
            continue
        if span.fate == DELETABLE or cell.levels:
            rate = np.inf
            rank = (1, 0.0)
            cut = 0.0
        else:
            price = cell.price_down if term.weight > 0 else cell.price_up
            ease = abs(term.weight) / price
            rate = max(rate, ease) if rules.power == 1 else np.hypot(rate, ease)
            if room > excess * (1 + 1e-6):
                rank = (2, ease if price else room)
                cut = span.point - excess / term.weight
            else:
                rank = (0, room)
                cut = span.point - room / 2 / term.weight
            if cut == span.point:
                cut = np.nextafter(cut, -term.weight * np.inf)
        if rank > best_rank:
            best_rank = rank
            chosen = term.feature
            chosen_cut = cut
    if raised((excess - 4 * slack) / rate, rules) > node.frame.spare_length:
        return CLOSED, 0.0
    return chosen, chosen_cut


@compiled
def _apply(kind: int, left: float, right: float) -> float:
    if kind == ADD:
        return left + right
    if kind == SUBTRACT:
        return left - right
    if kind == MULTIPLY:
        return left * right
    if kind == DIVIDE:
        return left / right
    return left**right


@inlined
def _apply_to_ranges(kind: int, left: np.ndarray, right: np.ndarray) -> tuple[float, float]:
    """Return the range of an operation on two ranges, or NaNs if it is unknown.

    A divisor that ends at zero may come as near to it as it likes, so an end may be infinite.
    """
    low = np.inf
    high = -np.inf
    known = not np.isnan(left[0] + right[0])
    if kind == DIVIDE:
        known &= (right[0] < 0) != (right[1] > 0)
    for corner in range(4):
        operand = right[corner % 2]
        if kind == DIVIDE and operand == 0:
            operand = np.nextafter(0.0, right[0] + right[1])
        value = _apply(kind, left[corner // 2], operand)
        low = min(low, value)
        high = max(high, value)
        known &= not np.isnan(value)
    if kind == POWER:
        known &= left[0] >= 0 or right[0] == right[1]
        if left[0] <= 0 <= left[1]:
            known &= right[0] >= 0
            if right[1] > 0:
                low = min(low, 0.0)
        low -= 1e-15 * abs(low)  # libraries round powers differently
        high += 1e-15 * abs(high)
    if not known:
        low = high = np.nan
    return low, high


@compiled
def _formula_range(
    node: Node, rules: Rules, formula: Record, at_point: bool
) -> tuple[float, float, int]:
    """Return the `_range` of a derived cell by its parts. It is NaN where it is unknown."""
    stack = node.operands
    top = can = 0
    all_stay = all_have_values = True
    for step in rules.steps[formula.start : formula.end]:
        low = high = step.operand
        if step.kind == PART:
            low, high, part_can = _range(node, rules, int(step.operand), at_point)
            all_stay &= part_can & STAYS != 0
            all_have_values &= low <= high
            can |= part_can & ~STAYS
        elif step.kind != NUMBER:
            top -= 2
            low, high = _apply_to_ranges(step.kind, stack[top], stack[top + 1])
        stack[top, 0] = low
        stack[top, 1] = high
        top += 1
    low, high = stack[0]
    if not can & CHANGES:
        can = 0
    if not (all_have_values and can):
        low = np.inf
        high = -np.inf
    x = node.cells[formula.feature].x
    if all_stay and np.isnan(x):
        can |= BLANK
    elif all_stay and not np.isnan(low):
        low = min(low, x)
        high = max(high, x)
    return low, high, can


@compiled
def _narrow_by_formulas(node: Node, rules: Rules) -> bool:
    """Narrow the derived cells, and give their points their values. False if the node is empty."""
    for formula in rules.formulas:
        span = node.spans[formula.feature]
        low, high, can = _formula_range(node, rules, formula, IN_NODE)
        clip(node.cells[formula.feature], span, low, high)
        span.touched = True
        may_be_blank = span.fate != KEPT and can & BLANK != 0
        if span.fate != DELETED and span.low <= span.high:
            if not may_be_blank:
                span.fate = KEPT
            low, high, _ = _formula_range(node, rules, formula, AT_POINT)
            span.point = span.low
            if low <= high:
                span.point = min(max((low + high) / 2, span.low), span.high)
        elif may_be_blank:
            span.fate = DELETED
            span.point = np.nan
        else:
            return False
    return True


@inlined
def _split_parts(node: Node, sources: np.ndarray, finest: float) -> tuple[int, float]:
    """Return a split of one of the features that a formula depends on: by a deletion or a flip
    that is still open, or else by halving the number with the greatest share of its box left,
    if that is over `finest`."""
    chosen = CLOSED
    widest = finest
    for feature in range(len(sources)):
        cell = node.cells[feature]
        span = node.spans[feature]
        if not sources[feature] or span.fate == DELETED:
            continue
        if span.fate in (DELETABLE, FILLABLE):
            return feature, 0.0
        if cell.levels:
            for word in range(cell.end_word - cell.first_word):
                if mask_of(node, cell)[word] != level_word(span.point, word):
                    return feature, 0.0
            continue
        width = (span.high - span.low) / (cell.high - cell.low)
        if width > widest:
            chosen = feature
            widest = width
    if chosen == CLOSED:
        return CLOSED, 0.0
    span = node.spans[chosen]
    middle = (span.low + span.high) / 2
    if span.point <= middle and span.point < span.high:
        return chosen, max(middle, np.nextafter(span.point, np.inf))
    return chosen, min(middle, np.nextafter(span.point, -np.inf))
