"""The only use of the test rows: the exported model's figures, and its rivals' beside them."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from robusta_cli.defence.audit.evasions import Evasions
from robusta_cli.defence.audit.scores import Estimate, Scores
from robusta_cli.defence.select.candidates import Candidate, Candidates
from robusta_cli.defence.select.choice import objective_by_row
from robusta_cli.defence.select.explain import Effect, Probe
from robusta_cli.defence.select.findings import Detection, Result
from robusta_cli.defence.select.operating_point import areas, curves, margins
from robusta_cli.defence.select.table_problem import Exposed
from robusta_cli.defence.timetable import Timetable
from robusta_cli.evaluation.intervals import paired
from robusta_cli.evaluation.measure import Measurement, region_of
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
        self.exposed = self._exposed(winner, self.data.test)
        effort = "exact" if proof_seconds else "bounds"
        self.found = self.exposed.measure(candidates.attack, effort=effort, seconds=proof_seconds)
        self.chosen = self._with_transfer(winner, self.data.test, self.exposed, self.found)
        self._compared = self.data.sample(self.data.test, MOST_COMPARED)
        self._results = {winner: self.chosen}

    def rival(self, candidate: Candidate) -> Result:
        if candidate not in self._results:
            exposed = self._exposed(candidate, rows := self.data.test[self._compared])
            found = exposed.measure(self.candidates.attack)
            both = (found, _of_rows(self.found, self._compared))
            theirs, ours = (objective_by_row(each, self.clean_weight) for each in both)
            lead = Estimate(*map(float, paired(theirs, ours, found.labels.cpu(), self.balanced)))
            result = self._with_transfer(candidate, rows, exposed, found)
            self._results[candidate] = replace(result, lead=lead)
        return self._results[candidate]

    def probed(self, timetable: Timetable) -> tuple[dict[float, Result], list[Effect]]:
        """Return the curve over budgets, and the columns' effects."""
        sample = self.data.sample(self.data.test, MOST_PROBED)
        few = replace(self.exposed, rows=self.exposed.rows[sample])
        probe = Probe(few, self.export.encoder, self.candidates.attack, self.balanced, timetable)
        curve = probe.budget_curve(_of_rows(self.found, sample))
        budgets = {factor: self._result(self.winner, found) for factor, found in curve.items()}
        return budgets, probe.effects()

    def evasions(self) -> Evasions:
        """They are replayed through the saved form, which is what `predict` runs."""
        scores, width = scorer(self.export.form), len(self.export.encoder.feature_of_column)
        rows, features = self.exposed.rows, self.exposed.features
        region = region_of(rows, self.exposed.threat, rows.columns)

        def decide(cells: np.ndarray) -> np.ndarray:
            return scores(cells[:, :width]).argmax(1)

        def allows(places: np.ndarray, cells: np.ndarray) -> np.ndarray:
            points = torch.from_numpy(cells).to(region.x)
            return region[torch.from_numpy(places)].allows(points).cpu().numpy()

        arrays = (rows.columns, self.found.examples, rows.labels)
        cells, examples, labels = (each.cpu().numpy() for each in arrays)
        encoder = self.data.table.encoder.subset(features)
        found = Evasions.among(decide, encoder, cells, examples, labels, self.data.threat, features)
        return found.thinned(decide, allows)

    def detection(self) -> Detection | None:
        positive, rows = self.candidates.positive, self.exposed.rows
        is_positive = rows.labels.cpu().numpy() == positive
        if positive is None or is_positive.all() or not is_positive.any():
            return None
        scores, attacked = (
            self.exposed.classifier(x).cpu().numpy() for x in (rows.columns, self.found.examples)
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

    def _exposed(self, candidate: Candidate, rows: np.ndarray) -> Exposed:
        classifier = self.candidates.final(candidate).classifier
        return self.data.expose(classifier, candidate.features, rows)

    def _with_transfer(
        self, candidate: Candidate, rows: np.ndarray, exposed: Exposed, found: Measurement
    ) -> Result:
        hits = found.white_box
        if exposed.threatened and (twin := self.candidates.twin(candidate)):
            stand_in = self.data.expose(twin, candidate.features, rows)
            on_twin = stand_in.measure(self.candidates.attack, effort="none")
            hits = on_twin.transferred(exposed.classifier, exposed.rows.columns)
        transfer = self.data.problem.score(hits, found.labels)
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
    chosen: dict[str, Any] = {name: each[rows] for name, each in tensors.items()}
    return replace(found, **chosen)
