"""Runs the code of docs/export.md on run/, and compares its answers with the export's."""

import re
import warnings
from pathlib import Path
from types import SimpleNamespace

import lightgbm
import numpy as np
import onnx

MANUAL = (Path(__file__).parents[1] / "docs/export.md").read_text()


def run_recipe(heading, rows):
    """Return the variables of the first code under a heading, given a CSV file or a frame."""
    code = re.search(rf"## `{heading}`.*?```python\n(.*?)```", MANUAL, re.DOTALL)[1]
    if isinstance(rows, str):
        code = code.replace("new_mail.csv", rows)
    else:
        code = re.sub(r"\nframe = .*", "", code)
    variables = {"frame": rows}
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        exec(code, variables)
    return SimpleNamespace(**variables)


def check_lightgbm(export, rows):
    served = run_recipe("model.txt", rows)
    labels = served.inputs["labels"]
    probabilities = served.probabilities
    if len(labels) == 2:
        assert labels[1] == (export.positive or export.labels[1])
        probabilities = np.column_stack([1 - probabilities, probabilities])
        decisions = served.flagged.astype(int)
    else:
        decisions = (probabilities / served.inputs["thresholds"]).argmax(1)
    expected = export.predict_proba(rows)[:, list(map(export.labels.index, labels))]
    assert abs(probabilities - expected).max() < 1e-9
    assert np.array(labels)[decisions].tolist() == export.predict(rows).tolist()
    return served


def check_onnx(export, rows):
    onnx.checker.check_model("run/model.onnx", full_check=True)
    served = run_recipe("model.onnx", rows)
    assert list(served.feed) == export.names
    assert served.labels.tolist() == export.predict(rows).tolist()
    assert abs(served.probabilities - export.predict_proba(rows)).max() < 1e-9
    return served.labels


def in_idiom(frame):
    """Return what model.txt makes of a frame as it is, with its words as pandas categories."""
    words = frame.select_dtypes(exclude=["number", "bool"])
    model = lightgbm.Booster(model_file="run/model.txt")
    return model.predict(frame.astype(dict.fromkeys(words, "category")))
