"""Clean and attacked accuracy on held-out training rows: what every choice is made on."""

import torch
from torch import Tensor

from robusta_cli.classifiers.base import Classifier
from robusta_cli.classifiers.catalog import trainer_of
from robusta_cli.classifiers.trainers import fit_classifier
from robusta_cli.evaluation.measure import Effort, Measurement, measure_subset
from robusta_cli.problem import Problem, Rows, Subset
from robusta_cli.settings.classifier import AttackSettings, ModelSettings

VALIDATION_ROWS = 4000


class Validator:
    """Scores classifiers on one part of the training rows, under a white-box PGD.

    Where an extractor makes that too slow, its recorded attack stands in. With `by_proof`, a row
    must be certified.
    """

    def __init__(
        self,
        problem: Problem,
        part: str = "validation",
        most: int = VALIDATION_ROWS,
        steps: int = 10,
        by_proof: bool = False,
    ) -> None:
        self.problem, self.attack = problem, AttackSettings(steps=steps)
        self.by_proof = by_proof
        self.rows: Rows = problem.part(part, most)
        self.recorded: Tensor | None = None
        if problem.extractor:
            self.rows, self.recorded = problem.extractor.attacked(part)

    @torch.no_grad()
    def measure(self, subset: Subset, classifier: Classifier) -> Measurement:
        problem, rows = self.problem, self.rows
        if self.recorded is None:
            effort: Effort = "bounds" if self.by_proof else "none"
            return measure_subset(problem, subset, classifier, rows, self.attack, effort=effort)
        columns = problem.columns_of(subset)
        x, examples = rows.columns[:, columns], self.recorded[:, columns]
        clean, attacked = (classifier(each).argmax(1) == rows.labels for each in (x, examples))
        return Measurement(rows.labels, clean, clean & attacked, None, examples)

    def attacked(self, subset: Subset, classifier: Classifier) -> Tensor:
        return self.measure(subset, classifier).examples

    def clean(self, subset: Subset, classifier: Classifier) -> float:
        found = measure_subset(self.problem, subset, classifier, self.rows, None)
        return found.score("clean", self.problem.balanced)

    def __call__(self, subset: Subset, classifier: Classifier) -> tuple[float, float]:
        found, balanced = self.measure(subset, classifier), self.problem.balanced
        robust = found.score("white_box" if found.certified is None else "certified", balanced)
        return found.score("clean", balanced), robust


def validate(
    problem: Problem, subset: Subset, model: ModelSettings, seed: int = 0, most: int | None = None
) -> tuple[float, float]:
    """Train the real classifier once on the fitting rows, and score it on the validation rows."""
    classifier = fit_classifier(problem, problem.part("fit", most), subset, model, seed)
    return Validator(problem, by_proof=trainer_of(model.name).provable)(subset, classifier)
