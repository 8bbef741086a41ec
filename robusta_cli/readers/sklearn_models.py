"""Anything with scikit-learn's interface. Each wrapper that we know is read as a change to what
it wraps. Any other class, even a subclass, is only asked for its answers."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn import calibration, frozen, model_selection, pipeline
from sklearn.base import BaseEstimator, is_regressor
from sklearn.model_selection._search import BaseSearchCV
from torch import nn

from robusta_cli.errors import DataError, RobustaError
from robusta_cli.readers import (
    catboost_models,
    lightgbm_models,
    sklearn_classifiers,
    torch_models,
    xgboost_models,
)
from robusta_cli.readers.insides import Insides, OnScores, Unreadable
from robusta_cli.readers.library import REGRESSION, Levels, Model, by_class, unreadable
from robusta_cli.readers.sklearn_steps import Steps
from robusta_cli.tables.read.names import listing

_METHODS = {"predict", "predict_proba", "decision_function"}
_THRESHOLDS = (model_selection.FixedThresholdClassifier, model_selection.TunedThresholdClassifierCV)


def of_estimator(estimator: Any, width: int) -> Model:
    known = isinstance(estimator, BaseEstimator) and not _ends_in_torch(estimator)
    if known and is_regressor(estimator):
        raise DataError(REGRESSION)
    model = _read(estimator, width)
    names = getattr(estimator, "feature_names_in_", None)
    # LightGBM makes up names for the columns of an array.
    if names is not None and model.names is None and model.kind != "LGBMClassifier":
        model = replace(model, names=list(names))
    return replace(model, width=getattr(estimator, "n_features_in_", 0) or model.width)


def _ends_in_torch(estimator: Any) -> bool:
    return type(estimator) is pipeline.Pipeline and isinstance(estimator[-1], nn.Module)


def _read(estimator: Any, width: int) -> Model:
    """Whatever we make of an estimator, it gives its own decisions and probabilities."""
    if _ends_in_torch(estimator):
        return _behind(estimator, width, torch_models.of_module(estimator[-1]))
    kind = type(estimator)
    origin = kind.__module__.partition(".")[0]
    if origin == "catboost" and estimator.is_fitted() and not _METHODS & vars(estimator).keys():
        return replace(catboost_models.of_classifier(estimator), kind=kind.__name__)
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
                found = by_class(getattr(estimator, method)(rows))
                if found.shape[1] == len(classes):
                    return found
        return np.eye(len(classes))[predict(rows)]

    reason = (
        f"{kind.__name__} decides in a way that we do not read. Trees, linear models and ReLU "
        "networks can be read, in their library's own classes."
    )
    model = Model(kind.__name__, scores, unreadable(reason))
    if not _METHODS & getattr(estimator, "__dict__", {}).keys():
        model = _known(estimator, origin, model, width)
    probabilities = getattr(estimator, "predict_proba", None)
    return replace(
        model,
        classes=classes.tolist(),
        predict=predict,
        probabilities=probabilities and (lambda rows: by_class(probabilities(rows), 0.5)),
        with_missing=None,
    )


def _known(estimator: Any, origin: str, model: Model, width: int) -> Model:
    kind = type(estimator)
    if origin == "lightgbm" and not estimator.get_params().get("pred_early_stop"):
        return replace(lightgbm_models.of_booster(estimator.booster_), kind=model.kind)
    if origin == "xgboost":
        booster = xgboost_models.best_rounds(estimator.get_booster())
        missing = np.nan if estimator.missing is None else estimator.missing
        return replace(xgboost_models.of_booster(booster, missing), kind=model.kind)
    if origin != "sklearn":
        return model
    if kind is frozen.FrozenEstimator:
        return _read(estimator.estimator, width)
    if isinstance(estimator, BaseSearchCV):
        return _read(estimator.best_estimator_, width)
    if kind is pipeline.Pipeline:
        return _behind(
            estimator, width, _read(estimator[-1], getattr(estimator[-1], "n_features_in_", width))
        )
    if kind in _THRESHOLDS:
        return _thresholded(estimator, width)
    if kind is calibration.CalibratedClassifierCV:
        return _calibrated(estimator, model, width)
    return sklearn_classifiers.of_classifier(estimator, model)


def _behind(whole: Any, width: int, last: Model) -> Model:
    first = getattr(whole[0], "n_features_in_", 0) or width
    steps = Steps([step for _, step in whole.steps[:-1]], first)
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
        found = {place: list(each) for place, each in steps.levels.items()}
        for place, each in last.levels(steps(rows)).items():
            if place in steps.sources:
                found.setdefault(steps.sources[place], []).extend(each)
        return found

    probabilities = last.probabilities
    return replace(
        last,
        kind=last.kind.removesuffix(" in a pipeline") + " in a pipeline",
        scores=lambda rows: last.scores(steps(rows)),
        probabilities=probabilities and (lambda rows: probabilities(steps(rows))),
        insides=insides,
        levels=levels,
        names=None,
        width=first,
    )


def _response(estimator: Any, model: Model, methods: Any) -> tuple[OnScores | None, bool]:
    """Return how the first of `methods` that a two-class estimator has follows from its scores,
    for each class; and whether that is a probability."""
    if next(name for name in methods if hasattr(estimator, name)) == "predict_proba":
        return model.calibration, True
    return lambda scores: scores - scores[:, ::-1], False


def _thresholded(wrapper: Any, width: int) -> Model:
    inner = getattr(wrapper, "estimator_", wrapper.estimator)
    model, methods = _read(inner, width), np.ravel(wrapper._get_response_method())
    response, is_probability = _response(inner, model, methods)
    if isinstance(wrapper, model_selection.FixedThresholdClassifier):
        label, threshold = wrapper.pos_label, wrapper.threshold
    else:
        label, threshold = wrapper._curve_scorer._get_pos_label(), wrapper.best_threshold_
    threshold = 0.5 * is_probability if isinstance(threshold, str) else float(threshold)
    positive = 1 if label is None else wrapper.classes_.tolist().index(label)
    model = replace(model, positive=positive, threshold=threshold if is_probability else None)
    if response is None:
        return replace(model, insides=_unknown_probabilities(model))
    return replace(
        model,
        rule=lambda scores: np.where(
            response(scores)[:, positive] >= threshold, positive, 1 - positive
        ),
    )


def _calibrated(wrapper: Any, whole: Model, width: int) -> Model:
    first, *others = wrapper.calibrated_classifiers_
    model = _read(first.estimator, width)
    response, _ = _response(first.estimator, model, ("decision_function", "predict_proba"))
    if others:
        reason = f"It averages {len(others) + 1} calibrated models. With ensemble=False it has one."
        return replace(whole, insides=unreadable(reason))
    if len(wrapper.classes_) > 2:
        reason = "It calibrates many classes, which may change their order. Two can be proved."
        return replace(whole, insides=unreadable(reason), levels=model.levels)
    if response is None:
        return replace(whole, insides=_unknown_probabilities(model), levels=model.levels)

    def calibrated(scores: np.ndarray) -> np.ndarray:
        given = response(scores)
        both = first.method == "temperature" and not hasattr(first.estimator, "decision_function")
        found = first.calibrators[0].predict(given if both else given[:, 1])
        return by_class(found.astype(np.float64), 0.5)

    return replace(
        model,
        kind=f"Calibrated {model.kind}",
        calibration=calibrated,
        rule=lambda scores: calibrated(scores).argmax(1),
        positive=None,
        threshold=None,
    )


def _unknown_probabilities(model: Model) -> Any:
    def insides(rows: Any) -> Insides:
        model.insides(rows)  # its own reason comes first
        raise Unreadable(f"We do not know how {model.kind} makes probabilities of its scores.")

    return insides
