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
from robusta_cli.verify.bounds import chord_slopes, margin_bounds, rounding_lead, unit_limits

RATE = 0.25
DECAY = 0.85
LIMIT_STEPS = 6
CASE_STEPS = 3  # a case starts from where its parent ended
CELLS_AT_ONCE = 2**16  # cases × units
MOST_CELLS = 2**24  # of all the open cases together
MOST_CASES = 2**15  # of one row
ROWS_AT_ONCE = 1024
SHARE = 0.8  # of the time that is left. The solver, which knows the whole threat, gets the rest


class Cases(NamedTuple):
    """Parts of rows' regions. All but the first two are (cases, units), over all hidden layers."""

    row: Tensor
    target: Tensor
    side: Tensor  # 1 where a unit is taken to be on, and -1 off
    slope: Tensor
    multiplier: Tensor

    @staticmethod
    def unsplit(row: Tensor, target: Tensor, low: Tensor, high: Tensor) -> "Cases":
        slope = chord_slopes(low, high)[row].float()
        side = torch.zeros_like(slope, dtype=torch.int8)
        return Cases(row, target, side, slope, torch.zeros_like(slope))

    def only(self, cases: Tensor | slice) -> "Cases":
        return Cases(*(values[cases] for values in self))


class Bound(NamedTuple):
    value: Tensor
    cases: Cases  # with their slopes and multipliers as tuned
    gaps: Tensor  # how much of the value hangs on each unit's chord
    point: Tensor  # where the relaxed network does worst


class Relaxation:
    """Each hidden unit between two lines: above it `chord * z + lift`, and below it a line through
    zero. `low` and `high` (cases, units) are the limits of the units' inputs z."""

    def __init__(
        self, layers: Sequence[Layer], region: TensorRegion, low: Tensor, high: Tensor, cases: Cases
    ) -> None:
        self.layers = layers
        self.cases = cases
        self.region = region[cases.row]
        self.sizes = [len(bias) for _, bias in layers[:-1]]
        self.side = cases.side.to(low)
        low = low[cases.row]
        high = high[cases.row]
        unsure = (low < 0) & (high > 0) & (self.side == 0)
        self.unsure = unsure.to(low)
        self.on = ((low >= 0) | (self.side > 0)).to(low)
        chord = torch.where(unsure, high / (high - low), self.on)
        self.lift = -low * chord * self.unsure
        self.chords = chord.split(self.sizes, 1)
        self.lifts = self.lift.split(self.sizes, 1)

    def tuned(self, aim: Tensor, steps: int) -> Bound:
        """Bound `aim` times the output from above. Any slopes from 0 to 1, and any multipliers
        that are not negative, give a true bound; these take Adam's steps down it."""
        slope = self.cases.slope.to(aim)
        multiplier = self.cases.multiplier.to(aim)
        mean = aim.new_zeros(2, *slope.shape)
        square = torch.zeros_like(mean)
        best = torch.full_like(aim[:, 0], torch.inf)
        for step in range(steps + 1):
            belows = torch.addcmul(self.on, slope, self.unsure).split(self.sizes, 1)
            value, direction, pulls = self._backward(aim, belows, multiplier)
            best = best.minimum(value)
            point = self.region.worst_point(direction)
            pull = torch.cat(pulls, 1)
            if step == steps:
                break
            # The relaxed network's own values at its worst point are the gradient.
            z = self._forward(point, belows, pulls)
            gradients = torch.stack([pull.clamp(max=0) * z, self.side * z])
            mean.lerp_(gradients, 0.3 if step else 1.0)
            square.lerp_(gradients.square_(), 1 / (step + 1))
            moves = mean * (square + 1e-300).rsqrt_() * RATE * DECAY**step
            slope = (slope - moves[0]).clamp_(0, 1)
            multiplier = (multiplier - moves[1] * pull.abs().mean(1, True)).clamp_(min=0)
        cases = self.cases._replace(slope=slope.float(), multiplier=multiplier.float())
        return Bound(best, cases, (pull.clamp(min=0) + 1e-3 * pull.abs()) * self.lift, point)

    def _backward(
        self, aim: Tensor, belows: Sequence[Tensor], multiplier: Tensor
    ) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Return the bound, its direction among the inputs, and that among each layer's units."""
        pushes = (multiplier * self.side).split(self.sizes, 1)
        weight, bias = self.layers[-1]
        value = aim @ bias
        direction = aim @ weight
        pulls: list[Tensor] = []
        for depth in reversed(range(len(self.sizes))):
            weight, bias = self.layers[depth]
            pulls.insert(0, direction)
            up = direction.clamp(min=0)
            down = direction.clamp(max=0)
            direction = pushes[depth].addcmul(up, self.chords[depth]).addcmul_(down, belows[depth])
            value = value + (up * self.lifts[depth]).sum(1) + direction @ bias
            direction = direction @ weight
        rise = self.region.max_rise(direction[:, None])[:, 0]
        return value + (direction * self.region.x).sum(1) + rise, direction, pulls

    def _forward(self, values: Tensor, belows: Sequence[Tensor], pulls: Sequence[Tensor]) -> Tensor:
        """Return the inputs of all units, where each follows the line that its pull has chosen."""
        inputs = []
        for depth, (weight, bias) in enumerate(self.layers[:-1]):
            z = torch.addmm(bias, values, weight.T)
            above = self.lifts[depth].addcmul(z, self.chords[depth])
            values = torch.lerp(z * belows[depth], above, pulls[depth].sign().clamp_(min=0))
            inputs.append(z)
        return torch.cat(inputs, 1)


def _tight_limits(
    layers: Sequence[Layer], region: TensorRegion, stop: float
) -> tuple[Tensor, Tensor]:
    """Return the limits (n, units) of all hidden units. Those of the unsure ones are tuned."""
    limits = unit_limits(layers, region)
    low, high = limits[0]
    for depth, (least, most) in enumerate(limits[1:], 2):
        eye = torch.eye(least.shape[1]).to(low)
        unsure = ((least < 0) & (most > 0)).nonzero()
        for pairs in unsure.split(max(1, CELLS_AT_ONCE // low.shape[1])):
            if not len(pairs) or time.monotonic() >= stop:
                break
            row, unit = pairs.T
            cases = Cases.unsplit(row, unit, low, high)
            relaxation = Relaxation(layers[:depth], region, low, high, cases)
            fall = relaxation.tuned(-eye[unit], LIMIT_STEPS).value
            rise = relaxation.tuned(eye[unit], LIMIT_STEPS).value
            least[row, unit] = least[row, unit].maximum(-fall)
            most[row, unit] = most[row, unit].minimum(rise)
        low = torch.cat([low, least], 1)
        high = torch.cat([high, most], 1)
    return low, high


def _search(network: Network, region: TensorRegion, stop: float) -> Verdicts:
    layers = network.layers_as(region.x)
    needed = MARGIN + rounding_lead(network, region)
    low, high = _tight_limits(layers, region, stop)
    eye = torch.eye(network.n_classes).to(low)
    size = max(1, CELLS_AT_ONCE // low.shape[1])
    row, target = (~(margin_bounds(network, region) < -needed)).nonzero().T
    pool = Cases.unsplit(row, target, low, high)
    examples = region.x.clone()
    broken = torch.zeros_like(region.active)
    given_up = torch.zeros_like(region.active)
    while len(pool.row) and time.monotonic() < stop:
        # The rows with the fewest open cases go first. To save memory, the hardest is dropped.
        counts = pool.row.bincount()
        if pool.side.numel() > MOST_CELLS or counts.max() > MOST_CASES:
            given_up[counts.argmax()] = True
        order = (counts[pool.row] * len(counts) + pool.row).argsort()
        cases = pool.only(order[:size])
        waiting = order[size:]
        row = cases.row
        aim = eye[cases.target] - eye[region.labels[row]]
        bound = Relaxation(layers, region, low, high, cases).tuned(aim, CASE_STEPS)

        fooled = network(bound.point).argmax(1) != region.labels[row]
        broken[row[fooled]] = True
        examples[row[fooled]] = bound.point[fooled]
        gap, unit = bound.gaps.max(1)
        is_open = ~(bound.value < -needed[row, cases.target])
        given_up[row[fooled | (is_open & ~(gap > 0))]] = True
        is_open &= ~given_up[row]

        parents = bound.cases.only(is_open)
        unit = unit[is_open, None]
        halves = [parents._replace(side=parents.side.scatter(1, unit, side)) for side in (-1, 1)]
        rest = pool.only(waiting[~given_up[pool.row[waiting]]])
        pool = Cases(*map(torch.cat, zip(rest, *halves, strict=True)))
    given_up[pool.row] = True
    return Verdicts(~given_up, broken, examples)


def _verify(network: Network, region: TensorRegion, deadline: float) -> Verdicts:
    widest = max(size for weight, _ in network.layers for size in weight.shape)
    size = min(ROWS_AT_ONCE, max(1, MOST_CELLS // 4 // widest**2))
    safe = torch.zeros_like(region.active)
    broken = torch.zeros_like(region.active)
    examples = region.x.clone()
    for start in range(0, len(safe), size):
        now = time.monotonic()
        if now >= deadline:
            break
        rows = slice(start, start + size)
        share = SHARE * min(1, size / (len(safe) - start))
        verdicts = _search(network, region[rows], now + share * (deadline - now))
        safe[rows] = verdicts.safe
        broken[rows] = verdicts.broken
        examples[rows] = verdicts.examples
    return Verdicts(safe, broken, examples)


def _has_smooth_units(classifier: object, _: object) -> bool:
    return isinstance(classifier, Network) and not (classifier.linear or classifier.steps)


SPLITTING = Verifier(_has_smooth_units, _verify, costly=True)
