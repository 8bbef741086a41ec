"""A user's own table, from the file to predictions."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CPU, random_network

from robusta_cli import ThreatSpec, load_export
from robusta_cli.classifiers.tensors import generator
from robusta_cli.cli.config import experiment_of
from robusta_cli.defence.explain import _moved_to
from robusta_cli.defence.table_problem import table_problem
from robusta_cli.settings.experiment import ProtocolSettings
from robusta_cli.tables.prepare.table import prepare_frame
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.threats.attacks import run_attack
from robusta_cli.threats.budgets import resolve_threat
from robusta_cli.threats.victim import Victim
from robusta_cli.verify.bounds import lead_bounds

FILE = "données (1).csv"
QUICK = "plus.steps=100 plus.pruning=1 plus.wrapper_size=2 model.steps=30"
SCRIPT, FORMULA, TEMPLATE = "<script>alert(1)</script>", "=1+1", "${x}"


@pytest.fixture(autouse=True)
def short_trainings(monkeypatch):
    monkeypatch.setattr(
        ProtocolSettings, "for_rows", lambda rows: ProtocolSettings(epochs=12, batch=128, hidden=16)
    )


def mail(rows=600, positives=0.5, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.random(rows) < positives
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            SCRIPT: rng.normal(2.5 * y).round(3),
            "bytes": np.exp(rng.normal(5 + y, 3)).round().astype(int),
            "sender": np.where(
                y ^ (rng.random(rows) < 0.1), "a,b", rng.choice(["null", "c"], rows)
            ),
            "flag": (rng.random(rows) < 0.3 + 0.4 * y).astype(int),
            "noise": rng.normal(size=rows).round(3),
            TEMPLATE: np.where(y, FORMULA, "ham"),
        }
    )


def test_inspect_select_predict(robusta):
    table = mail()
    table.to_csv(FILE, index=False)
    seen = robusta.json(f"inspect target={TEMPLATE}", FILE)
    assert (seen["rows"], list(seen["ignored"])) == (600, ["id"])
    assert seen["classes"] == table[TEMPLATE].value_counts().to_dict()
    line = f"select target={TEMPLATE} threat=threat.yaml keep=sender k=3 out=run {QUICK}"
    chosen = robusta.json(line, FILE)
    assert {SCRIPT, "sender"} <= set(chosen["names"])
    assert chosen["certified"]["mean"] <= chosen["white_box"]["mean"] < 85 < chosen["clean"]["mean"]

    page = Path("run/report.html").read_text()
    assert (
        "<script" not in page
        and "&lt;script&gt;" in page
        and "http" not in page.replace("http-equiv", "")
    )
    findings = json.loads(Path("run/findings.json").read_text())
    assert len(findings["rivals"]) == 6 and findings["seeds"] == 3 and findings["evasions"]
    assert findings["budgets"][0]["white_box"] == findings["chosen"]["clean"][:1]

    before = Path("run/manifest.json").read_bytes()
    assert "overwrite=true" in robusta.error(line, FILE)
    assert Path("run/manifest.json").read_bytes() == before

    new = mail(200, seed=1)
    new.loc[0, "sender"] = "stranger"
    new[chosen["names"][::-1]].to_csv("new.csv", index=False, sep=";")
    printed = [row[0] for row in csv.reader(io.StringIO(robusta("predict run new.csv")))][1:]
    assert "1 row(s) hold a category" in robusta.err and set(printed) == {"ham", f"'{FORMULA}"}
    labels = robusta.json("predict run new.csv")["predictions"]
    assert labels == load_export("run").predict(new).tolist()
    assert (new[TEMPLATE] == labels).mean() > 0.85
    new.drop(columns="sender").to_csv("new.csv", index=False)
    assert "missing: 'sender'" in robusta.error("predict run new.csv")


def test_skewed_data_is_scored_by_recall_and_can_fail_a_build(robusta):
    mail(1500, positives=0.04).to_csv(FILE, index=False)
    result = robusta.json(f"select target=last out=run fail_under=99 {QUICK}", FILE, code=1)
    assert result["metric"] == "balanced accuracy"
    assert result["recall"][FORMULA]["clean"] > 60
    recalls = [recall["clean"] for recall in result["recall"].values()]
    assert result["clean"]["mean"] == pytest.approx(np.mean(recalls), abs=0.01)


def test_a_time_limit_still_gives_a_model_and_says_what_it_cut(robusta):
    mail().to_csv(FILE, index=False)
    result = robusta.json("select target=last out=run time_limit=0.001", FILE)
    assert "running baselines" in result["notes"][-1] and not result["baselines"]
    assert load_export("run").names == result["names"]


@pytest.mark.parametrize("name", ["pgd", "fgsm", "strong", "random"])
@pytest.mark.parametrize("seed", range(4))
def test_attacked_rows_obey_the_threat(name, seed):
    rng = np.random.default_rng(seed)
    table = prepare_frame(mail(300, seed=seed), TableOptions(target="last"))
    flips, deletions, up = int(rng.integers(3)), seed % 2, int(rng.integers(1, 400))
    spec = ThreatSpec(
        flips=flips,
        deletions=deletions,
        attackers=[FORMULA],
        frozen=["noise"],
        columns={
            SCRIPT: {"budget": 0.7, "max": 3, "deletable": False},
            "bytes": {"budget": up + 0.5, "direction": "increase"},
            "flag": {"deletable": False},
        },
    )
    resolved = resolve_threat(spec, table.encoder.features, table.labels)
    problem = table_problem(table, resolved, "auto", CPU).problem
    x, y = problem.train.columns, problem.train.labels
    network, region = random_network(seed, x.shape[1], 8, 2), problem.threat.around(x, y)
    attacked = run_attack(
        Victim(network), region, experiment_of({"attack": name}).attack, generator(0)
    )

    assert not (
        (lead_bounds(network, region).amax(1) < 0) & (network(attacked).argmax(1) != y)
    ).any()
    assert torch.equal(attacked[y == table.labels.index("ham")], x[y == table.labels.index("ham")])
    owner = np.array(problem.names)[problem.feature_of_column]
    before, after = (
        {n: problem.threat.box.decode(rows)[:, owner == n].numpy() for n in problem.names}
        for rows in (x, attacked)
    )
    assert (before["noise"] == after["noise"]).all()
    assert 0 < np.abs(after[SCRIPT] - before[SCRIPT]).max() <= 0.7 + 1e-5
    assert (after[SCRIPT] <= np.maximum(before[SCRIPT], 3) + 1e-5).all()
    rise, emptied = after["bytes"] - before["bytes"], (after["bytes"] == 0) & (before["bytes"] > 0)
    assert (after["bytes"] % 1 == 0).all() and (
        emptied | ((rise >= 0) & (rise <= up + 1e-6 * after["bytes"]))
    ).all()
    assert all(
        np.isin(after[n], (0, 1)).all() and after[n].sum(1).max() == 1 for n in ("sender", "flag")
    )
    gone = after["sender"].sum(1) < before["sender"].sum(1)
    flipped = sum((after[n] > before[n]).any(1) for n in ("sender", "flag"))
    assert after["flag"].any(1).all() and flipped.max() == flips
    assert (gone.astype(int) + emptied[:, 0]).max() == deletions


def test_an_evasion_shows_no_digits_of_rounding_noise():
    assert _moved_to(float(np.float32(0.35) - np.float32(0.27)), 0.35, integer=False) == "0.08"
    assert _moved_to(123456789.0, 5.0, integer=True) == "123456789"
