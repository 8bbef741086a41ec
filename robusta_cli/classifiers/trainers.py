"""Fitting the classifier that `model=` names on a subset of the features, and restoring one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from robusta_cli import plugins
from robusta_cli.attacks.bridge import Bridge
from robusta_cli.attacks.budgets import Box, CellBox, TableBox
from robusta_cli.attacks.region import TensorThreat
from robusta_cli.classifiers.base import Classifier, Pixels, Task
from robusta_cli.classifiers.catalog import trainer_of
from robusta_cli.classifiers.network import Network
from robusta_cli.classifiers.tensors import generator, to_arrays
from robusta_cli.errors import StoreError
from robusta_cli.problem import Problem, Rows, Subset
from robusta_cli.progress import SILENT, Progress, State
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.trees.forest import KIND, Forest

_BOXES = {box.__name__: box for box in (Box, CellBox, TableBox)}


@dataclass(frozen=True)
class ForestClassifier:
    """Trees, on the values that the columns of `box` stand for."""

    forest: Forest
    box: Box
    differentiable = False

    @cached_property
    def bridge(self) -> Bridge:
        return Bridge(self.box)

    def __call__(self, x: Tensor) -> Tensor:
        return torch.from_numpy(self.forest.scores(self.bridge.values(x))).to(x)

    def shifted(self, offsets: Tensor) -> "ForestClassifier":
        return ForestClassifier(self.forest.shifted(offsets.cpu().numpy()), self.box)

    def state(self) -> State:
        box = {"box_kind": type(self.box).__name__, "box": to_arrays(vars(self.box))}
        return self.forest.state() | box


def task_of(
    problem: Problem, rows: Rows, subset: Subset, seed: int, with_threat: bool = True
) -> Task:
    """`with_threat=False` spares the cost of an extractor's stand-in."""
    columns = problem.columns_of(subset)
    weights = problem.row_weights(rows.labels, rows.weights)
    if problem.offsets is not None:
        # A bias would absorb an offset. Weighing the classes by it moves the boundary there.
        weights = weights * problem.offsets.to(weights).softmax(0)[rows.labels]
    threat = TensorThreat.none(columns)
    pixels = None
    if with_threat:
        threat = problem.column_threat.restrict(columns)
        if problem.extractor:
            pixels = Pixels(rows.images, problem.extractor.front(columns), problem.threat)
    return Task(
        rows.columns[:, columns],
        rows.labels,
        weights / weights.mean(),
        problem.n_classes,
        threat,
        problem.protocol,
        generator(seed),
        pixels,
    )


def fit_classifier(
    problem: Problem, rows: Rows, subset: Subset, model: ModelSettings, seed: int
) -> Classifier:
    """Return a classifier of the columns of `subset`. Defences prepare for the problem's threat."""
    trainer = trainer_of(model.name)
    if not trainer.trees:
        with torch.enable_grad():
            return trainer.fit(task_of(problem, rows, subset, seed, trainer.reads_threat), model)
    # Only the threat's box says which columns are the levels of one category.
    task = task_of(problem, rows, subset, seed, trainer.reads_threat or not problem.extractor)
    region = task.threat.around(task.x, task.labels)
    on_values = Bridge(task.threat.box).region(region, task.n_classes)
    forest, _ = trainer.fit_trees(on_values, task.weights.cpu().numpy().astype(np.float64), model)
    return ForestClassifier(forest, task.threat.box)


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
    if kind == KIND:
        fields = {name: torch.tensor(array, device=device) for name, array in state["box"].items()}
        return ForestClassifier(Forest.from_state(state), _BOXES[state["box_kind"]](**fields))
    if kind == "forest":  # its key names an earlier version of its trainer, so no run asks for it
        raise StoreError("These trees are of an earlier release. Train them again.")
    if not plugins.trusted("models", kind):
        raise StoreError(f"This model needs the plug-in {kind}. Install it, or import it first.")
    return plugins.load("models", kind, "restore").restore(state, device)
