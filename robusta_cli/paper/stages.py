"""The stages of an experiment, and what each reads. No features means all of them."""

from collections.abc import Callable, Sequence
from functools import partial

from robusta_cli.paper import keys
from robusta_cli.paper.keys import stage
from robusta_cli.paper.workspace import Workspace
from robusta_cli.settings.experiment import Experiment
from robusta_cli.store.store import Stage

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
    return stage("ranking", 1, "image_studies.ranking", workspace, experiment, parts, role=role)


def either_loss(workspace: Workspace, experiment: Experiment, features: Features) -> Stage:
    """Here no features means the robust backbone's own head."""
    inputs = _trained(workspace, experiment, features) if features else {}
    return stage(
        "either_loss", 1, "image_studies.either_loss", workspace, experiment, ATTACK, **inputs
    )


def prepared(role: str, workspace: Workspace, experiment: Experiment, _: Features) -> Stage:
    inputs = {
        "backbone": keys.backbone(workspace, experiment, role),
        "recording": keys.recording(workspace, experiment, role),
    }
    return stage("prepared", 1, "image_studies.prepared", workspace, experiment, (), **inputs)


def head(role: str, workspace: Workspace, experiment: Experiment, _: Features) -> Stage:
    inputs = {"role": role, "examples": examples(workspace, experiment)}
    return stage("head", 1, "image_studies.head", workspace, experiment, ATTACK, **inputs)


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
    **{f"{role}_ranking": partial(ranking, role) for role in keys.BACKBONES},
    **{f"{role}_prepared": partial(prepared, role) for role in keys.BACKBONES},
    **{f"{role}_head": partial(head, role) for role in keys.BACKBONES},
}
