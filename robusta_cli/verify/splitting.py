"""Branch and bound for networks: split on whether a unit is on, and bound each case with tuned
slopes and multipliers (β-CROWN; Wang et al., 2021). Many cases of many rows go in one batch."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from robusta_cli.attacks.region import TensorRegion
from robusta_cli.classifiers.network import Layer, Network
from robusta_cli.verify.base import MARGIN, Verdicts, Verifier
from robusta_cli.verify.bounds import margin_bounds, rounding_lead, unit_limits

RATE, DECAY = 0.25, 0.85
LIMIT_STEPS, CASE_STEPS = 6, 3  # a case starts from where its parent ended
CELLS_AT_ONCE = 2**16  # cases × units
MOST_CELLS = 2**24  # of all the open cases together
ROWS_AT_ONCE = 1024
SHARE = 0.8  # of the time that is left. The solver, which knows the limits, gets the rest


class Cases(NamedTuple):
    """Parts of rows' regions. All but the first two are (cases, units), over all hidden layers."""

    row: Tensor
    target: Tensor
    side: Tensor  # 1 where a unit is taken to be on, and -1 off
    slope: Tensor
    multiplier: Tensor

    def only(self, cases: Tensor | slice) -> "Cases":
        return Cases(*(values[cases] for values in self))


class Bound(NamedTuple):
    value: Tensor
    slope: Tensor
    multiplier: Tensor
    gaps: Tensor  # how much of the value hangs on each unit's chord
    point: Tensor  # where the relaxed network does worst


def _tuned(
    layers: Sequence[Layer],
    region: TensorRegion,
    low: Tensor,
    high: Tensor,
    aim: Tensor,
    cases: Cases,
    steps: int,
) -> Bound:
    """Bound `aim` times the output of `layers` from above. Any slopes from 0 to 1, and any
    multipliers that are not negative, give a true bound; these take Adam's steps down it."""
    side, slope, multiplier = (values.to(low) for values in cases[2:])
    unsure = (low < 0) & (high > 0) & (side == 0)
    on, unsure = ((low >= 0) | (side > 0)).to(low), unsure.to(low)
    chord = torch.where(unsure > 0, high / (high - low), on)
    lift, sizes = -low * chord * unsure, [len(bias) for _, bias in layers[:-1]]
    chords, lifts = (values.split(sizes, 1) for values in (chord, lift))
    moments, best = torch.zeros(2, 2, *low.shape).to(low), None
    for step in range(steps + 1):
        belows = torch.addcmul(on, slope, unsure).split(sizes, 1)
        pushes = (multiplier * side).split(sizes, 1)
        value, direction = aim @ layers[-1][1], aim @ layers[-1][0]
        pulls: list[Tensor] = []
        for depth in reversed(range(len(sizes))):
            pulls.insert(0, direction)
            up, down = direction.clamp(min=0), direction.clamp(max=0)
            direction = pushes[depth].addcmul(up, chords[depth]).addcmul_(down, belows[depth])
            value = value + (up * lifts[depth]).sum(1) + direction @ layers[depth][1]
            direction = direction @ layers[depth][0]
        value = value + (direction * region.x).sum(1) + region.max_rise(direction[:, None])[:, 0]
        # The relaxed network's own values at its worst point are the gradient.
        point = values = region.worst_point(direction)
        inputs = []
        for depth, (weight, bias) in enumerate(layers[:-1]):
            inputs.append(z := torch.addmm(bias, values, weight.T))
            above = lifts[depth].addcmul(z, chords[depth])
            values = torch.lerp(z * belows[depth], above, pulls[depth].sign().clamp_(min=0))
        z, pull = torch.cat(inputs, 1), torch.cat(pulls, 1)
        best = value if best is None else best.minimum(value)
        if step == steps:
            break
        gradients = torch.stack([pull.clamp(max=0) * z, side * z])
        moments[0].lerp_(gradients, 0.3 if step else 1.0)
        moments[1].lerp_(gradients.square_(), 1 / (step + 1))
        moves = moments[0] * (moments[1] + 1e-300).rsqrt_() * RATE * DECAY**step
        slope = (slope - moves[0]).clamp_(0, 1)
        multiplier = (multiplier - moves[1] * pull.abs().mean(1, True)).clamp_(min=0)
    assert best is not None
    return Bound(best, slope, multiplier, (pull.clamp(min=0) + 1e-3 * pull.abs()) * lift, point)


def _fresh(row: Tensor, target: Tensor, low: Tensor, high: Tensor) -> Cases:
    slope = (high / (high - low)).nan_to_num().clamp(0, 1)[row].float()
    return Cases(row, target, torch.zeros_like(slope, dtype=torch.int8), slope, 0 * slope)


def _tight_limits(
    layers: Sequence[Layer], region: TensorRegion, stop: float
) -> tuple[Tensor, Tensor]:
    """Return the limits (n, units) of all hidden units. Those of the unsure ones are tuned."""
    limits = unit_limits(layers, region)
    low, high = limits[0]
    for depth, ends in enumerate(limits[1:], 2):
        eye, unsure = torch.eye(ends[0].shape[1]).to(low), (ends[0] < 0) & (ends[1] > 0)
        for pairs in unsure.nonzero().split(max(1, CELLS_AT_ONCE // low.shape[1])):
            row, unit = pairs.T
            for sign, end in zip((-1, 1), ends, strict=True):
                if len(row) and time.monotonic() < stop:
                    cases, aim = _fresh(row, unit, low, high), sign * eye[unit]
                    bound = _tuned(
                        layers[:depth], region[row], low[row], high[row], aim, cases, LIMIT_STEPS
                    )
                    end[row, unit] = sign * bound.value.minimum(sign * end[row, unit])
        low, high = torch.cat([low, ends[0]], 1), torch.cat([high, ends[1]], 1)
    return low, high


def _search(network: Network, region: TensorRegion, stop: float) -> Verdicts:
    layers, needed = network.layers_as(region.x), MARGIN + rounding_lead(network, region)
    low, high = _tight_limits(layers, region, stop)
    eye, size = torch.eye(needed.shape[1]).to(low), max(1, CELLS_AT_ONCE // low.shape[1])
    row, target = (~(margin_bounds(network, region) < -needed)).nonzero().T
    pool, examples = _fresh(row, target, low, high), region.x.clone()
    broken, given_up = torch.zeros_like(region.active), torch.zeros_like(region.active)
    while len(pool.row) and time.monotonic() < stop:
        # The rows with the fewest open cases go first. To save memory, the hardest is dropped.
        counts = pool.row.bincount()
        if pool.side.numel() > MOST_CELLS or counts.max() > MOST_CELLS // 2**9:
            given_up[counts.argmax()] = True
        order = (counts[pool.row] * len(counts) + pool.row).argsort()
        cases, waiting = pool.only(order[:size]), order[size:]
        row, part = cases.row, region[cases.row]
        aim = eye[cases.target] - eye[part.labels]
        bound = _tuned(layers, part, low[row], high[row], aim, cases, CASE_STEPS)
        fooled = Network.__call__(network, bound.point).argmax(1) != part.labels
        broken[row[fooled]], examples[row[fooled]] = True, bound.point[fooled]
        gap, unit = bound.gaps.max(1)
        split = ~(bound.value < -needed[row, cases.target])
        given_up[row[fooled | (split & ~(gap > 0))]] = True
        split &= ~given_up[row]
        cases = cases._replace(slope=bound.slope.float(), multiplier=bound.multiplier.float())
        cases, unit = cases.only(split), unit[split, None]
        halves = [cases._replace(side=cases.side.scatter(1, unit, side)) for side in (-1, 1)]
        rest = pool.only(waiting[~given_up[pool.row[waiting]]])
        pool = Cases(*map(torch.cat, zip(rest, *halves, strict=True)))
    given_up[pool.row] = True
    return Verdicts(~given_up, broken, examples)


def _verify(network: Network, region: TensorRegion, deadline: float) -> Verdicts:
    widest = max(size for weight, _ in network.layers for size in weight.shape)
    size = min(ROWS_AT_ONCE, max(1, MOST_CELLS // 4 // widest**2))
    safe, broken = torch.zeros_like(region.active), torch.zeros_like(region.active)
    examples = region.x.clone()
    for start in range(0, len(safe), size):
        if (left := deadline - (now := time.monotonic())) > 0:
            rows, share = slice(start, start + size), min(1, size / (len(safe) - start))
            found = _search(network, region[rows], now + SHARE * share * left)
            safe[rows], broken[rows], examples[rows] = found.safe, found.broken, found.examples
    return Verdicts(safe, broken, examples)


def _has_smooth_units(classifier: object, _: object) -> bool:
    return isinstance(classifier, Network) and not (classifier.linear or classifier.steps)


SPLITTING = Verifier(_has_smooth_units, _verify, costly=True)
