"""A sum of decision trees on a table's values: its saved form and its scores, with NumPy alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from robusta_cli.errors import DataError

KIND = "trees"
MARGIN = 1e-6  # a lesser lead may be lost where scores become probabilities
_VISITS = 2**14  # rows × trees walked at once, which then stay in the cache


@dataclass(frozen=True, eq=False)
class Forest:
    """The nodes of all trees in flat arrays. A row's scores are `base` plus its leaves' `value`.

    A split sends a blank left if `blank_left`, a level left if its set holds it, and a number left
    if it is at most `threshold`. Every split on a category has a set.
    """

    roots: np.ndarray  # (trees,) each tree's nodes follow its root, children after their parent
    feature: np.ndarray  # (nodes,) negative at a leaf
    threshold: np.ndarray
    level_set: np.ndarray  # a row of `sets`; negative at a leaf, and at a split on a number
    blank_left: np.ndarray
    left: np.ndarray
    right: np.ndarray
    value: np.ndarray  # (nodes, classes), zero but at leaves
    base: np.ndarray  # (classes,)
    sets: np.ndarray  # (sets, levels of the widest category) which levels go left
    # Trees that we trained also have, for each node:
    count: np.ndarray = field(default_factory=lambda: np.zeros(0, int))  # its training rows
    gain: np.ndarray = field(default_factory=lambda: np.zeros(0))  # how far it lowered the loss

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Forest":
        try:
            names = {field.name for field in fields(cls)} & state.keys()
            forest = cls(**{name: np.asarray(state[name]) for name in names})
            if forest.well_formed():
                return forest
        except (IndexError, TypeError, ValueError):
            pass
        raise DataError("The saved trees are damaged.")

    def state(self) -> dict[str, Any]:
        return {"kind": KIND, **vars(self)}

    def well_formed(self) -> bool:
        """Whether every node has one parent before it, so that each walk ends at a leaf."""
        per_node = (self.threshold, self.level_set, self.blank_left, self.left, self.right)
        splits = np.flatnonzero(self.feature >= 0)
        reached = np.concatenate([self.roots, self.left[splits], self.right[splits]])
        return bool(
            all(array.shape == self.feature.shape for array in per_node)
            and self.count.shape == self.gain.shape in ((0,), self.feature.shape)
            and self.value.shape == (len(self.feature), len(self.base))
            and np.array_equal(np.sort(reached), np.arange(len(self.feature)))
            and (np.minimum(self.left, self.right)[splits] > splits).all()
            and (self.level_set < len(self.sets)).all()
            and not np.isnan(self.threshold[splits]).any()
            and np.isfinite(self.value).all()
            and np.isfinite(self.base).all()
        )

    def on(self, features: Sequence[int]) -> "Forest | None":
        """Return the same trees for a table of only these features; None if they read another."""
        splits = self.feature >= 0
        if not np.isin(self.feature[splits], features).all():
            return None
        order = np.argsort(features)
        places = np.searchsorted(features, self.feature, sorter=order)
        return replace(self, feature=np.where(splits, order[places], -1))

    def shifted(self, offsets: np.ndarray) -> "Forest":
        return replace(self, base=self.base + offsets)

    def goes_left(self, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Say for each of the splits `nodes` whether it sends its one of `values` left."""
        blank = np.isnan(values)
        left = values <= self.threshold[nodes]
        levels = np.flatnonzero((self.level_set[nodes] >= 0) & ~blank)
        left[levels] = self.sets[self.level_set[nodes[levels]], values[levels].astype(int)]
        left[blank] = self.blank_left[nodes[blank]]
        return left

    def leaves(self, values: np.ndarray) -> np.ndarray:
        """Return the node (rows, trees) at which each row ends in each tree."""
        nodes = np.tile(self.roots, len(values))
        cells = values.ravel()
        starts = np.repeat(np.arange(len(values)) * values.shape[1], len(self.roots))
        walking = np.flatnonzero(self.feature[nodes] >= 0)
        while len(walking):
            splits = nodes[walking]
            left = self.goes_left(splits, cells[starts[walking] + self.feature[splits]])
            nodes[walking] = np.where(left, self.left[splits], self.right[splits])
            walking = walking[self.feature[nodes[walking]] >= 0]
        return nodes.reshape(len(values), len(self.roots))

    def counted(self, values: np.ndarray) -> "Forest":
        """Return the same trees, with the number of these rows that reach each node."""
        count = np.zeros(len(self.feature), int)
        for leaves in self._leaves_in_blocks(values):
            count += np.bincount(leaves.ravel(), minlength=len(count))
        for node in np.flatnonzero(self.feature >= 0)[::-1]:
            count[node] = count[self.left[node]] + count[self.right[node]]
        return replace(self, count=count)

    def _leaves_in_blocks(self, values: np.ndarray) -> Iterator[np.ndarray]:
        step = max(1, _VISITS // (1 + len(self.roots)))
        for start in range(0, max(1, len(values)), step):
            yield self.leaves(values[start : start + step])

    def scores(self, values: np.ndarray) -> np.ndarray:
        """Return float64 (rows, classes). The greatest decides."""
        blocks = [
            np.column_stack([leaf_values[leaves].sum(1) for leaf_values in self.value.T])
            for leaves in self._leaves_in_blocks(values)
        ]
        return np.vstack(blocks) + self.base

    def tolerance(self, dtype: DTypeLike = np.float64, margin: float = MARGIN) -> np.ndarray:
        """Bound how far each class's score, summed in `dtype` in any order, may be from ours.

        Two classes' bounds add up to the lead that decides between them, at least `margin`.
        """
        sizes = np.maximum.reduceat(abs(self.value), self.roots)
        roundings = (sizes > 0).sum(0) + 4
        roundoff = float(np.finfo(dtype).eps + np.finfo(np.float64).eps) / 2
        return margin / 2 + np.expm1(roundings * roundoff) * (sizes.sum(0) + abs(self.base))


def through_float32(threshold: np.ndarray, strict: bool = False) -> np.ndarray:
    """Return the `t` for which `x <= t` says `float32(x) <= threshold` (`<`, if `strict`)."""
    threshold = np.asarray(threshold, np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        below = threshold.astype(np.float32)
        too_high = below >= threshold if strict else below > threshold
        below = np.where(too_high, np.nextafter(below, np.float32(-np.inf)), below)
        middle = (below.astype(np.float64) + np.nextafter(below, np.float32(np.inf))) / 2
        return np.where(middle.astype(np.float32) == below, middle, np.nextafter(middle, -np.inf))
