"""scikit-learn's own trees, linear classifiers and networks."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import discriminant_analysis, ensemble, linear_model, neural_network, svm, tree
from sklearn.linear_model._base import LinearClassifierMixin

from robusta_cli.readers.insides import Codes, Insides, Layers, Trees, check_size
from robusta_cli.readers.library import Model, numbers, of_logits
from robusta_cli.readers.sklearn_steps import levels_of
from robusta_cli.trees.forest import Tree, through_float32
from robusta_cli.trees.plain import trees_of

_AVERAGED = (
    tree.DecisionTreeClassifier,
    ensemble.RandomForestClassifier,
    ensemble.ExtraTreesClassifier,
)
_LOGISTIC = (linear_model.LogisticRegression, discriminant_analysis.LinearDiscriminantAnalysis)


def of_classifier(final: Any, model: Model) -> Model:
    """`model` scores by `decision_function`, or else by `predict_proba`."""
    classes, width = len(final.classes_), getattr(final, "n_features_in_", 0)
    insides: Insides
    if isinstance(final, _AVERAGED):
        members = getattr(final, "estimators_", [final])
        check_size(sum(each.tree_.node_count for each in members), classes)
        trees = [_tree(each.tree_, each.tree_.value[:, 0]) for each in members]
        insides = Trees.joined(
            trees, np.zeros(classes), width, inputs=numbers, link=lambda s: _shares(s, len(members))
        )
        model = replace(model, calibration=lambda scores: scores)
    elif isinstance(final, ensemble.GradientBoostingClassifier) and final.init in (None, "zero"):
        columns = np.eye(classes)[-final.estimators_.shape[1] :] * final.learning_rate
        trees = [
            _tree(each.tree_, each.tree_.value[:, 0] * column)
            for members in final.estimators_
            for each, column in zip(members, columns, strict=True)
        ]
        insides = Trees.joined(trees, np.zeros(classes), width, inputs=numbers, knows_base=False)
        slope = 2 if final.loss == "exponential" else 1
        model = replace(model, calibration=lambda scores: of_logits(slope * scores))
    elif isinstance(final, ensemble.HistGradientBoostingClassifier):
        insides, levels = _histogram_trees(final), {}
        if final.is_categorical_ is not None:
            known = final._preprocessor.named_transformers_["encoder"].categories_
            places = np.flatnonzero(final.is_categorical_).tolist()
            levels = dict(zip(places, map(levels_of, known), strict=True))
        model = replace(model, calibration=of_logits, levels=lambda rows: levels)
    elif isinstance(final, LinearClassifierMixin) or (
        isinstance(final, svm.SVC) and final.kernel == "linear" and classes == 2
    ):
        insides = _layers(
            [numbers(final.coef_).reshape(-1, width)], [final.intercept_], final.coef_
        )
        binary = classes == 2 and getattr(final, "loss", None) == "log_loss"
        if isinstance(final, _LOGISTIC) or binary:
            model = replace(model, calibration=of_logits)
    elif isinstance(final, neural_network.MLPClassifier) and final.activation == "relu":
        insides = _layers([each.T for each in final.coefs_], final.intercepts_, final.coefs_[0])
        insides = replace(insides, link=of_logits)
        model = replace(model, calibration=lambda scores: scores)
    else:
        return model
    return replace(model, insides=lambda rows: insides)


def _shares(sums: np.ndarray, trees: int) -> np.ndarray:
    """Each tree's leaf adds up to one, so the sums' differences say all."""
    return (sums + (trees - sums.sum(1, keepdims=True)) / sums.shape[1]) / trees


def _layers(weights: list[np.ndarray], biases: list[Any], stored: Any) -> Layers:
    pairs = zip(weights, biases, strict=True)
    layers = [(weight.astype(np.float64), bias + np.zeros(len(weight))) for weight, bias in pairs]
    return Layers(layers=layers, inputs=numbers, single=stored.dtype == np.float32)


def _tree(nodes: Any, value: np.ndarray) -> tuple[Tree, Codes]:
    """scikit-learn's trees compare in float32."""
    column = np.where(nodes.children_left < 0, -1, nodes.feature)
    edges = np.where(np.isinf(nodes.threshold), nodes.threshold, through_float32(nodes.threshold))
    sides = nodes.children_left, nodes.children_right
    return Tree(column, edges, nodes.missing_go_to_left, *sides, value), {}


def _histogram_trees(final: Any) -> Trees:
    classes = len(final.classes_)
    trees, base = trees_of(final, np.arange(classes), classes)
    codes = []
    for predictor in (each for members in final._predictors for each in members):
        nodes, sets = predictor.nodes, predictor.raw_left_cat_bitsets
        bits = np.unpackbits(sets.astype("<u4").view(np.uint8), axis=1, bitorder="little")
        splits = np.flatnonzero(nodes["is_categorical"] & ~nodes["is_leaf"].astype(bool)).tolist()
        codes.append(
            {at: frozenset(bits[nodes["bitset_idx"][at]].nonzero()[0].tolist()) for at in splits}
        )
    return Trees.joined(
        list(zip(trees, codes, strict=True)),
        base,
        final.n_features_in_,
        inputs=lambda rows: numbers(final._preprocess_X(rows, reset=False)),
        transformed=final.is_categorical_ is not None,  # it moves the categories to the front
    )
