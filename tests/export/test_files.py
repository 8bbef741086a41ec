"""`predict`, `prove`, model.txt and model.onnx agree on a file as people save it."""

import json
from pathlib import Path

import numpy as np
import pytest
from odd_files import CODE, SEEDS, THREAT, odd_table, saved, within_reach
from recipes import check_lightgbm, check_onnx

from robusta_cli import load_export, prove


@pytest.mark.slow
@pytest.mark.parametrize("coded", [False, True])
@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("seed", SEEDS)
def test_every_way_to_serve_an_export_agrees(robusta, seed, suffix, coded):
    table = odd_table(np.random.default_rng([seed, len(suffix), coded]))
    name = f"rows{suffix}"
    rows = saved(table, name)
    Path("threat.yaml").write_text(json.dumps(THREAT))
    robusta(
        f"select {name} target=label threat=threat.yaml keep=count,rate,place,member out=run "
        "evidence=false dial=false model.clean_weight=0.9",
        *[f"missing={CODE}"] * coded,
    )
    export = load_export("run")
    answers = export.predict(rows)
    assert robusta.json(f"predict run {name}")["predictions"] == answers.tolist()
    check_lightgbm(export, name if suffix == ".csv" else rows)
    check_onnx(export, rows)

    some = rows[:60].copy()
    some["count"] = some["count"].mask(coded & (some["count"] == CODE))
    tried = within_reach(some, [*rows.place.unique(), "unseen"], [False, True, None])
    same = tried.assign(same=export.predict(tried) == answers[tried.index]).same
    holds = same.groupby(level=0).all()
    assert 0 < holds.sum() < len(some)
    assert prove(export, name)[:60].tolist() == holds.tolist()
