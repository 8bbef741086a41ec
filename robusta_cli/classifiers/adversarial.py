"""`model=adversarial`: one hidden layer, trained on rows that a short PGD has attacked."""

import torch
from torch import Tensor

from robusta_cli.attacks.region import TensorRegion
from robusta_cli.classifiers import backprop, pixel_head
from robusta_cli.classifiers.base import Task
from robusta_cli.classifiers.network import Network, standardizer
from robusta_cli.classifiers.training import (
    frozen,
    random_layers,
    shares_of,
    train_defence,
    unstandardized,
)
from robusta_cli.settings.classifier import ModelSettings


def _loss_gradient(network: Network, x: Tensor, own: Tensor) -> Tensor:
    """The gradient of the log odds of a wrong class, where `own` marks each row's right one.
    Written out, it takes half the time that autograd does."""
    (weight, bias), (last_weight, last_bias) = network.layers
    hidden = torch.addmm(bias, x, weight.T).relu_()
    if len(last_bias) == 2:  # the log odds are then the other class's lead
        towards_second = hidden.sign_().mul_(last_weight[1] - last_weight[0]) @ weight
        return towards_second.mul_(own[:, :1] - own[:, 1:])
    d_scores = torch.addmm(last_bias, hidden, last_weight.T).sub_(own, alpha=1e9)
    d_scores = d_scores.T.contiguous().softmax(0).clamp_(min=1e-12).T.sub_(own)
    return torch.ops.aten.threshold_backward(d_scores @ last_weight, hidden, 0) @ weight


def _attacked(network: Network, region: TensorRegion, steps: int, rng: torch.Generator) -> Tensor:
    """PGD, then the swaps that the last gradient suggests. Whole numbers stay unrounded."""
    own = torch.eye(len(network.layers[-1][1]), device=region.x.device)[region.labels]
    continuous = region.threat.continuous
    point = region.random_start(rng) if continuous else region.x
    for _ in range(steps if continuous else 1):
        gradient = _loss_gradient(network, point, own)
        point = region.step(point, gradient.sign().mul_(min(1.5, 2.5 / steps)))
    return region.swap(point, gradient)


def fit(task: Task, settings: ModelSettings) -> Network:
    """`clean_weight` of the loss is on the rows as they are."""
    if task.pixels:
        return pixel_head.fit(task, settings)
    center, scale = standardizer(task.x)
    layers = random_layers(task, task.x.shape[1], task.protocol.hidden)
    mix = task.x.new_tensor([1 - settings.clean_weight, settings.clean_weight])
    region = task.threat.around(task.x, task.labels)

    def gradients(rows: Tensor, _: float) -> list[Tensor]:
        part, current = region[rows], Network(unstandardized(layers, center, scale))
        attacked = _attacked(current, part, settings.attack_steps, task.rng)
        x = backprop.with_ones(torch.cat([attacked, part.x]).sub_(center).div_(scale))
        shares = torch.outer(mix, shares_of(task, rows)).flatten()
        return backprop.gradients(layers, x, part.labels.repeat(2), shares)

    train_defence(task, layers, gradients, settings)
    return Network(frozen(layers, center, scale))
