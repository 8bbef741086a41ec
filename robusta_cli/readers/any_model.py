"""From whatever a user gives as a model to the reader for it. Only that library is imported.

A file is tried in a process of its own first, since a damaged one can crash its library.
"""

import os
import re
import subprocess
import sys
from codecs import BOM_UTF8
from pathlib import Path
from typing import Any

import numpy as np

from robusta_cli.errors import DataError, RobustaError
from robusta_cli.export.export import Export, load_export
from robusta_cli.readers.library import (
    LibraryModel,
    Outputs,
    check_bytes,
    is_torch_module,
    reader,
    unreadable,
)
from robusta_cli.tables.read.inputs import blaming

MOST_SECONDS = 300
_FORMATS = (
    "LightGBM's text, XGBoost's JSON or UBJSON, CatBoost's CBM or JSON, ONNX, or the folder that "
    "`select` wrote"
)
_PICKLES = {".pkl", ".pickle", ".joblib", ".sav", ".pt", ".pth", ".dill"}
_BEGINNINGS = {
    "LightGBM": rb"\s*tree(\s|$)",
    "XGBoost": rb"\s*\{.*learner",
    "CatBoost": rb'CBM1|\s*\{.*"(ctr_data|features_info)"',  # the first key of its JSON
    "ONNX": rb"\x08",  # the field that holds the format's version
}
_REFUSED = 2


def model_of(model: Any, width: int) -> LibraryModel | Export:
    """`width` is that of the rows, for a pipeline that does not know its own."""
    if isinstance(model, LibraryModel):  # a file that has been opened already
        return model
    if isinstance(model, str | os.PathLike):
        return open_model(Path(model).expanduser())
    predict = getattr(model, "predict", None)
    if getattr(predict, "__module__", "").startswith("robusta_cli."):
        export = getattr(model, "export_", model)
        if isinstance(export, Export):
            return export
    package = type(model).__module__.partition(".")[0]
    if package in ("lightgbm", "xgboost") and type(model).__name__ == "Booster":
        return reader(package).of_booster(model)
    if is_torch_module(model):
        return reader("torch").of_module(model)
    if predict or hasattr(type(model), "predict"):
        return reader("sklearn").of_estimator(model, width)
    if callable(model):
        return _of_function(model)
    raise RobustaError(
        "model should be a fitted classifier, a function from rows to scores, or a file."
    )


def _of_function(function: Any) -> LibraryModel:
    def run(rows: Any) -> np.ndarray:
        outputs = np.asarray(function(rows))
        if outputs.shape[:1] != rows.shape[:1] or outputs.ndim > 2:
            raise DataError(
                "The function should give a score, or one for each class, for each row."
            )
        if outputs.dtype.kind != "f" and outputs.ndim == 1:
            raise DataError("The function gives labels. Give scores, or the classifier itself.")
        return outputs

    reason = "A function shows nothing of what is inside. Give the model itself."
    return Outputs().model("A function", run, unreadable(reason))


def open_model(path: Path) -> LibraryModel | Export:
    if path.is_dir():
        return load_export(path)
    kind = _kind_of(path)
    _try(kind, path)
    return reader(kind.lower()).read(path)


def _kind_of(path: Path) -> str:
    if not path.is_file():
        raise DataError(f"{path} is not a file. A model is {_FORMATS}.")
    with blaming(path):
        check_bytes(path.stat().st_size)
    with path.open("rb") as file:
        head = file.read(4096).removeprefix(BOM_UTF8)
    for kind, beginning in _BEGINNINGS.items():
        if re.match(beginning, head, re.DOTALL):
            return kind
    if head.startswith(b"\x80") or path.suffix.lower() in _PICKLES:
        raise DataError(
            f"{path} is a pickle, and loading one can run any code. If you trust it, load it "
            "in Python and call robusta_cli.audit(model, X, y)."
        )
    raise DataError(
        f"{path} is not a model that audit reads: {_FORMATS}. Use the library's save_model, "
        "or call robusta_cli.audit(model, X, y) in Python."
    )


def _try(kind: str, path: Path) -> None:
    command = [sys.executable, "-P", "-m", __name__, kind, str(path)]
    try:
        trial = subprocess.run(command, capture_output=True, timeout=MOST_SECONDS, check=False)
    except subprocess.TimeoutExpired:
        raise DataError(f"{path}: {kind} could not read it in {MOST_SECONDS} seconds.") from None
    if trial.returncode == _REFUSED:
        raise DataError(f"{path}: {trial.stdout.decode(errors='replace').splitlines()[-1]}")
    if trial.returncode:
        raise DataError(f"{path}: It is damaged, cut short or not a model: {kind} cannot read it.")


if __name__ == "__main__":
    try:
        reader(sys.argv[1].lower()).read(Path(sys.argv[2]))
    except RobustaError as error:
        sys.stdout.buffer.write(f"\n{error}".encode())
        sys.exit(_REFUSED)
