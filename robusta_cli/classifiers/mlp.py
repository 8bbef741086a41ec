"""Training the one-hidden-layer classifier, by the fixed protocol or against an attacker."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from robusta_cli.classifiers.network import Network, random_layer, standardizer
from robusta_cli.problem import Problem
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.threats.threat import Region, Threat
from robusta_cli.threats.victim import Model, Victim

ADVERSARIAL_BATCH = 256


class Learner:
    """A network in training, with its optimizer and loss."""

    def __init__(
        self, problem: Problem, width: int, labels: Tensor, hidden: int, rng: torch.Generator
    ) -> None:
        layers = (random_layer(width, hidden, rng), random_layer(hidden, problem.n_classes, rng))
        self.network = Network(
            tuple(
                (weight.to(labels.device).requires_grad_(), bias.to(labels.device).requires_grad_())
                for weight, bias in layers
            )
        )
        self.optimizer = torch.optim.Adam(sum(self.network.layers, ()), fused=True)
        self.class_weights = None
        if problem.balanced:
            self.class_weights = 1 / labels.bincount(minlength=problem.n_classes).clamp(min=1)

    def loss(self, x: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(self.network(x), labels, self.class_weights)

    def descend(self, loss: Tensor, rate: float, weight_decay: float = 0) -> None:
        self.optimizer.param_groups[0]["lr"] = rate
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        if weight_decay:
            for weight, _ in self.network.layers:
                weight.detach().mul_(1 - rate * weight_decay)

    def frozen(self, center: Tensor | None = None, scale: Tensor | None = None) -> Network:
        """Copy the network. If it was fed (x - center) / scale, the copy takes x itself."""
        (weight, bias), last = (
            (w.detach().clone(), b.detach().clone()) for w, b in self.network.layers
        )
        if center is not None and scale is not None:
            weight = weight / scale
            bias = bias - weight @ center
        return Network(((weight, bias), last))


def batches(rows: int, size: int, rng: torch.Generator) -> Iterator[Tensor]:
    """Yield row numbers without end, shuffled anew for each epoch."""
    while True:
        yield from torch.randperm(rows, generator=rng).split(size)


def one_cycle(done: float) -> float:
    return float(np.interp(done, [0, 0.1, 1], [0.1, 1, 0]))


def protocol_epochs(
    problem: Problem, x: Tensor, labels: Tensor, rng: torch.Generator
) -> Iterator[Network]:
    """Train by the protocol, with no scaling. Yield the network at each epoch."""
    protocol = problem.protocol
    learner = Learner(problem, x.shape[1], labels, protocol.hidden, rng)
    for epoch in range(protocol.epochs):
        parts = torch.randperm(len(x), generator=rng).to(x.device).split(protocol.batch)
        for i, rows in enumerate(parts):
            pace = one_cycle((epoch + i / len(parts)) / protocol.epochs) if protocol.cycle else 1
            loss = learner.loss(x.index_select(0, rows), labels[rows])
            learner.descend(loss, protocol.rate * pace)
        yield learner.frozen()


def fit_standard(problem: Problem, x: Tensor, labels: Tensor, rng: torch.Generator) -> Network:
    *_, network = protocol_epochs(problem, x, labels, rng)
    return network


def training_attack(model: Model, region: Region, steps: int, rng: torch.Generator) -> Tensor:
    """A short PGD, then the swaps that the last gradient suggests. Integers stay unrounded."""
    victim = Victim(model)
    continuous = region.threat.continuous
    point = region.random_start(rng) if continuous else region.x
    for _ in range(steps if continuous else 1):
        gradient = victim.probe(point, region.labels).gradient
        point = region.step(point, gradient.sign() * min(1.5, 2.5 / steps))
    return region.swap(point, gradient)


def fit_adversarial(
    problem: Problem,
    x: Tensor,
    labels: Tensor,
    threat: Threat,
    settings: ModelSettings,
    rng: torch.Generator,
) -> Network:
    """Train on attacked rows, with `clean_weight` of the loss on the rows as they are."""
    center, scale = standardizer(x)
    learner = Learner(problem, x.shape[1], labels, problem.protocol.hidden, rng)
    size = min(ADVERSARIAL_BATCH, problem.protocol.batch)
    # Robustness overfits, the more so on few rows. Decay also tightens the certificate.
    steps, decay = settings.steps, settings.weight_decay * (1000 / len(x)) ** 0.5
    for step, rows in enumerate(islice(batches(len(x), size, rng), steps)):
        region = threat.around(x[rows], labels[rows])
        attacked = training_attack(
            learner.frozen(center, scale), region, settings.attack_steps, rng
        )
        loss = learner.loss((attacked - center) / scale, region.labels)
        if settings.clean_weight:
            clean_loss = learner.loss((region.x - center) / scale, region.labels)
            loss = torch.lerp(loss, clean_loss, settings.clean_weight)
        learner.descend(loss, settings.rate * one_cycle(step / steps), decay)
    return learner.frozen(center, scale)
