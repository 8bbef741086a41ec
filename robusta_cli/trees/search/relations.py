"""Relations narrow a node by interval arithmetic, and split it where its point breaks one."""

import numpy as np

from robusta_cli.trees.search.compiling import compiled
from robusta_cli.trees.search.formulas import follow, mend_formula
from robusta_cli.trees.search.nodes import (
    ABOVE,
    BELOW,
    BY_DELETION,
    BY_LEVELS,
    CLOSED,
    HOLDS,
    Node,
    clip,
    has,
    place,
)
from robusta_cli.trees.search.packing import DELETABLE, DELETED, KEPT, Rules

PASSES = 6
SLACK = 1e-14  # the rounding of a sum, as a share of its terms


@compiled
def _term(node: Node, rules: Rules, atom: int, feature: int) -> tuple[float, float]:
    """Return a feature's part of an atom's sum at the point, and its least in the node."""
    cell, span = node.cells[feature], node.spans[feature]
    weight = rules.weights[atom, cell.slot]
    gone = -np.inf if np.isnan(cell.fill) else weight * cell.fill
    if span.fate == DELETED:
        return gone, gone
    if cell.category:
        now = least = rules.weights[atom, cell.slot + int(span.point)]
        for level in range(64 * node.levels.shape[1]):
            if has(node.levels[feature], level):
                least = min(least, rules.weights[atom, cell.slot + level])
    elif np.isnan(span.point):
        now = least = -np.inf
    else:
        now, least = weight * span.point, weight * (span.low if weight > 0 else span.high)
    return now, min(least, gone) if span.fate == DELETABLE else least


@compiled
def _excess(node: Node, rules: Rules, bounds: np.ndarray, atom: int) -> tuple[float, float, float]:
    """Return an atom's sum less its bound, at the point and at least; and its rounding."""
    if bounds[atom] == np.inf:
        return -np.inf, -np.inf, 0.0
    now = least = -bounds[atom]
    size = 0.0
    for term in range(rules.atoms[atom], rules.atoms[atom + 1]):
        here, lowest = _term(node, rules, atom, rules.terms[term])
        now, least = now + here, least + lowest
        size += abs(here) if here > -np.inf else 0.0
    return now, least, SLACK * size


@compiled
def settle(node: Node, rules: Rules, bounds: np.ndarray, cap: float) -> tuple[float, float, int]:
    """`place`, and narrow by each clause that has one atom left, while that moves the point."""
    for left in range(PASSES, -1, -1):
        cost, length, counts = place(node, rules, cap)
        if cost < np.inf and not follow(node, rules):
            return np.inf, length, counts
        moved = False
        for clause in range(len(rules.clauses) - 1 if left and cost < np.inf else 0):
            possible, atom, room = 0, 0, 0.0
            for each in range(rules.clauses[clause], rules.clauses[clause + 1]):
                _, least, slack = _excess(node, rules, bounds, each)
                if not least > slack:
                    possible, atom, room = possible + 1, each, slack - least
            if not possible:
                return np.inf, length, counts
            if possible > 1 or not room < np.inf:
                continue
            for term in range(rules.atoms[atom], rules.atoms[atom + 1]):
                cell, span = node.cells[rules.terms[term]], node.spans[rules.terms[term]]
                if span.fate == KEPT and not cell.category:
                    weight = rules.weights[atom, cell.slot]
                    reach = room * (1 + SLACK) / weight
                    if weight > 0:
                        clip(cell, span, -np.inf, span.low + reach)
                    else:
                        clip(cell, span, span.high + reach, np.inf)
                    moved |= not span.low <= span.point <= span.high
        if not moved:
            break
    return cost, length, counts


@compiled
def mend(node: Node, rules: Rules, bounds: np.ndarray, spare: float) -> tuple[int, int, float]:
    """Return how to split the node towards a relation that its point breaks: by the cheapest number
    that can mend it alone, or else by a swap, or else by halving the number with the most room."""
    feature, way, cut = mend_formula(node, rules)
    if feature != HOLDS:
        return feature, way, cut
    for clause in range(len(rules.clauses) - 1):
        first, end = rules.clauses[clause], rules.clauses[clause + 1]
        holds = False
        for atom in range(first, end):
            excess, _, slack = _excess(node, rules, bounds, atom)
            holds |= not excess > 4 * slack
        if holds:
            continue
        for atom in range(first, end):
            excess, least, slack = _excess(node, rules, bounds, atom)
            if least > slack:
                continue
            chosen, way, cut, rank, merit = CLOSED, 0, 0.0, -1, 0.0
            rate = 0.0  # the most that a unit of length takes off the sum
            for term in range(rules.atoms[atom], rules.atoms[atom + 1]):
                feature = rules.terms[term]
                cell, span = node.cells[feature], node.spans[feature]
                now, lowest = _term(node, rules, atom, feature)
                if not lowest < now:
                    continue
                if span.fate == DELETABLE or cell.category:
                    rate = np.inf
                    if rank < 1:
                        chosen, rank, cut = feature, 1, 0.0
                        way = BY_DELETION if span.fate == DELETABLE else BY_LEVELS
                    continue
                weight = rules.weights[atom, cell.slot]
                price = cell.price_down if weight > 0 else cell.price_up
                ease = abs(weight) / price
                rate = max(rate, ease) if rules.power == 1 else np.hypot(rate, ease)
                alone = now - lowest > excess * (1 + 1e-6)
                score = ease if alone and price else now - lowest
                if 2 * alone > rank or (2 * alone == rank and score > merit):
                    chosen, rank, merit = feature, 2 * alone, score
                    way = BELOW if weight > 0 else ABOVE
                    cut = span.point - (excess if alone else (now - lowest) / 2) / weight
                    if cut == span.point:
                        cut = np.nextafter(cut, -weight * np.inf)
            length = (excess - 4 * slack) / rate
            if chosen >= 0 and (length * length if rules.power == 2 else length) <= spare:
                return chosen, way, cut
        return CLOSED, 0, 0.0
    return HOLDS, 0, 0.0
