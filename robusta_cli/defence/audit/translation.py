"""Another library's trees or linear model, as one of our classifiers of cells."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from robusta_cli.classifiers.forest import ForestClassifier
from robusta_cli.classifiers.network import Network
from robusta_cli.defence.audit.columns import Columns
from robusta_cli.defence.audit.readers.model import Trees
from robusta_cli.runtime.forest import Forest

FAR = 1e30
OfValues = Callable[[np.ndarray], np.ndarray]  # takes what `Columns.values` gives


@dataclass(frozen=True)
class Opaque:
    """A model of which only the scores are known."""

    scores: Callable[[np.ndarray], np.ndarray]
    differentiable = False

    def __call__(self, x: Tensor) -> Tensor:
        return torch.from_numpy(self.scores(x.numpy()))


@dataclass(frozen=True, kw_only=True)
class ForeignForest(ForestClassifier):
    """Attacks and proofs read the trees, but every score comes from the model itself."""

    original: Opaque

    def __call__(self, x: Tensor) -> Tensor:
        return self.original(x)


@dataclass(frozen=True)
class ColumnProbe:
    """Varies one feature at a time around a row that the model is known to take."""

    columns: Columns
    row: np.ndarray
    blankable: np.ndarray

    def cases(self, place: int) -> np.ndarray:
        """Each level, or a low and a high number; then a blank, or the first again."""
        feature = self.columns.features[place]
        cases = (
            [*range(feature.width)]
            if feature.levels
            else [feature.minimum - 1, feature.maximum + 1]
        )
        return np.array([*cases, np.nan if self.blankable[place] else cases[0]], float)

    def answers(self, read: OfValues) -> list[np.ndarray]:
        found = []
        for place in range(len(self.row)):
            values = np.tile(self.row, (len(cases := self.cases(place)), 1))
            values[:, place] = cases
            found.append(values)
        return np.split(read(np.vstack(found)), np.cumsum([len(each) for each in found])[:-1])


def forest_of(trees: Trees, inputs: OfValues, probe: ColumnProbe) -> Forest | None:
    """Return None if a split treats a column of numbers as a category."""
    forest, columns, answers = trees.forest, probe.columns, probe.answers(inputs)
    varies = [
        ((each != each[0]) & ~(np.isnan(each) & np.isnan(each[0]))).any(0) for each in answers
    ]
    owner, width = np.argmax(varies, 0), int(columns.starts[-1])
    splits = np.flatnonzero(forest.column >= 0)
    category = np.array([len(levels) > 0 for levels in columns.levels])[
        owner[forest.column[splits]]
    ]
    numbers = splits[~category]
    if trees.codes.keys() & set(numbers.tolist()):
        return None
    column, threshold, blank_left = (
        each.copy() for each in (forest.column, forest.threshold, forest.blank_left)
    )

    read = forest.column[numbers]
    column[numbers] = columns.starts[owner[read]]
    blank = np.array([answers[place][-1, at] for at, place in enumerate(owner)])[read]
    blank_left[numbers] = np.where(
        np.isnan(blank), blank_left[numbers], blank <= threshold[numbers]
    )
    if trees.transformed and len(numbers):
        threshold[numbers] = _untransformed(inputs, probe.row, owner, read, threshold[numbers])

    # The levels that go where a blank does not are a set, and the blank's side becomes the left.
    sets: dict[tuple[int, ...], int] = {}
    exchanged = np.zeros(len(column), bool)
    for node in splits[category].tolist():
        place = owner[forest.column[node]]
        seen = answers[place][:, forest.column[node]]
        left = (
            np.isin(seen, list(trees.codes[node]))
            if node in trees.codes
            else seen <= threshold[node]
        )
        left = np.where(np.isnan(seen), blank_left[node], left)
        others = tuple((columns.starts[place] + np.flatnonzero(left != left[-1])).tolist())
        column[node] = (
            width + sets.setdefault(others, len(sets)) if others else columns.starts[place]
        )
        threshold[node], exchanged[node] = 0.5 if others else np.inf, not left[-1]
    members = np.zeros((len(sets), width), bool)
    for index, others in enumerate(sets):
        members[index, others] = True
    left, right = np.where(exchanged, [forest.right, forest.left], [forest.left, forest.right])
    return replace(
        forest,
        column=column,
        threshold=threshold,
        blank_left=blank_left,
        left=left,
        right=right,
        sets=members,
    )


def _untransformed(
    inputs: OfValues, row: np.ndarray, owner: np.ndarray, read: np.ndarray, thresholds: np.ndarray
) -> np.ndarray:
    """Find the greatest number whose input is within each threshold, to the last bit, by bisection
    through the model's own steps."""
    tests, back = np.unique(
        np.column_stack([owner[read], read, thresholds]), axis=0, return_inverse=True
    )
    place, at = tests[:, :2].astype(np.int64).T
    turn = np.arange(len(tests)) - place.searchsorted(place)  # features are bisected side by side

    def number(rank: np.ndarray) -> np.ndarray:
        return np.copysign(abs(rank).view(np.float64), rank)

    high = np.full(len(tests), FAR).view(np.int64)
    low = -high
    for _ in range(64):
        middle, values = (
            (low >> 1) + (high >> 1) + (low & high & 1),
            np.tile(row, (turn.max() + 1, 1)),
        )
        values[turn, place] = number(middle)
        within = inputs(values)[turn, at] <= tests[:, 2]
        low, high = np.where(within, middle, low), np.where(within, high, middle)
    return number(low)[back]


def linear_of(margins: OfValues, probe: ColumnProbe) -> tuple[Network, np.ndarray] | None:
    """Return the model, and the number that it reads each blank number as; None if there is no
    such number."""
    weights, fills = [], np.zeros(len(probe.row))
    for place, answers in enumerate(probe.answers(margins)):
        if probe.columns.levels[place]:
            weights.append(answers[:-1] - answers[-1])
            continue
        (low, high, _), (at_low, at_high, at_blank) = probe.cases(place), answers
        slope = (at_high - at_low) / (high - low)
        weights.append(slope[None])
        steps = (at_blank - at_low) @ slope / (slope @ slope or 1)
        fills[place] = low + steps
        if not np.allclose(at_low + steps * slope, at_blank, atol=1e-7):
            return None
    weight = np.vstack(weights)
    filled = np.where(
        np.isnan(probe.row) & ~np.array(list(map(bool, probe.columns.levels))), fills, probe.row
    )
    bias = (margins(probe.row[None]) - probe.columns.cells(filled[None]) @ weight)[0]
    return Network(((torch.from_numpy(weight.T.copy()), torch.from_numpy(bias)),)), fills
