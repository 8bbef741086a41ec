"""The measurements that only CIFAR-10 has: of its backbones, and against their own heads."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from robusta_cli.classifiers.network import Network
from robusta_cli.evaluation.measure import measure_subset
from robusta_cli.paper import keys
from robusta_cli.paper.compute import (
    attacked_rows,
    judged,
    on_examples,
    restored,
    right,
    score,
)
from robusta_cli.paper.problems import build_problem
from robusta_cli.paper.scores import Judgement
from robusta_cli.paper.workspace import Workspace
from robusta_cli.problem import Problem, Rows
from robusta_cli.progress import Checkpoint, State
from robusta_cli.selection.base import exact_size, training_arrays
from robusta_cli.selection.rankings import best_first
from robusta_cli.selection.scores import f_score
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.settings.experiment import Experiment
from robusta_cli.store.store import Stage

LONG_PGD = AttackSettings(steps=50, restarts=3)
SHARPENING = 1000


def _of_backbone(problem: Problem, role: str) -> list[int]:
    return [feature for feature, name in enumerate(problem.names) if name.startswith(role)]


def _head(workspace: Workspace, experiment: Experiment, role: str, device: torch.device) -> Network:
    weights = workspace.get(keys.backbone(workspace, experiment, role)).value["weights"]
    layer = {name: weights[f"fc.{name}"] for name in ("weight", "bias")}
    return Network.restore({"layers": [layer]}, device)


def ranking(
    workspace: Workspace, experiment: Experiment, role: str, checkpoint: Checkpoint
) -> State:
    """The k features of one backbone with the best F scores."""
    problem = build_problem(workspace, experiment)
    own, (x, labels) = np.array(_of_backbone(problem, role)), training_arrays(problem)
    best = best_first(f_score(x[:, own], labels))[: exact_size(experiment)]
    return {"features": own[best].tolist()}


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
    network, subset = (
        _head(workspace, experiment, role, problem.device),
        _of_backbone(problem, role),
    )
    made = workspace.get(examples).value
    judgement, sample = on_examples(problem, rows, subset, [network], made), rows[made["rows"]]

    def stands(rows: Rows, attack: AttackSettings) -> Tensor:
        return measure_subset(problem, subset, network, rows, attack, twin=network).white_box

    standing = stands(sample, experiment.attack)
    judgement.scores["white_box"] = score([standing])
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
    network = (
        restored(workspace, networks)[0]
        if networks
        else _head(workspace, experiment, "robust", problem.device)
    )
    assert isinstance(network, Network)
    *hidden, (weight, bias) = network.layers
    sharp = replace(network, layers=(*hidden, (SHARPENING * weight, SHARPENING * bias)))
    clean = right(network, rows.columns[:, problem.columns_of(subset)], rows.labels)
    sample = attacked_rows(rows, experiment)
    standing = clean[sample]
    for each in (network, sharp):
        if len(left := standing.nonzero()[:, 0]):
            part = rows[sample][left]
            found = measure_subset(problem, subset, each, part, experiment.attack, twin=each)
            standing[left] = found.white_box
    scores = {"clean": score([clean]), "white_box": score([standing])}
    return Judgement(scores, len(subset), len(rows), len(sample)).state()
