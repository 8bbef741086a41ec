"""The export beside its baselines, on test rows."""

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from robusta_cli.auditing.auditor import Auditor
from robusta_cli.auditing.result import AuditResult
from robusta_cli.classifiers.catalog import DEFAULT, TRAINERS
from robusta_cli.evaluation.measure import Measurement
from robusta_cli.presentation.intervals import paired
from robusta_cli.progress import Context
from robusta_cli.report.scores import Estimate, Scores
from robusta_cli.select.baseline import Baseline
from robusta_cli.select.candidates import Candidate
from robusta_cli.select.choice import EVERYTHING, FROZEN, Choice
from robusta_cli.select.findings import Result
from robusta_cli.select.judge import objective_by_row
from robusta_cli.selection.base import run_method
from robusta_cli.settings.selection import MethodSettings

MOST_ROWS = 5000
YOURS = "Your model"
SELECTORS = {"LASSO": "lasso", "Top k by mutual information": "mutual_info", "Random": "random"}


class Comparison:
    def __init__(self, choice: Choice, winner: Candidate, audit: AuditResult) -> None:
        self.choice, self.winner, self.audit = choice, winner, audit
        self.candidates, self.data = choice.candidates, choice.data
        self.sample = self.data.sample(self.data.test, MOST_ROWS)

    @cached_property
    def chosen(self) -> Result:
        return self._result(self.winner, self.data.test, self.audit.auditor, self.audit.found)

    def rivals(self) -> dict[str, Result]:
        results, found = {self.winner: self.chosen}, {}
        if self.choice.baseline:
            found[YOURS] = self._yours(self.choice.baseline)
        for name, make in self.choice.timetable.each("Running baselines", self._rivals().items()):
            if (candidate := make()) not in results:
                results[candidate] = self._rival(candidate)
            found[name] = results[candidate]
        return found

    def _rivals(self) -> dict[str, partial[Candidate]]:
        choice, of = self.choice, self.candidates.of
        rivals = {FROZEN: partial(of, choice.frozen, DEFAULT)} if choice.frozen else {}
        if not choice.goal.evidence:
            return rivals
        rivals |= {name: partial(self._selected, method) for name, method in SELECTORS.items()}
        for model, trainer in TRAINERS.items():
            if trainer.baseline is None:
                continue
            name, defended = EVERYTHING + trainer.baseline, trainer.reads_threat
            if choice.trainer.ranks:  # it spans the dial, and is far quicker than a network
                point = self.winner[2:] if defended else (1,)
                rivals[name] = partial(of, choice.everything, choice.model, *point)
                continue
            rivals[name] = partial(of, choice.everything, model)
            if defended and model != self.winner.model:
                own = partial(of, self.winner.features, model)
                rivals[f"Chosen columns{trainer.baseline}"] = own
        if (searched := choice.searched) and searched.features != self.winner.features:
            rivals["The search's columns"] = partial(of, *searched)
        return rivals

    def _selected(self, method: str) -> Candidate:
        """Another selector gets the export's size and model."""
        features = self.winner.features
        if len(features) == len(self.choice.everything):
            return self.winner
        settings = self.choice.settings.updated(
            method=MethodSettings(name=method, module=method),
            k=len(features),
            lasso={"target": "classes"},
        )
        found = run_method(self.data.problem, settings, Context())
        return self.candidates.of(found.features, *self.winner[1:])

    def _rival(self, candidate: Candidate) -> Result:
        rows, classifier = self.data.test[self.sample], self.candidates.final(candidate).classifier
        auditor = self.candidates.auditor(candidate, classifier, rows)
        found = auditor.measure(self.candidates.attack, "bounds")
        result = self._result(candidate, rows, auditor, found)
        return replace(result, lead=self._lead(found, self.sample))

    def _yours(self, baseline: Baseline) -> Result:
        """It is audited as the export is: on the same rows, and for as long."""
        auditor = baseline.auditor(self.data.test)
        seconds = max(1, min(self.choice.goal.proof_limit, self.choice.timetable.seconds_left))
        found, model = auditor.measure(seconds=seconds), auditor.model
        positive = self.chosen.scores.positive
        return Result(
            len(model.places),
            model.kind,
            Scores.of(found, model.labels, self.audit.balanced, auditor.asked.attackers, positive),
            self.chosen.majority,
            lead=self._lead(found, model.rows),
            warnings=tuple(sorted(found.warnings)),
        )

    def _lead(self, found: Measurement, places: np.ndarray) -> Estimate:
        weight = self.choice.settings.plus.clean_weight
        both = (objective_by_row(each, weight) for each in (found, self.audit.found[places]))
        theirs, ours = both
        return Estimate(*map(float, paired(theirs, ours, found.labels, self.audit.balanced)))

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
            undefended=candidate.clean_weight == 1,
        )
