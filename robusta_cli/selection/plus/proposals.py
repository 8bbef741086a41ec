"""Where candidate subsets come from. Each source ranks the features, and its first k are judged."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from robusta_cli.problem import Problem, Rows
from robusta_cli.selection.base import first
from robusta_cli.selection.baselines import RANKED_AT_LEAST, lasso_ranking
from robusta_cli.selection.evaluators import TrainingRows
from robusta_cli.selection.plus.pruning import bound_order, pruning_order, spread_over_budget
from robusta_cli.selection.plus.tournament import ATTACKED_ROWS, Tournament
from robusta_cli.selection.plus.twin import thinned
from robusta_cli.selection.rankings import best_first

LASSO = "multi-task LASSO"
BATCH = 256
MOST_SWAMPED = 0.5  # of the sturdiest feature's spread, by pruning's budget
MOST_COLUMNS = 2048  # in a regression
BOUND_POOL = 3  # pruning for the proof starts from this many times the size it aims at
THINNING_POOL = 2  # and thinning from this many
ATTACKED_SHARE = 0.5  # of the regression's squared error
LEAST_PENALTY = 1e-3  # of the mean
Orders = dict[str, list[int]]


class Moments:
    """Forward selection for a classifier that never sees an attack.

    Ridge regression is fitted on clean rows, and scored on attacked ones too. The products of
    columns and one-hot classes score every candidate at once, and nothing is random.
    """

    def __init__(
        self, problem: Problem, rows: Rows, attacked: Tensor | None, budgets: Tensor
    ) -> None:
        """The ridge weighs on each column by the square of its budget."""
        squares = budgets.double().cpu().square()
        self.penalties = (squares / squares.mean()).nan_to_num(1).clamp(min=LEAST_PENALTY)
        weights = problem.row_weights(rows.labels, rows.weights)
        classes = torch.eye(problem.n_classes, device=problem.device)[rows.labels]
        center = weights @ rows.columns
        y = classes - weights @ classes

        def products(columns: Tensor) -> list[Tensor]:
            x = columns - center
            return [((x.T * weights) @ other).double().cpu() for other in (x, y)]

        self.fitted = self.scored = products(rows.columns)
        if attacked is not None:
            both = zip(self.fitted, products(attacked), strict=True)
            self.scored = [torch.lerp(*pair, ATTACKED_SHARE) for pair in both]

    def order(self, ridge: float, count: int, start: list[int]) -> list[int]:
        """Return `count` columns: `start`, then always the one that lowers the error most."""
        gram, covariances = self.fitted
        scored_gram, scored_covariances = self.scored
        unit = float(gram.diagonal().mean()) or 1.0
        gram = gram + ridge * unit * self.penalties.diag()
        chosen = list(start)
        while len(chosen) < min(count, len(gram)):
            # A column joins through its residual: the part that the chosen ones cannot explain.
            chosen_gram = gram[chosen][:, chosen]
            explained = torch.linalg.solve(chosen_gram, gram[chosen])
            slopes = covariances - explained.T @ covariances[chosen]
            slopes /= (gram.diagonal() - (explained * gram[chosen]).sum(0))[:, None]
            cross = scored_gram[chosen]
            coefficients = torch.linalg.solve(chosen_gram, covariances[chosen])
            errors = scored_covariances - cross.T @ coefficients
            errors = errors - explained.T @ errors[chosen]
            sizes = (explained * (cross[:, chosen] @ explained - 2 * cross)).sum(0)
            sizes += scored_gram.diagonal()
            gains = (slopes * (2 * errors - slopes * sizes[:, None])).sum(1)
            gains[chosen] = -torch.inf
            chosen.append(int(gains.argmax()))
        return chosen


class Proposals:
    def __init__(self, tournament: Tournament, top: int) -> None:
        self.tournament = tournament
        self.top = top
        self.problem = tournament.problem
        self.settings = tournament.settings
        self.steps = max(1, self.settings.plus.steps // 2)

    def orders(self) -> Orders:
        """Return each source's ranking. The steadiest come first, and so win a near-tie."""
        plus = self.settings.plus
        tournament = self.tournament
        provable = tournament.trainer.provable and not self.problem.extractor
        goal = min(len(self.problem.names), 2 * self.top) if provable else self.top
        orders: Orders = {}
        makers: dict[str, Callable[[], list[int]]] = {
            f"least squares, ridge {ridge:g}": partial(self._forward, ridge)
            for ridge in plus.ridges
        }
        makers[LASSO] = self._lasso
        for factor in self._factors():
            pruned = f"pruning at {factor:.2g}ε"
            makers[pruned] = partial(self._pruned, factor, goal)
            if provable:
                makers["pruning on the bound"] = partial(self._on_the_bound, orders, pruned)
                break
        for source, make in makers.items():
            if not (orders and tournament.context.out_of_time):
                orders[source] = tournament.proposal(source, make)
        return orders

    def thinned(self, order: list[int], size: int) -> list[int]:
        pool = first(self.problem, order, THINNING_POOL * size)
        rows, attacked = self._sample
        assert attacked is not None
        steps = self.steps // 2
        seed = self.settings.seed
        return thinned(self._training_rows, pool, size, rows, attacked, steps, seed)

    def _factors(self) -> list[float]:
        """Return the multiples of the budget to prune at. What a defence can make of a budget
        that swamps every feature is no guide for a classifier without one."""
        factors = self.settings.plus.pruning
        if self.tournament.trainer.reads_threat or not factors:
            return list(factors)
        sturdiest = spread_over_budget(self._training_rows, self.problem.column_threat).max()
        ceiling = MOST_SWAMPED * float(sturdiest)
        return list(dict.fromkeys(min(factor, ceiling) for factor in factors))

    @cached_property
    def _training_rows(self) -> TrainingRows:
        return TrainingRows(self.problem, BATCH, self.settings.seed)

    @cached_property
    def _sample(self) -> tuple[Rows, Tensor | None]:
        """Some fitting rows, and what the twin's attack makes of them, if there is a twin."""
        numbers = self.problem.numbers("fit", ATTACKED_ROWS)
        return self.problem.train[numbers], self.tournament.twin_examples(numbers)

    @cached_property
    def _columns(self) -> np.ndarray:
        columns = self.problem.columns_of(self.tournament.screened).cpu().numpy()
        return np.sort(columns[:MOST_COLUMNS])

    @cached_property
    def _moments(self) -> Moments:
        rows, attacked = self._sample
        columns = self._columns
        moved = None if attacked is None else attacked[:, columns]
        budgets = torch.maximum(*self.problem.column_threat.box.budgets(rows.columns)).mean(0)
        rows = rows.only(rows.labels.new_tensor(columns))
        return Moments(self.problem, rows, moved, budgets[columns])

    def _completed(self, ranking: np.ndarray) -> list[int]:
        rest = best_first(self.tournament.relevance)
        return first(self.problem, [*ranking, *rest], len(self.problem.names))

    def _forward(self, ridge: float) -> list[int]:
        owners = self.problem.feature_of_column[self._columns]
        start = np.flatnonzero(np.isin(owners, self.problem.keep)).tolist()
        count = len(start) + THINNING_POOL * self.top
        return self._completed(owners[self._moments.order(ridge, count, start)])

    def _lasso(self) -> list[int]:
        count = max(self.top, RANKED_AT_LEAST)
        among = self._columns
        make = partial(lasso_ranking, self.problem, "classes", count, among)
        config = {"count": count, "features": len(self.tournament.screened)}
        return self._completed(self.tournament.context.remember("lasso", config, make)["ranking"])

    def _pruned(self, factor: float, goal: int) -> list[int]:
        seed = self.settings.seed
        context = self.tournament.context
        return pruning_order(self._training_rows, factor, goal, self.steps, seed, context)

    def _on_the_bound(self, orders: Orders, source: str) -> list[int]:
        pool = first(self.problem, orders[source], BOUND_POOL * self.top)
        return bound_order(self.problem, pool, self.top, self.settings)
