"""Choosing the columns, the model and the trade-off to export. No test row is seen here."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax
from sklearn.metrics import average_precision_score

from robusta_cli.classifiers.catalog import DEFAULT, TRAINERS, Shape, trainer_of
from robusta_cli.presentation.intervals import paired
from robusta_cli.progress import Context, Deadline, State
from robusta_cli.report.selection import EVERYTHING, FROZEN, RANKED, SEARCHED, Tried
from robusta_cli.select.candidates import Candidate, Candidates
from robusta_cli.select.settings import SEARCH
from robusta_cli.threats.verdicts import Kind

SEARCH_SHARE = 0.5  # of a time limit
DIAL = (0.1, 0.4, 0.7, 1.0)  # the share of the loss on clean rows
HALVINGS = 2  # of the dial's step in which `max_clean_loss` is reached
DROPPED = (0.02, 0.05, *[0.1] * 10)  # the share of the gain that each step towards fewer gives up
OTHER_MODEL = 0.5  # points that it must clearly gain, since only trees have a model.txt
NARROW_MARGIN = 0.04  # holds to about 1.1 times the budget, where none fails at 1.01
TRYING = "Trying models"


class Merit(NamedTuple):
    """A candidate's scores on the validation rows."""

    clean: float
    robust: float


class Judge:
    """Compares candidates on the validation rows."""

    def __init__(self, candidates: Candidates) -> None:
        self.candidates = candidates
        self.task = candidates.task
        self.labels = self.task.table.y[self.task.validation]
        self.weights = self.task.weights[self.task.validation]
        self.least_clean: float | None = None  # the score that `max_clean_loss` allows

    def best(self, pool: Sequence[Candidate]) -> Candidate:
        """Return the most robust within the loss, or at the rate of false alarms. With neither
        set, the first stands until another is clearly ahead, since on few rows the best of several
        is mostly the luckiest."""
        if self.least_clean is not None:
            within = list(filter(self.within_loss, pool))
            if within:
                return max(within, key=lambda candidate: self.merit(candidate)[::-1])
            return max(pool, key=self.merit)
        if self.task.settings.fpr:
            return max(pool, key=self._caught)
        best = pool[0]
        for other in pool[1:]:
            margin = 0 if other.model.name == pool[0].model.name else OTHER_MODEL
            if self.clearly_ahead(other, best, margin) and not self._catches_more(best, other):
                best = other
        return best

    def score(self, candidate: Candidate, kind: Kind) -> float:
        return self.candidates.validate(candidate).score(kind, self.task.balanced, self.weights)

    def merit(self, candidate: Candidate) -> Merit:
        return Merit(self.score(candidate, "clean"), self.score(candidate, self._kind(candidate)))

    def within_loss(self, candidate: Candidate) -> bool:
        return self.least_clean is None or self.score(candidate, "clean") >= self.least_clean - 1e-6

    def no_worse(self, first: Candidate, second: Candidate) -> bool:
        # At one threshold, few rows differ, and a worse model is often level by chance.
        if self.task.settings.fpr and self._precision(first) < self._precision(second):
            return False
        return bool(np.greater_equal(self.merit(first), self.merit(second)).all())

    def clearly_ahead(self, first: Candidate, second: Candidate, margin: float = 0) -> bool:
        lead = paired(self._worth(first), self._worth(second), self.labels, self.task.balanced)
        return lead.low > margin

    def _precision(self, candidate: Candidate) -> float:
        """Return the average precision, over all thresholds."""
        task = self.task
        values = task.values(candidate.features, task.validation)
        scores = log_softmax(self.candidates.trial(candidate).structure.scores(values), axis=1)
        return average_precision_score(
            self.labels == task.positive, scores[:, task.positive], sample_weight=self.weights
        )

    def _caught(self, candidate: Candidate) -> list[float]:
        """Return the weight of the positive rows that are caught under attack, and clean."""
        rows = self.labels == self.task.positive
        hits = self._holds(candidate), self.candidates.validate(candidate).clean
        return [self.weights[rows] @ hit[rows] for hit in hits]

    def _catches_more(self, first: Candidate, second: Candidate) -> bool:
        """Where only some classes attack, only the user may let more of them through."""
        attackers = self.task.threat.attackers
        rows = attackers[self.labels]
        if attackers.all() or not rows.any():
            return False
        return paired(self._holds(first)[rows], self._holds(second)[rows]).low > 0

    def _worth(self, candidate: Candidate) -> np.ndarray:
        """Return what each row adds to the objective."""
        clean = self.candidates.validate(candidate).clean
        worth = self.task.objective(clean, self._holds(candidate))
        return worth * self.weights / self.weights.mean()

    def _holds(self, candidate: Candidate) -> np.ndarray:
        """Return the rows that count as robust."""
        return getattr(self.candidates.validate(candidate), self._kind(candidate))

    def _kind(self, candidate: Candidate) -> Kind:
        """A model that is made for its proof is judged by it."""
        proved = self.candidates.validate(candidate).provable
        return "certified" if proved and trainer_of(candidate.model.name).provable else "white_box"


class Choice:
    """The search among candidates, and what it has seen on the way."""

    def __init__(self, candidates: Candidates, deadline: Deadline) -> None:
        self.candidates = candidates
        self.deadline = deadline
        self.task = candidates.task
        self.settings = self.task.settings
        self.judge = Judge(candidates)
        self.sources: dict[tuple[int, ...], str] = {}  # of each subset tried
        self.dial: list[Candidate] = []  # from fully defended to undefended
        self.trade_off: list[State] = []  # the best of each size
        self.searched: Candidate | None = None  # on the columns of `method=`
        self.cautions: list[str] = []

    def run(self, baseline_score: float | None = None) -> Candidate:
        """Return the winner. Start from the best defended, and let the validation rows overrule it.

        `max_clean_loss` counts from `baseline_score`, or else from the undefended trees' score.
        """
        settings = self.settings
        if settings.max_clean_loss is not None:
            reference = self._undefended_score() if baseline_score is None else baseline_score
            self.judge.least_clean = reference - settings.max_clean_loss
        trainer = trainer_of(settings.model.name)
        worth_turning = trainer.ranks or settings.max_clean_loss is not None
        turning = settings.dial and "clean_weight" in trainer.uses and worth_turning

        if settings.ranked:
            clean_weight = DIAL[1] if turning else settings.model.clean_weight
            everything = self._of(EVERYTHING, self.task.features, clean_weight=clean_weight)
            start = self._within_k(self._without_weakest(everything, 0))
        else:
            start = self._searched()
        if turning:
            self._turn_dial(start)
        best = self.judge.best([*(self.dial or [start]), *self._validated(self._others(start))])
        if turning and trainer_of(best.model.name).ranks and settings.model.margin is None:
            best = self._with_less_margin(best)
        if settings.ranked and best.model.name == settings.model.name:
            best = self._fewer(best)
        if self.candidates.validated:
            self.candidates.validate(best)  # so that it is among those tried
        if not self.judge.within_loss(best):
            self._caution_of_loss(best, baseline_score is not None)
        return best

    def tried(self, candidate: Candidate, chosen: bool) -> Tried:
        model = candidate.model
        uses = trainer_of(model.name).uses
        defended = "evasions" in uses and model.clean_weight < 1
        proved = self.candidates.validate(candidate).provable
        return Tried(
            source=self.sources[candidate.features],
            size=len(candidate.features),
            model=model.name,
            clean=self.judge.score(candidate, "clean"),
            white_box=self.judge.score(candidate, "white_box"),
            certified=self.judge.score(candidate, "certified") if proved else None,
            chosen=chosen,
            clean_weight=model.clean_weight if "clean_weight" in uses else None,
            evasions=defended and model.evasions and self.task.can_swap(candidate.features),
        )

    def dial_points(self, winner: Candidate) -> list[Tried]:
        """Return the dial from its undefended end. The winner may have dropped columns since."""
        if len(self.dial) < 2:
            return []
        on_dial = self.sources[winner.features] != FROZEN
        return [
            self.tried(
                point, on_dial and point.model == winner.model.updated(margin=point.model.margin)
            )
            for point in self.dial[::-1]
        ]

    def _undefended_score(self) -> float:
        undefended = self._of(EVERYTHING, self.task.features, name=DEFAULT, clean_weight=1)
        return self.judge.score(undefended, "clean")

    def _searched(self) -> Candidate:
        """Return the candidate on the columns of `method=`."""
        context = Context(self.deadline.progress, deadline=self.deadline.share(SEARCH_SHARE))
        selection = self.candidates.networks.search(self.settings, context)
        self.trade_off = selection.details.get("trade_off", [])
        self.searched = self._of(SEARCHED, selection.features)
        if context.out_of_time:
            self.deadline.skipped.append("the end of the search")
        if context.out_of_time and self.settings.method.name == SEARCH:
            late = "Nothing was selected within the time limit"
            if len(selection.features) == len(self.task.features) > 1:
                self.cautions.append(f"{late}: every column is kept.")
            elif len(self.trade_off) == 1 and not self.settings.k:
                self.cautions.append(f"{late}: no smaller subset was tried.")
        return self.searched

    def _turn_dial(self, start: Candidate) -> None:
        points = [self.candidates.of(*start, clean_weight=weight) for weight in DIAL]
        self.dial = self._validated(dict.fromkeys(points))
        for _ in range(HALVINGS):
            within = list(map(self.judge.within_loss, self.dial))
            if within[:1] != [False] or not any(within):
                break
            place = within.index(True)
            ends = [point.model.clean_weight for point in self.dial[place - 1 : place + 1]]
            between = self.candidates.of(*start, clean_weight=round(sum(ends) / 2, 3))
            self.dial[place:place] = self._validated([between])

    def _with_less_margin(self, wide: Candidate) -> Candidate:
        """Train nearer to the budget where the wide margin clearly costs too much there."""
        if wide.model.clean_weight < 1:
            for narrow in self._validated([self.candidates.of(*wide, margin=NARROW_MARGIN)]):
                is_best = self.judge.best([wide, narrow]) == narrow
                if is_best and self.judge.clearly_ahead(narrow, wide):
                    return narrow
        return wide

    def _others(self, start: Candidate) -> Iterator[Candidate]:
        """Yield what else is likely to win: columns that need no defence, or another model."""
        task = self.task
        if self.settings.model.clean_weight == 1:  # the user wants no defence, nor one of these
            return
        if self.settings.any_columns and 0 < len(task.frozen) < len(task.features):
            features = dict.fromkeys([*task.prepared.keep, *task.frozen])
            frozen = self._of(FROZEN, features)
            if self.settings.ranked or len(features) <= (self.settings.k or len(features)):
                yield self._within_k(frozen)
        # Trees overfit the few levels that the search tries, and may do better without them.
        flips = task.threat.flippable
        steady = [f for f in start.features if f in task.prepared.keep or not flips[f]]
        if (
            self.settings.ranked
            and set(steady) - set(task.frozen)
            and steady != list(start.features)
        ):
            yield self._of(RANKED, steady, clean_weight=start.model.clean_weight)
        if self.settings.any_model and task.narrowed() is task:
            moving = int(task.threat.movable.sum())
            shape = Shape(len(task.train), moving, task.can_swap(start.features))
            for name, trainer in TRAINERS.items():
                if trainer.suits(shape):
                    yield self.candidates.of(start.features, self.settings.model, name=name)

    def _within_k(self, candidate: Candidate) -> Candidate:
        """Drop the third of the columns with the least gain, again and again."""
        k = self.settings.k
        while k and len(candidate.features) > k:
            size = max(k, 2 * len(candidate.features) // 3)
            if self.deadline.seconds_left < 0:
                size = k
            ranked = by_gain(self.candidates.trial(candidate).gains, self.task.prepared.keep)
            candidate = self._narrowed(candidate, ranked[:size])
        return candidate

    def _fewer(self, full: Candidate) -> Candidate:
        """Take fewer columns only where they lose nothing, neither clean nor under attack."""
        best = full
        steps = [full]
        for share in self.deadline.each(TRYING, DROPPED):
            smaller = self._without_weakest(steps[-1], share)
            if smaller != steps[-1]:
                steps.append(smaller)
            if self.judge.no_worse(smaller, full):
                best = smaller
            elif share == DROPPED[-1] or self.judge.clearly_ahead(full, smaller):
                break
        self.trade_off = list(map(self._trade_off_point, reversed(steps)))
        without_unread = self._without_weakest(best, 0)
        return without_unread if self.judge.within_loss(without_unread) else best

    def _trade_off_point(self, candidate: Candidate) -> State:
        """Return the candidate's figures, as Robusta+ records those of its own."""
        merit = self.judge.merit(candidate)
        return {
            "features": list(candidate.features),
            "source": self.sources[candidate.features],
            "worth": self.task.objective(*merit),
            "clean": merit.clean,
            "attacked": self.judge.score(candidate, "white_box"),
            "certified": merit.robust,
        }

    def _without_weakest(self, candidate: Candidate, max_lost_share: float) -> Candidate:
        gains = self.candidates.trial(candidate).gains
        keep = self.task.prepared.keep
        kept = drop_weakest(by_gain(gains, keep), gains, max_lost_share, max(1, len(keep)))
        return self._narrowed(candidate, kept)

    def _narrowed(self, wide: Candidate, features: list[int]) -> Candidate:
        narrow = self.candidates.narrowed(wide, features)
        source = FROZEN if self.sources[wide.features] == FROZEN else RANKED
        self.sources.setdefault(narrow.features, source)
        return narrow

    def _of(self, source: str, features: Iterable[int], **changes: object) -> Candidate:
        """Return the model that was asked for, with these changes, on columns from `source`."""
        candidate = self.candidates.of(features, self.settings.model, **changes)
        self.sources.setdefault(candidate.features, source)
        return candidate

    def _validated(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Return the candidates that there is time to try."""
        validated = []
        for candidate in self.deadline.each(TRYING, candidates):
            self.candidates.validate(candidate)
            validated.append(candidate)
        return validated

    def _caution_of_loss(self, best: Candidate, from_baseline: bool) -> None:
        caution = (
            f"No model is within max_clean_loss, which needs {self.judge.least_clean:.1f} on the "
            f"validation rows. The most accurate was taken, with "
            f"{self.judge.score(best, 'clean'):.1f}."
        )
        if from_baseline:
            caution += " The baseline's score is too high if it was trained on them."
        self.cautions.append(caution)


def by_gain(gains: Mapping[int, float], required: Collection[int]) -> list[int]:
    """Return the features from the greatest gain to the least, but the required ones first."""
    return sorted(gains, key=lambda feature: (feature not in required, -gains[feature]))


def drop_weakest(
    ranked: list[int], gains: Mapping[int, float], max_lost_share: float, n_required: int
) -> list[int]:
    """Return `ranked` without its last features, giving up at most that share of the gain."""
    affordable = max_lost_share * sum(gains.values())
    kept = list(ranked)
    while len(kept) > n_required and gains[kept[-1]] <= affordable:
        affordable -= gains[kept.pop()]
    return kept
