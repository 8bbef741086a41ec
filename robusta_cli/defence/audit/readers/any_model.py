"""From whatever a user gives as a model to the reader for it."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from robusta_cli.defence.audit.readers import lightgbm_models, sklearn_models, xgboost_models
from robusta_cli.defence.audit.readers.files import open_model
from robusta_cli.defence.audit.readers.model import Model, by_class
from robusta_cli.errors import DataError, RobustaError
from robusta_cli.runtime.export import Export


def model_of(model: Any, width: int) -> Model | Export:
    origin = type(model).__module__.partition(".")[0], type(model).__name__
    if isinstance(model, str | os.PathLike):
        return open_model(Path(model).expanduser())
    if isinstance(export := getattr(model, "export_", model), Export):
        return export
    if origin == ("lightgbm", "Booster"):
        return lightgbm_models.of_booster(model)
    if origin == ("xgboost", "Booster"):
        return xgboost_models.of_booster(model)
    if hasattr(model, "predict"):
        return sklearn_models.of_estimator(model, width)
    if callable(model):
        return _of_function(model)
    raise RobustaError(
        "model should be a fitted classifier, a function from rows to scores, or a file."
    )


def _of_function(function: Any) -> Model:
    """A lone score is a probability if all of the first call's are, and else a margin."""
    middle: list[float] = []

    def run(rows: Any) -> tuple[np.ndarray, np.ndarray]:
        found = np.asarray(function(rows))
        if found.shape[:1] != (len(rows),) or found.ndim > 2:
            raise DataError(
                "The function should give a score, or one for each class, for each row."
            )
        if found.dtype.kind != "f" and found.ndim == 1:
            raise DataError("The function gives labels. Give scores, or the classifier itself.")
        middle.append(middle.pop() if middle else 0.5 * ((found >= 0) & (found <= 1)).all())
        scores = by_class(found, middle[0])
        return scores, scores.argmax(1)

    return Model("A function", run)
