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

from robusta_cli import plugins
from robusta_cli.cli.arguments import Arguments, did_you_mean
from robusta_cli.errors import RobustaError
from robusta_cli.settings.base import CONFIGS
from robusta_cli.settings.experiment import Experiment
from robusta_cli.settings.selection import MethodSettings
from robusta_cli.tables.read.options import TableOptions

INTERNAL = ("name", "_target_", "version", "uses", "threats")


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


def is_file(group: str, value: str) -> bool:
    """Whether `dataset=` or `threat=` names a file of the user's, and not one of our choices."""
    return value not in groups()[group] and bool(Path(value).suffix or Path(value).exists())


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve())


def _own_table(values: dict[str, str]) -> dict[str, Any]:
    """Take `dataset=FILE` and the keys that say how to read it out of `values`."""
    file = _absolute(values.pop("dataset"))
    reading = {key: values.pop(key) for key in TableOptions.model_fields if key in values}
    if "test" in reading:
        reading["test"] = _absolute(reading["test"])
    Arguments("", [], dict(reading), False, []).take(TableOptions)  # names a bad value
    name = Path(file).name if Path(file).suffix else f"{Path(file).name}.table"  # never one of ours
    return {"name": name, "file": file, "reading": sorted(reading.items())}


def _choose(values: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the config of the groups that `values` picks, and the values left to set."""
    values = dict(values)
    choices = []
    replaced: dict[str, dict[str, Any]] = {}  # the sections that the user's files stand for
    if is_file("threat", values.get("threat", "linf")):
        values |= {"threat": "file", "threat.file": _absolute(values["threat"])}
    if "dataset" in values and is_file("dataset", values["dataset"]):
        replaced["dataset"] = _own_table(values)
        choices.append("dataset=own/table")
    for group, options in groups().items():
        if (choice := values.pop(group, None)) is None:
            continue
        if choice in options:
            choices.append(f"{group}={choice}")
        elif group == "method" and plugins.source_of("methods", choice):
            replaced["method"] = MethodSettings.plug_in(choice).model_dump()
        elif group == "model" and plugins.source_of("models", choice):
            replaced["model"] = composed("config")["model"] | {"_target_": f"{choice}.fit"}
        else:
            raise RobustaError(f"{group}={choice} is unknown. {did_you_mean(choice, options)}")
    return copy.deepcopy(composed("config", *choices)) | replaced, values


def known_keys(values: Mapping[str, str]) -> list[str]:
    tree = _choose(values)[0]
    reading = TableOptions.model_fields if "file" in tree["dataset"] else ()
    return [*groups(), *_settable(tree), *reading]


def _settable(tree: Mapping[str, Any]) -> list[str]:
    """The keys about the rows of a built-in data set, or its features' numbers, fit no table."""
    unfit = ("dataset.", "threat.protect", "threat.deleted") if "file" in tree["dataset"] else ()
    return [key for key in _leaves(tree) if not key.startswith(unfit)]


def experiment_of(values: Mapping[str, str]) -> Experiment:
    tree, rest = _choose(values)
    known = _settable(tree)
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


def has_photographs(dataset: str) -> bool:
    built_in = dataset in groups()["dataset"]
    return built_in and bool(composed("config", f"dataset={dataset}").get("backbone"))


def _check(experiment: Experiment) -> None:
    """Refuse choices that are each fine, but make no sense together."""
    threat = experiment.threat
    dataset = experiment.dataset.name
    if threat.name == "file" and not threat.file:
        raise RobustaError("threat=file: give the file's path instead, as in threat=attacker.yaml.")
    if experiment.backbone and not has_photographs(dataset):
        raise RobustaError(f"backbone= is for data sets of photographs, and {dataset} is not one.")
    check_attack(experiment)


def check_attack(experiment: Experiment) -> None:
    attack = experiment.attack
    threat = experiment.threat.name
    if threat not in attack.threats:
        suited = [
            name
            for name in groups()["attack"]
            if threat in composed("config", f"attack={name}")["attack"]["threats"]
        ]
        raise RobustaError(
            f"attack={attack.name} does not search threat={threat}. Use {' or '.join(suited)}."
        )
