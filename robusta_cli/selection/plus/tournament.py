"""Judging candidate subsets, by training the real classifier and attacking it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from robusta_cli.classifiers.catalog import trainer_of
from robusta_cli.classifiers.trainers import fit_classifier
from robusta_cli.evaluation.validation import Validator
from robusta_cli.problem import Problem, Subset
from robusta_cli.progress import Context
from robusta_cli.selection.evaluators import refit
from robusta_cli.settings.selection import SelectionSettings

SHORT_TRAINING = 5  # a candidate's defence gets this many times fewer steps or rows
LARGE_BATCH = 1024
Proposal = TypeVar("Proposal")


@dataclass(frozen=True)
class Candidate:
    features: list[int]
    source: str
    worth: float
    clean: float
    attacked: float
    certified: float | None = None  # where there is a proof, the worth is by that


class Tournament:
    """Candidate subsets and their validation accuracies. It is all that a checkpoint holds."""

    def __init__(
        self, problem: Problem, settings: SelectionSettings, context: Context, estimator: Any = None
    ) -> None:
        self.settings, self.context, self.estimator = settings, context, estimator
        self.trainer = trainer_of(settings.model.name)
        saved = context.checkpoint.load() or {"proposals": {}, "scores": {}}
        self.proposals, self.scores = saved["proposals"], saved["scores"]
        self.entered: dict[tuple[int, ...], Candidate] = {}
        model, protocol = settings.model, problem.protocol
        self.model = model.updated(
            steps=max(1, model.steps // SHORT_TRAINING), rows=max(2, model.rows // SHORT_TRAINING)
        )
        self.rows = problem.part("fit", settings.plus.rows)
        # A sample of the rows in the protocol's large batches would get too few steps.
        batch = max(LARGE_BATCH, protocol.batch * len(self.rows) // len(problem.train))
        self.problem = replace(problem, protocol=protocol.updated(batch=min(protocol.batch, batch)))

    @cached_property
    def validator(self) -> Validator:
        return Validator(self.problem, by_proof=self.trainer.provable)

    def _save(self) -> None:
        self.context.checkpoint.offer(lambda: {"proposals": self.proposals, "scores": self.scores})

    def proposal(self, name: str, make: Callable[[], Proposal]) -> Proposal:
        if name not in self.proposals:
            self.proposals[name] = make()
            self._save()
        return self.proposals[name]

    def objective(self, clean: float, robust: float) -> float:
        weight = self.settings.plus.clean_weight
        return weight * clean + (1 - weight) * robust

    def _judge(self, subset: Subset, seed: int) -> list[float]:
        classifier: Any
        if self.estimator is None:
            classifier = fit_classifier(self.problem, self.rows, subset, self.model, seed)
        else:
            classifier = refit(self.problem, self.estimator, seed, graded=True)(tuple(subset))
        found = self.validator.measure(subset, classifier)
        scores = [found.score(kind, self.problem.balanced) for kind in ("clean", "white_box")]
        if found.certified is not None:
            scores.append(found.score("certified", self.problem.balanced))
        return scores

    def enter(self, features: list[int], source: str, trainings: int = 1) -> float:
        """Judge a subset, unless time is up and there is an answer already. Return its worth."""
        subset = tuple(sorted(features))
        scores = self.scores.setdefault(str(subset), [])
        while len(scores) < trainings and not (self.entered and self.context.out_of_time):
            scores.append(self._judge(subset, self.settings.seed + len(scores)))
            self._save()
        if not scores:
            return -math.inf
        if earlier := self.entered.get(subset):
            features, source = earlier.features, earlier.source
        # A resumed run may hold more trainings than it has asked for so far.
        means = np.mean(scores[:trainings], axis=0).tolist()
        self.entered[subset] = Candidate(
            features, source, self.objective(means[0], means[-1]), *means
        )
        return self.entered[subset].worth

    def standings(self) -> list[Candidate]:
        return sorted(self.entered.values(), key=lambda candidate: -candidate.worth)
