"""An export's trees in LightGBM's text format, on the chosen columns as pandas reads them."""

import json
import math
import re
from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from robusta_cli.tables.schema import Feature
from robusta_cli.trees.forest import Forest

if TYPE_CHECKING:
    from robusta_cli.export.export import Export

LARGEST_CODE = 99_999  # a categorical split holds a bit for every number up to its greatest
MOST_SPLITS = 10_000  # in a tree. Sets of other numbers multiply along its paths
UNDER_ZERO = -1e-30  # LightGBM reads the numbers next to zero as zero
# The bits of a split's decision_type:
CATEGORICAL = 1
BLANK_LEFT = 2
BLANK_IS_NAN = 8

Spans = dict[int, tuple[float, float]]  # for some features, low < x <= high on the way to a node


class Split(NamedTuple):
    """Under LightGBM's own names. A child is the index of a split, or ~i for leaf i."""

    split_feature: int
    threshold: float  # or the index of a categorical split's set
    decision_type: int
    left_child: int
    right_child: int
    split_gain: int = 1  # or else `feature_importance` would not count it


class TooLargeError(Exception):
    """A tree would take over MOST_SPLITS splits to write."""


def to_lightgbm(export: "Export", forest: Forest) -> str:
    """Return model.txt. The calibration is in its leaves, so it gives the same probabilities."""
    features = export.schema.features
    classes = len(export.labels)
    outputs = np.eye(classes)
    objective = f"multiclass num_class:{classes}"
    if classes == 2:
        outputs = np.array([[-1.0, 1.0]])
        objective = "binary sigmoid:1"
    scale = export.calibration.scale
    starts = outputs @ (scale * forest.base + export.calibration.bias)
    codes = [_codes(feature) for feature in features]
    by_output = []
    for start, leaf_values in zip(starts, scale * outputs @ forest.value.T, strict=True):
        roots = forest.roots[np.add.reduceat(abs(leaf_values), forest.roots) > 0]
        trees = [_Tree(forest, codes, leaf_values).text(root) for root in roots]
        by_output.append([_constant_tree(start), *trees])
    rounds = zip_longest(*by_output, fillvalue=_constant_tree(0.0))  # one tree for each output
    header = _lines(
        version=["v4"],
        num_class=[len(outputs)],
        num_tree_per_iteration=[len(outputs)],
        label_index=[0],
        max_feature_idx=[len(features) - 1],
        objective=[objective],
        feature_names=[re.sub(r'[\s\0-\x1f"\\]', "_", name) for name in export.names],
        feature_infos=[_feature_info(feature) for feature in features],
        thresholds=export.thresholds,
    )
    categories = [feature.levels for feature in features if _is_text(feature)]
    return "\n".join(
        [
            f"tree\n{header}",
            *(f"Tree={number}\n{tree}\n" for number, tree in enumerate(chain(*rounds))),
            "end of trees\n",
            f"parameters:\n[boosting: gbdt]\n[objective: {objective.split()[0]}]",
            f"[num_class: {len(outputs)}]\n\nend of parameters\n",
            f"pandas_categorical:{json.dumps(categories or None)}\n",
        ]
    )


def _is_text(feature: Feature) -> bool:
    """Whether pandas reads the levels as text, as it does true and false beside numbers."""
    is_boolean = {text in ("false", "true") for text in feature.levels}
    return feature.level_numbers is None or len(is_boolean) == 2


def _codes(feature: Feature) -> np.ndarray:
    """Return the number that LightGBM sees for each level."""
    return np.array(range(feature.width) if _is_text(feature) else feature.level_numbers, float)


def _is_categorical(codes: np.ndarray) -> bool:
    """Whether a categorical split can tell these numbers apart."""
    return np.array_equal(codes, codes.round().clip(0, LARGEST_CODE))


def _feature_info(feature: Feature) -> str:
    if not feature.levels:
        return f"[{feature.minimum}:{feature.maximum}]"
    codes = _codes(feature)
    if _is_categorical(codes):
        return ":".join(str(int(code)) for code in [-1, *codes])
    return f"[{codes.min()}:{codes.max()}]"


class _Tree:
    """One of the forest's trees, for one output. `leaf_values` is each node's part in that."""

    def __init__(self, forest: Forest, codes: list[np.ndarray], leaf_values: np.ndarray) -> None:
        self.forest = forest
        self.codes = codes
        self.leaf_values = leaf_values
        self.splits: list[Split | None] = []
        self.leaves: list[float] = []
        self.set_words: list[int] = []
        self.set_starts = [0]

    def text(self, root: int) -> str:
        self._node(root, {})
        return _lines(
            num_leaves=[len(self.leaves)],
            num_cat=[len(self.set_starts) - 1],
            leaf_value=self.leaves,
            cat_boundaries=self.set_starts,
            cat_threshold=self.set_words,
            **dict(zip(Split._fields, zip(*self.splits, strict=True), strict=False)),
        )

    def _node(self, node: int, spans: Spans) -> int:
        """Write a node and all under it, and return how its parent refers to it."""
        forest = self.forest
        feature = forest.feature[node]
        if feature < 0:
            self.leaves.append(self.leaf_values[node])
            return -len(self.leaves)
        left = (forest.left[node], spans)
        right = (forest.right[node], spans)
        blank_left = forest.blank_left[node]
        if forest.level_set[node] < 0:
            kind = BLANK_LEFT if blank_left else 0
            return self._split(feature, forest.threshold[node], kind, left, right)

        # LightGBM sends blanks and unseen levels right, and so lists the levels that leave them.
        codes = self.codes[feature]
        listed = codes[forest.sets[forest.level_set[node], : len(codes)] != blank_left]
        if_listed = right if blank_left else left
        otherwise = left if blank_left else right
        low, high = spans.get(feature, (-math.inf, math.inf))
        listed = listed[(low < listed) & (listed <= high)]
        if not len(listed):
            return self._node(*otherwise)
        if _is_categorical(codes):
            return self._split(feature, self._set(listed), CATEGORICAL, if_listed, otherwise)

        # Other numbers are cut out one by one, each by a split just under it and one at it.
        # Blanks go left, where they end under all the listed numbers.
        code = listed[len(listed) // 2]
        under = np.nextafter(code, -math.inf) if code else UNDER_ZERO
        if (low, high) == (under, code):
            return self._node(*if_listed)
        cut = under if low < under else code
        below = (node, spans | {feature: (low, cut)})
        above = (node, spans | {feature: (cut, high)})
        return self._split(feature, cut, BLANK_LEFT, below, above)

    def _split(self, feature: int, threshold: float, kind: int, *sides: tuple[int, Spans]) -> int:
        index = len(self.splits)
        if index == MOST_SPLITS:
            raise TooLargeError
        self.splits.append(None)  # a split comes before its children
        children = [self._node(*side) for side in sides]
        self.splits[index] = Split(feature, threshold, BLANK_IS_NAN + kind, *children)
        return index

    def _set(self, codes: np.ndarray) -> int:
        """Write a set as words of 32 bits, and return its index."""
        words = [0] * (int(codes.max()) // 32 + 1)
        for code in map(int, codes):
            words[code // 32] |= 1 << (code % 32)
        self.set_words += words
        self.set_starts.append(len(self.set_words))
        return len(self.set_starts) - 2


def _constant_tree(value: float) -> str:
    return _lines(num_leaves=[1], num_cat=[0], leaf_value=[value])


def _lines(**fields: Sequence) -> str:
    return "".join(f"{name}={' '.join(map(str, values))}\n" for name, values in fields.items())
