"""CatBoost's classifiers, read from the JSON that they save."""

import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from robusta_cli.errors import DataError
from robusta_cli.readers.insides import Codes, Trees, Unreadable, check_size
from robusta_cli.readers.library import (
    REGRESSION,
    Model,
    by_class,
    greatest,
    library,
    numbers,
    of_logits,
)
from robusta_cli.tables.read.cells import level
from robusta_cli.trees.forest import Tree, through_float32

_CALIBRATIONS = {
    "Logloss": of_logits,
    "CrossEntropy": of_logits,
    "MultiClass": of_logits,
    "MultiClassOneVsAll": lambda scores: expit(scores),
}
_HASHES = 2**32  # a level is known by its hash, which is written with a sign or without


def read(content: bytes) -> Model:
    classifier = library("catboost").CatBoostClassifier()
    with TemporaryDirectory() as folder:
        (path := Path(folder, "model")).write_bytes(content.removeprefix(b"\xef\xbb\xbf"))
        classifier.load_model(str(path), "cbm" if content.startswith(b"CBM1") else "json")
    return of_classifier(classifier, from_file=True)


def of_classifier(classifier: Any, from_file: bool = False) -> Model:
    """A file of rows forgets types, so for a model `from_file` its categories are made text."""
    saved, names = _saved(classifier), classifier.feature_names_
    facts = saved["model_info"]
    loss = facts.get("params", {}).get("loss_function", {}).get("type", "Logloss")
    if loss not in _CALIBRATIONS:
        raise DataError(REGRESSION)
    coded, calibration = classifier.get_cat_feature_indices(), _CALIBRATIONS[loss]
    threshold = float(facts.get("binclass_probability_threshold", 0.5))
    hashes: dict[str, int] = {}

    def typed(rows: Any) -> Any:
        if not coded:
            return numbers(rows)
        rows = pd.DataFrame(rows).set_axis(names, axis=1)
        for place in coded if from_file else ():
            column = rows.iloc[:, place].astype(object)
            texts = column.map(lambda c: c if isinstance(c, str) else level(c), na_action="ignore")
            rows.isetitem(place, texts)
        return rows

    def inputs(rows: Any) -> np.ndarray:
        rows = pd.DataFrame(typed(rows)).copy(deep=False)
        texts = {place: rows.iloc[:, place].astype(object).map(str) for place in coded}
        if new := list({each for column in texts.values() for each in column} - hashes.keys()):
            # CatBoost gives its hashes only with a model, for the levels of some rows.
            sample = rows.iloc[[0] * len(new)].copy()
            for place in coded:
                sample.isetitem(place, new)
            pool = library("catboost").Pool(sample, cat_features=coded)
            listed = _saved(classifier, pool)["features_info"]["cat_features_hash"]
            hashes.update({each["value"]: each["hash"] % _HASHES for each in listed})
        for place, column in texts.items():
            rows.isetitem(place, column.map(hashes))
        return numbers(rows)

    def predicted(rows: Any, what: str) -> np.ndarray:
        return by_class(classifier.predict(typed(rows), prediction_type=what))

    def above(scores: np.ndarray) -> np.ndarray:
        return (of_logits(scores)[:, 1] > threshold).astype(np.int64)

    own = threshold != 0.5 and not loss.startswith("Multi")
    return Model(
        "CatBoost",
        lambda rows: predicted(rows, "RawFormulaVal"),
        lambda rows: replace(_trees(saved, len(names), inputs), by_margin="OneVs" not in loss),
        None if names == [str(at) for at in range(len(names))] else names,
        len(names),
        np.asarray(classifier.classes_).tolist() or None,
        lambda rows: {place: [] for place in coded},
        probabilities=lambda rows: predicted(rows, "Probability"),
        rule=above if own else greatest,
        calibration=calibration,
        positive=1 if own else None,
        threshold=threshold if own else None,
    )


def _saved(classifier: Any, pool: Any = None) -> dict[str, Any]:
    if classifier.get_text_feature_indices() or classifier.get_embedding_feature_indices():
        raise DataError("It reads text or embeddings. Give audit() a function that scores rows.")
    with TemporaryDirectory() as folder:
        classifier.save_model(path := str(Path(folder, "model.json")), "json", pool=pool)
        return json.loads(Path(path).read_bytes())


def _trees(saved: dict[str, Any], width: int, inputs: Any) -> Trees:
    features, (scale, bias) = saved["features_info"], saved["scale_and_bias"]
    floats, categories = (
        {each["feature_index"]: each for each in features.get(f"{kind}_features", ())}
        for kind in ("float", "categorical")
    )

    def test(split: dict[str, Any]) -> tuple[int, float, bool, frozenset[float] | None]:
        """A row goes left if it is not over the border, or if it has the level."""
        if split["split_type"] == "FloatFeature":
            feature = floats[split["float_feature_index"]]
            blank_left = feature["nan_value_treatment"] != "AsTrue"
            return feature["flat_feature_index"], split["border"], blank_left, None
        if split["split_type"] == "OneHotFeature":
            place = categories[split["cat_feature_index"]]["flat_feature_index"]
            return place, 0.0, False, frozenset({split["value"] % _HASHES})
        raise Unreadable(
            "It codes categories by target statistics. With one_hot_max_size above their number "
            "of levels, it could be read."
        )

    def tree(tests: list[Any], at: Any, children: Any, values: np.ndarray) -> tuple[Tree, Codes]:
        """Node i makes the test at[i], or is a leaf at -1. `children` are for no, and yes."""
        column, border, blank_left, sets = zip(*tests, (-1, 0.0, False, None), strict=True)
        coded = np.array([each is not None for each in sets])[at]
        edges, sides = (
            through_float32(np.array(border, np.float32)),
            np.where(coded, children[::-1], children),
        )
        arrays = (np.array(each)[at] for each in (column, edges, blank_left))
        codes = {node: sets[at[node]] for node in np.flatnonzero(coded).tolist()}
        return Tree(*arrays, *sides, by_class(scale * values)), codes  # type: ignore[call-arg]

    def symmetric(each: dict[str, Any]) -> tuple[Tree, Codes]:
        """Its last split gives the highest bit of a leaf's number."""
        tests = [test(split) for split in (each["splits"] or [])[::-1]]
        leaves, depth = 2 ** len(tests), np.arange(len(tests))
        at = np.concatenate([depth.repeat(2**depth), np.full(leaves, -1)])
        values = np.pad(np.reshape(each["leaf_values"], (leaves, -1)), ((leaves - 1, 0), (0, 0)))
        return tree(tests, at, 2 * np.arange(len(at)) + np.array([[1], [2]]), values)

    def nested(root: dict[str, Any]) -> tuple[Tree, Codes]:
        tests: list[Any] = []
        nodes, at, first = [root], [], []
        for node in nodes:
            at.append(len(tests) if "split" in node else -1)
            first.append(len(nodes))
            if "split" in node:
                tests.append(test(node["split"]))
                nodes += [node["left"], node["right"]]
        values = np.array([node.get("value", 0) + np.zeros(np.size(bias)) for node in nodes])
        return tree(tests, np.array(at), first + np.array([[0], [1]]), values)

    base, oblivious = by_class([bias])[0], saved.get("oblivious_trees", ())
    check_size(sum(2 * len(each["leaf_weights"]) for each in oblivious), len(base))
    trees = [*map(symmetric, oblivious), *map(nested, saved.get("trees", ()))]
    return Trees.joined(trees, base, width, inputs=inputs)
