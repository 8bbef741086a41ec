"""The result of an audit, and the further evidence that its report shows."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from robusta_cli.defence.audit.audited import Data
from robusta_cli.defence.audit.auditor import Auditor
from robusta_cli.defence.audit.evasions import Evasions, Example
from robusta_cli.defence.audit.scores import Scores
from robusta_cli.defence.timetable import Timetable
from robusta_cli.evaluation.measure import Measurement
from robusta_cli.problem import percentage, row_weights
from robusta_cli.tables.splits import sample_by_class
from robusta_cli.threads import computing
from robusta_cli.threats.spec.resolved import ResolvedThreat

FACTORS = (0.125, 0.25, 0.5, 1.0, 2.0)
MOST_PROBED = 400
MOST_COLUMNS = 12
PROBE_SECONDS = 1.0  # of the solver, for each point of the curve and each frozen column


@dataclass(frozen=True)
class Worth:
    name: str
    moves: str
    used: float  # the percentage of evasions that need the column
    gain: float  # in points of attacked score, were it frozen


@dataclass(frozen=True)
class Evidence:
    """It is measured on a sample of `rows` rows, and only those of the classes that attack."""

    rows: int
    curve: dict[float, tuple[float, float | None]]  # by factor: attacked, and proved
    cheapest: list[Example]
    cheapest_factor: float
    worth: list[Worth]


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """What `audit` returns. Figures are percentages of the rows."""

    examination: Auditor
    data: Data
    threat: ResolvedThreat
    found: Measurement
    scores: Scores
    fooling: Evasions
    timetable: Timetable
    notes: list[str] = field(default_factory=list)

    @property
    def clean(self) -> float:
        return self.found.score("clean", self._balanced)

    @property
    def white_box(self) -> float:
        """The score under the best attack found."""
        return self.found.score("white_box", self._balanced)

    @property
    def certified(self) -> float | None:
        """The score that no attack within the threat can go under; None without a proof."""
        return (
            None if self.found.certified is None else self.found.score("certified", self._balanced)
        )

    @property
    def recall(self) -> dict[str, dict[str, float | None]]:
        return self.scores.summary()["recall"]

    @property
    def undecided(self) -> int:
        """How many rows are neither broken nor proved safe."""
        return int((self.found.undecided & self.attacking).sum())

    @cached_property
    def evasions(self) -> pd.DataFrame:
        """The rows that fool the model, with the columns and the index of `X`."""
        subject, fooling = self.examination.subject, self.fooling
        table, columns = self.data.frame.iloc[subject.rows[fooling.rows]].copy(), subject.columns
        before, after = columns.values_of(fooling.before), columns.values_of(fooling.after)
        after[fooling.deleted[:, columns.starts[:-1]]] = np.nan
        changed, made = (
            (before != after) & ~(np.isnan(before) & np.isnan(after)),
            columns.frame(after),
        )
        for own in np.flatnonzero(changed.any(0)):
            place, new = subject.places[own], made.iloc[:, own]
            old = table.iloc[:, place].reset_index(drop=True)
            kept = (
                ~changed[:, own]
                & (old.astype(object) != new.astype(object))
                & ~(old.isna() & new.isna())
            )
            if kept.any():  # such as a rare level, or a blank that the model fills in
                new = new.astype(object).mask(kept, old.astype(object)).infer_objects()
            table.isetitem(place, new.array)
        return table.set_axis(range(table.shape[1]), axis=1) if self.data.as_array else table

    def summary(self) -> dict[str, Any]:
        return self.scores.summary() | {
            "model": self.examination.subject.kind,
            "method": self.examination.method(),
            "rows": len(self.found.labels),
            "evasions": len(self.fooling),
            "undecided": self.undecided,
            "notes": self.notes,
        }

    def failures(self, fail_under: float | None) -> list[str]:
        """Where the answer should be exact, a row that ran out of time does not open the gate."""
        failures = self.scores.failures(fail_under)
        if not failures and self.examination.exact and self.found.certified is not None:
            worst = replace(self.found, white_box=self.found.certified)
            labels = self.examination.subject.labels
            if Scores.of(worst, labels, self._balanced, self.threat.attackers).failures(fail_under):
                return [f"{self.undecided:,} undecided rows could fail it. Raise time_limit."]
        return failures

    def report(self) -> str:
        """Return the report as one HTML page. The first call measures its further evidence."""
        from robusta_cli.defence.report.of_audit import page

        return page(self)

    def save(self, folder: str | Path, overwrite: bool = False) -> None:
        """Write the report, the figures and the evasions to a new folder."""
        from robusta_cli.defence.folder import replacing
        from robusta_cli.defence.report.of_audit import write

        rows = self.examination.subject.rows[self.fooling.rows]
        with replacing(Path(folder), overwrite) as staged:
            write(
                self,
                staged,
                self.data.frame.iloc[rows].set_axis(rows),
                lambda _, x: repr(x).removesuffix(".0"),
            )

    def __repr__(self) -> str:
        return "\n".join(self.scores.headline())

    @property
    def _balanced(self) -> bool:
        return self.scores.metric != "accuracy"

    @property
    def attacking(self) -> Any:
        return self.found.labels.new_tensor(self.threat.attackers).bool()[self.found.labels]

    @cached_property
    def evidence(self) -> Evidence:
        attacking = np.flatnonzero(self.attacking)
        rows = attacking[sample_by_class(self.examination.subject.y[attacking], MOST_PROBED)]
        if not len(rows):
            return Evidence(0, {}, [], 1.0, [])
        with computing():
            curve, cheapest, factor = self._curve(rows)
            return Evidence(len(rows), curve, cheapest, factor, self._objective(rows))

    def _score(self, hits: Any, rows: np.ndarray) -> float:
        return percentage(hits, row_weights(self.found.labels[rows], self._balanced))

    def _curve(
        self, rows: np.ndarray
    ) -> tuple[dict[float, tuple[float, float | None]], list[Example], float]:
        """A row that is broken stays so at larger budgets, and one that is safe at smaller ones."""
        examination, found = self.examination, self.found
        stands, safe = {0.0: found.clean[rows]}, {0.0: found.clean[rows]}
        cheapest, cheapest_factor = self.fooling, 1.0
        for factor in self.timetable.each("Trying other budgets", FACTORS):
            stands[factor] = stands[max(stands)].clone()
            proved = (
                found.certified[rows] if found.certified is not None else ~found.clean[rows] & False
            )
            safe[factor] = proved & (factor <= 1)
            if factor == 1:
                stands[factor] &= found.white_box[rows]
            elif len(places := np.flatnonzero(stands[factor] & ~safe[factor])):
                resolved = examination.resolved(factor)
                again = examination.measure(resolved, rows[places], PROBE_SECONDS, full=False)
                stands[factor][places] = again.white_box
                if again.certified is not None:
                    safe[factor][places] = again.certified
                if factor < cheapest_factor and not again.white_box.all():
                    cheapest, cheapest_factor = (
                        examination.evasions(resolved, rows[places], again),
                        factor,
                    )
        curve = {
            factor: (
                self._score(hits, rows),
                None if found.certified is None else self._score(safe[factor], rows),
            )
            for factor, hits in stands.items()
        }
        order = np.argsort(_changed(cheapest).sum(1), kind="stable")
        arrays: dict[str, Any] = {
            name: each[order]
            for name, each in vars(cheapest).items()
            if isinstance(each, np.ndarray)
        }
        return curve, replace(cheapest, **arrays).examples(), cheapest_factor

    def _objective(self, rows: np.ndarray) -> list[Worth]:
        """Only the evasions that need a column are sought again without it."""
        changed, moves, found = _changed(self.fooling), self.threat.describe(), []
        most_used = np.argsort(-changed.sum(0), kind="stable")[
            : min(MOST_COLUMNS, changed.any(0).sum())
        ]
        for feature in self.timetable.each("Freezing columns", most_used.tolist()):
            stands = self.found.white_box[rows]
            if len(places := np.flatnonzero(np.isin(rows, self.fooling.rows[changed[:, feature]]))):
                resolved = self.examination.resolved(frozen=feature)
                stands[places] = self.examination.measure(
                    resolved, rows[places], PROBE_SECONDS, full=False
                ).white_box
            gain = self._score(stands, rows) - self._score(self.found.white_box[rows], rows)
            name = self.fooling.encoder.features[feature].name
            found.append(Worth(name, moves[feature], 100 * float(changed[:, feature].mean()), gain))
        return sorted(found, key=lambda each: -each.gain)


def _changed(evasions: Evasions) -> np.ndarray:
    """Return which features (evasions, features) each evasion changes."""
    changed = np.zeros((len(evasions), len(evasions.encoder.features)), bool)
    place = {id(feature): at for at, feature in enumerate(evasions.encoder.features)}
    for feature, rows, _ in evasions.changes():
        changed[rows, place[id(feature)]] = True
    return changed
