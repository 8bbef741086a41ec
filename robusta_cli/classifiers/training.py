"""The one training loop, and the pieces that networks are trained with."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim.adam import adam

from robusta_cli.classifiers.base import Task
from robusta_cli.classifiers.network import Layer, random_layer
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.threads import flushing_denormals, threads_for

_ADAM: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0}
_ADAM |= {"amsgrad": False, "maximize": False}
DEFENCE_BATCH = 256
Loss = Callable[[Tensor, float], Tensor]
"""From the row numbers of a batch, and the share of the training that is done."""
Gradients = Callable[[Tensor, float], Sequence[Tensor]]
"""From the same: the gradient at each weight and bias, in their order."""


def random_layers(task: Task, *sizes: int) -> tuple[Layer, ...]:
    """Draw the layers from the widths `sizes` to the classes."""
    drawn = (random_layer(a, b, task.rng) for a, b in pairwise([*sizes, task.n_classes]))
    return tuple((weight.to(task.x.device), bias.to(task.x.device)) for weight, bias in drawn)


def frozen(
    layers: Sequence[Layer], center: Tensor | None = None, scale: Tensor | None = None
) -> tuple[Layer, ...]:
    """Copy the layers. If they were fed (x - center) / scale, the copy takes x itself."""
    copies = tuple((weight.detach().clone(), bias.detach().clone()) for weight, bias in layers)
    if center is None or scale is None:
        return copies
    return unstandardized(copies, center, scale)


def unstandardized(layers: Sequence[Layer], center: Tensor, scale: Tensor) -> tuple[Layer, ...]:
    (weight, bias), *others = layers
    weight = weight / scale
    return (weight, bias - weight @ center), *others


def shares_of(task: Task, rows: Tensor) -> Tensor:
    """How much each row of a batch counts in its loss."""
    weights = task.weights.index_select(0, rows)
    return weights / weights.sum().clamp(min=1e-30)


def cross_entropy(task: Task, scores: Tensor, rows: Tensor) -> Tensor:
    losses = functional.cross_entropy(scores, task.labels[rows], reduction="none")
    return losses @ shares_of(task, rows)


def by_autograd(layers: Sequence[Layer], loss: Loss) -> Gradients:
    values = [tensor.requires_grad_() for layer in layers for tensor in layer]
    return lambda rows, done: torch.autograd.grad(loss(rows, done), values)


def batches(rows: int, size: int, rng: torch.Generator) -> Iterator[Tensor]:
    """Yield row numbers without end, shuffled anew for each epoch."""
    while True:
        yield from torch.randperm(rows, generator=rng).split(size)


def one_cycle(done: float) -> float:
    return float(np.interp(done, [0, 0.1, 1], [0.1, 1, 0]))


def descend(
    task: Task,
    layers: Sequence[Layer],
    gradients: Gradients,
    steps: int,
    batch: int,
    rate: Callable[[float], float],
    decay: float = 0,
    after_step: Callable[[int], object] = lambda count: None,
) -> None:
    """Train `layers` in place with Adam."""
    values = [tensor for layer in layers for tensor in layer]
    means = [torch.zeros_like(value) for value in values]
    squares = [torch.zeros_like(value) for value in values]
    counts = [task.x.new_zeros(()) for _ in values]
    step_size = 3 * min(batch, len(task.x)) * sum(value.numel() for value in values)
    with threads_for(step_size), flushing_denormals():
        for step, rows in enumerate(islice(batches(len(task.x), batch, task.rng), steps)):
            done = step / steps
            packed = [slope.contiguous() for slope in gradients(rows.to(task.x.device), done)]
            with torch.no_grad():
                # The function, unlike the class, spares each process the import of a compiler.
                adam(values, packed, means, squares, [], counts, fused=True, lr=rate(done), **_ADAM)
                if decay:
                    for weight, _ in layers:
                        weight.mul_(1 - rate(done) * decay)
            after_step(step + 1)


def train_defence(
    task: Task, layers: Sequence[Layer], gradients: Gradients, settings: ModelSettings
) -> None:
    """The schedule that all defences share. Robustness overfits, the more so on few rows, so the
    weights decay by the square root of their number."""
    batch = min(DEFENCE_BATCH, task.protocol.batch)
    decay = settings.weight_decay * (1000 / len(task.x)) ** 0.5

    def rate(done: float) -> float:
        return settings.rate * one_cycle(done)

    descend(task, layers, gradients, settings.steps, batch, rate, decay)
