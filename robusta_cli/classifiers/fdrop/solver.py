"""Newton's method on FDROP's smoothed primal, stopped by the duality gap of the exact problem.

Weights have one row per class, or a single row for two classes, and the bias in the last column.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg

from robusta_cli.classifiers.fdrop.loss import Curvature, Duel, SmoothedHinge, pack_rows

FIRST_SMOOTHING = 8.0  # wide enough that at zero weights every row gives curvature
SHRINK = 0.4  # of the smoothing, from one stage to the next
SETTLED = 0.005  # a stage ends when Newton promises less than this share of the smoothing's gap
CUSHION = 0.1  # rows this far clear of the rounded hinge sit a stage out
MAX_FACTORISED = 2000  # with more weights, conjugate gradients replace Cholesky
MAX_CG_STEPS = 200
MAX_LINE_STEPS = 30


@dataclass(frozen=True)
class Solution:
    coef: np.ndarray
    intercept: np.ndarray
    n_iter: int
    gap: float  # the objective is at most this fraction of itself above the optimum


def solve(
    X: sparse.csr_array,
    labels: np.ndarray,
    costs: np.ndarray,
    *,
    n_deleted: int,
    deletable: np.ndarray,
    exactly: bool,
    tol: float,
    max_iter: int,
) -> Solution:
    """Minimise ½‖w‖² plus each row's worst-case hinge losses times its class's cost.

    `labels` index `costs`, `deletable` masks the columns of X, and a deleted entry becomes zero.
    """
    n_deleted = min(n_deleted, int(deletable.sum()))
    max_exposed = int(deletable.sum()) + (0 if exactly else n_deleted)
    used = np.flatnonzero(np.bincount(X.indices))  # an empty column's weight is zero
    design = sparse.hstack([X[:, used], sparse.csr_array(np.ones((len(labels), 1)))], format="csr")
    exposed = np.append(deletable[used], False) & (n_deleted > 0)
    codes = np.eye(len(costs)) if len(costs) > 2 else np.array([[0.0], [1.0]])
    duels = [
        Duel(rows, label, rival, codes[label] - codes[rival], cost)
        for label, cost in enumerate(costs)
        for rows in pack_rows(design[labels == label], exposed, n_deleted, max_exposed)
        for rival in range(len(costs))
        if rival != label
    ]
    start = np.zeros((codes.shape[1], design.shape[1]))
    weights, n_iter, gap = _minimise(duels, start, tol, max_iter)
    coef = np.zeros((len(weights), X.shape[1]))
    coef[:, used] = weights[:, :-1]
    return Solution(coef, weights[:, -1], n_iter, gap)


class _Point:
    """The smoothed objective of some duels at `weights`, and what it says of the exact one."""

    def __init__(self, duels: list[Duel], weights: np.ndarray, smoothing: float) -> None:
        self.duels = duels
        self.weights = weights
        self.smoothing = smoothing
        self.hinges = [SmoothedHinge(duel, weights, smoothing) for duel in duels]
        self.exact = _penalty(weights) + sum(hinge.exact for hinge in self.hinges)
        self.smooth = _penalty(weights) + sum(hinge.smooth for hinge in self.hinges)
        self.contrasts = np.array([duel.contrast for duel in duels])
        self.pulls = np.array([hinge.pull for hinge in self.hinges])
        pull = self.contrasts.T @ self.pulls
        self.gradient = -pull
        self.gradient[:, :-1] += weights[:, :-1]
        lagrangian = _penalty(weights) + self.pulls[:, -1].sum() - np.vdot(pull, weights)
        self.smoothing_gap = self.exact - lagrangian  # the part that Newton steps cannot close

    def moved(self, step: np.ndarray) -> "_Point":
        return _Point(self.duels, self.weights + step, self.smoothing)

    def lower_bound(self) -> float:
        """The dual objective. Rows left out have zero dual variables, so it holds for all rows."""
        # A free bias requires each class to push as hard as it is pushed. Scaling the classes'
        # dual variables by a null vector of the net flows makes that so.
        labels = np.array([duel.label for duel in self.duels])
        membership = np.eye(labels.max() + 1)[labels]
        balanced = linalg.null_space((self.contrasts.T * self.pulls[:, -1]) @ membership, 1e-12)
        scales = np.abs(balanced @ balanced.sum(axis=0))
        pulls = self.pulls * (scales / scales.max())[labels, None]
        return float(pulls[:, -1].sum() - _penalty(self.contrasts.T @ pulls))


def _penalty(weights: np.ndarray) -> float:
    return float(np.sum(weights[:, :-1] ** 2) / 2)


def _minimise(
    duels: list[Duel], weights: np.ndarray, tol: float, max_iter: int
) -> tuple[np.ndarray, int, float]:
    """Follow the minimiser as the smoothing shrinks. Returns weights, steps and relative gap."""
    point = _Point(duels, weights, FIRST_SMOOTHING)
    working = [np.ones(len(duel.rows.values), dtype=bool) for duel in duels]
    best = weights
    upper = point.exact
    lower = 0.0
    last_stage = None
    for n_iter in range(1, max_iter + 1):
        step = _newton_step(point)
        decrement = -np.vdot(point.gradient, step)
        previous = point
        point = _line_search(point, step)
        give_up = point is previous or n_iter == max_iter
        lower = max(lower, point.lower_bound())
        solved = point.exact - lower <= tol * point.exact
        too_smooth = point.smoothing_gap > max(decrement / SETTLED, tol / 2 * point.exact)
        if not (solved or too_smooth or give_up):
            continue

        weights = point.weights
        smoothing = point.smoothing
        shortfalls = [duel.rows.shortfalls(duel.contrast @ weights) for duel in duels]
        objective = _penalty(weights) + sum(
            duel.cost * np.maximum(shortfall, 0).sum()
            for duel, shortfall in zip(duels, shortfalls, strict=True)
        )
        if objective < upper:
            best = weights
            upper = objective
        if upper - lower <= tol * upper or give_up:
            break

        near = [shortfall > -smoothing - CUSHION for shortfall in shortfalls]
        if objective - point.exact > point.smoothing_gap:
            # Rows that sat out matter after all: repeat the stage with them.
            working = [old | new for old, new in zip(working, near, strict=True)]
        else:
            working = near
            smoothing = smoothing * SHRINK
            # The minimiser is piecewise linear in the smoothing, so extrapolate.
            if last_stage is not None:
                weights = weights + SHRINK * (weights - last_stage)
            last_stage = point.weights
        restricted = [duel.restrict(rows) for duel, rows in zip(duels, working, strict=True)]
        point = _Point(restricted, weights, smoothing)
    return best, n_iter, (upper - lower) / upper


def _newton_step(point: _Point) -> np.ndarray:
    ridge = np.ones(point.weights.shape)
    # The bias has no curvature of its own while no row is on the margin.
    ridge[:, -1] = 1e-3 * min(duel.cost for duel in point.duels) / point.smoothing
    curvatures = [hinge.curvature() for hinge in point.hinges]
    method = _by_cholesky if ridge.size <= MAX_FACTORISED else _by_conjugate_gradients
    return method(point, ridge, curvatures)


def _by_cholesky(point: _Point, ridge: np.ndarray, curvatures: list[Curvature]) -> np.ndarray:
    # With weights ordered by column and then class, the duels' lower triangles fill the whole's.
    n_vectors, n_columns = ridge.shape
    hessian = np.zeros((ridge.size, ridge.size), order="F")
    for contrast, curvature in zip(point.contrasts, curvatures, strict=True):
        if n_vectors == 1:
            curvature.add_to(hessian)
            continue
        block = np.zeros((n_columns, n_columns), order="F")
        curvature.add_to(block)
        for a, b in product(np.flatnonzero(contrast), repeat=2):
            hessian[a::n_vectors, b::n_vectors] += contrast[a] * contrast[b] * block
    # The factor keeps the matrix definite despite rounding.
    np.fill_diagonal(hessian, (hessian.diagonal() + ridge.ravel("F")) * (1 + 1e-12))
    factor = linalg.cho_factor(hessian, lower=True, overwrite_a=True, check_finite=False)
    step = linalg.cho_solve(factor, -point.gradient.ravel("F"), check_finite=False)
    return step.reshape(ridge.shape, order="F")


def _by_conjugate_gradients(
    point: _Point, ridge: np.ndarray, curvatures: list[Curvature]
) -> np.ndarray:
    shape = ridge.shape
    size = ridge.size

    def multiply(vector: np.ndarray) -> np.ndarray:
        step = vector.reshape(shape)
        moves = point.contrasts @ step
        responses = [curvature @ move for curvature, move in zip(curvatures, moves, strict=True)]
        return (ridge * step + point.contrasts.T @ np.array(responses)).ravel()

    diagonals = [part.diagonal + (part.plus**2).sum(axis=0) for part in curvatures]
    jacobi = sparse.diags_array(1 / (ridge + point.contrasts.T**2 @ np.array(diagonals)).ravel())
    operator = LinearOperator((size, size), multiply, dtype=float)
    step, _ = cg(operator, -point.gradient.ravel(), rtol=0.03, maxiter=MAX_CG_STEPS, M=jacobi)
    return step.reshape(shape)


def _line_search(start: _Point, step: np.ndarray) -> _Point:
    """Take the whole step if it descends all the way, or else stop near the lowest point."""
    first_slope = np.vdot(start.gradient, step)
    best = start
    length = 1.0
    low = 0.0
    low_slope = first_slope
    high = 1.0
    high_slope = 0.0
    for _ in range(MAX_LINE_STEPS):
        trial = start.moved(length * step)
        slope = np.vdot(trial.gradient, step)
        if slope <= 0:
            best = trial
            low = length
            low_slope = slope
        else:
            high = length
            high_slope = slope
        flat = abs(slope) <= abs(first_slope) / 2 and trial.smooth <= start.smooth
        if flat or low == 1:
            return trial
        # A secant step, kept off the ends of the bracket because the slope has sharp bends.
        length = low + (high - low) * np.clip(low_slope / (low_slope - high_slope), 0.2, 0.8)
    return best
