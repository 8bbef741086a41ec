"""XGBoost's boosters."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from robusta_cli.errors import DataError
from robusta_cli.readers.insides import Blank, Codes, Trees, Unreadable, check_size
from robusta_cli.readers.library import (
    REGRESSION,
    Levels,
    Model,
    by_class,
    coded_levels,
    greatest,
    library,
    numbers,
    of_logits,
    with_categories,
)
from robusta_cli.trees.forest import Tree, through_float32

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


def of_booster(booster: Any, missing: float = np.nan) -> Model:
    """It decides as an XGBClassifier of that booster does."""
    learner = json.loads(booster.save_raw("json"))["learner"]
    objective, sizes = learner["objective"]["name"], learner["learner_model_param"]
    if not objective.startswith(_CLASSIFIERS):
        raise DataError(REGRESSION)
    if int(sizes.get("num_target", 1)) > 1:
        raise DataError("It has several targets, and audit judges a classifier of one.")
    ensemble, types = learner["gradient_booster"], booster.feature_types
    body = ensemble.get("gbtree", ensemble)["model"]
    trees = _trees(ensemble, body, max(1, int(sizes["num_class"])), booster.num_features())
    stored = dict(enumerate(body.get("cats", {}).get("enc", ())))
    found: Levels = {}

    def named(rows: Any) -> Levels:
        if not isinstance(rows, pd.DataFrame):
            return {}
        for place, each in stored.items():
            if each["values"] and place not in found:
                found[place] = _levels(each, rows.iloc[:, place])
        return found

    def levels(rows: Any) -> Levels:
        known, codes = named(rows), trees.coded() if trees else {}
        return coded_levels(rows, {at: codes[at] for at in codes.keys() - known}) | known

    def inputs(rows: Any) -> np.ndarray:
        return numbers(with_categories(rows, named(rows)))

    def predicted(rows: Any, missing: float, raw: bool) -> np.ndarray:
        given = rows if sparse.issparse(rows) else inputs(rows)
        matrix = library("xgboost").DMatrix(
            given, missing=missing, feature_types=types, enable_categorical=True
        )
        return booster.predict(matrix, output_margin=raw, validate_features=False)

    def insides(rows: Any, missing: float) -> Trees:
        if trees is None:
            raise Unreadable("It is linear, or has vector leaves. Ordinary trees could be read.")
        ends = [(-5e-324, 0.0)] if sparse.issparse(rows) else []  # an absent entry is a blank
        if not np.isnan(value := np.array(missing, np.float32)):
            ends.append((float(through_float32(value, strict=True)), float(through_float32(value))))
        blanks = tuple(Blank(*each, trees.forest.column >= 0) for each in ends)
        return replace(trees, inputs=inputs, blanks=blanks)

    logistic = objective.endswith(("logistic", "softprob", "softmax"))
    notes: list[str] = []

    def with_missing(missing: float) -> Model:
        scores = partial(predicted, missing=missing, raw=True)

        def probabilities(rows: Any) -> np.ndarray:
            if objective == "multi:softmax":  # which predicts labels
                return of_logits(scores(rows))
            return by_class(predicted(rows, missing, raw=False), 0.5)

        return Model(
            "XGBoost",
            lambda rows: by_class(scores(rows)),
            partial(insides, missing=missing),
            booster.feature_names,
            booster.num_features(),
            levels=levels,
            probabilities=probabilities if logistic else None,
            rule=_above_half if objective == "binary:logitraw" else greatest,
            calibration=of_logits if logistic else None,
            with_missing=with_missing,
            notes=notes,
        )

    return with_missing(missing)


def _above_half(scores: np.ndarray) -> np.ndarray:
    return (scores[:, 1] > 0.5).astype(np.int64)


def _levels(stored: dict[str, Any], column: pd.Series) -> list[Any]:
    """From pandas, XGBoost stores bytes but counts characters, and so cuts off the last names if
    any is not ASCII. The rows must then supply those."""
    if "offsets" not in stored:
        return stored["values"]
    data, spans = bytes(each % 256 for each in stored["values"]), list(pairwise(stored["offsets"]))
    text = data.decode(errors="ignore")
    names = [text[start:end] for start, end in spans if end <= len(text)]
    seen = (
        column.cat.categories
        if column.dtype == "category"
        else sorted(set(column.dropna().map(str)))
    )
    names += [each for each in map(str, seen) if each not in names][: len(spans) - len(names)]
    sizes = [end - start for start, end in spans]
    if list(map(len, names)) == sizes and "".join(names).encode().startswith(data):
        return names
    with suppress(UnicodeDecodeError):  # from Arrow, they are stored whole
        names = [data[start:end].decode() for start, end in spans]
        if set(map(str, seen)) <= set(names):
            return names
    raise DataError(
        f"XGBoost has cut short the levels of {column.name!r}, since some are not ASCII. Give "
        "rows that hold every level, or the column as the pandas category that it was trained on."
    )


def _trees(ensemble: dict[str, Any], body: dict[str, Any], scored: int, width: int) -> Trees | None:
    if "trees" not in body or any(
        int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in body["trees"]
    ):
        return None
    check_size(sum(len(tree["left_children"]) for tree in body["trees"]), max(2, scored))
    columns = np.eye(max(2, scored))[-scored:]
    weights = ensemble.get("weight_drop") or body.get("weight_drop") or [1] * len(body["trees"])
    parts = zip(body["trees"], body["tree_info"], weights, strict=True)
    trees = [_tree(tree, columns[group] * weight) for tree, group, weight in parts]
    return Trees.joined(trees, 0 * columns[0], width, inputs=numbers, single=True, knows_base=False)


def _tree(tree: dict[str, Any], scored: np.ndarray) -> tuple[Tree, Codes]:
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
