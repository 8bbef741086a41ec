"""Check a folder of `select` on its test rows: ONNX Runtime against `predict`, and, if it was made
with fpr=, its recall against LightGBM's on the same columns.

usage: python scripts/check_export.py DIR FILE target=COLUMN [the other reading keys of that run]
"""

import sys

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd

from robusta_cli.defence.audit.scores import Estimate
from robusta_cli.defence.select.operating_point import threshold
from robusta_cli.runtime.export import Export, load_export
from robusta_cli.runtime.onnx_model import to_onnx
from robusta_cli.tables.prepare.table import PreparedTable, prepare
from robusta_cli.tables.read.options import TableOptions


def disagreements(export: Export, frame: pd.DataFrame) -> tuple[int, int]:
    """Count them, and the rows: the given ones, and again with blank and unseen cells."""
    draws, frame = np.random.default_rng(0), frame[export.names]
    feed = {}
    for feature in export.encoder.features:
        number, draw = feature.kind == "number", draws.random(len(frame))
        cells = frame[feature.name].to_numpy(float if number else object)
        cells = cells if number else np.where(pd.isna(cells), "", cells.astype(str)).astype(object)
        odd = cells.copy()
        odd[draw < 0.2] = 1e9 if number else "unseen"
        odd[draw < 0.1] = np.nan if number else ""
        feed[feature.name] = np.r_[cells, odd]
    session = onnxruntime.InferenceSession(to_onnx(export))
    labels = session.run(None, {name: cells[:, None] for name, cells in feed.items()})[0]
    return int((labels != export.predict(pd.DataFrame(feed))).sum()), len(labels)


def beside_lightgbm(export: Export, table: PreparedTable, fpr: float) -> None:
    """LightGBM has its defaults, and the export's rows to fit on and to set its threshold on."""
    x = export.encoder.cells(table.frame, fill=False)
    y = table.y == table.labels.index(export.positive)
    fit, held_out = table.train[table.parts[0]], table.train[np.concatenate(table.parts[1:])]
    model = lightgbm.LGBMClassifier(verbose=-1, n_jobs=1).fit(x[fit], y[fit])
    scores = model.booster_.predict(x, raw_score=True)
    flagged = {
        "Export": export.predict(table.frame) == export.positive,
        "LightGBM": scores > threshold(scores[held_out[~y[held_out]]], fpr),
    }
    for name, flags in flagged.items():
        recall, alarms = (Estimate.of(flags[table.test][y[table.test] == side]) for side in (1, 0))
        rate = f"{alarms.value:.2f} ({alarms.low:.2f} to {alarms.high:.2f})"
        print(f"{name}: recall {recall}, false alarms {rate}")


def check(folder: str, path: str, *keys: str) -> None:
    export = load_export(folder)
    options = TableOptions.model_validate(dict(key.split("=", 1) for key in keys))
    table = prepare(path, options, export.manifest["config"]["seed"])
    wrong, rows = disagreements(export, table.frame.iloc[table.test])
    print(f"ONNX Runtime and predict disagree on {wrong} of {rows:,} rows.")
    if fpr := export.manifest["operating_point"]["fpr"]:
        beside_lightgbm(export, table, fpr)


if __name__ == "__main__":
    check(*sys.argv[1:])
