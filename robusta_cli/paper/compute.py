"""What the stages of `train` and `evaluate` do when the store lacks their result."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from robusta_cli.classifiers.base import Classifier
from robusta_cli.classifiers.catalog import trainer_of
from robusta_cli.classifiers.trainers import fit_classifier, fit_classifiers, restore
from robusta_cli.evaluation.measure import Effort, measure_subset
from robusta_cli.paper.problems import build_problem
from robusta_cli.paper.records import Judgement, Score
from robusta_cli.paper.stages import config_of
from robusta_cli.paper.workspace import Workspace
from robusta_cli.problem import Problem, Rows
from robusta_cli.progress import Checkpoint, Context, State
from robusta_cli.selection.base import run_method
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.settings.experiment import Experiment
from robusta_cli.store.store import Stage
from robusta_cli.tables.splits import sample_by_class

TWIN_SEED = 2**31  # that of no training which the twin's examples judge


def context_of(workspace: Workspace, experiment: Experiment, checkpoint: Checkpoint) -> Context:
    method = experiment.method
    parts = ["data", "method", *{"threat", "protocol", "model"}.intersection(method.uses)]

    def remember(name: str, config: State, make: Callable[[], State]) -> State:
        config = {"own": config, **config_of(workspace, experiment, parts)}
        return workspace.get(Stage(name, method.version, config, lambda _: make())).value

    return Context(workspace.progress, checkpoint, remember=remember)


def select(workspace: Workspace, experiment: Experiment, checkpoint: Checkpoint) -> State:
    problem = build_problem(workspace, experiment)
    selection = run_method(problem, experiment, context_of(workspace, experiment, checkpoint))
    names = [problem.names[feature] for feature in selection.features]
    return {"features": selection.features, "names": names, **selection.details}


def judged(workspace: Workspace, experiment: Experiment) -> tuple[Problem, Rows]:
    """Return the problem, with the rows to train on as its own, and the rows to judge on."""
    problem = build_problem(workspace, experiment)
    if experiment.protocol.judged_on == "validation":
        return replace(problem, train=problem.part("fit")), problem.part("validation")
    assert problem.test is not None
    return problem, problem.test


def subset_of(problem: Problem, features: Sequence[int] = ()) -> list[int]:
    """Return the features, checked; or all of them, if none are given."""
    subset = list(features or range(len(problem.names)))
    problem.check_subset(subset)
    return subset


def restored(workspace: Workspace, networks: Stage) -> list[Classifier]:
    return [restore(state, workspace.device) for state in workspace.get(networks).value["networks"]]


def right(classifier: Classifier, x: Tensor, labels: Tensor) -> Tensor:
    return classifier(x).argmax(1) == labels


def attacked_rows(rows: Rows, experiment: Experiment) -> np.ndarray:
    return sample_by_class(rows.labels.cpu().numpy(), experiment.protocol.attacked_rows)


def scores_of(hits: dict[str, list[Tensor]]) -> dict[str, Score]:
    """Return each kind of accuracy, from the rows that each training has right."""
    return {kind: Score.of(torch.stack(marks).cpu().numpy()) for kind, marks in hits.items()}


def train(
    workspace: Workspace, experiment: Experiment, features: list[int], checkpoint: Checkpoint
) -> State:
    problem, _ = judged(workspace, experiment)
    subset = subset_of(problem, features)
    networks = fit_classifiers(problem, subset, experiment.model, workspace.progress)
    return {"networks": [network.state() for network in networks]}


def train_twin(workspace: Workspace, experiment: Experiment, checkpoint: Checkpoint) -> State:
    problem, _ = judged(workspace, experiment)
    workspace.progress.step("Training the twin", 0, 1)
    twin = fit_classifier(problem, problem.train, subset_of(problem), ModelSettings(), TWIN_SEED)
    workspace.progress.step("Training the twin", 1, 1)
    return {"networks": [twin.state()]}


def examples(
    workspace: Workspace, experiment: Experiment, twin: Stage, checkpoint: Checkpoint
) -> State:
    """Return a sample of the rows, as attacked on the twin."""
    problem, rows = judged(workspace, experiment)
    (network,) = restored(workspace, twin)
    sample = attacked_rows(rows, experiment)
    workspace.progress.step("Attacking the twin", 0, 1)
    attack = measure_subset(problem, subset_of(problem), network, rows[sample], experiment.attack)
    workspace.progress.step("Attacking the twin", 1, 1)
    return {"rows": sample, "columns": attack.examples.cpu().numpy()}


@torch.no_grad()
def on_examples(
    problem: Problem, rows: Rows, subset: list[int], classifiers: list[Classifier], examples: State
) -> Judgement:
    """A row withstands an attack only if it is also right when left alone."""
    columns = problem.columns_of(subset)
    sample = examples["rows"]
    attacked = torch.tensor(examples["columns"], device=problem.device)[:, columns]
    hits = defaultdict(list)
    for classifier in classifiers:
        clean = right(classifier, rows.columns[:, columns], rows.labels)
        hits["clean"].append(clean)
        hits["precomputed"].append(clean[sample] & right(classifier, attacked, rows.labels[sample]))
    return Judgement(scores_of(hits), len(subset), len(rows), len(sample))


def precomputed(
    workspace: Workspace,
    experiment: Experiment,
    features: list[int],
    networks: Stage,
    examples: Stage,
    checkpoint: Checkpoint,
) -> State:
    problem, rows = judged(workspace, experiment)
    subset = subset_of(problem, features)
    classifiers = restored(workspace, networks)
    return on_examples(problem, rows, subset, classifiers, workspace.get(examples).value).state()


@torch.no_grad()
def evaluate(
    workspace: Workspace,
    experiment: Experiment,
    features: list[int],
    networks: Stage,
    checkpoint: Checkpoint,
) -> State:
    """Attack each training. Its examples are then transferred to the next."""
    problem, rows = judged(workspace, experiment)
    subset = subset_of(problem, features)
    classifiers = restored(workspace, networks)
    trainings = len(classifiers)
    columns = problem.columns_of(subset)
    sample = rows[attacked_rows(rows, experiment)]
    # A model that comes out the same each time is its own twin.
    has_twin = trainings > 1 or trainer_of(networks.config["model"]["name"]).deterministic
    seconds = experiment.protocol.exact_seconds
    effort: Effort = "none"
    if experiment.protocol.certify:
        effort = "exact" if seconds else "bounds"
    hits = defaultdict(list)
    warnings: set[str] = set()
    for number, classifier in enumerate(classifiers):
        workspace.progress.step("Attacking", number, trainings)
        twin = classifiers[(number + 1) % trainings]
        measured = measure_subset(
            problem,
            subset,
            classifier,
            sample,
            experiment.attack,
            effort=effort,
            seconds=seconds or math.inf,
            seed=number,
            twin=twin,
        )
        hits["clean"].append(right(classifier, rows.columns[:, columns], rows.labels))
        if has_twin:
            hits["transfer"].append(measured.transferred(twin, sample.columns[:, columns]))
        hits["white_box"].append(measured.white_box)
        if measured.certified is not None:
            hits["certified"].append(measured.certified)
        warnings |= measured.warnings
    workspace.progress.step("Attacking", trainings, trainings)
    commonest = problem.train.labels.bincount().argmax()
    majority = problem.score(rows.labels == commonest, rows.labels)
    return Judgement(
        scores_of(hits), len(subset), len(rows), len(sample), majority, sorted(warnings)
    ).state()
