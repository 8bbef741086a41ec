"""The only use of the test rows: the exported model's figures, and its rivals' beside them."""

from dataclasses import replace

import numpy as np
import torch

from robusta_cli.defence.candidates import Candidate, Candidates
from robusta_cli.defence.choice import worth_by_row
from robusta_cli.defence.evasions import Evasions
from robusta_cli.defence.explain import Effect, Probe
from robusta_cli.defence.findings import Detection, Result
from robusta_cli.defence.operating_point import areas, curves, margins
from robusta_cli.defence.scores import Estimate, Scores
from robusta_cli.defence.timetable import Timetable
from robusta_cli.evaluation.intervals import paired
from robusta_cli.evaluation.measure import Measurement, measure
from robusta_cli.problem import Rows
from robusta_cli.runtime.export import Export
from robusta_cli.runtime.forms import scorer

MOST_COMPARED = 5000
MOST_PROBED = 500


class FinalTest:
    def __init__(
        self,
        candidates: Candidates,
        winner: Candidate,
        export: Export,
        clean_weight: float,
        proof_seconds: float,
    ) -> None:
        self.candidates, self.winner, self.export = candidates, winner, export
        self.data, self.clean_weight = candidates.data, clean_weight
        self.balanced = self.data.problem.balanced
        self.rows = self.data.cells(winner.features, self.data.test)
        self.classifier = candidates.final(winner).classifier
        self.threat = self.data.threat_to(winner.features)
        self.found = measure(
            self.classifier,
            self.rows,
            self.threat,
            candidates.attack,
            effort="exact" if proof_seconds else "bounds",
            seconds=proof_seconds,
        )
        self.chosen = self._with_transfer(winner, self.rows, self.found)
        self._compared = self.data.sample(self.data.test, MOST_COMPARED)
        self._results = {winner: self.chosen}

    def rival(self, candidate: Candidate) -> Result:
        if candidate not in self._results:
            rows = self.data.cells(candidate.features, self.data.test[self._compared])
            classifier = self.candidates.final(candidate).classifier
            threat = self.data.threat_to(candidate.features)
            found = measure(classifier, rows, threat, self.candidates.attack)
            both = (found, _of_rows(self.found, self._compared))
            marks = (worth_by_row(each, self.clean_weight) for each in both)
            lead = Estimate(*map(float, paired(*marks, rows.labels.cpu(), self.balanced)))
            self._results[candidate] = replace(
                self._with_transfer(candidate, rows, found), lead=lead
            )
        return self._results[candidate]

    def probed(self, timetable: Timetable) -> tuple[dict[float, Result], list[Effect]]:
        """Return the curve over budgets, and the columns' effects."""
        sample, attack = self.data.sample(self.data.test, MOST_PROBED), self.candidates.attack
        probe = Probe(
            self.classifier,
            self.export.encoder,
            self.rows[sample],
            self.threat,
            attack,
            self.balanced,
            timetable,
        )
        curve = probe.budget_curve(_of_rows(self.found, sample))
        budgets = {factor: self._result(self.winner, found) for factor, found in curve.items()}
        return budgets, probe.effects()

    def evasions(self) -> Evasions:
        """They are replayed through the saved form, which is what `predict` runs."""
        scores = scorer(self.export.form)

        def decide(cells: np.ndarray) -> np.ndarray:
            return scores(cells).argmax(1)

        arrays = (self.rows.columns, self.found.examples, self.rows.labels)
        cells, examples, labels = (each.cpu().numpy() for each in arrays)
        encoder, threat = self.export.encoder, self.data.threat
        found = Evasions.among(
            decide, encoder, cells, examples, labels, threat, self.winner.features
        )
        return found.thinned(decide)

    def detection(self) -> Detection | None:
        positive = self.candidates.positive
        is_positive = self.rows.labels.cpu().numpy() == positive
        if positive is None or is_positive.all() or not is_positive.any():
            return None
        scores, attacked = (
            self.classifier(x).cpu().numpy() for x in (self.rows.columns, self.found.examples)
        )
        flagged, lead = scores.argmax(1) == positive, margins(scores, positive)
        roc_auc, average_precision = (Estimate(*row) for row in areas(lead, is_positive).tolist())
        return Detection(
            self.data.table.labels[positive],
            self.candidates.fpr,
            Estimate.of(flagged[~is_positive]),
            Estimate.of((flagged | (attacked.argmax(1) == positive))[~is_positive]),
            roc_auc,
            average_precision,
            100 * float(is_positive[flagged].mean()) if flagged.any() else None,
            curves(lead, is_positive),
        )

    def _with_transfer(self, candidate: Candidate, rows: Rows, found: Measurement) -> Result:
        hits, threat = found.white_box, self.data.threat_to(candidate.features)
        if (threat.continuous or threat.swaps) and (twin := self.candidates.twin(candidate)):
            on_twin = measure(twin, rows, threat, self.candidates.attack, effort="none")
            hits = on_twin.transferred(self.candidates.final(candidate).classifier, rows.columns)
        transfer = self.data.problem.score(hits, rows.labels)
        return replace(self._result(candidate, found), transfer=transfer)

    def _result(self, candidate: Candidate, found: Measurement) -> Result:
        problem, labels = self.data.problem, self.data.table.labels
        commonest = problem.train.labels.bincount().argmax()
        return Result(
            len(candidate.features),
            candidate.model,
            Scores.of(
                found, labels, self.balanced, self.data.threat.attackers, self.export.positive
            ),
            problem.score(found.labels == commonest, found.labels),
            warnings=tuple(sorted(found.warnings)),
        )


def _of_rows(found: Measurement, rows: np.ndarray) -> Measurement:
    tensors = {name: each for name, each in vars(found).items() if isinstance(each, torch.Tensor)}
    return replace(found, **{name: each[rows] for name, each in tensors.items()})
