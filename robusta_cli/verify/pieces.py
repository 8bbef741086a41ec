"""One row against a forest plus a linear part, as a mixed-integer program (Kantchelian et al.,
2016). It holds the whole threat: box, swaps, ball and relations."""

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, OptimizeResult, milp

from robusta_cli.threats.region.leaves import Leaves
from robusta_cli.threats.region.relations import Relations
from robusta_cli.threats.region.states import BLANK, Choices, array
from robusta_cli.threats.spec.resolved import ROUNDING

FIRST_TANGENTS = (1, 0.6, 0.35, 0.2, 0.1, 0.04)  # in radii of an ℓ2 ball


class PieceProgram:
    """The variables are, in order:

    - for each state within reach, whether its feature is in that state or a later one;
    - for each leaf within reach, whether the row lands there;
    - for each number that matters within its bin, its change, and then its share of the ball.
    """

    def __init__(self, leaves: Leaves, choices: Choices, slopes: np.ndarray | None) -> None:
        """`choices` is of one row. `slopes` (classes, columns) is the linear part."""
        self.leaves, self.choices, self.slopes = leaves, choices, slopes
        threat, states = choices.region.threat, leaves.states
        self.ball, relations = threat.ball, threat.relations
        self.state = np.flatnonzero(choices.open[0])
        self.leaf = np.flatnonzero(leaves.reachable(choices)[:, 0])
        self.owner = states.owner[self.state]
        low, high = (
            array(limit[0]) - choices.x[0] for limit in (choices.region.low, choices.region.high)
        )
        linear = [slopes, relations and array(relations.weights)]
        used = np.vstack([0 * low[None] > 0, *(part != 0 for part in linear if part is not None)])
        self.column = np.flatnonzero(used.any(0) & (low < high))
        low, high = low[self.column], high[self.column]
        whole = choices.integer[states.starts[states.feature[self.column]]]
        whole &= choices.x[0, self.column] % 1 == 0  # a stray fraction relaxes its column
        unit = np.where(whole, 1, np.maximum(-low, high))

        sizes = len(self.state), len(self.leaf), len(unit), len(unit)
        later, self.lands, steps, self.shares = (
            sparse.eye_array(size, sum(sizes), k=start, format="csr")
            for size, start in zip(sizes, np.cumsum([0, *sizes]), strict=False)
        )
        first = np.diff(self.owner, prepend=-1) != 0
        self.bounds = Bounds(
            np.concatenate([first, np.zeros(sizes[1]), low / unit, 0 * unit]),
            np.concatenate([np.ones(sizes[0] + sizes[1]), high / unit, 0 * unit + 1]),
        )
        self.whole = np.concatenate([np.ones(sizes[0]), np.zeros(sizes[1]), whole, 0 * unit])
        self.constraints: list[LinearConstraint] = []
        following = sparse.diags_array(1.0 * ~first[1:], offsets=1, shape=(sizes[0],) * 2)
        self.chosen = later - following @ later
        self.change = sparse.diags_array(unit) @ steps
        self._require(self.chosen, 0, np.inf)
        self._require(choices.flips[:, self.state] @ self.chosen, 0, states.flips)
        self._require(choices.deletions[:, self.state] @ self.chosen, 0, states.deletions)
        self._trees(later)
        self._bins(steps, unit)
        if relations:
            self._relations(relations)
        if self.ball:
            self._ball()

    def _require(
        self, sums: sparse.sparray, low: np.ndarray | float, high: np.ndarray | float
    ) -> None:
        if sums.shape[0]:
            self.constraints.append(LinearConstraint(sparse.csr_array(sums), low, high))

    def _in_leaves(self, first: np.ndarray, end: np.ndarray) -> sparse.csr_array:
        """Sum, for each range of leaves, those within reach."""
        first, end = self.leaf.searchsorted(first), self.leaf.searchsorted(end)
        ends = np.cumsum([0, *(end - first)])
        places = np.arange(ends[-1]) + np.repeat(first - ends[:-1], end - first)
        ranges = sparse.csr_array(
            (np.ones(len(places)), places, ends), (len(first), len(self.leaf))
        )
        return ranges @ self.lands

    def _trees(self, later: sparse.csr_array) -> None:
        """A row lands in one leaf of each tree, and in a branch only if it meets the condition."""
        leaves, owner = self.leaves, self.leaves.states.owner
        starts = leaves.tree_starts
        self._require(self._in_leaves(starts, np.append(starts, len(leaves.value))[1:]), 1, 1)
        following = self.state.searchsorted(np.arange(len(owner)))
        same = np.flatnonzero(np.append(self.owner, -1)[following] == owner)
        from_there = sparse.csr_array(
            (np.ones(len(same)), (same, following[same])), (len(owner), len(self.state))
        )
        condition, first, end = leaves.branches.T
        counts = leaves.runs @ np.cumsum(self.choices.open[0, ::-1])[::-1]
        feature = owner[leaves.runs.indices[leaves.runs.indptr[:-1]]]
        certain = counts == np.bincount(self.owner)[feature]
        live = ~certain[condition] & (self.leaf.searchsorted(first) < self.leaf.searchsorted(end))
        met = leaves.runs[condition[live]] @ from_there @ later
        self._require(met - self._in_leaves(first[live], end[live]), 0, np.inf)

    def _own_states(self, values: np.ndarray) -> sparse.csr_array:
        """Give each changing number the value, among `values` (states,), of its chosen state."""
        own = self.leaves.states.feature[self.column, None] == self.owner
        return sparse.csr_array(own * values[self.state]) @ self.chosen

    def _bins(self, steps: sparse.csr_array, unit: np.ndarray) -> None:
        """A number lies in its chosen bin. A deleted one counts as unchanged."""
        choices, per_unit = self.choices, sparse.diags_array(1 / unit)
        low, high = (np.where(choices.moves, end - choices.now, 0)[0] for end in choices.limits)
        self._require(steps - per_unit @ self._own_states(np.nan_to_num(low)), 0, np.inf)
        self._require(per_unit @ self._own_states(np.nan_to_num(high)) - steps, 0, np.inf)

    def _rise(self, weights: np.ndarray) -> sparse.csr_array:
        """Return how far the weighted sums (sums, columns) of the row's cells rise."""
        choices, states = self.choices, self.leaves.states
        before = (weights * np.nan_to_num(choices.x)) @ np.eye(states.features)[states.feature]
        cell = np.where(states.deletion, np.nan_to_num(states.deleted)[states.column], states.level)
        leap = weights[:, states.column] * cell - before[:, states.owner]
        swapped = sparse.csr_array((leap * (choices.flips | choices.deletions))[:, self.state])
        return swapped @ self.chosen + sparse.csr_array(weights[:, self.column]) @ self.change

    def _relations(self, relations: Relations) -> None:
        choices, states, region = self.choices, self.leaves.states, self.choices.region
        limits = array(relations.bounds_for(region)[0])
        weights = array(relations.weights)[limits < np.inf]
        room = limits[limits < np.inf] - weights @ np.nan_to_num(choices.x[0])
        rise = self._rise(weights)
        blank = np.isin(np.arange(len(states)), states.ends + BLANK) & choices.flips[0]
        blank |= choices.deletions[0] & array(relations.layout.blanked)[states.column]
        involved = (weights != 0) @ np.eye(states.features, dtype=bool)[states.feature]
        voids = involved[:, self.owner] & blank[self.state]
        most = abs(rise) @ np.maximum(-self.bounds.lb, self.bounds.ub)
        self._require(rise - sparse.csr_array(voids * most[:, None]) @ self.chosen, -np.inf, room)

    def _ball(self) -> None:
        """A bin costs what its nearest number does. A change within it is bounded by tangents."""
        assert self.ball
        if self.ball.radius == 0:
            return
        choices = self.choices
        spent = choices.spent(np.clip(choices.now, *choices.limits))[0]
        own = np.isin(self.owner, self.leaves.states.feature[self.column])
        total = (spent[self.state] * ~own)[None] @ self.chosen + self.shares.sum(0)
        self._require(total, 0, (1 + ROUNDING) ** self.ball.power)
        self._require(self.shares - self._own_states(spent), 0, np.inf)
        for length in FIRST_TANGENTS if self.ball.power == 2 else (1,):
            for sign in (1, -1):
                self._tangents(np.full(len(self.column), sign * length, float))

    def _lengths(self) -> sparse.csr_array:
        assert self.ball
        return sparse.diags_array(array(self.ball.up)[self.column] / self.ball.radius) @ self.change

    def _tangents(self, at: np.ndarray) -> None:
        assert self.ball
        slope, height = (2 * at, -(at**2)) if self.ball.power == 2 else (at, 0)
        self._require(self.shares - sparse.diags_array(slope) @ self._lengths(), height, np.inf)

    def tighten(self, solution: np.ndarray) -> bool:
        """Cut off a solution that is outside an ℓ2 ball, if it is."""
        if not self.ball or self.ball.power != 2 or self.ball.radius == 0:
            return False
        lengths = self._lengths() @ solution
        if (lengths**2 - self.shares @ solution).clip(0).sum() <= 1e-6:
            return False
        self._tangents(lengths)
        return True

    def exclude(self, solution: np.ndarray) -> None:
        """Rule out landing in all of this solution's leaves."""
        landed = self.lands @ solution > 0.5
        self.constraints.append(LinearConstraint(landed[None] @ self.lands, -1, landed.sum() - 1))

    def solve(self, target: int, least: float, seconds: float) -> OptimizeResult:
        """Look for a row on which `target` leads by `least`, and stop at the first found."""
        label, forest = int(self.choices.region.labels[0]), self.leaves.forest
        value = self.leaves.value[self.leaf]
        ahead = (value[:, target] - value[:, label]) @ self.lands
        least -= forest.base[target] - forest.base[label]
        if self.slopes is not None:
            slopes = self.slopes[target] - self.slopes[label]
            ahead = ahead + self._rise(slopes[None]).toarray()[0]
            least -= slopes @ self.choices.x[0]
        return milp(
            -ahead,
            constraints=[*self.constraints, LinearConstraint(ahead[None], least, np.inf)],
            integrality=self.whole,
            bounds=self.bounds,
            options={"time_limit": seconds, "mip_rel_gap": 1e9},
        )

    def rows(self, solution: np.ndarray) -> np.ndarray:
        """Return rows in the solution's states: its numbers as near as can be, then as solved."""
        choices, states = self.choices, self.leaves.states
        solved = choices.x.copy()
        change = self.change @ solution
        solved[0, self.column] = choices.x[0, self.column] + change
        solved = solved[:, states.column]
        solved = np.where(choices.integer & (solved != choices.now), solved.round(), solved)
        chosen = self.state[self.chosen @ solution > 0.5][None]
        values = choices.nearest, choices.inside(solved), np.clip(solved, *choices.limits)
        return np.vstack([choices.cells(chosen, each) for each in values])
