"""LightGBM's boosters."""

import re
from typing import Any

import numpy as np
import pandas as pd

from robusta_cli.defence.audit.readers.model import (
    Model,
    Trees,
    by_class,
    check_size,
    coded_levels,
    deciding,
    joined,
    library,
    numbers,
    with_categories,
)
from robusta_cli.errors import DataError
from robusta_cli.runtime.forest import Tree

_CLASSIFIERS = ("binary", "multiclass", "multiclassova", "cross_entropy", "custom")
_ZERO = float(np.float32(1e-35))  # LightGBM reads anything smaller as zero


def read(content: bytes) -> Model:
    text = content.decode("utf-8-sig").replace("\r\n", "\n")
    # LightGBM itself reads past the end of a file that is cut short.
    if "\nend of trees" not in text or "\nend of parameters" not in text:
        raise DataError("It is cut short.")
    return of_booster(library("lightgbm").Booster(model_str=text))


def of_booster(booster: Any) -> Model:
    dump = booster.dump_model()
    objective = dump.get("objective", "custom").split()[0]
    if objective not in _CLASSIFIERS:
        raise DataError(f"It is not a classifier: its objective is {objective}.")
    names, lists = dump["feature_names"], booster.pandas_categorical or []
    declared = booster.params.get("categorical_feature") or booster.params.get("categorical_column")

    def named(rows: Any) -> dict[int, list[Any]]:
        """The model lists the levels of pandas' categories in order, but not their columns."""
        if not lists or not isinstance(rows, pd.DataFrame):
            return {}
        words = [place for place, dtype in enumerate(rows.dtypes) if dtype.kind == "O"]
        split = sorted({*words, *coded_levels(insides)}) if len(words) != len(lists) else words
        for places in (words, split, sorted(declared or [])):
            if len(places) == len(lists):
                return dict(zip(places, lists, strict=True))
        raise DataError(
            f"The model was trained on {len(lists)} pandas categories, and it is unclear which "
            "columns they are. List them in categorical=."
        )

    def typed(rows: Any) -> Any:
        return with_categories(rows, named(rows))

    def margins(rows: Any) -> np.ndarray:
        return by_class(booster.predict(typed(rows) if lists else numbers(rows), raw_score=True))

    def inputs(rows: Any) -> np.ndarray:
        x = numbers(typed(rows))
        return np.where(abs(x) <= _ZERO, 0, x)

    scored = dump["num_tree_per_iteration"]
    check_size(sum(2 * info["num_leaves"] - 1 for info in dump["tree_info"]), max(2, scored))
    columns = np.eye(max(2, scored))[-scored:]
    found = [_tree(info, columns[info["tree_index"] % scored]) for info in dump["tree_info"]]
    insides, notes = None, ["Linear leaves and zero_as_missing cannot be proved."]
    if all(found):
        trees, codes = [each[0] for each in found if each], [each[1] for each in found if each]
        forest, left = joined(trees, codes, 0 * columns[0], len(names))
        insides, notes = Trees(forest, inputs, left), []
    return Model(
        "LightGBM",
        deciding(margins),
        None if all(re.fullmatch(r"Column_\d+", name) for name in names) else names,
        len(names),
        insides=insides,
        levels=lambda rows: coded_levels(insides) | named(rows),
        notes=notes,
    )


def _tree(
    info: dict[str, Any], scored: np.ndarray
) -> tuple[Tree, dict[int, frozenset[int]]] | None:
    nodes, rows, codes = [info["tree_structure"]], [], {}
    for index, node in enumerate(nodes):
        if "leaf_coeff" in node or node.get("missing_type") == "Zero":
            return None
        if "split_feature" not in node:
            rows.append((-1, 0, False, 0, 0, node["leaf_value"]))
            continue
        if node["decision_type"] == "==":
            codes[index] = frozenset(map(int, str(node["threshold"]).split("||")))
            threshold, blank_left = 0, False
        else:
            threshold = node["threshold"]
            # Without blanks in training, a blank is read as zero.
            blank_left = node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
        rows.append((node["split_feature"], threshold, blank_left, len(nodes), len(nodes) + 1, 0))
        nodes += [node["left_child"], node["right_child"]]
    *tests, value = map(np.array, zip(*rows, strict=True))
    return Tree(*tests, np.outer(value, scored)), codes  # type: ignore[call-arg]
