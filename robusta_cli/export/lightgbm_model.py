"""An export's trees as LightGBM's text format, on the chosen columns as the user has them."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robusta_cli.export.export import Export
from robusta_cli.tables.read.cells import PLAIN_NUMBER
from robusta_cli.tables.schema import Feature
from robusta_cli.trees.forest import KIND, Forest

LARGEST_CODE = 255  # a categorical split holds a bit for every number up to its own
CATEGORICAL, BLANK_LEFT, BLANK_IS_NAN = 1, 2, 8  # the bits of a split's decision_type


class Split(NamedTuple):
    feature: int
    threshold: float  # or the code that goes left
    kind: int
    left: "Split | float"
    right: "Split | float"


def writable(export: Export) -> bool:
    return export.form["kind"] == KIND and not len(export.form["sets"])


def to_lightgbm(export: Export) -> str:
    """The calibration is folded into the leaves, so `predict` gives the export's probabilities."""
    forest, features = Forest.from_state(export.form), export.encoder.features
    classes, calibration = len(export.labels), export.calibration
    outputs = np.eye(classes) if classes > 2 else np.array([[-1.0, 1.0]])
    starts = outputs @ (calibration.scale * forest.base + calibration.bias)
    by_output: list[list[Split | float]] = []
    for start, values in zip(starts, calibration.scale * outputs @ forest.value.T, strict=True):
        scoring = np.unique(forest.roots.searchsorted(values.nonzero()[0], "right") - 1)
        walk = _Walk(forest, export, values)
        by_output.append([start, *map(walk, forest.roots[scoring].tolist())])
    rounds = max(map(len, by_output))
    trees = [each[at] if at < len(each) else 0.0 for at in range(rounds) for each in by_output]
    objective = "binary sigmoid:1" if classes == 2 else f"multiclass num_class:{classes}"
    header: dict[str, list] = {
        "version": ["v4"],
        "num_class": [len(outputs)],
        "num_tree_per_iteration": [len(outputs)],
        "label_index": [0],
        "max_feature_idx": [len(features) - 1],
        "objective": [objective],
        "feature_names": [re.sub(r'[\s\0-\x1f"\\]', "_", name) for name in export.names],
        "feature_infos": list(map(_values, features)),
        "thresholds": export.thresholds,
    }
    categories = [list(each.levels) for each in features if each.levels and not _numbers(each)]
    return "\n".join(
        [
            f"tree\n{_lines(header)}",
            *(f"Tree={number}\n{_tree(tree)}\n" for number, tree in enumerate(trees)),
            "end of trees\n",
            f"parameters:\n[boosting: gbdt]\n[objective: {objective.split()[0]}]",
            f"[num_class: {len(outputs)}]\n\nend of parameters\n",
            f"pandas_categorical:{json.dumps(categories or None)}\n",
        ]
    )


def _numbers(feature: Feature) -> list[float]:
    """Return the levels as the numbers that pandas reads them as, or nothing if they are text."""
    texts = feature.levels
    if {*texts} <= {"false", "true"}:
        return [float(text == "true") for text in texts]
    return list(map(float, texts)) if all(map(PLAIN_NUMBER.fullmatch, texts)) else []


def _codes(feature: Feature) -> list[float]:
    return _numbers(feature) or list(range(len(feature.levels)))


def _are_small(codes: list[float]) -> bool:
    return all(code % 1 == 0 and 0 <= code <= LARGEST_CODE for code in codes)


def _values(feature: Feature) -> str:
    codes = _codes(feature)
    if codes and _are_small(codes):
        return ":".join(str(int(code)) for code in [-1, *codes])
    return f"[{min(codes, default=feature.minimum)!r}:{max(codes, default=feature.maximum)!r}]"


@dataclass
class _Walk:
    """Turns a tree of cells into a tree of the user's columns."""

    forest: Forest
    export: Export
    values: np.ndarray

    def __post_init__(self) -> None:
        self.owner = self.export.encoder.feature_of_column.tolist()
        self.codes = [_codes(feature) for feature in self.export.encoder.features]
        self.small = list(map(_are_small, self.codes))

    def __call__(self, node: int) -> Split | float:
        forest = self.forest
        if (column := int(forest.column[node])) < 0:
            return float(self.values[node])
        place, cut = self.owner[column], float(forest.threshold[node])
        left, right = self(forest.left[node]), self(forest.right[node])
        if not self.codes[place]:
            median = self.export.encoder.features[place].center
            return Split(place, cut, BLANK_IS_NAN + BLANK_LEFT * (median <= cut), left, right)
        if not 0 <= cut < 1:
            return right if cut < 0 else left
        code = self.codes[place][column - self.owner.index(place)]
        if self.small[place]:
            return Split(place, code, BLANK_IS_NAN + CATEGORICAL, right, left)
        # Any other number is told by two splits. LightGBM reads the numbers next to zero as zero.
        under = float(np.nextafter(code, -np.inf)) if code else -1e-30
        kind = BLANK_IS_NAN + BLANK_LEFT
        return Split(place, under, kind, left, Split(place, code, kind, right, left))


def _tree(root: Split | float) -> str:
    columns: defaultdict[str, list] = defaultdict(list)
    splits, bits = [root] if isinstance(root, Split) else [], [0]
    leaves = [] if splits else [root]
    for feature, threshold, kind, *children in splits:
        if kind & CATEGORICAL:
            words, bit = divmod(int(threshold), 32)
            columns["cat_threshold"] += [0] * words + [1 << bit]
            threshold = len(bits) - 1
            bits.append(bits[-1] + words + 1)
        columns["split_feature"].append(feature)
        columns["split_gain"].append(1)  # or `feature_importance` would not count the split
        columns["threshold"].append(threshold)
        columns["decision_type"].append(kind)
        for side, child in zip(("left_child", "right_child"), children, strict=True):
            if isinstance(child, Split):
                columns[side].append(len(splits))
                splits.append(child)
            else:
                leaves.append(child)
                columns[side].append(-len(leaves))
    sizes: dict[str, list] = {
        "num_leaves": [len(leaves)],
        "num_cat": [len(bits) - 1],
        "leaf_value": leaves,
    }
    return _lines(sizes | columns | ({"cat_boundaries": bits} if bits[1:] else {}))


def _lines(fields: dict[str, list]) -> str:
    return "".join(f"{name}={' '.join(map(str, values))}\n" for name, values in fields.items())
