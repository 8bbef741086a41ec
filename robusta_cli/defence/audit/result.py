"""One audit, from its first attack to its findings."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from robusta_cli.defence.audit.auditor import Auditor
from robusta_cli.defence.audit.checks import checked
from robusta_cli.defence.audit.data import Data
from robusta_cli.defence.audit.detection import detection
from robusta_cli.defence.audit.evasions import Evasions
from robusta_cli.defence.audit.evidence import Evidence, evidence
from robusta_cli.defence.audit.findings import AuditFindings
from robusta_cli.defence.audit.scores import Scores
from robusta_cli.defence.timetable import Timetable
from robusta_cli.evaluation.measure import Measurement
from robusta_cli.progress import State
from robusta_cli.threads import computing

MAIN_SHARE = 0.75  # of the time; the rest is for the report's further evidence
LEAST_SECONDS = 3.0  # even when the time is up, since a row that nobody attacks looks safe


@dataclass(frozen=True, eq=False, repr=False)
class AuditResult:
    """Figures are percentages of the rows."""

    auditor: Auditor
    data: Data
    found: Measurement
    fooling: Evasions
    balanced: bool
    fpr: float | None = None

    @classmethod
    def run(
        cls,
        auditor: Auditor,
        data: Data,
        timetable: Timetable,
        balanced: bool = False,
        proof_seconds: float = math.inf,
        fpr: float | None = None,
        cheapest: bool = False,
    ) -> Self:
        with computing():
            found = auditor.measure(
                effort="exact" if proof_seconds else "bounds",
                seconds=max(LEAST_SECONDS, MAIN_SHARE * timetable.seconds_left),
                proof_seconds=proof_seconds or math.inf,
                cheapest=cheapest,
                progress=timetable.progress,
            )
            model, found = checked(auditor.model, auditor.resolved, auditor.region, found)
            auditor = replace(auditor, model=model) if model.doubt else auditor
            return cls(auditor, data, found, auditor.evasions(found), balanced, fpr)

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
        return int(self._undecided.sum())

    @cached_property
    def scores(self) -> Scores:
        return self.scores_of(self.found)

    def scores_of(self, found: Measurement) -> Scores:
        model = self.auditor.model
        positive = None if model.positive is None else model.labels[model.positive]
        return Scores.of(found, model.labels, self.balanced, self.auditor.asked.attackers, positive)

    @cached_property
    def notes(self) -> list[str]:
        notes = [*self.data.notes, *self.auditor.notes(self._names), *sorted(self.found.warnings)]
        if self.undecided and self.found.certified is not None:
            notes.append(f"Rows left undecided: {self.undecided:,}. More time may settle them.")
        return notes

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
        return self.fooling.csv(given, self.data.spell)

    def findings(self, timetable: Timetable | None = None) -> AuditFindings:
        """With a `timetable`, measure the report's further evidence too."""
        auditor, model = self.auditor, self.auditor.model
        further = Evidence(cheapest=self.fooling.examples())
        with computing():
            if timetable:
                further = evidence(auditor, self.found, self.fooling, self.balanced, timetable)
            as_detector = detection(model, self.found, self.fpr)
        names = (feature.name for feature in model.columns.features)
        return AuditFindings(
            model=model.kind,
            method=auditor.method(),
            labels=model.labels,
            threat=auditor.resolved.in_words(),
            moves=dict(zip(names, auditor.resolved.describe(), strict=True)),
            scores=self.scores,
            detection=as_detector,
            attacked=int((self.found.clean & auditor.region.active).sum()),
            evaded=len(self.fooling),
            undecided=self._names[self._undecided].tolist(),
            evidence=further,
            notes=[*self.notes, *(timetable.notes() if timetable else ())],
        )

    def summary(self) -> State:
        return self.findings().summary()

    def failures(self, fail_under: float | None) -> list[str]:
        """Where the answer should be exact, a row that ran out of time does not open the gate."""
        failures = self.scores.failures(fail_under)
        if not failures and self.auditor.exact and self.found.certified is not None:
            worst = self.scores_of(replace(self.found, white_box=self.found.certified))
            if worst.failures(fail_under):
                return [f"{self.undecided:,} undecided rows could fail it. Raise time_limit."]
        return failures

    def __repr__(self) -> str:
        return "\n".join(self.scores.headline())

    @property
    def _undecided(self) -> np.ndarray:
        return (self.found.undecided & self.auditor.region.active).numpy()

    @property
    def _names(self) -> np.ndarray:
        return self.data.frame.index.to_numpy()[self.auditor.model.rows]
