"""One audit: a model, its rows, a threat, and what follows from their verdicts."""

import math
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from robusta_cli.auditing.checks import checked, rule_notes
from robusta_cli.auditing.decide import cheapened, decide, is_exact, method_in_words
from robusta_cli.auditing.evasions import Evasions
from robusta_cli.auditing.evidence import Trial, budget_curve, cost_curve, fix, weaknesses
from robusta_cli.progress import SILENT, Deadline, Progress, State
from robusta_cli.readers.model import Model
from robusta_cli.readers.operating_point import OperatingPoint
from robusta_cli.report.files import Origin, page, report_files, write_files
from robusta_cli.report.findings import AuditFindings, Evidence, Fix
from robusta_cli.report.scores import Detection, Estimate, Gate, GateOptions, Ranking, Scores, gate
from robusta_cli.store.folder import replacing
from robusta_cli.tables.splits import sample_by_class
from robusta_cli.tables.table import Table
from robusta_cli.threats.region import Region
from robusta_cli.threats.threat import Threat
from robusta_cli.threats.verdicts import Verdicts

MAIN_SHARE = 0.75  # of the time; the rest is for the report's further evidence
CHEAPEST_SHARE = 0.6  # of that rest
LEAST_SECONDS = 3.0  # even when the time is up, since a row that nobody attacks looks safe
ROWS_FOR_BUDGETS = 400
ROWS_FOR_ADVICE = 200
RESTORED = 0.9  # of the clean recall, unless the user says what to restore


@dataclass(frozen=True)
class Request:
    """What the user asked of an audit's report and its gate."""

    origin: Callable[[], Origin] = Origin
    title: str = ""
    better: str = ""  # how to get a better model
    seconds: float = math.inf  # for the further evidence
    restore: float | None = None
    bars: GateOptions = field(default_factory=GateOptions)
    progress: Progress = SILENT


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """What `audit` returns. Figures are percentages of the rows."""

    model: Model
    table: Table
    region: Region
    verdicts: Verdicts
    balanced: bool
    fpr: float | None  # that its threshold was set for
    cheapest_seconds: float  # to make the evasions cheap, once they are asked for
    request: Request = field(default_factory=Request)

    @classmethod
    def run(
        cls,
        model: Model,
        table: Table,
        threat: Threat,
        deadline: Deadline,
        *,
        balanced: bool = False,
        proof_seconds: float = math.inf,
        fpr: float | None = None,
        cheapest_seconds: float = 0.0,
        seed: int = 0,
    ) -> Self:
        region = Region.around(threat, table.values, table.y)
        verdicts = decide(
            model,
            region,
            effort="exact" if proof_seconds else "bounds",
            deadline=max(time.monotonic() + LEAST_SECONDS, deadline.share(MAIN_SHARE)),
            proof_seconds=proof_seconds,
            seed=seed,
            progress=deadline.progress,
        )
        model, verdicts = checked(model, region, verdicts)
        cheapest_seconds = min(cheapest_seconds, max(0, CHEAPEST_SHARE * deadline.seconds_left))
        return cls(
            model, table, region, verdicts, balanced, fpr or model.point.fpr, cheapest_seconds
        )

    @property
    def threat(self) -> Threat:
        return self.region.threat

    @property
    def clean(self) -> float:
        return self.verdicts.score("clean", self.balanced)

    @property
    def white_box(self) -> float:
        """The score under the best attack found."""
        return self.verdicts.score("white_box", self.balanced)

    @property
    def certified(self) -> float | None:
        """The score that no attack within the threat can go under; None without a proof."""
        return self.verdicts.score("certified", self.balanced) if self.verdicts.provable else None

    @property
    def threshold(self) -> float | None:
        """The probability from which a row is positive; None if the model decides otherwise."""
        return self._point.threshold

    @property
    def recall(self) -> dict[str, dict[str, float | None]]:
        return self.scores.summary()["recall"]

    @property
    def undecided(self) -> int:
        """How many rows are neither broken nor proved safe."""
        return int((self.verdicts.undecided & self.region.active).sum())

    @cached_property
    def evasions(self) -> pd.DataFrame:
        """The rows that fool the model, with the columns and the index of `X`."""
        return self._evasions.frame()

    @property
    def costs(self) -> pd.Series:
        """What each of `evasions` costs: under a ball the length of its change, and otherwise the
        share of the budgets that it needs."""
        return self._evasions.details.cost

    @property
    def fix(self) -> Fix | None:
        """The columns whose freezing would restore the recall. The first use seeks them."""
        return self.all_findings.evidence.fix

    @cached_property
    def notes(self) -> list[str]:
        misfits = rule_notes(self.region, self.table.ids)
        return [
            *self.table.given.notes,
            *misfits,
            *sorted(self.verdicts.warnings),
            *self._unproved(),
        ]

    def gate(self, bars: GateOptions) -> Gate:
        exact = is_exact(self.model) and self.verdicts.provable
        return gate(self.scores, self.detection, bars, self.verdicts.timed_out, exact)

    def failures(
        self,
        fail_under: float | None = None,
        fail_under_proved: float | None = None,
        fail_over_fpr: float | None = None,
    ) -> list[str]:
        """Say why the gate shuts, by default at the bars that `audit` was given."""
        bars = GateOptions().updated(
            fail_under=fail_under, fail_under_proved=fail_under_proved, fail_over_fpr=fail_over_fpr
        )
        return self.gate(self.request.bars if bars == GateOptions() else bars).failures

    def summary(self) -> State:
        """Return what the command prints as JSON."""
        return self.findings().summary()

    def report(self) -> str:
        """Return the report as one HTML page. The first call measures its further evidence."""
        request = self.request
        return page(self.all_findings, request.origin(), request.title, better=request.better)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write the report, the figures and the evasions to a new folder."""
        with replacing(Path(folder), overwrite) as staged:
            self.write(staged)

    def write(self, folder: Path) -> None:
        request = self.request
        files = report_files(
            self.all_findings,
            self.evasions_csv(),
            request.origin(),
            request.title,
            better=request.better,
        )
        write_files(folder, files)

    def evasions_csv(self, columns: Collection[str] | None = None) -> str:
        """By default with all of the table's columns."""
        return self._evasions.csv(columns)

    def __repr__(self) -> str:
        return "\n".join([*self.scores.headline(), self._point.in_words(self.table.labels)])

    @cached_property
    def scores(self) -> Scores:
        return self.scores_of(self.verdicts)

    def scores_of(self, verdicts: Verdicts) -> Scores:
        labels = self.table.labels
        positive = None if self._alarm is None else labels[self._alarm]
        return Scores.of(verdicts, labels, self.balanced, self.threat.attackers, positive)

    @cached_property
    def all_findings(self) -> AuditFindings:
        self._cheapest  # noqa: B018  # it has time of its own
        deadline = Deadline(time.monotonic() + self.request.seconds, self.request.progress)
        return self.findings(deadline, advice=True)

    def findings(self, deadline: Deadline | None = None, *, advice: bool = False) -> AuditFindings:
        """With a deadline, other budgets are tried too, and with `advice`, freezing columns."""
        evidence: dict[str, Any] = {}
        cut_short = []
        if deadline:
            if advice and self.verdicts.broken.any():
                evidence |= self._advice(deadline)
            evidence |= self._other_budgets(deadline)
            cut_short = deadline.notes()

        labels = self.table.labels
        scored = "its own class" if self._alarm is None else f"“{labels[self._alarm]}”"
        caught = self._subject_rows & self.verdicts.clean
        priced = self.cheapest_seconds > 0
        return AuditFindings(
            model=self.model.kind,
            labels=labels,
            threat=self.threat.in_words(),
            moves=dict(zip(self.threat.schema.names, self.threat.describe(), strict=True)),
            scores=self.scores,
            detection=self.detection,
            evaded=int(self.verdicts.broken.sum()),
            examples=self._evasions.examples(),
            undecided=self.table.ids[self.verdicts.undecided & self.region.active].tolist(),
            evidence=Evidence(**evidence),
            notes=[*self.notes, *cut_short],
            method=method_in_words(self.model, self.region),
            decision=self._point.in_words(labels),
            threshold=self.threshold,
            scored=f"{'probability' if self.model.probabilities else 'score'} of {scored}",
            subject=None if self._subject is None else labels[self._subject],
            costs=cost_curve(self.region[caught], self._cheapest[caught]) if priced else None,
            timed_out=self.verdicts.timed_out,
            unproved=[*self._unproved(), *cut_short],
        )

    @cached_property
    def _alarm(self) -> int | None:
        """The class that the model is a detector of: the one named, or else the rarer of two."""
        if self.model.point.named:
            return self.model.point.positive
        return int(self.table.y.mean() <= 0.5) if len(self.table.labels) == 2 else None

    @property
    def _point(self) -> OperatingPoint:
        """The model's own, but said of the class that it is a detector of."""
        point = self.model.point
        if point.threshold is None or self._alarm in (None, point.positive):
            return point
        return replace(point, positive=self._alarm, threshold=1 - point.threshold)

    @property
    def _subject(self) -> int | None:
        """The class that costs and advice are about; None for all that attack."""
        attacks = self._alarm is not None and self.threat.attackers[self._alarm]
        return self._alarm if attacks else None

    @property
    def _subject_rows(self) -> np.ndarray:
        return self.region.active if self._subject is None else self.table.y == self._subject

    @cached_property
    def _cheapest(self) -> Verdicts:
        """The verdicts with the cheapest evasions that time allows, which are slow to find."""
        return cheapened(self.model, self.region, self.verdicts, self.cheapest_seconds)

    @cached_property
    def _evasions(self) -> Evasions:
        rows = np.flatnonzero(self.verdicts.broken)
        before = self.table.with_rows(rows)
        after = self._cheapest.evasions[rows]
        classes = before.y if self._alarm is None else self._alarm
        details = {
            "cost": self.region[rows].cost(after),
            "score_before": self.model.confidence(before.values, classes),
            "score_after": self.model.confidence(after, classes),
        }
        return Evasions(before, after, self.model.predict(after), pd.DataFrame(details, before.ids))

    def _unproved(self) -> list[str]:
        """Say why proofs are missing."""
        if self.model.doubt:
            return [f"No proof is reported. {self.model.doubt}"]
        lines = []
        if self.undecided and self.model.unread:
            lines.append(f"The model could not be read. {self.model.unread}")
        if self.undecided and self.verdicts.provable:
            why = (
                "Time ran out first."
                if self.verdicts.timed_out
                else "Our proofs cannot settle them."
            )
            lines.append(f"Rows left undecided: {self.undecided:,}. {why}")
        return lines

    @cached_property
    def detection(self) -> Detection | None:
        """None without a positive class, or without rows on both sides of it."""
        is_positive = self.table.y == self._alarm
        if self._alarm is None or is_positive.all() or not is_positive.any():
            return None
        flagged = self.model.predict(self.table.values) == self._alarm
        flagged_under_attack = flagged | (self.model.predict(self.verdicts.evasions) == self._alarm)
        ranking = Ranking(self.model.confidence(self.table.values, self._alarm), is_positive)
        roc_auc, average_precision = ranking.areas()
        return Detection(
            self.table.labels[self._alarm],
            self.fpr,
            Estimate.of(flagged[~is_positive]),
            Estimate.of(flagged_under_attack[~is_positive]),
            roc_auc,
            average_precision,
            100 * float(is_positive[flagged].mean()) if flagged.any() else None,
            ranking.curves(),
        )

    def _sample(self, among: np.ndarray, most: int) -> np.ndarray:
        rows = np.flatnonzero(among)
        return rows[sample_by_class(self.table.y[rows], most)]

    def _other_budgets(self, deadline: Deadline) -> State:
        rows = self._sample(self.region.active, ROWS_FOR_BUDGETS)
        if not len(rows) or self.threat.frozen.all():
            return {"rows": len(rows)}
        curve = budget_curve(self.model, self.region[rows], self._cheapest[rows], deadline)
        return {"rows": len(rows), "curve": {at: self.scores_of(curve[at]) for at in curve}}

    def _advice(self, deadline: Deadline) -> State:
        rows = self._sample(self._subject_rows, ROWS_FOR_ADVICE)
        if not len(rows):
            return {}
        wanted = self.request.restore
        if wanted is None:
            wanted = round(RESTORED * self.verdicts[self._subject_rows].score("clean"))
        trial = Trial(self.model, self.region[rows], self._cheapest[rows], deadline)
        return {
            "weaknesses": weaknesses(trial),
            "fix": fix(trial, self.region[self._subject_rows], wanted),
        }
