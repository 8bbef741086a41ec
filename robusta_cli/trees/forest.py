"""A sum of decision trees: its saved form and its scores, with NumPy alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from robusta_cli.errors import DataError

KIND = "forest"
MARGIN = 1e-6  # a lesser lead may be lost where scores become probabilities
_VISITS = 2**17  # rows × trees walked at once, which then stay in the cache


@dataclass(frozen=True, eq=False)
class Forest:
    """The nodes of all trees in flat arrays. A row's scores are `base` plus its leaves' `value`.

    A node sends a row left if `x[column] <= threshold`, and a NaN left if `blank_left`.
    A split on a set of levels has `column = width + i`, and tests the sum of the one-hot columns
    that `sets[i]` marks.
    """

    roots: np.ndarray  # (trees,) each tree's nodes follow its root, children after their parent
    column: np.ndarray  # (nodes,) negative at a leaf
    threshold: np.ndarray
    blank_left: np.ndarray
    left: np.ndarray
    right: np.ndarray
    value: np.ndarray  # (nodes, classes), read at leaves only
    base: np.ndarray  # (classes,)
    sets: np.ndarray  # (sets, width) bool

    @classmethod
    def join(cls, trees: Sequence["Tree"], base: np.ndarray, sets: np.ndarray) -> "Forest":
        sizes = np.array([len(tree.column) for tree in trees], dtype=np.int64)
        roots = sizes.cumsum() - sizes

        def joined(name: str, dtype: type, *shape: int) -> np.ndarray:
            parts = [np.empty((0, *shape)), *(getattr(tree, name) for tree in trees)]
            return np.concatenate(parts).astype(dtype)

        return cls(
            roots=roots,
            column=joined("column", np.int64),
            threshold=joined("threshold", np.float64),
            blank_left=joined("blank_left", bool),
            left=joined("left", np.int64) + roots.repeat(sizes),
            right=joined("right", np.int64) + roots.repeat(sizes),
            value=joined("value", np.float64, len(base)),
            base=np.asarray(base, np.float64),
            sets=sets,
        )

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Forest":
        try:
            forest = cls(**{field.name: np.asarray(state[field.name]) for field in fields(cls)})
            if forest.well_formed():
                return forest
        except (KeyError, IndexError, TypeError, ValueError):
            pass
        raise DataError("The saved trees are damaged.")

    def state(self) -> dict[str, Any]:
        return {"kind": KIND} | {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def width(self) -> int:
        return self.sets.shape[1]

    def well_formed(self) -> bool:
        """Whether every node has one parent before it, so that each walk ends at a leaf."""
        per_node = (self.threshold, self.blank_left, self.left, self.right)
        splits = np.flatnonzero(self.column >= 0)
        reached = np.concatenate([self.roots, self.left[splits], self.right[splits]])
        return bool(
            all(each.shape == self.column.shape for each in per_node)
            and self.value.shape == (len(self.column), len(self.base))
            and np.array_equal(np.sort(reached), np.arange(len(self.column)))
            and (np.minimum(self.left, self.right)[splits] > splits).all()
            and (self.column < self.width + len(self.sets)).all()
            and not np.isnan(self.threshold[splits]).any()
            and np.isfinite(self.value).all()
            and np.isfinite(self.base).all()
        )

    def on(self, columns: Sequence[int]) -> "Forest | None":
        """Return the same trees for only these columns, or None if they read another."""
        places = np.full(self.width + len(self.sets), -1)
        places[columns] = range(len(columns))
        column = np.where(self.column < 0, self.column, places[self.column])
        if (column[self.column >= 0] < 0).any():
            return None
        return replace(self, column=column, sets=self.sets[:0, columns])

    def scores(self, x: np.ndarray) -> np.ndarray:
        """Return float64 (rows, classes). The decision is the argmax."""
        scores = np.empty((len(x), len(self.base)))
        step = max(1, _VISITS // (1 + len(self.roots) + len(self.sets)))
        for start in range(0, len(x), step):
            leaves = self._leaves(self.tested(x[start : start + step]))
            for index, values in enumerate(self.value.T):
                scores[start : start + step, index] = values[leaves].sum(1)
        return scores + self.base

    def tolerance(self, dtype: DTypeLike = np.float64, margin: float = MARGIN) -> np.ndarray:
        """Bound how far each class's score, summed in `dtype` in any order, may be from ours.

        Two classes' bounds add up to the lead that decides between them, at least `margin`.
        """
        sizes = np.maximum.reduceat(abs(self.value) * (self.column < 0)[:, None], self.roots)
        roundings = (sizes > 0).sum(0) + 4
        unit = (np.finfo(dtype).eps + np.finfo(np.float64).eps) / 2
        return margin / 2 + np.expm1(roundings * float(unit)) * (sizes.sum(0) + abs(self.base))

    def tested(self, x: np.ndarray) -> np.ndarray:
        """Return what the splits read, in float64: the columns, and then the sums of the sets."""
        x = np.asarray(x[:, : self.width], np.float64, order="C")
        return np.hstack([x, (x == 1).astype(np.float32) @ self.sets.T]) if len(self.sets) else x

    def _leaves(self, x: np.ndarray) -> np.ndarray:
        nodes = np.tile(self.roots, len(x))
        starts = np.repeat(np.arange(len(x)) * x.shape[1], len(self.roots))
        cells, walking = x.ravel(), np.flatnonzero(self.column[nodes] >= 0)
        while len(walking):
            at = nodes[walking]
            seen = cells[starts[walking] + self.column[at]]
            left = (seen <= self.threshold[at]) | (np.isnan(seen) & self.blank_left[at])
            nodes[walking] = at = np.where(left, self.left[at], self.right[at])
            walking = walking[self.column[at] >= 0]
        return nodes.reshape(len(x), len(self.roots))


@dataclass(frozen=True, eq=False)
class Tree:
    """One tree, with the arrays of a `Forest` and nodes numbered from its own root."""

    column: np.ndarray
    threshold: np.ndarray
    blank_left: np.ndarray
    left: np.ndarray
    right: np.ndarray
    value: np.ndarray


def scores(state: Mapping[str, Any], x: np.ndarray) -> np.ndarray:
    return Forest.from_state(state).scores(x)


def through_float32(threshold: np.ndarray, strict: bool = False) -> np.ndarray:
    """Return the `t` for which `x <= t` says `float32(x) <= threshold` (`<`, if `strict`)."""
    threshold = np.asarray(threshold, np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        below = threshold.astype(np.float32)
        too_high = below >= threshold if strict else below > threshold
        below = np.where(too_high, np.nextafter(below, np.float32(-np.inf)), below)
        middle = (below.astype(np.float64) + np.nextafter(below, np.float32(np.inf))) / 2
        return np.where(middle.astype(np.float32) == below, middle, np.nextafter(middle, -np.inf))
