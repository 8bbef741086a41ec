"""The threshold at which a model is audited, and where that lies among its scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from robusta_cli.errors import RobustaError
from robusta_cli.export.export import Export
from robusta_cli.readers.insides import OnRows, OnScores, Unreadable
from robusta_cli.readers.matching import class_number
from robusta_cli.readers.library import Model
from robusta_cli.tables.read.names import listing

Source = Literal["default", "model", "asked", "fpr"]
_SOURCES = {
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
    source: Source = "default"
    fpr: float | None = None
    named: bool = False  # whether the user, the model or the threat says which class is positive

    @property
    def imposed(self) -> bool:
        return self.source in ("asked", "fpr")

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        others = np.where(np.arange(probabilities.shape[1]) == self.positive, -1, probabilities)
        flagged = probabilities[:, self.positive] >= self.threshold
        return np.where(flagged, self.positive or 0, others.argmax(1))

    def imposed_on(self, model: Model) -> Model:
        probabilities, calibration = model.probabilities, model.calibration
        assert probabilities
        return replace(
            model,
            predict=lambda rows: self.decide(probabilities(rows)),
            rule=(lambda scores: self.decide(calibration(scores))) if calibration else model.rule,
        )

    def in_words(self, labels: Sequence[str]) -> str:
        if self.positive is None or self.threshold is None:
            own = self.source == "model"
            return "The model's own predict decides." if own else "The best score decides."
        origin = _SOURCES.get(self.source) or (
            f"set on the audited rows, so that at most {100 * (self.fpr or 0):g}% of the others "
            "are false alarms"
        )
        return (
            f"A row is “{labels[self.positive]}” from a probability of {self.threshold:.6g}. "
            f"That threshold is {origin}."
        )


def own_point(
    model: Model, scores: np.ndarray, decided: np.ndarray, ask: Callable[[OnRows], np.ndarray]
) -> tuple[Model, OperatingPoint]:
    """Return where a model stands by itself, and the model without probabilities that are none.

    `ask` puts a question about the rows that have those `scores`.
    """
    found = model.probabilities and (
        model.calibration(scores) if model.calibration else ask(model.probabilities)
    )
    if found is None or found.shape != scores.shape or not (abs(found - 0.5) < 0.5001).all():
        model, found = replace(model, probabilities=None, calibration=None), scores
    if model.positive is not None:
        return model, OperatingPoint(model.positive, model.threshold, "model", named=True)
    usual = (found[np.arange(len(found)), decided] >= found.max(1) - 1e-6).all()
    two = scores.shape[1] == 2
    threshold = 0.5 if usual and two and model.probabilities else None
    return model, OperatingPoint(1 if two else None, threshold, "default" if usual else "model")


def point_of_export(export: Export) -> OperatingPoint:
    """Its threshold is inside its scores, where it is a tie."""
    named, two = export.positive is not None, len(export.labels) == 2
    positive = export.labels.index(export.positive) if export.positive else 1 if two else None
    threshold = float(export.calibration(np.zeros((1, 2)))[0, positive]) if two else None
    return OperatingPoint(
        positive, threshold, "default" if threshold == 0.5 else "model", named=named
    )


@dataclass(frozen=True)
class Asked:
    positive: Any = None
    threshold: float | None = None
    fpr: float | None = None
    attackers: Sequence[str] = ()  # a class that attacks alone is positive by default

    def __post_init__(self) -> None:
        if self.threshold is not None and self.fpr is not None:
            raise RobustaError("Give threshold= or fpr=, not both: each sets the other.")
        if self.threshold is not None and not 0 < self.threshold <= 1:
            raise RobustaError(f"threshold={self.threshold}: should be above 0, and at most 1.")
        if self.fpr is not None and not 0 <= self.fpr < 1:
            raise RobustaError(f"fpr={self.fpr}: should be a share from 0 to under 1.")

    def point(
        self,
        own: OperatingPoint,
        labels: Sequence[str],
        y: np.ndarray,
        probabilities: Callable[[], np.ndarray] | None,
    ) -> OperatingPoint:
        """`own` is where the model stands, and `probabilities` are those of the rows `y`."""
        positive = own.positive if own.named else None
        if positive is None and len(self.attackers) == 1:
            positive = class_number(self.attackers[0], labels)
        if self.positive is not None and (positive := class_number(self.positive, labels)) is None:
            raise RobustaError(f"positive={self.positive}: the classes are {listing(labels)}.")
        if self.threshold is None and self.fpr is None:
            if positive is None:
                return own
            other = own.threshold is not None and positive != own.positive
            threshold = 1 - (own.threshold or 0) if other else own.threshold
            return replace(own, positive=positive, threshold=threshold, named=True)
        if positive is None and (len(labels) > 2 or (positive := class_number(1, labels)) is None):
            raise RobustaError(
                f"Say which class the threshold is for: positive= one of {listing(labels)}."
            )
        if probabilities is None:
            raise RobustaError(
                "threshold= and fpr= need probabilities, and this model gives none. Wrap it in "
                "scikit-learn's CalibratedClassifierCV or FixedThresholdClassifier."
            )
        if self.fpr is None:
            return OperatingPoint(positive, float(self.threshold or 0), "asked", named=True)
        threshold = _for_fpr(probabilities()[:, positive], y != positive, self.fpr)
        return OperatingPoint(positive, threshold, "fpr", self.fpr, named=True)


def _for_fpr(probabilities: np.ndarray, negative: np.ndarray, fpr: float) -> float:
    """Return a threshold halfway from the first negative row that it must spare to the next row."""
    if not negative.any():
        raise RobustaError("fpr= needs rows that are not positive, and there are none.")
    falling = np.sort(probabilities[negative])[::-1]
    spared = falling[min(int(fpr * len(falling) + 1e-9), len(falling) - 1)]
    if spared >= 1:
        raise RobustaError(f"fpr={fpr:g}: more false alarms than that have a probability of 1.")
    above = probabilities[probabilities > spared].min(initial=1)
    return float(max((spared + above) / 2, np.nextafter(spared, above)))


def cut_of(decide: OnScores, most: float, whole: bool = False) -> float:
    """Return the margin, within `most` of zero, above which the second of two classes is decided.

    Where margins are `whole` numbers, as votes are, it lies between two, so that none is a tie.
    """

    def second(margins: np.ndarray) -> np.ndarray:
        return decide(np.column_stack([np.zeros(len(margins)), margins])) == 1

    low, high = -most, most
    for _ in range(13):
        found = second(margins := np.linspace(low, high, 65))
        if high - low == 2 * most and found[0] == found[-1]:
            return -most - 1 if found[0] else most + 1
        if found[0]:
            raise Unreadable("Its probability falls as its score rises.")
        low, high = margins[found.argmax() - 1 :][:2]
    if whole:
        return round(low) + (-0.5 if second(np.array([round(low)]))[0] else 0.5)
    return float(low)
