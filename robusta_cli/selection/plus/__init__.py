"""Robusta+: several sources propose subsets, and held-out rows decide among them."""

from dataclasses import asdict
from functools import partial
from itertools import product
from typing import Any

from robusta_cli.problem import Problem
from robusta_cli.progress import Context
from robusta_cli.selection.base import Selection, first
from robusta_cli.selection.plus.proposals import LASSO, Orders, Proposals
from robusta_cli.selection.plus.tournament import Candidate, Tournament
from robusta_cli.selection.rankings import best_first
from robusta_cli.settings.selection import SelectionSettings

USUAL_CEILING = 100  # without k
LADDER = 0.7  # each size tried is this much of the one above
HOPELESS = 3  # points of worth behind the leader
SINGLES = 3
THINNED = ", thinned"
THINNED_ORDERS = 2
FINALISTS = 4


def select(
    problem: Problem, settings: SelectionSettings, context: Context, estimator: Any = None
) -> Selection:
    """`estimator`, a scikit-learn classifier, judges the subsets in place of `model=`."""
    plus = settings.plus
    least = max(1, len(problem.keep))
    top = settings.k or max(least, min(USUAL_CEILING, len(problem.names)))
    tournament = Tournament(problem, settings, context, estimator)
    proposals = Proposals(tournament, top)
    orders = proposals.orders()
    reached = _enter_shrinking(tournament, orders, [top] if plus.exact else _sizes(top, least))
    if tournament.trainer.reads_threat:  # one more feature cannot undo a defence
        reached = len(tournament.standings()[0].features)
    if not plus.exact and reached <= plus.wrapper_size / LADDER:
        _enter_small(tournament, orders, range(least, min(top, plus.wrapper_size) + 1))
    if tournament.has_twin:
        leading = len(tournament.standings()[0].features)
        sizes = dict.fromkeys([settings.k or leading, leading])
        _enter_thinned(proposals, orders, [n for n in sizes if least < n < len(problem.names)])
    # A proof is what such a model is for, so no clean accuracy makes up for proving less.
    if tournament.trainer.provable and plus.clean_weight <= 0.5 and LASSO in orders:
        tournament.set_bar(first(problem, orders[LASSO], top), LASSO)
    finalists = tournament.play_off(FINALISTS)
    rivals = finalists
    tolerance = plus.tolerance
    if not settings.k:
        rivals = finalists + tournament.standings(eligible=True)
    elif tournament.trainer.provable:
        tolerance = 0
    tied = [rival for rival in rivals if rival.worth >= finalists[0].worth - tolerance]
    chosen = min(tied, key=partial(_preference, list(orders), bool(settings.k)))
    return Selection(chosen.features, {"trade_off": _trade_off([chosen, *tournament.standings()])})


def _preference(sources: list[str], sized: bool, candidate: Candidate) -> tuple[bool, int, int]:
    """The order among near-ties, in which no score has a part: a thinned subset if the size was
    given, then the fewest features, then the earliest source."""
    source = candidate.source.removesuffix(THINNED)
    unthinned = sized and source == candidate.source
    return unthinned, len(candidate.features), [*sources, source].index(source)


def _sizes(top: int, least: int) -> list[int]:
    sizes = {round(top * LADDER**rung) for rung in range(20)}
    return sorted((size for size in sizes if size >= least), reverse=True)


def _enter_shrinking(tournament: Tournament, orders: Orders, sizes: list[int]) -> int:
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


def _enter_small(tournament: Tournament, orders: Orders, sizes: range) -> None:
    """Among few features, one more can undo the rest, so the sizes follow no curve."""
    problem = tournament.problem
    for source, order in orders.items():
        for size in sizes:
            tournament.enter(first(problem, order, size), source)
    size = len(problem.keep) + 1
    if size in sizes:
        for feature in best_first(tournament.relevance)[size - 1 :][:SINGLES]:
            tournament.enter(first(problem, [feature], size), "a single feature")


def _enter_thinned(proposals: Proposals, orders: Orders, sizes: list[int]) -> None:
    tournament = proposals.tournament
    leading = dict.fromkeys(c.source for c in tournament.standings() if c.source in orders)
    for size, source in product(sizes, list(leading)[:THINNED_ORDERS]):
        if not tournament.context.out_of_time:
            name = source + THINNED
            thin = partial(proposals.thinned, orders[source], size)
            tournament.enter(tournament.proposal(f"{name} to {size}", thin), name)


def _trade_off(candidates: list[Candidate]) -> list[dict[str, Any]]:
    """The first of each size."""
    by_size = {len(candidate.features): candidate for candidate in reversed(candidates)}
    return [asdict(by_size[size]) for size in sorted(by_size)]
