"""The stages of an experiment, and what each reads. No features means all of them.

A key cannot go stale, because the work is handed only the settings that are in it.
"""

from collections.abc import Sequence
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

from robusta_cli import plugins
from robusta_cli.classifiers.catalog import TRAINERS, trainer_of
from robusta_cli.errors import RobustaError
from robusta_cli.paper.workspace import Workspace
from robusta_cli.progress import Checkpoint, State
from robusta_cli.settings.experiment import BackboneRecipe, Experiment, ProtocolSettings
from robusta_cli.settings.selection import QUEUES, call_of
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
IMAGE_ROWS = {"name", "classes", "rows", "binary"}  # the data set's settings that bear on images
IMAGE_VERSIONS = {"backbone": 2, "activations": 1, "recording": 1}

ROWS = ("data", "protocol.judged_on")
ATTACK = (*ROWS, "threat", "attack", "protocol.attacked_rows")
TRAINED = ("features", "networks")


class Recipe(NamedTuple):
    version: int  # raise it with any change to the results
    work: str  # a function of this package
    parts: Sequence[str] = ()  # the settings that it reads; see `settings_in`
    inputs: Sequence[str] = ()  # its other arguments: the features, a role, or other stages


RECIPES = {
    "networks": Recipe(
        2, "compute:train", (*ROWS, "protocol", "protocol.trainings", "model"), ["features"]
    ),
    # The network on all features that precomputed examples are made on, and the attack on it.
    "twin": Recipe(1, "compute:train_twin", (*ROWS, "protocol")),
    "examples": Recipe(1, "compute:examples", ATTACK, ["twin"]),
    "precomputed": Recipe(1, "compute:precomputed", ROWS, (*TRAINED, "examples")),
    "evaluation": Recipe(
        2, "compute:evaluate", (*ATTACK, "protocol.certify", "protocol.exact_seconds"), TRAINED
    ),
    "validation": Recipe(2, "studies:validation", ("data", "threat"), TRAINED),
    "learning_curve": Recipe(
        2, "studies:learning_curve", ("data", "protocol", "seed"), ["features"]
    ),
    "rankings": Recipe(
        2, "studies:rankings", ("data", "threat", "protocol", "seed", "search", "method")
    ),
    "attributions": Recipe(3, "studies:attributions", (*ROWS, "threat", "seed"), ["networks"]),
    "weight_map": Recipe(2, "studies:weight_map", inputs=["networks"]),
    "either_loss": Recipe(1, "studies:either_loss", ATTACK, TRAINED),
    # These are of one backbone, and are built as `standard_head` or `robust_head`.
    "ranking": Recipe(1, "studies:ranking", ("data", "k"), ["role"]),
    "head": Recipe(1, "studies:head", ATTACK, ("role", "examples")),
    "prepared": Recipe(1, "studies:prepared", inputs=("backbone", "recording")),
}


def build(
    name: str, workspace: Workspace, experiment: Experiment, features: Sequence[int] = ()
) -> Stage:
    """Return the stage called `name`: `selection`, or one of `RECIPES`."""
    role = ""
    if name.startswith(BACKBONES):
        role, name = name.split("_")
    recipe, experiment = _recipe_of(name, experiment)
    if name == "either_loss" and not features:  # it then judges the robust backbone's own head
        recipe = recipe._replace(inputs=())
    config = config_of(workspace, experiment, recipe.parts)
    inputs: State = {}
    for source in recipe.inputs:
        if source == "features":
            config[source] = inputs[source] = sorted(features)
        elif source == "role":
            config[source] = inputs[source] = role
        else:
            if source in RECIPES:
                inputs[source] = build(source, workspace, experiment, features)
            else:
                inputs[source] = image_stage(source, workspace, experiment, role)
            config[source] = inputs[source].key
    visible = experiment.keeping(settings_in(experiment, recipe.parts))
    work = partial(_run, recipe.work, workspace, visible, **inputs)
    return Stage(name, recipe.version, config, work)


def _recipe_of(name: str, experiment: Experiment) -> tuple[Recipe, Experiment]:
    """Return a stage's recipe, and the experiment as that stage and its inputs see it."""
    match name:
        case "selection":
            method = experiment.method
            parts = ("data", "method", "k", *method.uses)
            return Recipe(method.version, "compute:select", parts), experiment
        case "networks":
            experiment = experiment.defended()
        case "twin":
            experiment = experiment.updated(protocol=experiment.protocol.for_twin())
        case "validation":
            protocol = experiment.protocol.updated(judged_on="validation", trainings=1)
            experiment = experiment.updated(protocol=protocol)
    return RECIPES[name], experiment


def settings_in(experiment: Experiment, parts: Sequence[str]) -> list[str]:
    """Spell out `data`, `threat`, `protocol` and `model`. Any other part is a setting's name."""
    names = []
    for part in parts:
        match part:
            case "data":
                names += ["dataset", "backbone"]
            case "threat":
                names += ["threat", "eps"]
            case "protocol":
                fields = ProtocolSettings.model_fields
                names += [f"protocol.{field}" for field in fields if field not in NOT_OF_TRAINING]
            case "model":
                trainer = trainer_of(experiment.model.name)
                used = ("name", *trainer.uses, *experiment.model.plug_in_settings)
                names += [f"model.{field}" for field in used]
                if trainer.reads_threat:
                    names += ["threat", "eps", "model.eps"]
            case _:
                names.append(part)
    return names


def config_of(workspace: Workspace, experiment: Experiment, parts: Sequence[str]) -> State:
    """Return the settings of `parts`, with the content or version of all that they name."""

    def backbone_keys(name: str) -> list[str]:
        return [image_stage(name, workspace, experiment, role).key for role in BACKBONES]

    values = experiment.model_dump(mode="json")
    config: State = {}
    for name in settings_in(experiment, parts):
        section, _, field = name.partition(".")
        if field:
            config.setdefault(section, {})[field] = values[section][field]
        else:
            config[section] = values[section]
    if "data" in parts:
        config["dataset"].update(file=None, content=workspace.content_of(experiment.dataset))
        if experiment.backbone:
            config["backbone"] = backbone_keys("activations")
    if "threat" in config and experiment.threat.file:
        config["threat"]["file"] = workspace.file_digest(experiment.threat.file)
    if "threat" in config and experiment.attacks_pixels:
        config["recorded"] = backbone_keys("recording")
    if "protocol" in parts:
        config["protocol"]["trainer"] = TRAINERS["standard"].version
    if "model" in parts:
        name = experiment.model.name
        trainer = trainer_of(name)
        source = None if name in TRAINERS else plugins.fingerprint("models", name)
        config["model"].update(version=trainer.version, source=source)
        if experiment.attacks_pixels and trainer.on_pixels:
            config["model"]["on_pixels"] = trainer.on_pixels
    if "method" in parts and (source := method_source(experiment)):
        config["method"]["source"] = source
    if "search" in config and experiment.search.queues == QUEUES:
        del config["search"]["queues"]  # as in the keys from before they could be chosen
    return config


def method_source(experiment: Experiment) -> str:
    """Return the fingerprints of the user's own code in a selection, if there is any."""
    method = experiment.method
    source = "" if method.built_in else plugins.fingerprint("methods", method.module)
    for queue in experiment.search.queues:
        if "search" in method.uses and queue not in QUEUES:
            source += plugins.fingerprint("queues", call_of(queue)[0].rpartition(".")[0])
    return source


def image_stage(name: str, workspace: Workspace, experiment: Experiment, role: str) -> Stage:
    """Return one of `IMAGE_VERSIONS`. They cost hours, so their keys are as narrow as can be."""
    data = workspace.data_digest(experiment.dataset.name)
    visible = ["backbone", *(f"dataset.{field}" for field in IMAGE_ROWS)]
    if name == "backbone":
        config = _backbone_config(workspace, experiment, role) | {"data": data}
        visible = ["backbone", "dataset.name"]
    elif name == "activations":
        config = experiment.dataset.model_dump(mode="json", include=IMAGE_ROWS)
        config.update(backbone=image_stage("backbone", workspace, experiment, role).key, data=data)
    else:
        activations = image_stage("activations", workspace, experiment, role)
        config = {"activations": activations.key, "eps": experiment.eps}
        visible.append("eps")
    work = partial(_run, f"images:{name}", workspace, experiment.keeping(visible), role=role)
    return Stage(name, IMAGE_VERSIONS[name], config, work)


def _backbone_config(workspace: Workspace, experiment: Experiment, role: str) -> State:
    assert experiment.backbone
    source = getattr(experiment.backbone, role)
    if not source:
        raise RobustaError("backbone=files needs backbone.standard=FILE and backbone.robust=FILE.")
    config = experiment.backbone.key_of(role)
    if isinstance(source, BackboneRecipe):
        return config | {"recipe": source.model_dump()}
    return config | {"file": workspace.file_digest(source)}


def _run(
    work: str, workspace: Workspace, experiment: Experiment, checkpoint: Checkpoint, **inputs: Any
) -> State:
    """The work is named, and not imported before now, so that a cached run needs no torch."""
    function = resolve_name(f"{__package__}.{work}")
    return function(workspace, experiment, checkpoint=checkpoint, **inputs)
