from pathlib import Path

import pytest
from helpers import QUICK

LASSO = "method=lasso k=3 protocol.epochs=3"


@pytest.mark.slow
def test_train_then_evaluate(robusta):
    first, again = (robusta.json(f"train {QUICK} protocol.batch=256") for _ in range(2))
    assert (first["cached"], again["cached"]) == (False, True)
    assert first["names"] == again["names"] == ["word_freq_your"]
    assert first["features"] == [20]
    result = robusta.json("evaluate reference=true")
    assert first["run"] in robusta.err
    assert result["eps"] == 8 / 255
    assert result["majority"] < result["white_box"]["mean"] < result["clean"]["mean"]
    assert result["certified"]["mean"] <= result["white_box"]["mean"]
    assert (
        result["all_features"]["white_box"]["mean"]
        < 30
        < 85
        < result["all_features"]["clean"]["mean"]
    )
    assert "majority class" in robusta("evaluate") and "all features" not in robusta.out


def selections():
    return sorted(Path("store/entries/selection").iterdir())


@pytest.mark.slow
def test_evaluate_judges_the_latest_match_and_never_selects_again(robusta):
    lasso = robusta.json(f"train {LASSO} eps=0.05")
    digits = robusta.json("train dataset=digits method=random k=5 protocol.epochs=2")
    before = selections()

    def judged(line):
        return robusta.json(f"evaluate {line}")

    assert judged("")["run"] == digits["run"]
    assert judged("dataset=spambase")["eps"] == 0.05
    assert judged("k=3 eps=1/8 attack=fgsm")["features"] == lasso["features"]
    assert judged(f"run={lasso['run'][:6]} threat=deletion eps=1 model=svm")["exact"]
    assert judged("features=3,17")["dataset"] == "digits"
    assert judged("dataset=spambase features=[3,17] protocol.epochs=2")["features"] == [3, 17]
    robusta.json(f"train {LASSO}")
    assert judged("")["eps"] == 8 / 255
    assert selections() == before
    assert len(judged("method=random k=2 protocol.epochs=2 eps=0.3")["features"]) == 2
    assert "selecting first" in robusta.err


@pytest.mark.slow
def test_a_curve_keeps_one_model_and_draws_a_picture(robusta):
    line = "model=adversarial model.steps=40 eps=0,0.02,0.3 out=c.png"
    curve = robusta.json(f"evaluate {LASSO} {line}")["curve"]
    attacked = [point["white_box"]["mean"] for point in curve]
    assert {point["clean"]["mean"] for point in curve} == {attacked[0]}
    assert attacked[0] > attacked[1] > attacked[2]
    assert Path("c.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_fdrop_beats_the_svm_under_deletion(robusta):
    line = "evaluate method=all dataset.binary=true dataset.rows=600 threat=deletion eps=3"
    svm, fdrop = (robusta.json(f"{line} model={m}")["white_box"]["mean"] for m in ("svm", "fdrop"))
    assert fdrop > svm + 5


@pytest.mark.slow
def test_a_threat_file_applies_to_a_built_in_data_set_and_edits_are_seen(robusta):
    for budget, unharmed in ((0, True), (0.5, False)):
        Path("données (1).yaml").write_text(f"others: {{budget: {budget}}}")
        result = robusta.json(f"evaluate {LASSO}", "threat=données (1).yaml")
        assert (result["white_box"] == result["clean"]) == unharmed


def test_a_defence_that_meets_a_larger_budget_says_what_to_add(robusta):
    line = "evaluate dataset=spambase features=3,17 model=additive model.steps=5 eps=0.3"
    line += " precomputed=false protocol.trainings=1"
    robusta(line)
    assert (
        "trained for eps 8/255, and meets 0.3. To train it for that, add model.eps=0.3"
        in robusta.err
    )
    assert robusta.json(f"{line} model.eps=0.3")["model_eps"] == 0.3 and not robusta.err
