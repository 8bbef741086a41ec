"""Threats from settings."""

import torch
from torch import Tensor

from robusta_cli.attacks.box import Box
from robusta_cli.attacks.region import TensorThreat
from robusta_cli.attacks.swaps import Swaps
from robusta_cli.errors import RobustaError
from robusta_cli.settings.experiment import ThreatSettings
from robusta_cli.threats.threat import check_eps


def linf(eps: float, width: int, bounds: tuple[float, float], device: torch.device) -> TensorThreat:
    check_eps(eps)
    return TensorThreat(Box.ball(torch.full((width,), float(eps), device=device), *bounds))


def deletion(
    count: float, settings: ThreatSettings, width: int, device: torch.device
) -> TensorThreat:
    if count != int(count) or not 0 <= count <= width:
        raise RobustaError(
            f"eps={count:g}: under deletion, eps is the number of features deleted, "
            f"a whole number from 0 to {width}."
        )
    if any(column >= width for column in settings.protect):
        raise RobustaError(f"threat.protect: features are numbered from 0 to {width - 1}.")
    allowed: Tensor = torch.ones(width, dtype=torch.bool, device=device)
    allowed[list(settings.protect)] = False
    blank = torch.full((width,), settings.deleted_value, device=device)
    swaps = Swaps(int(count), torch.arange(width, device=device), allowed, blank)
    return TensorThreat(Box.ball(torch.zeros_like(blank)), (swaps,))
