"""CIFAR-10's stages: two backbones, their activations, and recordings of those under attack."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks import build, run_attack
from robusta_cli.attacks.budgets import Box
from robusta_cli.attacks.region import TensorThreat
from robusta_cli.attacks.victim import Victim
from robusta_cli.classifiers.tensors import generator, seeded, to_arrays
from robusta_cli.paper import stages
from robusta_cli.paper.backbones import FEATURES, MULTIPLY_ADDS, Backbone
from robusta_cli.paper.backbones.files import (
    load_backbone,
    load_weights,
    pretrained_weights,
    restore_backbone,
)
from robusta_cli.paper.backbones.training import train_backbone
from robusta_cli.paper.data import dataset_of
from robusta_cli.paper.workspace import Workspace
from robusta_cli.problem import Rows
from robusta_cli.progress import Checkpoint, State
from robusta_cli.selection.robusta.environment import NOISE_SCALES
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.settings.experiment import Experiment
from robusta_cli.tables.splits import sample_rows
from robusta_cli.threads import threads_for

BATCH = 50
NOISE_FACTOR = 4  # pixel noise has σ = 4·c·ε, so c = 0.5 gives 16/255
RECORDED_ROWS = {"validation": 1000, "holdout": 500}
RECORDED_ATTACK = AttackSettings(steps=10)
_COLUMNS: dict[tuple[str, ...], list[np.ndarray]] = {}  # the last ones read


def backbone(
    workspace: Workspace, experiment: Experiment, role: str, checkpoint: Checkpoint
) -> State:
    settings = experiment.backbone
    progress = workspace.progress
    device = workspace.device
    assert settings
    recipe = getattr(settings, role)
    data = dataset_of(experiment.dataset, progress)
    if isinstance(recipe, str):
        return load_backbone(settings, role, data.train_x, data.train_y, device, progress)
    with seeded(0):
        model = Backbone(recipe.stem, recipe.size, *settings.scaling(role))
    if recipe.weights:
        head = {f"fc.{name}": values for name, values in model.net.fc.state_dict().items()}
        load_weights(model, pretrained_weights(recipe.weights) | head, recipe.weights)
    images = torch.from_numpy(data.train_x[data.parts.fit]).to(device)
    labels = torch.from_numpy(data.train_y[data.parts.fit]).to(device)
    task = f"Training the {role} backbone"
    train_backbone(model.to(device), images, labels, recipe, task, progress, checkpoint)
    return {"stem": recipe.stem, "size": recipe.size, "weights": to_arrays(model.net.state_dict())}


def trained_backbone(workspace: Workspace, experiment: Experiment, role: str) -> Backbone:
    assert experiment.backbone
    saved = workspace.get(stages.image_stage("backbone", workspace, experiment, role)).value
    return restore_backbone(saved, experiment.backbone, role).to(workspace.device).frozen()


def _extract(
    workspace: Workspace,
    model: Backbone,
    images: np.ndarray,
    task: str,
    change: Callable[[Tensor, slice], Tensor] = lambda x, _: x,
) -> np.ndarray:
    """Return the activations of byte images, each batch of which `change` may alter first."""
    features = np.empty((len(images), FEATURES), np.float32)
    with threads_for(BATCH * MULTIPLY_ADDS):
        for start in range(0, len(images), BATCH):
            rows = slice(start, start + BATCH)
            x = change(torch.from_numpy(images[rows]).to(workspace.device).flatten(1) / 255, rows)
            features[rows] = model.features(x).cpu().numpy()
            workspace.progress.step(task, min(rows.stop, len(images)), len(images))
    return features


def activations(
    workspace: Workspace, experiment: Experiment, role: str, checkpoint: Checkpoint
) -> State:
    model = trained_backbone(workspace, experiment, role)
    data = dataset_of(experiment.dataset, workspace.progress)
    task = f"Extracting {role} features of the"
    return {
        "train": _extract(workspace, model, data.train_x, f"{task} train images"),
        "test": _extract(workspace, model, data.test_x, f"{task} test images"),
    }


def recording(
    workspace: Workspace, experiment: Experiment, role: str, checkpoint: Checkpoint
) -> State:
    """Record held-out activations under pixel noise, and under PGD against the network's head."""
    model = trained_backbone(workspace, experiment, role)
    eps = experiment.eps or 0.0
    data = dataset_of(experiment.dataset, workspace.progress)
    threat = build.linf(eps, data.train_x[0].size, data.bounds, workspace.device)

    def noisy(c: float) -> np.ndarray:
        def add_noise(x: Tensor, rows: slice) -> Tensor:
            noise = torch.randn(x.shape, generator=generator(rows.start)).to(x.device)
            return (x + NOISE_FACTOR * c * eps * noise).clamp(*data.bounds)

        images = data.train_x[data.parts.validation]
        return _extract(
            workspace, model, images, f"Recording {role} features under noise", add_noise
        )

    def attacked(part: str, most: int) -> State:
        held_out = getattr(data.parts, part)
        chosen = held_out[sample_rows(len(held_out), most)]
        labels = torch.from_numpy(data.train_y[chosen]).to(workspace.device)

        def attack(x: Tensor, rows: slice) -> Tensor:
            region = threat.around(x, labels[rows])
            return run_attack(Victim(model), region, RECORDED_ATTACK, generator(rows.start))

        task = f"Recording {role} features under attack"
        return {
            "rows": chosen,
            "columns": _extract(workspace, model, data.train_x[chosen], task, attack),
        }

    return {
        "noisy": {str(c): noisy(c) for c in NOISE_SCALES},
        "attacked": {part: attacked(part, most) for part, most in RECORDED_ROWS.items()},
    }


def image_columns(
    workspace: Workspace, experiment: Experiment
) -> tuple[tuple[str, ...], np.ndarray, np.ndarray]:
    """Return the features' names, and their values on the training and the test images."""
    both = [
        stages.image_stage("activations", workspace, experiment, role) for role in stages.BACKBONES
    ]
    key = tuple(stage.key for stage in both)
    if key not in _COLUMNS:
        values = [workspace.get(stage).value for stage in both]
        _COLUMNS.clear()
        _COLUMNS[key] = [np.hstack([value[part] for value in values]) for part in ("train", "test")]
    names = tuple(f"{role}_{i}" for role in stages.BACKBONES for i in range(FEATURES))
    train, test = _COLUMNS[key]
    return names, train, test


class ImageExtractor:
    """The map from pixels to columns. Networks and recordings are loaded when first used."""

    def __init__(self, workspace: Workspace, experiment: Experiment, train: Rows) -> None:
        self.workspace = workspace
        self.experiment = experiment
        self.train = train
        self._networks: dict[str, Backbone] = {}

    def _network(self, role: str) -> Backbone:
        if role not in self._networks:
            self._networks[role] = trained_backbone(self.workspace, self.experiment, role)
        return self._networks[role]

    def front(self, columns: Tensor) -> Callable[[Tensor], Tensor]:
        used, network_of_column = (columns // FEATURES).unique(return_inverse=True)
        networks = [self._network(stages.BACKBONES[i]) for i in used.tolist()]
        places = network_of_column * FEATURES + columns % FEATURES
        return lambda x: torch.cat([network.features(x) for network in networks], 1)[:, places]

    @cached_property
    def _recordings(self) -> list[State]:
        both = (
            stages.image_stage("recording", self.workspace, self.experiment, role)
            for role in stages.BACKBONES
        )
        return [self.workspace.get(stage).value for stage in both]

    def _joined(self, pick: Callable[[State], np.ndarray]) -> Tensor:
        joined = np.hstack(list(map(pick, self._recordings)))
        return torch.from_numpy(joined).to(self.workspace.device)

    def noisy(self, c: float) -> Tensor:
        return self._joined(lambda recording: recording["noisy"][str(c)])

    def attacked(self, part: str) -> tuple[Rows, Tensor]:
        rows = self.train[self._recordings[0]["attacked"][part]["rows"]]
        return rows, self._joined(lambda recording: recording["attacked"][part]["columns"])

    @cached_property
    def stand_in(self) -> TensorThreat:
        rows, attacked = self.attacked("validation")
        low = 0 if self.train.columns.min() >= 0 else -torch.inf  # most networks end in a ReLU
        return TensorThreat(Box.ball((attacked - rows.columns).square().mean(0).sqrt(), low=low))
