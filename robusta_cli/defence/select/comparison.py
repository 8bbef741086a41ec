"""The export beside its baselines, on test rows."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from robusta_cli.defence.audit.auditor import Auditor
from robusta_cli.defence.audit.result import AuditResult
from robusta_cli.defence.audit.scores import Estimate
from robusta_cli.defence.select.candidates import Candidate
from robusta_cli.defence.select.choice import Choice, objective_by_row
from robusta_cli.defence.select.findings import Result
from robusta_cli.evaluation.intervals import paired
from robusta_cli.evaluation.measure import Measurement

MOST_ROWS = 5000


class Comparison:
    def __init__(self, choice: Choice, winner: Candidate, audit: AuditResult) -> None:
        self.choice, self.winner, self.audit = choice, winner, audit
        self.candidates, self.data = choice.candidates, choice.candidates.data

    @cached_property
    def chosen(self) -> Result:
        return self._result(self.winner, self.data.test, self.audit.auditor, self.audit.found)

    def rivals(self) -> dict[str, Result]:
        choice, results, found = self.choice, {self.winner: self.chosen}, {}
        for name, rival in choice.timetable.each(
            "Running baselines", choice.rivals(self.winner).items()
        ):
            if (candidate := choice.resolve(rival)) not in results:
                results[candidate] = self._rival(candidate)
            found[name] = results[candidate]
        return found

    def _rival(self, candidate: Candidate) -> Result:
        sample = self.data.sample(self.data.test, MOST_ROWS)
        rows, classifier = self.data.test[sample], self.candidates.final(candidate).classifier
        auditor = self.candidates.auditor(candidate, classifier, rows)
        found = auditor.measure(self.candidates.attack, "bounds")
        weight = self.choice.settings.plus.clean_weight
        theirs, ours = (
            objective_by_row(each, weight) for each in (found, self.audit.found[sample])
        )
        lead = Estimate(*map(float, paired(theirs, ours, found.labels, self.audit.balanced)))
        return replace(self._result(candidate, rows, auditor, found), lead=lead)

    def _result(
        self, candidate: Candidate, rows: np.ndarray, auditor: Auditor, found: Measurement
    ) -> Result:
        problem, hits = self.data.problem, found.white_box
        if auditor.threatened and (twin := self.candidates.twin(candidate)):
            on_twin = self.candidates.auditor(candidate, twin, rows).measure(
                self.candidates.attack, "none"
            )
            hits = on_twin.transferred(auditor.model.classifier, auditor.rows.columns)
        commonest = int(problem.train.labels.bincount().argmax())
        return Result(
            len(candidate.features),
            candidate.model,
            self.audit.scores_of(found),
            majority=problem.score(found.labels == commonest, found.labels),
            transfer=problem.score(hits, found.labels),
            warnings=tuple(sorted(found.warnings)),
        )
