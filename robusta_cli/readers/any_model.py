"""From whatever a user gives as a model to the reader for it."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from robusta_cli.errors import DataError, RobustaError
from robusta_cli.export.export import Export
from robusta_cli.readers import (
    lightgbm_models,
    sklearn_models,
    torch_models,
    xgboost_models,
)
from robusta_cli.readers.files import open_model
from robusta_cli.readers.library import Model, Outputs, unreadable


def model_of(model: Any, width: int) -> Model | Export:
    origin = type(model).__module__.partition(".")[0], type(model).__name__
    if isinstance(model, str | os.PathLike):
        return open_model(Path(model).expanduser())
    ours = getattr(getattr(model, "predict", None), "__module__", "").startswith("robusta_cli.")
    if ours and isinstance(export := getattr(model, "export_", model), Export):
        return export
    if origin == ("lightgbm", "Booster"):
        return lightgbm_models.of_booster(model)
    if origin == ("xgboost", "Booster"):
        return xgboost_models.of_booster(model)
    if isinstance(model, nn.Module):
        return torch_models.of_module(model)
    if hasattr(type(model), "predict") or hasattr(model, "predict"):
        return sklearn_models.of_estimator(model, width)
    if callable(model):
        return _of_function(model)
    raise RobustaError(
        "model should be a fitted classifier, a function from rows to scores, or a file."
    )


def _of_function(function: Any) -> Model:
    outputs = Outputs()

    def scores(rows: Any) -> np.ndarray:
        found = np.asarray(function(rows))
        if found.shape[:1] != rows.shape[:1] or found.ndim > 2:
            raise DataError(
                "The function should give a score, or one for each class, for each row."
            )
        if found.dtype.kind != "f" and found.ndim == 1:
            raise DataError("The function gives labels. Give scores, or the classifier itself.")
        return outputs.scores(found)

    return Model(
        "A function",
        scores,
        unreadable("A function shows nothing of what is inside. Give the model itself."),
        probabilities=lambda rows: outputs.calibration(scores(rows)),
        calibration=outputs.calibration,
    )
