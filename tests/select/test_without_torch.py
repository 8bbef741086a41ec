"""With trees, nothing from `select` to a proved prediction needs torch."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

COMMANDS = """
from robusta_cli import RobustaClassifier
from robusta_cli.cli.main import main
import pandas as pd

for line in (
    "select train.csv test=test.csv target=y k=2 out=run",
    "audit run/model.txt test.csv train=train.csv target=y",
    "predict run test.csv prove=true",
):
    assert main([*line.split(), "format=json"]) == 0
    print("---", flush=True)
rows = pd.read_csv("train.csv")
RobustaClassifier(k=2, evidence=False).fit(rows.drop(columns="y"), rows.y).prove(rows.iloc[:, :-1])
"""


def table(rows, seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=rows)
    frame = pd.DataFrame(rng.normal(np.outer(y, [2.5, 1.5, 0])).round(2), columns=list("abc"))
    return frame.assign(a_again=frame.a + 0.01, town=rng.choice(["Ulm", "Kiel"], rows), y=y)


@pytest.mark.slow
def test_select_audit_and_proofs_run_where_torch_and_hydra_cannot_be_imported():
    table(400, 0).to_csv("train.csv", index=False)
    test = table(100, 1)
    test.to_csv("test.csv", index=False)
    Path("barred").mkdir()
    for name in ("torch", "hydra"):
        Path(f"barred/{name}.py").write_text(f"raise ImportError('no {name} here')")
    path = os.pathsep.join(["barred", *sys.path])
    done = subprocess.run(
        [sys.executable, "-c", COMMANDS],
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr

    selected, audited, predicted = map(json.loads, done.stdout.split("---")[:3])
    assert {"LASSO", "Top k by mutual information", "Random"} <= selected["baselines"].keys()
    right = test.y.astype(str) == predicted["predictions"]
    proved = 100 * (right & np.array(predicted["proved"])).mean()
    assert 60 < proved < 100 * right.mean()
    assert selected["certified"]["mean"] == audited["certified"]["mean"] == pytest.approx(proved)
