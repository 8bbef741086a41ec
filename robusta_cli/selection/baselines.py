"""The simple baselines: all features, a random subset, mutual information and the LASSO."""

import numpy as np

from robusta_cli.problem import Problem
from robusta_cli.progress import Context, State
from robusta_cli.selection.base import Selection, exact_size, first, training_arrays
from robusta_cli.selection.rankings import best_first, lasso_order, mutual_information
from robusta_cli.settings.selection import SelectionSettings


def select_all(problem: Problem, settings: SelectionSettings, context: Context) -> Selection:
    return Selection(list(range(len(problem.names))))


def select_random(problem: Problem, settings: SelectionSettings, context: Context) -> Selection:
    ranking = np.random.default_rng(settings.seed).permutation(len(problem.names))
    return Selection(first(problem, ranking, exact_size(settings)))


MUTUAL_INFO_ROWS = 20000


def select_mutual_info(
    problem: Problem, settings: SelectionSettings, context: Context
) -> Selection:
    k = exact_size(settings)

    def score() -> State:
        x, labels = training_arrays(problem, MUTUAL_INFO_ROWS)
        return {"scores": problem.by_feature(mutual_information(x, labels, settings.seed))}

    scores = context.remember("mutual_info", {"seed": settings.seed}, score)["scores"]
    return Selection(first(problem, best_first(scores), k))


LASSO_ROWS = 60000
RANKED_AT_LEAST = 100  # so that one path serves all the usual sizes


def lasso_ranking(
    problem: Problem, target: str, count: int, among: np.ndarray | slice = slice(None)
) -> State:
    """Rank the features of the columns `among`, the first `count` of them by the path."""
    rows = problem.part("fit", LASSO_ROWS)
    owners = problem.feature_of_column[among]
    x = rows.columns.cpu().numpy()[:, among]
    labels = rows.labels.cpu().numpy()
    as_number = target == "number" or problem.n_classes == 2
    targets = labels[:, None] if as_number else np.eye(problem.n_classes)[labels]
    weights = problem.row_weights(rows.labels, rows.weights).double().cpu().numpy()
    count = min(x.shape[1], count + x.shape[1] - len(np.unique(owners)))
    return {"ranking": owners[lasso_order(x, targets, weights, count)]}


def select_lasso(problem: Problem, settings: SelectionSettings, context: Context) -> Selection:
    k = exact_size(settings)
    target = settings.lasso.target
    count = max(k, RANKED_AT_LEAST)
    config = {"target": target, "count": count}
    path = context.remember("lasso", config, lambda: lasso_ranking(problem, target, count))
    return Selection(first(problem, path["ranking"], k))
