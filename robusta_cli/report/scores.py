"""Verdicts and scores as figures with intervals, and whether those pass a gate."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from robusta_cli.presentation.intervals import interval
from robusta_cli.progress import State
from robusta_cli.settings.base import Settings, Share
from robusta_cli.threats.verdicts import Verdicts

KINDS = ("clean", "white_box", "certified")
MOST_WATCHED = 2
RESAMPLES = 200
CURVE_POINTS = 150


@dataclass(frozen=True)
class Estimate:
    """A percentage, and its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, hits: np.ndarray, labels: np.ndarray | None = None, balanced: bool = False) -> Self:
        return cls(*(round(float(figure), 4) for figure in interval(hits, labels, balanced)))

    @property
    def range(self) -> str:
        return f"({self.low:.1f} to {self.high:.1f})"

    def __str__(self) -> str:
        return f"{self.value:.1f} {self.range}"


@dataclass(frozen=True)
class Figures:
    """Each is None where there are no rows, and `certified` also where nothing can be proved."""

    rows: int
    clean: Estimate | None
    white_box: Estimate | None
    certified: Estimate | None

    def values(self) -> dict[str, float | None]:
        return {kind: (found := getattr(self, kind)) and found.value for kind in KINDS}


@dataclass(frozen=True)
class Scores:
    metric: str
    overall: Figures
    recall: dict[str, Figures]
    attackers: list[str]  # empty if every class attacks
    positive: str | None = None

    @classmethod
    def of(
        cls,
        verdicts: Verdicts,
        labels: Sequence[str],
        balanced: bool,
        attacks: np.ndarray,
        positive: str | None = None,
    ) -> Self:
        """`attacks` says of each class whether it does, as `Threat.attackers`."""

        def figures(rows: np.ndarray) -> Figures:
            if not rows.any():
                return Figures(0, None, None, None)
            part = verdicts[rows]
            return Figures(
                len(part.labels),
                Estimate.of(part.clean, part.labels, balanced),
                Estimate.of(part.white_box, part.labels, balanced),
                Estimate.of(part.certified, part.labels, balanced) if part.provable else None,
            )

        return cls(
            "balanced accuracy" if balanced else "accuracy",
            figures(verdicts.labels >= 0),
            {label: figures(verdicts.labels == number) for number, label in enumerate(labels)},
            [] if attacks.all() else list(compress(labels, attacks)),
            positive,
        )

    def attacked_recalls(self, labels: Sequence[str]) -> dict[str, float]:
        """Of those of `labels` that have rows, from the weakest."""
        found = {label: self.recall[label].white_box for label in labels}
        pairs = [(label, figure.value) for label, figure in found.items() if figure]
        return dict(sorted(pairs, key=lambda pair: pair[1]))

    @property
    def watched(self) -> list[str]:
        """The classes that a headline shows: the positive one, and the weakest attackers."""
        positive = self.attacked_recalls([] if self.positive is None else [self.positive])
        weakest = list(self.attacked_recalls(self.attackers))[:MOST_WATCHED]
        return list(dict.fromkeys([*positive, *weakest]))

    def summary(self) -> State:
        """The JSON that `select` and `audit` share. One model has no spread between trainings."""
        estimates = {kind: getattr(self.overall, kind) for kind in KINDS}
        return {
            **{
                kind: each and {"mean": each.value, "std": 0.0, "interval": [each.low, each.high]}
                for kind, each in estimates.items()
            },
            "metric": self.metric,
            "recall": {label: figures.values() for label, figures in self.recall.items()},
        }

    def headline(self) -> list[str]:
        """The lines for a terminal."""
        labels = self.watched or list(self.attacked_recalls(list(self.recall)))[:1]
        weakest = "" if self.watched else ", the weakest class"
        rows = {f"Recall of {label}{weakest}": self.recall[label] for label in labels}
        rows[self.metric.capitalize()] = self.overall
        return [
            f"{name}: {each.clean} clean, {each.white_box} attacked, "
            + (f"{each.certified} proved safe." if each.certified else "nothing proved.")
            for name, each in rows.items()
        ]


@dataclass(frozen=True)
class AtRate:
    """Percentages, at a threshold that is set on the very rows for a rate of false alarms."""

    false_alarms: float
    clean: float  # recall
    certified: float | None


@dataclass(frozen=True)
class Curves:
    """Shares, thinned to a few hundred points."""

    false_alarms: list[float]
    recall: list[float]
    precision: list[float]


@dataclass(frozen=True)
class Detection:
    positive: str
    fpr: float | None  # the share that was asked for
    false_alarms: Estimate
    attacked_false_alarms: Estimate
    roc_auc: Estimate
    average_precision: Estimate
    precision: float | None
    curves: Curves


class Ranking:
    """The rows by falling score, with equal scores in one rank."""

    def __init__(self, scores: np.ndarray, is_positive: np.ndarray) -> None:
        values, ranks = np.unique(-scores, return_inverse=True)
        self.count = len(values)
        self.positives = ranks[is_positive]
        self.negatives = ranks[~is_positive]

    def _by_rank(self, ranks: np.ndarray) -> np.ndarray:
        return np.bincount(ranks, minlength=self.count)

    def curves(self) -> Curves:
        caught = self._by_rank(self.positives).cumsum()
        alarms = self._by_rank(self.negatives).cumsum()
        # The low false-alarm rates are the ones that matter, so the points crowd there.
        by_alarms = alarms.searchsorted(np.geomspace(0.5, alarms[-1] + 0.5, CURVE_POINTS)) - 1
        by_recall = caught.searchsorted(np.linspace(0, caught[-1], CURVE_POINTS))
        kept = np.union1d(by_alarms, by_recall).clip(0, self.count - 1)
        shares = np.array([alarms / alarms[-1], caught / caught[-1], caught / (caught + alarms)])
        return Curves(*shares[:, kept].round(6).tolist())

    def areas(self) -> list[Estimate]:
        """Return ROC AUC and average precision, with 95% intervals by a bootstrap within each
        class. scikit-learn's two functions would sort the rows again for each resample."""
        rng = np.random.default_rng(0)
        sides = self.positives, self.negatives
        draws = [
            self._areas(*(rng.choice(side, len(side)) for side in sides)) for _ in range(RESAMPLES)
        ]
        figures = np.vstack([self._areas(*sides), np.quantile(draws, (0.025, 0.975), axis=0)])
        return [Estimate(*area) for area in figures.T.tolist()]

    def _areas(self, positives: np.ndarray, negatives: np.ndarray) -> tuple[float, float]:
        hits = self._by_rank(positives)
        alarms = self._by_rank(negatives)
        caught = hits.cumsum()
        roc = alarms @ (caught - hits / 2) / len(negatives)
        precision = hits @ (caught / np.maximum(caught + alarms.cumsum(), 1))
        return 100 * roc / len(positives), 100 * precision / len(positives)


Percentage = Annotated[float, Field(ge=0, le=100)]


class GateOptions(Settings):
    fail_under: Percentage | None = None
    fail_under_proved: Percentage | None = None
    fail_over_fpr: Share | None = None


@dataclass(frozen=True)
class Gate:
    failures: list[str]
    remarks: list[str]  # on a pass


def gate(
    scores: Scores, detection: Detection | None, bars: GateOptions, timed_out: bool, exact: bool
) -> Gate:
    """Each lower bar is for the score, and for the recall of the positive class and of each that
    the threat names. Where the method is `exact`, undecided rows count against `fail_under` too."""
    labels = scores.attackers if scores.positive is None else [scores.positive, *scores.attackers]
    watched = {"score": scores.overall}
    watched |= {f"recall of {label}": scores.recall[label] for label in labels}
    failures = _too_many_alarms(detection, bars.fail_over_fpr)
    remarks = []
    for bar, needs_proof in ((bars.fail_under, exact), (bars.fail_under_proved, True)):
        for name, figures in watched.items():
            attacked = figures.white_box
            proved = figures.certified
            if bar is None or (proved and proved.value >= bar):
                continue
            if attacked is None:
                failures.append(f"Not measured: there are no rows to show the {name}.")
                continue
            known = f"only {proved.value:.1f} is proved" if proved else "nothing is proved"
            doubt = f"the attacked {name} is {attacked.value:.1f}, but {known}"
            if attacked.value < bar:
                failures.append(
                    f"Broken: the attacked {name}, {attacked.value:.1f}, is under {bar:g}."
                )
            elif not needs_proof:
                remarks.append(f"The gate passes on an attack alone: {doubt}.")
            elif timed_out:
                failures.append(
                    f"Ran out of time: {doubt}. The undecided rows could take it under {bar:g}."
                )
            else:
                failures.append(f"Not proved: {doubt}, and {bar:g} is asked for.")
    return Gate(list(dict.fromkeys(failures)), [] if failures else remarks)


def _too_many_alarms(detection: Detection | None, most: float | None) -> list[str]:
    if most is None:
        return []
    if detection is None:
        return ["Not measured: fail_over_fpr= needs rows of a positive= class, and of another."]
    rate = detection.false_alarms.value
    if rate > round(100 * most, 4):
        return [f"Too many false alarms: {rate:.2f}% is over {100 * most:g}%."]
    return []
