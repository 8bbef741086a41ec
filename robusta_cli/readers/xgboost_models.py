"""XGBoost's boosters, and whether one was told the right number to take for a blank."""

import json
from codecs import BOM_UTF8
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from robusta_cli.errors import DataError
from robusta_cli.readers.library import (
    REGRESSION,
    Categories,
    Levels,
    LibraryModel,
    Trees,
    Unreadable,
    by_class,
    check_size,
    greatest,
    library,
    linked,
    nodes_of,
    numbers,
    of_logits,
    ranks,
    with_coded_levels,
)
from robusta_cli.trees.forest import through_float32

USUAL_MISSING = (np.nan, 0, -1, -99, -999, -9999, -99999)
CLEARLY = 3  # standard errors, by which another value for a blank must fit the labels better
LEAST_SHARE = 0.1  # of the splits, that send blanks each way, in a model that has met some
_CLASSIFIERS = ("binary:", "multi:", "reg:logistic")


def read(path: Path) -> LibraryModel:
    """A file predicts as what saved it: an XGBClassifier stops early, and a Booster does not."""
    booster = library("xgboost").Booster()
    booster.load_model(bytearray(path.read_bytes().removeprefix(BOM_UTF8)))
    return of_booster(best_rounds(booster) if booster.attr("scikit_learn") else booster)


def best_rounds(booster: Any) -> Any:
    best = booster.attr("best_iteration")
    return booster if best is None else booster[: int(best) + 1]


def of_booster(booster: Any, missing: float = np.nan) -> LibraryModel:
    """Return a model that decides as an XGBClassifier of that booster does."""
    learner = json.loads(booster.save_raw("json"))["learner"]
    objective = learner["objective"]["name"]
    sizes = learner["learner_model_param"]
    if int(sizes.get("num_target", 1)) > 1:
        raise DataError("It has several targets, and audit judges a classifier of one.")
    ensemble = learner["gradient_booster"]
    body = ensemble.get("gbtree", ensemble)["model"]
    notes = []
    if objective == "reg:squarederror" and _has_own_loss(sizes, body):
        notes.append("It has a loss of its own, so its raw scores decide: of two classes, from 0.")
    elif not objective.startswith(_CLASSIFIERS):
        raise DataError(REGRESSION)
    if int(booster.attr("best_iteration") or 2**31) + 1 < booster.num_boosted_rounds():
        notes.append("All its trees count, as in Booster.predict: those past best_iteration too.")
    trees = _trees(ensemble, body, max(1, int(sizes["num_class"])), booster.num_features())
    stored_levels = body.get("cats", {}).get("enc", ())
    feature_types = booster.feature_types
    logistic = objective.endswith(("logistic", "softprob", "softmax"))
    named: Levels = {}

    def named_levels(rows: Any) -> Levels:
        if isinstance(rows, pd.DataFrame):
            for place, stored in enumerate(stored_levels):
                if stored["values"] and place not in named:
                    named[place] = Categories(_levels(stored, rows.iloc[:, place]))
        return named

    def inputs(rows: Any) -> np.ndarray:
        return numbers(rows, named_levels(rows))

    def with_missing(missing: float) -> LibraryModel:
        def outputs(rows: Any, raw: bool) -> np.ndarray:
            matrix = library("xgboost").DMatrix(
                rows if sparse.issparse(rows) else inputs(rows),
                missing=missing,
                feature_types=feature_types,
                enable_categorical=True,
            )
            return booster.predict(matrix, output_margin=raw, validate_features=False)

        def probabilities(rows: Any) -> np.ndarray:
            if objective == "multi:softmax":  # which predicts labels
                return of_logits(outputs(rows, raw=True))
            return by_class(outputs(rows, raw=False), 0.5)

        return LibraryModel(
            "XGBoost",
            lambda rows: by_class(outputs(rows, raw=True)),
            partial(_insides, trees and replace(trees, inputs=inputs), missing),
            booster.feature_names,
            booster.num_features(),
            levels=lambda rows: with_coded_levels(
                rows, trees.codes() if trees else {}, named_levels(rows)
            ),
            probabilities=probabilities if logistic else None,
            rule=_above_half if objective == "binary:logitraw" else greatest,
            calibration=of_logits if logistic else None,
            with_missing=with_missing,
            notes=notes,
        )

    return with_missing(missing)


def _has_own_loss(sizes: dict[str, Any], body: dict[str, Any]) -> bool:
    """Such a booster is saved as a regression. But that starts from the mean of its target, and
    its hessians are counts of rows."""
    starts = np.ravel(json.loads(sizes["base_score"]))
    hessians = np.array([tree["sum_hessian"][-1] for tree in body.get("trees", ())])
    return bool(np.isin(starts, (0, 0.5)).all() and (hessians % 1).any())


def _above_half(scores: np.ndarray) -> np.ndarray:
    return (scores[:, 1] > 0.5).astype(int)


def _insides(trees: Trees | None, missing: float, rows: Any) -> Trees:
    if trees is None:
        raise Unreadable("It is linear, or has vector leaves. Ordinary trees could be read.")
    blank_ranges = []
    if sparse.issparse(rows):  # an absent entry is a blank
        blank_ranges.append((-5e-324, 0.0))
    if not np.isnan(missing):
        mark = np.array(missing, np.float32)
        blank_ranges.append((through_float32(mark, True).item(), through_float32(mark).item()))
    return replace(trees, blank_ranges=blank_ranges)


def _levels(stored: dict[str, Any], column: pd.Series) -> list[Any]:
    """Return a category's levels. From pandas, XGBoost stores bytes but counts characters, and so
    cuts off the last names if any is not ASCII. The rows must then supply those."""
    if "offsets" not in stored:
        return stored["values"]
    if column.dtype == "category":
        seen = list(map(str, column.cat.categories))
    else:
        seen = sorted(set(column.dropna().map(str)))
    data = bytes(byte % 256 for byte in stored["values"])
    spans = list(pairwise(stored["offsets"]))
    text = data.decode(errors="ignore")
    names = [text[start:end] for start, end in spans if end <= len(text)]
    names = [*dict.fromkeys(names + seen)][: len(spans)]
    lengths_fit = list(map(len, names)) == [end - start for start, end in spans]
    if lengths_fit and "".join(names).encode().startswith(data):
        return names
    with suppress(UnicodeDecodeError):  # from Arrow, they are stored whole
        names = [data[start:end].decode() for start, end in spans]
        if set(seen) <= set(names):
            return names
    raise DataError(
        f"XGBoost has cut short the levels of {column.name!r}, since some are not ASCII. Give "
        "rows that hold every level, or the column as the pandas category that it was trained on."
    )


def _trees(ensemble: dict[str, Any], body: dict[str, Any], scored: int, width: int) -> Trees | None:
    """Return None for a linear model, and for trees with vector leaves."""
    trees = body.get("trees")
    if trees is None or any(int(tree["tree_param"]["size_leaf_vector"]) > 1 for tree in trees):
        return None
    check_size(sum(len(tree["left_children"]) for tree in trees), scored)
    units = by_class(np.eye(scored))
    weights = ensemble.get("weight_drop") or body.get("weight_drop") or [1] * len(trees)
    roots = [
        _root(tree, units[group] * weight)
        for tree, group, weight in zip(trees, body["tree_info"], weights, strict=True)
    ]
    return Trees.of(roots, None, width, inputs=numbers, single=True)


def _root(tree: dict[str, Any], unit: np.ndarray) -> Any:
    """`unit` is what a leaf of 1 adds to each class."""
    conditions = np.array(tree["split_conditions"], np.float32)  # at a leaf, its value
    nodes = nodes_of(
        np.outer(conditions, unit),
        tree["split_indices"],
        through_float32(conditions, strict=True),
        tree["default_left"],
        tree["left_children"],
        tree["right_children"],
    )
    listed = (tree.get(f"categories_{part}", []) for part in ("nodes", "segments", "sizes"))
    for index, start, size in zip(*listed, strict=True):  # XGBoost sends those levels right
        nodes[index] = nodes[index].mirrored()
        nodes[index].codes = frozenset(tree["categories"][start : start + size])
    return linked(nodes)[0]


def doubt_about_missing(
    model: LibraryModel, assumed: float, y: np.ndarray, rows: Any
) -> str | None:
    """Say why the rows suggest that the model does not take `assumed` for a blank, if they do."""
    trees = model.insides(rows)
    assert model.with_missing and isinstance(trees, Trees)
    inputs = trees.inputs(rows)
    own_ranks = ranks(model.scores(rows))
    # Ranks judge the fit, since weighted classes shift a model's decisions on purpose.
    is_label = y[:, None] == np.arange(own_ranks.shape[1])
    wanted = is_label - is_label.mean(0)
    advice = "XGBoost does not record what it takes for a blank: say missing={:g}, or missing={:g}."
    for mark in USUAL_MISSING:
        affected = assumed if np.isnan(mark) else mark
        if mark == assumed or not (inputs == affected).any():
            continue
        gains = (wanted * (ranks(model.with_missing(mark).scores(rows)) - own_ranks)).sum(1)
        if gains.sum() > CLEARLY * np.linalg.norm(gains):
            reason = f"It fits these rows better if {mark:g} is a blank. "
            return reason + advice.format(mark, assumed)

    if not np.isnan(assumed) or sparse.issparse(rows) or np.isnan(inputs).any():
        return None
    # Where training met no blank, every split sends one the same way.
    splits = [split for split in trees.splits if split.codes is None]
    sent_left = [split.input for split in splits if split.blank_left]
    if not LEAST_SHARE * len(splits) < len(sent_left) < (1 - LEAST_SHARE) * len(splits):
        return None
    inputs = inputs[:, np.unique(sent_left)]
    has_counts = ((inputs % 1 == 0) & (inputs >= 0)).all(0).any()  # an attacker can make those 0
    for mark in reversed(USUAL_MISSING):
        if (inputs == mark).any() or (mark == 0 and has_counts):
            reason = "It was trained with blanks, and these rows have none. "
            return reason + advice.format(mark, assumed)
    return None
