"""A region as the arrays that the compiled search reads, and its answers as values."""

import numpy as np

from robusta_cli.tables.schema import level_codes
from robusta_cli.threats.formulas import Operator
from robusta_cli.threats.region import Region
from robusta_cli.threats.threat import Threat
from robusta_cli.trees.search.nodes import CELL, DELETED, MANY, Rules
from robusta_cli.trees.search.rules import FORMULA, NUMBER, PART, SIGNS, STEP, TERM


class Packing:
    """The search numbers a category's levels, among which is the blank, from the cheapest to flip
    to. A set of them is a mask of at most `words` integers."""

    def __init__(self, threat: Threat) -> None:
        self.threat = threat
        # The codes of each category's levels, in the search's order. The blank's is the greatest.
        self.codes: dict[int, np.ndarray] = {}
        self.level_counts = np.zeros(len(threat.features), int)
        for feature in np.flatnonzero(threat.schema.is_category).tolist():
            self.codes[feature] = np.argsort(threat.flip_tables[feature].shortest, kind="stable")
            self.level_counts[feature] = len(self.codes[feature])
        self.word_counts = (self.level_counts + 63) // 64
        self.words = self.word_counts.max()
        self.reachable = {  # for each row of the flip table
            feature: self.masks(feature, threat.flip_tables[feature].lengths < np.inf)
            for feature in self.codes
        }
        self.rules = self._rules()
        shares_a_budget = threat.ball or threat.deletions or threat.changes < len(threat.features)
        self.only_box = not (shares_a_budget or self.codes or threat.derived or threat.codes)

    def masks(self, feature: int, members: np.ndarray) -> np.ndarray:
        """Return sets (n, levels + 1) of a category's levels, the blank last, as (n, words)."""
        packed = np.packbits(members[:, self.codes[feature]], axis=1, bitorder="little")
        masks = np.zeros((len(members), 8 * self.words), np.uint8)
        masks[:, : packed.shape[1]] = packed
        return masks.view("<u8")

    def _rules(self) -> Rules:
        threat = self.threat
        power = threat.ball.power if threat.ball else 1
        lengths: list[float] = []
        numbers: list[float] = []
        for feature, codes in self.codes.items():
            lengths.extend(threat.flip_tables[feature].shortest[codes] ** power)
            spelt = threat.features[feature].level_numbers or np.zeros(len(codes) - 1)
            numbers.extend(np.append(spelt, np.nan)[codes])
        inequalities = threat.inequalities
        owners, features = inequalities.weights.nonzero()
        terms = zip(features, inequalities.weights[owners, features], strict=True)
        return Rules(
            float(threat.ball.radius) if threat.ball else np.inf,
            power,
            min(threat.flips, MANY),
            min(threat.deletions, MANY),
            min(threat.changes, MANY),
            np.array(lengths),
            np.array(numbers),
            np.fromiter(terms, TERM),
            owners.searchsorted(range(len(inequalities) + 1)),
            inequalities.clause.searchsorted(range(len(threat.relations) + 1)),
            *_formulas(threat),
        )

    def pack(self, region: Region) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the rows' cells, the levels that they can reach, and their relations' bounds."""
        threat = self.threat
        cells = np.zeros(region.x.shape, CELL)
        cells["x"] = region.x
        cells["typical"] = region.filled.x
        cells["low"], cells["high"] = _box(region)
        cells["down"], cells["up"] = threat.budgets(region.x)
        if threat.ball:
            cells["price_down"] = threat.cost[:, 0] * ~region.can_fill
            cells["price_up"] = threat.cost[:, 1] * ~region.can_fill
        cells["deleted_value"] = threat.deleted_value
        cells["first_level"] = self.level_counts.cumsum() - self.level_counts
        cells["levels"] = self.level_counts
        cells["first_word"] = first_words = self.word_counts.cumsum() - self.word_counts
        cells["end_word"] = self.word_counts.cumsum()
        cells["integer"] = threat.integer
        cells["derived"] = threat.follows
        # Where a deletion would blank a cell too, the search charges nothing for either.
        can_blank = region.can_blank & np.isnan(threat.deleted_value)
        code = np.where(region.can_delete, region.x, region.code_in_reach)
        cells["code"] = np.where(can_blank, code, np.nan)
        cells["deletable"] = region.can_delete | can_blank
        if threat.derived:
            cells["deletable"] |= region.enclosure.may_blank | (threat.follows & np.isnan(region.x))

        levels = np.zeros((len(region), self.word_counts.sum()), np.uint64)
        for feature, codes in self.codes.items():
            own_codes = level_codes(region.x[:, feature])
            own_levels = codes.argsort()[own_codes]
            cells["x"][:, feature] = own_levels
            masks = levels[:, first_words[feature] :][:, : self.word_counts[feature]]
            origins = threat.flip_tables[feature].origins[own_codes]
            masks[:] = self.reachable[feature][origins, : masks.shape[1]]
            masks[~region.can_flip[:, feature]] = 0
            word, bit = np.divmod(own_levels.astype(np.uint64), 64)
            masks[range(len(region)), word] |= 1 << bit
        bounds = region.relation_bounds if threat.relations else np.empty((len(region), 0))
        return cells, levels, np.ascontiguousarray(bounds)

    def unpack(self, points: np.ndarray) -> np.ndarray:
        """Return the values of `points`, which are (rows, features) of SPAN."""
        values = points["point"].copy()
        for feature, codes in self.codes.items():
            code = codes[level_codes(values[:, feature])]
            values[:, feature] = np.where(code == len(codes) - 1, np.nan, code)
        return np.where(points["fate"] == DELETED, self.threat.deleted_value, values)


def _box(region: Region) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest number that each cell can be read as."""
    threat = region.threat
    low = region.filled.low
    high = region.filled.high
    if threat.codes:
        wide = low < high
        above_low = np.where(threat.integer, low + 1, np.nextafter(low, np.inf))
        below_high = np.where(threat.integer, high - 1, np.nextafter(high, -np.inf))
        low = np.where(wide & threat.is_code(low), np.minimum(above_low, region.filled.x), low)
        high = np.where(wide & threat.is_code(high), np.maximum(below_high, region.filled.x), high)
    if threat.derived:
        anywhere = region.enclosure.unbounded.any(1, keepdims=True) & threat.follows
        low = np.where(anywhere, -np.inf, low)
        high = np.where(anywhere, np.inf, high)
    return low, high


def _formulas(threat: Threat) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the formulas, their steps, and the attacker's own features that each depends on."""
    features = np.arange(len(threat.features))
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
        sources[feature] = np.any([sources.get(part, features == part) for part in parts], axis=0)
    marks = np.array(list(sources.values()), bool).reshape(-1, len(features))
    return np.array(formulas, FORMULA), np.array(steps, STEP), marks
