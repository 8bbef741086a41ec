"""From a model and rows, as a user gives them, to an `Audit`."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from robusta_cli.defence.audit.audited import Data, of_export, of_model
from robusta_cli.defence.audit.auditor import Auditor
from robusta_cli.defence.audit.findings import Audit
from robusta_cli.defence.audit.readers import lightgbm_models, sklearn_models, xgboost_models
from robusta_cli.defence.audit.readers.files import open_model
from robusta_cli.defence.audit.readers.model import Model, by_class
from robusta_cli.defence.audit.scores import Scores
from robusta_cli.defence.timetable import Timetable
from robusta_cli.errors import DataError, RobustaError
from robusta_cli.runtime.export import Export
from robusta_cli.threads import computing
from robusta_cli.threats.spec import ThreatSpec
from robusta_cli.threats.spec.relations import parse_relation

MAIN_SHARE = 0.75  # of the time; the rest is for the report's further evidence


def examine(
    model: Model | Export,
    data: Data,
    spec: ThreatSpec,
    eps: float | None,
    timetable: Timetable,
    row_names: np.ndarray,
    balanced: bool = False,
    seed: int = 0,
) -> Audit:
    related = {
        name for text in spec.relations for part in parse_relation(text) for name in part.weights
    }
    data = replace(data, related=related)
    with computing():
        subject = of_export(model, data) if isinstance(model, Export) else of_model(model, data)
        ignored = [name for place, name in enumerate(data.names) if place not in subject.places]
        examination = Auditor(subject, spec, eps, [*ignored, *data.dropped], seed)
        threat, rows = examination.resolved(), np.arange(len(subject.y))
        timetable.progress.step("Attacking and proving", 0, 1)
        found = examination.measure(threat, rows, MAIN_SHARE * timetable.seconds_left)
        timetable.progress.step("Attacking and proving", 1, 1)
        scores = Scores.of(found, subject.labels, balanced, threat.attackers)
        notes = [*data.notes, *examination.notes(row_names[subject.rows]), *sorted(found.warnings)]
        audit = Audit(
            examination,
            data,
            threat,
            found,
            scores,
            examination.evasions(threat, rows, found),
            timetable,
            notes,
        )
    if audit.undecided and found.certified is not None:
        notes.append(
            f"Rows left undecided: {audit.undecided:,}. A longer time_limit may settle them."
        )
    return audit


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


def frame_of(rows: Any) -> pd.DataFrame:
    """Take a pandas or polars frame, or an array, whose columns are named x0, x1 and so on."""
    if hasattr(rows, "to_pandas"):
        rows = rows.to_pandas()
    if not isinstance(rows, pd.DataFrame):
        array = rows.toarray() if hasattr(rows, "toarray") else np.asarray(rows)
        if array.ndim != 2:
            raise DataError("X should be a DataFrame, or an array of rows and columns.")
        rows = pd.DataFrame(array).infer_objects().add_prefix("x")
    if not rows.size:
        raise DataError("X is empty.")
    return rows.astype({name: float for name, dtype in rows.dtypes.items() if dtype.kind == "f"})
