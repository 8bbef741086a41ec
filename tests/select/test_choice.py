"""What `auto` chooses, and how the user steers it."""

import json
from pathlib import Path
from types import SimpleNamespace

import lightgbm
import numpy as np
import pandas as pd
import pytest

from robusta_cli import load_export
from robusta_cli.select.candidates import Candidate, Candidates
from robusta_cli.select.choice import Judge, by_gain, drop_weakest
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.threats.verdicts import Verdicts

LINE = "select train.csv test=test.csv target=y threat=t.yaml out=run overwrite=true"


def table(rows, seed):
    """`sharp` is the best column and within the attacker's reach; `age` is frozen."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=rows)
    columns = {"sharp": 3.5, "sturdy": 2, "age": 1, "noise": 0}
    frame = pd.DataFrame({name: rng.normal(gap * y).round(2) for name, gap in columns.items()})
    town = np.where(rng.random(rows) < 0.3 + 0.4 * y, "Bonn", rng.choice(["Ulm", "Kiel"], rows))
    frame = frame.assign(town=town, flag=rng.binomial(1, 0.3 + 0.4 * y), same=1)
    return frame.assign(age=frame.age.mask(rng.random(rows) < 0.1), y=np.array(["no", "yes"])[y])


@pytest.fixture(autouse=True)
def files(private_folders):
    table(900, 0).to_csv("train.csv", index=False)
    table(400, 1).to_csv("test.csv", index=False)
    columns = {"sharp": 2.5, "sturdy": 0.1, "noise": 0.1, "age": "frozen"}
    Path("t.yaml").write_text(json.dumps({"columns": columns}))


def findings():
    return json.loads(Path("run/findings.json").read_text())


def figures(result):
    return [result[kind]["mean"] for kind in ("clean", "white_box", "certified")]


@pytest.mark.slow
def test_max_clean_loss_takes_the_most_robust_point_within_it(robusta):
    results = []
    for loss in (0, 5, 100):
        results.append(robusta.json(f"{LINE} max_clean_loss={loss} evidence=false"))
        found = findings()
        (chosen,) = (each for each in found["tried"] if each["chosen"])
        assert found["least_clean"] == pytest.approx(found["tried"][0]["clean"] - loss)
        within = [each for each in found["dial"] if each["clean"] >= found["least_clean"]]
        assert chosen["clean"] >= found["least_clean"]
        assert chosen["certified"] >= max((each["certified"] for each in within), default=0)
    strict, _, free = map(figures, results)
    assert strict[0] > free[0] + 3 and free[2] > strict[2] + 20
    assert results[0]["baselines"]["Columns that cannot change"]["size"] == 1
    assert "What the defence costs" in Path("run/report.html").read_text()


@pytest.mark.parametrize("keys", ["", "positive=yes fpr=0.1 metric=accuracy"])
@pytest.mark.slow
def test_stock_lightgbm_serves_the_export_and_its_audit_agrees(robusta, keys):
    result = robusta.json(f"{LINE} evidence=false keep=town,flag,age {keys}")
    rows, export = pd.read_csv("test.csv"), load_export("run")
    rows.loc[::9, "town"], rows.loc[1::9, "town"], rows.loc[2::9, "flag"] = "Jena", None, None
    chances = lightgbm.Booster(model_file="run/model.txt").predict(
        rows[result["names"]].astype({"town": "category"})
    )
    assert chances == pytest.approx(export.predict_proba(rows)[:, 1], abs=1e-9)
    assert ((chances > result["thresholds"]["yes"]) == (export.predict(rows) == "yes")).all()
    audited = robusta.json("audit run/model.txt test.csv train=train.csv target=y threat=t.yaml")
    assert figures(audited) == figures(result)


@pytest.mark.slow
def test_a_baseline_is_audited_on_the_same_rows_and_sets_the_loss(robusta):
    train = table(900, 2)
    X = train[["sharp", "same", "town"]].astype({"town": "category"})
    theirs = lightgbm.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1).fit(X, train.y)
    theirs.booster_.save_model("theirs.txt")
    line = f"{LINE} baseline=theirs.txt evidence=false"
    result = robusta.json(f"{line} max_clean_loss=50 model.clean_weight=0.2")
    audited = robusta.json("audit theirs.txt test.csv train=train.csv target=y threat=t.yaml")
    yours = result["baselines"]["Your model"]
    assert figures(yours) == figures(audited) and yours["lead"]["high"] < 0
    assert 42 < findings()["least_clean"] < 49 and not result["dial"]

    result = robusta.json(f"{line} max_clean_loss=0 drop=sharp fpr=0.2 positive=yes dial=false")
    assert "No model is within max_clean_loss" in " ".join(result["notes"])
    assert 72 < result["baselines"]["Your model"]["recall"]["no"]["clean"] < 88
    assert "nothing.txt" in robusta.error(f"{LINE} baseline=nothing.txt")


@pytest.mark.slow
def test_a_named_model_gets_the_frozen_columns_where_they_do_better(robusta, monkeypatch):
    Path("t.yaml").write_text("frozen: [sturdy, age, town, flag]\neps: 9")
    sharp_alone = SimpleNamespace(features=[0], details={})
    monkeypatch.setattr("robusta_cli.select.networks.run_method", lambda *_: sharp_alone)
    assert len(robusta.json(f"{LINE} model=boosting evidence=false")["names"]) == 4
    assert findings()["source"] == "Columns that cannot change" and Path("run/model.txt").exists()
    robusta(f"{LINE} model=svm method=all evidence=false")
    assert not Path("run/model.txt").exists()


@pytest.mark.parametrize(
    ("model", "more_right", "wins"),
    [("robust_trees", 50, True), ("certified", 50, False), ("certified", 80, True)],
)
def test_another_kind_of_model_must_gain_half_a_point(model, more_right, wins):
    """Of 10,000 rows, the interval of a lead of 50 starts near 0.36 points, and of 80 near 0.62."""
    first = Candidate((0,), ModelSettings(name="robust_trees", clean_weight=0.1))
    other = Candidate((0,), ModelSettings(name=model, clean_weight=0.4))
    rows = np.arange(10_000)
    labels = np.zeros_like(rows)

    def validate(candidate):
        right = rows < 9000 + more_right * (candidate == other)
        return Verdicts(labels, right, ~right, np.empty((len(rows), 1)), np.full(len(rows), np.inf))

    task = SimpleNamespace(
        table=SimpleNamespace(y=labels),
        validation=rows,
        weights=np.ones(len(rows)),
        balanced=False,
        settings=SimpleNamespace(fpr=None),
        threat=SimpleNamespace(attackers=np.ones(1, bool)),
        objective=lambda clean, robust: clean / 2 + robust / 2,
    )
    judge = Judge(SimpleNamespace(validate=validate, task=task))
    assert judge.best([first, other]) == (other if wins else first)


def test_the_weakest_columns_go_while_their_share_of_the_gain_allows():
    gains = {0: 5.0, 1: 0.0, 2: 80.0, 3: 1.0, 4: 14.0}
    ranked = by_gain(gains, required=[3])
    assert ranked == [3, 2, 4, 0, 1]
    kept = [drop_weakest(ranked, gains, share, 1) for share in (0, 0.05, 0.18, 0.2, 1)]
    assert kept == [[3, 2, 4, 0], [3, 2, 4], [3, 2, 4], [3, 2], [3]]


@pytest.mark.slow
def test_dropping_unread_columns_keeps_the_trial_and_its_scores(robusta, monkeypatch):
    narrowed, reused = Candidates.narrowed, []

    def checked(candidates, wide, features):
        candidates.trial(wide)
        before = set(candidates.trials)
        narrow = narrowed(candidates, wide, features)
        if narrow in candidates.trials.keys() - before:
            task = candidates.task
            reused.append(
                [
                    candidates.trial(one).structure.scores(task.values(one.features, task.held_out))
                    for one in (wide, narrow)
                ]
            )
        return narrow

    monkeypatch.setattr(Candidates, "narrowed", checked)
    rows = table(900, 0).assign(seldom=np.arange(900) % 450 == 0)  # too seldom to split on
    rows.to_csv("train.csv", index=False)
    assert (
        "seldom" not in robusta.json(f"{LINE.replace('test=test.csv', '')} evidence=false")["names"]
    )
    assert reused and all((before == after).all() for before, after in reused)
