"""Fitting the classifier that `model=` names on a subset of the features, and restoring one."""

from dataclasses import replace

import torch

from robusta_cli import plugins
from robusta_cli.attacks.region import TensorRegion, TensorThreat
from robusta_cli.classifiers.base import Classifier, Pixels, Task
from robusta_cli.classifiers.catalog import trainer_of
from robusta_cli.classifiers.forest import ForestClassifier
from robusta_cli.classifiers.network import Network
from robusta_cli.classifiers.scaled import Scaled, Scaling
from robusta_cli.classifiers.tensors import generator, to_tensors
from robusta_cli.errors import StoreError
from robusta_cli.problem import Problem, Rows, Subset
from robusta_cli.progress import SILENT, Progress, State
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.trees.forest import Forest


def task_of(
    problem: Problem, rows: Rows, subset: Subset, seed: int, with_threat: bool = True
) -> Task:
    """`with_threat=False` spares the cost of an extractor's stand-in."""
    columns = problem.columns_of(subset)
    weights = problem.row_weights(rows.labels, rows.weights)
    if problem.offsets is not None:
        # A bias would absorb an offset. Weighing the classes by it moves the boundary there.
        weights = weights * problem.offsets.to(weights).softmax(0)[rows.labels]
    threat = problem.column_threat if with_threat else None
    region = _on_cells(threat, rows, columns) if threat and threat.layout else None
    pixels = None
    if problem.extractor and with_threat:
        pixels = Pixels(rows.images, problem.extractor.front(columns), problem.threat)
    return Task(
        rows.columns[:, columns],
        rows.labels,
        weights / weights.mean(),
        problem.n_classes,
        region.threat
        if region
        else threat.restrict(columns)
        if threat
        else TensorThreat.none(columns),
        problem.protocol,
        generator(seed),
        region,
        pixels,
    )


def _on_cells(threat: TensorThreat, rows: Rows, columns: torch.Tensor) -> TensorRegion:
    """A derived column keeps the interval that its parts give it, though they are left out."""
    own = rows.only(columns)
    if not threat.derived:
        return threat.restrict(columns).around(own.columns, own.labels, own.blank)
    whole = threat.around(rows.columns, rows.labels, rows.blank)
    low, high = (limit[:, columns] for limit in whole.hull())
    region = replace(threat, limits=()).restrict(columns).around(own.columns, own.labels, own.blank)
    follows = whole.layout.derived[columns]
    return replace(
        region, low=low.where(follows, region.low), high=high.where(follows, region.high)
    )


def fit_classifier(
    problem: Problem, rows: Rows, subset: Subset, model: ModelSettings, seed: int
) -> Classifier:
    """Return a classifier of the columns of `subset`. Defences prepare for the problem's threat."""
    trainer = trainer_of(model.name)
    with torch.enable_grad():
        return trainer.fit(task_of(problem, rows, subset, seed, trainer.reads_threat), model)


def fit_classifiers(
    problem: Problem, subset: Subset, model: ModelSettings, progress: Progress = SILENT
) -> list[Classifier]:
    """Return the protocol's trainings on all the training rows, each from a seed of its own."""
    classifiers: list[Classifier] = []
    count = 1 if trainer_of(model.name).deterministic else problem.protocol.trainings
    for seed in range(count):
        progress.step("Training classifiers", seed, count)
        classifiers.append(fit_classifier(problem, problem.train, subset, model, seed))
    progress.step("Training classifiers", count, count)
    return classifiers


def restore(state: State, device: torch.device) -> Classifier:
    """Undo `Classifier.state`. Format 1 knew only networks, and named no kind."""
    kind = state.get("kind", "network")
    if kind == "network":
        return Network.restore(state, device)
    if kind == "forest":
        return ForestClassifier(Forest.from_state(state))
    if kind == "scaled":
        fields = to_tensors({name: state[name] for name in Scaling._fields})
        scaling = Scaling(*(values.to(device) for values in fields.values()))
        return Scaled(scaling, restore(state["inner"], device))
    if not plugins.trusted("models", kind):
        raise StoreError(f"This model needs the plug-in {kind}. Install it, or import it first.")
    return plugins.load("models", kind, "restore").restore(state, device)
