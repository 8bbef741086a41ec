"""Another library's model as one of our classifiers of cells, at its operating point."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from scipy.special import logit
from torch import Tensor

from robusta_cli.classifiers.forest import ForestClassifier
from robusta_cli.classifiers.network import Network
from robusta_cli.readers.insides import (
    Insides,
    Layers,
    OnScores,
    Trees,
    Unreadable,
    trying_to_read,
)
from robusta_cli.readers.library import Model, greatest, of_logits
from robusta_cli.readers.operating_point import OperatingPoint, cut_of
from robusta_cli.readers.real import RealModel
from robusta_cli.readers.translation import ColumnProbe, forest_of, layers_of
from robusta_cli.trees.forest import Forest

WIDEST_MARGIN = 1e9
SINGLE = 2.0**-24  # float32's rounding


@dataclass(frozen=True)
class Opaque:
    """A model of which only the scores are known."""

    scores: Callable[[np.ndarray], np.ndarray]
    differentiable = False

    def __call__(self, x: Tensor) -> Tensor:
        return torch.from_numpy(self.scores(x.numpy()))


def _near(sums: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Return which rows might have another class first, if each sum is off by its `error`."""
    return ((sums + error) >= (sums - error).max(1, keepdims=True)).sum(1) > 1


def _settled(sums: Tensor, error: np.ndarray, x: Tensor, real: RealModel) -> Tensor:
    """The model itself decides what is too near to call. That class is then put clearly first."""
    if not x.requires_grad and len(near := np.flatnonzero(_near(sums.numpy(), error))):
        lead = 1e-5 + 3 * torch.from_numpy(error).amax(-1).expand(len(x))[near]
        sums[near, real.decide(x[near].numpy())] = sums[near].amax(1) + lead
    return sums


@dataclass(frozen=True, kw_only=True)
class ForeignForest(ForestClassifier):
    real: RealModel
    slack: np.ndarray  # for each class, beyond the rounding of its sum

    @cached_property
    def tolerance(self) -> np.ndarray:  # type: ignore[override]
        return self.forest.tolerance(self.dtype, self.margin) + self.slack

    def read(self, x: Tensor) -> tuple[Tensor, np.ndarray]:
        return super().__call__(x), self.tolerance

    def __call__(self, x: Tensor) -> Tensor:
        return _settled(*self.read(x), x, self.real)


@dataclass(frozen=True, kw_only=True)
class ForeignNetwork(Network):
    real: RealModel
    slack: np.ndarray

    def error(self, low: Tensor, high: Tensor) -> Tensor:
        return super().error(low, high) + torch.from_numpy(self.slack)

    def read(self, x: Tensor) -> tuple[Tensor, np.ndarray]:
        return super().__call__(x), self.error(x.detach(), x.detach()).numpy()

    def __call__(self, x: Tensor) -> Tensor:
        return super().__call__(x) if x.requires_grad else _settled(*self.read(x), x, self.real)


@dataclass(frozen=True, eq=False)
class Reading:
    classifier: ForeignForest | ForeignNetwork
    link: OnScores  # from the classifier's sums to the library's scores
    fills: np.ndarray  # the number that each feature's blank is read as, or NaN
    unnamed: set[int]  # the categories that have a level which we cannot write

    def differs(self, cells: np.ndarray, scores: np.ndarray, decided: np.ndarray) -> np.ndarray:
        """Return on which rows the library's answers are not ours, rounding apart."""
        found, error = self.classifier.read(torch.from_numpy(cells))
        sums, rounding = found.numpy(), error - self.classifier.slack
        room = 4 * rounding.sum(-1, keepdims=True) + 1e-6 * (1 + abs(scores))
        alike = (abs(self.link(sums) - scores) <= room).all(1)
        return ~(alike & ((sums.argmax(1) == decided) | _near(sums, error)))


@trying_to_read()
def reading_of(
    real: RealModel,
    point: OperatingPoint,
    values: np.ndarray,
    scores: np.ndarray,
    decided: np.ndarray,
    blankable: np.ndarray,
) -> Reading:
    """Read a model that gave those answers for the rows `values`, or raise `Unreadable`."""
    reading = _read(real, point, values, scores, blankable)
    cells, owner = real.columns.cells(values), real.columns.encoder.feature_of_column
    cells = np.where(np.isnan(cells), reading.fills[owner], cells)
    if (differs := reading.differs(cells, scores, decided)).any():
        raise Unreadable(
            f"We read this model differently from its own library, on {differs.sum():,} of "
            f"{len(differs):,} rows."
        )
    return reading


def _read(
    real: RealModel,
    point: OperatingPoint,
    values: np.ndarray,
    scores: np.ndarray,
    blankable: np.ndarray,
) -> Reading:
    model, columns = real.model, real.columns
    insides = real.on_values(model.insides, values[:1])
    probe = ColumnProbe(columns, values[0], blankable, partial(real.on_values, insides.inputs))
    if isinstance(insides, Trees):
        forest, unnamed = forest_of(insides, probe)
        dtype, slack = np.float32 if insides.single else np.float64, np.zeros(real.classes)
        if not insides.knows_base:  # and that row's sum was rounded too
            forest = replace(forest, base=scores[0] - forest.scores(columns.cells(values[:1]))[0])
            slack += forest.tolerance(dtype, 0)
        shift, more = _placed(model, insides, point, real.classes, *_margins(forest))
        forest = replace(forest, base=forest.base + shift)
        classifier = ForeignForest(forest, dtype=dtype, real=real, slack=slack + more)
        fills = np.full(len(columns.features), np.nan)
        return Reading(classifier, lambda sums: insides.link(sums - shift), fills, unnamed)
    assert isinstance(insides, Layers)
    single = insides.single or any(
        each.itemsize < 8 for each in columns.floats[: real.handover.used]
    )
    insides, found = replace(insides, single=single), layers_of(insides, probe)
    shift, slack = _placed(model, insides, point, real.classes, WIDEST_MARGIN, False)
    *hidden, (weight, bias) = found.layers
    network = ForeignNetwork(
        tuple((torch.tensor(w), torch.tensor(b)) for w, b in (*hidden, (weight, bias + shift))),
        rounding=SINGLE * single,
        offset=torch.from_numpy(found.offsets),
        real=real,
        slack=slack,
    )
    return Reading(network, lambda sums: insides.link(sums - shift), found.fills, set())


def _margins(forest: Forest) -> tuple[float, bool]:
    """Return a bound on the margins of two classes, and whether they are all whole numbers."""
    leaves, base = np.diff(forest.value[:, :2])[:, 0], float(np.diff(forest.base[:2])[0])
    most = np.maximum.reduceat(abs(leaves), forest.roots).sum() + abs(base)
    return float(most), not ((leaves % 1).any() or base % 1)


def _placed(
    model: Model, insides: Insides, point: OperatingPoint, classes: int, most: float, whole: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return what to add to each class's sum so that the greatest decides, and its slack."""
    shift, slack = np.zeros((2, classes))
    if (point.imposed or model.threshold is not None) and not insides.by_margin:
        raise Unreadable(
            "Its classes' probabilities are independent, so a threshold is not proved."
        )
    if point.imposed and model.calibration is None:
        raise Unreadable(
            f"We do not know how {model.kind} makes probabilities of its scores. Without "
            "threshold= or fpr=, it could be proved."
        )
    if classes == 2:

        def cut(model: Model) -> float:
            return cut_of(lambda sums: model.rule(insides.link(sums)), most, whole)

        cuts = [cut(model)]
        if model.rule is not greatest:  # a probability near 0 or 1 is coarse
            slack[1] = (SINGLE if insides.single else 2.0**-53) * 16 * np.cosh(min(abs(*cuts), 20))
            if insides.single and model.calibration and point.threshold:
                # A calibration that is flat at the threshold falls either side by its rounding.
                for nudge in (-8 * SINGLE, 8 * SINGLE):
                    nudged = replace(point, threshold=point.threshold + nudge).imposed_on(model)
                    cuts.append(cut(nudged))
        shift[1], slack[1] = -(min(cuts) + max(cuts)) / 2, slack[1] + np.ptp(cuts) / 2
    elif point.imposed:
        assert model.calibration and point.threshold
        sums = np.random.default_rng(0).normal(size=(8, classes))
        if point.threshold == 1 or not np.allclose(
            model.calibration(insides.link(sums)), of_logits(sums)
        ):
            raise Unreadable(
                "With many classes, a threshold is proved only where the probabilities are a "
                "softmax of the scores. With two classes, or without a threshold, it could be."
            )
        # The other classes together weigh from once to (classes - 1) times the best of them.
        slack[point.positive] = half = np.log(classes - 1) / 2
        shift[point.positive] = -logit(point.threshold) - half
        slack[point.positive] += 16 * SINGLE / point.threshold / (1 - point.threshold)
    return shift, slack
