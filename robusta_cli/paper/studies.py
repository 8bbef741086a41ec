"""The measurements behind the tables and figures that are not a selection or an evaluation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from robusta_cli.classifiers import standard
from robusta_cli.classifiers.base import Classifier
from robusta_cli.classifiers.network import Network
from robusta_cli.classifiers.trainers import task_of
from robusta_cli.errors import RobustaError
from robusta_cli.evaluation.measure import measure_subset
from robusta_cli.evaluation.validation import Validator
from robusta_cli.paper import stages
from robusta_cli.paper.compute import (
    attacked_rows,
    context_of,
    judged,
    on_examples,
    restored,
    right,
    scores_of,
    subset_of,
)
from robusta_cli.paper.problems import build_problem
from robusta_cli.paper.records import Judgement
from robusta_cli.paper.workspace import Workspace
from robusta_cli.problem import Problem, Rows
from robusta_cli.progress import Checkpoint, State
from robusta_cli.selection.base import exact_size, training_arrays
from robusta_cli.selection.rankings import best_first
from robusta_cli.selection.robusta.search import remembered_scores
from robusta_cli.selection.scores import f_score, integrated_gradients
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.settings.experiment import Experiment
from robusta_cli.store.store import Stage

READ_EVERY = 10  # epochs
SAMPLE = 1000
RESTORED_PIXELS = (0, 10, 20, 40, 80, 120, 160, 240, 314, 392, 480, 560, 640, 720, 784)


def _clean(problem: Problem, subset: list[int], classifier: Classifier, rows: Rows) -> float:
    return measure_subset(problem, subset, classifier, rows, None).score("clean")


def validation(
    workspace: Workspace,
    experiment: Experiment,
    features: list[int],
    networks: Stage,
    checkpoint: Checkpoint,
) -> State:
    """One training on the fitting rows, scored on them and on the validation rows."""
    problem = build_problem(workspace, experiment)
    (classifier,) = restored(workspace, networks)
    subset = subset_of(problem, features)
    clean, attacked = Validator(problem)(subset, classifier)
    fit = _clean(problem, subset, classifier, problem.part("fit"))
    return {"size": len(subset), "fit": fit, "clean": clean, "attacked": attacked}


def learning_curve(
    workspace: Workspace, experiment: Experiment, features: list[int], checkpoint: Checkpoint
) -> State:
    """Table 7: one fit at the protocol's rate, read off every ten epochs."""
    problem = build_problem(workspace, experiment)
    parts = {name: problem.part(name) for name in ("fit", "validation")}
    task = task_of(problem, parts["fit"], features, experiment.seed, with_threat=False)
    readings = [
        {"epochs": epoch}
        | {name: _clean(problem, features, network, rows) for name, rows in parts.items()}
        for epoch, network in enumerate(standard.epochs(task), 1)
        if epoch % READ_EVERY == 0
    ]
    return {"rate": experiment.protocol.rate, "readings": readings}


def rankings(workspace: Workspace, experiment: Experiment, checkpoint: Checkpoint) -> State:
    """Figure 4: the features in the order of each existing score."""
    context = context_of(workspace, experiment, checkpoint)
    scores = remembered_scores(build_problem(workspace, experiment), experiment, context)
    return {name: best_first(scores[name]).tolist() for name in ("mi", "tree", "f", "ig")}


def attributions(
    workspace: Workspace, experiment: Experiment, networks: Stage, checkpoint: Checkpoint
) -> State:
    """Figures 2 and 6: where attacks get their effect, by IG, on two trainings of one recipe."""
    problem, rows = judged(workspace, experiment)
    rows = rows[:SAMPLE]
    trained = restored(workspace, networks)
    if len(trained) < 2:
        raise RobustaError("Figures 2 and 6 need protocol.trainings=2 or more.")

    def examples(network: Classifier, attack: str) -> Tensor:
        settings = AttackSettings(name=attack)
        return measure_subset(problem, subset_of(problem), network, rows, settings).examples

    def harm_of(network: Classifier, attacked: Tensor) -> Tensor:
        """Return what the true class's logit loses to each pixel of each row."""
        return -integrated_gradients(network, rows.columns, attacked, rows.labels)

    maps = {}
    for number, network in enumerate(trained[:2], 1):
        for attack in ("pgd", "fgsm"):
            harm = harm_of(network, examples(network, attack))
            maps[f"network {number}, {attack.upper()}"] = harm.abs().mean(0).tolist()
    # As in the paper's Section 5.3, the examples are made on one network and applied to another.
    victim = trained[0]
    attacked = examples(trained[1], "pgd")
    harm = harm_of(victim, attacked)
    lots = np.random.default_rng(experiment.seed).random(harm.shape[1])
    mean = harm.mean(0).expand_as(harm)
    priorities = {
        "highest": mean,
        "random": torch.from_numpy(lots).to(harm).expand_as(harm),
        "lowest": -mean,
        "highest by row": harm,
        "lowest by row": -harm,
    }
    return {
        "maps": maps,
        "removed": list(RESTORED_PIXELS),
        "removal": {name: _removal(victim, rows, attacked, p) for name, p in priorities.items()},
    }


def _removal(network: Classifier, rows: Rows, attacked: Tensor, priority: Tensor) -> State:
    """Follow the adversarial examples as the perturbation is taken off, by falling priority."""
    wrong = network(attacked).argmax(1)
    fooled = right(network, rows.columns, rows.labels) & (wrong != rows.labels)
    places = priority.argsort(dim=1, descending=True, stable=True).argsort(1)
    outcomes: State = {"benign": [], "same": [], "new": []}
    for count in RESTORED_PIXELS:
        answers = network(torch.where(places < count, rows.columns, attacked)).argmax(1)
        benign = answers == rows.labels
        same = answers == wrong
        for name, hits in zip(outcomes, (benign, same, ~benign & ~same), strict=True):
            outcomes[name].append(100 * float(hits[fooled].float().mean()))
    return outcomes


def weight_map(
    workspace: Workspace, _: Experiment, networks: Stage, checkpoint: Checkpoint
) -> State:
    """The weights of a linear model for two classes."""
    weight = workspace.get(networks).value["networks"][0]["layers"][0]["weight"]
    return {"weights": (weight[1] - weight[0]).tolist()}


LONG_PGD = AttackSettings(steps=50, restarts=3)
SHARPENING = 1000


def _of_backbone(problem: Problem, role: str) -> list[int]:
    return [feature for feature, name in enumerate(problem.names) if name.startswith(role)]


def _head(workspace: Workspace, experiment: Experiment, role: str) -> Network:
    weights = workspace.get(stages.image_stage("backbone", workspace, experiment, role)).value[
        "weights"
    ]
    layer = {name: weights[f"fc.{name}"] for name in ("weight", "bias")}
    return Network.restore({"layers": [layer]}, workspace.device)


def ranking(
    workspace: Workspace, experiment: Experiment, role: str, checkpoint: Checkpoint
) -> State:
    """The k features of one backbone with the best F scores."""
    problem = build_problem(workspace, experiment)
    features = np.array(_of_backbone(problem, role))
    x, labels = training_arrays(problem)
    best = best_first(f_score(x[:, features], labels))[: exact_size(experiment)]
    return {"features": features[best].tolist()}


def prepared(
    workspace: Workspace, _: Experiment, backbone: Stage, recording: Stage, checkpoint: Checkpoint
) -> State:
    """All the slow work on one backbone, as a cell, so that the two run side by side."""
    workspace.get(recording)
    return {"training_seconds": workspace.get(backbone).manifest["seconds"]}


def head(
    workspace: Workspace, experiment: Experiment, role: str, examples: Stage, checkpoint: Checkpoint
) -> State:
    """A backbone's own last layer, judged like a subset, and then under a long PGD.

    One-step adversarial training can collapse so that only the long attack shows it.
    """
    problem, rows = judged(workspace, experiment)
    network = _head(workspace, experiment, role)
    subset = _of_backbone(problem, role)
    made = workspace.get(examples).value
    judgement = on_examples(problem, rows, subset, [network], made)
    sample = rows[made["rows"]]

    def stands(rows: Rows, attack: AttackSettings) -> Tensor:
        return measure_subset(problem, subset, network, rows, attack, twin=network).white_box

    standing = stands(sample, experiment.attack)
    judgement.scores.update(scores_of({"white_box": [standing]}))
    lasting = int(stands(sample[standing], LONG_PGD).sum()) if standing.any() else 0
    return judgement.state() | {"long_pgd": 100 * lasting / len(sample)}


@torch.no_grad()
def either_loss(
    workspace: Workspace,
    experiment: Experiment,
    checkpoint: Checkpoint,
    features: Sequence[int] = (),
    networks: Stage | None = None,
) -> State:
    """The attack, and then the same on the margin. Its usual loss spreads over all the rivals of a
    model with soft scores, which flatters that model. The margin does not depend on their scale."""
    problem, rows = judged(workspace, experiment)
    subset = list(features) or _of_backbone(problem, "robust")
    if networks:
        network = restored(workspace, networks)[0]
    else:
        network = _head(workspace, experiment, "robust")
    assert isinstance(network, Network)
    *hidden, (weight, bias) = network.layers
    sharp = replace(network, layers=(*hidden, (SHARPENING * weight, SHARPENING * bias)))
    clean = right(network, rows.columns[:, problem.columns_of(subset)], rows.labels)
    sample = attacked_rows(rows, experiment)
    standing = clean[sample]
    for model in (network, sharp):
        if standing.any():
            left = rows[sample][standing]
            measured = measure_subset(problem, subset, model, left, experiment.attack, twin=model)
            standing[standing.clone()] = measured.white_box
    scores = scores_of({"clean": [clean], "white_box": [standing]})
    return Judgement(scores, len(subset), len(rows), len(sample)).state()
