"""Stages whose keys cannot go stale: the work is handed only the settings that are in the key."""

from collections.abc import Iterable
from functools import partial
from importlib import import_module
from typing import Any

from robusta_cli import plugins
from robusta_cli.classifiers.catalog import TRAINERS, trainer_of
from robusta_cli.errors import RobustaError
from robusta_cli.paper.workspace import Workspace
from robusta_cli.progress import Checkpoint, State
from robusta_cli.settings.backbone import BackboneRecipe
from robusta_cli.settings.experiment import Experiment, ProtocolSettings
from robusta_cli.store.store import Stage

BACKBONES = ("standard", "robust")
NOT_OF_TRAINING = (
    "trainings",
    "attacked_rows",
    "certify",
    "exact_seconds",
    "twin_rate",
    "twin_batch",
    "judged_on",
)
_ROWS = ("name", "classes", "rows", "binary")  # the settings of a data set that bear on images


def settings_in(experiment: Experiment, parts: Iterable[str]) -> list[str]:
    """Spell out `data`, `threat`, `protocol` and `model`. Any other part is a setting's name."""

    def names(part: str) -> list[str]:
        match part:
            case "data":
                return ["dataset", "backbone"]
            case "threat":
                return ["threat", "eps"]
            case "protocol":
                fields = ProtocolSettings.model_fields
                return [f"protocol.{field}" for field in fields if field not in NOT_OF_TRAINING]
            case "model":
                trainer = trainer_of(experiment.model.name)
                against = [*names("threat"), "model.eps"] if trainer.reads_threat else []
                return [*(f"model.{field}" for field in ("name", *trainer.uses)), *against]
        return [part]

    return [name for part in parts for name in names(part)]


def config_of(workspace: Workspace, experiment: Experiment, parts: Iterable[str]) -> State:
    """Return the settings of `parts`, with the content or version of all that they name."""
    parts, values = list(parts), experiment.model_dump(mode="json")
    config: State = {}
    for name in settings_in(experiment, parts):
        section, _, field = name.partition(".")
        if field:
            config.setdefault(section, {})[field] = values[section][field]
        else:
            config[section] = values[section]
    if "data" in parts:
        config["dataset"] |= {"file": None, "content": workspace.content_of(experiment.dataset)}
        if experiment.backbone:
            config["backbone"] = [activations(workspace, experiment, r).key for r in BACKBONES]
    if "threat" in config and experiment.threat.file:
        config["threat"]["file"] = workspace.file_digest(experiment.threat.file)
    if "threat" in config and experiment.attacks_pixels:
        config["recorded"] = [recording(workspace, experiment, r).key for r in BACKBONES]
    if "protocol" in parts:
        config["protocol"]["trainer"] = TRAINERS["standard"].version
    if "model" in parts:
        name = experiment.model.name
        source = None if name in TRAINERS else plugins.fingerprint("models", name)
        config["model"] |= {"version": trainer_of(name).version, "source": source}
        if experiment.attacks_pixels and (version := trainer_of(name).on_pixels):
            config["model"]["on_pixels"] = version
    if "method" in parts and not experiment.method.built_in:
        config["method"]["source"] = plugins.fingerprint("methods", experiment.method.module)
    return config


def stage(
    name: str,
    version: int,
    work: str,
    workspace: Workspace,
    experiment: Experiment,
    parts: Iterable[str],
    **inputs: Any,
) -> Stage:
    """`work` gets the `parts` of the experiment and the `inputs`, which may be other stages."""
    parts = list(parts)
    config = config_of(workspace, experiment, parts)
    config |= {key: item.key if isinstance(item, Stage) else item for key, item in inputs.items()}
    visible = experiment.keeping(settings_in(experiment, parts))
    return Stage(name, version, config, partial(_run, work, workspace, visible, **inputs))


def _run(
    work: str, workspace: Workspace, experiment: Experiment, checkpoint: Checkpoint, **inputs: Any
) -> State:
    """The work is named, and not imported before now, so that a cached run needs no torch."""
    module, function = work.split(".")
    found = getattr(import_module(f"{__package__}.{module}"), function)
    return found(workspace, experiment, checkpoint=checkpoint, **inputs)


# These three cost hours, so their keys are as narrow as can be.


def backbone(workspace: Workspace, experiment: Experiment, role: str) -> Stage:
    assert experiment.backbone
    source = getattr(experiment.backbone, role)
    config = experiment.backbone.key_of(role)
    config["data"] = workspace.data_digest(experiment.dataset.name)
    if isinstance(source, BackboneRecipe):
        config["recipe"] = source.model_dump()
    elif source:
        config["file"] = workspace.file_digest(source)
    else:
        raise RobustaError("backbone=files needs backbone.standard=FILE and backbone.robust=FILE.")
    return _of_images("backbone", 2, config, workspace, experiment, role, "dataset.name")


def activations(workspace: Workspace, experiment: Experiment, role: str) -> Stage:
    config = {
        "backbone": backbone(workspace, experiment, role).key,
        "data": workspace.data_digest(experiment.dataset.name),
        **experiment.dataset.model_dump(mode="json", include=set(_ROWS)),
    }
    names = (f"dataset.{field}" for field in _ROWS)
    return _of_images("activations", 1, config, workspace, experiment, role, *names)


def recording(workspace: Workspace, experiment: Experiment, role: str) -> Stage:
    config = {"activations": activations(workspace, experiment, role).key, "eps": experiment.eps}
    names = (f"dataset.{field}" for field in _ROWS)
    return _of_images("recording", 1, config, workspace, experiment, role, "eps", *names)


def _of_images(
    name: str,
    version: int,
    config: State,
    workspace: Workspace,
    experiment: Experiment,
    role: str,
    *names: str,
) -> Stage:
    visible = experiment.keeping(["backbone", *names])
    return Stage(
        name, version, config, partial(_run, f"images.{name}", workspace, visible, role=role)
    )
