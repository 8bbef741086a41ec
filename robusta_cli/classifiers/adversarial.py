"""`model=adversarial`: a network that is trained on rows which a short PGD has attacked."""

from dataclasses import replace

import torch
from torch import Tensor

from robusta_cli.attacks import run_attack
from robusta_cli.attacks.region import TensorRegion
from robusta_cli.attacks.victim import Victim
from robusta_cli.classifiers import backprop
from robusta_cli.classifiers.base import Pixels, Task
from robusta_cli.classifiers.network import Network, standardizer
from robusta_cli.classifiers.training import (
    by_autograd,
    cross_entropy,
    descend,
    frozen,
    one_cycle,
    random_layers,
    shares_of,
    train_defence,
    unstandardized,
)
from robusta_cli.settings.classifier import AttackSettings, ModelSettings

# Of the training against an attacker of images:
ROUNDS = 4
IMAGES_PER_STEP = 2  # of `model.steps`, attacked over all rounds
IMAGES_AT_ONCE = 125
ROUND_STEPS = 400
ROUND_BATCH = 1024
ROUND_RATE = 0.05


def fit(task: Task, settings: ModelSettings) -> Network:
    """Train one hidden layer. `clean_weight` of the loss is on the rows as they are."""
    if task.pixels:
        return _fit_against_pixels(task, task.pixels, settings)
    center, scale = standardizer(task.x)
    layers = random_layers(task, task.x.shape[1], task.protocol.hidden)
    mix = task.x.new_tensor([1 - settings.clean_weight, settings.clean_weight])
    region = task.threat.around(task.x, task.labels)

    def gradients(rows: Tensor, _: float) -> list[Tensor]:
        part = region[rows]
        network = Network(unstandardized(layers, center, scale))
        attacked = _attacked(network, part, settings.attack_steps, task.rng)
        x = backprop.with_ones(torch.cat([attacked, part.x]).sub_(center).div_(scale))
        shares = torch.outer(mix, shares_of(task, rows)).flatten()
        return backprop.gradients(layers, x, part.labels.repeat(2), shares)

    train_defence(task, layers, gradients, settings)
    return Network(frozen(layers, center, scale))


def _attacked(network: Network, region: TensorRegion, steps: int, rng: torch.Generator) -> Tensor:
    """PGD, then the swaps that the last gradient suggests. Whole numbers stay unrounded."""
    one_hot = torch.eye(network.n_classes, device=region.x.device)[region.labels]
    point = region.x
    if not region.threat.continuous:
        return region.swap(point, _loss_gradient(network, point, one_hot))
    point = region.random_start(rng)
    for _ in range(steps):
        gradient = _loss_gradient(network, point, one_hot)
        point = region.step(point, gradient.sign().mul_(min(1.5, 2.5 / steps)))
    return region.swap(point, gradient)


def _loss_gradient(network: Network, x: Tensor, one_hot: Tensor) -> Tensor:
    """Return the gradient of the log odds of a wrong class, where `one_hot` marks the right one.

    Written out, it takes half the time that autograd does.
    """
    weight, bias = network.layers[0]
    last_weight, last_bias = network.layers[1]
    hidden = torch.addmm(bias, x, weight.T).relu_()
    if network.n_classes == 2:  # the log odds are then the other class's lead
        towards_second = hidden.sign_().mul_(last_weight[1] - last_weight[0]) @ weight
        return towards_second.mul_(one_hot[:, :1] - one_hot[:, 1:])
    wrong_scores = torch.addmm(last_bias, hidden, last_weight.T).sub_(one_hot, alpha=1e9)
    d_scores = wrong_scores.T.contiguous().softmax(0).clamp_(min=1e-12).T.sub_(one_hot)
    return torch.ops.aten.threshold_backward(d_scores @ last_weight, hidden, 0) @ weight


def _fit_against_pixels(task: Task, pixels: Pixels, settings: ModelSettings) -> Network:
    """Train one layer on the features of really attacked images.

    A box on the features says too much, and a hidden layer learns to recognise the attacks that it
    was shown. Attacks through a backbone are costly, so each round's are kept for all later ones.
    Without the images, as in a search's trials, it learns from the clean features alone.
    """
    center, scale = standardizer(task.x)
    layers = random_layers(task, task.x.shape[1])

    def rate(done: float) -> float:
        return ROUND_RATE * one_cycle(done)

    def refit(pool: Task) -> Network:
        x = (pool.x - center) / scale
        network = Network(layers)
        gradients = by_autograd(layers, lambda rows, _: cross_entropy(pool, network(x[rows]), rows))
        descend(pool, layers, gradients, ROUND_STEPS, ROUND_BATCH, rate)
        return Network(frozen(layers, center, scale))

    head = refit(task)
    if pixels.images is None:
        return head
    order = torch.randperm(len(pixels.images), generator=task.rng).to(task.x.device)
    order = order[: IMAGES_PER_STEP * settings.steps]
    attack = AttackSettings(steps=settings.attack_steps)
    attacked = []
    for part in order.chunk(ROUNDS):
        for rows in part.split(IMAGES_AT_ONCE):
            region = pixels.threat.around(pixels.images[rows].flatten(1) / 255, task.labels[rows])
            with torch.no_grad():
                images = run_attack(Victim(head, pixels.front), region, attack, task.rng)
                attacked.append(pixels.front(images))
        rows = order[: sum(map(len, attacked))]
        clean_weights = task.weights[rows] * settings.clean_weight
        attacked_weights = task.weights[rows] * (1 - settings.clean_weight)
        pool = replace(
            task,
            x=torch.cat([task.x[rows], *attacked]),
            labels=task.labels[rows].repeat(2),
            weights=torch.cat([clean_weights, attacked_weights]),
        )
        head = refit(pool)
    return head
