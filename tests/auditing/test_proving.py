"""`proved` says of each decision what trying every allowed row says."""

import io

import numpy as np
import pandas as pd
import pytest
from brute_force import RULES, THREATS, small_table, stands

from robusta_cli import RobustaClassifier, RobustaError, load_export, prove

ALL = THREATS | RULES


@pytest.mark.slow
@pytest.mark.parametrize("name", ["box", "deletion", "l2", "by level", "derived"])
def test_it_equals_brute_force(robusta, name):
    threat, derived = ALL[name], name in RULES
    X, y = small_table(200, 0, derived=derived)
    model = RobustaClassifier(3, threat, evidence=False, training={"clean_weight": 0.3}).fit(X, y)
    rows = small_table(30, 1, derived=derived)[0]
    every_class = {key: value for key, value in threat.items() if key != "attackers"}
    truth = stands(model.predict, rows, model.predict(rows), every_class)
    assert model.model_ == "robust_trees" and 0 < truth.sum() < len(rows)
    assert model.prove(rows).tolist() == truth.tolist()

    model.save("run")
    rows.to_csv("new.csv", index=False)
    assert prove("run", "new.csv").tolist() == truth.tolist()
    assert robusta.json("predict run new.csv prove=true")["proved"] == truth.tolist()
    printed = pd.read_csv(io.StringIO(robusta("predict run new.csv prove=true")))
    assert np.array_equal(printed.proved, truth)


def test_an_export_without_its_threat_is_refused(request):
    folder = request.path.parents[1] / "format2"
    with pytest.raises(RobustaError, match="select` again"):
        prove(load_export(folder / "boosting"), folder / "table.csv")
