"""Clean and attacked accuracy on held-out training rows: what every choice is made on."""

import torch
from torch import Tensor

from robusta_cli.classifiers.base import Classifier
from robusta_cli.classifiers.catalog import trainer_of
from robusta_cli.classifiers.trainers import fit_classifier
from robusta_cli.evaluation.measure import Measurement, measure_subset
from robusta_cli.problem import Problem, Rows, Subset
from robusta_cli.settings.classifier import AttackSettings, ModelSettings
from robusta_cli.threats.verdicts import Effort, Kind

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
        self.problem = problem
        self.attack = AttackSettings(steps=steps)
        self.by_proof = by_proof
        self.rows: Rows = problem.part(part, most)
        self.recorded: Tensor | None = None
        if problem.extractor:
            self.rows, self.recorded = problem.extractor.attacked(part)

    @torch.no_grad()
    def measure(self, subset: Subset, classifier: Classifier) -> Measurement:
        problem = self.problem
        rows = self.rows
        if self.recorded is None:
            effort: Effort = "bounds" if self.by_proof else "none"
            return measure_subset(problem, subset, classifier, rows, self.attack, effort=effort)
        columns = problem.columns_of(subset)
        examples = self.recorded[:, columns]
        clean = classifier(rows.columns[:, columns]).argmax(1) == rows.labels
        attacked = classifier(examples).argmax(1) == rows.labels
        return Measurement(rows.labels, clean, clean & attacked, None, examples)

    def attacked(self, subset: Subset, classifier: Classifier) -> Tensor:
        return self.measure(subset, classifier).examples

    def clean(self, subset: Subset, classifier: Classifier) -> float:
        measured = measure_subset(self.problem, subset, classifier, self.rows, None)
        return measured.score("clean", self.problem.balanced)

    def __call__(self, subset: Subset, classifier: Classifier) -> tuple[float, float]:
        """Return the clean and the robust accuracy."""
        measured = self.measure(subset, classifier)
        balanced = self.problem.balanced
        robust: Kind = "white_box" if measured.certified is None else "certified"
        return measured.score("clean", balanced), measured.score(robust, balanced)


def validate(
    problem: Problem, subset: Subset, model: ModelSettings, seed: int = 0, most: int | None = None
) -> tuple[float, float]:
    """Train the real classifier once on the fitting rows, and score it on the validation rows."""
    classifier = fit_classifier(problem, problem.part("fit", most), subset, model, seed)
    return Validator(problem, by_proof=trainer_of(model.name).provable)(subset, classifier)
