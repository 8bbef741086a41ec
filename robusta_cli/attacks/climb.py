"""The one loop of all attacks that follow a gradient."""

from collections.abc import Callable

import torch
from torch import Tensor

from robusta_cli.attacks.region import TensorRegion
from robusta_cli.attacks.victim import LossGradient, Victim

Move = Callable[[Tensor, LossGradient], Tensor]


def climb(
    victim: Victim,
    region: TensorRegion,
    point: Tensor,
    move: Move,
    steps: int,
    targets: Tensor | None = None,
    until_fooled: bool = False,
) -> Tensor:
    """Make `steps` moves from `point`. Return the last iterate, or the latest one that fooled
    the model if the last does not. A row that is settled costs nothing more."""
    result, broken = point.clone(), torch.zeros_like(region.active)
    live = torch.ones_like(broken)
    for step in range(steps + 1):
        valid = region.snap(point)
        slope = _loss_gradient(victim, valid, region.labels, targets, live)
        result = torch.where((live & (slope.fooled | ~broken))[:, None], valid, result)
        broken |= slope.fooled
        live &= ~(slope.fooled if until_fooled else slope.settled)
        if step == steps or not live.any():
            break
        point = move(point, slope)
    return result


def _loss_gradient(
    victim: Victim, x: Tensor, labels: Tensor, targets: Tensor | None, live: Tensor
) -> LossGradient:
    """Of the live rows, with zeros for the others."""
    if live.all():
        return victim.loss_gradient(x, labels, targets)
    found = victim.loss_gradient(x[live], labels[live], None if targets is None else targets[live])
    return LossGradient(*(v.new_zeros(len(x), *v.shape[1:]).index_put_((live,), v) for v in found))
