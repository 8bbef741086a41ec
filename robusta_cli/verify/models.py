"""A model's scores around one row, as sums in a mixed-integer program."""

from typing import NamedTuple

import numpy as np

from robusta_cli.attacks.region import TensorRegion
from robusta_cli.classifiers.forest import ForestClassifier
from robusta_cli.classifiers.network import Network
from robusta_cli.verify.bounds import inputs_of, margin_bounds, rounding_lead, unit_limits
from robusta_cli.verify.program import Program, Sums
from robusta_cli.verify.row_program import RowProgram, array

LEAD = 1e-5  # that a network's right class needs, beyond what rounding can take


class Written(NamedTuple):
    program: RowProgram
    scores: Sums
    needed: np.ndarray  # (classes,) how near each must come to the right one, to be a danger
    bounds: np.ndarray  # (classes,) how far each can lead at most
    pattern: Sums | None  # switches such that the same ones on give the same scores


class ForestWriter:
    """A row flows from each root to one leaf, and into a branch only if it meets the test."""

    def __init__(self, classifier: ForestClassifier) -> None:
        self.forest = forest = classifier.forest
        self.tolerance = classifier.tolerance
        self.splits = splits = np.flatnonzero(forest.column >= 0)
        self.plain = plain = forest.column[splits] < forest.width
        tests = np.column_stack([forest.column[splits[plain]], forest.threshold[splits[plain]]])
        self.tests, self.test_of = np.unique(tests, axis=0, return_inverse=True)
        self.votes = not ((forest.value[forest.column < 0] % 1).any() or (forest.base % 1).any())

    def _lefts(self, program: RowProgram) -> Sums:
        """Say of each node whether it sends the row left."""
        forest, single, of_sets = self.forest, self.splits[self.plain], self.splits[~self.plain]
        blank_right = program.nan[forest.column[single]] * ~forest.blank_left[single]
        chosen = (program.change + np.nan_to_num(program.x)).mixed(forest.sets)
        inside, threshold = chosen[forest.column[of_sets] - forest.width], forest.threshold[of_sets]
        lefts = Sums.stack(
            1 - program.above[self.test_of] - blank_right,
            (1 - inside) * (threshold >= 0) + inside * (threshold >= 1),
        )
        return lefts.grouped(np.r_[single, of_sets], len(forest.column))

    def __call__(self, region: TensorRegion) -> Written:
        forest, label = self.forest, int(region.labels[0])
        program = RowProgram(region, self.tests[:, 0].astype(np.int64), self.tests[:, 1])
        lefts = self._lefts(program)
        least, most = program.range_of(lefts)
        # Number the flows. A test whose outcome is certain hands its own on.
        flow, count = np.full(len(forest.column), -1), 1
        flow[forest.roots], nodes, forks = 0, forest.roots, [np.zeros(0, np.int64)]
        while len(nodes := nodes[forest.column[nodes] >= 0]):
            left, right = nodes[most[nodes] > 0.5], nodes[least[nodes] < 0.5]
            flow[forest.left[left]], flow[forest.right[right]] = flow[left], flow[right]
            forks.append(both := np.intersect1d(left, right))
            children = np.r_[forest.left[both], forest.right[both]]
            flow[children], count = count + np.arange(len(children)), count + len(children)
            nodes = np.r_[forest.left[left], forest.right[right]]
        fork, leaves = np.concatenate(forks), np.flatnonzero((flow >= 0) & (forest.column < 0))
        flows = Sums.stack(Sums.constant(np.ones(1)), program.shares(count - 1))
        to_left, to_right = flows[flow[forest.left[fork]]], flows[flow[forest.right[fork]]]
        program.equate(to_left + to_right, flows[flow[fork]])
        program.require(lefts[fork] - to_left, 1 - lefts[fork] - to_right)

        landed, values = flows[flow[leaves]], forest.value[leaves]
        best = np.maximum.reduceat(values - values[:, [label]], leaves.searchsorted(forest.roots))
        classes = np.arange(len(forest.base))
        # The first class wins a tie of votes.
        needed = (
            np.where(classes > label, -0.5, 0.5)
            if self.votes
            else self.tolerance + self.tolerance[label]
        )
        bounds = best.sum(0) + forest.base - forest.base[label]
        return Written(program, landed.mixed(values.T) + forest.base, needed, bounds, landed)


def write_network(network: Network, region: TensorRegion) -> Written:
    """Each unit that may be on or off gets a switch (Tjeng et al., 2019)."""
    if steps := network.steps:
        program = RowProgram(region, array(steps.column), array(steps.threshold.to(region.x)))
        values = program.above
    else:
        program = RowProgram(region, np.zeros(0, np.int64), np.zeros(0))
        values = program.change + program.x
    pattern = Sums.stack(values, 1 - values) if steps else None
    layers = network.layers_as(region.x)
    limits = unit_limits(layers, inputs_of(network, region))
    for depth, (weight, bias) in enumerate(layers):
        values = values.mixed(array(weight)) + array(bias)
        if depth < len(limits):
            values = _relu(program, values, *(array(limit[0]) for limit in limits[depth]))
    needed, bounds = LEAD + rounding_lead(network, region), margin_bounds(network, region)
    return Written(program, values, array(needed[0]), array(bounds[0]), pattern)


def _relu(program: Program, before: Sums, low: np.ndarray, high: np.ndarray) -> Sums:
    unsure = np.flatnonzero((low < 0) & (high > 0))
    passed, before, low, high = before * (low >= 0), before[unsure], low[unsure], high[unsure]
    after, on = program.variables(0 * high, high), program.switches(len(unsure))
    program.require(after - before, on * high - after, before - (1 - on) * low - after)
    return passed + after.grouped(unsure, len(passed))
