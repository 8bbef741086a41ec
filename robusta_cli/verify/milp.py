"""Exact answers for a network under every limit of a threat, row by row, by a solver."""

import time

import numpy as np
import torch

from robusta_cli.attacks.build import input_region
from robusta_cli.attacks.region import TensorRegion
from robusta_cli.classifiers.network import Network
from robusta_cli.tables.encoding import Encoding
from robusta_cli.threats.region import Region
from robusta_cli.threats.verdicts import Verdicts
from robusta_cli.verify.bounds import inputs_of, margin_bounds, rounding_lead, unit_limits
from robusta_cli.verify.program import Sums, solve
from robusta_cli.verify.row_program import RowProgram

LEAD = 1e-5  # that the right class needs, beyond what rounding can take
FAIR_SHARES = 4  # a row may take this many times its share of the time that is left
LEAST_SECONDS = 1.0
MOST_SECONDS = 60.0
MOST_CUTS = 30


def solve_rows(network: Network, encoding: Encoding, region: Region, deadline: float) -> Verdicts:
    """Decide rows for a network on the CPU that reads `encoding.inputs`.

    Rows that run out of their share of the time get what the others leave.
    """
    verdicts = Verdicts.unknown(region)
    rows = np.flatnonzero(region.bounded).tolist()
    for _ in range(2):
        late = []
        for done, row in enumerate(rows):
            now = time.monotonic()
            if now >= deadline:
                break
            share = max(LEAST_SECONDS, FAIR_SHARES * (deadline - now) / (len(rows) - done))
            stop = min(deadline, now + min(share, MOST_SECONDS))
            safe, evasion = NetworkProgram(network, encoding, region[row : row + 1]).settle(stop)
            if safe:
                verdicts.floors[row] = np.inf
            elif evasion is not None:
                verdicts.broken[row] = True
                verdicts.evasions[row] = evasion
            elif time.monotonic() >= stop and share < MOST_SECONDS:
                late.append(row)
        rows = late
    return verdicts


class NetworkProgram(RowProgram):
    """A network's `scores` on all that an attacker can make of one row."""

    def __init__(self, network: Network, encoding: Encoding, region: Region) -> None:
        super().__init__(region)
        self.network = network
        self.encoding = encoding
        on_inputs = input_region(region, encoding)
        self.needed = LEAD + rounding_lead(network, on_inputs)[0].numpy()
        self.greatest_leads = margin_bounds(network, on_inputs)[0].numpy()

        activations = self.inputs(encoding)
        if network.steps:
            self.columns = network.steps.column.numpy()
            self.thresholds = network.steps.threshold.double().numpy()
            activations = self.bits = self._thresholded(activations, on_inputs)
        layers = network.layers_as(on_inputs.x)
        limits = unit_limits(layers, inputs_of(network, on_inputs))
        for depth, (weight, bias) in enumerate(layers):
            activations = activations.mixed(weight.numpy()) + bias.numpy()
            if depth < len(limits):
                low, high = limits[depth]
                activations = self._relu(activations, low[0].numpy(), high[0].numpy())
        self.scores = activations

    def _thresholded(self, inputs: Sums, region: TensorRegion) -> Sums:
        """Return the bits. One that may be on or off gets a binary variable, and those of a column
        turn on in order (Kantchelian et al., 2016)."""
        least, most = torch.cat(region.hull()).numpy()
        always = least[self.columns] > self.thresholds
        unsure = np.flatnonzero(~always & (self.thresholds < most[self.columns]))
        column = self.columns[unsure]
        edge = self.thresholds[unsure]
        first = np.diff(column, prepend=-1) != 0
        last = np.diff(column, append=-1) != 0
        bits = self.binaries(len(unsure))
        below = np.where(first, least[column], np.roll(edge, 1))
        above = np.where(last, most[column], np.roll(edge, -1))
        most[column[first]] = edge[first]
        self.require(
            bits[np.flatnonzero(~last)] - bits[np.flatnonzero(~first)],
            inputs - least - (bits * (edge - below)).grouped(column, len(inputs)),
            (bits * (above - edge)).grouped(column, len(inputs)) + most - inputs,
        )
        return bits.grouped(unsure, len(always)) + always

    def _relu(self, before: Sums, low: np.ndarray, high: np.ndarray) -> Sums:
        """Each unit that may be on or off gets a binary variable (Tjeng et al., 2019)."""
        always_on = before * (low >= 0)
        unsure = np.flatnonzero((low < 0) & (high > 0))
        after = self.variables(np.zeros(len(unsure)), high[unsure])
        is_on = self.binaries(len(unsure))
        self.require(
            after - before[unsure],
            is_on * high[unsure] - after,
            before[unsure] - (1 - is_on) * low[unsure] - after,
        )
        return always_on + after.grouped(unsure, len(before))

    def settle(self, stop: float) -> tuple[bool, np.ndarray | None]:
        """Return whether the row is safe, and an evasion if one is found."""
        label = int(self.region.labels[0])
        safe = True
        for target in np.argsort(-self.greatest_leads).tolist():
            if self.greatest_leads[target] < -self.needed[target]:
                continue
            goal = self.scores[[target]] - self.scores[[label]] + self.needed[target]
            best = False
            for _ in range(MOST_CUTS):
                solution, infeasible = solve(self, goal, stop - time.monotonic(), best)
                if solution is None:
                    break
                points = self.candidates(solution, *self._bins(solution))
                answers = self.network(torch.from_numpy(self.encoding.inputs(points))).argmax(1)
                evasions = points[answers.numpy() != label]
                if len(evasions):
                    return False, evasions[0]
                ruled_out = [cut(solution) for cut in self.cuts]
                if any(ruled_out):
                    continue
                if best:
                    break
                # The first solution may only just have reached the goal.
                best = True
                stop = min(stop, time.monotonic() + LEAST_SECONDS)
            safe &= infeasible
        return safe, None

    def _bins(self, solution: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the thresholds that the solution has each number over, and up to."""
        over = np.full(self.width, -np.inf)
        upto = np.full(self.width, np.inf)
        if self.network.steps:
            features = self.encoding.feature[self.columns]
            moves = np.isin(features, self.free)
            is_on = self.bits.at(solution) > 0.5
            np.maximum.at(over, features[moves & is_on], self.thresholds[moves & is_on])
            np.minimum.at(upto, features[moves & ~is_on], self.thresholds[moves & ~is_on])
        return over, upto
