"""Certified accuracy by linear bound propagation (CROWN; Zhang et al., 2018)."""

import torch
from torch import Tensor

from robusta_cli.classifiers.network import Network
from robusta_cli.threats.threat import Region

CELLS_AT_ONCE = 2**22


def certified(network: Network, region: Region) -> Tensor:
    """Return the rows on which no allowed change can alter a right answer."""
    hidden, width = network.layers[0][0].shape
    classes = len(network.layers[-1][1])
    cells = hidden * width if region.threat.swaps else classes * max(hidden, width)
    size = max(1, CELLS_AT_ONCE // cells)
    parts = (region[start : start + size] for start in range(0, len(region.x), size))
    return torch.cat([worst_margin_bound(network, part) < 0 for part in parts])


@torch.no_grad()
def worst_margin_bound(network: Network, region: Region) -> Tensor:
    """Bound from above how far any wrong class can lead, anywhere in the region."""
    weight, bias = network.layers[-1]
    leads, lead_bias = weight - weight[region.labels, None], bias - bias[region.labels, None]
    if network.linear:
        bound = torch.einsum("ndm,nm->nd", leads, region.x) + region.reach(leads)
    else:
        bound = _through_relu(leads, *network.layers[0], region)
    return (bound + lead_bias).scatter(1, region.labels[:, None], -torch.inf).amax(1)


def _through_relu(leads: Tensor, weight: Tensor, bias: Tensor, region: Region) -> Tensor:
    """Bound `leads · relu(weight x + bias)` by putting each unit between two lines."""
    before = torch.addmm(bias, region.x, weight.T)
    low, high = before - region.reach(-weight[None]), before + region.reach(weight[None])
    always_on = (low >= 0).to(before.dtype)
    undecided = (low < 0) & (high > 0)
    chord = torch.where(undecided, high / (high - low), always_on)
    offset = torch.einsum("ndh,nh->nd", leads.clamp(min=0), chord * (-low).clamp(min=0))

    def bound(slope_below: Tensor) -> Tensor:
        below = torch.where(undecided, slope_below, always_on)
        through = leads * torch.where(leads > 0, chord[:, None], below[:, None])
        return torch.einsum("ndh,nh->nd", through, before) + region.reach(through @ weight) + offset

    # Any slope from 0 to 1 is sound: try CROWN's choice and Fast-Lin's, and keep the tighter.
    return torch.minimum(bound((high > -low).to(before.dtype)), bound(chord))
