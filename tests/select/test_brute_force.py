"""`select`'s figures, against an attacker who tries everything on the export's own `predict`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from attacker import COLOURS, attackers

from robusta_cli import load_export

pytestmark = pytest.mark.slow


def table(rows, seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.integers(0, 9, (rows, 3)).astype(float), columns=list("abc"))
    frame["size"] = rng.integers(40, size=rows) / 8
    frame["colour"] = rng.choice(COLOURS, rows).astype(object)
    frame["flag"] = rng.integers(2, size=rows).astype(float)
    score = frame.a - 0.6 * frame.b + 0.5 * frame.c + frame.flag + 2 * (frame.colour == "café")
    labels = (score + rng.normal(size=rows) > 4.5).astype(int)
    for name in ("a", "colour"):
        frame.loc[rng.random(rows) < 0.08, name] = np.nan
    return frame.assign(share=frame.a / (frame.b + 1)), labels


@pytest.mark.parametrize(
    ("kind", "keys"),
    [
        ("one way", "fpr=0.2 model.clean_weight=0.95 keep=a,b"),
        ("deletion", "k=4 model.clean_weight=1 keep=a"),
        ("l1", "k=4 keep=a model.clean_weight=1"),
        ("relations", "k=2 keep=a,colour"),  # b, c and flag still bind the attacker
        ("derived", "k=2 keep=share,c"),  # share follows columns that the model does not read
        ("relations", "model=additive method=random k=3 keep=a,colour model.steps=60"),
    ],
)
def test_the_attacked_and_the_proved_figures_are_those_of_brute_force(robusta, kind, keys):
    attacker = attackers(np.random.default_rng(1))[kind]
    for name, size, seed in (("train.csv", 400, 1), ("test.csv", 40, 2)):
        rows, labels = table(size, seed)
        rows.assign(label=labels).to_csv(name, index=False)
    Path("threat.yaml").write_text(json.dumps(attacker.spec(rows.columns)))
    result = robusta.json(
        "select train.csv test=test.csv target=label categorical=colour threat=threat.yaml "
        f"metric=accuracy evidence=false proof_limit=600 out=run {keys}"
    )

    export = load_export("run")
    clean = export.predict(rows) == labels.astype(str)
    tried = attacker.tries(rows[attacker.attacks(labels)])
    fooled = export.predict(tried) != labels[tried.index].astype(str)
    broken = clean & rows.index.isin(tried.index[fooled])
    standing = clean & ~broken
    assert broken.any() and standing.any()
    figures = [result[name]["mean"] for name in ("clean", "white_box", "certified")]
    assert figures == pytest.approx([100 * marks.mean() for marks in (clean, standing, standing)])
    assert sorted(pd.read_csv("run/evasions.csv").source_row) == rows.index[broken].tolist()
