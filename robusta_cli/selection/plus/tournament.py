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


def _by_worth(candidates: list[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: -candidate.worth)


def folds_of(problem: Problem) -> list[Problem]:
    """The problem itself and, where rows are few, others that validate on its fitting rows."""
    fit = problem.parts["fit"]
    if problem.groups is None or problem.extractor or len(fit) > ATTACKED_ROWS:
        return [problem]
    labels = problem.train.labels[fit].cpu().numpy()
    both = np.concatenate([fit, problem.parts["validation"]])
    pieces = stratified_split(labels, [1] * MORE_FOLDS, SPLIT_SEED, problem.groups[fit])
    if any(len(np.unique(labels[piece])) < problem.n_classes for piece in pieces):
        return [problem]
    folds = [problem]
    for piece in pieces:
        parts = {"fit": np.setdiff1d(both, fit[piece]), "validation": fit[piece]}
        folds.append(replace(problem, parts=problem.parts | parts))
    return folds


class Tournament:
    """Candidate subsets and their held-out accuracies. It is all that a checkpoint holds."""

    def __init__(
        self, problem: Problem, settings: SelectionSettings, context: Context, estimator: Any = None
    ) -> None:
        self.problem = problem
        self.settings = settings
        self.context = context
        self.trainer = trainer_of(settings.model.name)
        self.estimator = estimator
        self.state = context.checkpoint.load() or {"proposals": {}, "scores": {}}
        self.proposals = self.state["proposals"]
        self.scores = self.state["scores"]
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
        rows = fold.numbers("fit", math.ceil(self.settings.plus.rows / 2))
        batch = fold.protocol.batch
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
            rows = np.union1d(
                self.problem.numbers("fit", ATTACKED_ROWS),
                self.problem.numbers("validation", VALIDATION_ROWS),
            )
            examples = twin_examples(self.problem, sorted(self.screened), self.problem.train[rows])
            return {"rows": rows, "columns": examples.cpu().numpy()}

        config = {"features": len(self.screened), "seeds": SEEDS, **RECIPE}
        return self.context.remember("own_twin", config, attack)

    def twin_examples(self, rows: np.ndarray) -> Tensor | None:
        if not self.has_twin:
            return None
        examples = self._twin["columns"][np.searchsorted(self._twin["rows"], rows)]
        return torch.from_numpy(examples).to(self.problem.device)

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
        self.context.checkpoint.offer(lambda: self.state)

    def proposal(self, name: str, make: Callable[[], Proposal]) -> Proposal:
        if name not in self.proposals:
            self.proposals[name] = make()
            self._save()
        return self.proposals[name]

    def _trial(self, subset: Subset, number: int) -> dict[str, float]:
        """Each trial of a subset has a seed of its own, and a fold if there are several."""
        fold = self.folds[number % len(self.folds)]
        seed = self.settings.seed + number
        validator, examples = self._validators[number % len(self.folds)]
        classifier: Any
        if self.estimator is None:
            classifier = fit_classifier(fold, fold.part("fit"), subset, self.model, seed)
        else:
            classifier = refit(fold, self.estimator, seed, graded=True)(tuple(subset))
        measured = validator.measure(subset, classifier)
        hits = {
            "clean": measured.clean,
            "attacked": measured.white_box,
            "certified": measured.certified,
        }
        if examples is not None:
            answers = classifier(examples[:, fold.columns_of(subset)]).argmax(1)
            hits["against_twin"] = measured.clean & (answers == measured.labels)
        return {
            kind: fold.score(marks, measured.labels, measured.weights)
            for kind, marks in hits.items()
            if marks is not None
        }

    def enter(self, features: list[int], source: str, trials: int = 1) -> float:
        """Judge a subset, unless time is up and there is an answer already. Return its worth."""
        subset = tuple(sorted(features))
        plus = self.settings.plus
        scores = self.scores.setdefault(str(subset), [])
        while len(scores) < trials and not (self.entered and self.context.out_of_time):
            scores.append(self._trial(subset, len(scores)))
            self._save()
        if not scores:
            return -math.inf
        if earlier := self.entered.get(subset):  # a subset keeps its first order and source
            features = earlier.features
            source = earlier.source
        # A resumed run may hold more trials than it has asked for so far.
        counted = scores[:trials]
        means = {kind: float(np.mean([trial[kind] for trial in counted])) for kind in counted[0]}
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
        """Return the candidates, the best first; if `eligible`, only those that reach the bar."""
        candidates = list(self.entered.values())
        if eligible and self.bar:
            bar = self.entered[self.bar].certified or 0
            candidates = [rival for rival in candidates if (rival.certified or 0) >= bar]
        return _by_worth(candidates)

    def play_off(self, most: int) -> list[Candidate]:
        """Give further trials to the leaders that are close, and return them, the best first."""
        leaders = self.standings(eligible=True)[:most]
        validator, _ = self._validators[0]
        error = 50 / math.sqrt(len(validator.rows))  # of an accuracy, at the most
        finalists = [rival for rival in leaders if rival.worth > leaders[0].worth - CLOSE * error]
        if len(finalists) > 1:
            trials = len(self.folds)
            if trials == 1 and not self.trainer.deterministic and self.estimator is None:
                trials = TRAININGS
            for finalist in finalists:
                self.enter(finalist.features, finalist.source, trials)
        return _by_worth([self.entered[tuple(sorted(rival.features))] for rival in finalists])
