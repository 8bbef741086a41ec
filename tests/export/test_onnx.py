"""ONNX Runtime gives `predict`'s answers."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

from robusta_cli import RobustaClassifier
from robusta_cli.export.onnx_model import to_onnx


@pytest.mark.parametrize(
    ("model", "classes"),
    [("adversarial", 3), ("certified", 2), ("additive", 3), ("boosting", 2), ("boosting", 3)],
)
def test_labels_and_probabilities_agree(model, classes):
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=150)
    X = pd.DataFrame(
        {
            "label": rng.normal(y).round(1) / 1000 + 1e6,  # float32 would not tell these apart
            "v5": rng.poisson(1 + 3 * y).astype(float),
            "kind é": np.array(["Web", "shop", "7"], object)[(y + (rng.random(150) < 0.3)) % 3],
            "flag": rng.random(150) < 0.2 + 0.3 * y,
        }
    )
    options = {"method": "all", "evidence": False, "training": {"steps": 40}, "eps": 0.01}
    fitted = RobustaClassifier(threat="linf", model=model, positive=1, fpr=0.2, **options)
    export = fitted.fit(X, y).export_
    X = X.astype({"flag": str})
    X.loc[:5, "label"] = [np.nan, np.inf, 1e200, -1e200, 0, 1e6]
    X.loc[4:8, "kind é"] = ["", "unseen", "WEB", "7.0", "nan"]
    X.loc[7:9, "flag"] = ["1", "0.0", ""]

    onnx.checker.check_model(content := to_onnx(export), full_check=True)
    session = onnxruntime.InferenceSession(content)
    assert [each.name for each in session.get_inputs()] == export.names
    labels, chances = session.run(None, {name: X[[name]].to_numpy() for name in export.names})
    assert labels.tolist() == export.predict(X).tolist() and len(set(labels)) == classes
    assert chances == pytest.approx(export.predict_proba(X), abs=1e-9)
