"""Write this folder's exports, and what they answer: `python tests/format4/make.py`.

Run it when format 4 gains a field. Once that format is released, delete this script instead.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

HERE = Path(__file__).parent
TABLE = HERE / "table.csv"
ROWS = 200


def write_table():
    """The label follows a number, a blank and a set of levels, so that trees split on each."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "a": rng.integers(20, size=ROWS),
            "b": rng.normal(size=ROWS).round(2),
            "colour": rng.choice(["blue", "green", "grey", "red"], ROWS),
            "flag": rng.integers(2, size=ROWS),
        }
    )
    table = table.mask(rng.random(table.shape) < 0.15)
    lead = table["a"].fillna(25) / 5 + table["b"].fillna(0) + table["colour"].isin(["blue", "red"])
    table.assign(label=(lead > lead.median()).astype(int)).to_csv(TABLE, index=False)


def robusta(*words):
    command = [sys.executable, "-m", "robusta_cli", *words, "format=json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def write_export(model):
    """Return what the export answers. Of its folder, keep only what `load_export` opens."""
    folder = HERE / model
    shutil.rmtree(folder, ignore_errors=True)
    with TemporaryDirectory() as temporary:
        out = Path(temporary, "run")
        options = ["target=label", f"model={model}", "method=all", "evidence=false", "eps=0.1"]
        robusta("select", TABLE, *options, f"out={out}")
        others = shutil.ignore_patterns("report.html", "findings.json", "evasions.csv", "model.*")
        shutil.copytree(out, folder, ignore=others)
    certified = robusta("audit", folder, TABLE, "target=label")["certified"]["mean"]
    return robusta("predict", folder, TABLE, "prove=true") | {"certified": certified}


if __name__ == "__main__":
    write_table()
    answers = {model: write_export(model) for model in ("robust_trees", "additive")}
    (HERE / "predicted.json").write_text(json.dumps(answers) + "\n")
