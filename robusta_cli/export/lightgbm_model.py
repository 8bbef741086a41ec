"""An export's trees in LightGBM's text format, on the chosen columns as pandas reads them."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from robusta_cli.tables.read.cells import MISSING_NUMBER
from robusta_cli.tables.schema import Feature
from robusta_cli.trees.forest import Forest

if TYPE_CHECKING:
    from robusta_cli.export.export import Export

LARGEST_CODE = 99_999  # a categorical split holds a bit for every number up to its greatest
MOST_SPLITS = 10_000  # in a tree. Sets of other numbers multiply along its paths
MOST_BYTES = 20_000_000
ZERO = float(np.float32(1e-35))  # LightGBM reads all up to this as 0, and writes it for a cut there
BOOLEANS = {"false", "true"}
# The bits of a split's decision_type:
CATEGORICAL = 1
BLANK_LEFT = 2
BLANK_IS_NAN = 8

Spans = dict[int, tuple[float, float]]  # for some features, low < x <= high on the way to a node


class Input(NamedTuple):
    """How LightGBM sees a column. For one without levels, all of these are empty."""

    numbers: np.ndarray  # the first ones stand for the levels, and the rest for other spellings
    codes: np.ndarray  # the level of each
    categories: Sequence = ()  # the cell of each, if the column is a pandas category


class Split(NamedTuple):
    """Under LightGBM's own names. A child is the index of a split, or ~i for leaf i."""

    split_feature: int
    threshold: float  # or the index of a categorical split's set
    decision_type: int
    left_child: int
    right_child: int


class TooLargeError(Exception):
    """With levels as their own numbers, the file would pass MOST_SPLITS or MOST_BYTES."""


class LightGBMModel:
    """`text` is model.txt. The calibration is in its leaves, so it gives the same probabilities.

    With `as_codes` it takes the export's values. Otherwise a number among levels is itself.
    """

    def __init__(self, export: "Export", as_codes: bool = False) -> None:
        assert isinstance(export.structure, Forest)
        self.export = export
        self.forest = export.structure
        self.inputs = [_input(feature, as_codes) for feature in export.schema.features]
        labels = export.labels
        order = list(range(len(labels)))
        self.outputs = np.eye(len(labels))  # from the scores of the labels to LightGBM's
        self.objective = f"multiclass num_class:{len(labels)}"
        if len(labels) == 2:  # the one output is the lead of the positive label, or of the second
            order.sort(key=lambda place: labels[place] == export.positive)
            self.outputs = np.diff(self.outputs[order], axis=0)
            self.objective = "binary sigmoid:1"
        self.labels = [labels[place] for place in order]
        self.thresholds = [export.thresholds[place] for place in order]
        self.text = self._text(self._trees(math.inf if as_codes else MOST_BYTES))

    @classmethod
    def of(cls, export: "Export") -> "LightGBMModel":
        try:
            return cls(export)
        except TooLargeError:
            return cls(export, as_codes=True)

    def recipe(self) -> dict:
        """Return inputs.json: all that the manual's recipe needs besides the model."""
        export = self.export
        codes = {}
        for feature, column in zip(export.schema.features, self.inputs, strict=True):
            if feature.levels:
                spellings = export.spellings(feature).items()
                codes[feature.name] = {text: column.numbers.item(code) for text, code in spellings}
        return {
            "names": export.names,
            "codes": codes,
            "blanks": sorted(MISSING_NUMBER.union(map(str.lower, export.reading["missing"]))),
            "missing": export.missing_numbers,
            "labels": self.labels,
            "thresholds": self.thresholds,
        }

    def predict(self, rows: np.ndarray, **options: Any) -> Any:
        """Return what stock LightGBM makes of the text."""
        import lightgbm

        return lightgbm.Booster(model_str=self.text).predict(rows, **options)

    def _trees(self, room: float) -> list[str]:
        """Return the trees in rounds, each with one for each output, in at most `room` bytes."""
        forest = self.forest
        starts = self.outputs @ self.export.calibration.logits(forest.base)
        parts = self.export.calibration.scale * self.outputs @ forest.value.T
        by_output = []
        for start, leaf_values in zip(starts, parts, strict=True):
            trees = [_constant_tree(start)]
            for root in forest.roots[np.add.reduceat(abs(leaf_values), forest.roots) > 0]:
                trees.append(_Tree(forest, self.inputs).text(root, leaf_values))
                room -= len(trees[-1])
                if room < 0:
                    raise TooLargeError
            by_output.append(trees)
        rounds = zip_longest(*by_output, fillvalue=_constant_tree(0.0))
        return [f"Tree={number}\n{tree}\n\n" for number, tree in enumerate(chain(*rounds))]

    def _text(self, trees: list[str]) -> str:
        names = self.export.names
        categories = [column.categories for column in self.inputs if column.categories]
        header = _lines(
            version=["v4"],
            num_class=[len(self.outputs)],
            num_tree_per_iteration=[len(self.outputs)],
            label_index=[0],
            max_feature_idx=[len(names) - 1],
            objective=[self.objective],
            feature_names=_feature_names(names),
            feature_infos=map(_feature_info, self.export.schema.features, self.inputs),
            # LightGBM ignores these three, which are for `audit`. It allows one "=" in a line.
            thresholds=self.thresholds,
            labels=[json.dumps(self.labels).replace("=", r"\u003d")],
            columns=[json.dumps(names).replace("=", r"\u003d")],
            tree_sizes=map(len, trees),
        )
        return (
            f"tree\n{header}\n{''.join(trees)}end of trees\n\n"
            f"parameters:\n[boosting: gbdt]\n[objective: {self.objective.split()[0]}]\n"
            f"[num_class: {len(self.outputs)}]\n\nend of parameters\n\n"
            f"pandas_categorical:{json.dumps(categories or None)}\n"
        )


def _input(feature: Feature, as_codes: bool) -> Input:
    """pandas reads a column as numbers if all its cells are numbers, or all are true or false."""
    texts = list(dict.fromkeys([*feature.levels, *chain(*getattr(feature, "spellings", ()))]))
    numbers = feature.level_numbers
    codes = np.arange(len(feature.levels))
    has_booleans = not BOOLEANS.isdisjoint(feature.levels)
    is_mixed = has_booleans and not BOOLEANS.issuperset(map(str.lower, texts))
    if numbers is None or is_mixed or len(set(numbers)) < len(codes):
        return Input(np.arange(len(texts)), np.array(list(map(feature.code, texts))), texts)
    if as_codes and not np.array_equal(numbers, codes):
        return Input(codes, codes, numbers)
    return Input(np.array(numbers), codes)


def _is_categorical(numbers: np.ndarray) -> bool:
    """Whether a categorical split can tell these numbers apart."""
    return np.array_equal(numbers, numbers.round().clip(0, LARGEST_CODE))


def _feature_names(names: list[str]) -> list[str]:
    """Put "_" for what a name may not hold, and after a name that would so become another."""
    written: list[str] = []
    for name in names:
        plain = re.sub(r'[\s\0-\x1f"\\]', "_", name)
        while plain != name and plain in names + written:
            plain += "_"
        written.append(plain)
    return written


def _feature_info(feature: Feature, column: Input) -> str:
    if not feature.levels:
        return f"[{feature.minimum}:{feature.maximum}]"
    if _is_categorical(column.numbers):
        return ":".join(str(int(number)) for number in [-1, *column.numbers])
    return f"[{column.numbers.min()}:{column.numbers.max()}]"


class _Tree:
    """One of the forest's trees. Where levels must be cut out, a node is written more than once."""

    def __init__(self, forest: Forest, inputs: list[Input]) -> None:
        self.forest = forest
        self.inputs = inputs
        self.splits: list[Any] = []
        self.split_nodes: list[int] = []  # the forest's node for each split, and for each leaf
        self.leaf_nodes: list[int] = []
        self.set_words: list[int] = []
        self.set_starts = [0]

    def text(self, root: int, leaf_values: np.ndarray) -> str:
        """`leaf_values` is each node's part in the output."""
        self._node(root, {})
        splits = len(self.splits)
        # These are indexed as children are: the splits, and then the leaves backwards.
        nodes = self.split_nodes + self.leaf_nodes[::-1]
        values = leaf_values[nodes]
        # A node's copies share its rows and its gain. SHAP divides by each count, so none is 0.
        counts = np.ones(len(nodes), int)
        gains = np.ones(len(nodes))
        if len(self.forest.count):
            copies = np.bincount(nodes)[nodes]
            counts = np.maximum(1, self.forest.count[nodes] // copies)
            gains = self.forest.gain[nodes] / copies
        for index in reversed(range(splits)):
            children = [self.splits[index].left_child, self.splits[index].right_child]
            counts[index] = counts[children].sum()
            values[index] = values[children] @ counts[children] / counts[index]
        return _lines(
            num_leaves=[splits + 1],
            num_cat=[len(self.set_starts) - 1],
            **{name: [getattr(split, name) for split in self.splits] for name in Split._fields},
            split_gain=gains[:splits],
            internal_value=values[:splits],
            internal_count=counts[:splits],
            leaf_value=values[splits:][::-1],
            leaf_count=counts[splits:][::-1],
            cat_boundaries=self.set_starts,
            cat_threshold=self.set_words,
        )

    def _node(self, node: int, spans: Spans) -> int:
        """Write a node and all under it, and return how its parent refers to it."""
        forest = self.forest
        feature = forest.feature[node]
        if feature < 0:
            self.leaf_nodes.append(node)
            return -len(self.leaf_nodes)
        left = (forest.left[node], spans)
        right = (forest.right[node], spans)
        blank_left = forest.blank_left[node]
        if forest.level_set[node] < 0:
            kind = BLANK_LEFT if blank_left else 0
            return self._split(node, forest.threshold[node] or ZERO, kind, left, right)

        # LightGBM sends blanks and unseen levels right, and so lists the levels that leave them.
        numbers, codes, _ = self.inputs[feature]
        listed = numbers[forest.sets[forest.level_set[node], codes] != blank_left]
        if_listed = right if blank_left else left
        otherwise = left if blank_left else right
        low, high = spans.get(feature, (-math.inf, math.inf))
        listed = listed[(low < listed) & (listed <= high)]
        if not len(listed):
            return self._node(*otherwise)
        if _is_categorical(numbers):
            return self._split(node, self._set(listed), CATEGORICAL, if_listed, otherwise)

        # Other numbers are cut out one by one, each by a split just under it and one at it.
        # Blanks go left, where they end under all the listed numbers.
        number = np.sort(listed)[len(listed) // 2]
        under = np.nextafter(number, -math.inf) if number else -2 * ZERO
        if (low, high) == (under, number):
            return self._node(*if_listed)
        cut = under if low < under else number
        below = (node, spans | {feature: (low, cut)})
        above = (node, spans | {feature: (cut, high)})
        return self._split(node, cut or ZERO, BLANK_LEFT, below, above)

    def _split(self, node: int, threshold: float, kind: int, *sides: tuple[int, Spans]) -> int:
        index = len(self.splits)
        if index >= MOST_SPLITS and any(spans for _, spans in sides):  # only cuts have spans
            raise TooLargeError
        self.splits.append(None)  # a split comes before its children
        self.split_nodes.append(node)
        children = [self._node(*side) for side in sides]
        feature = self.forest.feature[node]
        self.splits[index] = Split(feature, threshold, BLANK_IS_NAN + kind, *children)
        return index

    def _set(self, numbers: np.ndarray) -> int:
        """Write a set as words of 32 bits, and return its index."""
        words = np.bincount(numbers.astype(int) // 32, 2 ** (numbers % 32))
        self.set_words += words.astype(np.int64).tolist()
        self.set_starts.append(len(self.set_words))
        return len(self.set_starts) - 2


def _constant_tree(value: float) -> str:
    no_splits = dict.fromkeys(Split._fields, ())
    return _lines(num_leaves=[1], num_cat=[0], **no_splits, leaf_value=[value], leaf_count=[1])


def _lines(**fields: Iterable) -> str:
    return "".join(f"{name}={' '.join(map(str, values))}\n" for name, values in fields.items())
