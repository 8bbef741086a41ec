"""Every feature: what a selection has to justify itself against."""

from robusta_cli.problem import Problem
from robusta_cli.progress import Context
from robusta_cli.selection.base import Selection
from robusta_cli.settings.selection import SelectionSettings


def select(problem: Problem, settings: SelectionSettings, context: Context) -> Selection:
    return Selection(list(range(len(problem.names))))
