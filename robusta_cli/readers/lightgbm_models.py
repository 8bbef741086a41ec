"""LightGBM's boosters, read from their text."""

import io
import re
from contextlib import redirect_stdout
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.special import expit

from robusta_cli.errors import DataError
from robusta_cli.readers.insides import (
    Blank,
    Codes,
    Insides,
    OnScores,
    Trees,
    check_size,
)
from robusta_cli.readers.library import (
    REGRESSION,
    Levels,
    Model,
    by_class,
    coded_levels,
    codes_of,
    library,
    numbers,
    of_logits,
    unreadable,
    with_categories,
)
from robusta_cli.trees.forest import Forest

_ZERO = float(np.float32(1e-35))  # LightGBM reads anything smaller as zero
_CATEGORY, _DEFAULT_LEFT = 1, 2  # bits of decision_type; the next two say what is blank
_NOTHING, _ZEROS = 0, 1


def read(content: bytes) -> Model:
    text = content.decode("utf-8-sig").replace("\r\n", "\n")
    # LightGBM itself reads past the end of a file that is cut short.
    ended = "\nend of trees" in text or "\nfeature importances:" in text
    if not ended or ("\nparameters:" in text) != ("\nend of parameters" in text):
        raise DataError("It is cut short.")
    with redirect_stdout(io.StringIO()):  # it warns there of other versions' parameters
        model = of_booster(library("lightgbm").Booster(model_str=text))
    own = re.search(r"\nthresholds=(.*)", text.partition("\nTree=")[0])
    return _with_thresholds(model, np.array(own[1].split(), float)) if own else model


def _with_thresholds(model: Model, thresholds: np.ndarray) -> Model:
    """In the file that `select` writes, the class with the greatest p / threshold is decided."""
    shift, calibration = -np.log(thresholds), model.calibration

    def insides(rows: Any) -> Insides:
        trees = cast(Trees, model.insides(rows))
        return replace(trees, forest=replace(trees.forest, base=shift))

    return replace(
        model,
        scores=lambda rows: model.scores(rows) + shift,
        insides=insides,
        calibration=calibration and (lambda scores: calibration(scores - shift)),
        positive=1 if len(shift) == 2 else None,
        threshold=float(thresholds[1]) if len(shift) == 2 else None,
    )


def of_booster(booster: Any) -> Model:
    head, _, body = booster.model_to_string().partition("\nTree=")
    body = body.partition("\nend of trees")[0]
    facts = dict(re.findall(r"\n(\w+)=(.*)", head))
    names, scored = facts["feature_names"].split(" "), int(facts["num_tree_per_iteration"])
    trees, lists = _trees(body, scored, len(names)), booster.pandas_categorical or []
    rounds = len(trees.forest.roots) // scored if "\naverage_output" in head else 1
    calibration = _calibration(facts.get("objective", "custom"), rounds)
    # A number's entry is its range, a category's its codes, and an unused column's is "none".
    infos = facts["feature_infos"].split(" ")
    listed = [at for at, info in enumerate(infos) if info[0] != "[" and info != "none"]
    declared = booster.params.get("categorical_feature") or booster.params.get("categorical_column")

    chosen: Levels = {}

    def named(rows: Any) -> Levels:
        """The model lists the levels of pandas' categories in order, but not their columns."""
        if not lists or not isinstance(rows, pd.DataFrame):
            return {}
        if chosen:
            return chosen
        words = [place for place, dtype in enumerate(rows.dtypes) if dtype.kind == "O"]
        for places in (words, sorted({*words, *listed}), sorted(declared or [])):
            if len(places) == len(lists):
                return dict(zip(places, lists, strict=True))
        # Other columns may be codes of their own. Each list then goes where the rows hold it.
        places = sorted({*words, *listed, *(declared or [])})
        seen = [rows.iloc[:, place].dropna().unique().tolist() for place in places]
        held = np.array(
            [[np.mean(np.array(codes_of(v, each)) >= 0) for v in seen] for each in lists]
        )
        held = np.nan_to_num(held).reshape(len(lists), -1) + np.isin(places, words)
        found = linear_sum_assignment(held, maximize=True)
        if len(found[1]) == len(lists) and held[found].all() and (np.diff(found[1]) > 0).all():
            chosen.update(zip((places[at] for at in found[1]), lists, strict=True))
            return chosen
        raise DataError(
            f"The model was trained on {len(lists)} pandas categories, and it is unclear which "
            "columns they are. List them in categorical=."
        )

    def levels(rows: Any) -> Levels:
        known = named(rows)
        codes = {at: each for at, each in trees.coded().items() if at not in known}
        return coded_levels(rows, codes) | known

    def inputs(rows: Any) -> np.ndarray:
        return numbers(with_categories(rows, named(rows)))

    def probabilities(rows: Any) -> np.ndarray:
        found = booster.predict(inputs(rows))
        return by_class(-np.expm1(-found) if "lambda" in facts["objective"] else found, 0.5)

    trees = replace(trees, inputs=inputs, by_margin="ova" not in facts.get("objective", ""))
    model = Model(
        "LightGBM",
        lambda rows: by_class(booster.predict(inputs(rows), raw_score=True)),
        lambda rows: trees,
        None if all(re.fullmatch(r"Column_\d+", name) for name in names) else names,
        len(names),
        levels=levels,
        probabilities=probabilities if calibration else None,
        calibration=calibration,
    )
    if "\nis_linear=1" in body:
        reason = "Its leaves are linear models. Trained without linear_tree, it could be read."
        return replace(model, insides=unreadable(reason))
    return model


def _calibration(objective: str, rounds: int) -> OnScores | None:
    """A random forest's raw scores are sums over its `rounds`, but its probabilities are not."""
    name, *settings = objective.split()
    slope = float(dict(each.partition(":")[::2] for each in settings).get("sigmoid", 1)) / rounds
    match name:
        case "binary" | "multiclass" | "cross_entropy" | "cross_entropy_lambda":
            return lambda scores: of_logits(slope * scores)
        case "multiclassova":
            return lambda scores: expit(slope * scores)
        case "custom":
            return None
    raise DataError(REGRESSION)


def _trees(body: str, scored: int, width: int) -> Trees:
    """The splits of all trees are numbered first, and then their leaves."""

    def lines(key: str) -> list[str]:
        return re.findall(rf"\n{key}=(.*)", body)

    def flat(key: str, dtype: type = np.int64) -> np.ndarray:
        return np.array(" ".join(lines(key)).split(), dtype)

    leaves, classes = flat("num_leaves"), max(2, scored)
    check_size(int((2 * leaves - 1).sum()), classes)
    tree, splits = np.arange(len(leaves)), int((leaves - 1).sum())
    first_leaf, first_split = splits + leaves.cumsum() - leaves, leaves.cumsum() - leaves - tree
    owner, kind = tree.repeat(leaves - 1), flat("decision_type")
    left, right = (
        np.where(child < 0, first_leaf[owner] + ~child, first_split[owner] + child)
        for child in (flat("left_child"), flat("right_child"))
    )
    written, category, blank = flat("threshold", np.float64), kind & _CATEGORY > 0, kind >> 2
    below_zero = np.nextafter(-_ZERO, -1)
    threshold = np.where(abs(written) <= _ZERO, np.where(written < 0, below_zero, _ZERO), written)
    # Without blanks in training, a blank is read as zero.
    blank_left = np.where(blank == _NOTHING, threshold >= 0, kind & _DEFAULT_LEFT > 0) & ~category

    codes: Codes = {}
    with_sets = np.flatnonzero(flat("num_cat")).tolist()
    for at, ends, words in zip(
        with_sets, *map(lines, ("cat_boundaries", "cat_threshold")), strict=True
    ):
        bits = np.unpackbits(np.array(words.split(), "<u4").view(np.uint8), bitorder="little")
        sets = np.split(bits, 32 * np.array(ends.split()[1:], np.int64))
        for node in first_split[at] + np.flatnonzero(category[first_split[at] :][: leaves[at] - 1]):
            codes[node] = frozenset(sets[int(written[node])].nonzero()[0].tolist())

    def padded(values: np.ndarray, at_leaves: int = 0) -> np.ndarray:
        return np.pad(values, (0, leaves.sum()), constant_values=at_leaves)

    columns = np.eye(classes)[-scored:][tree.repeat(leaves) % scored]
    forest = Forest(
        np.where(leaves > 1, first_split, first_leaf),
        padded(flat("split_feature"), -1),
        padded(threshold),
        padded(blank_left),
        padded(left),
        padded(right),
        np.pad(flat("leaf_value", np.float64)[:, None] * columns, ((splits, 0), (0, 0))),
        np.zeros(classes),
        np.zeros((0, width), bool),
    )
    zeros = Blank(below_zero, _ZERO, padded((blank == _ZEROS) & ~category))
    return Trees.of(forest, codes, [zeros] if zeros.nodes.any() else [], inputs=numbers)
