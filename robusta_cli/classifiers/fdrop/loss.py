"""FDROP's loss: the hinge after the worst deletions, exact and smoothed.

The loss is a sum over duels, in each of which rows of one class must outscore one rival class.
It has two kinds of kink: where a row sits on the margin, and where features tie for deletion.
Rounding both makes it differentiable, and its gradient then gives a feasible dual point.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.linalg.blas import dsyrk

SHORT_ROW = 64  # rows this short are not worth grouping by length
TIE_SMOOTHING = 0.7  # relative to the hinge's; far from 1 either way, Newton needs more steps


@dataclass(frozen=True)
class Rows:
    """The non-zero entries of some rows, padded with zeros to one width.

    Exactly `n_deleted` of the first `n_exposed` entries of a row get deleted. An adversary who
    may delete fewer spends the rest of the budget on the padding.
    """

    values: np.ndarray
    columns: np.ndarray
    n_exposed: int
    n_deleted: int

    def __getitem__(self, chosen: np.ndarray) -> "Rows":
        return replace(self, values=self.values[chosen], columns=self.columns[chosen])

    def contributions(self, weights: np.ndarray) -> np.ndarray:
        return weights.take(self.columns) * self.values

    def shortfalls(self, weights: np.ndarray) -> np.ndarray:
        """How far each row falls short of a margin of 1 after the worst deletions."""
        contributions = self.contributions(weights)
        if self.n_deleted:
            first_deleted = self.n_exposed - self.n_deleted
            contributions[:, : self.n_exposed].partition(first_deleted, axis=1)
            contributions[:, first_deleted : self.n_exposed] = 0
        return 1 - contributions.sum(axis=1)


def pack_rows(
    X: sparse.csr_array, exposed: np.ndarray, n_deleted: int, max_exposed: int
) -> Iterator[Rows]:
    """Pad the rows of X, in groups of similar length so that one long row costs little.

    `exposed` marks the columns that can be deleted. Padding counts as deletable zeros, up to
    `max_exposed` entries in all.
    """
    lengths = np.maximum(np.diff(X.indptr), SHORT_ROW)
    groups = np.log2(lengths.max() / lengths) // 2
    for group in np.unique(groups):
        members = X[groups == group]
        front = members[:, exposed]
        back = members[:, ~exposed]
        n_exposed = min(_longest_row(front) + n_deleted, max_exposed)
        values = np.zeros((members.shape[0], n_exposed + _longest_row(back)))
        columns = np.zeros(values.shape, dtype=np.intp)
        for part, mask, start in (front, exposed, 0), (back, ~exposed, n_exposed):
            filled = np.arange(values.shape[1] - start) < np.diff(part.indptr)[:, None]
            values[:, start:][filled] = part.data
            columns[:, start:][filled] = np.flatnonzero(mask)[part.indices]
        yield Rows(values, columns, n_exposed, n_deleted)


def _longest_row(X: sparse.csr_array) -> int:
    return int(np.diff(X.indptr).max())


@dataclass(frozen=True)
class Duel:
    """Rows of class `label` against class `rival`. Their margin uses `contrast @ weights`."""

    rows: Rows
    label: int
    rival: int
    contrast: np.ndarray
    cost: float

    def restrict(self, chosen: np.ndarray) -> "Duel":
        return self if chosen.all() else replace(self, rows=self.rows[chosen])


@dataclass(frozen=True)
class Curvature:
    """The Hessian `diag(diagonal) + plus.T @ plus - minus.T @ minus` of one duel."""

    diagonal: np.ndarray
    plus: sparse.csr_array
    minus: sparse.csr_array

    def __matmul__(self, vector: np.ndarray) -> np.ndarray:
        low_rank = (self.plus @ vector) @ self.plus - (self.minus @ vector) @ self.minus
        return self.diagonal * vector + low_rank

    def add_to(self, triangle: np.ndarray) -> None:
        """Add the lower triangle to a Fortran-ordered matrix. In place, as copies dominate."""
        triangle[np.diag_indices_from(triangle)] += self.diagonal
        for sign, factor in (1, self.plus), (-1, self.minus):
            if factor.nnz:
                dsyrk(sign, factor.toarray().T, beta=1, c=triangle, lower=True, overwrite_c=True)


class SmoothedHinge:
    """One duel's loss at `weights`, with the hinge rounded over a width of `smoothing`.

    Attributes:
        exact: The loss without smoothing.
        smooth: The smoothed loss, which is never smaller.
        pull: Minus its gradient. The last entry, the bias's, is the sum of the dual variables.
    """

    def __init__(self, duel: Duel, weights: np.ndarray, smoothing: float) -> None:
        self.duel = duel
        self.smoothing = smoothing
        rows = duel.rows
        # Dividing by the budget bounds what ties add to a shortfall, however many there are.
        self.tie_width = TIE_SMOOTHING * smoothing / max(rows.n_deleted, 1)
        contributions = rows.contributions(duel.contrast @ weights)
        exposed = contributions[:, : rows.n_exposed]
        self.shares, worst, damage = soft_top_k(exposed, rows.n_deleted, self.tie_width)
        clean_shortfalls = 1 - contributions.sum(axis=1)
        self.exact = duel.cost * np.maximum(clean_shortfalls + worst, 0).sum()

        shortfalls = clean_shortfalls + damage
        self.slopes = np.clip(shortfalls / smoothing + 0.5, 0, 1)
        self.smooth = duel.cost * self.slopes @ (shortfalls + smoothing / 2 * (1 - self.slopes))
        active = self.slopes > 0
        kept = self._kept(active)
        kept *= duel.cost * self.slopes[active, None]
        self.pull = np.bincount(rows.columns[active].ravel(), kept.ravel(), weights.shape[1])

    def _kept(self, chosen: np.ndarray) -> np.ndarray:
        """What the adversary leaves of the chosen rows."""
        values = self.duel.rows.values[chosen]
        values[:, : self.duel.rows.n_exposed] *= 1 - self.shares[chosen]
        return values

    def curvature(self) -> Curvature:
        rows = self.duel.rows
        cost = self.duel.cost
        n_columns = len(self.pull)
        on_margin = (self.slopes > 0) & (self.slopes < 1)
        margin_rows = self._kept(on_margin) * np.sqrt(cost / self.smoothing)
        plus = _unpack(margin_rows, rows.columns[on_margin], n_columns)

        # Tied features trade shares that sum to a constant: the Hessian centres them.
        tied = (self.shares > 0) & (self.shares < 1)
        n_tied = tied.sum(axis=1)
        torn = (self.slopes > 0) & (n_tied > 1)
        scale = np.sqrt(cost * self.slopes[torn, None] / self.tie_width)
        values = rows.values[torn, : rows.n_exposed] * tied[torn] * scale
        columns = rows.columns[torn, : rows.n_exposed]
        diagonal = np.bincount(columns.ravel(), (values**2).ravel(), n_columns)
        minus = _unpack(values / np.sqrt(n_tied[torn, None]), columns, n_columns)
        return Curvature(diagonal, plus, minus)


def _unpack(values: np.ndarray, columns: np.ndarray, n_columns: int) -> sparse.csr_array:
    stored = values != 0
    starts = np.r_[0, stored.sum(axis=1).cumsum()]
    return sparse.csr_array((values[stored], columns[stored], starts), (len(values), n_columns))


def soft_top_k(
    scores: np.ndarray, k: int, width: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Pick each row's k largest scores, sharing the pick among those within `width` of a tie.

    The shares `s` lie in [0, 1], sum to k, and maximise `s @ scores + width / 2 * s @ (1 - s)`.
    Returns them, the exact sum of the k largest scores, and that maximum.
    """
    if k == 0 or len(scores) == 0:
        return np.zeros_like(scores), np.zeros(len(scores)), np.zeros(len(scores))
    ranked = np.sort(scores, axis=1)[:, ::-1]
    kth = ranked[:, k - 1 : k]
    n_contenders = int((ranked >= kth - width).any(axis=0).sum())
    ranked = np.ascontiguousarray(ranked[:, :n_contenders])
    totals = np.zeros((len(ranked), n_contenders + 1))
    ranked.cumsum(axis=1, out=totals[:, 1:])

    # Project on a simplex, pin the shares that pass 1, and repeat. Pinned shares stay pinned.
    n_pinned = (ranked[:, : k - 1] > kth + width).sum(axis=1, keepdims=True)
    threshold = np.empty((len(ranked), 1))
    pending = np.arange(len(ranked))
    while len(pending):
        pinned = n_pinned[pending]
        spent = totals[pending[:, None], pinned] + width * (k - pinned)
        candidates = (totals[pending, k:] - spent) / (np.arange(k, n_contenders + 1) - pinned)
        threshold[pending] = level = candidates.max(axis=1, keepdims=True)
        n_pinned[pending] = (ranked[pending, : k - 1] > level + width).sum(axis=1, keepdims=True)
        pending = pending[(n_pinned[pending] > pinned).ravel()]

    top = np.clip((ranked - threshold) / width, 0, 1)
    smooth = np.vecdot(top, ranked + width / 2 * (1 - top))
    shares = scores - threshold
    shares /= width
    return shares.clip(0, 1, out=shares), totals[:, k], smooth
