"""A forest for the search: each node is a *side*, the values of one feature that reach it."""

from typing import NamedTuple

import numpy as np

from robusta_cli.trees.forest import Forest
from robusta_cli.trees.search.compiling import entry
from robusta_cli.trees.search.limits import Features

SIDE = np.dtype(
    [("low", float), ("high", float)]
    + [("feature", np.uint32), ("end", np.uint32)]
    + [(name, np.int32) for name in ("parent", "earlier", "node")]
    + [(name, bool) for name in ("blank", "deleted", "leaf", "votes")],
    align=True,
)
"""Numbers from `low` to `high` pass the parent's test and all before it on that feature, of which
`earlier` is the last; so may a `blank` or a `deleted` cell. A subtree runs up to `end`."""

FORK = np.dtype([("threshold", float), ("feature", np.uint32), ("right", np.uint32)])
"""A side's own test, with a NaN at a leaf or on a category. The left child comes next."""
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


def trees_of(forest: Forest, features: Features, tolerance: np.ndarray) -> Trees:
    leaf, column = forest.column < 0, np.maximum(forest.column, 0)
    # A test reads one column, or the sum of a set of levels.
    place = np.argsort(features.column + len(features.column) * features.blank)[: forest.width]
    members = forest.sets[:, features.column] & ~features.blank
    owner = features.owner[np.append(place, members.argmax(1))]
    ones = np.zeros((len(owner), features.words), np.uint64)
    if features.words:
        word, bit = np.divmod(features.level[place], 64)
        ones[np.arange(forest.width), word] = np.uint64(1) << bit.astype(np.uint64)
        ones[forest.width :] = np.bitwise_or.reduce(features.masks(members), axis=1)
    feature, threshold = owner[column], forest.threshold
    category = features.category[feature]
    one_left, zero_left = (threshold[:, None] >= value for value in (1, 0))
    levels_left = ones[column] * one_left | ~ones[column] * zero_left
    blank_left = forest.blank_left
    if (empty := (column >= forest.width) & ~category).any():  # a set of no levels sums to zero
        blank_left = np.where(empty, threshold >= 0, blank_left)
        threshold = np.where(empty, np.where(blank_left, np.inf, -np.inf), threshold)
    deleted = np.where(category, 0, features.per_feature(features.limits.deleted)[feature])
    deleted_left = np.where(np.isnan(deleted), blank_left, deleted <= threshold)

    sides, masks = np.zeros(len(leaf), SIDE), np.empty((len(leaf), features.words), np.uint64)
    flags = np.column_stack([leaf, category, blank_left, deleted_left]).astype(bool)
    links = np.column_stack([feature, forest.left, forest.right]).astype(np.int64)
    pending = np.zeros((len(leaf) + 1, 2), np.int64)
    roots, threshold = np.array(forest.roots, np.int64), np.array(threshold, float)
    _lay_out(roots, links, flags, threshold, levels_left, pending, sides, masks)
    node, roots = sides["node"], np.flatnonzero(sides["parent"] < 0)
    value = np.ascontiguousarray(forest.value[node] * leaf[node, None], float)
    sides["votes"] = (value == value.round()).all(1)
    forks = np.zeros(len(sides), FORK)
    forks["threshold"] = np.where(leaf | category, np.nan, threshold)[node]
    forks["feature"], forks["right"][:-1] = feature[node], sides["end"][1:]
    # Where no number reaches one child, all go to the other.
    numeric, empty = np.flatnonzero(~np.isnan(forks["threshold"])), sides["low"] > sides["high"]
    forks["threshold"][numeric[empty[numeric + 1]]] = -np.inf
    forks["threshold"][numeric[empty[forks["right"][numeric]]]] = np.inf
    forks["right"][sides["leaf"]] = ~sides["votes"][sides["leaf"]]
    scored = np.ascontiguousarray(np.logical_or.reduceat(value != 0, roots))
    base, tolerance = np.array(forest.base, float), np.array(tolerance, float)
    return Trees(roots, sides, forks, masks, value, scored, base, tolerance)


@entry
def _lay_out(
    roots: np.ndarray,
    links: np.ndarray,
    flags: np.ndarray,
    threshold: np.ndarray,
    levels_left: np.ndarray,
    pending: np.ndarray,
    sides: np.ndarray,
    masks: np.ndarray,
) -> None:
    at = 0
    for root in roots:
        pending[0, 0], pending[0, 1], top = root, -1, 1
        while top:
            top -= 1
            node, parent, side = pending[top, 0], pending[top, 1], sides[at]
            side.node, side.parent, side.earlier, side.end = node, parent, -1, at + 1
            side.low, side.high, side.blank, side.deleted = -np.inf, np.inf, True, True
            side.leaf = flags[node, 0]
            for word in range(masks.shape[1]):
                masks[at, word] = ~np.uint64(0)
            if parent >= 0:
                test = sides[parent].node
                side.feature, left = links[test, 0], node == links[test, 1]
                side.blank, side.deleted = flags[test, 2] == left, flags[test, 3] == left
                if flags[test, 1] or (not left and threshold[test] == np.inf):
                    side.low, side.high = np.inf, -np.inf
                elif left:
                    side.high = threshold[test]
                else:
                    side.low = np.nextafter(threshold[test], np.inf)
                for word in range(masks.shape[1]):
                    masks[at, word] = levels_left[test, word] if left else ~levels_left[test, word]
                while sides[parent].parent >= 0 and sides[parent].feature != side.feature:
                    parent = sides[parent].parent
                if sides[parent].parent >= 0:
                    earlier, side.earlier = sides[parent], parent
                    side.low, side.high = max(side.low, earlier.low), min(side.high, earlier.high)
                    side.blank &= earlier.blank
                    side.deleted &= earlier.deleted
                    for word in range(masks.shape[1]):
                        masks[at, word] &= masks[parent, word]
            if not side.leaf:
                for child in (2, 1):
                    pending[top, 0], pending[top, 1] = links[node, child], at
                    top += 1
            at += 1
    for at in range(len(sides) - 1, 0, -1):
        if sides[at].parent >= 0:
            above = sides[sides[at].parent]
            above.end = max(above.end, sides[at].end)
