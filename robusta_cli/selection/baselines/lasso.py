"""LASSO: the first k features to enter the path."""

import numpy as np

from robusta_cli.problem import Problem
from robusta_cli.progress import Context, State
from robusta_cli.selection.base import Selection, exact_size, first
from robusta_cli.selection.rankings import lasso_order
from robusta_cli.settings.selection import SelectionSettings

MOST_ROWS = 60000
RANKED_AT_LEAST = 100  # so that one path serves all the usual sizes


def ranking(
    problem: Problem, target: str, count: int, among: np.ndarray | slice = slice(None)
) -> State:
    """Rank the features of the columns `among`, the first `count` of them by the path."""
    rows, owners = problem.part("fit", MOST_ROWS), problem.feature_of_column[among]
    x, labels = rows.columns.cpu().numpy()[:, among], rows.labels.cpu().numpy()
    as_number = target == "number" or problem.n_classes == 2
    targets = labels[:, None] if as_number else np.eye(problem.n_classes)[labels]
    weights = problem.row_weights(rows.labels, rows.weights).double().cpu().numpy()
    count = min(x.shape[1], count + x.shape[1] - len(np.unique(owners)))
    return {"ranking": owners[lasso_order(x, targets, weights, count)]}


def select(problem: Problem, settings: SelectionSettings, context: Context) -> Selection:
    k, target = exact_size(settings), settings.lasso.target
    count = max(k, RANKED_AT_LEAST)
    config = {"target": target, "count": count}
    found = context.remember("lasso", config, lambda: ranking(problem, target, count))
    return Selection(first(problem, found["ranking"], k))
