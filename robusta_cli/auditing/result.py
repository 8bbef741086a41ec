"""One audit: its figures, its evasions, and what they cost."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from robusta_cli.auditing.auditor import Auditor
from robusta_cli.auditing.checks import checked
from robusta_cli.auditing.costs import cost_limits
from robusta_cli.auditing.evasions import Evasions
from robusta_cli.auditing.gate import Gate, gate
from robusta_cli.evaluation.measure import Measurement
from robusta_cli.readers.data import Data
from robusta_cli.report.scores import Scores
from robusta_cli.threads import computing
from robusta_cli.timetable import Deadline

MAIN_SHARE = 0.75  # of the time; the rest is for the report's further evidence
CHEAPEST_SHARE = 0.6  # of that rest
LEAST_SECONDS = 3.0  # even when the time is up, since a row that nobody attacks looks safe


@dataclass(frozen=True, eq=False, repr=False)
class AuditResult:
    """Figures are percentages of the rows."""

    auditor: Auditor
    data: Data
    found: Measurement
    balanced: bool
    fpr: float | None = None
    cheapest_seconds: float = 0.0  # to make the evasions cheap, once they are asked for

    @classmethod
    def run(
        cls,
        auditor: Auditor,
        data: Data,
        timetable: Deadline,
        balanced: bool = False,
        proof_seconds: float = math.inf,
        fpr: float | None = None,
        cheapest_seconds: float = 0.0,
    ) -> Self:
        with computing():
            found = auditor.measure(
                effort="exact" if proof_seconds else "bounds",
                seconds=max(LEAST_SECONDS, MAIN_SHARE * timetable.seconds_left),
                proof_seconds=proof_seconds or math.inf,
                progress=timetable.progress,
            )
            model, found = checked(auditor.model, auditor.resolved, auditor.region, found)
            auditor = replace(auditor, model=model) if model.doubt else auditor
        cheapest_seconds = min(cheapest_seconds, CHEAPEST_SHARE * timetable.seconds_left)
        return cls(auditor, data, found, balanced, fpr, cheapest_seconds)

    @property
    def clean(self) -> float:
        return self.found.score("clean", self.balanced)

    @property
    def white_box(self) -> float:
        """The score under the best attack found."""
        return self.found.score("white_box", self.balanced)

    @property
    def certified(self) -> float | None:
        """The score that no attack within the threat can go under; None without a proof."""
        proved = self.found.certified is not None
        return self.found.score("certified", self.balanced) if proved else None

    @property
    def threshold(self) -> float | None:
        """The probability from which a row is positive; None if the model decides otherwise."""
        return self.auditor.model.point.threshold

    @property
    def recall(self) -> dict[str, dict[str, float | None]]:
        return self.scores.summary()["recall"]

    @property
    def undecided(self) -> int:
        """How many rows are neither broken nor proved safe."""
        return len(self.undecided_rows)

    @cached_property
    def scores(self) -> Scores:
        return self.scores_of(self.found)

    def scores_of(self, found: Measurement) -> Scores:
        labels = self.auditor.model.labels
        positive = None if self.alarm is None else labels[self.alarm]
        return Scores.of(found, labels, self.balanced, self.auditor.asked.attackers, positive)

    @cached_property
    def notes(self) -> list[str]:
        notes = [*self.data.notes, *self.auditor.notes(self._names), *sorted(self.found.warnings)]
        return [*notes, *self.unproved()]

    @cached_property
    def cheapest(self) -> Measurement:
        """`found`, with the cheapest evasions that time allows. That costs more than deciding."""
        with computing():
            return self.auditor.cheapest(self.found, self.cheapest_seconds)

    @cached_property
    def fooling(self) -> Evasions:
        with computing():
            return self.auditor.evasions(self.cheapest)

    @cached_property
    def costs(self) -> pd.Series:
        """What each of `evasions` costs: under a ball the length of its change, and otherwise the
        share of the budgets that it needs."""
        rows = self.fooling.rows
        index = self.data.frame.index[self.auditor.model.rows[rows]]
        return pd.Series(self.cost_limits[1][rows], index, name="cost")

    @cached_property
    def evasions(self) -> pd.DataFrame:
        """The rows that fool the model, with the columns and the index of `X`."""
        model, fooling = self.auditor.model, self.fooling
        table, columns = self.data.frame.iloc[model.rows[fooling.rows]].copy(), model.columns
        after = columns.values_of(fooling.after)
        after[fooling.deleted[:, columns.starts[:-1]]] = np.nan
        changed, made = fooling.changed(), columns.frame(after)
        for own in np.flatnonzero(changed.any(0)):
            place, new = model.places[own], made.iloc[:, own]
            old = table.iloc[:, place].reset_index(drop=True)
            kept = (
                ~changed[:, own]
                & (old.astype(object) != new.astype(object))
                & ~(old.isna() & new.isna())
            )
            if kept.any():  # such as a rare level, or a blank that the model fills in
                new = new.astype(object).mask(kept, old.astype(object)).infer_objects()
            table.isetitem(place, new.array)
        return (
            table.set_axis(range(table.shape[1]), axis=1)
            if self.data.container != "frame"
            else table
        )

    def evasions_csv(self) -> str:
        given = self.data.source(self.auditor.model.rows[self.fooling.rows])
        return self.fooling.csv(given, self.data.spell, self.details)

    def gate(self, fail_under: float | None, fail_under_proved: float | None = None) -> Gate:
        exact = self.auditor.exact and self.certified is not None
        return gate(self.scores, fail_under, fail_under_proved, self.found.timed_out, exact)

    def __repr__(self) -> str:
        return "\n".join(
            [*self.scores.headline(), self.auditor.model.point.in_words(self.auditor.model.labels)]
        )

    def unproved(self) -> list[str]:
        model, count = self.auditor.model, self.undecided
        if model.doubt:
            return [f"No proof is reported. {model.doubt}"]
        lines = [f"The model could not be read. {model.unread}"] if model.unread and count else []
        if count and self.certified is not None:
            why = (
                "Time ran out first." if self.found.timed_out else "Our proofs cannot settle them."
            )
            lines.append(f"Rows left undecided: {count:,}. {why}")
        return lines

    @cached_property
    def alarm(self) -> int | None:
        """The class that the model is a detector of: the one named, or else the rarer of two."""
        model = self.auditor.model
        if model.positive is None and len(model.labels) == 2:
            return int(model.y.mean() <= 0.5)
        return model.positive

    @property
    def subject(self) -> int | None:
        attacks = self.alarm is not None and self.auditor.asked.attackers[self.alarm]
        return self.alarm if attacks else None

    @property
    def subject_rows(self) -> np.ndarray:
        y = self.auditor.model.y
        return self.auditor.asked.attackers[y] if self.subject is None else y == self.subject

    @cached_property
    def cost_limits(self) -> tuple[np.ndarray, np.ndarray]:
        with computing():
            return cost_limits(self.auditor, self.cheapest, self.fooling.rows, self.fooling.after)

    @cached_property
    def details(self) -> pd.DataFrame:
        """Of each evasion: its cost, the columns that it changes, and the model's scores."""
        model, fooling = self.auditor.model, self.fooling
        names = np.array([feature.name for feature in model.columns.features])
        classes = fooling.labels if self.alarm is None else self.alarm
        scores: Any = (
            model.score(x, classes) if len(x) else [] for x in (fooling.before, fooling.after)
        )
        return self.costs.to_frame().assign(
            changed=["; ".join(names[each]) for each in fooling.changed()],
            **dict(zip(("score_before", "score_after"), scores, strict=True)),
        )

    @property
    def undecided_rows(self) -> list:
        return self._names[(self.found.undecided & self.auditor.region.active).numpy()].tolist()

    @property
    def _names(self) -> np.ndarray:
        return self.data.frame.index.to_numpy()[self.auditor.model.rows]
