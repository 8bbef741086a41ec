"""Judging candidate subsets, by training the real classifier and attacking it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from robusta_cli.classifiers.catalog import trainer_of
from robusta_cli.classifiers.trainers import fit_classifier
from robusta_cli.evaluation.validation import VALIDATION_ROWS, Validator
from robusta_cli.problem import Problem, Subset
from robusta_cli.progress import Context, State
from robusta_cli.selection.evaluators import refit
from robusta_cli.selection.plus.pruning import MOST_FEATURES, relevance
from robusta_cli.selection.plus.twin import RECIPE, SEEDS, twin_examples
from robusta_cli.selection.rankings import best_first
from robusta_cli.settings.selection import SelectionSettings
from robusta_cli.tables.splits import SPLIT_SEED, stratified_split

SHORT_TRAINING = 5  # a candidate's defence gets this many times fewer steps or rows
LARGE_BATCH = 1024
ATTACKED_ROWS = 5000  # fitting rows that the twin attacks; with no more than that, rows are few
MORE_FOLDS = 3  # the fitting rows make that many, each about as large as the validation rows
TRAININGS = 3  # of a finalist, where there is one fold
CLOSE = 2  # standard errors: one trial is too noisy to tell such subsets apart
Proposal = TypeVar("Proposal")


@dataclass(frozen=True)
class Candidate:
    features: list[int]
    source: str
    worth: float
    clean: float
    attacked: float
    certified: float | None = None  # where there is a proof, the worth is by that
    against_twin: float | None = None


def folds_of(problem: Problem) -> list[Problem]:
    """The problem itself and, where rows are few, others that validate on its fitting rows."""
    fit, validation = problem.parts["fit"], problem.parts["validation"]
    if problem.groups is None or problem.extractor or len(fit) > ATTACKED_ROWS:
        return [problem]
    labels, both = problem.train.labels[fit].cpu().numpy(), np.concatenate([fit, validation])
    pieces = stratified_split(labels, [1] * MORE_FOLDS, SPLIT_SEED, problem.groups[fit])
    if any(len(np.unique(labels[piece])) < problem.n_classes for piece in pieces):
        return [problem]
    others = ({"fit": np.setdiff1d(both, fit[each]), "validation": fit[each]} for each in pieces)
    return [problem, *(replace(problem, parts=problem.parts | parts) for parts in others)]


class Tournament:
    """Candidate subsets and their held-out accuracies. It is all that a checkpoint holds."""

    def __init__(
        self, problem: Problem, settings: SelectionSettings, context: Context, estimator: Any = None
    ) -> None:
        self.problem, self.settings, self.context = problem, settings, context
        self.trainer, self.estimator = trainer_of(settings.model.name), estimator
        saved = context.checkpoint.load() or {"proposals": {}, "scores": {}}
        self.proposals, self.scores = saved["proposals"], saved["scores"]
        self.entered: dict[tuple[int, ...], Candidate] = {}
        self.bar: tuple[int, ...] | None = None
        model = settings.model
        self.model = model.updated(
            steps=max(1, model.steps // SHORT_TRAINING), rows=max(2, model.rows // SHORT_TRAINING)
        )
        self.folds = [self._for_trials(fold) for fold in folds_of(problem)]
        # A defended model is not hurt by another's examples, and on images recordings stand in.
        undefended = not (self.trainer.reads_threat or estimator is not None or problem.extractor)
        self.has_twin = bool(undefended and settings.plus.twin_weight and problem.threat.continuous)

    def _for_trials(self, fold: Problem) -> Problem:
        """Sample the fitting rows, and cut an epoch into as many equal steps as the protocol's.
        A last step on a few rows would make the trial a lottery."""
        rows, batch = (
            fold.numbers("fit", math.ceil(self.settings.plus.rows / 2)),
            fold.protocol.batch,
        )
        steps = max(math.ceil(len(rows) / batch), 1)
        if batch > LARGE_BATCH:
            steps = max(steps, min(math.ceil(len(fold.train) / batch), len(rows) // LARGE_BATCH))
        protocol = fold.protocol.updated(batch=math.ceil(len(rows) / steps))
        train = replace(fold.train, images=None)  # no trial can afford to attack them
        return replace(fold, train=train, parts=fold.parts | {"fit": rows}, protocol=protocol)

    @cached_property
    def relevance(self) -> np.ndarray:
        return relevance(self.problem)

    @cached_property
    def screened(self) -> list[int]:
        """The features that the twin and the regressions see, the most relevant first."""
        return best_first(self.relevance)[: max(MOST_FEATURES, self.settings.k or 0)].tolist()

    @cached_property
    def _twin(self) -> State:
        def attack() -> State:
            parts = {"fit": ATTACKED_ROWS, "validation": VALIDATION_ROWS}
            rows = np.sort(np.concatenate([self.problem.numbers(*part) for part in parts.items()]))
            found = twin_examples(self.problem, sorted(self.screened), self.problem.train[rows])
            return {"rows": rows, "columns": found.cpu().numpy()}

        config = {"features": len(self.screened), "seeds": SEEDS, **RECIPE}
        return self.context.remember("own_twin", config, attack)

    def twin_examples(self, rows: np.ndarray) -> Tensor | None:
        if not self.has_twin:
            return None
        found = self._twin["columns"][np.searchsorted(self._twin["rows"], rows)]
        return torch.from_numpy(found).to(self.problem.device)

    @cached_property
    def _validators(self) -> list[tuple[Validator, Tensor | None]]:
        return [
            (
                Validator(fold, by_proof=self.trainer.provable),
                self.twin_examples(fold.numbers("validation", VALIDATION_ROWS)),
            )
            for fold in self.folds
        ]

    def _save(self) -> None:
        self.context.checkpoint.offer(lambda: {"proposals": self.proposals, "scores": self.scores})

    def proposal(self, name: str, make: Callable[[], Proposal]) -> Proposal:
        if name not in self.proposals:
            self.proposals[name] = make()
            self._save()
        return self.proposals[name]

    def _trial(self, subset: Subset, number: int) -> dict[str, float]:
        """Each trial of a subset has a seed of its own, and a fold if there are several."""
        fold, seed = self.folds[number % len(self.folds)], self.settings.seed + number
        validator, examples = self._validators[number % len(self.folds)]
        classifier: Any
        if self.estimator is None:
            classifier = fit_classifier(fold, fold.part("fit"), subset, self.model, seed)
        else:
            classifier = refit(fold, self.estimator, seed, graded=True)(tuple(subset))
        found = validator.measure(subset, classifier)
        hits = {"clean": found.clean, "attacked": found.white_box, "certified": found.certified}
        if examples is not None:
            answers = classifier(examples[:, fold.columns_of(subset)]).argmax(1)
            hits["against_twin"] = found.clean & (answers == found.labels)
        return {
            kind: fold.score(each, found.labels, found.weights)
            for kind, each in hits.items()
            if each is not None
        }

    def enter(self, features: list[int], source: str, trials: int = 1) -> float:
        """Judge a subset, unless time is up and there is an answer already. Return its worth."""
        subset, plus = tuple(sorted(features)), self.settings.plus
        scores = self.scores.setdefault(str(subset), [])
        while len(scores) < trials and not (self.entered and self.context.out_of_time):
            scores.append(self._trial(subset, len(scores)))
            self._save()
        if not scores:
            return -math.inf
        if earlier := self.entered.get(subset):
            features, source = earlier.features, earlier.source
        # A resumed run may hold more trials than it has asked for so far.
        means = {kind: float(np.mean([s[kind] for s in scores[:trials]])) for kind in scores[0]}
        robust = means.get("certified", means["attacked"])
        robust += plus.twin_weight * (means.get("against_twin", robust) - robust)
        worth = plus.clean_weight * means["clean"] + (1 - plus.clean_weight) * robust
        self.entered[subset] = Candidate(features, source, worth, **means)
        return worth

    def set_bar(self, features: list[int], source: str) -> None:
        """From now on, only a subset that proves as much as this one is eligible."""
        if self.enter(features, source) > -math.inf:
            self.bar = tuple(sorted(features))

    def standings(self, eligible: bool = False) -> list[Candidate]:
        bar = (self.entered[self.bar].certified if eligible and self.bar else 0) or 0
        passing = [each for each in self.entered.values() if (each.certified or 0) >= bar]
        return sorted(passing, key=lambda candidate: -candidate.worth)

    def play_off(self, most: int) -> list[Candidate]:
        """Give further trials to the leaders that are close, and return them, the best first."""
        leader, *others = self.standings(eligible=True)[:most]
        error = 50 / math.sqrt(len(self._validators[0][0].rows))  # of an accuracy, at the most
        finalists = [
            leader,
            *(each for each in others if each.worth > leader.worth - CLOSE * error),
        ]
        repeats = self.trainer.deterministic or self.estimator is not None
        trials = len(self.folds) if self.folds[1:] or repeats else TRAININGS
        for each in finalists if finalists[1:] else ():
            self.enter(each.features, each.source, trials)
        again = (self.entered[tuple(sorted(each.features))] for each in finalists)
        return sorted(again, key=lambda candidate: -candidate.worth)
