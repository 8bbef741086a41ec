"""Rows come in one way, and `select` ends by auditing its own export."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from brute_force import small_table
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from robusta_cli import (
    FDropClassifier,
    LassoSelector,
    RobustaClassifier,
    RobustaError,
    audit,
    load_export,
)
from robusta_cli.classifiers.catalog import TRAINERS

THREATS = {
    "box": {"flips": 0, "columns": {"a": 1.9, "b": 1, "c": "20%"}},
    "flips": {"flips": 1, "eps": 0, "attackers": ["1"]},
    "deletion": {"flips": 0, "eps": 0, "deletions": 1},
    "ball": {"ball": {"norm": "l1", "radius": 2}, "others": {"cost": 1}},
    "relations": {"flips": 0, "others": 1, "relations": ["a <= b + 3", "b <= c + 5"]},
}
PAIRS = [pair for pair in product(TRAINERS, THREATS) if pair[0] != "fdrop" or pair[1] == "deletion"]
FIGURES = ("clean", "white_box", "certified", "recall")


@pytest.mark.parametrize(("model", "threat"), PAIRS)
def test_selects_figures_are_those_of_an_audit_of_its_export(robusta, model, threat):
    for name, rows, seed in (("train.csv", 120, 1), ("test.csv", 12, 2)):
        X, y = small_table(rows, seed)
        X.assign(label=(y > 0).astype(int)).to_csv(name, index=False)
    Path("threat.yaml").write_text(json.dumps(THREATS[threat]))
    chosen = robusta.json(
        f"select train.csv target=label test=test.csv threat=threat.yaml model={model} out=run "
        "method=random k=3 keep=a,colour model.steps=20 metric=accuracy evidence=false "
        "proof_limit=600"
    )
    audited = robusta.json("audit run test.csv target=label")
    assert [chosen[kind] for kind in FIGURES] == [audited[kind] for kind in FIGURES]
    assert len(pd.read_csv("run/evasions.csv")) == audited["evasions"]


def test_a_multiple_of_a_budget_is_rounded_once():
    """Four times 1.9 moves a whole number by 7, and not by four times 1."""
    X = pd.DataFrame({"a": np.tile([0, 1, 2, 14, 15, 16], 30)})
    y = X.a > 8
    threat = {"columns": {"a": 1.9}}
    RobustaClassifier(threat=threat, model="svm", method="all", eps=0).fit(X, y).save("run")
    curve = json.loads(Path("run/findings.json").read_text())["budgets"]
    attacked = {point["factor"]: point["white_box"][0] for point in curve}
    assert attacked[2] == 100 > attacked[4]


COUNTS = np.random.default_rng(0).integers(0, 6, (90, 3)).astype(float)
LABELS = (COUNTS[:, 0] + COUNTS[:, 1] > 5).astype(int)


def forms(x):
    frame = pd.DataFrame(x).add_prefix("x")
    frame.to_csv("rows.csv", index=False)
    return ["rows.csv", frame, x, sparse.csr_array(x)]


def classified(X):
    model = RobustaClassifier(2, model="svm", method="mutual_info", evidence=False).fit(X, LABELS)
    return [model.summary_, model.predict_proba(X).tolist()]


def selected(X):
    selector = LassoSelector(2).fit(X, LABELS)
    return [selector.order_.tolist(), sparse.csr_array(selector.transform(X)).toarray().tolist()]


def defended(X):
    return FDropClassifier(1).fit(X, LABELS).predict(X).tolist()


def audited(X):
    found = audit(LogisticRegression().fit(COUNTS, LABELS), X, LABELS, {"others": 1})
    return [found.white_box, found.certified, found.evasions.to_numpy().tolist()]


def predicted(X):
    model = RobustaClassifier(model="svm", method="all", evidence=False).fit(COUNTS, LABELS)
    model.save("run", overwrite=True)
    return load_export("run").predict_proba(X).tolist()


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.parametrize("use", [classified, selected, defended, audited, predicted])
def test_a_file_a_frame_an_array_and_a_sparse_matrix_give_one_result(use):
    first, *others = map(use, forms(COUNTS))
    assert others == [first] * 3


@pytest.mark.parametrize("use", [classified, selected, audited])
def test_and_one_refusal(use, monkeypatch):
    infinite = np.where(np.eye(*COUNTS.shape, k=1), np.inf, COUNTS)
    for rows in forms(infinite)[1:]:  # in a file, inf is a way to write a blank
        with pytest.raises(RobustaError, match="'x1' holds infinity"):
            use(rows)
    monkeypatch.setattr("robusta_cli.tables.read.limits.MAX_CELLS", 100)
    for rows in forms(COUNTS):
        with pytest.raises(RobustaError, match="over the limit of 100 cells"):
            use(rows)
