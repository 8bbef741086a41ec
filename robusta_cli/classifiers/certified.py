"""`model=certified`: a network behind thresholds, trained on the interval bound that proves it
(Gowal et al., 2018)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from robusta_cli.classifiers.base import Task
from robusta_cli.classifiers.network import Layer, Network, standardizer
from robusta_cli.classifiers.thresholds import choose_steps
from robusta_cli.classifiers.training import (
    cross_entropy,
    frozen,
    random_layers,
    train_defence,
    unstandardized,
)
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.threats.threat import Region

LEAST_GAIN = 0.02
RAMP = 0.3  # the share of the steps over which the budget grows
DECAY = 0.3
CLEAN = 1.0


def first_limits(layer: Layer, region: Region) -> tuple[Tensor, Tensor]:
    """Return the least and the greatest outputs of the first layer."""
    weight, bias = layer
    middle = torch.addmm(bias, (region.low + region.high) / 2, weight.T)
    half = (region.high - region.low) / 2 @ weight.abs().T
    low, high = middle - half, middle + half
    for kind in region.threat.swaps:
        reach = kind.reach(region.x[:, None], torch.cat([-weight, weight])[None])
        fall, rise = (reach * region.active[:, None]).chunk(2, 1)
        low, high = low - fall, high + rise
    return low, high


def interval_leads(layers: Sequence[Layer], low: Tensor, high: Tensor, labels: Tensor) -> Tensor:
    """Bound each class's lead over the label, given the limits of the first layer's outputs."""
    low, high = low.relu(), high.relu()
    for weight, bias in layers[1:-1]:
        middle, half = (low + high) / 2 @ weight.T + bias, (high - low) / 2 @ weight.abs().T
        low, high = (middle - half).relu(), (middle + half).relu()
    weight, bias = layers[-1]
    middle = torch.addmm(bias, (low + high) / 2, weight.T)
    spans = (weight - weight[:, None]).abs()  # (label, class, unit)
    spread = ((high - low) / 2 @ spans.flatten(0, 1).T).unflatten(1, spans.shape[:2])
    rows = torch.arange(len(labels), device=labels.device)
    return middle - middle[rows, labels, None] + spread[rows, labels]


def fit(task: Task, settings: ModelSettings) -> Network:
    region = task.threat.around(task.x, task.labels)
    steps = None
    if settings.thresholds:
        steps = choose_steps(task, settings.thresholds, LEAST_GAIN)
        region = region.through(steps, steps.column)
    center, scale = standardizer(region.x)
    scale = torch.ones_like(scale) if steps else scale
    trained = random_layers(task, len(center), task.protocol.hidden)

    def loss(rows: Tensor, done: float) -> Tensor:
        part, layers = region[rows], unstandardized(trained, center, scale)
        clean = torch.addmm(layers[0][1], part.x, layers[0][0].T)
        low, high = first_limits(layers[0], part)
        if done < RAMP:
            low, high = (torch.lerp(clean, limit, done / RAMP) for limit in (low, high))
        worst = interval_leads(layers, low, high, part.labels)
        scores = Network(layers[1:])(clean.relu())
        losses = cross_entropy(task, worst, rows), cross_entropy(task, scores, rows)
        return torch.lerp(*losses, settings.clean_weight * CLEAN)

    train_defence(task, trained, loss, settings.updated(weight_decay=settings.weight_decay * DECAY))
    return Network(frozen(trained, center, scale), steps)
