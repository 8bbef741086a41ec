"""What `select` learns, tests on and writes, when it is told nothing."""

import json
import pickle
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest

from robusta_cli import RobustaClassifier, audit, load_export, prove

pytestmark = pytest.mark.slow
ROWS = 800
RNG = np.random.default_rng(0)
LABEL = RNG.integers(2, size=ROWS)
NOISE = RNG.normal(size=ROWS).round(2)


@pytest.fixture
def select(robusta):
    def select(table, threat, *words, encoding="utf-8"):
        table.to_csv("rows.csv", index=False, encoding=encoding)
        Path("threat.yaml").write_text(json.dumps(threat))
        line = "select rows.csv target=label threat=threat.yaml out=run evidence=false dial=false"
        return robusta.json(line, *words)

    return select


@pytest.mark.parametrize(
    "sign",
    [
        np.where(LABEL, np.nan, RNG.integers(1, 4, ROWS)),
        np.where(LABEL, "x", ""),
        np.where(LABEL, "ReAdme", "rEaDme"),
    ],
    ids=["a blank", "a tick", "letter case"],
)
def test_whatever_differs_can_tell_the_class(select, sign):
    table = pd.DataFrame({"sign": sign, "noise": NOISE, "label": LABEL})
    assert select(table, {"frozen": ["sign"]})["clean"]["mean"] == 100


def test_hundreds_of_levels_are_told_apart(select):
    seller = np.random.default_rng(0).integers(250, size=6000)
    table = pd.DataFrame({"seller": np.char.add("no ", seller.astype(str)), "label": seller % 2})
    table["noise"] = np.random.default_rng(1).normal(size=6000)
    assert select(table, {"frozen": ["seller"]})["clean"]["mean"] > 97
    assert (
        select(table, {"flips": 1}, "overwrite=true", "model.clean_weight=1")["clean"]["mean"] > 97
    )


def test_a_dated_table_is_tested_on_its_latest_rows(select):
    """The sign turns on the last days, which only a test on those can show."""
    is_late = np.arange(ROWS) >= 0.8 * ROWS
    days = pd.date_range("2023-01-01", periods=ROWS)
    table = pd.DataFrame({"day": days, "sign": 9 * (LABEL ^ is_late) + NOISE, "label": LABEL})
    assert select(table, {"eps": 0.01})["clean"]["mean"] < 5
    assert select(table, {"eps": 0.01}, "time=null", "overwrite=true")["clean"]["mean"] > 70


def test_a_code_for_a_blank_is_within_the_attackers_reach(select):
    age = np.where(LABEL, RNG.integers(1, 3, ROWS), RNG.choice([0, 30, 40, 50], ROWS))
    table = pd.DataFrame({"age": age, "noise": NOISE, "label": LABEL + 1})
    select(table, {"columns": {"age": 2}}, "missing=0", "model=boosting", "k=1", "keep=age")
    ages = pd.DataFrame({"age": [0, 2, 3]})
    assert load_export("run").predict(ages).tolist() == ["1", "2", "2"]
    assert prove("run", ages).tolist() == [False, False, True]


def test_a_formula_with_a_part_that_training_never_saw_proves_nothing_false(select):
    table = pd.DataFrame({"boxes": LABEL, "weight": RNG.uniform(1, 50, ROWS).round(1)})
    table["load"] = table.weight * (table.boxes + 1)
    threat = {"columns": {"weight": 4}, "derived": {"load": "weight * (boxes + 1)"}}
    table["label"] = (table.load > 60) * 1
    select(table, threat | {"frozen": ["boxes"]}, "k=1", "keep=load")
    weights = np.arange(1.0, 30)
    rows, heavier = (
        pd.DataFrame({"boxes": 3, "weight": w, "load": 4 * w}) for w in (weights, weights + 4)
    )
    turns = load_export("run").predict(rows) != load_export("run").predict(heavier)
    assert turns.any() and not prove("run", rows)[turns].any()


def test_an_export_keeps_its_threat_and_has_one_threshold(select):
    table = pd.DataFrame({"fixed": NOISE + LABEL, "free": NOISE[::-1] + 2 * LABEL, "label": LABEL})
    select(table, {"attackers": [1], "eps": 0.2, "frozen": ["fixed"]})
    own = audit("run", "rows.csv", "label")
    assert audit("run", "rows.csv", "label", eps=0.2).certified == own.certified < own.clean
    assert own.summary()["threshold"] == pytest.approx(own.threshold, abs=1e-4)


def test_names_that_lightgbm_would_merge_stay_apart(select):
    table = pd.DataFrame({"a b": NOISE, "a_b": NOISE[::-1], "label": (NOISE[::-1] < NOISE) * 1})
    select(table, {"eps": 0.01})
    assert len(set(lightgbm.Booster(model_file="run/model.txt").feature_name())) == 2
    clean = [audit(model, "rows.csv", "label").clean for model in ("run", "run/model.txt")]
    assert clean[0] == clean[1] > 90


def test_the_encoding_is_remembered(select, robusta):
    table = pd.DataFrame(
        {"side": np.where(LABEL, "νότος", "βορράς"), "noise": NOISE, "label": LABEL}
    )
    select(table, {"frozen": ["side"]}, "encoding=cp1253", encoding="cp1253")
    assert robusta.json("predict run rows.csv")["predictions"] == list(map(str, LABEL))


def test_a_column_that_nothing_reads_is_written_nowhere(select):
    X = pd.DataFrame({"phone": [f"secret-{row}" for row in range(ROWS)], "sign": NOISE + LABEL})
    select(X.assign(label=LABEL), {"eps": 0.1}, "drop=phone")
    assert len(pd.read_csv("run/evasions.csv"))
    written = [file.read_bytes() for file in Path("run").iterdir()]
    written.append(pickle.dumps(RobustaClassifier(evidence=False).fit(X, LABEL)))
    assert not any(b"secret-" in content for content in written)
    select(X.assign(label=LABEL), {"eps": 0.1}, "id=phone", "overwrite=true")
    assert pd.read_csv("run/evasions.csv").phone.str.startswith("secret-").all()


def test_many_test_rows_of_many_levels_are_all_judged(select):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(np.char.add("L", rng.integers(90, size=(21000, 12)).astype(str)))
    table["size"] = rng.normal(size=21000).round(2)
    table["label"] = (table["size"] > 0) * 1
    table[1000:].to_csv("test.csv", index=False)
    threat = {"columns": {"size": 0.1}, "others": "frozen"}
    assert select(table[:1000], threat, "test=test.csv", "method=all")["clean"]["mean"] > 95


def test_a_folder_of_parquet_files_is_one_table(robusta):
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    table = pd.DataFrame({"noise": NOISE, "other": NOISE[::-1], "label": LABEL})
    table[:300].to_parquet("parts/0.parquet", index=False)
    table[300:].to_parquet("parts/1.parquet", index=False)
    assert robusta.json("inspect parts target=label")["rows"] == ROWS


def test_the_report_lists_the_budgets_of_columns_that_were_not_chosen(select):
    table = pd.DataFrame({"fixed": 5 * LABEL + NOISE, "loose": NOISE[::-1], "label": LABEL})
    assert select(table, {"frozen": ["fixed"], "columns": {"loose": 7}})["names"] == ["fixed"]
    assert "loose (not read)</td><td>may move by up to 7" in Path("run/report.html").read_text()
