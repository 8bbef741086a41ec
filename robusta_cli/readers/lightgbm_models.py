"""LightGBM's boosters, read from their text."""

import io
import json
import re
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from robusta_cli.errors import DataError
from robusta_cli.readers.library import (
    REGRESSION,
    Categories,
    Levels,
    LibraryModel,
    OnScores,
    Split,
    Trees,
    by_class,
    check_size,
    library,
    linked,
    numbers,
    of_logits,
    set_bits,
    unreadable,
    with_coded_levels,
)
from robusta_cli.tables.read.cells import level

_ZERO = float(np.float32(1e-35))  # LightGBM reads anything smaller as zero
_BELOW_ZERO = float(np.nextafter(-_ZERO, -1))
# The bits of a split's decision_type:
_CATEGORY = 1
_DEFAULT_LEFT = 2
_ZERO_IS_BLANK = 4
_NAN_IS_BLANK = 8


def read(path: Path) -> LibraryModel:
    text = path.read_text("utf-8-sig")
    # LightGBM itself reads past the end of a file that is cut short.
    ended = "\nend of trees" in text or "\nfeature importances:" in text
    if not ended or ("\nparameters:" in text) != ("\nend of parameters" in text):
        raise DataError("It is cut short.")
    with redirect_stdout(io.StringIO()):  # it warns there of other versions' parameters
        model = of_booster(library("lightgbm").Booster(model_str=text))
    facts = _entries(text.partition("\nTree=")[0])
    if "labels" in facts:  # `select` wrote it
        names = json.loads(facts["columns"])
        model = replace(model, names=names, classes=json.loads(facts["labels"]))
    if "thresholds" in facts:
        return _with_thresholds(model, np.array(facts["thresholds"].split(), float))
    return model


def _entries(text: str) -> dict[str, str]:
    return dict(re.findall(r"\n(\w+)=(.*)", text))


def _with_thresholds(model: LibraryModel, thresholds: np.ndarray) -> LibraryModel:
    """In the file that `select` writes, the class with the greatest p / threshold is decided."""
    shift = -np.log(thresholds)
    calibration = model.calibration
    moved = replace(
        model,
        scores=lambda rows: model.scores(rows) + shift,
        insides=lambda rows: replace(model.insides(rows), base=shift),  # type: ignore[call-arg]
        calibration=calibration and (lambda scores: calibration(scores - shift)),
    )
    return replace(moved, positive=1, threshold=float(thresholds[1])) if len(shift) == 2 else moved


def of_booster(booster: Any) -> LibraryModel:
    text = booster.model_to_string().partition("\nend of trees")[0]
    head, *tree_texts = text.split("\nTree=")
    facts = _entries(head)
    names = facts["feature_names"].split(" ")
    objective = facts.get("objective", "custom")
    scored = int(facts["num_tree_per_iteration"])
    rounds = len(tree_texts) // scored if "\naverage_output" in head else 1
    calibration = _calibration(objective, rounds)
    named: Levels = {}

    def named_levels(rows: Any) -> Levels:
        if booster.pandas_categorical and isinstance(rows, pd.DataFrame) and not named:
            places = _pandas_categories(booster, facts["feature_infos"].split(" "), rows)
            named.update(zip(places, map(Categories, booster.pandas_categorical), strict=True))
        return named

    def inputs(rows: Any) -> np.ndarray:
        return numbers(rows, named_levels(rows))

    def probabilities(rows: Any) -> np.ndarray:
        outputs = booster.predict(inputs(rows))
        return by_class(-np.expm1(-outputs) if "lambda" in objective else outputs, 0.5)

    stored = list(map(_entries, tree_texts))
    check_size(sum(2 * int(tree["num_leaves"]) - 1 for tree in stored), scored)
    units = by_class(np.eye(scored))
    trees = Trees.of(
        [_root(tree, units[index % scored]) for index, tree in enumerate(stored)],
        np.zeros_like(units[0]),
        len(names),
        inputs=inputs,
        by_margin="ova" not in objective,
        blank_ranges=[(_BELOW_ZERO, _ZERO)],
    )
    reason = "Its leaves are linear models. Trained without linear_tree, it could be read."
    return LibraryModel(
        "LightGBM",
        lambda rows: by_class(booster.predict(inputs(rows), raw_score=True)),
        unreadable(reason) if "\nis_linear=1" in text else lambda rows: trees,
        None if all(re.fullmatch(r"Column_\d+", name) for name in names) else names,
        len(names),
        levels=lambda rows: with_coded_levels(rows, trees.codes(), named_levels(rows)),
        probabilities=probabilities if calibration else None,
        calibration=calibration,
    )


def _pandas_categories(booster: Any, infos: list[str], rows: pd.DataFrame) -> list[int]:
    """Return the columns that were pandas categories. The model lists only their levels."""
    level_lists = booster.pandas_categorical
    words = [place for place, dtype in enumerate(rows.dtypes) if dtype.kind == "O"]
    # A number's info is its range, a category's its codes, and an unused column's is "none".
    coded = [place for place, info in enumerate(infos) if info[0] != "[" and info != "none"]
    params = booster.params
    declared = params.get("categorical_feature") or params.get("categorical_column") or []
    candidates = sorted({*words, *coded, *declared})
    if len(candidates) < len(level_lists):
        raise DataError(
            f"The model was trained on {len(level_lists)} pandas categories, and it is unclear "
            "which columns they are. List them in categorical=."
        )

    def fit(levels: list[Any], place: int) -> tuple[float, bool]:
        cells = set(map(level, rows.iloc[:, place].dropna().unique()))
        return len(cells.intersection(map(level, levels))) / max(1, len(cells)), place in words

    # Other columns may be codes of their own. Each list in turn goes where the rows hold it.
    places = []
    spare = len(candidates) - len(level_lists)
    for levels in level_lists:
        places.append(max(candidates[: spare + 1], key=partial(fit, levels)))
        skipped = candidates.index(places[-1])
        candidates = candidates[skipped + 1 :]
        spare -= skipped
    return places


def _calibration(objective: str, rounds: int) -> OnScores | None:
    """A random forest's raw scores are sums over its `rounds`, but its probabilities are not."""
    sigmoid = re.search(r"sigmoid:(\S+)", objective)
    slope = (float(sigmoid[1]) if sigmoid else 1) / rounds
    match objective.split()[0]:
        case "binary" | "multiclass" | "cross_entropy" | "cross_entropy_lambda":
            return lambda scores: of_logits(slope * scores)
        case "multiclassova":
            return lambda scores: expit(slope * scores)
        case "custom":
            return None
    raise DataError(REGRESSION)


def _root(tree: dict[str, str], unit: np.ndarray) -> Any:
    """`unit` is what a leaf of 1 adds to each class."""

    def listed(key: str, kind: type = int) -> list[Any]:
        return list(map(kind, tree.get(key, "").split()))

    ends = listed("cat_boundaries")
    words = listed("cat_threshold")
    splits = []
    for place, threshold, flags, left, right in zip(
        listed("split_feature"),
        listed("threshold", float),
        listed("decision_type"),
        listed("left_child"),
        listed("right_child"),
        strict=True,
    ):
        split = Split(place, threshold, False, left, right, has_blank_ranges=False)
        splits.append(split)
        if flags & _CATEGORY:  # its threshold is the number of its set
            start, end = ends[int(threshold) :][:2]
            split.codes = set_bits(words[start:end])
            continue
        if abs(threshold) <= _ZERO:
            split.threshold = _BELOW_ZERO if threshold < 0 else _ZERO
        if flags & (_ZERO_IS_BLANK | _NAN_IS_BLANK):
            split.blank_left = bool(flags & _DEFAULT_LEFT)
            split.has_blank_ranges = bool(flags & _ZERO_IS_BLANK)
        else:  # without blanks in training, a blank is read as zero
            split.blank_left = threshold >= 0
    leaves = np.outer(listed("leaf_value", float), unit)
    return linked([*splits, *leaves[::-1]])[0]  # leaf i is the child -1 - i
