"""The measurements behind the tables and figures that are not a selection or an evaluation."""

from itertools import islice

import numpy as np
import torch
from torch import Tensor

from robusta_cli.classifiers import standard
from robusta_cli.classifiers.network import Network
from robusta_cli.classifiers.trainers import fit_classifier, task_of
from robusta_cli.evaluation.accuracy import attack_rows, clean_accuracy
from robusta_cli.evaluation.validation import Validator
from robusta_cli.paper import stages
from robusta_cli.paper.compute import context_of
from robusta_cli.paper.problems import build_problem
from robusta_cli.paper.workspace import Workspace
from robusta_cli.problem import Rows
from robusta_cli.progress import Checkpoint, State
from robusta_cli.selection.base import best_first
from robusta_cli.selection.robusta.search import remembered_scores
from robusta_cli.selection.scores import integrated_gradients
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.settings.experiment import Experiment

READ_EVERY = 10  # epochs
SAMPLE = 2000
REMOVED = (0, 5, 10, 20, 40, 60, 80, 120, 160, 240, 320, 480, 640, 784)


def validation(
    workspace: Workspace, experiment: Experiment, features: list[int], _: Checkpoint
) -> State:
    """One training on the fitting rows, scored on them and on the validation rows."""
    problem, defended = (
        build_problem(workspace, experiment),
        build_problem(workspace, experiment.defended()),
    )
    rows = problem.part("fit")
    network = fit_classifier(defended, rows, features, experiment.model, experiment.seed)
    clean, attacked = Validator(problem)(features, network)
    fit = clean_accuracy(problem, features, network, rows)
    return {"size": len(features), "fit": fit, "clean": clean, "attacked": attacked}


def learning_curve(
    workspace: Workspace, experiment: Experiment, features: list[int], _: Checkpoint
) -> State:
    """Table 7: one fit at the protocol's rate, read off every ten epochs."""
    problem = build_problem(workspace, experiment)
    fit, held_out = problem.part("fit"), problem.part("validation")
    epochs = enumerate(standard.epochs(task_of(problem, fit, features, experiment.seed, False)), 1)
    readings = [
        {
            "epochs": epoch,
            "fit": clean_accuracy(problem, features, network, fit),
            "validation": clean_accuracy(problem, features, network, held_out),
        }
        for epoch, network in islice(epochs, READ_EVERY - 1, None, READ_EVERY)
    ]
    return {"rate": experiment.protocol.rate, "readings": readings}


def rankings(
    workspace: Workspace, experiment: Experiment, _: list[int], checkpoint: Checkpoint
) -> State:
    """Figure 4: the features in the order of each existing score."""
    context = context_of(workspace, experiment, checkpoint)
    scores = remembered_scores(build_problem(workspace, experiment), experiment, context)
    return {name: best_first(scores[name]).tolist() for name in ("mi", "tree", "f", "ig")}


def attributions(
    workspace: Workspace, experiment: Experiment, features: list[int], _: Checkpoint
) -> State:
    """Figures 2 and 6: where attacks on the full model get their effect, by IG."""
    problem = build_problem(workspace, experiment)
    assert problem.test is not None
    states = workspace.get(stages.networks(workspace, experiment, features)).value["networks"]
    target, twin = (Network.restore(state, workspace.device) for state in states[:2])
    rows = problem.test[:SAMPLE]

    def attacked(network: Network, attack: str) -> Tensor:
        return attack_rows(problem, features, network, rows, AttackSettings(name=attack)).columns

    def heat(network: Network, changed: Tensor) -> np.ndarray:
        attribution = integrated_gradients(network, rows.columns, changed, rows.labels)
        return attribution.abs().mean(0).cpu().numpy()

    transferred = attacked(twin, "pgd")
    ranking = best_first(heat(target, transferred))
    lots = np.random.default_rng(experiment.seed).permutation(ranking)
    orders = {"highest": ranking, "random": lots, "lowest": ranking[::-1].copy()}
    maps = {
        f"network {number}, {attack.upper()}": heat(network, attacked(network, attack)).tolist()
        for number, network in enumerate((target, twin), 1)
        for attack in ("fgsm", "pgd")
    }
    removal = {name: _removal(target, rows, transferred, order) for name, order in orders.items()}
    return {"maps": maps, "removed": list(REMOVED), "removal": removal}


def _removal(network: Network, rows: Rows, attacked: Tensor, order: np.ndarray) -> State:
    """Follow the adversarial examples as the perturbation is taken off the features of `order`."""
    wrong = network(attacked).argmax(1)
    fooled = (network(rows.columns).argmax(1) == rows.labels) & (wrong != rows.labels)
    outcomes: State = {"benign": [], "same": [], "new": []}
    for count in REMOVED:
        x = attacked.clone()
        x[:, order[:count]] = rows.columns[:, order[:count]]
        answers = network(x).argmax(1)
        benign, same = answers == rows.labels, answers == wrong
        for name, hits in zip(outcomes, (benign, same, ~benign & ~same), strict=True):
            outcomes[name].append(100 * float(hits[fooled].float().mean()))
    return outcomes


def weight_map(
    workspace: Workspace, experiment: Experiment, features: list[int], _: Checkpoint
) -> State:
    """The weights of a linear model for two classes."""
    state = workspace.get(stages.networks(workspace, experiment, features)).value["networks"][0]
    weight = Network.restore(state, torch.device("cpu")).layers[0][0]
    return {"weights": (weight[1] - weight[0]).tolist()}
