"""Where to split a node. A tree's *gap* is its best leaf less the leaf of the node's point."""

import numpy as np

from robusta_cli.trees.search.compiling import compiled
from robusta_cli.trees.search.nodes import ABOVE, BELOW, BY_DELETION, BY_LEVELS, Node
from robusta_cli.trees.search.packing import DELETABLE, Rules
from robusta_cli.trees.search.sides import Trees
from robusta_cli.trees.search.walk import need

BLAME = np.dtype([("gap", float), ("cut", float), ("side", np.uint32), ("move", np.uint32)])


@compiled
def choose(
    trees: Trees,
    node: Node,
    rules: Rules,
    open_trees: np.ndarray,
    live: np.ndarray,
    blamed: np.ndarray,
    tallies: np.ndarray,
    spare_length: float,
    dear: float,
) -> tuple[int, int, float, int]:
    """Return the feature, way, cut and side for `split`: the move that the most gap hangs on, at
    the gap-weighted median of its cuts. A move that takes all the spare length weighs `1 + dear`
    times as much, which shortens a proof; or `1 - dear` times as little, which finds evasions."""
    for move in range(len(tallies)):
        tallies[move] = 0.0
    count = 0
    for index in range(len(open_trees)):
        tree = open_trees[index]
        for place in range(tree.middle, tree.end):
            at, blame = np.uint64(live[place]), blamed[count]
            side = trees.sides[at]
            rising = node.spans[side.feature].point < side.low <= side.high
            blame.gap, blame.side, blame.move = tree.best - tree.here, at, 2 * side.feature + rising
            blame.cut = side.low if rising else side.high
            if 0 < spare_length < np.inf:
                share = dear * max(0.0, need(trees, at, node, rules)[0]) / spare_length
                blame.gap *= 1 + share if dear > 0 else 1 / (1 - share)
            tallies[blame.move] += blame.gap
            count += 1
    if not count:
        return -1, 0, 0.0, 0
    chosen = np.int64(blamed[0].move)
    for move in range(len(tallies)):
        chosen = move if tallies[move] > tallies[chosen] else chosen
    feature, kept, heaviest, deleting = chosen // 2, 0, 0, 0.0
    for index in range(count):
        if blamed[index].move == chosen:
            blamed[kept] = blamed[index]
            heaviest = kept if blamed[kept].gap > blamed[heaviest].gap else heaviest
            deleting += blamed[kept].gap * trees.sides[blamed[kept].side].deleted
            kept += 1
    half = tallies[chosen] / 2
    if node.spans[feature].fate == DELETABLE:
        return feature, BY_DELETION, 1.0 * (deleting > half), 0
    if node.cells[feature].category:
        return feature, BY_LEVELS, 0.0, np.int64(blamed[heaviest].side)
    low, high, median = -np.inf, np.inf, blamed[0].cut
    for index in range(kept):
        cut = blamed[index].cut
        if low < cut < high:
            under = 0.0
            for other in range(kept):
                under += blamed[other].gap * (blamed[other].cut <= cut)
            if under >= half:
                high = median = cut
            else:
                low = cut
    return feature, ABOVE if chosen % 2 else BELOW, median, 0
