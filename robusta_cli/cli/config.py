"""From `key=value` to typed settings, through Hydra's config groups.

Hydra only picks the groups. Values never pass through its grammar, which would choke on a file
name with a space, interpolate `${x}`, and accept a misspelt key after a `+`.
"""

import copy
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, cast

from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

from robusta_cli.cli.arguments import did_you_mean
from robusta_cli.errors import RobustaError
from robusta_cli.settings.base import CONFIGS
from robusta_cli.settings.experiment import Experiment

INTERNAL = ("name", "module", "version", "uses", "threats")


@cache
def groups() -> dict[str, list[str]]:
    folders = sorted(folder for folder in CONFIGS.iterdir() if folder.is_dir())
    return {folder.name: sorted(file.stem for file in folder.glob("*.yaml")) for folder in folders}


@cache
def composed(name: str, *choices: str) -> dict[str, Any]:
    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        return cast(dict, OmegaConf.to_container(compose(name, list(choices))))


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        elif key not in INTERNAL:
            yield prefix + key


def _choose(values: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the config of the groups that `values` picks, and the values left to set."""
    values = dict(values)
    threat = values.get("threat", "linf")
    if threat not in groups()["threat"] and (Path(threat).suffix or Path(threat).exists()):
        values |= {"threat": "file", "threat.file": str(Path(threat).expanduser().resolve())}
    choices = []
    for group, options in groups().items():
        if (choice := values.pop(group, None)) is not None:
            if choice not in options:
                raise RobustaError(f"{group}={choice} is unknown. {did_you_mean(choice, options)}")
            choices.append(f"{group}={choice}")
    return copy.deepcopy(composed("config", *choices)), values


def known_keys(values: Mapping[str, str]) -> list[str]:
    return [*groups(), *_leaves(_choose(values)[0])]


def experiment_of(values: Mapping[str, str]) -> Experiment:
    tree, rest = _choose(values)
    known = list(_leaves(tree))
    for key, value in rest.items():
        if key not in known:
            raise RobustaError(f"Unknown key {key!r}. {did_you_mean(key, known, 'See --help.')}")
        *parents, leaf = key.split(".")
        branch = tree
        for parent in parents:
            branch = branch[parent]
        branch[leaf] = None if value == "null" else value
    experiment = Experiment.read(tree)
    _check(experiment)
    return experiment


def _check(experiment: Experiment) -> None:
    """Refuse choices that are each fine, but make no sense together."""
    threat, dataset = experiment.threat, experiment.dataset.name
    if threat.name == "file" and not threat.file:
        raise RobustaError("threat=file: give the file's path instead, as in threat=attacker.yaml.")
    if experiment.backbone and not composed("config", f"dataset={dataset}").get("backbone"):
        raise RobustaError(f"backbone= is for data sets of photographs, and {dataset} is not one.")
    check_attack(experiment)


def check_attack(experiment: Experiment) -> None:
    attack, threat = experiment.attack, experiment.threat.name
    if threat not in attack.threats:
        suited = [
            name
            for name in groups()["attack"]
            if threat in composed("config", f"attack={name}")["attack"]["threats"]
        ]
        raise RobustaError(
            f"attack={attack.name} does not search threat={threat}. Use {' or '.join(suited)}."
        )
