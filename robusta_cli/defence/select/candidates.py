"""Training a subset and a model as they would ship: on cells, and at the operating point."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from robusta_cli.classifiers.base import Classifier
from robusta_cli.classifiers.catalog import trainer_of
from robusta_cli.classifiers.scaled import on_cells
from robusta_cli.classifiers.trainers import fit_classifier
from robusta_cli.defence.audit.auditor import Auditor
from robusta_cli.defence.audit.data import Data
from robusta_cli.defence.audit.detection import margins
from robusta_cli.defence.select.operating_point import threshold
from robusta_cli.defence.select.table_problem import TableProblem
from robusta_cli.evaluation.measure import Measurement
from robusta_cli.problem import Rows
from robusta_cli.settings.classifier import AttackSettings, ModelSettings

VALIDATION_ROWS = 2000
TWIN_SHORTER = 5  # a twin only has to resemble a model, so it trains this many times less
GREATEST_AIM = 4  # an offset weighs a class by its exponential


class Candidate(NamedTuple):
    features: tuple[int, ...]
    model: str


@dataclass(frozen=True)
class Trained:
    classifier: Classifier  # of cells, with the threshold inside
    threshold: float = 0.0  # what was taken from the positive class's score


class Candidates:
    """Trains and measures each candidate at most once for each purpose."""

    def __init__(
        self,
        data: TableProblem,
        model: ModelSettings,
        attack: AttackSettings,
        positive: int | None,
        fpr: float | None,
    ) -> None:
        self.data, self.model, self.attack = data, model, attack
        self.positive, self.fpr = positive, fpr
        self.validation_rows = data.held_out[data.sample(data.held_out, VALIDATION_ROWS)]
        self.trials: dict[Candidate, Trained] = {}
        self.validated: dict[Candidate, Measurement] = {}
        self.final = cache(self._final)
        self._orders: dict[frozenset[int], tuple[int, ...]] = {}
        self._aim: torch.Tensor | None = None

    def of(self, features: Iterable[int], model: str) -> Candidate:
        """The same features in another order are the same candidate."""
        ordered = tuple(features)
        return Candidate(self._orders.setdefault(frozenset(ordered), ordered), model)

    def trial(self, candidate: Candidate) -> Trained:
        """Return the model as trained on the fitting rows, which the held-out rows can judge."""
        if candidate not in self.trials:
            fit = self.data.problem.part("fit")
            if self.fpr and self._aim is None:
                # A model is best at the boundary that it trains at. A first fit shows where it is.
                aim = np.clip(self._train(candidate, fit, 1).threshold, -GREATEST_AIM, GREATEST_AIM)
                self._aim = self._offsets(aim)
            self.trials[candidate] = self._train(candidate, fit, 1)
        return self.trials[candidate]

    def validate(self, candidate: Candidate) -> Measurement:
        """No verifier here has a time limit, so the machine's speed never changes a choice."""
        if candidate not in self.validated:
            rows, weights = self.validation_rows, self.data.weights
            auditor = self.auditor(candidate, self.trial(candidate).classifier, rows)
            found = auditor.measure(self.attack, "bounds")
            if weights is not None:
                found = replace(found, weights=torch.from_numpy(weights[rows]).float())
            self.validated[candidate] = found
        return self.validated[candidate]

    def auditor(self, candidate: Candidate, classifier: Classifier, rows: np.ndarray) -> Auditor:
        """Every candidate is judged as the export that it would be."""
        export = self.data.export(classifier, candidate.features, self.positive)
        return Auditor.of(export, Data.in_table(self.data.table, rows))

    def _final(self, candidate: Candidate) -> Trained:
        """The model to ship. It learns from all training rows, unless a threshold needs some."""
        if self.fpr:
            return self.trial(candidate)
        return self._train(candidate, self.data.problem.train, 0)

    def twin(self, candidate: Candidate) -> Classifier | None:
        """Return another training, such as an attacker could make. None if it would be the same."""
        if trainer_of(candidate.model).deterministic:
            return None
        if candidate in self.trials and not self.fpr:
            return self.trials[candidate].classifier
        return self._train(candidate, self.data.problem.part("fit"), 2, TWIN_SHORTER).classifier

    def held_out_scores(self, candidate: Candidate, classifier: Classifier) -> np.ndarray:
        return classifier(self.data.cells(candidate.features, self.data.held_out)).cpu().numpy()

    @property
    def held_out_labels(self) -> np.ndarray:
        return self.data.table.y[self.data.held_out]

    @property
    def held_out_weights(self) -> np.ndarray | None:
        return None if self.data.weights is None else self.data.weights[self.data.held_out]

    def _train(self, candidate: Candidate, rows: Rows, seed: int, shorter: int = 1) -> Trained:
        problem, (features, name) = self.data.problem, candidate
        problem = replace(
            problem,
            offsets=self._aim,
            protocol=problem.protocol.updated(epochs=-(-problem.protocol.epochs // shorter)),
        )
        model = self.model.updated(name=name, steps=-(-self.model.steps // shorter))
        classifier = fit_classifier(problem, rows, features, model, seed)
        classifier = on_cells(classifier, self.data.table.encoder.subset(features), problem.device)
        if not self.fpr or self.positive is None:
            return Trained(classifier)
        negative, weights = self.held_out_labels != self.positive, self.held_out_weights
        leads = margins(self.held_out_scores(candidate, classifier), self.positive)[negative]
        cut = threshold(leads, self.fpr, None if weights is None else weights[negative])
        return Trained(classifier.shifted(self._offsets(cut)), cut)

    def _offsets(self, cut: float) -> torch.Tensor:
        problem = self.data.problem
        offsets = torch.zeros(problem.n_classes, dtype=torch.float64, device=problem.device)
        offsets[self.positive] = -cut
        return offsets
