"""The gradients of a one-hidden-layer network, written out.

Autograd passes over the whole batch's hidden units a dozen times, and that costs more than the
products do. Here a block of rows goes forth and back while it is still in the cache.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from robusta_cli.classifiers.network import Layer, random_layer

ROWS_PER_THREAD = 512
LEAST_PROBABILITY = 1e-20  # smaller ones would fill the products with slow, denormal floats
BETAS = (0.9, 0.999)


def with_ones(x: Tensor) -> Tensor:
    """Add a column of ones, which makes the first bias one more weight."""
    return functional.pad(x, (0, 1), value=1.0)


def gradients(layers: Sequence[Layer], x: Tensor, labels: Tensor, shares: Tensor) -> list[Tensor]:
    """Return the gradient at each weight and bias. `x` is `with_ones`, and `shares` weigh rows."""
    (weight, bias), last = layers
    first = torch.cat([weight.T, bias[None]])
    size = ROWS_PER_THREAD * torch.get_num_threads() if x.is_cpu else len(x)
    blocks = zip(x.split(size), labels.split(size), shares.split(size), strict=True)
    backward = _of_two_classes if len(last[1]) == 2 else _of_many_classes
    d_first, *d_last = backward(first, *last, blocks)
    return [d_first[:-1].T, d_first[-1], *d_last]


Blocks = Iterator[tuple[Tensor, Tensor, Tensor]]


def _of_many_classes(
    first: Tensor, weight: Tensor, bias: Tensor, blocks: Blocks
) -> tuple[Tensor, ...]:
    d_first, d_weight, d_bias = map(torch.zeros_like, (first, weight, bias))
    for x, labels, shares in blocks:
        hidden = (x @ first).relu_()
        scores = torch.addmm(bias[:, None], weight, hidden.T)
        probabilities = scores.softmax(0).clamp_(min=LEAST_PROBABILITY)
        d_scores = probabilities.mul_(shares).scatter_add_(0, labels[None], -shares[None])
        d_weight.addmm_(d_scores, hidden)
        d_bias += d_scores.sum(1)
        d_hidden = d_scores.T @ weight
        torch.ops.aten.threshold_backward.grad_input(d_hidden, hidden, 0, grad_input=d_hidden)
        d_first.addmm_(x.T, d_hidden)
    return d_first, d_weight, d_bias


def _of_two_classes(
    first: Tensor, weight: Tensor, bias: Tensor, blocks: Blocks
) -> tuple[Tensor, ...]:
    """Only the second class's lead matters, so one product gives both layers' gradients."""
    slopes = weight[1] - weight[0]
    offset = bias[1] - bias[0]
    pulls = torch.zeros_like(first)
    d_offset = torch.zeros_like(offset)
    for x, labels, shares in blocks:
        hidden = (x @ first).relu_()
        probabilities = torch.addmv(offset, hidden, slopes).sigmoid_().clamp_(min=LEAST_PROBABILITY)
        d_lead = probabilities.sub_(labels).mul_(shares)
        pulls.addmm_((x * d_lead[:, None]).T, hidden.sign_())
        d_offset += d_lead.sum()
    d_slopes = (pulls * first).sum(0)
    return pulls * slopes, torch.stack([-d_slopes, d_slopes]), torch.stack([-d_offset, d_offset])


class ManualNet:
    """For thousands of very short fits, where autograd and `torch.optim` cost more than the
    arithmetic. Rows run along the last axis of inputs and outputs, which vectorises the softmax,
    and all weights share one buffer, so Adam is five calls."""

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
