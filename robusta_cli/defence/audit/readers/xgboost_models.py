"""XGBoost's boosters."""

import json
from typing import Any

import numpy as np
import pandas as pd

from robusta_cli.defence.audit.readers.model import (
    Model,
    Trees,
    check_size,
    coded_levels,
    deciding,
    joined,
    library,
    numbers,
    with_categories,
)
from robusta_cli.errors import DataError
from robusta_cli.runtime.forest import Tree, through_float32

_CLASSIFIERS = ("binary:", "multi:", "reg:logistic")


def read(content: bytes) -> Model:
    booster = library("xgboost").Booster()
    booster.load_model(bytearray(content.removeprefix(b"\xef\xbb\xbf")))
    model = of_booster(best_rounds(booster))
    if booster.attr("best_iteration"):
        model.notes.append("Only the trees up to best_iteration count, as in XGBClassifier.")
    return model


def best_rounds(booster: Any) -> Any:
    best = booster.attr("best_iteration")
    return booster if best is None else booster[: int(best) + 1]


def of_booster(booster: Any) -> Model:
    learner = json.loads(booster.save_raw("json"))["learner"]
    objective, sizes = learner["objective"]["name"], learner["learner_model_param"]
    if not objective.startswith(_CLASSIFIERS) or int(sizes.get("num_target", 1)) > 1:
        raise DataError(f"It is not a classifier of one target: its objective is {objective}.")
    names, types, width = booster.feature_names, booster.feature_types, booster.num_features()
    stored = booster.get_categories(export_to_arrow=True).to_arrow() if "c" in (types or ()) else []
    named = {
        place: each.to_pylist()
        for place, (_, each) in enumerate(stored)
        if each is not None and len(each)
    }

    def margins(rows: Any) -> np.ndarray:
        matrix = library("xgboost").DMatrix
        if named and isinstance(rows, pd.DataFrame):
            data = matrix(with_categories(rows, named), enable_categorical=True)
        else:
            data = matrix(numbers(rows), feature_types=types, enable_categorical=True)
        return booster.predict(data, output_margin=True, validate_features=False)

    insides, notes = None, ["Linear boosters and vector leaves cannot be proved."]
    ensemble = learner["gradient_booster"]
    body = ensemble.get("gbtree", ensemble)["model"]
    if "trees" in body and all(
        int(t["tree_param"]["size_leaf_vector"]) <= 1 for t in body["trees"]
    ):
        scored = max(1, int(sizes["num_class"]))
        check_size(sum(len(tree["left_children"]) for tree in body["trees"]), max(2, scored))
        columns = np.eye(max(2, scored))[-scored:]
        weights = ensemble.get("weight_drop") or body.get("weight_drop") or [1] * len(body["trees"])
        parts = zip(body["trees"], body["tree_info"], weights, strict=True)
        found = [_tree(tree, columns[group] * weight) for tree, group, weight in parts]
        forest, codes = joined([t for t, _ in found], [c for _, c in found], 0 * columns[0], width)
        insides = Trees(
            forest, lambda rows: numbers(with_categories(rows, named)), codes, knows_base=False
        )
        notes = []

    def levels(rows: pd.DataFrame) -> dict[int, list[Any]]:
        coded = coded_levels(insides).items()
        return {at: codes for at, codes in coded if rows.dtypes.iloc[at] != "category"} | named

    return Model("XGBoost", deciding(margins), names, width, None, insides, levels, notes)


def _tree(tree: dict[str, Any], scored: np.ndarray) -> tuple[Tree, dict[int, frozenset[int]]]:
    """XGBoost sends a listed category right, so such a node's sides are exchanged."""
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    conditions = np.array(tree["split_conditions"], np.float32)  # at a leaf, its value
    lists = (tree.get(f"categories_{part}", []) for part in ("nodes", "segments", "sizes"))
    codes = {
        node: frozenset(tree["categories"][start : start + size])
        for node, start, size in zip(*lists, strict=True)
    }
    listed = np.isin(np.arange(len(left)), list(codes))
    return Tree(
        column=np.where(left < 0, -1, tree["split_indices"]),
        threshold=through_float32(conditions, strict=True),
        blank_left=np.array(tree["default_left"], bool) ^ listed,
        left=np.where(listed, right, left),
        right=np.where(listed, left, right),
        value=np.outer(np.where(left < 0, conditions, 0), scored),
    ), codes
