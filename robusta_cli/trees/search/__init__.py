"""Branch and bound on a sum of trees: it finds an evasion, or proves that there is none.

`rounds` runs it on a region that `packing` has made arrays of, and a forest that `sides` has. The
rest is compiled: `depth_first` splits `nodes`, `rules` narrows them, and `bound` prunes them.
"""

from robusta_cli.trees.search.rounds import WORK, cheapest_search, forest_searches, search
from robusta_cli.trees.search.scoring import scores

__all__ = ["WORK", "cheapest_search", "forest_searches", "scores", "search"]
