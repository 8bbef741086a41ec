"""A one-hidden-layer network with hand-written gradients, for thousands of very short fits.

At these sizes autograd and `torch.optim` cost more than the arithmetic. Here rows run along the
last axis of inputs and outputs, which vectorises the softmax, and all weights share one buffer, so
Adam is five calls.
"""

import torch
from torch import Tensor

from robusta_cli.classifiers.network import random_layer

BETAS = (0.9, 0.999)


class ManualNet:
    def __init__(self, weights: Tensor, hidden: int, outputs: int) -> None:
        self.weights = weights
        self.hidden = hidden
        self.outputs = outputs
        self.b2, self.w2, self.b1, self.w1 = self.views(weights)

    def views(self, flat: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Cut a buffer into layers. The input weights come last, so that inputs can be added."""
        sizes = [self.outputs, self.outputs * self.hidden, self.hidden]
        b2, w2, b1, w1 = flat.split([*sizes, len(flat) - sum(sizes)])
        shape = (-1, self.hidden)
        return b2[:, None], w2.view(shape), b1.view(shape), w1.view(shape)

    def like(self, weights: Tensor) -> "ManualNet":
        return ManualNet(weights, self.hidden, self.outputs)

    @staticmethod
    def random(
        inputs: int, hidden: int, outputs: int, rng: torch.Generator, device: torch.device
    ) -> "ManualNet":
        w1, b1 = random_layer(inputs, hidden, rng)
        w2, b2 = random_layer(hidden, outputs, rng)
        weights = torch.cat([b2, w2.flatten(), b1, w1.T.flatten()])
        return ManualNet(weights.to(device), hidden, outputs)

    def widened(self, inputs: int) -> "ManualNet":
        """Return a copy with more inputs, which do not affect its output yet."""
        return self.like(torch.cat([self.weights, self.weights.new_zeros(inputs * self.hidden)]))

    def with_inputs(self, w1: Tensor) -> "ManualNet":
        """Return a copy with other input weights, of any number."""
        return self.like(torch.cat([self.weights[: -self.w1.numel()], w1.flatten()]))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Map (inputs, n) to the hidden activations (n, hidden) and the outputs (outputs, n)."""
        hidden = torch.addmm(self.b1, x.T, self.w1).relu_()
        return hidden, torch.addmm(self.b2, self.w2, hidden.T)

    def hidden_gradient(self, hidden: Tensor, d_outputs: Tensor) -> Tensor:
        return torch.ops.aten.threshold_backward.default(d_outputs.T @ self.w2, hidden, 0)

    def input_gradient(self, hidden: Tensor, d_outputs: Tensor) -> Tensor:
        """Its shape is (n, inputs)."""
        return self.hidden_gradient(hidden, d_outputs) @ self.w1.T


class ManualAdam:
    def __init__(self, net: ManualNet) -> None:
        self.net = net
        self.steps = 0
        self.gradient = torch.zeros_like(net.weights)
        self.mean = torch.zeros_like(net.weights)
        self.square = torch.zeros_like(net.weights)
        self._gradients = net.views(self.gradient)

    def step(self, x: Tensor, hidden: Tensor, d_outputs: Tensor, rate: float) -> None:
        """Descend, given a forward pass and the gradient of the loss at its outputs."""
        d_b2, d_w2, d_b1, d_w1 = self._gradients
        d_hidden = self.net.hidden_gradient(hidden, d_outputs)
        torch.sum(d_outputs, -1, keepdim=True, out=d_b2)
        torch.matmul(d_outputs, hidden, out=d_w2)
        torch.sum(d_hidden, -2, keepdim=True, out=d_b1)
        torch.matmul(x, d_hidden, out=d_w1)
        self.steps += 1
        self.mean.lerp_(self.gradient, 1 - BETAS[0])
        self.square.lerp_(self.gradient.square_(), 1 - BETAS[1])
        unbiased = (1 - BETAS[1] ** self.steps) ** 0.5 / (1 - BETAS[0] ** self.steps)
        self.net.weights.addcdiv_(self.mean, self.square.sqrt().add_(1e-8), value=-rate * unbiased)

    def narrowed(self, kept: Tensor) -> "ManualAdam":
        """Go on with only some of the inputs. If they are centred, the bias needs no change."""

        def cut(flat: Tensor) -> ManualNet:
            whole = self.net.like(flat)
            return whole.with_inputs(whole.w1[kept])

        narrow = ManualAdam(cut(self.net.weights))
        narrow.mean = cut(self.mean).weights
        narrow.square = cut(self.square).weights
        narrow.steps = self.steps
        return narrow
