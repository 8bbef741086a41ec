"""Evasions in numbers that a person would type."""

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks.region import TensorRegion

TINY = 1e-6  # a move under this share of its budget only crosses a threshold at the row's value


def shortened(region: TensorRegion, point: Tensor, share: float) -> Tensor:
    """Give each moved number the fewest digits, within about `share` of its move: farther from
    the row where the box has room, or nearer if `share` is negative."""
    moved = (point != region.x) & (region.low <= point) & (point <= region.high)
    moved &= (point != point.round()) & (region.low < region.high) & ~region.layout.derived
    for kind in region.threat.swaps:
        moved &= ~(kind.allowed & (point == kind.blank))
    now, x, low, high = (v[moved].cpu().numpy() for v in (point, region.x, region.low, region.high))
    # In the direction of each move:
    sign = np.sign(now - x)
    now, x, edge = sign * now, sign * x, np.where(sign > 0, high, -low)
    move, budget = now - x, np.where(np.isfinite(edge), edge - x, now - x)
    room = abs(share) * np.where(move < TINY * budget, budget, np.minimum(budget, 2 * move))
    inwards = (share < 0) | (edge - now < TINY * room)
    last = np.minimum(now + room * (share > 0), edge)
    short = shortest(np.where(inwards, np.maximum(x, now - room), now), last, now)
    return point.masked_scatter(moved, torch.from_numpy(sign * short + 0.0).to(point))


def shortest(low: np.ndarray, high: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Return the numbers of fewest digits from `low` to `high`, and of those the nearest."""
    best = near
    with np.errstate(all="ignore"):
        place = np.floor(np.log10(high - low))
        for exponent in (place, place + 1):  # the second has at most one multiple in the range
            large, small = 10.0 ** np.maximum(exponent, 0), 10.0 ** np.maximum(-exponent, 0)
            nearest = np.round(near * small / large)
            for step in (1, -1, 0):
                value = (nearest + step) * large / small
                best = np.where((low <= value) & (value <= high), value, best)
    return best
