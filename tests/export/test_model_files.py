"""Stock LightGBM serves `model.txt` as `predict` serves the export."""

import io

import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch

from robusta_cli.attacks.region import TensorThreat
from robusta_cli.classifiers.base import Task
from robusta_cli.classifiers.catalog import trainer_of
from robusta_cli.export.export import Calibration, Export
from robusta_cli.export.lightgbm_model import to_lightgbm
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.tables.prepare.table import prepare
from robusta_cli.tables.read.options import TableOptions

LEVELS = {
    "town": ["Köln", 'say "hi"', "a=b", "7"],
    "flag": [0, 1],
    "sign": [-1, 0, 1],
    "zip": [0.5, 40, 90210],
    "truth": [False, True],
}
UNSEEN = {"town": "Bonn", "flag": 2, "sign": -999, "zip": 41, "truth": None}


def table(rows, seed, classes):
    rng = np.random.default_rng(seed)
    codes = {name: rng.integers(len(levels), size=rows) for name, levels in LEVELS.items()}
    number, stamp = rng.normal(size=rows).round(1), rng.integers(50, size=rows)
    frame = pd.DataFrame({name: np.array(LEVELS[name], object)[at] for name, at in codes.items()})
    frame = frame.assign(**{'an "odd": [name]=$': number, "stamp": stamp + 17e11})
    lead = sum(at % 2 for at in codes.values()) + number + stamp / 25
    return frame.mask(rng.random(frame.shape) < 0.1), pd.qcut(lead, classes, labels=False)


@pytest.mark.parametrize(
    ("model", "classes"), [("robust_trees", 2), ("robust_trees", 3), ("boosting", 2)]
)
def test_it_gives_the_exports_probabilities_and_decisions(model, classes):
    frame, y = table(300, 0, classes)
    frame.assign(y=y).to_csv("train.csv", index=False)
    prepared = prepare("train.csv", TableOptions(target="y", categorical="sign,zip"))
    x = torch.from_numpy(prepared.encoder.cells(prepared.frame))
    task = Task(
        x, torch.tensor(prepared.y), torch.ones(300), classes, TensorThreat.none(x[0]), None, None
    )
    form = trainer_of(model).fit(task, ModelSettings()).state()
    calibration = Calibration(0.8, [0.4, -0.7, 0.1][:classes])
    export = Export(
        prepared.encoder, form, prepared.labels, prepared.reading, {}, None, calibration
    )
    booster = lightgbm.Booster(model_str=to_lightgbm(export))
    assert booster.feature_importance().all() and len(export.names) == 7
    assert booster.dump_model()["feature_names"][5] == "an__odd_:_[name]=$"

    new = table(400, 1, classes)[0]
    for row, (name, level) in enumerate(UNSEEN.items()):
        new.loc[row::15, name] = level
    new = pd.read_csv(io.StringIO(new.to_csv(index=False)))
    chances = booster.predict(new.astype({"town": "category", "truth": float}))
    chances = np.c_[1 - chances, chances] if classes == 2 else chances
    assert abs(chances - export.predict_proba(new)).max() < 1e-9
    decided = np.array(export.labels)[(chances / export.thresholds).argmax(1)]
    assert (decided == export.predict(new)).all() and (
        decided != chances.argmax(1).astype(str)
    ).any()
