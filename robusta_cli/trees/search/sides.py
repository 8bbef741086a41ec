"""A forest for the search: each node is a *side*, the values of one feature that reach it."""

from typing import NamedTuple

import numpy as np

from robusta_cli.compiling import entry, record
from robusta_cli.trees.forest import Forest
from robusta_cli.trees.search.packing import Packing

SIDE = record(  # what passes the parent's test, and all above it on the same feature
    low=float,  # reversed if no number does
    high=float,
    feature=np.uint32,
    end=np.uint32,  # of its subtree
    parent=np.int32,  # -1 for a root
    earlier=np.int32,  # the nearest side above it on the same feature, or -1
    blank=bool,
    deleted=bool,
    leaf=bool,
    votes=bool,  # whether it holds only whole numbers
)
FORK = record(  # a side's own test. Its left child comes next
    threshold=float,  # NaN at a leaf, or on a category
    feature=np.uint32,
    right=np.uint32,
)
VOTES = 0  # a leaf's `right`, if it holds whole numbers


class Trees(NamedTuple):
    roots: np.ndarray
    sides: np.ndarray  # in depth-first order
    forks: np.ndarray
    masks: np.ndarray  # (sides, words) the levels that pass, on a category
    value: np.ndarray  # (sides, classes)
    scored: np.ndarray  # (trees, classes) whether the tree adds to the class
    base: np.ndarray
    tolerance: np.ndarray  # (classes,) how far the real model's score may be from ours


def trees_of(forest: Forest, packing: Packing, tolerance: np.ndarray) -> Trees:
    """Return the forest as sides, with its sets of levels numbered as `packing` has them."""
    place, size = _depth_first(forest)
    node = np.empty_like(place)
    node[place] = np.arange(len(place))
    splits = np.flatnonzero(forest.feature >= 0)
    left = place[forest.left[splits]]
    right = place[forest.right[splits]]
    feature = forest.feature[splits]
    on_number = forest.level_set[splits] < 0
    threshold = np.where(on_number, forest.threshold[splits], np.nan)
    value = np.ascontiguousarray(forest.value[node], float)

    sides = np.zeros(len(node), SIDE)
    sides["end"] = (place + size)[node]
    sides["parent"] = sides["earlier"] = -1
    sides["leaf"] = forest.feature[node] < 0
    sides["votes"] = (value == value.round()).all(1)
    sides["blank"] = sides["deleted"] = True
    sides["low"] = -np.inf
    sides["high"] = np.inf
    sides["high"][left] = threshold
    sides["low"][right] = np.nextafter(threshold, np.inf)
    no_number = np.append(left[~on_number], right[~(threshold < np.inf)])
    sides["low"][no_number] = np.inf
    sides["high"][no_number] = -np.inf
    deleted_left = forest.goes_left(splits, packing.threat.deleted_value[feature])
    for children, is_left in ((left, True), (right, False)):
        sides["parent"][children] = place[splits]
        sides["feature"][children] = feature
        sides["blank"][children] = forest.blank_left[splits] == is_left
        sides["deleted"][children] = deleted_left == is_left
    masks = np.full((len(node), packing.words), ~np.uint64(0))
    masks[left] = _levels_going_left(forest, packing, splits)
    masks[right] = ~masks[left]
    _narrow_by_earlier_tests(sides, masks)

    # Where no number reaches one child, all go to the other.
    unreached = sides["low"] > sides["high"]
    threshold[on_number & unreached[left]] = -np.inf
    threshold[on_number & unreached[right]] = np.inf
    forks = np.zeros(len(node), FORK)
    forks["threshold"] = np.nan
    forks["right"] = ~sides["votes"]
    forks["threshold"][place[splits]] = threshold
    forks["feature"][place[splits]] = feature
    forks["right"][place[splits]] = right

    roots = place[forest.roots]
    scored = np.ascontiguousarray(np.logical_or.reduceat(value != 0, roots))
    base = np.array(forest.base, float)
    return Trees(roots, sides, forks, masks, value, scored, base, np.array(tolerance, float))


def _depth_first(forest: Forest) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's place in depth-first order, left before right, and its subtree's size."""
    layers = []
    nodes = forest.roots
    while len(nodes):
        splits = nodes[forest.feature[nodes] >= 0]
        layers.append((splits, forest.left[splits], forest.right[splits]))
        nodes = np.append(forest.left[splits], forest.right[splits])
    size = np.ones(len(forest.feature), np.int64)
    for splits, left, right in reversed(layers):
        size[splits] += size[left] + size[right]
    place = np.empty_like(size)
    place[forest.roots] = size[forest.roots].cumsum() - size[forest.roots]
    for splits, left, right in layers:
        place[left] = place[splits] + 1
        place[right] = place[left] + size[left]
    return place, size


def _levels_going_left(forest: Forest, packing: Packing, splits: np.ndarray) -> np.ndarray:
    """Return a mask for each of the splits. One on a number has none."""
    masks = np.zeros((len(splits), packing.words), np.uint64)
    features = forest.feature[splits]
    for feature, codes in packing.codes.items():
        chosen = np.flatnonzero(features == feature)
        if len(chosen):
            levels_left = forest.sets[forest.level_set[splits[chosen]], : len(codes) - 1]
            members = np.column_stack([levels_left, forest.blank_left[splits[chosen]]])
            masks[chosen] = packing.masks(feature, members)
    return masks


@entry
def _narrow_by_earlier_tests(sides: np.ndarray, masks: np.ndarray) -> None:
    """Leave each side only the values that also pass the tests of its feature above it."""
    for at in range(len(sides)):
        side = sides[at]
        above = side.parent
        while above >= 0 and sides[above].feature != side.feature:
            above = sides[above].parent
        if above < 0 or sides[above].parent < 0:  # a root has passed no test
            continue
        earlier = sides[above]
        side.earlier = above
        side.low = max(side.low, earlier.low)
        side.high = min(side.high, earlier.high)
        side.blank &= earlier.blank
        side.deleted &= earlier.deleted
        for word in range(masks.shape[1]):
            masks[at, word] &= masks[above, word]
