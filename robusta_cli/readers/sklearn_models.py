"""Anything with scikit-learn's interface. Each wrapper that we know is read as a change to what
it wraps. Any other class, even a subclass, is only asked for its answers."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn import calibration, compose, frozen, impute, model_selection, pipeline, preprocessing
from sklearn.base import BaseEstimator, is_regressor
from sklearn.feature_selection import SelectorMixin
from sklearn.model_selection._search import BaseSearchCV

from robusta_cli.errors import DataError, RobustaError
from robusta_cli.readers import catboost_models, lightgbm_models, xgboost_models
from robusta_cli.readers.library import (
    REGRESSION,
    Insides,
    Levels,
    LibraryModel,
    OnScores,
    Unreadable,
    by_class,
    is_torch_module,
    reader,
    unreadable,
)
from robusta_cli.readers.sklearn_classifiers import levels_of, of_classifier
from robusta_cli.tables.read.names import listing

_METHODS = {"predict", "predict_proba", "decision_function"}
_THRESHOLDS = (model_selection.FixedThresholdClassifier, model_selection.TunedThresholdClassifierCV)
_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)
_ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder)
Sources = dict[int, int]  # for those of a step's columns that still are one of the table's, which


def of_estimator(estimator: Any, width: int) -> LibraryModel:
    has_tags = isinstance(estimator, BaseEstimator) and not is_torch_module(_last_step(estimator))
    if has_tags and is_regressor(estimator):
        raise DataError(REGRESSION)
    model = _read(estimator, width)
    names = getattr(estimator, "feature_names_in_", None)
    # LightGBM makes up names for the columns of an array.
    if names is not None and model.names is None and model.kind != "LGBMClassifier":
        model = replace(model, names=list(names))
    return replace(model, width=getattr(estimator, "n_features_in_", 0) or model.width)


def _last_step(estimator: Any) -> Any:
    return estimator[-1] if type(estimator) is pipeline.Pipeline else estimator


def _package(kind: type) -> str:
    return kind.__module__.partition(".")[0]


def _read(estimator: Any, width: int) -> LibraryModel:
    """Whatever we make of an estimator, it gives its own decisions and probabilities."""
    if is_torch_module(_last_step(estimator)):
        return _behind_steps(estimator, width, reader("torch").of_module(estimator[-1]))
    name = type(estimator).__name__
    is_patched = _METHODS.intersection(getattr(estimator, "__dict__", ()))
    if _package(type(estimator)) == "catboost" and estimator.is_fitted() and not is_patched:
        return replace(catboost_models.of_classifier(estimator), kind=name)
    if np.ndim(getattr(estimator, "classes_", 0)) != 1:
        raise RobustaError("model should be a fitted classifier of one target: it has no classes_.")
    classes = pd.Index(estimator.classes_)

    def predict(rows: Any) -> np.ndarray:
        decided = classes.get_indexer(np.ravel(estimator.predict(rows)))
        if len(decided) != rows.shape[0] or (decided < 0).any():
            raise DataError("The model's predict gives answers that are not among its classes_.")
        return decided

    def scores(rows: Any) -> np.ndarray:
        for method in ("decision_function", "predict_proba"):
            if hasattr(estimator, method):
                outputs = by_class(getattr(estimator, method)(rows))
                if outputs.shape[1] == len(classes):
                    return outputs
        return np.eye(len(classes))[predict(rows)]

    reason = (
        f"{name} decides in a way that we do not read. Trees, linear models and ReLU "
        "networks can be read, in their library's own classes."
    )
    model = LibraryModel(name, scores, unreadable(reason))
    if not is_patched:
        model = _with_insides(estimator, model, width)
    if callable(getattr(_last_step(estimator), "objective", None)) and "LGBM" in model.kind:
        # With a loss of the user's own, its predict and predict_proba give raw scores.
        return replace(model, classes=classes.tolist())
    predict_proba = getattr(estimator, "predict_proba", None)
    return replace(
        model,
        classes=classes.tolist(),
        predict=predict,
        probabilities=predict_proba and (lambda rows: by_class(predict_proba(rows), 0.5)),
        with_missing=None,
    )


def _with_insides(estimator: Any, opaque: LibraryModel, width: int) -> LibraryModel:
    """Return our reading of an estimator, or `opaque` if we do not know its class."""
    kind = type(estimator)
    package = _package(kind)
    if package == "lightgbm" and not estimator.get_params().get("pred_early_stop"):
        return replace(lightgbm_models.of_booster(estimator.booster_), kind=opaque.kind)
    if package == "xgboost":
        booster = xgboost_models.best_rounds(estimator.get_booster())
        missing = np.nan if estimator.missing is None else estimator.missing
        return replace(xgboost_models.of_booster(booster, missing), kind=opaque.kind)
    if package != "sklearn":
        return opaque
    if kind is frozen.FrozenEstimator:
        return _read(estimator.estimator, width)
    if isinstance(estimator, BaseSearchCV):
        return _read(estimator.best_estimator_, width)
    if kind is pipeline.Pipeline:
        last = _read(estimator[-1], getattr(estimator[-1], "n_features_in_", width))
        return _behind_steps(estimator, width, last)
    if kind in _THRESHOLDS:
        return _thresholded(estimator, width)
    if kind is calibration.CalibratedClassifierCV:
        return _calibrated(estimator, opaque, width)
    return of_classifier(estimator, opaque)


def _response(estimator: Any, model: LibraryModel, methods: Any) -> tuple[OnScores | None, bool]:
    """Return how the first of `methods` that a two-class estimator has follows from its scores,
    for each class; and whether that is a probability."""
    if next(name for name in methods if hasattr(estimator, name)) == "predict_proba":
        return model.calibration, True
    return lambda scores: scores - scores[:, ::-1], False


def _thresholded(wrapper: Any, width: int) -> LibraryModel:
    inner = getattr(wrapper, "estimator_", wrapper.estimator)
    model = _read(inner, width)
    response, is_probability = _response(inner, model, np.ravel(wrapper._get_response_method()))
    if isinstance(wrapper, model_selection.FixedThresholdClassifier):
        label = wrapper.pos_label
        threshold = wrapper.threshold
    else:
        label = wrapper._curve_scorer._get_pos_label()
        threshold = wrapper.best_threshold_
    if threshold == "auto":
        threshold = 0.5 if is_probability else 0
    threshold = float(threshold)
    positive = 1 if label is None else wrapper.classes_.tolist().index(label)
    model = replace(model, positive=positive, threshold=threshold if is_probability else None)
    if response is None:
        return replace(model, insides=_unknown_probabilities(model))

    def rule(scores: np.ndarray) -> np.ndarray:
        return np.where(response(scores)[:, positive] >= threshold, positive, 1 - positive)

    return replace(model, rule=rule)


def _calibrated(wrapper: Any, opaque: LibraryModel, width: int) -> LibraryModel:
    first, *others = wrapper.calibrated_classifiers_
    model = _read(first.estimator, width)
    if others:
        reason = f"It averages {len(others) + 1} calibrated models. With ensemble=False it has one."
        return replace(opaque, insides=unreadable(reason))
    opaque = replace(opaque, levels=model.levels)
    if len(wrapper.classes_) > 2:
        reason = "It calibrates many classes, which may change their order. Two can be proved."
        return replace(opaque, insides=unreadable(reason))
    methods = ("decision_function", "predict_proba")
    response, is_probability = _response(first.estimator, model, methods)
    if response is None:
        return replace(opaque, insides=_unknown_probabilities(model))

    def calibrated(scores: np.ndarray) -> np.ndarray:
        responses = response(scores)
        if not (first.method == "temperature" and is_probability):
            responses = responses[:, 1]
        return by_class(first.calibrators[0].predict(responses).astype(float), 0.5)

    return replace(
        model,
        kind=f"Calibrated {model.kind}",
        calibration=calibrated,
        rule=lambda scores: calibrated(scores).argmax(1),
        positive=None,
        threshold=None,
    )


def _unknown_probabilities(model: LibraryModel) -> Any:
    def insides(rows: Any) -> Insides:
        model.insides(rows)  # its own reason comes first
        raise Unreadable(f"We do not know how {model.kind} makes probabilities of its scores.")

    return insides


def _behind_steps(whole: Any, width: int, last: LibraryModel) -> LibraryModel:
    """Return the model of a pipeline, whose `last` step has been read."""
    width = getattr(whole[0], "n_features_in_", 0) or width
    steps = Steps([step for _, step in whole.steps[:-1]], width)
    if not steps.steps:
        return last

    def insides(rows: Any) -> Insides:
        if steps.unknown:
            raise Unreadable(
                f"Its pipeline has a step that we do not read: {listing(steps.unknown)}. With only "
                "scalers, SimpleImputer, encoders and selectors before the classifier, it could be."
            )
        return last.insides(steps(rows)).behind(steps)

    def levels(rows: Any) -> Levels:
        known = dict(steps.levels)
        for place, cells in last.levels(steps(rows)).items():
            if place in steps.sources:
                source = steps.sources[place]
                known[source] = known[source] + cells if source in known else cells
        return known

    probabilities = last.probabilities
    return replace(
        last,
        kind=last.kind.removesuffix(" in a pipeline") + " in a pipeline",
        scores=lambda rows: last.scores(steps(rows)),
        probabilities=probabilities and (lambda rows: probabilities(steps(rows))),
        insides=insides,
        levels=levels,
        names=None,
        width=width,
    )


class Steps:
    """The steps of a pipeline before its classifier. They can be read if each output is affine in
    one number, or depends on one category."""

    def __init__(self, steps: list[Any], width: int) -> None:
        self.steps = [step for step in steps if step not in (None, "passthrough")]
        self.levels: Levels = {}
        self.unknown: list[str] = []  # the steps that cannot be read
        self.sources = self._through(steps, dict(enumerate(range(width))))

    def __call__(self, rows: Any) -> Any:
        for step in self.steps:
            rows = step.transform(rows)
        return rows

    def _through(self, steps: list[Any], sources: Sources) -> Sources:
        for step in steps:
            sources = self._after(step, sources)
        return sources

    def _after(self, step: Any, sources: Sources) -> Sources:
        """Return the sources of a step's outputs, and note its levels or that it is unknown."""

        def taken(places: Any) -> Sources:
            return {new: sources[old] for new, old in enumerate(places) if old in sources}

        kind = type(step)
        if step in (None, "passthrough"):
            return sources
        if kind is preprocessing.FunctionTransformer and not step.func:
            return sources
        if kind is frozen.FrozenEstimator:
            return self._after(step.estimator, sources)
        if kind is pipeline.Pipeline:
            return self._through([part for _, part in step.steps], sources)
        if kind is compose.ColumnTransformer and not step.transformer_weights:
            joined = {}
            for name, part, _ in step.transformers_:
                places = step._transformer_to_input_indices[name]
                if part != "drop" and len(places):
                    for place, source in self._after(part, taken(places)).items():
                        joined[step.output_indices_[name].start + place] = source
            return joined
        if isinstance(step, SelectorMixin) and _only_selects(kind):
            return taken(step.get_support(indices=True))
        if kind is impute.SimpleImputer and pd.isna(step.missing_values):
            return taken(np.flatnonzero(pd.notna(step.statistics_) | step.keep_empty_features))
        if kind in _ENCODERS and len(sources) == len(step.categories_):
            for place, categories in enumerate(step.categories_):
                self.levels.setdefault(sources[place], []).extend(levels_of(categories))
        elif kind not in _SCALERS or getattr(step, "clip", False):
            self.unknown.append(kind.__name__)
        return {}


def _only_selects(kind: Any) -> bool:
    if _package(kind) in ("sklearn", "robusta_cli"):
        return True
    return kind.transform is SelectorMixin.transform and kind._transform is SelectorMixin._transform
