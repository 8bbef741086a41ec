"""Keys, and the precomputed examples."""

import re
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch

from robusta_cli.classifiers.trainers import restore
from robusta_cli.cli.config import experiment_of, groups, known_keys
from robusta_cli.errors import RobustaError
from robusta_cli.paper import stages
from robusta_cli.paper.data import Dataset, load_dataset, narrow
from robusta_cli.paper.records import plain
from robusta_cli.paper.workspace import Workspace
from robusta_cli.settings.experiment import DatasetSettings, Experiment
from robusta_cli.store.store import Store

TINY = {
    "dataset": "digits",
    "dataset.rows": "200",
    "k": "3",
    "protocol.epochs": "3",
    "protocol.hidden": "16",
    "protocol.trainings": "2",
    "protocol.attacked_rows": "60",
    "model.steps": "10",
    "dqn.steps": "12",
    "search.c": "0.5",
    "search.score_rows": "60",
    "plus.steps": "10",
    "plus.wrapper_size": "1",
    "concrete.steps": "10",
    "stability.samples": "4",
}


@cache
def other_value(key):
    """Some valid value that makes another experiment."""
    section, _, field = key.rpartition(".")
    owner = type(getattr(experiment_of(TINY), section)) if section else Experiment
    words = re.findall(r"'(\w+)'", str(owner.model_fields[field].annotation))  # of a Literal
    for value in ("mi", "2", "3", "0.4", "true", "false", *words):
        try:
            if experiment_of(TINY | {key: value}) != experiment_of(TINY):
                return value
        except RobustaError:
            continue
    raise AssertionError(f"None of the values tried suits {key}.")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "choices"),
    [
        *(("selection", {"method": method}) for method in groups()["method"]),
        ("evaluation", {}),
        ("evaluation", {"model": "adversarial"}),
        ("evaluation", {"model": "svm"}),
        ("precomputed", {}),
        ("validation", {}),
        ("rankings", {}),
        ("learning_curve", {"protocol.epochs": "10"}),
    ],
)
def test_each_setting_changes_the_key_or_else_not_the_result(name, choices, monkeypatch):
    """The second run is handed every setting, so it shows a stage that wants more than it lists."""
    values = TINY | choices

    def build(changes, store):
        workspace = Workspace(Store(Path(store)), "cpu")
        return workspace, stages.build(name, workspace, experiment_of(values | changes), [20, 36])

    workspace, usual = build({}, "usual")
    settable = [k for k in known_keys(values) if k not in (*groups(), "threat.file")]
    changes = {key: other_value(key) for key in settable}
    outside = {k: v for k, v in changes.items() if build({k: v}, "usual")[1].key == usual.key}
    assert 0 < len(outside) < len(changes)
    expected = plain(workspace.get(usual).value)
    monkeypatch.setattr(Experiment, "keeping", lambda self, names: self)
    workspace, changed = build(outside, "changed")
    assert changed.key == usual.key
    assert plain(workspace.get(changed).value) == expected


def test_a_stage_sees_no_setting_that_is_not_in_its_key():
    def seen(**values):
        return stages.build(
            "networks", Workspace(Store()), experiment_of(values), [1]
        ).compute.args[-1]

    assert seen() == seen(eps="0.3", seed="4", attack="fgsm", **{"search.c": "2", "model.C": "9"})
    assert seen().protocol.rate == 0.05 != seen(**{"protocol.rate": "0.5"}).protocol.rate


def test_nothing_changes_the_costly_backbones_keys_unnoticed():
    experiment = experiment_of({"dataset": "cifar10", "backbone": "short"})
    found = [
        stages.image_stage(name, Workspace(Store()), experiment, "standard").key
        for name in ("backbone", "activations", "recording")
    ]
    assert found == ["a8e485ab14b8a7b0", "c27167643a355ae5", "522833b59798b2a5"]


@pytest.mark.slow
@pytest.mark.parametrize("attack", ["pgd", "fgsm"])
def test_all_subsets_are_scored_on_the_same_examples_which_stay_within_eps(attack):
    workspace, data = Workspace(Store(), "cpu"), load_dataset("digits")
    experiment = experiment_of(TINY | {"attack": attack, "eps": "0.2", "protocol.epochs": "30"})
    subsets = {"standard": list(range(8, 40)), "svm": list(range(30, 64))}
    for model, subset in subsets.items():
        own = experiment.updated(model=experiment.model.updated(name=model), seed=len(subset))
        found = workspace.get(stages.build("precomputed", workspace, own, subset)).value
        (folder,) = Path("store/entries/examples").iterdir()
        examples = workspace.store.read(folder).value
        x, y = data.test_x[examples["rows"]], data.test_y[examples["rows"]]
        state = workspace.get(stages.build("networks", workspace, own, subset)).value["networks"][0]
        clean, attacked = (
            restore(state, "cpu")(torch.tensor(rows[:, subset])).argmax(1).numpy() == y
            for rows in (x, examples["columns"])
        )
        assert found["precomputed"][0] == pytest.approx(100 * (clean & attacked).mean())
        assert found["precomputed"][0] < found["clean"][0] - 10
    assert np.abs(examples["columns"] - x).max() == pytest.approx(0.2, abs=1e-6)
    assert examples["columns"].min() >= 0 and examples["columns"].max() <= 1


def test_judging_on_validation_rows_leaves_the_test_rows_alone(monkeypatch):
    data = load_dataset("digits")
    data.test_x[:] = np.nan
    monkeypatch.setattr("robusta_cli.paper.problems.dataset_of", lambda *_: data)
    workspace = Workspace(Store(), "cpu")
    experiment = experiment_of(TINY | {"protocol.judged_on": "validation"})
    found = workspace.get(stages.build("precomputed", workspace, experiment, ())).value
    assert found["rows"] == len(data.parts.validation) and min(found["clean"]) > 40


def test_the_unit_scale_maps_the_range_and_its_bounds():
    x, y = np.float32([[-1, 0], [0.5, 1]]), np.arange(2)
    data = Dataset(x, y, x, y, ("a", "b"), bounds=(-1, 1))
    unit = narrow(data, experiment_of({"dataset": "isolet"}).dataset)
    assert unit.test_x.tolist() == [[0, 0.5], [0.75, 1]] and unit.bounds == (0, 1)
    assert narrow(data, DatasetSettings(name="isolet", scale="native")) is data


def test_a_key_follows_what_matters_and_nothing_else():
    def distinct(*lines):
        experiments = (
            experiment_of(dict(word.split("=") for word in line.split())) for line in lines
        )
        return {
            stages.build("selection", Workspace(Store()), experiment).key
            for experiment in experiments
        }

    different = [
        "",
        "seed=1",
        "k=3",
        "eps=0.1",
        "threat=deletion",
        "dataset=digits",
        "dataset.rows=99",
    ]
    different += ["dqn.gamma=0.9", "search.c=2", "protocol.rate=0.1", "method=robusta_plus"]
    different += ["method=robusta_plus model=adversarial", "method=robusta_plus plus.steps=9"]
    assert len(distinct(*different)) == len(different)
    assert len(distinct("", "attack=fgsm", "plus.steps=9", "eps=16/510", "dqn.steps=4000")) == 1
    assert len(distinct("method=lasso k=3", "method=lasso k=3 seed=1 eps=0.3")) == 1
