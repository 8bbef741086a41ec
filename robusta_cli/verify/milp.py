"""Exact answers for networks, row by row, by a mixed-integer program (Tjeng et al., 2019)."""

import time
from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, OptimizeResult, milp
from torch import Tensor

from robusta_cli.classifiers.network import Network
from robusta_cli.threats.region.thermometer import ThermometerRegion
from robusta_cli.threats.region.threat import Region
from robusta_cli.verify.base import Verdicts, Verifier
from robusta_cli.verify.bounds import inputs_of, margin_bounds, unit_limits

SOLVER_MARGIN = 1e-4  # well above the solver's tolerances
INFEASIBLE = 2
FAIR_SHARES = 4  # a row may take this many times its share of the time that is left
LEAST_SECONDS = 1.0
MOST_SECONDS = 60.0


class Program:
    """Variables, and constraints on them. An expression is a matrix with a column for each
    variable so far; the first variable is the constant 1."""

    def __init__(self) -> None:
        self.low, self.high, self.whole = [1.0], [1.0], [False]
        self.rows: list[np.ndarray] = []

    def variables(self, low: np.ndarray, high: np.ndarray, whole: bool) -> np.ndarray:
        start = len(self.low)
        self.low += low.tolist()
        self.high += high.tolist()
        self.whole += [whole] * len(low)
        return np.eye(len(low), len(self.low), start)

    def switches(self, count: int) -> np.ndarray:
        return self.variables(np.zeros(count), np.ones(count), whole=True)

    def sum(self, *terms: np.ndarray) -> np.ndarray:
        """Add expressions and vectors of constants."""
        total = np.zeros((len(terms[0]), len(self.low)))
        for term in terms:
            term = term if term.ndim == 2 else term[:, None]
            total[:, : term.shape[1]] += term
        return total

    def at_least_zero(self, *terms: np.ndarray) -> None:
        self.rows.append(self.sum(*terms))

    def solve(self, ahead: np.ndarray, seconds: float) -> OptimizeResult:
        """Look for a point where `ahead` is not below zero, and stop at the first found."""
        goal = self.sum(ahead, np.array([SOLVER_MARGIN]))
        matrix = sparse.csr_array(np.vstack([goal, *map(self.sum, self.rows)]))
        return milp(
            -goal[0],
            constraints=LinearConstraint(matrix, 0, np.inf),
            integrality=self.whole,
            bounds=Bounds(self.low, self.high),
            options={"time_limit": seconds, "mip_rel_gap": 1e9},
        )


def _array(values: Tensor) -> np.ndarray:
    return values.cpu().numpy()


class RowProgram(Program):
    """All that the threat can make of one row, and the scores of the network there."""

    def __init__(self, network: Network, region: Region) -> None:
        super().__init__()
        self.region, self.inputs = region, inputs_of(network, region)
        seen = self.inputs.bits if isinstance(self.inputs, ThermometerRegion) else self.inputs
        x, low, high = (_array(values[0]) for values in (seen.x, seen.low, seen.high))
        free = low < high
        chosen = self.variables(low[free], high[free], whole=network.steps is not None)
        self.moved = self.sum(np.eye(len(x))[:, free] @ chosen, np.where(free, 0, x))
        if network.steps:  # a column's bits turn on in order
            later = _array(network.steps.column.diff() == 0) & free[1:] & free[:-1]
            self.at_least_zero(self.moved[:-1][later], -self.moved[1:][later])
        if isinstance(self.inputs, ThermometerRegion) and self.inputs.prices is not None:
            prices = _array(self.inputs.prices)
            self.at_least_zero(-prices @ self.moved, 1 + prices @ x)
        values = self._swapped(network, x, low, high)
        layers = network.layers_as(region.x)
        for (weight, bias), limits in zip(layers, unit_limits(layers, self.inputs), strict=False):
            values = self._relu(self.sum(_array(weight) @ values, _array(bias)), limits)
        self.scores = self.sum(_array(layers[-1][0]) @ values, _array(layers[-1][1]))

    def _swapped(
        self, network: Network, x: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> np.ndarray:
        """Add a switch for each move. A feature takes one at most, and then stays put."""
        self.made: list[np.ndarray] = []
        values, touched = self.moved, np.zeros((len(x), 1))
        column = network.steps.column if network.steps else slice(None)
        for kind in self.region.threat.swaps:
            moves = kind.distinct_moves
            rows = self.region.x.expand(len(moves), -1)
            after = kind.apply(rows, moves, self.region.active.expand(len(moves)))
            after = network.steps(after) if network.steps else after
            made = self.switches(len(moves))
            self.at_least_zero(-made.sum(0, keepdims=True), np.array([kind.count]))
            values = self.sum(values, (_array(after) - x).T @ made)
            touched = self.sum(
                touched, _array(kind.feature[column, None] == kind.owner[moves]) @ made
            )
            self.made.append(made)
        if self.made:
            self.at_least_zero(-touched, np.ones(len(x)))
            self.at_least_zero(self.moved, (low - x)[:, None] * touched, -low)
            self.at_least_zero(-self.moved, (x - high)[:, None] * touched, high)
        return values

    def _relu(self, before: np.ndarray, limits: Sequence[Tensor]) -> np.ndarray:
        low, high = (_array(limit[0]) for limit in limits)
        unsure = (low < 0) & (high > 0)
        passed, before = before * (low >= 0)[:, None], before[unsure]
        low, high = low[unsure], high[unsure]
        after, on = self.variables(0 * high, high, whole=False), self.switches(len(high))
        self.at_least_zero(after, -before)
        self.at_least_zero(high[:, None] * on, -after)
        self.at_least_zero(before, low[:, None] * on, -low, -after)
        return self.sum(passed, np.eye(len(unsure))[:, unsure] @ after)

    def row(self, solution: np.ndarray) -> Tensor:
        region = self.region
        point = torch.from_numpy(self.sum(self.moved) @ solution).to(region.x)[None]
        if isinstance(self.inputs, ThermometerRegion):
            point = self.inputs.cells_of(point.round())
        point = point.clamp(region.low, region.high)
        for kind, made in zip(region.threat.swaps, self.made, strict=True):
            for place in np.flatnonzero(self.sum(made) @ solution > 0.5):
                point = kind.apply(point, kind.distinct_moves[place, None], region.active)
        return point[0]


def _solve(network: Network, region: Region, deadline: float) -> Verdicts:
    safe, broken = torch.zeros_like(region.active), torch.zeros_like(region.active)
    examples = region.x.clone()
    for row, label in enumerate(region.labels.tolist()):
        if (left := deadline - (now := time.monotonic())) <= 0:
            break
        share = max(LEAST_SECONDS, FAIR_SHARES * left / (len(safe) - row))
        stop, part = now + min(left, share, MOST_SECONDS), region[row : row + 1]
        program, bounds = RowProgram(network, part), margin_bounds(network, part)[0]
        for target in bounds.argsort(descending=True)[
            : int((bounds >= -SOLVER_MARGIN).sum())
        ].tolist():
            ahead = program.scores[[target]] - program.scores[[label]]
            result = program.solve(ahead, max(0.01, stop - time.monotonic()))
            if result.x is not None:
                broken[row], examples[row] = True, program.row(result.x)
            if result.status != INFEASIBLE:
                break
        else:
            safe[row] = True
    return Verdicts(safe, broken, examples)


MILP = Verifier(lambda classifier, _: isinstance(classifier, Network), _solve, costly=True)
