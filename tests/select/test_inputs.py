"""Rows and budgets come in one way, whichever function takes them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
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


@pytest.mark.slow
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


@pytest.mark.slow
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
    monkeypatch.setattr("robusta_cli.tables.read.options.MAX_CELLS", 100)
    for rows in forms(COUNTS):
        with pytest.raises(RobustaError, match="over the limit of 100 cells"):
            use(rows)
