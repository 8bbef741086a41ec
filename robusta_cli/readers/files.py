"""Opening a model file. It is tried in a process of its own first, since a damaged one can crash
the library that reads it."""

import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from robusta_cli.errors import DataError, RobustaError
from robusta_cli.export.export import Export, load_export
from robusta_cli.readers.library import Model

MOST_BYTES = 256 * 2**20
MOST_SECONDS = 300
_FORMATS = (
    "LightGBM's text, XGBoost's JSON or UBJSON, CatBoost's CBM or JSON, ONNX, or the folder that "
    "`select` wrote"
)
_PICKLES = {".pkl", ".pickle", ".joblib", ".sav", ".pt", ".pth", ".dill"}
_CATBOOST = rb'"(ctr_data|features_info)"'  # the first key of its JSON
_REFUSED = 2


def open_model(path: Path) -> Model | Export:
    if path.is_dir():
        return load_export(path)
    _try(kind := _kind_of(path), path)
    return _read(kind, path)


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


def _kind_of(path: Path) -> str:
    if not path.is_file():
        raise DataError(f"{path} is not a file. A model is {_FORMATS}.")
    if (size := path.stat().st_size) > MOST_BYTES:
        raise DataError(
            f"{path} has {size / 2**20:,.0f} MiB, and the limit for a model is {MOST_BYTES >> 20}."
        )
    with path.open("rb") as file:
        head = file.read(4096).removeprefix(b"\xef\xbb\xbf")
    if head.split()[:1] == [b"tree"]:
        return "LightGBM"
    if head.lstrip().startswith(b"{") and b"learner" in head:
        return "XGBoost"
    if head.startswith(b"CBM1") or (head.lstrip().startswith(b"{") and re.search(_CATBOOST, head)):
        return "CatBoost"
    if head.startswith(b"\x08"):  # the field that holds the format's version
        return "ONNX"
    if head.startswith(b"\x80") or path.suffix.lower() in _PICKLES:
        raise DataError(
            f"{path} is a pickle, and loading one can run any code. If you trust it, load it "
            "in Python and call robusta_cli.audit(model, X, y)."
        )
    raise DataError(
        f"{path} is not a model that audit reads: {_FORMATS}. Use the library's save_model, "
        "or call robusta_cli.audit(model, X, y) in Python."
    )


def _read(kind: str, path: Path) -> Model:
    return import_module(f"{__package__}.{kind.lower()}_models").read(path.read_bytes())


if __name__ == "__main__":
    try:
        _read(sys.argv[1], Path(sys.argv[2]))
    except RobustaError as error:
        sys.stdout.buffer.write(f"\n{error}".encode())
        sys.exit(_REFUSED)
