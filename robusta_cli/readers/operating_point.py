"""The threshold at which a model is audited, and where that lies among its scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator
from scipy.special import logit

from robusta_cli.errors import RobustaError
from robusta_cli.readers.library import (
    Insides,
    LibraryModel,
    OnRows,
    OnScores,
    Unreadable,
    greatest,
    of_logits,
)
from robusta_cli.readers.matching import class_number
from robusta_cli.settings.base import Amount, Settings
from robusta_cli.tables.read.names import listing
from robusta_cli.trees.forest import Forest

WIDEST_MARGIN = 1e9
SINGLE = 2.0**-24  # float32's roundoff
DOUBLE = 2.0**-53
TIED = 1e-12  # scores this near, relatively, differ by rounding alone
CLEARANCE = 1e-6  # of a threshold that lies above all scores
_ORIGINS = {
    "default": "the usual one. Give threshold= if yours differs",
    "model": "the model's own",
    "asked": "as asked",
}


@dataclass(frozen=True)
class OperatingPoint:
    """A row is `positive` if that class's probability is at least `threshold`, and otherwise of
    the likeliest of the other classes. Without a threshold, the model decides as it always does."""

    positive: int | None = None  # of two classes always one, though perhaps not `named`
    threshold: float | None = None
    source: Literal["default", "model", "asked", "fpr"] = "default"
    fpr: float | None = None
    named: bool = False  # whether the user, the model or the threat says which class is positive

    @property
    def imposed(self) -> bool:
        return self.source in ("asked", "fpr")

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        others = probabilities.copy()
        others[:, self.positive] = -1
        flagged = probabilities[:, self.positive] >= self.threshold
        return np.where(flagged, self.positive or 0, others.argmax(1))

    def imposed_on(self, model: LibraryModel) -> LibraryModel:
        probabilities = model.probabilities
        assert probabilities
        return replace(model, predict=lambda rows: self.decide(probabilities(rows)))

    def in_words(self, labels: Sequence[str]) -> str:
        if self.positive is None or self.threshold is None:
            if self.source == "model":
                return "The model's own predict decides."
            return "The best score decides."
        if self.fpr is None:
            origin = _ORIGINS[self.source]
        else:
            origin = (
                f"set on the audited rows, so that at most {100 * self.fpr:g}% of new rows of "
                "the other classes are expected to be false alarms"
            )
        return (
            f"A row is “{labels[self.positive]}” from a probability of {self.threshold:.6g}. "
            f"That threshold is {origin}."
        )


def own_point(
    model: LibraryModel, scores: np.ndarray, decided: np.ndarray, ask: Callable[[OnRows], Any]
) -> tuple[LibraryModel, OperatingPoint]:
    """Return the model, less any probabilities that are none, and where it stands by itself.

    `ask` puts a question about the rows that have those `scores`.
    """
    ranked = scores
    if model.probabilities:
        ranked = model.calibration(scores) if model.calibration else ask(model.probabilities)
    if not (model.probabilities and ranked.shape == scores.shape and _are_probabilities(ranked)):
        model = replace(model, probabilities=None, calibration=None)
        ranked = scores
    if model.positive is not None:
        return model, OperatingPoint(model.positive, model.threshold, "model", named=True)
    positive = 1 if scores.shape[1] == 2 else None
    if not (ranked[np.arange(len(ranked)), decided] >= ranked.max(1) - 1e-6).all():
        return model, OperatingPoint(positive, source="model")
    return model, OperatingPoint(positive, 0.5 if positive and model.probabilities else None)


def _are_probabilities(outputs: np.ndarray) -> bool:
    return bool((abs(outputs - 0.5) < 0.5001).all())


class AskedPoint(Settings):
    positive: Any = None
    threshold: Amount | None = None
    fpr: Amount | None = None

    @model_validator(mode="after")
    def _check_point(self) -> Self:
        if self.threshold is not None and self.fpr is not None:
            raise RobustaError("Give threshold= or fpr=, not both: each sets the other.")
        if self.threshold is not None and not 0 < self.threshold <= 1:
            raise RobustaError(f"threshold={self.threshold:g}: should be above 0, and at most 1.")
        if self.fpr is not None and not 0 < self.fpr < 1:
            raise RobustaError(f"fpr={self.fpr:g}: should be above 0, and under 1.")
        return self

    def point(
        self,
        own: OperatingPoint,
        labels: Sequence[str],
        attackers: Sequence[str],
        y: np.ndarray,
        probabilities: Callable[[], np.ndarray] | None,
    ) -> OperatingPoint:
        """Return the point to audit at, for a model that stands at `own` by itself.

        `probabilities` gives those of the rows whose classes are `y`.
        """
        positive = self._positive(own, labels, attackers)
        if self.threshold is None and self.fpr is None:
            if positive is None:
                return own
            if own.threshold is not None and positive != own.positive:
                own = replace(own, threshold=1 - own.threshold)
            return replace(own, positive=positive, named=True)
        if positive is None and len(labels) == 2:
            positive = class_number(1, labels)
        if positive is None:
            raise RobustaError(
                f"Say which class the threshold is for: positive= one of {listing(labels)}."
            )
        if probabilities is None:
            raise RobustaError(
                "threshold= and fpr= need probabilities, and this model gives none. Wrap it in "
                "scikit-learn's CalibratedClassifierCV or FixedThresholdClassifier."
            )
        if self.fpr is None:
            return OperatingPoint(positive, self.threshold, "asked", named=True)
        scores = probabilities()[:, positive]
        threshold = threshold_for_fpr(scores[y != positive], self.fpr, others=np.append(scores, 1))
        if threshold > 1:
            raise RobustaError(
                f"fpr={self.fpr:g}: more false alarms than that have a probability of 1."
            )
        return OperatingPoint(positive, threshold, "fpr", self.fpr, named=True)

    def _positive(
        self, own: OperatingPoint, labels: Sequence[str], attackers: Sequence[str]
    ) -> int | None:
        """Return the class that the user names, or else the model, or else a lone attacker."""
        if self.positive is not None:
            positive = class_number(self.positive, labels)
            if positive is None:
                raise RobustaError(f"positive={self.positive}: the classes are {listing(labels)}.")
            return positive
        if own.named:
            return own.positive
        return class_number(attackers[0], labels) if len(attackers) == 1 else None


def threshold_for_fpr(
    negatives: np.ndarray, fpr: float, weights: np.ndarray | None = None, others: Any = ()
) -> float:
    """Return a threshold that a new negative row's score passes with a chance of at most `fpr`.

    The new row is counted among the false alarms, as in conformal prediction. The threshold lies
    halfway to the next score of the `negatives` or the `others`, so that rounding moves no row.
    """
    weights = np.ones(len(negatives)) if weights is None else weights
    new_row = np.average(weights, weights=weights) if len(weights) else 1
    allowed = fpr * (weights.sum() + new_row) * (1 + TIED) - new_row
    if allowed < 0:
        raise RobustaError(
            f"fpr={fpr:g} needs at least {np.ceil(1 / fpr) - 1:,.0f} rows that are not positive to "
            f"set a threshold on, and there are {weights.sum() / new_row:,.0f}. Raise fpr=, or "
            "give more rows."
        )
    falling = np.argsort(negatives)[::-1]
    spared = float(negatives[falling[np.argmax(weights[falling].cumsum() > allowed)]])
    scores = np.append(negatives.astype(float), others)
    higher = scores[scores > spared + TIED * abs(spared)]
    if not len(higher):
        return spared + CLEARANCE
    return float(spared + higher.min()) / 2


def shift_to(
    point: OperatingPoint,
    model: LibraryModel,
    insides: Insides,
    classes: int,
    forest: Forest | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return what to add to each class's sum so that the greatest decides, and how far off that
    may be. Raise `Unreadable` if no such shift is known."""
    if (point.imposed or model.threshold is not None) and not insides.by_margin:
        raise Unreadable(
            "Its classes' probabilities are independent, so a threshold is not proved."
        )
    if point.imposed and model.calibration is None:
        raise Unreadable(
            f"We do not know how {model.kind} makes probabilities of its scores. Without "
            "threshold= or fpr=, it could be proved."
        )
    shift, slack = np.zeros((2, classes))
    if classes == 2:
        shift[1], slack[1] = _shift_of_margin(point, model, insides, forest)
    elif point.imposed:
        assert model.calibration and point.threshold
        sums = np.random.default_rng(0).normal(size=(8, classes))
        is_softmax = np.allclose(model.calibration(insides.link(sums)), of_logits(sums))
        if point.threshold == 1 or not is_softmax:
            raise Unreadable(
                "With many classes, a threshold is proved only where the probabilities are a "
                "softmax of the scores. With two classes, or without a threshold, it could be."
            )
        # The other classes together weigh from once to (classes - 1) times the best of them.
        half = np.log(classes - 1) / 2
        shift[point.positive] = -logit(point.threshold) - half
        slack[point.positive] = half + 16 * SINGLE / point.threshold / (1 - point.threshold)
    return shift, slack


def _shift_of_margin(
    point: OperatingPoint, model: LibraryModel, insides: Insides, forest: Forest | None
) -> tuple[float, float]:
    """Return `shift_to` for the second of two classes."""
    widest = WIDEST_MARGIN
    whole = False
    if forest:
        leaves = np.diff(forest.value)
        base = np.diff(forest.base).item()
        widest = np.maximum.reduceat(abs(leaves), forest.roots).sum() + abs(base)
        whole = not ((leaves % 1).any() or base % 1)

    def cut_of(rule: OnScores) -> float:
        return deciding_margin(lambda sums: rule(insides.link(sums)), widest, whole)

    def cut_at(threshold: float) -> float:
        moved = replace(point, threshold=threshold)
        return cut_of(lambda scores: moved.decide(model.calibration(scores)))  # type: ignore[misc]

    cuts = [cut_at(point.threshold or 0) if point.imposed else cut_of(model.rule)]
    if model.rule is greatest and not point.imposed:
        return -cuts[0], 0
    # A probability near 0 or 1 is coarse.
    coarseness = 16 * (SINGLE if insides.single else DOUBLE) * np.cosh(min(abs(cuts[0]), 20))
    if insides.single and model.calibration and point.threshold:
        # A calibration that is flat at the threshold falls to either side by its rounding.
        cuts += [cut_at(point.threshold - 8 * SINGLE), cut_at(point.threshold + 8 * SINGLE)]
    return -(min(cuts) + max(cuts)) / 2, coarseness + np.ptp(cuts) / 2


def deciding_margin(decide: OnScores, widest: float = WIDEST_MARGIN, whole: bool = False) -> float:
    """Return the margin, within `widest` of zero, above which the second of two classes is decided.

    Where margins are `whole` numbers, as votes are, it lies between two, so that none is a tie.
    """

    def is_second(margins: Any) -> np.ndarray:
        return decide(np.column_stack([np.zeros(len(margins)), margins])) == 1

    at_lowest, at_highest = is_second([-widest, widest])
    if at_lowest and at_highest:
        return -widest - 1
    if at_lowest:
        raise Unreadable("Its probability falls as its score rises.")
    if not at_highest:
        return widest + 1
    low = -widest
    high = widest
    for _ in range(13):  # each round narrows the range 64 times
        margins = np.linspace(low, high, 65)
        first = is_second(margins).argmax()
        low, high = margins[first - 1 : first + 1]
    if not whole:
        return float(low)
    return round(low) + (-0.5 if is_second([round(low)]) else 0.5)
