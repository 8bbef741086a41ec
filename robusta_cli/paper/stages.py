"""The stages of an experiment. Building one, key included, imports no torch: only running does."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from robusta_cli.errors import RobustaError
from robusta_cli.paper.workspace import Workspace
from robusta_cli.progress import Checkpoint, State
from robusta_cli.settings.backbone import BackboneRecipe
from robusta_cli.settings.base import Settings
from robusta_cli.settings.experiment import Experiment
from robusta_cli.store.store import Stage

BACKBONES = ("standard", "robust")
MODEL_SETTINGS = {
    "standard": (),
    "adversarial": ("steps", "attack_steps", "rate", "weight_decay", "clean_weight"),
    "svm": ("C", "rows"),
    "fdrop": ("C", "rows"),
}
DEFENCES = ("adversarial", "fdrop")


def _later(function: str, *arguments: Any) -> Callable[[Checkpoint], State]:
    """Name the function in this package that does a stage's work, without importing it yet."""
    module, name = function.split(".")

    def compute(checkpoint: Checkpoint) -> State:
        return getattr(import_module(f"{__package__}.{module}"), name)(*arguments, checkpoint)

    return compute


def _data(workspace: Workspace, experiment: Experiment) -> State:
    config = experiment.dataset.model_dump(mode="json")
    config["content"] = workspace.data_digest(experiment.dataset.name)
    if experiment.backbone:
        config["features"] = [activations(workspace, experiment, role).key for role in BACKBONES]
    return config


def _threat(workspace: Workspace, experiment: Experiment) -> State:
    threat = experiment.threat
    config = {"eps": experiment.eps, **threat.model_dump(mode="json")}
    if threat.file:
        config["file"] = workspace.file_digest(threat.file)
    return config


def _threat_and_stand_in(workspace: Workspace, experiment: Experiment) -> State:
    config = _threat(workspace, experiment)
    if experiment.attacks_pixels:
        config["recorded"] = [recording(workspace, experiment, role).key for role in BACKBONES]
    return config


def _protocol(workspace: Workspace, experiment: Experiment) -> State:
    return experiment.protocol.model_dump(include={"rate", "epochs", "batch", "hidden"})


def _model(workspace: Workspace, experiment: Experiment) -> State:
    model = experiment.model
    config = model.model_dump(include={"name", *MODEL_SETTINGS[model.name]})
    if model.name in DEFENCES:
        config["against"] = _threat_and_stand_in(workspace, experiment.defended())
    return config


_PARTS = {"data": _data, "threat": _threat_and_stand_in, "protocol": _protocol, "model": _model}


def config_of(workspace: Workspace, experiment: Experiment, *parts: str) -> State:
    """Return the named parts of an experiment, each cut down to what affects a result."""

    def part(name: str) -> Any:
        if name in _PARTS:
            return _PARTS[name](workspace, experiment)
        value = getattr(experiment, name)
        return value.model_dump(mode="json") if isinstance(value, Settings) else value

    return {name: part(name) for name in parts}


def selection(workspace: Workspace, experiment: Experiment) -> Stage:
    method = experiment.method
    config = {"method": method.module, **config_of(workspace, experiment, "data", *method.uses)}
    return Stage(
        "selection", method.version, config, _later("compute.select", workspace, experiment)
    )


def networks(workspace: Workspace, experiment: Experiment, features: Sequence[int]) -> Stage:
    config = config_of(workspace, experiment, "data", "protocol", "model")
    config |= {"features": sorted(features), "trainings": experiment.protocol.trainings}
    return Stage(
        "networks", 1, config, _later("compute.train", workspace, experiment, sorted(features))
    )


def evaluation(workspace: Workspace, experiment: Experiment, features: Sequence[int]) -> Stage:
    config = {
        "networks": networks(workspace, experiment, features).key,
        "threat": _threat(workspace, experiment),
        "attack": experiment.attack.model_dump(exclude={"threats"}),
        **experiment.protocol.model_dump(include={"attacked_rows", "certify"}),
    }
    return Stage(
        "evaluation", 1, config, _later("compute.evaluate", workspace, experiment, sorted(features))
    )


def study(name: str) -> Callable[..., Stage]:
    """A stage of the tables and figures, done by the function `name` of `studies`."""

    def build(workspace: Workspace, experiment: Experiment, features: Sequence[int] = ()) -> Stage:
        config = config_of(workspace, experiment, "data", "threat", "protocol", "model", "seed")
        config["features"] = sorted(features)
        return Stage(
            name, 1, config, _later(f"studies.{name}", workspace, experiment, sorted(features))
        )

    return build


def backbone(workspace: Workspace, experiment: Experiment, role: str) -> Stage:
    assert experiment.backbone
    source = getattr(experiment.backbone, role)
    config = experiment.backbone.model_dump(mode="json", include={"mean", "std", "size"})
    if isinstance(source, BackboneRecipe):
        config |= {
            "recipe": source.model_dump(),
            "data": workspace.data_digest(experiment.dataset.name),
        }
    elif source:
        config["file"] = workspace.file_digest(source)
    else:
        raise RobustaError("backbone=files needs backbone.standard=FILE and backbone.robust=FILE.")
    return Stage("backbone", 1, config, _later("images.weights", workspace, experiment, role))


def activations(workspace: Workspace, experiment: Experiment, role: str) -> Stage:
    config = {
        "backbone": backbone(workspace, experiment, role).key,
        "data": workspace.data_digest(experiment.dataset.name),
        **experiment.dataset.model_dump(mode="json", exclude={"scale"}),
    }
    return Stage(
        "activations", 1, config, _later("images.activations", workspace, experiment, role)
    )


def recording(workspace: Workspace, experiment: Experiment, role: str) -> Stage:
    config = {"activations": activations(workspace, experiment, role).key, "eps": experiment.eps}
    return Stage("recording", 1, config, _later("images.recording", workspace, experiment, role))


def backbone_check(workspace: Workspace, experiment: Experiment, role: str) -> Stage:
    config = {
        **recording(workspace, experiment, role).config,
        "rows": experiment.protocol.attacked_rows,
    }
    return Stage(
        "backbone_check", 1, config, _later("images.backbone_check", workspace, experiment, role)
    )
