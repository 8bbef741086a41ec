"""From `key=value` as people type it, to Hydra's overrides, to typed settings."""

import copy
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Annotated, Any, cast
from urllib.parse import quote

from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from hydra.utils import to_absolute_path
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import Field
from yaml import YAMLError

from robusta_cli import plugins
from robusta_cli.cli.arguments import Arguments, Device, did_you_mean
from robusta_cli.errors import RobustaError
from robusta_cli.progress import State
from robusta_cli.settings.base import CONFIGS, Listed, Settings, defaults
from robusta_cli.settings.experiment import Experiment
from robusta_cli.tables.read.options import TableOptions

INTERNAL = ("name", "_target_", "version", "uses", "threats")
READING = tuple(TableOptions.model_fields)  # how to read a table of the user's
# The keys about the rows of a built-in data set, or its features' numbers, fit no such table.
NOT_FOR_TABLES = (
    "dataset.classes",
    "dataset.rows",
    "dataset.binary",
    "dataset.scale",
    "dataset.split",
    "threat.protect",
    "threat.deleted_value",
)
# What Hydra's grammar reads as it is meant: a word or a number, a list of them, or a dict.
_PLAIN = re.compile(r"[\w./+-]+|\[[\w./+, -]*\]|\[?\{.*\}\]?|\[[\w., ]+\{.*\}\]", re.ASCII)


class Options(Settings, coerce_numbers_to_str=True):
    """The keys that steer a command, and are no part of the experiment."""

    device: Device = "auto"
    run: str | None = None
    features: Annotated[tuple[str, ...], Field(min_length=1), Listed] | None = None
    reference: bool = False
    precomputed: bool = True
    out: Path | None = None


@cache
def groups() -> dict[str, list[str]]:
    folders = sorted(folder for folder in CONFIGS.iterdir() if folder.is_dir())
    return {folder.name: sorted(file.stem for file in folder.glob("*.yaml")) for folder in folders}


def is_file(group: str, value: str) -> bool:
    """Whether `dataset=` or `threat=` names a file of the user's, and not one of our choices."""
    return value not in groups()[group] and bool(Path(value).suffix or Path(value).exists())


def spelt_for_hydra(key: str, value: str, config_dir: Path = CONFIGS) -> str:
    """Return the text from which Hydra reads `value` as it was typed."""
    choices = (folder / key / f"{value}.yaml" for folder in (CONFIGS, config_dir))
    if key in groups() and not any(map(os.path.isfile, choices)):
        value = _added_to_group(key, value)
    if _PLAIN.fullmatch(value) and key not in (*READING, "run"):  # those are never numbers
        return value
    return QuotedString(_uninterpolated(value), Quote.single).with_quotes()


def _uninterpolated(text: str) -> str:
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)


def _added_to_group(group: str, value: str) -> str:
    """Make a user's file or plug-in one of a group's choices, and return that choice's name."""
    add = ConfigStore.instance().store
    if group in ("dataset", "threat") and is_file(group, value):
        base = "own/table" if group == "dataset" else "file"
        node = {"defaults": [base, "_self_"], group: {"file": _uninterpolated(value)}}
        value = quote(value, safe="").replace(".", "%2E")  # or Hydra would look for it as a path
        add(value, node, group, package="_global_")
    elif group == "method" and plugins.source_of("methods", value):
        add(value, {"_target_": f"{value}.select"}, group)
    elif group == "model" and plugins.source_of("models", value):
        add(value, {"defaults": ["standard", "_self_"], "_target_": f"{value}.fit"}, group)
    return value


def override(key: str, value: str) -> str:
    return f"{key}={spelt_for_hydra(key, value)}"


def _unknown_key(key: str) -> RobustaError:
    hint = did_you_mean(key, {*known_keys({}), *Options.model_fields} - {key}, "See --help.")
    return RobustaError(f"Unknown key {key!r}. {hint}")


@contextmanager
def explaining_mistakes() -> Iterator[None]:
    """Turn Hydra's complaints about a command or a YAML file into a `RobustaError`."""
    try:
        yield
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        if isinstance(error, MissingConfigException) and error.options:
            group, _, choice = str(error.missing_cfg_file).rpartition("/")
            hint = did_you_mean(choice, error.options)
            raise RobustaError(f"{group}={choice} is unknown. {hint}") from None
        if unknown := re.match(r"Could not override '(.*?)'", str(error)):
            raise _unknown_key(unknown[1]) from None
        raise RobustaError(str(error).strip() or str(error.__cause__)) from None


def resolved(config: DictConfig) -> State:
    return cast(State, OmegaConf.to_container(config, resolve=True))


def compose_tree(name: str, *overrides: str) -> State:
    """Return a composed config. Inside a running app, the user's folders are searched too."""
    with explaining_mistakes(), ExitStack() as stack:
        if not GlobalHydra.instance().is_initialized():
            stack.enter_context(initialize_config_dir(str(CONFIGS), version_base="1.3"))
        return resolved(compose(name, list(overrides)))


composed = cache(compose_tree)


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in tree.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        elif key not in INTERNAL:
            yield prefix + key


def _chosen(values: Mapping[str, str]) -> State:
    return composed("config", *(override(key, values[key]) for key in groups() if key in values))


def known_keys(values: Mapping[str, str]) -> list[str]:
    tree = _chosen(values)
    reading = READING if "file" in tree["dataset"] else ()
    return [*groups(), *_leaves(tree), *reading]


def experiment_of(values: Mapping[str, str]) -> Experiment:
    """Return the experiment of some `key=value`, quickly enough for a plan of thousands of jobs.

    Hydra composes each set of choices once, and the other values are set here.
    """
    tree = copy.deepcopy(_chosen(values))
    for key in values.keys() - groups().keys():
        *sections, leaf = key.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[leaf] = None if values[key] == "null" else values[key]
    return read_experiment(tree)


def read_experiment(tree: State) -> Experiment:
    """Return a composed config as typed settings, or say what is wrong with it."""
    tree = {key: value for key, value in tree.items() if key not in Options.model_fields}
    if tree["dataset"].get("file"):
        tree["dataset"] = _own_table(tree)
    if tree["threat"]["file"]:
        tree["threat"] = tree["threat"] | {"file": _absolute(tree["threat"]["file"])}
    elif tree["threat"]["name"] == "file":
        raise RobustaError("threat=file: give the file's path instead, as in threat=attacker.yaml.")
    for key in tree.keys() - Experiment.model_fields.keys():
        raise _unknown_key(key)
    experiment = Experiment.read(tree)
    dataset = experiment.dataset.name
    if experiment.backbone and not has_photographs(dataset):
        raise RobustaError(f"backbone= is for data sets of photographs, and {dataset} is not one.")
    check_attack(experiment)
    return experiment


def _absolute(path: str) -> str:
    return str(Path(to_absolute_path(str(Path(path).expanduser()))).resolve())


def _own_table(tree: State) -> State:
    """Take the keys that say how to read a table out of `tree`, and return its `dataset`."""
    for key in NOT_FOR_TABLES:
        section, field = key.split(".")
        if tree[section][field] != defaults("config")[section][field]:
            raise RobustaError(f"Unknown key {key!r} for a table of your own.")
    reading = {key: _as_typed(tree.pop(key)) for key in READING if key in tree}
    if "test" in reading:
        reading["test"] = _absolute(reading["test"])
    Arguments("train", [], dict(reading), []).take(TableOptions)  # names a bad value
    file = Path(_absolute(tree["dataset"]["file"]))
    name = file.name if file.suffix else f"{file.name}.table"  # never one of ours
    return {"name": name, "file": str(file), "reading": sorted(reading.items())}


def _as_typed(value: Any) -> str:
    if isinstance(value, Sequence) and not isinstance(value, str):
        return ",".join(map(str, value))
    return "null" if value is None else str(value)


def has_photographs(dataset: str) -> bool:
    return dataset in groups()["dataset"] and "backbone" in _chosen({"dataset": dataset})


def check_attack(experiment: Experiment) -> None:
    attack = experiment.attack
    threat = experiment.threat.name
    if threat not in attack.threats:
        suited = [
            name for name in groups()["attack"] if threat in defaults(f"attack/{name}")["threats"]
        ]
        raise RobustaError(
            f"attack={attack.name} does not search threat={threat}. Use {' or '.join(suited)}."
        )
