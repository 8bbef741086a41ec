"""All that an attacker can make of one row, as a mixed-integer program."""

from functools import partial
from typing import NamedTuple

import numpy as np

from robusta_cli.tables.encoding import Encoding
from robusta_cli.threats.budgets import FILL_LENGTH
from robusta_cli.threats.formulas import Formula
from robusta_cli.threats.region import Region
from robusta_cli.threats.relations import ROUNDING, SUMMING
from robusta_cli.verify.program import Program, Sums

FIRST_TANGENTS = (1, 0.6, 0.35, 0.2, 0.1, 0.04)  # in radii of an ℓ2 ball
PIECES = 4  # that the range of a formula's part is first cut into
MOST_CASES = 5000  # combinations of the pieces of one formula's parts
WINDOWS = 0.5 ** np.arange(2, 18)  # around a solution, as shares of each part's range
INSIDE = 1e-6  # how far an evasion goes past a threshold, so that it survives being saved as text
CORNERS = 48


class Swap(NamedTuple):
    """Putting another value in a cell: a flip, a deletion, or its going or staying blank."""

    feature: int
    value: float
    number: float  # what that value counts as in a relation or a formula
    length: float = 0.0  # in the ball
    is_flip: bool = False
    is_deletion: bool = False


def swaps_of(region: Region) -> list[Swap]:
    """Return the swaps that are open to the region's one row."""
    threat = region.threat
    swaps = []
    for feature in np.flatnonzero(region.can_flip[0]).tolist():
        values, lengths = region.flips_open(feature)
        numbers = threat.numbers(values[:, None], [feature])[:, 0]
        for value, number, length in zip(values, numbers, lengths, strict=True):
            swaps.append(Swap(feature, value, number, length, is_flip=True))
    for feature in np.flatnonzero(region.can_blank[0]).tolist():
        move = region.code_in_reach[0, feature] - region.x[0, feature]
        length = abs(move) * threat.cost[feature, int(move > 0)]
        swaps.append(Swap(feature, np.nan, np.nan, length))
    for feature in np.flatnonzero(region.can_delete[0]).tolist():
        value = threat.deleted_value[feature]
        swaps.append(Swap(feature, value, value, is_deletion=True))
    may_blank = region.enclosure.may_blank[0] | (threat.follows & np.isnan(region.x[0]))
    for feature in np.flatnonzero(may_blank | region.can_fill[0]).tolist():
        swaps.append(Swap(feature, np.nan, np.nan))
    return swaps


class RowProgram(Program):
    """Each feature of the row `start` moves within its box, or takes one of its swaps.

    These have a sum for each feature: its `move`; whether it is `swapped`; whether it ends up
    `blank`; whether it is `filled` in; and the `change` in the number that it counts as, which is
    0 for a blank.
    """

    def __init__(self, region: Region) -> None:
        super().__init__()
        self.region = region
        self.threat = threat = region.threat
        self.low = region.filled.low[0]
        self.high = region.filled.high[0]
        self.width = len(self.low)
        # A blank that may get a value starts with one. To stay blank is then one of its swaps.
        self.start = np.where(np.isnan(region.filled.x[0]), self.low, region.filled.x[0])
        self.fillable = region.can_fill[0]
        self.start_numbers = np.nan_to_num(threat.numbers(self.start[None])[0])

        self.free = np.flatnonzero(self.low < self.high)
        self.fall = (self.low - self.start)[self.free]
        self.rise = (self.high - self.start)[self.free]
        whole = threat.integer & (self.start % 1 == 0)  # a stray fraction relaxes its column
        moves = self.variables(self.fall, self.rise, whole[self.free])
        self.move = moves.grouped(self.free, self.width)

        fields = [(name, float) for name in Swap._fields]
        self.swaps = np.array(swaps_of(region), fields).view(np.recarray)
        self.swap_features = self.swaps.feature.astype(int)
        self.taken = self.binaries(len(self.swaps))
        self.swapped = self._over_swaps(1.0)
        self.filled = (1 - self.swapped) * self.fillable
        self._hold(self.swapped)
        self.require(
            1 - self.swapped,
            threat.flips - (self._over_swaps(self.swaps.is_flip) + self.filled).total(),
            threat.deletions - self._over_swaps(self.swaps.is_deletion).total(),
        )
        jumps = np.nan_to_num(self.swaps.number - self.start_numbers[self.swap_features])
        self.change = self.move + self._over_swaps(jumps)
        stays_blank = (1 - self.swapped) * np.isnan(self.start)
        self.blank = stays_blank + self._over_swaps(np.isnan(self.swaps.value))

        self._limit_changes()
        self._limit_length()
        self._keep_relations()
        for feature, formula, parts in threat.formulas:
            self._enclose_formula(feature, formula, parts)

    def _over_swaps(self, weights: np.ndarray | float) -> Sums:
        """Give each feature the weight of the swap that it takes, or else 0."""
        return (self.taken * weights).grouped(self.swap_features, self.width)

    def _hold(self, still: Sums) -> None:
        """A number does not move where `still`, which has a sum for each feature, is 1."""
        may_move = 1 - still[self.free]
        move = self.move[self.free]
        self.require(may_move * self.rise - move, move - may_move * self.fall)

    def inputs(self, encoding: Encoding) -> Sums:
        """Return the changed row as `encoding.inputs` would."""
        read = np.flatnonzero(self.swap_features <= encoding.feature[-1])
        features = self.swap_features[read]
        values = self.swaps.value[read]
        columns = encoding.feature.searchsorted(features)
        is_number = encoding.is_number[columns]
        numbers = np.where(np.isnan(values), encoding.fill[columns], values)
        new_inputs = self.taken[read] * np.where(is_number, numbers, ~np.isnan(values))
        columns += np.where(is_number, 0, np.nan_to_num(values)).astype(int)
        kept = (1 - self.swapped)[encoding.feature] * encoding.inputs(self.start[None])[0]
        return kept + self.move[encoding.feature] + new_inputs.grouped(columns, len(kept))

    def _limit_changes(self) -> None:
        counted = ~self.threat.follows
        if self.threat.changes >= (counted & ~self.threat.frozen).sum():
            return
        numbers = self.free[(counted & ~self.fillable)[self.free]]
        still = self.binaries(len(numbers))
        self._hold(still.grouped(numbers, self.width))
        stays_blank = self.blank * self.fillable
        jumps = (self.swapped + self.filled - stays_blank) * counted
        self.require(self.threat.changes - (1 - still).total() - jumps.total())

    def _limit_length(self) -> None:
        """Keep to the ball. Squares are bounded by tangents, and by more where those fall short."""
        ball = self.threat.ball
        if not (ball and ball.radius):
            return
        numbers = self.free[~(self.threat.follows | self.fillable)[self.free]]
        down, up = self.threat.cost[numbers].T / ball.radius
        lengths = self.fractions(len(numbers))
        self.require(lengths - self.move[numbers] * up, lengths + self.move[numbers] * down)
        spent = lengths

        def add_tangents(at: np.ndarray | float) -> None:
            self.require(spent - lengths * (2 * at) + at**2)

        def cut(solution: np.ndarray) -> bool:
            at = lengths.at(solution)
            outside = (at**2 - spent.at(solution)).clip(0).sum() > 1e-6
            if outside:
                add_tangents(at)
            return bool(outside)

        if ball.power == 2:
            spent = self.fractions(len(numbers))
            self.cuts.append(cut)
            for length in FIRST_TANGENTS:
                add_tangents(length)
        on_flips = self._over_swaps((self.swaps.length / ball.radius) ** ball.power)
        on_flips += self.filled * (FILL_LENGTH / ball.radius) ** ball.power
        self.require((1 + ROUNDING) ** ball.power - spent.total() - on_flips.total())

    def _keep_relations(self) -> None:
        """An inequality is waived by a blank or by choice. One of each clause is not by choice."""
        if not self.threat.relations:
            return
        inequalities = self.threat.inequalities
        bounds = self.region.relation_bounds[0]
        binds = bounds < np.inf
        weights = inequalities.weights[binds]
        clause = inequalities.clause[binds]
        rounding = SUMMING * abs(weights) @ abs(self.start_numbers)
        room = bounds[binds] - weights @ self.start_numbers + rounding
        excess = self.change.mixed(weights) - room
        alternatives = np.flatnonzero(~inequalities.alone[binds])
        waived = self.binaries(len(alternatives)).grouped(alternatives, len(clause))
        blanks = self.blank.mixed(inequalities.involved[binds])
        sizes = np.bincount(clause)
        self.require(
            (waived + blanks) * self.greatest(excess).clip(0) - excess,
            (sizes - 1).clip(0) - waived.grouped(clause, len(sizes)),
        )

    def _enclose_formula(self, feature: int, formula: Formula, parts: list[int]) -> None:
        moving = np.isin(parts, self.free).sum()
        pieces = PIECES if moving < PIECES else 1
        edges = np.linspace(self.low[parts], self.high[parts], pieces + 1)
        self._enclose_by_cases(feature, formula, parts, edges)
        self.cuts.append(partial(self._refine_formula, feature, formula, parts))

    def _enclose_by_cases(
        self, feature: int, formula: Formula, parts: list[int], edges: np.ndarray
    ) -> bool:
        """Cut the parts' ranges at `edges` (k, parts), and bound the derived feature on each
        combination of their cases. Return False if those are too many."""
        cases = list(map(self._cases, parts, edges.T))
        sizes = list(map(len, cases))
        if np.prod(sizes, dtype=float) > MOST_CASES:
            return False
        grid = np.indices(sizes).reshape(len(parts), -1)
        combination = self.fractions(grid.shape[1])
        intervals = []
        for part, part_cases, places in zip(parts, cases, grid, strict=True):
            chosen = self.binaries(len(part_cases))
            self.equate(chosen.total(), 1.0)
            self.equate(combination.grouped(places, len(chosen)), chosen)
            self._confine(part, chosen, *part_cases.T)
            intervals.append(part_cases[places])
        lows, highs = np.array(intervals).transpose(2, 0, 1)
        low, high = formula.between(lows, highs)
        void = np.isnan(lows).any(0)
        low = np.where(void, np.nan, np.fmax(low, self.low[feature]))
        high = np.where(void, np.nan, np.fmin(high, self.high[feature]))
        low[0] = high[0] = self.region.x[0, feature]  # no part has changed
        self._confine(feature, combination, low, high)
        return True

    def _cases(self, part: int, edges: np.ndarray) -> np.ndarray:
        """Return the intervals (cases, 2) that a part may lie in; NaN for a blank. The first is
        the row's own number."""
        edges = np.unique(edges[np.isfinite(edges)])
        pieces = np.column_stack([edges[:-1], edges[1:]])
        if self.threat.integer[part]:
            pieces = np.column_stack([np.ceil(edges[:-1]), np.floor(edges[1:])])
        original = self.threat.numbers(self.region.x[:, [part]], [part])[0]
        points = np.concatenate([original, self.swaps.number[self.swap_features == part]])
        if part not in self.free and (self.threat.follows | self.fillable)[part]:
            points = np.append(points, self.start[part])
        return np.vstack([np.column_stack([points, points]), pieces[pieces[:, 0] <= pieces[:, 1]]])

    def _confine(self, feature: int, cases: Sums, low: np.ndarray, high: np.ndarray) -> None:
        """A feature lies from `low` to `high` of that one of `cases` which is 1."""
        start = self.start_numbers[feature]
        change = self.change[[feature]]
        self.equate(self.blank[[feature]], (cases * np.isnan(low)).total())
        self.require(
            change - (cases * np.nan_to_num(low - start)).total(),
            (cases * np.nan_to_num(high - start)).total() - change,
        )

    def _refine_formula(
        self, feature: int, formula: Formula, parts: list[int], solution: np.ndarray
    ) -> bool:
        """Rule out a solution that is off the formula, by the widest pieces around it that do."""
        change = self.change.at(solution)
        numbers = self.start_numbers + change
        if self.blank.at(solution)[feature] > 0.5 or not change[[feature, *parts]].any():
            return False
        low = self.low[parts]
        high = self.high[parts]
        point = numbers[parts, None]
        half = np.nan_to_num(high - low)[:, None] * WINDOWS
        least, most = formula.between(point - half, point + half)
        slack = 1e-5 * (self.high - self.low)[feature]
        is_off = (numbers[feature] < least - slack) | (numbers[feature] > most + slack)
        if not is_off.any():
            return False
        near = point.T + np.outer([-1, 0, 1], half[:, is_off.argmax()])
        edges = np.vstack([low, near.clip(low, high), high])
        return self._enclose_by_cases(feature, formula, parts, edges)

    def candidates(self, solution: np.ndarray, over: np.ndarray, upto: np.ndarray) -> np.ndarray:
        """Return allowed rows near a solution, whose numbers should be `over` some thresholds and
        `upto` others: the nearest to the row, the solution itself, and that on an edge.

        A formula is only enclosed, so with one there follow some corners of those intervals.
        """
        start = self.start
        integer = self.threat.integer
        low = np.maximum(
            self.low, np.where(integer, np.floor(over) + 1, np.nextafter(over, np.inf))
        )
        high = np.minimum(self.high, np.where(integer, np.floor(upto), upto))
        room = np.minimum(INSIDE * np.maximum(abs(start), high - low), (high - low) / 2)
        inner_low = np.where(integer | (low == self.low), low, low + room)
        inner_high = np.where(integer | (high == self.high), high, high - room)

        move = self.move.at(solution)
        solved = np.where(abs(move) <= 1e-9 * (self.high - self.low), start, start + move)
        wanted = np.array([start, solved])
        stays = (wanted == start) & (over < start) & (start <= upto)
        inside = np.where(stays, start, wanted.clip(inner_low, inner_high))
        points = np.vstack([inside, solved.clip(low, high)])
        if self.threat.derived:
            sides = np.random.default_rng(0).integers(3, size=(CORNERS, self.width))
            sides[:, stays[1]] = 0
            points = np.vstack([points, sides.choose([inside[1], inner_low, inner_high])])
        taken = self.taken.at(solution) > 0.5
        points[:, self.swap_features[taken]] = self.swaps.value[taken]
        return self.region[np.zeros(len(points), int)].project(points)
