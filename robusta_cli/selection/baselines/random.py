"""k features by lot."""

import numpy as np

from robusta_cli.problem import Problem
from robusta_cli.progress import Context
from robusta_cli.selection.base import Selection, exact_size, first
from robusta_cli.settings.selection import SelectionSettings


def select(problem: Problem, settings: SelectionSettings, context: Context) -> Selection:
    ranking = np.random.default_rng(settings.seed).permutation(len(problem.names))
    return Selection(first(problem, ranking, exact_size(settings)))
