"""`model=certified` and `model=additive`, and the bounds that both train and prove them.

Those are intervals (Gowal et al., 2018) through hidden layers, and the exact worst case for a
network without any.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks.region import TensorRegion
from robusta_cli.attacks.thermometer import Thermometer, ThermometerRegion
from robusta_cli.classifiers.base import Task
from robusta_cli.classifiers.network import Layer, Network, standardizer
from robusta_cli.classifiers.training import (
    by_autograd,
    cross_entropy,
    frozen,
    random_layers,
    train_defence,
    unstandardized,
)
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.tables.splits import sample_rows

MOST_ROWS = 10000
CANDIDATES = 48  # spread over the rows, and as many over the different values
LEAST_GAP = 1e-5  # values closer than this differ by rounding only
RAMP = 0.3  # the share of the steps over which the intervals grow to their full width
CERTIFIED_LEAST_GAIN = 0.03  # of a threshold
CERTIFIED_DECAY = 0.3  # of the usual, since the bound itself keeps the weights small
ADDITIVE_LEAST_GAIN = 0.005
ADDITIVE_DECAY = 0.05
ADDITIVE_PACE = 4  # its loss is convex, so it takes this many times the rate, and fewer steps
ADDITIVE_LEAST_STEPS = 150


def choose_steps(task: Task, most: int, least_gain: float) -> Thermometer:
    """Give each column the thresholds that keep the most pairs of rows apart.

    Two rows of different classes are apart if some threshold lies between them whatever the
    attacker does to either. A threshold is added while it raises that number by `least_gain`.
    """
    rows = sample_rows(len(task.x), MOST_ROWS)
    region = task.threat.around(task.x[rows], task.labels[rows])
    labels = region.labels.cpu().numpy()
    weights = task.weights[rows].cpu().numpy()
    low = region.low.cpu().numpy().T.copy()
    high = region.high.cpu().numpy().T.copy()
    is_binary = ((task.x == 0) | (task.x == 1)).all(0)
    by_column = []
    for column, is_flag in enumerate((is_binary & ~task.threat.movable).tolist()):
        if is_flag:
            by_column.append(np.array([0.5]))
        else:
            limits = low[column], high[column]
            by_column.append(_thresholds(*limits, labels, weights, most, least_gain))
    columns = np.repeat(np.arange(len(by_column)), list(map(len, by_column)))
    return Thermometer(
        task.labels.new_tensor(columns),
        task.x.new_tensor(np.concatenate(by_column), dtype=torch.float32),
    )


def _candidates(values: np.ndarray) -> np.ndarray:
    """Return middles of the gaps between values, so that rounding never decides a bit."""
    values = np.sort(values).astype(np.float64)
    gaps = np.flatnonzero(np.diff(values) > LEAST_GAP)
    if not len(gaps):
        return values[-1:] + 1
    shares = (np.arange(CANDIDATES) + 0.5) / CANDIDATES
    by_rows = gaps.searchsorted(shares * len(values)).clip(max=len(gaps) - 1)
    chosen = gaps[np.union1d(by_rows, (shares * len(gaps)).astype(int))]
    return (values[chosen] + values[chosen + 1]) / 2


def _thresholds(
    low: np.ndarray,
    high: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    most: int,
    least_gain: float,
) -> np.ndarray:
    candidates = _candidates(np.concatenate([low, high]))
    count = len(candidates)
    classes = labels.max() + 1

    def under(limit: np.ndarray) -> np.ndarray:
        """The weight (candidates + 1, classes) at or under each candidate, and then in all."""
        places = candidates.searchsorted(limit) * classes + labels
        return np.bincount(places, weights, (count + 1) * classes).reshape(-1, classes).cumsum(0)

    above = under(low)[-1] - under(low)
    # apart[i, j]: the pairs with one row surely under candidate i, and the other surely over j.
    apart = np.zeros((count + 2, count + 2))
    apart[1:, 1:] = under(high) @ (above.sum(1, keepdims=True) - above).T
    places = np.arange(1, count + 1)
    chosen = np.array([0, count + 1])  # the two ends stand for no threshold
    total = 0.0
    while len(chosen) - 2 < most:
        slot = chosen.searchsorted(places)
        before = chosen[slot - 1]
        after = chosen[slot]
        gains = apart[places, places] - apart[before, places]
        gains -= apart[places, after] - apart[before, after]
        if len(chosen) > 2 and gains.max() <= least_gain * total + 1e-9:
            break
        chosen = np.union1d(chosen, places[gains.argmax()])
        total += gains.max()
    return candidates[chosen[1:-1] - 1]


def fit_certified(task: Task, settings: ModelSettings) -> Network:
    """Return a hidden layer behind thresholds, trained on the bound that proves it."""
    steps = None
    if settings.thresholds:
        steps = choose_steps(task, settings.thresholds, CERTIFIED_LEAST_GAIN)
    training = BoundTraining(task, steps, [task.protocol.hidden], settings.clean_weight)
    return training.fit(settings.updated(weight_decay=settings.weight_decay * CERTIFIED_DECAY))


def fit_additive(task: Task, settings: ModelSettings) -> Network:
    """Return one step function per column, trained on its exact worst case."""
    steps = choose_steps(task, max(1, settings.thresholds), ADDITIVE_LEAST_GAIN)
    schedule = settings.updated(
        steps=max(settings.steps // ADDITIVE_PACE, min(settings.steps, ADDITIVE_LEAST_STEPS)),
        rate=settings.rate * ADDITIVE_PACE,
        weight_decay=settings.weight_decay * ADDITIVE_DECAY,
    )
    return BoundTraining(task, steps, [], settings.clean_weight).fit(schedule)


def first_limits(layer: Layer, region: TensorRegion) -> tuple[Tensor, Tensor]:
    """Return the least and the greatest outputs of the first layer."""
    weight, bias = layer
    middle = torch.addmm(bias, (region.low + region.high) / 2, weight.T)
    half = (region.high - region.low) / 2 @ weight.abs().T
    low = middle - half
    high = middle + half
    for kind in region.threat.swaps:
        rises = kind.max_rise(region.x[:, None], torch.cat([-weight, weight])[None])
        fall, rise = (rises * region.active[:, None]).chunk(2, 1)
        low = low - fall
        high = high + rise
    return low, high


def interval_margins(layers: Sequence[Layer], low: Tensor, high: Tensor, labels: Tensor) -> Tensor:
    """Bound each class's margin over the label, given the limits of the first layer's outputs."""
    low = low.relu()
    high = high.relu()
    for weight, bias in layers[1:-1]:
        middle = (low + high) / 2 @ weight.T + bias
        half = (high - low) / 2 @ weight.abs().T
        low = (middle - half).relu()
        high = (middle + half).relu()
    weight, bias = layers[-1]
    middle = torch.addmm(bias, (low + high) / 2, weight.T)
    spans = (weight - weight[:, None]).abs()  # (label, class, unit)
    spread = ((high - low) / 2 @ spans.flatten(0, 1).T).unflatten(1, spans.shape[:2])
    rows = torch.arange(len(labels), device=labels.device)
    return middle - middle[rows, labels, None] + spread[rows, labels]


class BoundTraining:
    """A network in training, and its loss. `clean_weight` of that is on the rows as they are."""

    def __init__(
        self, task: Task, steps: Thermometer | None, hidden: Sequence[int], clean_weight: float
    ) -> None:
        self.task = task
        self.steps = steps
        self.clean_weight = clean_weight
        self.box = task.threat.around(task.x, task.labels)
        self.inputs: TensorRegion | ThermometerRegion = self.box
        if steps:
            self.inputs = ThermometerRegion(steps, self.box)
            self.box = self.inputs.bits
        self.center, self.spread = standardizer(self.box.x)
        self.scale = torch.ones_like(self.spread) if steps else self.spread
        self.layers = random_layers(task, len(self.center), *hidden)
        if not hidden:
            self.layers[0][0].zero_()

    def fit(self, schedule: ModelSettings) -> Network:
        train_defence(self.task, self.layers, by_autograd(self.layers, self.loss), schedule)
        return Network(frozen(self.layers, self.center, self.scale), self.steps)

    def loss(self, rows: Tensor, done: float) -> Tensor:
        layers = unstandardized(self.layers, self.center, self.scale)
        if len(layers) > 1:
            worst, clean = self._bounded_scores(layers, rows, done)
        else:
            worst, clean = self._exact_scores(*layers[0], rows)
        worst_loss = cross_entropy(self.task, worst, rows)
        clean_loss = cross_entropy(self.task, clean, rows)
        return torch.lerp(worst_loss, clean_loss, self.clean_weight)

    def _bounded_scores(
        self, layers: Sequence[Layer], rows: Tensor, done: float
    ) -> tuple[Tensor, Tensor]:
        """Return the scores of the rows at their worst, by intervals, and as they are."""
        part = self.box[rows]
        weight, bias = layers[0]
        clean = torch.addmm(bias, part.x, weight.T)
        low, high = first_limits(layers[0], part)
        if done < RAMP:
            low = torch.lerp(clean, low, done / RAMP)
            high = torch.lerp(clean, high, done / RAMP)
        scores = Network(tuple(layers[1:]))(clean.relu())
        return interval_margins(layers, low, high, part.labels), scores

    def _exact_scores(self, weight: Tensor, bias: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return one layer's scores of the rows at their worst, and as they are."""
        part = self.inputs[rows]
        classes = self.task.n_classes
        scores = torch.addmm(bias, part.x, weight.T)
        targets = (part.labels[:, None] + torch.arange(1, classes, device=rows.device)) % classes
        # As a product, the choice of rows has a far quicker gradient than as an index.
        eye = torch.eye(classes, device=rows.device)
        rises = part.max_rise((eye[targets] - eye[part.labels, None]) @ weight)
        return scores.scatter_add(1, targets, rises), scores
