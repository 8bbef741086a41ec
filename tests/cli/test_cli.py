import json
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import QUICK

from robusta_cli import settings
from robusta_cli.cli.config import experiment_of, groups
from robusta_cli.cli.main import VERBS

LASSO = "method=lasso k=3 protocol.epochs=3"


@pytest.mark.parametrize(
    ("group", "option"), [(g, o) for g, options in groups().items() for o in options]
)
def test_every_config_composes(group, option):
    needs = {"backbone": {"dataset": "cifar10"}}.get(group, {})
    needs |= {"worst": {"threat": "deletion"}, "file": {"threat.file": "a.yaml"}}.get(option, {})
    part = getattr(experiment_of({group: option, **needs}), group, None)
    assert getattr(part, "name", option) == option


def test_the_librarys_defaults_are_the_configs():
    composed = experiment_of({})
    defaults = settings.SelectionSettings(method=composed.method)
    assert {name: getattr(composed, name) for name in dict(defaults)} == dict(defaults)
    assert composed.attack == settings.AttackSettings()
    assert composed.eps == 8 / 255


def test_train_then_evaluate(robusta):
    first, again = (robusta.json(f"train {QUICK}") for _ in range(2))
    assert (first["cached"], again["cached"]) == (False, True)
    assert first["names"] == again["names"] == ["word_freq_your"]
    assert first["features"] == [20]
    result = robusta.json("evaluate")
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
    assert "majority class" in robusta("evaluate")


def selections():
    return sorted(Path("store/entries/selection").iterdir())


def test_evaluate_judges_the_latest_match_and_never_selects_again(robusta):
    lasso = robusta.json(f"train {LASSO} eps=0.05")
    digits = robusta.json("train dataset=digits method=random k=5 protocol.epochs=2")
    before = selections()

    def judged(line):
        return robusta.json(f"evaluate reference=false {line}")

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


def test_a_curve_keeps_one_model_and_draws_a_picture(robusta):
    line = "model=adversarial model.steps=40 eps=0,0.02,0.3 reference=false out=c.png"
    curve = robusta.json(f"evaluate {LASSO} {line}")["curve"]
    attacked = [point["white_box"]["mean"] for point in curve]
    assert {point["clean"]["mean"] for point in curve} == {attacked[0]}
    assert attacked[0] > attacked[1] > attacked[2]
    assert Path("c.png").read_bytes().startswith(b"\x89PNG")


def test_fdrop_beats_the_svm_under_deletion(robusta):
    line = "evaluate method=all dataset.binary=true dataset.rows=600 threat=deletion eps=3"
    svm, fdrop = (robusta.json(f"{line} model={m}")["white_box"]["mean"] for m in ("svm", "fdrop"))
    assert fdrop > svm + 5


def test_a_threat_file_applies_to_a_built_in_data_set_and_edits_are_seen(robusta):
    for budget, unharmed in ((0, True), (0.5, False)):
        Path("données (1).yaml").write_text(f"others: {{budget: {budget}}}")
        result = robusta.json(f"evaluate {LASSO} reference=false", "threat=données (1).yaml")
        assert (result["white_box"] == result["clean"]) == unharmed


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean train?"),
        ("train epss=0.2", "Did you mean eps?"),
        ("train +epss=0.2", "Did you mean eps?"),
        ("train dqn.step=1", "Did you mean dqn.steps?"),
        ("train dataset=mnits", "Did you mean mnist?"),
        ("train mnist", "key=value"),
        ("train eps=nan", "finite"),
        ("train eps=", "no value"),
        ("train eps=-1", "greater than or equal to 0"),
        ("train eps=1/0", "fraction"),
        ("train eps=${x}", "eps=${x}"),
        ("train k=0", "k=0"),
        ("train k=55", "more than the 54"),
        ("train seed=1.5", "integer"),
        ("train search.c=big", "'auto'"),
        ("train method=lasso", "Add k="),
        ("train dataset=digits dataset.classes=3", "two or more"),
        ("train backbone=cpu", "photographs"),
        ("train dataset=cifar10 backbone=files", "backbone.standard=FILE"),
        ("train threat=deletion eps=1.5", "whole number"),
        ("train threat=deletion eps=55", "from 0 to 54"),
        ("train threat=missing.yaml", "no file"),
        ("train device=tpu", "'cpu'"),
        ("evaluate eps=big", "eps=big"),
        ("evaluate attack=worst", "does not search"),
        ("evaluate features=3,54", "0 to 53"),
        ("evaluate features=3,3", "different"),
        ("evaluate features=3 model=fdrop", "threat=deletion"),
        ("evaluate run=abc", "names 0"),
        ("tables baselines=laso", "Did you mean lasso?"),
        ("tables from=nowhere", "no records"),
        ("cache remove", "what to remove"),
    ],
)
def test_a_mistake_is_named_and_stores_nothing(robusta, line, message):
    error = robusta.error(line)
    assert message in error and len(error.splitlines()) <= 2
    assert not list(Path("store").glob("entries/*/*"))


def test_help_and_a_cached_run_import_nothing_heavy(robusta):
    robusta(f"train {LASSO}")
    lines = ["--help", *(f"{verb} --help" for verb in VERBS), f"train {LASSO}"]
    script = f"""
import sys
from robusta_cli.cli.main import main
assert not any(main(line.split()) for line in {lines})
assert not {{"torch", "sklearn", "pandas", "matplotlib"}} & sys.modules.keys()
"""
    out = subprocess.run(
        [sys.executable, "-c", script], check=True, capture_output=True, text=True
    ).stdout
    assert out.count("examples:") == len(VERBS) + 1 and "from the store" in out


def test_cache_lists_shows_and_removes(robusta):
    run = robusta.json(f"train {LASSO}")["run"]
    assert [e["key"] for e in robusta.json("cache list stage=selection")["entries"]] == [run]
    shown = json.loads(robusta(f"cache show {run[:8]}"))
    assert shown["format"] == 1 and shown["manifest"]["config"]["k"] == 3
    assert "torch" in shown["manifest"]["versions"]
    robusta(f"cache remove {run}")
    assert "names 0" in robusta.error(f"evaluate run={run}")
    assert not robusta.json(f"train {LASSO}")["cached"]
    robusta("cache remove all")
    assert robusta.json("cache")["entries"] == []


@pytest.mark.parametrize("launch", ["jobs=1", "jobs=2", "launcher=submitit_local"])
def test_a_sweep_shares_the_store_and_a_failure_hides_nothing(robusta, launch):
    runs = robusta.json(f"train method=random -m k=99,2 seed=range(1,2) {launch}", code=1)["runs"]
    assert "more than the 54" in runs[0]["error"]
    alone = robusta.json("train method=random k=2 seed=1")
    assert alone["cached"] and alone["features"] == runs[1]["features"]
    assert not list(Path("store").rglob("*.pkl"))
