"""CatBoost's classifiers, read from the JSON that they save."""

import json
from codecs import BOM_UTF8
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from robusta_cli.errors import DataError
from robusta_cli.readers.library import (
    REGRESSION,
    LibraryModel,
    OnRows,
    OnScores,
    Split,
    Trees,
    Unreadable,
    as_hashed,
    by_class,
    check_size,
    library,
    numbers,
    of_logits,
)
from robusta_cli.trees.forest import through_float32

_CALIBRATIONS: dict[str, OnScores] = {
    "Logloss": of_logits,
    "CrossEntropy": of_logits,
    "Focal": of_logits,
    "MultiClass": of_logits,
    "MultiClassOneVsAll": expit,
}
_HASHES = 2**32  # a level is known by its hash, which is written with a sign or without


def read(path: Path) -> LibraryModel:
    content = path.read_bytes().removeprefix(BOM_UTF8)
    classifier = library("catboost").CatBoostClassifier()
    with TemporaryDirectory() as folder:
        path = Path(folder, "model")
        path.write_bytes(content)
        classifier.load_model(str(path), "cbm" if content.startswith(b"CBM1") else "json")
    return of_classifier(classifier)


def of_classifier(classifier: Any) -> LibraryModel:
    saved = _saved(classifier)
    facts = saved["model_info"]
    loss = facts.get("params", {}).get("loss_function", {}).get("type", "Logloss")
    if loss.startswith("PythonUserDefined") and len(classifier.classes_):
        loss = "Logloss" if len(classifier.classes_) == 2 else "MultiClass"
    if loss not in _CALIBRATIONS:
        raise DataError(REGRESSION)
    names = classifier.feature_names_
    categories = classifier.get_cat_feature_indices()
    hashes: dict[str, int] = {}

    def typed(rows: Any) -> Any:
        if not categories:
            return numbers(rows)
        rows = pd.DataFrame(rows).set_axis(names, axis=1)
        for place in categories:  # it hashes a level as text
            rows.isetitem(place, rows.iloc[:, place].astype(object).map(as_hashed, "ignore"))
        return rows

    def inputs(rows: Any) -> np.ndarray:
        rows = pd.DataFrame(typed(rows)).copy(deep=False)
        texts = {place: rows.iloc[:, place].map(str) for place in categories}
        new_texts = set().union(*texts.values()).difference(hashes)
        if new_texts:
            hashes.update(_hashes(classifier, rows, list(new_texts)))
        for place, column in texts.items():
            rows.isetitem(place, column.map(hashes))
        return numbers(rows)

    def outputs(rows: Any, kind: str) -> np.ndarray:
        return by_class(classifier.predict(typed(rows), prediction_type=kind))

    model = LibraryModel(
        "CatBoost",
        lambda rows: outputs(rows, "RawFormulaVal"),
        lambda rows: _trees(saved, len(names), inputs, by_margin="OneVs" not in loss),
        None if names == list(map(str, range(len(names)))) else names,
        len(names),
        np.asarray(classifier.classes_).tolist() or None,
        lambda rows: {place: [] for place in categories},
        probabilities=lambda rows: outputs(rows, "Probability"),
        calibration=_CALIBRATIONS[loss],
    )
    threshold = float(facts.get("binclass_probability_threshold", 0.5))
    if threshold == 0.5 or loss.startswith("Multi"):
        return model
    return replace(
        model,
        rule=lambda scores: (of_logits(scores)[:, 1] > threshold).astype(int),
        positive=1,
        threshold=threshold,
    )


def _hashes(classifier: Any, rows: pd.DataFrame, texts: list[str]) -> dict[str, int]:
    """Return each text's hash. CatBoost gives those only with a model, for the levels of rows."""
    categories = classifier.get_cat_feature_indices()
    sample = rows.iloc[[0] * len(texts)].copy()
    for place in categories:
        sample.isetitem(place, texts)
    pool = library("catboost").Pool(sample, cat_features=categories)
    entries = _saved(classifier, pool)["features_info"]["cat_features_hash"]
    return {entry["value"]: entry["hash"] % _HASHES for entry in entries}


def _saved(classifier: Any, pool: Any = None) -> dict[str, Any]:
    if classifier.get_text_feature_indices() or classifier.get_embedding_feature_indices():
        raise DataError("It reads text or embeddings. Give audit() a function that scores rows.")
    with TemporaryDirectory() as folder:
        path = Path(folder, "model.json")
        classifier.save_model(str(path), "json", pool=pool)
        return json.loads(path.read_bytes())


def _trees(saved: dict[str, Any], width: int, inputs: OnRows, by_margin: bool) -> Trees:
    scale, bias = saved["scale_and_bias"]
    features = {
        (kind, feature["feature_index"]): feature
        for kind in ("float", "categorical")
        for feature in saved["features_info"].get(f"{kind}_features", ())
    }

    def joined(test: dict[str, Any], nodes: list[Any]) -> list[Split]:
        """Return a split for each two nodes, which are where the test fails and where it holds."""
        pairs = zip(nodes[::2], nodes[1::2], strict=True)
        if test["split_type"] == "FloatFeature":
            feature = features["float", test["float_feature_index"]]
            border = through_float32(np.array(test["border"], np.float32)).item()
            blank_left = feature["nan_value_treatment"] != "AsTrue"
            return [
                Split(feature["flat_feature_index"], border, blank_left, *pair) for pair in pairs
            ]
        if test["split_type"] == "OneHotFeature":
            place = features["categorical", test["cat_feature_index"]]["flat_feature_index"]
            codes = frozenset({test["value"] % _HASHES})
            return [Split(place, 0, False, holds, fails, codes) for fails, holds in pairs]
        raise Unreadable(
            "It codes categories by target statistics. With one_hot_max_size above their number "
            "of levels, it could be read."
        )

    def leaves(values: Any) -> list[Any]:
        return list(by_class(scale * np.reshape(values, (-1, np.size(bias)))))

    def symmetric_root(tree: dict[str, Any]) -> Any:
        """Its first test gives the lowest bit of a leaf's number."""
        nodes = leaves(tree["leaf_values"])
        for test in tree["splits"] or ():
            nodes = joined(test, nodes)
        return nodes[0]

    def nested_root(node: dict[str, Any]) -> Any:
        if "split" not in node:
            return leaves(node.get("value", 0) + np.zeros(np.size(bias)))[0]
        return joined(node["split"], [nested_root(node["left"]), nested_root(node["right"])])[0]

    symmetric = saved.get("oblivious_trees", ())
    check_size(sum(2 * len(tree["leaf_weights"]) for tree in symmetric), np.size(bias))
    roots = [*map(symmetric_root, symmetric), *map(nested_root, saved.get("trees", ()))]
    return Trees.of(roots, by_class([bias])[0], width, inputs=inputs, by_margin=by_margin)
