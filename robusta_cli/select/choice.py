"""Choosing the columns, the model and the trade-off to export. No test row is seen here."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from robusta_cli.auditing.auditor import QUICK
from robusta_cli.classifiers.catalog import DEFAULT, TRAINERS, Shape, trainer_of
from robusta_cli.progress import State
from robusta_cli.select.baseline import Baseline
from robusta_cli.select.candidates import Candidate, Candidates
from robusta_cli.select.goal import AUTO, SEARCH, Goal
from robusta_cli.select.judge import Judge
from robusta_cli.selection.base import run_method
from robusta_cli.settings.selection import SelectionSettings
from robusta_cli.timetable import Deadline

SEARCHED, RANKED = "The search", "The model's own ranking"
EVERYTHING, FROZEN = "All columns", "Columns that cannot change"
SEARCH_SHARE = 0.5  # of a time limit
DIAL = (0.1, 0.4, 0.7, 1.0)  # the share of the loss on clean rows
HALVINGS = 2  # of the dial's step in which `max_clean_loss` is reached
DROPPED = (0.02, 0.05, *[0.1] * 10)  # the share of the gain that each step towards fewer gives up
TOO_MUCH = 3  # points of the clean score
TRYING = "Trying models"


@dataclass
class Choice:
    candidates: Candidates
    settings: SelectionSettings
    goal: Goal
    timetable: Deadline
    baseline: Baseline | None = None
    sources: dict[tuple[int, ...], str] = field(default_factory=dict)  # of each subset tried
    dial: list[Candidate] = field(default_factory=list)
    trade_off: list[State] = field(default_factory=list)
    searched: Candidate | None = None
    cut_short: bool = False

    def __post_init__(self) -> None:
        self.data, model, method = self.candidates.data, self.settings.model, self.settings.method
        self.problem, self.everything = self.data.problem, range(len(self.data.problem.names))
        self.any_model, self.any_columns = model.name == AUTO, method.name == AUTO
        self.model = DEFAULT if self.any_model else model.name
        self.trainer = trainer_of(self.model)
        self.ranked = self.any_columns and self.trainer.ranks
        if self.any_columns and not self.ranked:
            method = method.updated(name=SEARCH)
        self.settings = self.settings.updated(model=model.updated(name=self.model), method=method)
        self.frozen = self.data.threat.frozen.nonzero()[0].tolist()
        self.problem.check_size(self.settings.k)
        self.judge = Judge(self.candidates, self.settings.plus.clean_weight)

    def run(self) -> Candidate:
        """Start from the best defended, and let the validation rows overrule it."""
        if self.goal.max_clean_loss is not None:
            self.judge.least_clean = self._reference() - self.goal.max_clean_loss
        turning = "clean_weight" in self.trainer.uses and self.goal.dial
        turning &= self.trainer.ranks or self.goal.max_clean_loss is not None
        start = self._ranked(DIAL[1] if turning else None) if self.ranked else self._searched()
        pool = self._dial(start) if turning else [start]
        pool += self._tried(self._others(start))
        best = self.judge.best(pool)
        best = self._fewer(best) if self.ranked and best.model == self.model else best
        if self.candidates.validated:
            self.candidates.validate(best)
        return best

    def _reference(self) -> float:
        """Return the clean score that a loss is counted from."""
        if self.baseline:
            found = self.baseline.auditor(self.candidates.validation_rows).measure(QUICK, "none")
            return found.score("clean", self.problem.balanced)
        return self.judge.scores(self._of(EVERYTHING, self.everything, DEFAULT, 1))[0]

    def _searched(self) -> Candidate:
        context = self.timetable.share(SEARCH_SHARE)
        selection = run_method(self.problem, self.settings, context)
        self.cut_short = context.out_of_time and self.settings.method.name == SEARCH
        self.timetable.skipped += ["the end of the search"] if context.out_of_time else []
        self.trade_off = selection.details.get("trade_off", [])
        self.searched = self._of(SEARCHED, selection.features, self.model)
        return self.searched

    def _ranked(self, clean_weight: float | None) -> Candidate:
        """Evasions are slow to train on, so they are tried only where one box says too much."""
        at = partial(self._of, EVERYTHING, self.everything, self.model)
        start, evading = at(clean_weight, False), at(clean_weight, True)
        possible = evading != start and self.timetable.seconds_left > 0
        if possible and self.judge.scores(at(1))[0] - self.judge.scores(start)[0] > TOO_MUCH:
            start = self.judge.best([start, *self._tried([evading])])
        return self._within_k(self._dropping(start, share=0))

    def _dial(self, start: Candidate) -> list[Candidate]:
        at = partial(self.candidates.of, start.features, start.model, evasions=start.evasions)
        self.dial = self._tried(dict.fromkeys(map(at, DIAL)))
        for _ in range(HALVINGS):
            within = [self.judge.within_loss(each) for each in self.dial]
            if any(within) and (place := within.index(True)):
                pair = (each.clean_weight for each in self.dial[place - 1 : place + 1])
                self.dial[place:place] = self._tried([at(round(sum(pair) / 2, 3))])
        return list(self.dial) or [start]

    def _others(self, start: Candidate) -> Iterable[Candidate]:
        """What else is likely to win: columns that need no defence, or a model for this shape."""
        if self.any_columns and self.frozen and len(self.frozen) < len(self.everything):
            features = list(dict.fromkeys([*self.problem.keep, *self.frozen]))
            frozen = self._of(FROZEN, features, self.model)
            if self.ranked or len(features) <= (self.settings.k or len(features)):
                yield self._within_k(frozen)
        if self.any_model:
            threat = self.problem.threat
            swaps = threat.restrict(self.problem.columns_of(start.features)).swaps
            shape = Shape(len(self.problem.train), int(threat.movable.sum()), bool(swaps))
            for name, trainer in TRAINERS.items():
                if trainer.suits(shape):
                    yield self.candidates.of(start.features, name)

    def _within_k(self, candidate: Candidate) -> Candidate:
        """Drop the third of the columns with the least gain, again and again."""
        k = self.settings.k or len(candidate.features)
        while (size := len(candidate.features)) > k:
            hurried = self.timetable.seconds_left < 0
            candidate = self._dropping(candidate, size=k if hurried else max(k, 2 * size // 3))
        return candidate

    def _fewer(self, full: Candidate) -> Candidate:
        """Take fewer columns only where they lose nothing, neither clean nor under attack."""
        best, steps = full, [full]
        for share in self.timetable.each(TRYING, DROPPED):
            if (smaller := self._dropping(steps[-1], share)) != steps[-1]:
                steps.append(smaller)
            if self.judge.no_worse(smaller, full):
                best = smaller
            elif share == DROPPED[-1] or self.judge.clearly_ahead(full, smaller):
                break
        self.trade_off = [self._point(each) for each in reversed(steps)]
        used = self._dropping(best, share=0)
        return used if self.judge.within_loss(used) else best

    def _point(self, candidate: Candidate) -> State:
        """As the search records one."""
        found, weight = self.candidates.validate(candidate), self.judge.clean_weight
        clean, robust = self.judge.scores(candidate)
        return {
            "features": list(candidate.features),
            "source": self.sources[candidate.features],
            "worth": weight * clean + (1 - weight) * robust,
            "clean": clean,
            "attacked": found.score("white_box", self.problem.balanced),
            "certified": robust,
        }

    def _dropping(self, candidate: Candidate, share: float = 0, size: int = 0) -> Candidate:
        """Keep the `size` columns of most gain, or those that hold all but `share` of it."""
        gains, keep = self.candidates.gains(candidate), self.problem.keep
        order = sorted(gains, key=lambda feature: (feature not in keep, -gains[feature]))
        size, lost, most = size or len(order), 0.0, -1 if size else share * sum(gains.values())
        while size > max(1, len(keep)) and (lost := lost + gains[order[size - 1]]) <= most:
            size -= 1
        source = FROZEN if self.sources[candidate.features] == FROZEN else RANKED
        smaller = self._of(source, order[:size], *candidate[1:])
        self.candidates.narrow(candidate, smaller)
        return smaller

    def _of(self, source: str, features: Sequence[int], *model: Any) -> Candidate:
        candidate = self.candidates.of(features, *model)
        self.sources.setdefault(candidate.features, source)
        return candidate

    def _tried(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        tried = []
        for candidate in self.timetable.each(TRYING, candidates):
            self.candidates.validate(candidate)
            tried.append(candidate)
        return tried
