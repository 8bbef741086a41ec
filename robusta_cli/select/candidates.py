"""Training a candidate as it would ship, at its threshold, and attacking it on validation rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from robusta_cli.auditing.decide import decide
from robusta_cli.classifiers.catalog import trainer_of
from robusta_cli.export.export import Calibration, Export
from robusta_cli.export.network import SavedNetwork
from robusta_cli.progress import State
from robusta_cli.readers.inputs import model_of_export
from robusta_cli.readers.model import Model, shifted
from robusta_cli.readers.operating_point import threshold_for_fpr
from robusta_cli.select.task import SelectTask
from robusta_cli.settings.classifier import ModelSettings
from robusta_cli.threats.verdicts import Verdicts
from robusta_cli.trees.forest import Forest
from robusta_cli.trees.search import scores as compiled_scores
from robusta_cli.trees.tuning import quickened, tuned

if TYPE_CHECKING:
    from robusta_cli.select.networks import Networks

FINAL, TRIAL, TWIN, REHEARSAL = range(4)  # what a training is for, and its seed
TWIN_SHORTER = 5  # a twin only has to resemble a model, so it trains this many times less
GREATEST_AIM = 4  # an offset weighs a class by its exponential
MOST_TUNING_ROWS = 30_000
HOPELESS = -100  # a score this far behind the best is as good as any lower one


class Candidate(NamedTuple):
    """Some columns, and the `model.*` settings that the validation rows may choose."""

    features: tuple[int, ...]
    model: ModelSettings


@dataclass(frozen=True, eq=False)
class Trained:
    structure: Forest | SavedNetwork  # with the threshold inside
    threshold: float  # what was taken from the positive class's score
    gains: dict[int, float]  # how far each feature lowered the loss, if the trainer says


class Candidates:
    """Trains each candidate at most once on the fitting rows, and attacks it at most once."""

    def __init__(self, task: SelectTask) -> None:
        self.task = task
        self.trials: dict[Candidate, Trained] = {}
        self._rehearsals: dict[Candidate, Trained] = {}
        self.validated: dict[Candidate, Verdicts] = {}
        self._orders: dict[frozenset[int], tuple[int, ...]] = {}
        self._aim = 0.0  # the threshold that training expects

    @cached_property
    def networks(self) -> "Networks":
        from robusta_cli.select.networks import Networks

        return Networks(self.task.narrowed())

    @cached_property
    def parameters(self) -> State:
        """LightGBM's, for every candidate's trees."""
        task = self.task
        rows = np.r_[task.fitting_rows(MOST_TUNING_ROWS), task.validation]
        region = task.region(task.features, rows)
        held_out = np.isin(rows, task.validation)
        return tuned(region, task.metric_weights(rows), held_out, task.settings.model.lightgbm)

    def of(self, features: Iterable[int], model: ModelSettings, **changes: object) -> Candidate:
        """Return the candidate with these settings of `model` changed.

        Neither the features' order makes another candidate, nor a setting without effect.
        """
        columns = list(features)
        model = model.updated(**changes)
        if trainer_of(model.name).ranks and self.task.threat.frozen[columns].all():
            model = model.updated(clean_weight=1)
        return Candidate(self._orders.setdefault(frozenset(columns), tuple(columns)), model)

    def trial(self, candidate: Candidate) -> Trained:
        """Return the model as trained on the fitting rows, which the held-out rows can judge."""
        self._take_aim(candidate)
        if candidate not in self.trials:
            self.trials[candidate] = self.train(candidate, TRIAL)
        return self.trials[candidate]

    def final(self, candidate: Candidate) -> Trained:
        """Return the model to ship. It learns from all training rows, but for a network with a
        threshold: its scores would not be on the scale of its trial's."""
        if not self.task.settings.fpr:
            return self.train(candidate, FINAL)
        rehearsal = self._rehearsal(candidate)
        if not isinstance(rehearsal.structure, Forest):
            return rehearsal
        return self.train(candidate, FINAL, least_threshold=rehearsal.threshold)

    def _rehearsal(self, candidate: Candidate) -> Trained:
        """Return a model like the final one, which has not learnt from the held-out rows."""
        if not self.task.settings.fpr or not trainer_of(candidate.model.name).trees:
            return self.trial(candidate)
        if candidate not in self._rehearsals:
            self._take_aim(candidate)
            self._rehearsals[candidate] = self.train(candidate, REHEARSAL)
        return self._rehearsals[candidate]

    def _take_aim(self, candidate: Candidate) -> None:
        """A model is best at the boundary that it trains at. A first fit shows where that is."""
        if self.task.settings.fpr and not (self.trials or self._rehearsals):
            first_fit = self.train(candidate, TRIAL)
            self._aim = np.clip(first_fit.threshold, -GREATEST_AIM, GREATEST_AIM)

    def validate(self, candidate: Candidate) -> Verdicts:
        """Return the trial's verdicts on the validation rows.

        No search here has a time limit, so the machine's speed never changes a choice.
        """
        if candidate not in self.validated:
            model = self.model(candidate, self.trial(candidate))
            region = self.task.region(candidate.features, self.task.validation)
            self.validated[candidate] = decide(model, region, self.task.settings.attack, "bounds")
        return self.validated[candidate]

    def narrowed(self, wide: Candidate, features: Iterable[int]) -> Candidate:
        """Return the candidate on fewer features. Trees that read no others need no new trial."""
        narrow = self.of(features, wide.model)
        trial = self.trial(wide)
        if narrow.model == wide.model and isinstance(trial.structure, Forest):
            forest = trial.structure.on([wide.features.index(kept) for kept in narrow.features])
            if forest:
                gains = {kept: trial.gains[kept] for kept in narrow.features}
                self.trials.setdefault(narrow, replace(trial, structure=forest, gains=gains))
        return narrow

    def export(self, candidate: Candidate, trained: Trained) -> Export:
        """Return the least export that predicts as the candidate would."""
        table = self.task.table
        positive = None if self.task.positive is None else table.labels[self.task.positive]
        schema = table.schema.subset(candidate.features)
        reading = self.task.prepared.reading
        return Export(schema, trained.structure, self._labels(candidate), reading, {}, positive)

    def model(self, candidate: Candidate, trained: Trained) -> Model:
        """Return the candidate to attack. Only the winner is audited on its export's `predict`."""
        model = model_of_export(self.export(candidate, trained))
        if isinstance(trained.structure, Forest):
            return deciding_by(trained.structure, model)
        return model  # which scores a network's rows in batches

    def calibration(self, candidate: Candidate) -> Calibration:
        """Only a model that has not learnt from the held-out rows can show how sure it is."""
        task = self.task
        rows = task.held_out
        scores = self._rehearsal(candidate).structure.scores(task.values(candidate.features, rows))
        biased = task.balanced or task.positive is not None or not task.threat.attackers.all()
        return calibrate(scores, task.table.y[rows], task.weights[rows], biased)

    def train(
        self, candidate: Candidate, purpose: int, least_threshold: float = -np.inf
    ) -> Trained:
        """Return a newly trained model, with any threshold for `fpr=` set on the held-out rows.

        Rows that it has learnt from put that too low, hence `least_threshold`. They still guard
        it against a large tie of scores that has moved since the rehearsal.
        """
        task = self.task
        fpr = task.settings.fpr
        if purpose == FINAL:
            rows = task.train
        else:  # a threshold needs a model like the final one
            rows = task.fitting_rows(None if fpr else task.settings.plus.rows)
        aim = self._offsets(candidate, self._aim)
        structure: Forest | SavedNetwork
        if trainer_of(candidate.model.name).trees:
            structure, gains = self._fit_trees(candidate, rows, aim, quick=purpose == TRIAL)
        else:
            shorter = TWIN_SHORTER if purpose == TWIN else 1
            structure = self.networks.fit(*candidate, rows, aim, purpose, shorter)
            gains = {}
        if not fpr or task.positive is None:
            return Trained(structure, 0.0, gains)
        scores = structure.scores(task.values(candidate.features, task.negatives))
        margins = scores[:, task.positive] - np.delete(scores, task.positive, axis=1).max(1)
        cut = max(least_threshold, threshold_for_fpr(margins, fpr, task.weights[task.negatives]))
        return Trained(shifted(structure, self._offsets(candidate, cut)), cut, gains)

    def _fit_trees(
        self, candidate: Candidate, rows: np.ndarray, aim: np.ndarray, quick: bool
    ) -> tuple[Forest, dict[int, float]]:
        features, model = candidate
        model = model.updated(lightgbm=quickened(self.parameters) if quick else self.parameters)
        region = self.task.region(features, rows)
        # A bias would absorb an offset. Weighing the classes by it moves the boundary there.
        weights = self.task.metric_weights(rows) * softmax(aim)[region.labels]
        trainer = trainer_of(model.name)
        forest, gains = trainer.fit_trees(region, weights / weights.mean(), model, len(features))
        return forest, dict(zip(features, gains.tolist(), strict=True))

    def _offsets(self, candidate: Candidate, cut: float) -> np.ndarray:
        """Return what to add to each class's score, to move the positive one's threshold."""
        return np.where(np.arange(len(self._labels(candidate))) == self.task.positive, -cut, 0.0)

    def _labels(self, candidate: Candidate) -> list[str]:
        """Return the classes that it scores. A network's end with the last in the training rows."""
        table = self.task.table
        if trainer_of(candidate.model.name).trees:
            return table.labels
        return table.labels[: table.y[self.task.train].max() + 1]


def deciding_by(structure: Forest | SavedNetwork, model: Model) -> Model:
    """Return the model as `structure` alone would decide, which for trees is compiled."""
    scores = structure.scores
    if isinstance(structure, Forest):
        scores = partial(compiled_scores, structure)
    return replace(
        model, structure=structure, scores=scores, predict=lambda values: scores(values).argmax(1)
    )


def calibrate(
    scores: np.ndarray, labels: np.ndarray, weights: np.ndarray, biased: bool
) -> Calibration:
    """Fit a temperature to held-out scores, and if `biased` a constant for each class too.

    The targets are smoothed as Platt's are, so that separable rows do not yield certainty.
    """
    classes = scores.shape[1]
    scores = np.maximum(scores - scores.max(1, keepdims=True), HOPELESS)
    doubt = 1 / (np.bincount(labels)[labels, None] + 2)
    targets = np.where(np.arange(classes) == labels[:, None], 1 - doubt, doubt / (classes - 1))
    shares = weights[:, None] / weights.sum()

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        log_probabilities = log_softmax(parameters[0] * scores + parameters[1:], axis=1)
        errors = shares * (np.exp(log_probabilities) - targets)
        loss = -(shares * targets * log_probabilities).sum()
        return loss, np.r_[(errors * scores).sum(), errors.sum(0)]

    bias_bounds = (HOPELESS, -HOPELESS) if biased else (0, 0)
    bounds = [(1e-3, 1e3), *[bias_bounds] * classes]
    best = minimize(loss_and_gradient, np.r_[1.0, np.zeros(classes)], jac=True, bounds=bounds)
    scale, *bias = best.x.tolist()
    return Calibration(scale, bias)
