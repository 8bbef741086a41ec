"""Clean and attacked accuracy on held-out training rows: what every choice is made on."""

import torch
from torch import Tensor

from robusta_cli.classifiers.trainers import fit_classifier
from robusta_cli.evaluation.accuracy import attack_rows, clean_accuracy, withstands
from robusta_cli.problem import Problem, Rows, Subset
from robusta_cli.settings.classifier import AttackSettings, ModelSettings
from robusta_cli.threats.victim import Model


class Validator:
    """Scores models on one part of the training rows, under a white-box PGD.

    Where an extractor makes that too slow, its recorded attack stands in.
    """

    def __init__(
        self, problem: Problem, part: str = "validation", most: int = 4000, steps: int = 10
    ) -> None:
        self.problem, self.attack = problem, AttackSettings(steps=steps)
        self.rows: Rows = problem.part(part, most)
        self.recorded: Tensor | None = None
        if problem.extractor:
            self.rows, self.recorded = problem.extractor.attacked(part)

    def attacked(self, subset: Subset, model: Model) -> Tensor:
        if self.recorded is not None:
            return self.recorded[:, self.problem.columns_of(subset)]
        return attack_rows(self.problem, subset, model, self.rows, self.attack).columns

    def clean(self, subset: Subset, model: Model) -> float:
        return clean_accuracy(self.problem, subset, model, self.rows)

    @torch.no_grad()
    def __call__(self, subset: Subset, model: Model) -> tuple[float, float]:
        x, labels = self.rows.columns[:, self.problem.columns_of(subset)], self.rows.labels
        robust = withstands(model, x, self.attacked(subset, model), labels)
        return self.clean(subset, model), self.problem.score(robust, labels)


def validate(
    problem: Problem, subset: Subset, model: ModelSettings, seed: int = 0, most: int | None = None
) -> tuple[float, float]:
    """Train the real classifier once on the fitting rows, and score it on the validation rows."""
    network = fit_classifier(problem, problem.part("fit", most), subset, model, seed)
    return Validator(problem)(subset, network)
