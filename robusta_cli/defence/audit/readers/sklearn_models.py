"""Anything with scikit-learn's interface. Trees and linear models can be read, also behind steps
that treat each column alone."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn import compose, ensemble, impute, pipeline, preprocessing, svm, tree
from sklearn.feature_selection import SelectorMixin
from sklearn.linear_model._base import LinearClassifierMixin

from robusta_cli.classifiers.boosting import trees_of
from robusta_cli.defence.audit.readers import lightgbm_models, xgboost_models
from robusta_cli.defence.audit.readers.model import (
    Linear,
    Model,
    Trees,
    by_class,
    check_size,
    deciding,
    joined,
    numbers,
)
from robusta_cli.errors import RobustaError
from robusta_cli.runtime.forest import Tree, through_float32

_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)
_ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder)
_AVERAGED = (
    tree.DecisionTreeClassifier,
    tree.ExtraTreeClassifier,
    ensemble.RandomForestClassifier,
    ensemble.ExtraTreesClassifier,
)
Sources = list[int]  # for each column of a step, the table's column that it still is


def of_estimator(estimator: Any, width: int) -> Model:
    estimator = getattr(estimator, "best_estimator_", estimator)
    if np.ndim(getattr(estimator, "classes_", 0)) != 1:
        raise RobustaError("model should be a fitted classifier of one target: it has no classes_.")
    classes, steps, final = pd.Index(estimator.classes_), [], estimator
    while type(final) is pipeline.Pipeline:
        steps += [step for _, step in final.steps[:-1] if step not in (None, "passthrough")]
        final = final.steps[-1][1]
    front = _Front(steps, getattr(estimator, "n_features_in_", width))
    last = _last(final)

    def run(rows: Any) -> tuple[np.ndarray, np.ndarray]:
        decided = classes.get_indexer(np.ravel(estimator.predict(rows)))
        if last.insides and front.plain:
            return last.run(front(rows))[0], decided
        for method in ("decision_function", "predict_proba"):
            if hasattr(estimator, method):
                scores = by_class(getattr(estimator, method)(rows))
                if scores.shape[1] == len(classes):
                    return scores, decided
        return np.eye(len(classes))[decided], decided

    insides: Trees | Linear | None = None
    if front.plain and isinstance(trees := last.insides, Trees):
        insides = replace(
            trees, inputs=lambda rows: trees.inputs(front(rows)), transformed=bool(steps)
        )
    elif front.plain and isinstance(linear := last.insides, Linear):
        insides = Linear(lambda rows: linear.margins(front(rows)))
    names = getattr(estimator, "feature_names_in_", None)
    return Model(
        type(final).__name__ + (" in a pipeline" if steps else ""),
        run,
        None if names is None or (last.width and not steps and not last.names) else list(names),
        front.width,
        classes.tolist(),
        insides,
        (lambda rows: front.levels) if steps else last.levels,
        last.notes,
    )


class _Front:
    """The steps before the classifier. They are `plain` if each output is affine in one number,
    or depends on one category."""

    def __init__(self, steps: list[Any], width: int) -> None:
        self.steps, self.width, self.plain = steps, width, True
        self.levels: dict[int, list[Any]] = {}
        self._through(steps, list(range(width)))

    def __call__(self, rows: Any) -> Any:
        for step in self.steps:
            rows = step.transform(rows)
        return rows

    def _through(self, steps: list[Any], sources: Sources | None) -> Sources | None:
        for step in steps:
            sources = self._step(step, sources)
        return sources

    def _step(self, step: Any, sources: Sources | None) -> Sources | None:
        """None stands for columns that can no longer be traced, as no encoder may meet."""
        kind = type(step)
        if step in (None, "passthrough") or (
            kind is preprocessing.FunctionTransformer and not step.func
        ):
            return sources
        if kind is pipeline.Pipeline:
            return self._through([each for _, each in step.steps], sources)
        if kind is compose.ColumnTransformer and not step.transformer_weights:
            for name, part, _ in step.transformers_:
                if part != "drop" and len(places := step._transformer_to_input_indices[name]):
                    self._step(part, sources and [sources[place] for place in places])
        elif isinstance(step, SelectorMixin):
            return sources and [sources[place] for place in step.get_support(indices=True)]
        elif kind is impute.SimpleImputer and pd.isna(step.missing_values):
            self.plain &= not step.add_indicator
            return None if pd.isna(step.statistics_).any() else sources
        elif kind in _ENCODERS and sources:
            for source, levels in zip(sources, step.categories_, strict=True):
                self.levels.setdefault(source, []).extend(levels[~pd.isna(levels)].tolist())
        else:
            self.plain &= kind in _SCALERS and not getattr(step, "clip", False)
        return None


def _last(final: Any) -> Model:
    """Describe the classifier alone, on the columns that reach it."""
    kind, origin = type(final), type(final).__module__.partition(".")[0]
    if origin == "lightgbm":
        return lightgbm_models.of_booster(final.booster_)
    if origin == "xgboost" and np.isnan(final.missing):
        return xgboost_models.of_booster(xgboost_models.best_rounds(final.get_booster()))
    insides: Trees | Linear | None = None
    scores, levels = None, {}
    classes = len(final.classes_)
    if kind in _AVERAGED:
        members = getattr(final, "estimators_", [final])
        check_size(sum(each.tree_.node_count for each in members), classes)
        trees = [_tree(each.tree_, each.tree_.value[:, 0]) for each in members]
        scores, insides = (
            final.predict_proba,
            _trees(trees, final, link=lambda sums: sums / len(trees)),
        )
    elif kind is ensemble.GradientBoostingClassifier and final.init in (None, "zero"):
        columns = np.eye(classes)[-final.estimators_.shape[1] :] * final.learning_rate
        trees = [
            _tree(each.tree_, each.tree_.value[:, 0] * column)
            for members in final.estimators_
            for each, column in zip(members, columns, strict=True)
        ]
        scores, insides = final.decision_function, _trees(trees, final, knows_base=False)
    elif kind is ensemble.HistGradientBoostingClassifier:
        scores, insides = final.decision_function, _histogram_trees(final)
        if final.is_categorical_ is not None:
            known = final._preprocessor.named_transformers_["encoder"].categories_
            pairs = zip(np.flatnonzero(final.is_categorical_).tolist(), known, strict=True)
            levels = {place: each[~pd.isna(each)].tolist() for place, each in pairs}
    elif (origin == "sklearn" and isinstance(final, LinearClassifierMixin)) or (
        kind is svm.SVC and final.kernel == "linear" and classes == 2
    ):
        scores = final.decision_function
        insides = Linear(lambda rows: by_class(final.decision_function(rows)))
    run = deciding(scores or final.predict)
    return Model(kind.__name__, run, insides=insides, levels=lambda rows: levels)


def _tree(nodes: Any, value: np.ndarray) -> Tree:
    """scikit-learn's trees compare in float32."""
    column = np.where(nodes.children_left < 0, -1, nodes.feature)
    edges = np.where(np.isinf(nodes.threshold), nodes.threshold, through_float32(nodes.threshold))
    return Tree(
        column, edges, nodes.missing_go_to_left, nodes.children_left, nodes.children_right, value
    )


def _trees(trees: list[Tree], final: Any, **how: Any) -> Trees:
    forest, _ = joined(
        trees, [{}] * len(trees), np.zeros(len(final.classes_)), final.n_features_in_
    )
    return Trees(forest, numbers, {}, **how)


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
    forest, left = joined(trees, codes, base, final.n_features_in_)
    return Trees(forest, lambda rows: numbers(final._preprocess_X(rows, reset=False)), left)
