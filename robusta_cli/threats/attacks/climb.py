"""The one loop of all attacks that follow a gradient."""

from collections.abc import Callable

import torch
from torch import Tensor

from robusta_cli.threats.region.threat import Region
from robusta_cli.threats.victim import Probe, Victim

Move = Callable[[Tensor, Probe], Tensor]


def climb(
    victim: Victim,
    region: Region,
    point: Tensor,
    move: Move,
    steps: int,
    rivals: Tensor | None = None,
    until_fooled: bool = False,
) -> Tensor:
    """Make `steps` moves from `point`. Return the last iterate, or the latest one that fooled
    the model if the last does not. A row that is settled costs nothing more."""
    result, broken = point.clone(), torch.zeros_like(region.active)
    live = torch.ones_like(broken)
    for step in range(steps + 1):
        valid = region.snap(point)
        probe = _probe(victim, valid, region.labels, rivals, live)
        result = torch.where((live & (probe.fooled | ~broken))[:, None], valid, result)
        broken |= probe.fooled
        live &= ~(probe.fooled if until_fooled else probe.settled)
        if step == steps or not live.any():
            break
        point = move(point, probe)
    return result


def _probe(victim: Victim, x: Tensor, labels: Tensor, rivals: Tensor | None, live: Tensor) -> Probe:
    """Probe the live rows, and give zeros for the others."""
    if live.all():
        return victim.probe(x, labels, rivals)
    found = victim.probe(x[live], labels[live], None if rivals is None else rivals[live])
    return Probe(*(v.new_zeros(len(x), *v.shape[1:]).index_put_((live,), v) for v in found))
