"""Evasions in numbers that a person would type."""

import numpy as np
import torch
from torch import Tensor

from robusta_cli.classifiers.base import Classifier
from robusta_cli.threats.region.threat import Region

SHARES = (1e-3, -1e-3, 1e-5, -1e-5, 1e-8)  # of a move, by which it may grow, or else shrink
TINY = 1e-6  # a move under this share of its budget only crosses a threshold at the row's value


def rounded(classifier: Classifier, region: Region, evasions: Tensor) -> Tensor:
    """Give each moved number few digits, as long as the row still evades and is allowed."""
    evasions, rows = evasions.clone(), torch.arange(len(evasions), device=evasions.device)
    # At last, a number that a relation ties to a rounded one may follow it.
    for share, mending in [*((share, False) for share in SHARES), (SHARES[0], True)]:
        part, point = region[rows], evasions[rows]
        tried = _shortened(part, point, share)
        changed = ((tried - point).abs() > 0).any(1)
        if not len(rows := rows[changed]):
            break
        part, tried = part[changed], tried[changed]
        mended = part.repair(tried)
        good = ~((mended - tried).abs() > 0).any(1) | mending
        if good.any():
            good[good.clone()] = classifier(mended[good]).argmax(1) != part.labels[good]
        evasions[rows[good]], rows = mended[good], rows[~good]
    return evasions


def _shortened(region: Region, point: Tensor, share: float) -> Tensor:
    moved = (point != region.x) & (region.low <= point) & (point <= region.high)
    moved &= (point != point.round()) & (region.low < region.high)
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
