"""Branch and bound on a sum of trees: it finds an evasion, or proves that there is none.

It takes arrays, and needs no torch. `threats.region.search` runs it on a `Region`.
"""

from robusta_cli.trees.search.limits import Limits
from robusta_cli.trees.search.rounds import WORK, Outcome, search
from robusta_cli.trees.search.scoring import scores

__all__ = ["WORK", "Limits", "Outcome", "scores", "search"]
