"""Robusta+: pruning and a wrapper propose subsets, and a real attack on validation rows decides."""

from typing import Any

import numpy as np

from robusta_cli.classifiers.catalog import trainer_of
from robusta_cli.errors import RobustaError
from robusta_cli.evaluation.validation import validate
from robusta_cli.problem import Problem
from robusta_cli.progress import Context, State
from robusta_cli.selection.base import Selection, best_first, first, training_arrays
from robusta_cli.selection.plus.pruning import pruning_order
from robusta_cli.selection.plus.wrapper import quick_score, wrapper_subsets
from robusta_cli.selection.quick_training import TrainingRows
from robusta_cli.selection.scores import f_score
from robusta_cli.settings.selection import SelectionSettings

USUAL_CEILING = 100  # without k
LADDER = 0.7  # each size tried is this much of the one above
BATCH = 256
POOL = 32  # the wrapper picks from this many of each ranking
FINALISTS = 3
EXTRA_TRAININGS = 2  # for each finalist: one training is too noisy to tell close subsets apart
SHORT_TRAINING = 5  # a candidate's defence gets this many times fewer steps or rows


class Tournament:
    """Candidate subsets and their validation accuracies. It is all that a checkpoint holds."""

    def __init__(self, problem: Problem, settings: SelectionSettings, context: Context) -> None:
        self.problem, self.settings, self.context = problem, settings, context
        self.state: State = context.checkpoint.load() or {"proposals": {}, "scores": {}}
        self.sources: dict[tuple[int, ...], tuple[list[int], str]] = {}
        self.trainings: dict[tuple[int, ...], int] = {}
        model = settings.model
        self.model = model.updated(
            steps=max(1, model.steps // SHORT_TRAINING), rows=max(2, model.rows // SHORT_TRAINING)
        )

    def proposal(self, name: str, make: Any) -> Any:
        if name not in self.state["proposals"]:
            self.state["proposals"][name] = make()
            self.context.checkpoint.offer(lambda: self.state)
        return self.state["proposals"][name]

    def worth(self, clean: float, attacked: float) -> float:
        weight = self.settings.plus.clean_weight
        return weight * clean + (1 - weight) * attacked

    def enter(self, features: list[int], source: str, trainings: int = 1) -> float:
        """Judge a subset, unless time is up and there is an answer already. Return its worth."""
        subset = tuple(sorted(features))
        scores = self.state["scores"].setdefault(str(subset), [])
        while len(scores) < trainings and not (self.sources and self.context.out_of_time):
            seed = self.settings.seed + len(scores)
            scores.append(validate(self.problem, subset, self.model, seed, self.settings.plus.rows))
            self.context.checkpoint.offer(lambda: self.state)
        if not scores:
            return -np.inf
        self.sources.setdefault(subset, (features, source))
        self.trainings[subset] = max(trainings, self.trainings.get(subset, 0))
        return self._point(subset)["worth"]

    def _point(self, subset: tuple[int, ...]) -> State:
        # A resumed run may hold more trainings than it has asked for so far.
        scores = self.state["scores"][str(subset)][: self.trainings[subset]]
        clean, attacked = np.mean(scores, axis=0).tolist()
        features, source = self.sources[subset]
        point = {"features": features, "source": source, "clean": clean, "attacked": attacked}
        return point | {"worth": self.worth(clean, attacked)}

    def standings(self) -> list[State]:
        return sorted(map(self._point, self.sources), key=lambda point: -point["worth"])


def _sizes(top: int, least: int) -> list[int]:
    sizes = {round(top * LADDER**rung) for rung in range(20)}
    return sorted((size for size in sizes if size >= least), reverse=True)


def select(problem: Problem, settings: SelectionSettings, context: Context) -> Selection:
    plus, seed, keep = settings.plus, settings.seed, problem.keep
    top = settings.k or max(len(keep), min(USUAL_CEILING, len(problem.names)))
    wrapped = 0 if plus.exact and top > plus.wrapper_size else min(top, plus.wrapper_size)
    if not (plus.pruning or wrapped > len(keep)):
        raise RobustaError(
            "Without plus.pruning, raise plus.wrapper_size: nothing proposes subsets."
        )
    tournament = Tournament(problem, settings, context)

    def prune(factor: float) -> list[int]:
        rows = TrainingRows(problem, BATCH, seed)
        return pruning_order(rows, factor, top, plus.steps, seed, context)

    orders: dict[str, list[int]] = {}
    for factor in plus.pruning:
        if not (orders and context.out_of_time):
            source = f"pruning at {factor:g}ε"
            orders[source] = tournament.proposal(source, lambda factor=factor: prune(factor))
    candidates = []
    if orders:
        best = max(
            orders, key=lambda source: tournament.enter(first(problem, orders[source], top), source)
        )
        sizes = _sizes(top, max(1, len(keep)))
        candidates = [(first(problem, orders[best], size), best) for size in sizes]

    def wrap() -> list[list[int]]:
        relevance = best_first(problem.by_feature(f_score(*training_arrays(problem, plus.rows))))
        rankings = [relevance.tolist(), *orders.values()]
        pool = list(dict.fromkeys(f for ranking in rankings for f in ranking[:POOL]))
        defended = settings.model.name in ("adversarial", "fdrop")
        score = quick_score(problem, tournament.worth, defended, seed)
        return [list(path) for path in wrapper_subsets(score, pool, keep, wrapped, context)]

    if wrapped > len(keep):
        candidates += [(subset, "wrapper") for subset in tournament.proposal("wrapper", wrap)]
    candidates = [pair for pair in candidates if len(pair[0]) == top or not plus.exact]
    for done, (features, source) in enumerate(candidates, 1):
        tournament.enter(features, source)
        context.progress.step("Judging subsets", done, len(candidates))
    for point in tournament.standings()[:FINALISTS]:
        if len(tournament.sources) > 1 and not trainer_of(settings.model.name).deterministic:
            tournament.enter(point["features"], point["source"], 1 + EXTRA_TRAININGS)
    return _choose(tournament.standings(), 0 if settings.k else plus.tolerance)


def _choose(standings: list[State], tolerance: float) -> Selection:
    """Take the smallest subset within `tolerance` of the best, and keep the best of each size."""
    by_size = {len(point["features"]): point for point in reversed(standings)}
    trade_off = [by_size[size] for size in sorted(by_size)]
    chosen = next(p for p in trade_off if p["worth"] >= standings[0]["worth"] - tolerance)
    return Selection(chosen["features"], {"trade_off": trade_off})
