"""The stages of an experiment, and what each reads. No features means all of them.

A key cannot go stale, because the work is handed only the settings that are in it.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

from robusta_cli import plugins
from robusta_cli.classifiers.catalog import TRAINERS, trainer_of
from robusta_cli.errors import RobustaError
from robusta_cli.paper.workspace import Workspace
from robusta_cli.progress import Checkpoint, State
from robusta_cli.settings.experiment import BackboneRecipe, Experiment, ProtocolSettings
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


Features = Sequence[int]
ROWS = ("data", "protocol.judged_on")
ATTACK = (*ROWS, "threat", "attack", "protocol.attacked_rows")


def selection(workspace: Workspace, experiment: Experiment) -> Stage:
    method = experiment.method
    parts = ("data", "method", "k", *method.uses)
    return stage("selection", method.version, "compute.select", workspace, experiment, parts)


def networks(workspace: Workspace, experiment: Experiment, features: Features) -> Stage:
    parts, subset = (*ROWS, "protocol", "protocol.trainings", "model"), sorted(features)
    defended = experiment.defended()
    return stage("networks", 2, "compute.train", workspace, defended, parts, features=subset)


def twin(workspace: Workspace, experiment: Experiment) -> Stage:
    """The network on all features that precomputed examples are made on."""
    own = experiment.updated(protocol=experiment.protocol.for_twin())
    return stage("twin", 1, "compute.train_twin", workspace, own, (*ROWS, "protocol"))


def examples(workspace: Workspace, experiment: Experiment) -> Stage:
    """The attack on the twin, made once for every subset and model."""
    inputs = {"twin": twin(workspace, experiment)}
    return stage("examples", 1, "compute.examples", workspace, experiment, ATTACK, **inputs)


def precomputed(workspace: Workspace, experiment: Experiment, features: Features) -> Stage:
    inputs = _trained(workspace, experiment, features)
    inputs["examples"] = examples(workspace, experiment)
    return stage("precomputed", 1, "compute.precomputed", workspace, experiment, ROWS, **inputs)


def evaluation(workspace: Workspace, experiment: Experiment, features: Features) -> Stage:
    parts = (*ATTACK, "protocol.certify", "protocol.exact_seconds")
    inputs = _trained(workspace, experiment, features)
    return stage("evaluation", 2, "compute.evaluate", workspace, experiment, parts, **inputs)


def _trained(workspace: Workspace, experiment: Experiment, features: Features) -> dict:
    return {"features": sorted(features), "networks": networks(workspace, experiment, features)}


def validation(workspace: Workspace, experiment: Experiment, features: Features) -> Stage:
    protocol = experiment.protocol.updated(judged_on="validation", trainings=1)
    inputs = _trained(workspace, experiment.updated(protocol=protocol), features)
    parts = ("data", "threat")
    return stage("validation", 2, "studies.validation", workspace, experiment, parts, **inputs)


def learning_curve(workspace: Workspace, experiment: Experiment, features: Features) -> Stage:
    parts, work = ("data", "protocol", "seed"), "studies.learning_curve"
    return stage("learning_curve", 2, work, workspace, experiment, parts, features=sorted(features))


def rankings(workspace: Workspace, experiment: Experiment, _: Features) -> Stage:
    parts = ("data", "threat", "protocol", "seed", "search", "method")
    return stage("rankings", 2, "studies.rankings", workspace, experiment, parts)


def attributions(workspace: Workspace, experiment: Experiment, _: Features) -> Stage:
    inputs = {"twin": twin(workspace, experiment), "networks": networks(workspace, experiment, ())}
    parts = (*ROWS, "threat", "seed")
    return stage("attributions", 2, "studies.attributions", workspace, experiment, parts, **inputs)


def weight_map(workspace: Workspace, experiment: Experiment, features: Features) -> Stage:
    inputs = {"networks": networks(workspace, experiment, features)}
    return stage("weight_map", 2, "studies.weight_map", workspace, experiment, (), **inputs)


def ranking(role: str, workspace: Workspace, experiment: Experiment, _: Features) -> Stage:
    parts = ("data", "k")
    return stage("ranking", 1, "studies.ranking", workspace, experiment, parts, role=role)


def either_loss(workspace: Workspace, experiment: Experiment, features: Features) -> Stage:
    """Here no features means the robust backbone's own head."""
    inputs = _trained(workspace, experiment, features) if features else {}
    return stage("either_loss", 1, "studies.either_loss", workspace, experiment, ATTACK, **inputs)


def prepared(role: str, workspace: Workspace, experiment: Experiment, _: Features) -> Stage:
    inputs = {
        "backbone": backbone(workspace, experiment, role),
        "recording": recording(workspace, experiment, role),
    }
    return stage("prepared", 1, "studies.prepared", workspace, experiment, (), **inputs)


def head(role: str, workspace: Workspace, experiment: Experiment, _: Features) -> Stage:
    inputs = {"role": role, "examples": examples(workspace, experiment)}
    return stage("head", 1, "studies.head", workspace, experiment, ATTACK, **inputs)


BY_NAME: dict[str, Callable[[Workspace, Experiment, Features], Stage]] = {
    "selection": lambda workspace, experiment, _: selection(workspace, experiment),
    "precomputed": precomputed,
    "evaluation": evaluation,
    "validation": validation,
    "learning_curve": learning_curve,
    "rankings": rankings,
    "attributions": attributions,
    "weight_map": weight_map,
    "either_loss": either_loss,
    **{f"{role}_ranking": partial(ranking, role) for role in BACKBONES},
    **{f"{role}_prepared": partial(prepared, role) for role in BACKBONES},
    **{f"{role}_head": partial(head, role) for role in BACKBONES},
}
