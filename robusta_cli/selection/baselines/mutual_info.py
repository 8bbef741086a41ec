"""The k features that share the most information with the label."""

from robusta_cli.problem import Problem
from robusta_cli.progress import Context, State
from robusta_cli.selection.base import Selection, exact_size, first, training_arrays
from robusta_cli.selection.rankings import best_first, mutual_information
from robusta_cli.settings.selection import SelectionSettings

MOST_ROWS = 20000


def select(problem: Problem, settings: SelectionSettings, context: Context) -> Selection:
    k = exact_size(settings)

    def score() -> State:
        x, labels = training_arrays(problem, MOST_ROWS)
        return {"scores": problem.by_feature(mutual_information(x, labels, settings.seed))}

    scores = context.remember("mutual_info", {"seed": settings.seed}, score)["scores"]
    return Selection(first(problem, best_first(scores), k))
