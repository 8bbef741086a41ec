"""Ranking the columns of an array, by mutual information or by the LASSO. No torch."""

import warnings

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import digamma
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lars_path, lasso_path

from robusta_cli.threads import threads_for

NEIGHBOURS = 3
PENALTY_STEP = 0.96
LEAST_PENALTY = 1e-4


def best_first(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores, kind="stable")


def mutual_information(x: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Ross's nearest-neighbour estimate, in nats, as scikit-learn's `mutual_info_classif`.

    In one dimension neighbours are found by sorting, which is much faster than its trees.
    """
    counts = np.bincount(labels)
    has_neighbour = counts[labels] > 1
    x = x[has_neighbour]
    labels = labels[has_neighbour]
    information = np.zeros(x.shape[1])
    if not len(labels):
        return information
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    neighbours = np.minimum(NEIGHBOURS, counts[labels] - 1)
    base = digamma(len(labels)) + (digamma(neighbours) - digamma(counts[labels])).mean()
    psi = digamma(np.maximum(np.arange(len(labels) + 1), 1))
    rng = np.random.default_rng(seed)
    for j in np.flatnonzero(np.ptp(x, axis=0) > 0):
        values = x[:, j].astype(np.float64)
        values = (values - values.mean()) / values.std() + 1e-10 * rng.standard_normal(len(x))
        by_class = [np.sort(values[rows]) for rows in members]
        centers = np.concatenate(by_class)
        radii = np.concatenate([_neighbour_distance(v) for v in by_class]) * (1 - 1e-9)
        values.sort()
        inside = values.searchsorted(centers + radii)
        inside -= values.searchsorted(centers - radii, "right")
        information[j] = max(0, base - psi[inside.clip(0)].mean())
    return information


def _neighbour_distance(ordered: np.ndarray) -> np.ndarray:
    """The k-th neighbour closes the narrowest window of k + 1 points around each point."""
    k = min(NEIGHBOURS, len(ordered) - 1)
    padded = np.pad(ordered, k, constant_values=(-np.inf, np.inf))
    windows = sliding_window_view(padded, len(ordered))  # row i is shifted by i - k
    return np.maximum(ordered - windows[: k + 1], windows[k:] - ordered).min(axis=0)


def lasso_order(x: np.ndarray, targets: np.ndarray, weights: np.ndarray, count: int) -> list[int]:
    """Return the first `count` columns to enter the LASSO path for `targets` (n, outputs), and
    then all columns by their covariance with the targets."""
    weights = weights / weights.mean()

    def centred(values: np.ndarray) -> np.ndarray:
        return (values - weights @ values / len(weights)) * np.sqrt(weights)[:, None]

    x = centred(x)
    with threads_for(x.size * min(x.shape)):
        x, targets = _compressed(x, centred(targets))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        if targets.shape[1] == 1:
            order = entry_order(x, targets[:, 0], count)
        else:
            order = joint_entry_order(x, targets, count)
    return [*order, *best_first(np.linalg.norm(x.T @ targets, axis=1))]


def entry_order(x: np.ndarray, y: np.ndarray, count: int) -> list[int]:
    """Return the columns in the order in which they first enter the exact LASSO path."""
    # A column can leave the path and return, so allow more steps than columns.
    path = lars_path(x, y, method="lasso", max_iter=3 * count)[2] != 0
    entered = np.flatnonzero(path.any(1))
    return entered[np.argsort(path[entered].argmax(1), kind="stable")].tolist()


def joint_entry_order(x: np.ndarray, targets: np.ndarray, count: int) -> list[int]:
    """The same for the multi-task LASSO, on a fine grid; within a step, larger weights first."""
    x = np.asfortranarray(x)
    targets = np.asfortranarray(targets)
    greatest = np.linalg.norm(x.T @ targets, axis=1).max() / len(x)
    order: dict[int, None] = {}
    penalty = greatest
    weights = None
    while len(order) < count and penalty > LEAST_PENALTY * greatest:
        penalty *= PENALTY_STEP
        weights = lasso_path(x, targets, alphas=[penalty], coef_init=weights)[1][..., 0]
        sizes = np.linalg.norm(weights, axis=0)
        order |= dict.fromkeys(best_first(sizes)[: np.count_nonzero(sizes)].tolist())
    return list(order)


def _compressed(x: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a regression with the same path and no more rows than columns."""
    if len(x) <= x.shape[1]:
        return x, targets
    values, vectors = np.linalg.eigh(x.T @ x)
    real = values > 1e-12 * values.max()
    if not real.any():
        return x, targets
    roots = np.sqrt(values[real])[:, None]
    basis = vectors[:, real].T
    return roots * basis, basis @ (x.T @ targets) / roots
