"""L1 logistic regression on many subsamples of the same rows at once.

The subsamples share one Hessian, on the few columns that any of them uses, so a proximal Newton
step for all of them costs a few matrix products.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

TOLERANCE = 5e-3  # on the optimality conditions, relative to the penalty
MOST_NEWTON_STEPS = 40
INNER_STEPS = 30
DAMPING = 1.25  # a subsample can be more curved than the average
LONGEST_MOVE = 2.0  # root mean square change of the logits in one step


def l1_logistic_path(
    x: Tensor, y: Tensor, row_weights: Tensor, penalties: Sequence[float]
) -> Iterator[Tensor]:
    """Yield the weights (columns, subsamples) at each penalty, from the largest down.

    `x` is (n, columns) and centred, `y` is 0 or 1, and each column of `row_weights` sums to one.
    The loss is the weighted mean, and the intercept is not penalised.
    """
    x = torch.cat([x, torch.ones_like(x[:, :1])], 1)
    weights = x.new_zeros(x.shape[1], row_weights.shape[1])
    weights[-1] = (y @ row_weights).logit(1e-6)
    chances = weights[-1].sigmoid().expand_as(row_weights)
    gradient = x.T @ (row_weights * (chances - y[:, None]))
    for penalty in penalties:
        thresholds = torch.full_like(weights[:, :1], penalty)
        thresholds[-1] = 0
        for _ in range(3):  # columns outside the working set may turn out to be needed
            if _violation(weights, gradient, thresholds) < TOLERANCE * penalty:
                break
            used = ((weights != 0) | (gradient.abs() >= thresholds)).any(1)
            weights[used], residuals = _newton(
                x[:, used], y, row_weights, weights[used], thresholds[used]
            )
            gradient = x.T @ residuals
        yield weights[:-1].clone()


def _violation(weights: Tensor, gradient: Tensor, thresholds: Tensor) -> float:
    at_zero = (gradient.abs() - thresholds).clamp(min=0)
    return float(
        torch.where(weights == 0, at_zero, gradient + thresholds * weights.sign()).abs().max()
    )


def _newton(
    x: Tensor, y: Tensor, row_weights: Tensor, weights: Tensor, thresholds: Tensor
) -> tuple[Tensor, Tensor]:
    for _ in range(MOST_NEWTON_STEPS):
        chances = (x @ weights).clamp_(-25, 25).sigmoid_()
        residuals = row_weights * (chances - y[:, None])
        gradient = x.T @ residuals
        if _violation(weights, gradient, thresholds) < TOLERANCE * float(thresholds.max()):
            break
        curvature = (row_weights * chances * (1 - chances)).mean(1, keepdim=True)
        move = _quadratic_step(DAMPING * x.T @ (curvature * x), gradient, weights, thresholds)
        length = (x[::8] @ move).square().mean(0).sqrt()
        weights = weights + move * (LONGEST_MOVE / length).clamp(max=1)
    return weights, residuals


def _quadratic_step(hessian: Tensor, gradient: Tensor, start: Tensor, thresholds: Tensor) -> Tensor:
    """Minimise the penalised quadratic model by FISTA, with a step for each column."""
    spread = hessian.diagonal().clamp(min=1e-12).sqrt()[:, None]
    steps = 1 / (torch.linalg.eigvalsh(hessian / (spread * spread.T))[-1] * spread**2)
    shrink = steps * thresholds
    transition = torch.eye(len(hessian), device=hessian.device) - steps * hessian
    offset = steps * (hessian @ start - gradient)
    weights = ahead = start
    for i in range(INNER_STEPS):
        moved = torch.addmm(offset, transition, ahead)
        previous, weights = weights, moved - moved.clamp(-shrink, shrink)
        ahead = torch.lerp(previous, weights, 1 + i / (i + 3))
    return weights - start
