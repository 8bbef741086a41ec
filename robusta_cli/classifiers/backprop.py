"""The gradient of a one-hidden-layer network's cross-entropy, written out.

Autograd passes over the whole batch's hidden units a dozen times, and that costs more than the
products do. Here a block of rows goes forth and back while it is still in the cache.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from robusta_cli.classifiers.network import Layer

ROWS_PER_THREAD = 512
LEAST_PROBABILITY = 1e-20  # smaller ones would fill the products with slow, denormal floats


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
