"""Branch and bound on a sum of trees: it finds an evasion, or proves that there is none."""

from robusta_cli.trees.search.rounds import WORK, cheapest_search, forest_searches, search
from robusta_cli.trees.search.scoring import scores

__all__ = ["WORK", "cheapest_search", "forest_searches", "scores", "search"]
