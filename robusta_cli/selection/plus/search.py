"""Robusta+: pruning and a wrapper propose subsets, and validation rows decide among them."""

from dataclasses import asdict
from functools import partial
from typing import Any

from robusta_cli.errors import RobustaError
from robusta_cli.problem import Problem
from robusta_cli.progress import Context
from robusta_cli.selection.base import Selection, best_first, first, training_arrays
from robusta_cli.selection.plus.bound_pruning import bound_order
from robusta_cli.selection.plus.pruning import pruning_order
from robusta_cli.selection.plus.tournament import Candidate, Tournament
from robusta_cli.selection.plus.wrapper import quick_scores, wrapper_subsets
from robusta_cli.selection.quick_training import TrainingRows
from robusta_cli.selection.scores import f_score
from robusta_cli.settings.selection import SelectionSettings

USUAL_CEILING = 100  # without k
LADDER = 0.7  # each size tried is this much of the one above
HOPELESS = 5  # points of worth behind the leader
BATCH = 256
BOUND_POOL = 3  # pruning for the proof starts from this many times the size it aims at
POOL = 16  # the wrapper picks from this many of each ranking
FINALISTS = 3
CLOSE = 1  # points of worth: one training is too noisy to tell such subsets apart
EXTRA_TRAININGS = 2
Orders = dict[str, list[int]]


def select(
    problem: Problem, settings: SelectionSettings, context: Context, estimator: Any = None
) -> Selection:
    """`estimator`, a scikit-learn classifier, judges the subsets in place of `model=`."""
    plus, keep = settings.plus, problem.keep
    top = settings.k or max(len(keep), min(USUAL_CEILING, len(problem.names)))
    wrapped = 0 if plus.exact and top > plus.wrapper_size else min(top, plus.wrapper_size)
    if not (plus.pruning or wrapped > len(keep)):
        raise RobustaError(
            "Without plus.pruning, raise plus.wrapper_size: nothing proposes subsets."
        )
    tournament = Tournament(problem, settings, context, estimator)
    orders = _orders(tournament, top)
    if orders and estimator is not None:  # which may have no use for what suits a network
        orders["F score"] = _by_relevance(tournament)
    sizes = [top] if plus.exact else _sizes(top, max(1, len(keep)))
    reached = _climb_down(tournament, orders, sizes) if orders else 0
    if wrapped > len(keep) and reached <= wrapped / LADDER:
        subsets = tournament.proposal("wrapper", partial(_wrap, tournament, orders, wrapped))
        for subset in [s for s in subsets if len(s) == top or not plus.exact][:FINALISTS]:
            tournament.enter(subset, "wrapper")
    leader, *others = tournament.standings()[:FINALISTS]
    close = [other for other in others if other.worth > leader.worth - CLOSE]
    if close and not (tournament.trainer.deterministic or estimator is not None):
        for finalist in (leader, *close):
            tournament.enter(finalist.features, finalist.source, 1 + EXTRA_TRAININGS)
    return _choose(tournament.standings(), 0 if settings.k else plus.tolerance)


def _orders(tournament: Tournament, top: int) -> Orders:
    """Rank the features by pruning at each budget. For a provable model, the last run is on its
    bound, among the best of those before."""
    problem, settings, context = tournament.problem, tournament.settings, tournament.context
    provable = tournament.trainer.provable and not problem.extractor
    factors = settings.plus.pruning[:1] if provable else settings.plus.pruning
    goal = min(len(problem.names), 2 * top) if provable else top

    def prune(factor: float) -> list[int]:
        rows = TrainingRows(problem, BATCH, settings.seed)
        steps = settings.plus.steps // (1 + provable)
        return pruning_order(rows, factor, goal, steps, settings.seed, context)

    orders: Orders = {}
    for factor in factors:
        if not (orders and context.out_of_time):
            source = f"pruning at {factor:g}ε"
            orders[source] = tournament.proposal(source, partial(prune, factor))
    if provable and orders and not context.out_of_time:
        pool, source = first(problem, orders[source], BOUND_POOL * top), "pruning on the bound"
        orders[source] = tournament.proposal(
            source, lambda: bound_order(problem, pool, top, settings)
        )
    return orders


def _sizes(top: int, least: int) -> list[int]:
    sizes = {round(top * LADDER**rung) for rung in range(20)}
    return sorted((size for size in sizes if size >= least), reverse=True)


def _climb_down(tournament: Tournament, orders: Orders, sizes: list[int]) -> int:
    """Judge ever fewer features of the best order, until that is hopeless. Return the last size.

    Where the largest size is every feature, the orders first differ at the next.
    """
    problem = tournament.problem
    telling = next((size for size in sizes if size < len(problem.names)), sizes[0])

    def enter(source: str, size: int) -> float:
        return tournament.enter(first(problem, orders[source], size), source)

    source = max(orders, key=lambda source: enter(source, telling))
    for done, size in enumerate(sizes):
        tournament.context.progress.step("Judging subsets", done, len(sizes))
        if enter(source, size) < tournament.standings()[0].worth - HOPELESS and size < telling:
            break
    tournament.context.progress.step("Judging subsets", len(sizes), len(sizes))
    return size


def _by_relevance(tournament: Tournament) -> list[int]:
    problem, most = tournament.problem, tournament.settings.plus.rows
    return best_first(problem.by_feature(f_score(*training_arrays(problem, most)))).tolist()


def _wrap(tournament: Tournament, orders: Orders, most: int) -> list[list[int]]:
    problem, settings = tournament.problem, tournament.settings
    rankings = [_by_relevance(tournament), *orders.values()]
    pool = list(dict.fromkeys(feature for ranking in rankings for feature in ranking[:POOL]))
    scores = quick_scores(
        problem, tournament.objective, tournament.trainer.reads_threat, settings.seed
    )
    return list(map(list, wrapper_subsets(scores, pool, problem.keep, most, tournament.context)))


def _choose(standings: list[Candidate], tolerance: float) -> Selection:
    """Take the smallest subset within `tolerance` of the best, and keep the best of each size."""
    by_size = {len(candidate.features): candidate for candidate in reversed(standings)}
    trade_off = [by_size[size] for size in sorted(by_size)]
    chosen = next(each for each in trade_off if each.worth >= standings[0].worth - tolerance)
    return Selection(chosen.features, {"trade_off": list(map(asdict, trade_off))})
