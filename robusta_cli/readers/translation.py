"""Another library's trees or layers, moved from its own inputs to a table's values."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import compress

import numpy as np

from robusta_cli.errors import DataError
from robusta_cli.export.network import SavedNetwork
from robusta_cli.readers.library import (
    DAMAGED,
    Layers,
    Split,
    Trees,
    Unreadable,
    by_class,
    most_nodes,
)
from robusta_cli.tables.encoding import Encoding
from robusta_cli.tables.schema import Feature, Schema, same
from robusta_cli.threats.verdicts import OnValues
from robusta_cli.trees.forest import Forest, through_float32

FAR = 1e30
MOST_WIDTH = 20_000  # inputs, where there is one for each level
QUICK_CELLS = 50_000  # that the model's steps take in about the time of any call to them
CELLS_AT_ONCE = 2_000_000


class Probe:
    """Finds a model's inputs, by varying one feature at a time around a row that it takes.

    `owner` is the feature that each input follows; any will do for one that never varies.
    `answers` are each input's values in the `cases` of that feature.
    """

    def __init__(
        self,
        schema: Schema,
        row: np.ndarray,
        blankable: np.ndarray,
        inputs: OnValues,
        transformed: bool,
    ) -> None:
        self.schema = schema
        self.row = row
        self.inputs = inputs
        self.cases = list(map(_cases, schema.features, blankable))
        (at_row,) = inputs(row[None])
        self.width = max(len(row), len(at_row))
        if self.width * max(map(len, self.cases)) > (MOST_WIDTH + 1) ** 2:
            raise Unreadable(f"Its steps make over {MOST_WIDTH:,} inputs of the levels.")
        self.owner = np.zeros(len(at_row), int) if transformed else np.arange(len(at_row))
        self.answers: dict[int, np.ndarray] = {}
        for feature, answers in self._vary_each():
            for place in np.flatnonzero(~same(answers, answers[0]).all(0)).tolist():
                if place in self.answers:
                    raise Unreadable("One of its inputs is made of several columns.")
                self.owner[place] = feature
                self.answers[place] = answers[:, place].copy()
        for place, feature in enumerate(self.owner.tolist()):
            self.answers.setdefault(place, np.full(len(self.cases[feature]), at_row[place]))
        self.is_category = schema.is_category[self.owner]

    def _vary_each(self) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each feature with the inputs (cases, inputs). One call answers for many."""
        waiting = {}
        rows = 0
        for feature, cases in enumerate(self.cases):
            waiting[feature] = np.tile(self.row, (len(cases), 1))
            waiting[feature][:, feature] = cases
            rows += len(cases)
            if rows * self.width > CELLS_AT_ONCE or cases is self.cases[-1]:
                answers = self.inputs(np.vstack(list(waiting.values())))
                ends = np.cumsum(list(map(len, waiting.values())))
                yield from zip(waiting, np.split(answers, ends), strict=False)
                waiting = {}
                rows = 0


def _cases(feature: Feature, blankable: bool) -> list[float]:
    """Return each level, or a usual number and one far above; then a blank, or the first again."""
    if feature.levels:
        cases = np.arange(feature.width, dtype=float)
    else:
        far = 64 * max(-feature.minimum, feature.maximum, feature.scale)
        cases = np.array([0, far]) + feature.center
        if feature.integer:
            cases = np.ceil(cases)
        cases = cases.astype(feature.native.fraction_dtype)
    return [*cases.tolist(), np.nan if blankable else float(cases[0])]


def forest_of(trees: Trees, probe: Probe, classes: int) -> tuple[Forest, set[int]]:
    """Return the forest, and the categories in which a split names a level that we cannot write."""
    nodes, roots, left = _numbered(trees, probe, classes)
    is_split = left > 0
    splits = list(compress(nodes, is_split))
    feature = np.full(len(nodes), -1)
    level_set = feature.copy()
    feature[is_split] = probe.owner[[split.input for split in splits]]
    on_levels = is_split & probe.schema.is_category[feature]
    on_numbers = is_split & ~on_levels

    threshold = np.zeros(len(nodes))
    blank_left = np.zeros(len(nodes), bool)
    if on_numbers.any():
        splits = list(compress(nodes, on_numbers))
        blank_left[on_numbers] = [_blank_goes_left(split, probe) for split in splits]
        threshold[on_numbers] = _thresholds(splits, probe, trees.transformed)
    sides, level_set[on_levels], unnamed = _level_sets(compress(nodes, on_levels), trees, probe)
    blank_left[on_levels] = sides[level_set[on_levels], -1]

    value = np.zeros((len(nodes), classes))
    value[~is_split] = np.reshape(list(compress(nodes, ~is_split)), (-1, classes))
    base = np.zeros(classes) if trees.base is None else trees.base
    sets = sides[:, :-1].copy()
    forest = Forest(
        roots, feature, threshold, level_set, blank_left, left, left + 1, value, base, sets
    )
    if not forest.well_formed():
        raise DataError(DAMAGED)
    return forest, unnamed


def _blank_goes_left(split: Split, probe: Probe) -> bool:
    """Say where a split on a number sends a blank, having checked that it is a threshold."""
    at_low, at_high, at_blank = probe.answers[split.input].tolist()
    if split.codes is not None:
        raise Unreadable("It takes a number for a category. List that column in categorical=.")
    if at_high < at_low:
        raise Unreadable("One of its inputs falls as its column rises.")
    return split.goes_left(at_blank, blank_ranges=())  # those have splits of their own by now


def _level_sets(
    splits: Iterable[Split], trees: Trees, probe: Probe
) -> tuple[np.ndarray, list[int], set[int]]:
    """Return which levels each distinct test sends left, with the blank in a last column; the test
    of each split; and the categories in which a test names a level that we cannot write."""
    columns = 1 + max(feature.width for feature in probe.schema.features)
    sides = []
    tests: dict[tuple, int] = {}
    test_of_split = []
    unnamed = set()
    for split in splits:
        test = (split.input, split.threshold, split.codes, split.blank_left, split.has_blank_ranges)
        if test not in tests:
            tests[test] = len(tests)
            answers = probe.answers[split.input].tolist()
            goes_left = [split.goes_left(answer, trees.blank_ranges) for answer in answers]
            sides.append(np.pad(goes_left, (0, columns - len(answers)), "edge"))
            if split.codes and split.codes.difference(answers):
                unnamed.add(int(probe.owner[split.input]))
        test_of_split.append(tests[test])
    return np.array(sides, bool).reshape(-1, columns), test_of_split, unnamed


def _numbered(trees: Trees, probe: Probe, classes: int) -> tuple[list, np.ndarray, np.ndarray]:
    """Return all nodes, tree by tree, with one copy for each way to them; then the numbers of the
    roots, and of the left children. A right child comes next after the left."""
    most = most_nodes(classes)
    nodes: list = []
    roots = []
    left: list[int] = []
    for root in trees.roots:
        roots.append(len(nodes))
        nodes.append(root)
        while len(left) < len(nodes):
            node = nodes[len(left)]
            if not isinstance(node, Split):
                left.append(0)
                continue
            for low, high in trees.blank_ranges:
                if node.has_blank_ranges and not probe.is_category[node.input]:
                    node = _with_range_as_blank(node, low, high)
            left.append(len(nodes))
            nodes += [node.left, node.right]
            if len(nodes) > most:
                raise Unreadable(
                    "It takes a number for a blank, and its trees are too deep to follow that. "
                    "With NaN for a blank and dense rows, it could be read."
                )
    return nodes, np.array(roots, int), np.array(left, int)


def _with_range_as_blank(split: Split, low: float, high: float) -> Split:
    """Return the split with two more below it, if its threshold sends the numbers in (low, high]
    where a blank does not go. Those two single the range out."""

    def single_out(blank_child: object, other_child: object) -> Split:
        upper = Split(split.input, high, False, blank_child, other_child, has_blank_ranges=False)
        return replace(upper, threshold=low, left=other_child, right=upper)

    if split.blank_left and high > split.threshold:
        return replace(split, right=single_out(split.left, split.right))
    if not split.blank_left and low < split.threshold:
        return replace(split, left=single_out(split.right, split.left))
    return split


def _thresholds(splits: list[Split], probe: Probe, transformed: bool) -> np.ndarray:
    """Return for each split the greatest number of its feature that goes left."""
    places = [split.input for split in splits]
    features = probe.owner[places]
    thresholds = np.array([split.threshold for split in splits])
    types = [np.finfo(feature.native.fraction_dtype) for feature in probe.schema.features]
    bits = np.array([kind.bits for kind in types])[features]
    if transformed or bits.min() < 32:
        tests = np.column_stack([features, places, thresholds])
        distinct, test_of_split = np.unique(tests, axis=0, return_inverse=True)
        largest = np.array([min(FAR, float(kind.max)) for kind in types])
        return _search_thresholds(distinct, probe, largest)[test_of_split.ravel()]
    rounded = (bits == 32) & np.isfinite(thresholds)
    return np.where(rounded, through_float32(thresholds), thresholds)


def _search_thresholds(tests: np.ndarray, probe: Probe, largest: np.ndarray) -> np.ndarray:
    """Return `_thresholds` to the last bit, by asking the model's own steps.

    The `tests` are sorted rows of a feature, an input and its threshold. Floats are searched by
    their rank, a few bits at a time. Each row that the model is given serves one test of every
    feature.
    """
    feature, place = tests[:, :2].T.astype(int)
    row = np.arange(len(tests)) - feature.searchsorted(feature)
    rows = row.max() + 1
    bits = 8
    while bits > 1 and 2**bits * rows * probe.width > QUICK_CELLS:
        bits //= 2
    digits = np.arange(1, 2**bits, dtype=np.uint64)
    rank = np.zeros(len(tests), np.uint64)
    for shift in map(np.uint64, range(64 - bits, -1, -bits)):
        values = np.tile(probe.row, (len(digits), rows, 1))
        values[:, row, feature] = _float_of(rank + (digits[:, None] << shift), largest[feature])
        inputs = probe.inputs(np.concatenate(values)).reshape(len(digits), rows, -1)
        goes_left = inputs[:, row, place] <= tests[:, 2]
        rank += goes_left.sum(0, np.uint64) << shift
    return _float_of(rank, largest[feature])


def _float_of(rank: np.ndarray, largest: np.ndarray) -> np.ndarray:
    """Return the float64 of each rank among all floats, but within `largest` of zero."""
    signed = (rank ^ np.uint64(2**63)).view(np.int64)
    size = np.minimum(abs(signed).view(np.uint64), largest.view(np.uint64))
    return np.copysign(size.view(float), signed)


def network_of(layers: Layers, probe: Probe, shift: np.ndarray) -> SavedNetwork:
    """Return the network, with the model's scalers, imputers and encoders in its first layer,
    and `shift` added to its scores."""
    encoding = Encoding(probe.schema)
    (own_weight, bias), *later_layers = layers.layers
    weight = np.zeros((len(bias), len(encoding.feature)))
    offsets = np.zeros(len(encoding.feature))
    fills: dict[int, float] = {}
    for place, feature in enumerate(probe.owner.tolist()):
        answers = probe.answers[place]
        if np.isnan(answers).any():
            raise Unreadable("Some of its inputs are blank.")
        columns = encoding.feature == feature
        if probe.is_category[place]:
            intercept = answers[-1]
            slope = answers[:-1] - intercept
        else:
            low, high, _ = probe.cases[feature]
            at_low, at_high, at_blank = answers
            slope = (at_high - at_low) / (high - low)
            intercept = at_low - slope * low
            if slope:
                fills.setdefault(feature, low + (at_blank - at_low) / slope)
                encoding.fill = np.where(columns, fills[feature], encoding.fill)
                offsets[columns] = np.maximum(offsets[columns], abs(intercept / slope))
            at_fill = at_low + slope * (fills.get(feature, low) - low)
            if not np.isclose(at_fill, at_blank, 1e-6, 1e-6):
                raise Unreadable("It treats a blank unlike any number, as add_indicator does.")
        weight[:, columns] += np.outer(own_weight[:, place], slope)
        bias = bias + own_weight[:, place] * intercept
    *hidden, (weight, bias) = [(weight, bias), *later_layers]
    last = (by_class(weight.T).T, by_class([bias])[0] + shift)
    stored = [{"weight": weight, "bias": bias} for weight, bias in (*hidden, last)]
    form = {"kind": "network", "layers": stored, "steps": None}
    return SavedNetwork(encoding, form, offsets=offsets)
