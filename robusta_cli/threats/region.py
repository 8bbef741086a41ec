"""All that an attacker can make of some rows.

A *point* is an array of changed rows, one for each row of the region, as a model would read them.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from robusta_cli.tables.schema import level_codes, same
from robusta_cli.threats.budgets import FILL_LENGTH
from robusta_cli.threats.relations import ROUNDING, SUMMING
from robusta_cli.threats.threat import Threat

ATTEMPTS = 3  # at projecting, since meeting one limit can break another
SHRINKAGE = 0.95  # of the ball, at each further attempt


class Enclosure(NamedTuple):
    """What the derived cells can become. All are (rows, features)."""

    low: np.ndarray
    high: np.ndarray
    may_blank: np.ndarray
    unbounded: np.ndarray  # its formula may divide by zero, or has a part that we cannot read


@dataclass(frozen=True, eq=False)
class Region:
    """Each number of `x` may move from `low` to `high`, and cells may flip, be filled in or be
    deleted, as far as the threat's ball, counts, relations and formulas allow it all together."""

    threat: Threat
    x: np.ndarray
    labels: np.ndarray
    low: np.ndarray  # the same as `x` for a level, a blank, and the rows that nobody attacks
    high: np.ndarray

    @classmethod
    def around(cls, threat: Threat, x: np.ndarray, labels: np.ndarray) -> "Region":
        active = threat.attackers[labels, None]
        down, up = threat.budgets(x)
        if threat.ball:
            reach = threat.ball.radius * (1 + ROUNDING) / threat.cost
            down = np.minimum(down, reach[:, 0])
            up = np.minimum(up, reach[:, 1])
        low = np.maximum(x - down * active, threat.low)
        high = np.minimum(x + up * active, threat.high)
        region = cls(threat, x, labels, x, x)._with_box(low, high)
        if threat.relations:
            region = region._narrowed_by_relations()
        if threat.derived:
            region = replace(region, low=region.enclosure.low, high=region.enclosure.high)
        return region

    def under(self, threat: Threat) -> "Region":
        """Return the region of the same rows under another threat."""
        return Region.around(threat, self.x, self.labels)

    def _with_box(self, low: np.ndarray, high: np.ndarray) -> "Region":
        """The box is rounded inwards in columns of whole numbers, and always holds the rows."""
        low = np.where(self.threat.integer, np.ceil(low), low)
        high = np.where(self.threat.integer, np.floor(high), high)
        return replace(self, low=np.minimum(low, self.x), high=np.maximum(high, self.x))

    @np.errstate(invalid="ignore")  # an infinite cell voids its relations
    def _narrowed_by_relations(self) -> "Region":
        """A lone inequality on cells that only move leaves each what the others can spare."""
        inequalities = self.threat.inequalities
        low = self.threat.numbers(self.low)
        high = self.threat.numbers(self.high)
        jumps = self.can_swap | self.can_blank | self.threat.follows
        bounds = np.where(inequalities.touched_by(jumps), np.inf, self.relation_bounds)
        for index in np.flatnonzero(inequalities.alone):
            used = np.flatnonzero(inequalities.weights[index])
            weights = inequalities.weights[index, used]
            start = np.where(weights > 0, low[:, used], high[:, used])
            size = np.maximum(abs(low[:, used]), abs(high[:, used])) @ abs(weights)
            spare = bounds[:, index] - start @ weights + 10 * SUMMING * size
            end = start + spare[:, None] / weights
            low[:, used] = np.where((weights < 0) & (end > low[:, used]), end, low[:, used])
            high[:, used] = np.where((weights > 0) & (end < high[:, used]), end, high[:, used])
        is_category = self.threat.schema.is_category
        return self._with_box(
            np.where(is_category, self.x, low), np.where(is_category, self.x, high)
        )

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: np.ndarray | slice | list[int]) -> "Region":
        return Region(self.threat, self.x[rows], self.labels[rows], self.low[rows], self.high[rows])

    @cached_property
    def active(self) -> np.ndarray:
        """The rows that the attacker controls."""
        return self.threat.attackers[self.labels]

    @cached_property
    def can_flip(self) -> np.ndarray:
        """The cells that may flip to some other level, or to a blank."""
        return self.active[:, None] & self.threat.flippable

    @cached_property
    def can_delete(self) -> np.ndarray:
        """The cells that may be deleted, and that this would change."""
        changes = ~same(self.x, self.threat.deleted_value)
        return self.active[:, None] & self.threat.deletable & changes

    @cached_property
    def can_fill(self) -> np.ndarray:
        """The blank numbers that may be filled in, from `fill_low` to `fill_high` of the threat."""
        return self.active[:, None] & self.threat.fillable & np.isnan(self.x)

    @property
    def can_swap(self) -> np.ndarray:
        """The cells that may flip, be filled in or be deleted."""
        return self.can_flip | self.can_fill | self.can_delete

    @cached_property
    def filled(self) -> "Region":
        """The same rows with a typical number in each blank that may be filled in, and with that
        blank's range as its box."""
        threat = self.threat
        medians = np.array([feature.center for feature in threat.features])
        typical = np.where(threat.integer, medians.round(), medians)
        return replace(
            self,
            x=np.where(self.can_fill, typical.clip(threat.fill_low, threat.fill_high), self.x),
            low=np.where(self.can_fill, threat.fill_low, self.low),
            high=np.where(self.can_fill, threat.fill_high, self.high),
        )

    @cached_property
    def code_in_reach(self) -> np.ndarray:
        """For each number, the cheapest that it can move to and that is read as a blank; or NaN."""
        cheapest = np.full(self.x.shape, np.nan)
        for code in self.threat.codes:
            codes = np.full(self.x.shape, code)
            is_cheaper = self._move_prices(codes) < self._move_prices(cheapest)
            cheapest[is_cheaper & self.threat.is_code(codes) & ~self.threat.follows] = code
        return cheapest

    @property
    def can_blank(self) -> np.ndarray:
        """The numbers that a move can make blank."""
        return ~np.isnan(self.code_in_reach)

    def flips_open(self, feature: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the values that a cell of the region's one row can flip to, and those lengths."""
        table = self.threat.flip_tables[feature]
        own = level_codes(self.x[0, feature])
        lengths = table.lengths[table.origins[own]]
        values = np.append(np.arange(len(lengths) - 1), np.nan)
        is_open = (lengths < np.inf) & ~same(values, self.x[0, feature]) & self.can_flip[0, feature]
        return values[is_open], lengths[is_open]

    @cached_property
    def _own_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """A relation is void for good if it has an infinite cell, or a blank that must stay."""
        inequalities = self.threat.inequalities
        numbers = self.threat.numbers(self.x)
        bounds, strict = inequalities.eased_for(numbers)
        stays_blank = np.isnan(numbers) & ~(self.can_swap | self.threat.follows)
        bounds[inequalities.touched_by(stays_blank | np.isinf(numbers))] = np.inf
        return bounds, strict

    @cached_property
    def relation_bounds(self) -> np.ndarray:
        """The most (rows, inequalities) that each sum may be; infinite where it does not bind.

        A strict bound is the next whole number where the sum is always whole, and otherwise itself.
        """
        threat = self.threat
        weights = threat.inequalities.weights
        bounds, strict = self._own_bounds
        whole_levels = [all(n % 1 == 0 for n in f.level_numbers or ()) for f in threat.features]
        whole_numbers = threat.integer & same(self.x, self.x.round())
        whole = np.where(threat.schema.is_category, whole_levels, whole_numbers)
        fractions = ~whole @ (weights != 0).T | (weights % 1).any(1)
        return np.where(strict & ~fractions, np.ceil(bounds) - 1, bounds)

    @cached_property
    def enclosure(self) -> Enclosure:
        """Bound each derived cell by interval arithmetic, over all that its parts can be."""
        threat = self.threat
        least, most, blank = self._ranges_as_parts()
        moves = (self.low < self.high) | self.can_swap
        nowhere = np.zeros(self.x.shape, bool)
        enclosure = Enclosure(self.low.copy(), self.high.copy(), nowhere, nowhere.copy())
        for feature, formula, parts in threat.formulas:
            x = self.x[:, feature]
            moved = moves[:, parts].any(1)
            has_value = moved & ~np.isnan(least[:, parts]).any(1)
            low, high = formula.between(least[:, parts].T, most[:, parts].T)
            known = has_value & np.isfinite(high - low)
            least[:, feature] = np.fmin(x, np.where(known, low, np.nan))
            most[:, feature] = np.fmax(x, np.where(known, high, np.nan))
            goes_blank = moved & blank[:, parts].any(1)
            moves[:, feature] = moved
            blank[:, feature] |= goes_blank
            enclosure.low[:, feature] = least[:, feature]
            enclosure.high[:, feature] = most[:, feature]
            enclosure.may_blank[:, feature] = goes_blank & threat.blankable[feature]
            unreadable = moved & self._hides_a_part(feature, parts)
            enclosure.unbounded[:, feature] = (has_value & ~known) | unreadable
        return enclosure

    def _hides_a_part(self, feature: int, parts: list[int]) -> np.ndarray:
        """Say in which rows a derived cell has a value though a part is blank to us, as an unseen
        level or a code for a blank is. There we cannot compute it anew."""
        return np.isnan(self.x[:, parts]).any(1) & ~np.isnan(self.x[:, feature])

    def _ranges_as_parts(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the least and the greatest number that each cell can count as in a formula, NaN
        if it has none, and whether it can be blank."""
        threat = self.threat
        deleted = np.where(self.can_delete, threat.deleted_value, np.nan)
        least = np.fmin(threat.numbers(self.filled.low), deleted)
        most = np.fmax(threat.numbers(self.filled.high), deleted)
        blank = np.isnan(self.x) | (self.can_delete & np.isnan(deleted)) | self.can_blank
        rows = self.active
        for feature in np.flatnonzero(threat.flippable).tolist():
            if numbers := threat.features[feature].level_numbers:
                table = threat.flip_tables[feature]
                origins = table.origins[level_codes(self.x[rows, feature])]
                reachable = np.where(table.lengths < np.inf, [*numbers, np.nan], np.nan)
                lowest = np.fmin.reduce(reachable, 1)[origins]
                highest = np.fmax.reduce(reachable, 1)[origins]
                least[rows, feature] = np.fmin(least[rows, feature], lowest)
                most[rows, feature] = np.fmax(most[rows, feature], highest)
                blank[rows, feature] |= table.lengths[origins, -1] < np.inf
        return least, most, blank

    @property
    def bounded(self) -> np.ndarray:
        """The rows of which the searches know all that they can become. No other can be proved."""
        threat = self.threat
        unknown = self.can_blank & ~np.isnan(threat.deleted_value)  # two swaps for one cell
        if threat.derived:
            unknown |= self.enclosure.unbounded
            for code in threat.codes:
                in_reach = (self.low <= code) & (code <= self.high)
                unknown |= in_reach & threat.follows
        return ~unknown.any(1)

    def follow(self, point: np.ndarray) -> np.ndarray:
        """Return the point as it is read: with blanks for codes, and its derived cells computed.

        One keeps its value until a part changes, and is blank if a part is. It is infinite where
        the model could not be given the row.
        """
        threat = self.threat
        point = self._with_blanks_for_codes(point)
        for feature, formula, parts in threat.formulas:
            numbers = threat.numbers(point[:, parts], parts).T
            value = np.nan_to_num(formula.between(numbers, numbers)[0], nan=np.inf)
            may_blank = threat.blankable[feature] & ~self._hides_a_part(feature, parts)
            value = np.where(np.isnan(numbers).any(0) & may_blank, np.nan, value)
            unmoved = same(point[:, parts], self.x[:, parts]).all(1)
            point[:, feature] = np.where(unmoved, self.x[:, feature], value)
        return self._with_blanks_for_codes(point)

    def _with_blanks_for_codes(self, point: np.ndarray) -> np.ndarray:
        if not self.threat.codes:
            return point.copy()
        return np.where(self.threat.is_code(point) & (point != self.x), np.nan, point)

    def obeys_rules(self, point: np.ndarray) -> np.ndarray:
        """Say which rows keep the relations and the formulas."""
        obeys = np.ones(len(self), bool)
        if self.threat.derived or self.threat.codes:
            undefined = np.isinf(point) & (point != self.x)
            obeys &= (same(self.follow(point), point) & ~undefined).all(1)
        if self.threat.relations:
            obeys &= ~self._unmet(point).any(1)
        return obeys

    def _unmet(self, point: np.ndarray) -> np.ndarray:
        return self.threat.inequalities.unmet(self.threat.numbers(point), *self._own_bounds)

    def contains(self, point: np.ndarray) -> np.ndarray:
        """Say which rows the attacker can make."""
        return (self.cost(point) < np.inf) & self.obeys_rules(point)

    def changed(self, point: np.ndarray) -> np.ndarray:
        """The cells that the attacker has changed. Derived ones only follow."""
        return ~same(point, self.x) & ~self.threat.follows

    def _as_deleted(self, point: np.ndarray) -> np.ndarray:
        """The cells that a deletion could have left as they are."""
        return self.can_delete & same(point, self.threat.deleted_value)

    def _as_flipped(self, point: np.ndarray) -> np.ndarray:
        """The categories that have changed, and the blanks that have."""
        return self.changed(point) & (self.threat.schema.is_category | np.isnan(self.x))

    @np.errstate(all="ignore")
    def _move_prices(self, point: np.ndarray) -> np.ndarray:
        """Return what it costs to move each number there; infinite if it is out of reach.

        Under a ball that is the move's length, and otherwise the share of its budget that it takes.
        """
        threat = self.threat
        move = point - self.x
        if threat.ball:
            prices = move * np.where(move > 0, threat.cost[:, 1], -threat.cost[:, 0])
        else:
            down, up = threat.budgets(self.x)
            prices = move / np.where(move > 0, up, -down)
        return np.where(self._in_box(point), prices, np.inf)

    def _in_box(self, point: np.ndarray) -> np.ndarray:
        is_fraction = self.threat.integer & (point != point.round())
        return (self.low <= point) & (point <= self.high) & ~is_fraction

    def _prices(self, point: np.ndarray) -> np.ndarray:
        """Return what each cell's change costs as a move or a flip; infinite if it is neither.

        A flip costs its length under a ball, and otherwise nothing.
        """
        threat = self.threat
        prices = self._move_prices(np.where(np.isnan(point), self.code_in_reach, point))
        prices[self.can_fill & self.filled._in_box(point)] = FILL_LENGTH if threat.ball else 0
        for feature in np.flatnonzero(threat.flippable).tolist():
            table = threat.flip_tables[feature]
            ends = table.origins[level_codes(self.x[:, feature])], level_codes(point[:, feature])
            lengths = np.where(self.active, table.lengths[ends], np.inf)
            prices[:, feature] = lengths if threat.ball else np.where(lengths < np.inf, 0, np.inf)
        return np.where(self.changed(point), prices, 0)

    def cost(self, point: np.ndarray) -> np.ndarray:
        """Return what each row costs, or infinity if it is beyond the budgets.

        Under a ball that is the length of its change. Otherwise it is the greatest share that it
        takes of a budget, of the flips or of the deletions.
        """
        threat = self.threat
        prices = self._prices(point)
        changed = self.changed(point)
        flipped = self._as_flipped(point)
        least = np.full(len(self), np.inf)
        for deleted in self._possible_deletions(point, prices, flipped):
            paid = np.where(deleted, 0, prices)
            flips = (flipped & ~deleted).sum(1)
            deletions = deleted.sum(1)
            allowed = (flips <= threat.flips) & (deletions <= threat.deletions)
            if threat.ball:
                cost = np.linalg.norm(paid, threat.ball.power, axis=1)
                allowed &= cost <= threat.ball.radius * (1 + ROUNDING)
            else:
                counts = [flips / max(1, threat.flips), deletions / max(1, threat.deletions)]
                cost = np.max([paid.max(1), *counts], axis=0)
            least = np.minimum(least, np.where(allowed, cost, np.inf))
        return np.where(changed.sum(1) <= threat.changes, least, np.inf)

    def _possible_deletions(
        self, point: np.ndarray, prices: np.ndarray, flipped: np.ndarray
    ) -> Iterator[np.ndarray]:
        """Yield the cells that may have been deleted. Some could as well have flipped or moved
        there, and of each kind the dearest are the best to delete."""
        as_deleted = self._as_deleted(point)
        certain = as_deleted & (prices == np.inf)
        doubtful = as_deleted & ~certain
        if not doubtful.any():
            yield certain
            return
        for flips in range(min(self.threat.deletions, (doubtful & flipped).sum(1).max()) + 1):
            for moves in range(min(self.threat.deletions, (doubtful & ~flipped).sum(1).max()) + 1):
                yield (
                    certain
                    | _greatest(doubtful & flipped, prices, flips)
                    | _greatest(doubtful & ~flipped, prices, moves)
                )

    def project(self, point: np.ndarray, priority: np.ndarray | None = None) -> np.ndarray:
        """Return allowed rows near the point, or else the rows as they were.

        Where a row has too many changes, those of the greatest `priority` stay. By default those
        are flips and deletions, and then the moves that go farthest through their box.
        """
        threat = self.threat
        moves = ~(threat.schema.is_category | self._as_deleted(point))
        valid = np.where(threat.integer & (point != self.x), point.round(), point)
        in_box = valid.clip(self.filled.low, self.filled.high)
        point = self.follow(np.where(moves, in_box, point))
        rows = np.flatnonzero(~self.contains(point))
        for attempt in range(ATTEMPTS):
            if not len(rows):
                break
            part = self[rows]
            nearer = part._within_counts(point[rows], None if priority is None else priority[rows])
            if threat.ball:
                nearer = part._within_ball(nearer, SHRINKAGE**attempt)
            if threat.relations:
                nearer = part._within_relations(part.follow(nearer), attempt)
            point[rows] = part.follow(nearer)
            rows = rows[~part.contains(point[rows])]
        point[rows] = self.x[rows]
        return point

    def _within_counts(self, point: np.ndarray, priority: np.ndarray | None) -> np.ndarray:
        """Undo the changes that are barred, and those that are too many."""
        threat = self.threat
        deleted = self._as_deleted(point)
        changed = self.changed(point) & (deleted | (self._prices(point) < np.inf))
        flipped = changed & self._as_flipped(point) & ~deleted
        if priority is None:
            with np.errstate(all="ignore"):
                ends = np.where(point > self.x, self.high, self.low)
                priority = np.nan_to_num((point - self.x) / (ends - self.x), nan=1)
                priority[flipped | deleted] = 2
        kept = changed & ~flipped & ~deleted
        kept |= _greatest(flipped, priority, threat.flips)
        kept |= _greatest(deleted, priority, threat.deletions)
        return np.where(_greatest(kept, priority, threat.changes), point, self.x)

    @np.errstate(all="ignore")
    def _within_ball(self, point: np.ndarray, shrinkage: float) -> np.ndarray:
        """Pull the numbers back into what the flips leave of the ball."""
        threat = self.threat
        assert threat.ball
        jumps = self._as_flipped(point) | np.isnan(point)  # these cannot be made in part
        spent = np.where(self._as_deleted(point), 0, self._prices(point)) ** threat.ball.power
        on_flips = (spent * jumps).sum(1, keepdims=True)
        on_moves = (spent * ~jumps).sum(1, keepdims=True)
        whole = (threat.ball.radius * (1 + ROUNDING / 2)) ** threat.ball.power
        left = np.where(on_flips > whole, whole, whole - on_flips)
        share = shrinkage * (left / on_moves) ** (1 / threat.ball.power)
        nearer = self.towards(point, self.x + share * (point - self.x))
        point = np.where((spent > 0) & ~jumps & (on_moves > left), nearer, point)
        return np.where((spent > 0) & jumps & (on_flips > whole), self.x, point)

    def towards(self, point: np.ndarray, partway: np.ndarray) -> np.ndarray:
        """Return numbers `partway` from the rows to the point, whole ones rounded back."""
        rounded = np.where(
            point > self.x,
            np.maximum(np.floor(partway), self.x),
            np.minimum(np.ceil(partway), self.x),
        )
        return np.where(self.threat.integer, rounded, partway)

    def _within_relations(self, point: np.ndarray, attempt: int) -> np.ndarray:
        """Meet each broken clause in turn, by the cheapest numbers, and first by those that the
        attack has left alone. Each attempt tries another of a clause's inequalities."""
        threat = self.threat
        inequalities = threat.inequalities
        box = self.filled
        free = (box.low < box.high) & ~threat.follows & ~self._as_deleted(point)
        untouched = point == self.x
        for clause in np.unique(inequalities.clause[self._unmet(point).any(0)]):
            members = np.flatnonzero(inequalities.clause == clause)[::-1]
            index = members[attempt % len(members)]
            weights = inequalities.weights[index]
            excess = self._unmet(point)[:, index]
            slack = np.where(self._own_bounds[1][:, index], 0, ROUNDING)
            used = np.flatnonzero(weights * free.any(0))
            cheapest_first = used[np.argsort(threat.cost[used].min(1) / abs(weights[used]))]
            for usable in (free & untouched, free):
                for feature in cheapest_first:
                    rows = usable[:, feature] & (excess > 0)
                    weight = weights[feature]
                    wanted = point[rows, feature] - excess[rows] / weight
                    if threat.integer[feature]:
                        wanted = np.floor(wanted * np.sign(weight) + slack[rows]) * np.sign(weight)
                    wanted = wanted.clip(box.low[rows, feature], box.high[rows, feature])
                    excess[rows] += (wanted - point[rows, feature]) * weight
                    point[rows, feature] = wanted
        return point

    def random_swaps(self, rng: np.random.Generator) -> np.ndarray:
        """Return the rows with each cell of `can_swap` so changed, at random.

        That is far more than is allowed: pick some cells, and `project`.
        """
        swapped = np.where(self.can_delete, self.threat.deleted_value, self.x)
        rows, features = self.can_fill.nonzero()
        shares = rng.uniform(-0.25, 1.25, len(rows)).clip(0, 1)  # often an end of the range
        low = self.threat.fill_low[features]
        high = self.threat.fill_high[features]
        numbers = (low + shares * (high - low)).clip(low, high)
        swapped[rows, features] = np.where(self.threat.integer[features], numbers.round(), numbers)
        for feature in np.flatnonzero(self.threat.flippable).tolist():
            values = self.threat.flip_targets(feature)
            if self.threat.deletable[feature]:
                values = np.append(values, np.nan)
            swapped[self.active, feature] = rng.choice(values, self.active.sum())
        return swapped


def _greatest(cells: np.ndarray, merits: np.ndarray, count: int) -> np.ndarray:
    """Keep in each row only the `count` marked cells of greatest merit."""
    if cells.sum(1).max(initial=0) <= count:
        return cells
    order = np.argsort(np.where(cells, -merits, np.inf), axis=1, kind="stable")
    return cells & (order.argsort(1) < count)
