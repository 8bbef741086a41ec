"""The written-out gradients, against autograd's."""

import pytest
import torch
from helpers import random_network
from torch.nn import functional

from robusta_cli.attacks.victim import Victim
from robusta_cli.classifiers import adversarial, backprop


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("rows", [1, 40, 2 * backprop.ROWS_PER_THREAD + 7])
def test_the_gradient_is_that_of_the_weighted_cross_entropy(classes, rows):
    rng, network = torch.Generator().manual_seed(rows), random_network(0, 6, 16, classes)
    x, labels = torch.randn(rows, 6, generator=rng), torch.randint(classes, (rows,), generator=rng)
    shares = torch.rand(rows, generator=rng) / rows
    found = backprop.gradients(network.layers, backprop.with_ones(x), labels, shares)

    values = [tensor.requires_grad_() for layer in network.layers for tensor in layer]
    loss = functional.cross_entropy(network(x), labels, reduction="none") @ shares
    torch.testing.assert_close(found, list(torch.autograd.grad(loss, values)))


@pytest.mark.parametrize("classes", [2, 5])
def test_adversarial_training_climbs_the_loss_that_attacks_do(classes):
    rng, network = torch.Generator().manual_seed(0), random_network(0, 6, 16, classes)
    x, labels = torch.randn(40, 6, generator=rng), torch.randint(classes, (40,), generator=rng)
    found = adversarial._loss_gradient(network, x, torch.eye(classes)[labels])
    torch.testing.assert_close(found, Victim(network).loss_gradient(x, labels).gradient)
