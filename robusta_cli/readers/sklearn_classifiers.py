"""scikit-learn's own trees, linear classifiers and networks."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn import discriminant_analysis, ensemble, linear_model, neural_network, svm, tree
from sklearn.linear_model._base import LinearClassifierMixin

from robusta_cli.readers.library import (
    Insides,
    Layers,
    LibraryModel,
    Trees,
    by_class,
    check_size,
    linked,
    nodes_of,
    numbers,
    of_logits,
    set_bits,
)
from robusta_cli.trees.forest import through_float32

_AVERAGED = (
    tree.DecisionTreeClassifier,
    ensemble.RandomForestClassifier,
    ensemble.ExtraTreesClassifier,
)
_LOGISTIC = (linear_model.LogisticRegression, discriminant_analysis.LinearDiscriminantAnalysis)


def of_classifier(final: Any, model: LibraryModel) -> LibraryModel:
    """Return the model with its insides, if we know them.

    It scores by `decision_function`, or else by `predict_proba`.
    """
    is_binary = len(final.classes_) == 2
    insides: Insides
    calibration: Any = of_logits
    if isinstance(final, _AVERAGED):
        insides = _averaged_trees(final)
        calibration = np.asarray
    elif isinstance(final, ensemble.GradientBoostingClassifier) and final.init in (None, "zero"):
        insides = _boosted_trees(final)
        if final.loss == "exponential":
            calibration = _of_half_logits
    elif isinstance(final, ensemble.HistGradientBoostingClassifier):
        insides = _histogram_trees(final)
        if final.is_categorical_ is not None:
            known = final._preprocessor.named_transformers_["encoder"].categories_
            places = np.flatnonzero(final.is_categorical_).tolist()
            levels = dict(zip(places, map(levels_of, known), strict=True))
            model = replace(model, levels=lambda rows: levels)
    elif isinstance(final, LinearClassifierMixin) or (
        isinstance(final, svm.SVC) and final.kernel == "linear" and is_binary
    ):
        insides = _layers([final.coef_], [final.intercept_])
        has_log_loss = is_binary and getattr(final, "loss", None) == "log_loss"
        if not (isinstance(final, _LOGISTIC) or has_log_loss):
            calibration = None
    elif isinstance(final, neural_network.MLPClassifier) and final.activation == "relu":
        insides = _layers([weight.T for weight in final.coefs_], final.intercepts_)
        insides = replace(insides, link=of_logits)
        calibration = np.asarray
    else:
        return model
    return replace(model, insides=lambda rows: insides, calibration=calibration)


def levels_of(categories: np.ndarray) -> list[Any]:
    """Return an encoder's levels. It tells None from NaN, which is the blank."""
    return [cell for cell in categories.tolist() if cell is None or not pd.isna(cell)]


def _of_half_logits(scores: np.ndarray) -> np.ndarray:
    return of_logits(2 * scores)


def _layers(weights: list[Any], biases: list[Any]) -> Layers:
    layers = []
    for stored, bias in zip(weights, biases, strict=True):
        weight = np.atleast_2d(numbers(stored))
        layers.append((weight, bias + np.zeros(len(weight))))
    return Layers(layers=layers, inputs=numbers, single=weights[0].dtype == np.float32)


def _averaged_trees(final: Any) -> Trees:
    classes = len(final.classes_)
    trees = [member.tree_ for member in getattr(final, "estimators_", [final])]
    check_size(sum(tree.node_count for tree in trees), classes)

    def shares(sums: np.ndarray) -> np.ndarray:
        """Each tree's leaf adds up to one, so the sums' differences say all."""
        return (sums + (len(trees) - sums.sum(1, keepdims=True)) / classes) / len(trees)

    roots = [_root(tree, tree.value[:, 0]) for tree in trees]
    return Trees.of(roots, np.zeros(classes), final.n_features_in_, inputs=numbers, link=shares)


def _boosted_trees(final: Any) -> Trees:
    units = by_class(np.eye(final.estimators_.shape[1])) * final.learning_rate
    roots = [
        _root(member.tree_, member.tree_.value[:, 0] * unit)
        for members in final.estimators_
        for member, unit in zip(members, units, strict=True)
    ]
    return Trees.of(roots, None, final.n_features_in_, inputs=numbers)


def _root(tree: Any, values: np.ndarray) -> Any:
    """scikit-learn's trees compare in float32."""
    thresholds = np.where(np.isinf(tree.threshold), tree.threshold, through_float32(tree.threshold))
    sides = (tree.children_left, tree.children_right)
    return linked(nodes_of(values, tree.feature, thresholds, tree.missing_go_to_left, *sides))[0]


def _histogram_trees(final: Any) -> Trees:
    units = by_class(np.eye(final.n_trees_per_iteration_))
    return Trees.of(
        [
            _histogram_root(predictor, unit)
            for predictors in final._predictors
            for predictor, unit in zip(predictors, units, strict=True)
        ],
        by_class(final._baseline_prediction)[0],
        final.n_features_in_,
        inputs=lambda rows: numbers(final._preprocess_X(rows, reset=False)),
        transformed=final.is_categorical_ is not None,  # it moves the categories to the front
    )


def _histogram_root(predictor: Any, unit: np.ndarray) -> Any:
    """`unit` is what a leaf of 1 adds to each class."""
    stored = predictor.nodes
    fields = ("feature_idx", "num_threshold", "missing_go_to_left", "left", "right")
    nodes = nodes_of(np.outer(stored["value"], unit), *(stored[field] for field in fields))
    for index in np.flatnonzero(stored["is_categorical"] & (stored["left"] > 0)):
        nodes[index].codes = set_bits(predictor.raw_left_cat_bitsets[stored["bitset_idx"][index]])
    return linked(nodes)[0]
