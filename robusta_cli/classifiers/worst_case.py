"""The bounds that both train a network and prove it: intervals (Gowal et al., 2018) through
hidden layers, and the exact worst case for a network without any."""

from collections.abc import Sequence

import torch
from torch import Tensor

from robusta_cli.attacks.region import TensorRegion
from robusta_cli.attacks.thermometer import Thermometer, ThermometerRegion
from robusta_cli.classifiers.base import Task
from robusta_cli.classifiers.network import Layer, Network, standardizer
from robusta_cli.classifiers.training import cross_entropy, frozen, random_layers, unstandardized

RAMP = 0.3  # the share of the steps over which the intervals grow to their full width


def first_limits(layer: Layer, region: TensorRegion) -> tuple[Tensor, Tensor]:
    """Return the least and the greatest outputs of the first layer."""
    weight, bias = layer
    middle = torch.addmm(bias, (region.low + region.high) / 2, weight.T)
    half = (region.high - region.low) / 2 @ weight.abs().T
    low, high = middle - half, middle + half
    for kind in region.threat.swaps:
        rises = kind.max_rise(region.x[:, None], torch.cat([-weight, weight])[None])
        fall, rise = (rises * region.active[:, None]).chunk(2, 1)
        low, high = low - fall, high + rise
    return low, high


def interval_margins(layers: Sequence[Layer], low: Tensor, high: Tensor, labels: Tensor) -> Tensor:
    """Bound each class's margin over the label, given the limits of the first layer's outputs."""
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


class BoundTraining:
    """A network in training, and its loss. `clean_weight` of that is on the rows as they are."""

    def __init__(
        self, task: Task, steps: Thermometer | None, hidden: Sequence[int], clean_weight: float
    ) -> None:
        self.task, self.steps, self.clean_weight = task, steps, clean_weight
        region = task.threat.around(task.x, task.labels)
        self.inputs = ThermometerRegion(steps, region) if steps else region
        self.box = self.inputs.bits if isinstance(self.inputs, ThermometerRegion) else self.inputs
        self.center, self.spread = standardizer(self.box.x)
        self.scale = torch.ones_like(self.spread) if steps else self.spread
        self.layers = random_layers(task, len(self.center), *hidden)
        if not hidden:
            self.layers[0][0].zero_()

    def loss(self, rows: Tensor, done: float) -> Tensor:
        layers = unstandardized(self.layers, self.center, self.scale)
        scores = self._bounded(layers, rows, done) if layers[1:] else self._exact(*layers[0], rows)
        worst, clean = (cross_entropy(self.task, each, rows) for each in scores)
        return torch.lerp(worst, clean, self.clean_weight)

    def _bounded(self, layers: Sequence[Layer], rows: Tensor, done: float) -> tuple[Tensor, Tensor]:
        part, (weight, bias) = self.box[rows], layers[0]
        clean = torch.addmm(bias, part.x, weight.T)
        low, high = first_limits(layers[0], part)
        if done < RAMP:
            low, high = (torch.lerp(clean, limit, done / RAMP) for limit in (low, high))
        scores = Network(tuple(layers[1:]))(clean.relu())
        return interval_margins(layers, low, high, part.labels), scores

    def _exact(self, weight: Tensor, bias: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        part, classes = self.inputs[rows], self.task.n_classes
        scores = torch.addmm(bias, part.x, weight.T)
        targets = (part.labels[:, None] + torch.arange(1, classes, device=rows.device)) % classes
        # As a product, the choice of rows has a far quicker gradient than as an index.
        eye = torch.eye(classes, device=rows.device)
        rises = part.max_rise((eye[targets] - eye[part.labels, None]) @ weight)
        return scores.scatter_add(1, targets, rises), scores

    def network(self) -> Network:
        return Network(frozen(self.layers, self.center, self.scale), self.steps)
