"""A region as the arrays that the compiled search reads, and its answers as values."""

from typing import NamedTuple

import numpy as np

from robusta_cli.tables.schema import level_codes
from robusta_cli.threats.formulas import Operator
from robusta_cli.threats.region import Region
from robusta_cli.threats.threat import Threat

KEPT, DELETABLE, DELETED = range(3)  # a feature's fate in a node
MANY = 2**14 - 1  # stands for no limit on a count

CELL = np.dtype(
    [(name, float) for name in ("x", "low", "high", "down", "up", "price_down", "price_up", "fill")]
    + [("slot", np.int32)]
    + [(name, bool) for name in ("category", "whole", "deletable", "derived", "blank")],
    align=True,
)
SIGNS = ("+", "-", "*", "/", "**")
NUMBER, PART = -1, -2  # in place of a sign
STEP = np.dtype([("sign", np.int64), ("number", float)])
FORMULA = np.dtype([(name, np.int64) for name in ("feature", "start", "end")])


class Rules(NamedTuple):
    """What is the same for all rows. A *slot* is a number, or one level of a category."""

    radius: float
    power: int
    flips: int
    deletions: int
    changes: int
    prices: np.ndarray  # (slots,) of a flip, raised to the power
    weights: np.ndarray  # (atoms, slots) with -inf for a blank, which makes the atom hold
    terms: np.ndarray  # the features of each atom in turn
    atoms: np.ndarray  # where each atom's terms start, and the last end
    clauses: np.ndarray  # the same for each clause's atoms
    formulas: np.ndarray
    steps: np.ndarray
    sources: np.ndarray  # (formulas, features) the attacker's own features that each depends on
    values: np.ndarray  # (slots,) NaN for a blank


class Packing:
    """The search numbers a category's levels, among which is the blank, from the cheapest to flip
    to. A set of them is a *mask* of `words` integers."""

    def __init__(self, threat: Threat) -> None:
        self.threat = threat
        self.codes = {  # of each category's levels, in the search's order; the blank's is greatest
            feature: np.argsort(threat.flip_tables[feature].min(0), kind="stable")
            for feature in np.flatnonzero(threat.schema.is_category)
        }
        self.words = (max(map(len, self.codes.values()), default=0) + 63) // 64
        self.deleted_value = np.where(threat.follows, np.nan, threat.deleted_value)
        self.sizes = np.array([len(feature.levels) + 1 for feature in threat.features])
        self.first_slot = self.sizes.cumsum() - self.sizes
        self.rules = self._rules()
        self._reachable = {
            feature: self.masks(feature, threat.flip_tables[feature] < np.inf)
            for feature in self.codes
        }

    def __len__(self) -> int:
        return len(self.threat.features)

    @property
    def only_box(self) -> bool:
        """Whether all features are numbers, and no budget is shared between them."""
        threat = self.threat
        shared = threat.ball or threat.deletions or threat.changes < len(self)
        return not (shared or self.words or threat.derived)

    def masks(self, feature: int, members: np.ndarray) -> np.ndarray:
        """Return sets (n, levels + 1) of a category's levels, the blank last, as (n, words)."""
        packed = np.packbits(members[:, self.codes[feature]], axis=1, bitorder="little")
        masks = np.zeros((len(members), 8 * self.words), np.uint8)
        masks[:, : packed.shape[1]] = packed
        return masks.view("<u8")

    def _rules(self) -> Rules:
        threat = self.threat
        power = threat.ball.power if threat.ball else 1
        prices = np.zeros(self.sizes.sum())
        numbers = np.ones(self.sizes.sum())
        for feature, codes in self.codes.items():
            slots = self.first_slot[feature] + np.arange(len(codes))
            if threat.ball:
                prices[slots] = threat.flip_tables[feature].min(0)[codes] ** power
            if level_numbers := threat.features[feature].level_numbers:
                numbers[slots] = np.append(level_numbers, np.nan)[codes]
        inequalities = threat.inequalities
        weights = inequalities.weights.repeat(self.sizes, axis=1) * numbers
        owners, terms = inequalities.weights.nonzero()
        return Rules(
            float(threat.ball.radius if threat.ball else np.inf),
            int(power),
            min(int(threat.flips), MANY),
            min(int(threat.deletions), MANY),
            min(int(threat.changes), MANY),
            prices,
            np.ascontiguousarray(np.where(np.isnan(weights), -np.inf, weights)),
            terms.copy(),
            owners.searchsorted(np.arange(len(inequalities) + 1)),
            inequalities.clause.searchsorted(np.arange(len(threat.relations) + 1)),
            *self._formulas(),
            numbers,
        )

    def _formulas(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the formulas, their steps, and the features that each depends on."""
        threat = self.threat
        formulas = []
        steps: list[tuple[int, float]] = []
        sources: dict[int, np.ndarray] = {}
        for feature, formula, parts in threat.formulas:
            formulas.append((feature, len(steps), len(steps) + len(formula.steps)))
            for step in formula.steps:
                if isinstance(step, Operator):
                    steps.append((SIGNS.index(step.sign), 0))
                elif isinstance(step, str):
                    steps.append((PART, threat.places[step]))
                else:
                    steps.append((NUMBER, step))
            by_part = [sources.get(part, np.arange(len(self)) == part) for part in parts]
            sources[feature] = np.any(by_part, axis=0)
        marks = np.array(list(sources.values()), bool).reshape(-1, len(self))
        return np.array(formulas, FORMULA), np.array(steps, STEP), marks

    def pack(self, region: Region) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows' cells, the levels that they can reach, and their relations' bounds."""
        threat = self.threat
        cells = np.zeros(region.x.shape, CELL)
        cells["x"] = region.x
        cells["low"] = region.low
        cells["high"] = region.high
        cells["down"], cells["up"] = threat.budgets(region.x)
        if threat.ball:
            cells["price_down"], cells["price_up"] = threat.cost.T
        cells["fill"] = self.deleted_value
        cells["slot"] = self.first_slot
        cells["category"] = threat.schema.is_category
        cells["whole"] = threat.integer
        cells["derived"] = threat.follows
        cells["blank"] = np.isnan(region.x)
        cells["deletable"] = region.can_delete
        if threat.derived:
            may_blank = region.enclosure.may_blank | np.isnan(region.x)
            cells["deletable"] = np.where(threat.follows, may_blank, region.can_delete)

        levels = np.zeros((*cells.shape, self.words), np.uint64)
        for feature, codes in self.codes.items():
            own_codes = level_codes(region.x[:, feature])
            own_levels = codes.argsort()[own_codes]
            for name in ("x", "low", "high"):
                cells[name][:, feature] = own_levels
            reachable = np.broadcast_to(self._reachable[feature], (len(codes), self.words))
            levels[:, feature] = np.where(region.can_flip[:, [feature]], reachable[own_codes], 0)
            word, bit = np.divmod(own_levels, 64)
            levels[np.arange(len(region)), feature, word] |= np.uint64(1) << bit.astype(np.uint64)
        bounds = region.relation_bounds if threat.relations else np.empty((len(region), 0))
        return cells, levels, np.ascontiguousarray(bounds)

    def unpack(self, spans: np.ndarray) -> np.ndarray:
        """Return the values of the points of `spans` (rows, features)."""
        values = spans["point"].copy()
        for feature, codes in self.codes.items():
            code = codes[level_codes(values[:, feature])]
            values[:, feature] = np.where(code == len(codes) - 1, np.nan, code)
        return np.where(spans["fate"] == DELETED, self.deleted_value, values)
