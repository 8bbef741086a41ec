"""Another library's trees or layers, moved from its own inputs to cells."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from robusta_cli.readers.columns import Columns
from robusta_cli.readers.insides import (
    Layers,
    Trees,
    Unreadable,
    most_nodes,
    unfolded,
)
from robusta_cli.trees.forest import Forest, through_float32

FAR = 1e30
CELLS = 50_000  # that the model's steps take in about the time of any call to them


@dataclass(frozen=True, eq=False)
class ColumnProbe:
    """Finds the model's inputs, by varying one feature at a time around a row that it takes."""

    columns: Columns
    row: np.ndarray
    blankable: np.ndarray
    inputs: Callable[[np.ndarray], np.ndarray]  # takes what `Columns.values` gives

    def cases(self, place: int) -> np.ndarray:
        """Each level, or a usual number and one far above; then a blank, or the first again."""
        feature = self.columns.features[place]
        far = 64 * max(-feature.minimum, feature.maximum, feature.scale)
        numbers = np.array([0, far]) + feature.center
        numbers = (np.ceil(numbers) if feature.integer else numbers).astype(
            self.columns.floats[place]
        )
        cases = [*range(feature.width)] if feature.levels else numbers.tolist()
        return np.array([*cases, np.nan if self.blankable[place] else cases[0]], float)

    @cached_property
    def answers(self) -> list[np.ndarray]:
        """For each feature, the inputs (cases, inputs) in each of its cases."""
        found = []
        for place in range(len(self.row)):
            values = np.tile(self.row, (len(cases := self.cases(place)), 1))
            values[:, place] = cases
            found.append(values)
        return np.split(
            self.inputs(np.vstack(found)), np.cumsum([len(each) for each in found])[:-1]
        )

    @cached_property
    def owner(self) -> np.ndarray:
        """The feature that each input follows. Any will do for one that never varies."""
        varies = np.array(
            [
                ((each != each[0]) & ~(np.isnan(each) & np.isnan(each[0]))).any(0)
                for each in self.answers
            ]
        )
        if (varies.sum(0) > 1).any():
            raise Unreadable("One of its inputs is made of several columns.")
        return varies.argmax(0)

    @cached_property
    def category(self) -> np.ndarray:
        return np.array([len(levels) > 0 for levels in self.columns.levels])


def forest_of(trees: Trees, probe: ColumnProbe) -> tuple[Forest, set[int]]:
    """Also return the categories in which a split names a level that we have no value for."""
    columns, answers = probe.columns, probe.answers
    owner = probe.owner if trees.transformed else np.arange(answers[0].shape[1])
    trees = _around_blanks(trees, ~probe.category[owner])
    forest, width = trees.forest, int(columns.starts[-1])
    splits = np.flatnonzero(forest.column >= 0)
    category = probe.category[owner[forest.column[splits]]]
    numbers = splits[~category]
    if any(trees.codes[numbers]):
        raise Unreadable("It takes a number for a category. List that column in categorical=.")
    column, threshold, blank_left = (
        each.copy() for each in (forest.column, forest.threshold, forest.blank_left)
    )

    read = forest.column[numbers]
    column[numbers] = columns.starts[owner[read]]
    low, high, blank = np.array(
        [
            answers[place][[0, -2, -1], at] if len(answers[place]) > 2 else np.zeros(3)
            for at, place in enumerate(owner)
        ]
    )[read].T
    if (high < low).any():
        raise Unreadable("One of its inputs falls as its column rises.")
    blank_left[numbers] = np.where(
        np.isnan(blank), blank_left[numbers], blank <= threshold[numbers]
    )
    narrow = np.array([each.itemsize for each in columns.floats])[owner[read]]
    if len(numbers) and (trees.transformed or narrow.min() < 4):
        threshold[numbers] = _untransformed(probe, owner, read, threshold[numbers])
    else:
        single = numbers[(narrow == 4) & np.isfinite(threshold[numbers])]
        threshold[single] = through_float32(threshold[single])

    # The levels that go where a blank does not are a set, and the blank's side becomes the left.
    sets: dict[tuple[int, ...], int] = {}
    exchanged, unnamed = np.zeros(len(column), bool), set()
    for node in splits[category].tolist():
        place, codes = owner[forest.column[node]], trees.codes[node]
        seen = answers[place][:, forest.column[node]].tolist()
        if codes and not codes.issubset(seen):
            unnamed.add(int(place))
        blanks = [each for each in trees.blanks if each.nodes[node]]
        *left, last = (
            blank_left[node]
            if value != value or any(each.low < value <= each.high for each in blanks)
            else value <= threshold[node]
            if codes is None
            else value in codes
            for value in seen
        )
        others = tuple(columns.starts[place] + at for at, side in enumerate(left) if side != last)
        column[node] = (
            width + sets.setdefault(others, len(sets)) if others else columns.starts[place]
        )
        threshold[node], exchanged[node] = 0.5 if others else np.inf, not last
    members = np.zeros((len(sets), width), bool)
    for index, others in enumerate(sets):
        members[index, others] = True
    left, right = np.where(exchanged, [forest.right, forest.left], [forest.left, forest.right])
    changed = {"column": column, "threshold": threshold, "blank_left": blank_left}
    return replace(forest, **changed, left=left, right=right, sets=members), unnamed


def _around_blanks(trees: Trees, is_number: np.ndarray) -> Trees:
    """Where a split would send a number that stands for a blank the wrong way, add two splits that
    single it out."""
    for turn in range(len(trees.blanks)):
        forest, (low, high, nodes) = trees.forest, trees.blanks[turn]
        nodes = nodes & is_number[forest.column] & (forest.column >= 0)
        within = nodes & (low < forest.threshold) & (forest.threshold < high)
        threshold = np.where(within, np.where(forest.blank_left, high, low), forest.threshold)
        at = np.flatnonzero(nodes & ((high <= threshold) != forest.blank_left))
        goes_left, sides = forest.blank_left[at], (forest.left[at], forest.right[at])
        usual, default = np.where(goes_left, sides[::-1], sides)
        first, second = len(threshold) + np.arange(2 * len(at)).reshape(2, -1)
        left, right = np.r_[forest.left, usual, default], np.r_[forest.right, second, usual]
        left[at], right[at] = np.where(goes_left, (default, first), (first, default))
        copies = np.r_[: len(threshold), at, at]
        grown = replace(
            forest,
            column=forest.column[copies],
            threshold=np.r_[threshold, np.repeat([low, high], len(at))],
            blank_left=forest.blank_left[copies],
            left=left,
            right=right,
            value=forest.value[copies],
        )
        if (found := unfolded(grown, most_nodes(len(forest.base)))) is None:
            raise Unreadable(
                "It takes a number for a blank, and its trees are too deep to follow that. With "
                "NaN for a blank and dense rows, it could be read."
            )
        old = copies[found[1]]
        blanks = tuple(each._replace(nodes=each.nodes[old]) for each in trees.blanks)
        trees = replace(trees, forest=found[0], codes=trees.codes[old], blanks=blanks)
    return trees


def _untransformed(
    probe: ColumnProbe, owner: np.ndarray, read: np.ndarray, thresholds: np.ndarray
) -> np.ndarray:
    """Find the greatest number whose input is within each threshold, to the last bit, by asking
    the model's own steps. Floats are searched by their rank, a few bits at a time."""
    keys = owner[read] * len(owner) + read + 1j * thresholds.clip(-1e300, 1e300)
    pairs, back = np.unique(keys, return_inverse=True)
    place, at = np.divmod(pairs.real.astype(np.int64), len(owner))
    turn = np.arange(len(pairs)) - place.searchsorted(place)  # features are searched side by side
    shape = (turn.max() + 1, len(probe.row))
    bits = next(bits for bits in (8, 4, 2, 1) if bits == 1 or 2**bits * np.prod(shape) <= CELLS)
    most = np.array([min(FAR, float(np.finfo(each).max)) for each in probe.columns.floats])[place]

    def number(rank: np.ndarray) -> np.ndarray:
        signed = (rank ^ np.uint64(2**63)).view(np.int64)
        size = np.minimum(abs(signed).view(np.uint64), most.view(np.uint64))
        return np.copysign(size.view(np.float64), signed)

    found, digits = np.zeros(len(pairs), np.uint64), np.arange(1, 2**bits, dtype=np.uint64)
    for shift in map(np.uint64, range(64 - bits, -1, -bits)):
        values = np.tile(probe.row, (len(digits), shape[0], 1))
        values[:, turn, place] = number(found + (digits[:, None] << shift))
        inputs = probe.inputs(values.reshape(-1, shape[1])).reshape(len(digits), shape[0], -1)
        found += (inputs[:, turn, at] <= pairs.imag).sum(0, np.uint64) << shift
    return number(found)[back]


@dataclass(frozen=True, eq=False)
class OnCells:
    layers: list[tuple[np.ndarray, np.ndarray]]
    fills: np.ndarray  # the number that each feature's blank is read as
    offsets: np.ndarray  # for each column, the size of what the model subtracts from it


def layers_of(layers: Layers, probe: ColumnProbe) -> OnCells:
    slopes, fills, offsets = [], np.zeros(len(probe.row)), []
    origin, start = probe.row.copy(), probe.answers[0][0].copy()
    for place, answers in enumerate(probe.answers):
        own = probe.owner == place
        if np.isnan(answers[:, own]).any():
            raise Unreadable("Some of its inputs are blank.")
        if probe.category[place]:
            slopes.append((answers[:-1] - answers[-1]) * own)
            offsets += [0.0] * len(slopes[-1])
            origin[place], start[own] = np.nan, answers[-1, own]
            continue
        (low, high, _), (at_low, at_high, at_blank) = probe.cases(place), answers * own
        slope = (at_high - at_low) / (high - low)
        steps = (at_blank - at_low) @ slope / (slope @ slope or 1)
        if not np.allclose(at_low + steps * slope, at_blank, 1e-6, 1e-6):
            raise Unreadable("It treats a blank unlike any number, as add_indicator does.")
        slopes.append(slope[None])
        offsets.append(abs(low - at_low[slope != 0] / slope[slope != 0]).max(initial=0))
        origin[place], start[own], fills[place] = low, at_low[own], low + steps
    (weight, bias), *later = layers.layers
    first = weight @ np.vstack(slopes).T
    found = [(first, bias + weight @ start - first @ probe.columns.cells(origin[None])[0]), *later]
    if len(found[-1][1]) == 1:
        weight, bias = found.pop()
        found.append((np.vstack([0 * weight, weight]), np.append(0, bias)))
    return OnCells(found, fills, np.array(offsets))
