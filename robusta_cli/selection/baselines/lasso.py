"""LASSO: the first k features to enter the path."""

import warnings

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lars_path, lasso_path

from robusta_cli.problem import Problem
from robusta_cli.progress import Context, State
from robusta_cli.selection.base import Selection, best_first, exact_size, first
from robusta_cli.settings.selection import SelectionSettings
from robusta_cli.threads import threads_for

MOST_ROWS = 60000
RANKED_AT_LEAST = 100  # so that one path serves all the usual sizes
PENALTY_STEP = 0.96
LEAST_PENALTY = 1e-4


def entry_order(x: np.ndarray, y: np.ndarray, count: int) -> list[int]:
    """Return the columns in the order in which they first enter the exact LASSO path."""
    # A column can leave the path and return, so allow more steps than columns.
    path = lars_path(x, y, method="lasso", max_iter=3 * count)[2] != 0
    entered = np.flatnonzero(path.any(1))
    return entered[np.argsort(path[entered].argmax(1), kind="stable")].tolist()


def joint_entry_order(x: np.ndarray, targets: np.ndarray, count: int) -> list[int]:
    """The same for the multi-task LASSO, on a fine grid; within a step, larger weights first."""
    x, targets = np.asfortranarray(x), np.asfortranarray(targets)
    greatest = np.linalg.norm(x.T @ targets, axis=1).max() / len(x)
    order: dict[int, None] = {}
    penalty, weights = greatest, None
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
    roots, basis = np.sqrt(values[real])[:, None], vectors[:, real].T
    return roots * basis, basis @ (x.T @ targets) / roots


def ranking(
    problem: Problem, target: str, count: int, among: np.ndarray | slice = slice(None)
) -> State:
    """Rank the features of the columns `among`, the first `count` of them by the path."""
    rows, owners = problem.part("fit", MOST_ROWS), problem.feature_of_column[among]
    x, labels = rows.columns.cpu().numpy()[:, among], rows.labels.cpu().numpy()
    as_number = target == "number" or problem.n_classes == 2
    targets = labels[:, None] if as_number else np.eye(problem.n_classes)[labels]
    weights = problem.row_weights(rows.labels, rows.weights).double().cpu().numpy()
    weights = weights / weights.mean()
    x, targets = (
        (values - weights @ values / len(weights)) * np.sqrt(weights)[:, None]
        for values in (x, targets)
    )
    with threads_for(x.size * min(x.shape)):
        x, targets = _compressed(x, targets)
    count = min(x.shape[1], count + x.shape[1] - len(np.unique(owners)))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        order = (
            entry_order(x, targets[:, 0], count)
            if as_number
            else joint_entry_order(x, targets, count)
        )
    # Columns that never enter follow, by their covariance with the target.
    rest = best_first(np.linalg.norm(x.T @ targets, axis=1))
    return {"ranking": owners[[*order, *rest]]}


def select(problem: Problem, settings: SelectionSettings, context: Context) -> Selection:
    k, target = exact_size(settings), settings.lasso.target
    count = max(k, RANKED_AT_LEAST)
    config = {"target": target, "count": count}
    found = context.remember("lasso", config, lambda: ranking(problem, target, count))
    return Selection(first(problem, found["ranking"], k))
