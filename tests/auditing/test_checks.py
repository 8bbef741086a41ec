"""A misreading that the audited rows do not show must still not become a proof."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from zoo import lgbm

from robusta_cli import audit
from robusta_cli.auditing.decide import decide
from robusta_cli.readers import real

TRAIN = pd.DataFrame({"amount": np.arange(200) % 21 + 0.5, "shop": list("abcde") * 40})
TRAIN = TRAIN.astype({"shop": "category"}).mask(np.arange(200)[:, None] % [23, 999] == [1, -1])
LABELS = ((TRAIN.amount > 10) | TRAIN.amount.isna() | (TRAIN.shop == "e")) * 1
MODEL, X = lgbm().fit(TRAIN, LABELS), TRAIN[(TRAIN.amount < 9) & (LABELS == 0)]
FAULTS = {
    "a threshold": (
        lambda forest: replace(forest, threshold=forest.threshold + 0.3 * (forest.feature == 0)),
        {"columns": {"amount": 1.6}, "flips": 0},
    ),
    "a blank": (
        lambda forest: replace(forest, blank_left=~forest.blank_left),
        {"eps": 0, "deletions": 1, "frozen": ["shop"]},
    ),
    "a level": (lambda forest: replace(forest, sets=forest.sets & False), {"frozen": ["amount"]}),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_difference_on_attacked_rows_withdraws_the_proof(name, monkeypatch):
    (fault, threat), read = FAULTS[name], real.forest_of
    right = audit(MODEL, X, LABELS[X.index], threat)
    assert right.certified == right.white_box < 100
    monkeypatch.setattr(real, "forest_of", lambda *given: (fault(read(*given)[0]), set()))
    found = audit(MODEL, X, LABELS[X.index], threat)
    assert found.certified is None and "on " in found.model.doubt
    assert "attacked rows" in " ".join(found.notes)
    assert len(found.evasions) and MODEL.predict(found.evasions).all()


def test_a_verifier_that_errs_is_caught_by_the_real_model(monkeypatch):
    def on_a_tenth(model, region, **keys):
        return decide(model, region.under(region.threat.scaled(0.1)), **keys)

    monkeypatch.setattr("robusta_cli.auditing.audit.decide", on_a_tenth)
    found = audit(MODEL, X, LABELS[X.index], {"columns": {"amount": 3}, "flips": 0})
    assert found.certified is None and "was fooled near" in " ".join(found.notes)
    stands = (MODEL.predict(X.assign(amount=X.amount + 3)) == 0).mean()
    assert 100 * stands <= found.white_box + 1e-3 < 100 and MODEL.predict(found.evasions).all()


def test_a_model_that_answers_at_random_gets_no_proof():
    rng = np.random.default_rng(0)
    found = audit(lambda rows: rng.random(len(rows)), X, LABELS[X.index], {"eps": 0, "flips": 0})
    assert found.certified is None and "changed its answer" in " ".join(found.notes)
