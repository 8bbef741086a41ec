"""A user's own table, from the file to predictions."""

import csv
import io
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from robusta_cli import load_export

pytestmark = pytest.mark.slow

FILE = "données (1).csv"
SHORT = "plus.steps=100 plus.pruning=1 plus.wrapper_size=2 model.steps=40 proof_limit=0"
BARE = "method=mutual_info k=2 evidence=false proof_limit=0"
SCRIPT, FORMULA, TEMPLATE = "<script>alert(1)</script>", "=1+1", "${x}"


def mail(rows=200, positives=0.5, seed=0):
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


def findings():
    return json.loads(Path("run/findings.json").read_text())


def test_inspect_select_predict(robusta):
    table = mail()
    table.to_csv(FILE, index=False)
    seen = robusta.json(f"inspect target={TEMPLATE}", FILE)
    assert (seen["rows"], list(seen["ignored"])) == (200, ["id"])
    line = f"select target={TEMPLATE} threat=threat.yaml keep=sender k=3 out=run {SHORT}"
    chosen = robusta.json(line, FILE)
    assert {SCRIPT, "sender"} <= set(chosen["names"]) and len(chosen["names"]) <= 3
    assert 50 < chosen["certified"]["mean"] <= chosen["white_box"]["mean"] < chosen["clean"]["mean"]
    released = {"LASSO", "Random", "All columns", "All columns, adversarial training"}
    assert {*released, "All columns, boosting"} <= chosen["baselines"].keys()
    assert all(0 <= rival["transfer"]["mean"] <= 100 for rival in chosen["baselines"].values())

    page, found = Path("run/report.html").read_text(), findings()
    assert "<script" not in page and "&lt;script&gt;" in page
    assert "http" not in page.replace("http-equiv", "").split("base64")[0]
    (winner,) = (each for each in found["tried"] if each["chosen"])
    assert winner["model"] == chosen["model"] == "robust_trees"
    assert [each["clean_weight"] for each in found["dial"]] == [1, 0.7, 0.4, 0.1]
    assert max(each["size"] for each in found["dial"]) <= 3
    attacked = [point["white_box"][0] for point in found["budgets"]]
    assert attacked == sorted(attacked, reverse=True) and attacked[0] == chosen["clean"]["mean"]
    effects = {column["name"]: column["effect"]["clean"] for column in found["columns"]}
    assert max(effects, key=effects.get) == SCRIPT

    before = Path("run/manifest.json").read_bytes()
    assert "overwrite=true" in robusta.error(line, FILE)
    assert Path("run/manifest.json").read_bytes() == before

    new = mail(seed=1)
    new.loc[0, "sender"] = "stranger"
    new[chosen["names"][::-1]].to_csv("new.csv", index=False, sep=";")
    printed = [row[0] for row in csv.reader(io.StringIO(robusta("predict run new.csv")))][1:]
    assert "1 row(s) hold a category" in robusta.err and set(printed) == {"ham", f"'{FORMULA}"}
    labels = robusta.json("predict run new.csv")["predictions"]
    assert labels == load_export("run").predict(new).tolist()
    assert (new[TEMPLATE] == labels).mean() > 0.8
    new.drop(columns="sender").to_csv("new.csv", index=False)
    assert "missing: 'sender'" in robusta.error("predict run new.csv")


def test_auto_learns_an_interaction_and_ignores_the_test_labels(robusta):
    """The class is the product of two signs, which no sum of steps can tell."""
    x = np.random.default_rng(0).normal(size=(260, 2)).round(3)
    table = pd.DataFrame(x, columns=["a", "b"]).assign(label=(x.prod(1) > 0).astype(int))
    table[:200].to_csv("train.csv", index=False)
    results = []
    for labels in (table.label, 1 - table.label):
        table.assign(label=labels)[200:].to_csv("test.csv", index=False)
        line = f"select train.csv target=label test=test.csv eps=0.02 {SHORT} evidence=false"
        results.append(
            (
                robusta.json(f"{line} out=run overwrite=true"),
                load_export("run").predict_proba(table),
            )
        )
    (honest, chances), (reversed_, same_chances) = results
    assert honest["clean"]["mean"] > 85
    assert reversed_["clean"]["mean"] == pytest.approx(100 - honest["clean"]["mean"], abs=1e-3)
    assert np.array_equal(chances, same_chances)


def test_the_threshold_keeps_its_rate_and_the_figures_are_predicts(robusta):
    mail(4000, positives=0.1).to_csv(FILE, index=False)
    (test := mail(4000, positives=0.1, seed=1)).to_csv("test.csv", index=False)
    line = f"select target=last test=test.csv model=additive model.steps=200 {BARE} out=run"
    result = robusta.json(f"{line} positive={FORMULA} fpr=0.05", FILE)
    answers, is_positive = robusta.json("predict run test.csv"), test[TEMPLATE] == FORMULA
    flagged, chances = np.array(answers["predictions"]) == FORMULA, answers["probabilities"]
    detection = result["detection"]
    assert detection["false_alarms"]["value"] == pytest.approx(
        100 * flagged[~is_positive].mean(), abs=1e-3
    )
    assert 2 < detection["false_alarms"]["value"] < 6.5
    assert result["recall"][FORMULA]["clean"] == pytest.approx(
        100 * flagged[is_positive].mean(), abs=1e-3
    )
    for name, score in {
        "roc_auc": roc_auc_score,
        "average_precision": average_precision_score,
    }.items():
        assert detection[name]["value"] == pytest.approx(
            100 * score(is_positive, chances), abs=0.05
        )
    assert np.mean(chances) == pytest.approx(is_positive.mean(), abs=0.015)
    assert not any("too few negatives" in note for note in result["notes"])

    card, totals = findings()["scorecard"], np.zeros(len(test))
    for name, lines in card["columns"].items():
        for each in lines:
            if name == "sender":
                applies = test[name] == each["when"]
            else:
                words = each["when"].replace(",", "").split()
                low = float(words[1]) if words[0] == "over" else -np.inf
                applies = (test[name] > low) & (
                    test[name] <= (float(words[-1]) if "to" in words else np.inf)
                )
            totals += applies * each["points"][0]
    assert ((totals + card["start"][0] > 0) == flagged).mean() > 0.995


def test_a_rate_needs_a_positive_class_and_enough_negatives(robusta):
    mail().to_csv(FILE, index=False)
    line = f"select target=last model=svm {BARE} out=run fpr=0.001"
    assert "positive=LABEL" in robusta.error(line, FILE)
    assert "Did you mean 'ham'" in robusta.error(f"{line} positive=hamm", FILE)
    assert "needs at least 999 rows" in robusta.error(f"{line} positive=ham", FILE)
    assert not Path("run").exists()


def test_a_lost_class_is_in_the_headline_and_shuts_the_gate(robusta):
    mail(300, positives=0.1).to_csv(FILE, index=False)
    Path("t.yaml").write_text(json.dumps({"attackers": [FORMULA], "columns": {SCRIPT: 100}}))
    line = f"select target=last threat=t.yaml model=svm {BARE} out=run overwrite=true"
    result = robusta.json(f"{line} fail_under=30", FILE, code=1)
    assert result["metric"] == "balanced accuracy" and result["white_box"]["mean"] > 30
    assert f"recall of {FORMULA}, 0.0, is under 30" in robusta.err
    recalls = [recall["clean"] for recall in result["recall"].values()]
    assert result["clean"]["mean"] == pytest.approx(np.mean(recalls), abs=0.01)
    text = robusta(f"{line} fail_under=0", FILE)
    assert f"Recall of {FORMULA}: " in text and "rows get through" in text
    assert "\r" not in robusta.err


def test_a_named_network_is_compared_with_networks(robusta):
    mail().to_csv(FILE, index=False)
    rivals = robusta.json(f"select target=last model=additive k=2 out=run {SHORT}", FILE)[
        "baselines"
    ]
    models = [rival["model"] for rival in rivals.values()]
    assert models[:7] == [*["additive"] * 3, "standard", "adversarial", "adversarial", "boosting"]
    assert (findings()["method"], findings()["seeds"]) == ("robusta_plus", 3)


def test_a_time_limit_still_gives_a_model_and_says_what_it_cut(robusta):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 16))).add_prefix("c")
    table.assign(label=table.c5 > 0).to_csv(FILE, index=False)
    result = robusta.json("select target=last out=run time_limit=0.001", FILE)
    assert "running baselines" in result["notes"][-1] and not result["baselines"]
    assert load_export("run").names == result["names"] and "c5" in result["names"]
    assert len(result["names"]) < 16 or "Nothing was selected" in " ".join(result["notes"])


PLUG_IN = """
from dataclasses import dataclass, replace
import torch
from robusta_cli.classifiers.catalog import Trainer

TRAINER = Trainer(__name__, deterministic=True)

@dataclass(frozen=True)
class Nearest:
    means: torch.Tensor
    offsets: torch.Tensor
    differentiable = True

    def __call__(self, x):
        return self.offsets.to(x) - (x[:, None] - self.means.to(x)).square().sum(2)

    def shifted(self, offsets):
        return replace(self, offsets=self.offsets + offsets)

    def state(self):
        return {"kind": __name__, "means": self.means.numpy(), "offsets": self.offsets.numpy()}

def fit(task, settings):
    means = torch.stack([task.x[task.labels == c].mean(0) for c in range(task.n_classes)])
    return Nearest(means, torch.zeros(task.n_classes))

def restore(state, device):
    return Nearest(torch.tensor(state["means"]), torch.tensor(state["offsets"]))

def scores(state, x):
    return state["offsets"] - ((x[:, None] - state["means"]) ** 2).sum(2)
"""


def test_a_plug_in_runs_through_select_and_its_export(robusta, monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("nearest_mean.py").write_text(PLUG_IN)
    mail().to_csv(FILE, index=False)
    (test := mail(50, seed=1)).to_csv("test.csv", index=False)
    line = f"select target=last test=test.csv model=nearest_mean positive=ham fpr=0.1 {BARE}"
    result = robusta.json(f"{line} metric=accuracy out=run", FILE)
    right = test[TEMPLATE] == robusta.json("predict run test.csv")["predictions"]
    assert result["clean"]["mean"] == pytest.approx(100 * right.mean()) and right.mean() > 0.7
    assert result["model"] == "nearest_mean" and not Path("run/model.onnx").exists()
    monkeypatch.delitem(sys.modules, "nearest_mean")
    assert "plug-in" in robusta.error("predict run test.csv")


@pytest.mark.parametrize("keys", ["", "model=svm method=all", "model=standard method=all fpr=0.2"])
def test_a_class_that_only_the_latest_rows_have_is_never_predicted(robusta, keys):
    rng = np.random.default_rng(0)
    y = np.r_[rng.integers(2, size=280), [2] * 20]
    days = pd.date_range("2024-01-01", periods=300).astype(str)
    rows = pd.DataFrame({"day": days, "a": rng.normal(5 * y).round(2), "y": y})
    rows.to_csv(FILE, index=False)
    result = robusta.json(f"select target=y time=day positive=1 eps=0.05 out=run {keys}", FILE)
    assert result["recall"]["2"]["clean"] == 0 and result["recall"]["1"]["clean"] > 90
    assert set(load_export("run").predict(rows)) == {"0", "1"}
