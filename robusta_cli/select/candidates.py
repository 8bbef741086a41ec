"""Training a subset and a model as they would ship: on cells, and at the operating point."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from robusta_cli.auditing.auditor import Auditor
from robusta_cli.auditing.detection import margins
from robusta_cli.classifiers.base import Classifier
from robusta_cli.classifiers.catalog import trainer_of
from robusta_cli.classifiers.forest import ForestClassifier
from robusta_cli.classifiers.scaled import on_cells
from robusta_cli.classifiers.trainers import fit_classifier
from robusta_cli.evaluation.measure import Measurement
from robusta_cli.readers.data import Data
from robusta_cli.select.operating_point import threshold
from robusta_cli.select.table_problem import TableProblem
from robusta_cli.settings.classifier import AttackSettings, ModelSettings

VALIDATION_ROWS = 5000
TWIN_SHORTER = 5  # a twin only has to resemble a model, so it trains this many times less
FINAL, TRIAL, TWIN = range(3)  # what a training is for, and its seed
GREATEST_AIM = 4  # an offset weighs a class by its exponential


class Candidate(NamedTuple):
    features: tuple[int, ...]
    model: str
    clean_weight: float
    evasions: bool


@dataclass(frozen=True)
class Trained:
    classifier: Classifier  # of cells, with the threshold inside
    threshold: float = 0.0  # what was taken from the positive class's score
    gains: np.ndarray | None = None  # of each column, if the trainer ranks them


class Candidates:
    """Trains and measures each candidate at most once for each purpose."""

    def __init__(
        self,
        data: TableProblem,
        model: ModelSettings,
        attack: AttackSettings,
        positive: int | None,
        fpr: float | None,
        most_rows: int,
    ) -> None:
        self.data, self.model, self.attack = data, model, attack
        self.positive, self.fpr = positive, fpr
        self.most_rows = None if fpr else most_rows  # with a threshold, a trial is what ships
        self.validation_rows = data.held_out[data.sample(data.held_out, VALIDATION_ROWS)]
        self.trials: dict[Candidate, Trained] = {}
        self.validated: dict[Candidate, Measurement] = {}
        self.final = cache(self._final)
        self._orders: dict[frozenset[int], tuple[int, ...]] = {}
        self._aim: torch.Tensor | None = None

    def of(
        self,
        features: Iterable[int],
        model: str,
        clean_weight: float | None = None,
        evasions: bool = True,
    ) -> Candidate:
        """Neither the features' order makes another candidate, nor a setting without effect."""
        ordered, threat = list(features), self.data.threat
        weight = self.model.clean_weight if clean_weight is None else clean_weight
        if trainer_of(model).ranks and threat.frozen[ordered].all():
            weight = 1
        swaps = ((threat.flippable, threat.flips), (threat.deletable, threat.deletions))
        evasions &= any(allowed[ordered].sum() > count for allowed, count in swaps)
        evasions &= self.model.evasions and "evasions" in trainer_of(model).uses and weight < 1
        known = self._orders.setdefault(frozenset(ordered), tuple(ordered))
        return Candidate(known, model, weight, bool(evasions))

    def trial(self, candidate: Candidate) -> Trained:
        """Return the model as trained on the fitting rows, which the held-out rows can judge."""
        if candidate not in self.trials:
            if self.fpr and self._aim is None:
                # A model is best at the boundary that it trains at. A first fit shows where it is.
                aim = np.clip(self._train(candidate, TRIAL).threshold, -GREATEST_AIM, GREATEST_AIM)
                self._aim = self._offsets(aim)
            self.trials[candidate] = self._train(candidate, TRIAL)
        return self.trials[candidate]

    def narrow(self, wide: Candidate, narrow: Candidate) -> None:
        """Trees need no new trial on fewer columns, if those are all that they read."""
        trial = self.trials[wide]
        if narrow in self.trials or narrow[1:] != wide[1:] or trial.gains is None:
            return
        before, after = (self.data.problem.columns_of(c.features).tolist() for c in (wide, narrow))
        kept = list(map(before.index, after))
        if isinstance(trial.classifier, ForestClassifier) and (
            forest := trial.classifier.forest.on(kept)
        ):
            classifier = ForestClassifier(forest)
            self.trials[narrow] = Trained(classifier, trial.threshold, trial.gains[kept])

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

    def gains(self, candidate: Candidate) -> dict[int, float]:
        """Return how far each feature lowered the trial's loss."""
        owners = self.data.table.encoder.subset(candidate.features).feature_of_column
        sums = np.bincount(owners, self.trial(candidate).gains)
        return dict(zip(candidate.features, sums.tolist(), strict=True))

    def auditor(self, candidate: Candidate, classifier: Classifier, rows: np.ndarray) -> Auditor:
        """Every candidate is judged as the export that it would be."""
        export = self.data.export(classifier, candidate.features, self.positive)
        return Auditor.of(export, Data.in_table(self.data.table, rows))

    def _final(self, candidate: Candidate) -> Trained:
        """The model to ship. It learns from all training rows, unless a threshold needs some."""
        if self.fpr:
            return self.trial(candidate)
        return self._train(candidate, FINAL)

    def twin(self, candidate: Candidate) -> Classifier | None:
        """Return another training, such as an attacker could make. None if it would be the same."""
        if trainer_of(candidate.model).deterministic:
            return None
        if candidate in self.trials and not self.fpr:
            return self.trials[candidate].classifier
        return self._train(candidate, TWIN).classifier

    def held_out_scores(self, candidate: Candidate, classifier: Classifier) -> np.ndarray:
        return classifier(self.data.cells(candidate.features, self.data.held_out)).cpu().numpy()

    @property
    def held_out_labels(self) -> np.ndarray:
        return self.data.table.y[self.data.held_out]

    @property
    def held_out_weights(self) -> np.ndarray | None:
        return None if self.data.weights is None else self.data.weights[self.data.held_out]

    def _train(self, candidate: Candidate, purpose: int) -> Trained:
        features, name, clean_weight, evasions = candidate
        trainer, shorter = trainer_of(name), TWIN_SHORTER if purpose == TWIN else 1
        problem = self.data.on_cells if trainer.on_cells else self.data.problem
        rows = problem.train if purpose == FINAL else problem.part("fit", self.most_rows)
        problem = replace(
            problem,
            offsets=self._aim,
            protocol=problem.protocol.updated(epochs=-(-problem.protocol.epochs // shorter)),
        )
        steps = -(-self.model.steps // shorter)
        model = self.model.updated(
            name=name, steps=steps, clean_weight=clean_weight, evasions=evasions
        )
        classifier = fit_classifier(problem, rows, features, model, purpose)
        gains = getattr(classifier, "gains", None)
        if not trainer.on_cells:
            encoder = self.data.table.encoder.subset(features)
            classifier = on_cells(classifier, encoder, problem.device)
        if not self.fpr or self.positive is None:
            return Trained(classifier, gains=gains)
        negative, weights = self.held_out_labels != self.positive, self.held_out_weights
        leads = margins(self.held_out_scores(candidate, classifier), self.positive)[negative]
        cut = threshold(leads, self.fpr, None if weights is None else weights[negative])
        return Trained(classifier.shifted(self._offsets(cut)), cut, gains)

    def _offsets(self, cut: float) -> torch.Tensor:
        problem = self.data.problem
        offsets = torch.zeros(problem.n_classes, dtype=torch.float64, device=problem.device)
        offsets[self.positive] = -cut
        return offsets
