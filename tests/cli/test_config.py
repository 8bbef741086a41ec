from operator import attrgetter
from pathlib import Path

import pytest

from robusta_cli.cli.config import experiment_of, groups
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.settings.selection import SelectionSettings


@pytest.mark.slow
@pytest.mark.parametrize(
    ("group", "option"), [(g, o) for g, options in groups().items() for o in options]
)
def test_every_config_composes(group, option):
    needs = {"backbone": {"dataset": "cifar10"}}.get(group, {})
    needs |= {"worst": {"threat": "deletion"}, "file": {"threat.file": "a.yaml"}}.get(option, {})
    part = getattr(experiment_of({group: option, **needs}), group, None)
    assert getattr(part, "name", option) == option


# Written out here, since the command and the library both read theirs from `configs/`.
PAPERS_VALUES = {
    "dqn.steps": 4000,
    "dqn.hidden": 128,
    "dqn.rate": 0.01,
    "dqn.batch": 64,
    "dqn.gamma": 1,
    "dqn.epsilon_start": 1,
    "dqn.epsilon_end": 0.1,
    "dqn.epsilon_steps": 3000,
    "dqn.learning_starts": 100,
    "dqn.target_every": 1000,
    "search.patience": 5,
    "search.elimination": 0.05,
    "search.error_rate": 0.1,
}


def test_the_command_and_the_library_start_from_the_papers_values():
    command = experiment_of({})
    library = SelectionSettings(method=command.method)
    for settings in (command, library):
        assert {key: attrgetter(key)(settings) for key in PAPERS_VALUES} == PAPERS_VALUES
    for attack in (command.attack, AttackSettings()):
        assert (attack.name, attack.steps, attack.restarts) == ("pgd", 20, 1)
    assert (command.eps, command.protocol.hidden) == (8 / 255, 300)


def test_a_key_overrides_its_group_and_a_group_the_default():
    dqn = experiment_of({"experiment": "quick", "dqn.steps": "7"}).dqn
    assert (dqn.steps, dqn.epsilon_steps, dqn.hidden) == (7, 300, 128)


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
        ("evaluate features=3,17 eps=1e308", "eps=1e+308"),
        ("evaluate features=3,17 model=adversarial model.eps=1e308", "eps=1e+308"),
        ("train target=label", "Unknown key 'target'"),
        ("train dataset=absent.csv target=label", "no file"),
        ("train dataset=absent.csv dataset.rows=9", "Unknown key"),
        ("train dataset=absent.csv header=perhaps", "header=perhaps"),
        ("train method=no_such.module", "unknown"),
        ("tables studies=agent", "Did you mean agents?"),
        ("tables baselines=robusta", "no baseline"),
        ("tables datasets=absent.csv target=label", "no file"),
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
