"""`model=additive`: one step function per column, trained on its exact worst case."""

import torch
from torch import Tensor

from robusta_cli.classifiers.base import Task
from robusta_cli.classifiers.network import Network
from robusta_cli.classifiers.thresholds import choose_steps
from robusta_cli.classifiers.training import (
    cross_entropy,
    frozen,
    random_layers,
    train_defence,
    unstandardized,
)
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.threats.steps import StepRegion

LEAST_GAIN = 0.005
PACE = 4  # the loss is convex, so it takes this many times the rate, and fewer steps
DECAY = 0.05


def fit(task: Task, settings: ModelSettings) -> Network:
    steps = choose_steps(task, max(1, settings.thresholds), LEAST_GAIN)
    region = StepRegion(steps, task.threat.around(task.x, task.labels))
    center = steps(task.x).mean(0)
    scale = torch.ones_like(center)
    trained = random_layers(task, len(center))
    trained[0][0].detach().zero_()
    shifts = torch.arange(task.n_classes, device=center.device)

    def loss(rows: Tensor, _: float) -> Tensor:
        part, ((weight, bias),) = region[rows], unstandardized(trained, center, scale)
        scores = torch.addmm(bias, part.x, weight.T)
        rivals = (part.labels[:, None] + shifts[1:]) % task.n_classes
        rises = part.reach(weight[rivals] - weight[part.labels, None])
        worst = scores.scatter_add(1, rivals, rises)
        losses = cross_entropy(task, worst, rows), cross_entropy(task, scores, rows)
        return torch.lerp(*losses, settings.clean_weight)

    schedule = settings.updated(
        steps=-(-settings.steps // PACE),
        rate=settings.rate * PACE,
        weight_decay=settings.weight_decay * DECAY,
    )
    train_defence(task, trained, loss, schedule)
    return Network(frozen(trained, center, scale), steps)
