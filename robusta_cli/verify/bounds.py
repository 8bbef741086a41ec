"""Proofs for networks of any depth, by intervals and by linear bounds (CROWN; Zhang et al., 2018).

Both are exact for a network of one layer.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from robusta_cli.attacks.region import TensorRegion, along
from robusta_cli.attacks.thermometer import ThermometerRegion
from robusta_cli.attacks.victim import without_label
from robusta_cli.classifiers.network import Layer, Network
from robusta_cli.classifiers.worst_case import first_limits, interval_margins
from robusta_cli.verify.base import MARGIN, Verdicts, Verifier

CELLS_AT_ONCE = 2**20
TUNING_STEPS = 8
Limits = tuple[Tensor, Tensor]
Inputs = TensorRegion | ThermometerRegion


def inputs_of(network: Network, region: TensorRegion) -> Inputs:
    return ThermometerRegion(network.steps, region) if network.steps else region


def _linear_bound(
    directions: Tensor,
    layers: Sequence[Layer],
    limits: Sequence[Limits],
    inputs: Inputs,
    slopes: Sequence[Tensor],
) -> Tensor:
    """Bound `directions` (n, d, outputs) times the output of `layers` from above, by putting each
    ReLU between its chord and a line through zero, for which any slope from 0 to 1 is sound."""
    bound = 0 * directions[..., 0]
    for depth in reversed(range(len(layers))):
        weight, bias = layers[depth]
        bound = bound + directions @ bias
        directions = directions @ weight
        if depth:
            low, high = torch.stack(limits[depth - 1])[:, :, None]
            unsure = (low < 0) & (high > 0)
            on = (low >= 0).to(low.dtype)
            chord = torch.where(unsure, high / (high - low), on)
            bound = bound + along(directions.clamp(min=0), (chord * (-low).clamp(min=0))[:, 0])
            below = torch.where(unsure, slopes[depth - 1], on)
            directions = directions * torch.where(directions > 0, chord, below)
    return bound + along(directions, inputs.x) + inputs.max_rise(directions)


def _nearer_slopes(limits: Sequence[Limits]) -> list[Tensor]:
    return [(high > -low).to(low.dtype)[:, None] for low, high in limits]


def chord_slopes(low: Tensor, high: Tensor) -> Tensor:
    """Return the slope of the line that meets a ReLU at both limits."""
    return (high / (high - low)).nan_to_num().clamp(0, 1)


def unit_limits(layers: Sequence[Layer], inputs: Inputs) -> list[Limits]:
    """Return the least and the greatest input of each hidden layer's units."""
    if not layers[1:]:
        return []
    if isinstance(inputs, ThermometerRegion) and inputs.prices is not None:
        weight, bias = layers[0]
        now = torch.addmm(bias, inputs.x, weight.T)
        limits = [(now - inputs.max_rise(-weight[None]), now + inputs.max_rise(weight[None]))]
    else:
        seen = inputs.bits if isinstance(inputs, ThermometerRegion) else inputs
        limits = [first_limits(layers[0], seen)]
    for depth, (_, bias) in enumerate(layers[1:-1], 2):
        eye = torch.eye(len(bias)).to(bias)
        both = torch.cat([-eye, eye]).expand(len(inputs.x), -1, -1)
        bound = _linear_bound(both, layers[:depth], limits, inputs, _nearer_slopes(limits))
        fall, high = bound.chunk(2, 1)
        limits.append((-fall, high))
    return limits


def margin_bounds(network: Network, region: TensorRegion, tuning: int = 0) -> Tensor:
    """Bound from above how far each wrong class (n, classes) can lead, anywhere in the region.

    With `tuning`, the lower slopes take so many steps down the bound (Xu et al., 2021).
    """
    inputs = inputs_of(network, region)
    layers = network.layers_as(region.x)
    limits = unit_limits(layers, inputs)
    eye = torch.eye(network.n_classes).to(region.x)
    bound_with = partial(_linear_bound, eye - eye[region.labels, None], layers, limits, inputs)
    bound = bound_with(_nearer_slopes(limits))
    if not limits:
        return without_label(bound, region.labels)
    bound = torch.minimum(bound, interval_margins(layers, *limits[0], region.labels))
    slopes = [chord_slopes(low, high)[:, None].repeat(1, len(eye), 1) for low, high in limits]
    for step in range(tuning):
        with torch.enable_grad():
            tried = bound_with([slope.requires_grad_() for slope in slopes])
            gradients = torch.autograd.grad(tried.sum(), slopes)
        bound = torch.minimum(bound, tried.detach())
        slopes = [
            (slope.detach() - 0.5 * 0.6**step * gradient.sign()).clamp(0, 1)
            for slope, gradient in zip(slopes, gradients, strict=True)
        ]
    return without_label(torch.minimum(bound, bound_with(slopes)), region.labels)


def _interval_bounds(network: Network, region: TensorRegion) -> Tensor:
    layers = network.layers_as(region.x)
    bits = region.through(network.steps, network.steps.column) if network.steps else region
    margins = interval_margins(layers, *first_limits(layers[0], bits), region.labels)
    return without_label(margins, region.labels)


def rounding_lead(network: Network, region: TensorRegion) -> Tensor:
    """Return what another library's rounding can add to each class's lead (n, classes), anywhere
    in the region."""
    error = region.x.new_zeros(len(region.x), network.n_classes)
    if network.error:
        low, high = region.hull()
        error += error.new_tensor(network.error(low.numpy(), high.numpy()))
    return error + error.gather(1, region.labels[:, None])


def _prove(
    bounds: Callable[[Network, TensorRegion], Tensor],
    network: Network,
    region: TensorRegion,
    deadline: float,
) -> Verdicts:
    sizes = [size for weight, _ in network.layers for size in weight.shape]
    wide = region.threat.swaps or len(network.layers) > 2
    cells = sizes[0] * max(sizes) if wide else sizes[-2] * max(sizes)
    size = max(1, CELLS_AT_ONCE // cells)
    safe = torch.zeros_like(region.active)
    for start in range(0, len(safe), size):
        if time.monotonic() < deadline:
            rows = slice(start, start + size)
            leads = bounds(network, region[rows]) + rounding_lead(network, region[rows])
            safe[rows] = leads.amax(1) < -MARGIN
    return Verdicts.proved(region, safe)


def _has_units(classifier: object, _: object) -> bool:
    return isinstance(classifier, Network) and not classifier.linear


INTERVALS = Verifier(_has_units, partial(_prove, _interval_bounds))
LINEAR = Verifier(lambda c, _: isinstance(c, Network), partial(_prove, margin_bounds))
TUNED = Verifier(
    _has_units, partial(_prove, partial(margin_bounds, tuning=TUNING_STEPS)), costly=True
)
