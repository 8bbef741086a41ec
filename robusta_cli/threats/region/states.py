"""The finitely many things that a forest can tell apart in each feature, and which a row can reach.

A feature's states are its bins or levels, then a blank, a deleted cell, and an unused last one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from robusta_cli.runtime.forest import Forest
from robusta_cli.threats.region.box import CellBox, TableBox
from robusta_cli.threats.region.threat import Region, Threat

BLANK, DELETED = -3, -2  # counted from the end of a feature's states
INSIDE = 1e-6  # how far an example goes past a threshold, so that it survives being saved as text


def array(values: Tensor) -> np.ndarray:
    return values.cpu().numpy()


class States:
    """The states of all features, numbered in a row."""

    def __init__(self, forest: Forest, threat: Threat) -> None:
        width = forest.width
        settable, blankable, deletable = np.zeros((3, width), bool)
        self.flips = self.deletions = 0
        self.deleted = np.zeros(width)  # what a deleted cell reads as
        for kind in threat.swaps:
            if kind.flips:
                self.flips, (settable, blankable) = kind.count, array(kind.legal).reshape(2, -1)
            else:
                self.deletions, deletable = kind.count, array(kind.allowed)
                self.deleted = array(kind.blank).astype(np.float64)
        self.feature, category = _features(forest, threat)
        self.features = int(self.feature.max()) + 1
        self.columns = [np.flatnonzero(self.feature == each) for each in range(self.features)]
        self.first = np.array([columns[0] for columns in self.columns])
        self.category = np.bincount(self.feature, category | settable | blankable) > 0
        self.edges = [
            np.unique(forest.threshold[forest.column == columns[0]]) for columns in self.columns
        ]
        counts = np.where(
            self.category, np.bincount(self.feature), [len(e) + 1 for e in self.edges]
        )
        self.ends = np.cumsum(counts - BLANK)
        self.starts = self.ends - (counts - BLANK)
        self.owner = np.repeat(np.arange(self.features), counts - BLANK)

        # A bin holds the numbers from `low` to `high`. A level sets `column` to one.
        self.column = self.first[self.owner]
        self.low, self.high = np.full((2, len(self.owner)), np.nan)
        self.level, self.flip, self.deletion = np.zeros((3, len(self.owner)), bool)
        for feature, (columns, edges) in enumerate(zip(self.columns, self.edges, strict=True)):
            own = slice(self.starts[feature], self.ends[feature] + BLANK)
            if self.category[feature]:
                self.column[own], self.level[own], self.flip[own] = columns, True, settable[columns]
            else:
                self.low[own] = np.append(-np.inf, np.nextafter(edges, np.inf))
                self.high[own] = np.append(edges, np.inf)
        self.flip[self.ends + BLANK] = blankable[self.first]
        self.deletion[self.ends + DELETED] = deletable[self.first]

    def __len__(self) -> int:
        return len(self.owner)

    def of(self, x: np.ndarray) -> np.ndarray:
        """Return the states (rows, features) that rows are in."""
        found = np.empty((len(x), self.features), np.int64)
        for feature, columns in enumerate(self.columns):
            if self.category[feature]:
                blank, place = ~(x[:, columns] == 1).any(1), x[:, columns].argmax(1)
            else:
                values = x[:, columns[0]]
                blank, place = np.isnan(values), self.edges[feature].searchsorted(values)
            found[:, feature] = np.where(
                blank, self.ends[feature] + BLANK, self.starts[feature] + place
            )
        return found


def _features(forest: Forest, threat: Threat) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's feature, and whether it is known to be one of a category's."""
    if grouping := (threat.swaps[0] if threat.swaps else threat.limits and threat.layout):
        feature = array(grouping.feature)
    else:  # no category can change, but a set of levels must still be read as one
        sets = sparse.csr_array(forest.sets.astype(np.int64))
        feature = connected_components(sets.T @ sets, directed=False)[1]
    category = forest.sets.any(0) | (np.bincount(feature)[feature] > 1)
    layout = threat.layout if threat.limits else None
    return feature, category | array(layout.category) if layout else category


@dataclass(frozen=True, eq=False)
class Choices:
    """What each row of a region can choose. Arrays are (rows, states)."""

    states: States
    region: Region

    @cached_property
    def x(self) -> np.ndarray:
        return array(self.region.x).astype(np.float64)

    @cached_property
    def home(self) -> np.ndarray:
        """The states (rows, features) that the rows start in."""
        return self.states.of(self.x)

    @cached_property
    def at_home(self) -> np.ndarray:
        return self.home[:, self.states.owner] == np.arange(len(self.states))

    @cached_property
    def now(self) -> np.ndarray:
        return self.x[:, self.states.column]

    @cached_property
    def integer(self) -> np.ndarray:
        """Which states (states,) are of a column of whole numbers, as cells."""
        box, states = self.region.threat.box, self.states
        if isinstance(box, CellBox) and not isinstance(box, TableBox):
            return array(box.integer)[states.column]
        return np.zeros(len(states), bool)

    @cached_property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest number within reach in each bin; NaN or reversed if none."""
        states = self.states
        low = np.maximum(states.low, array(self.region.low)[:, states.column])
        high = np.minimum(states.high, array(self.region.high)[:, states.column])
        low, high = (
            np.where(self.integer, np.ceil(low), low),
            np.where(self.integer, np.floor(high), high),
        )
        stay = np.where(self.at_home, self.now, np.nan)
        return np.fmin(low, stay), np.fmax(high, stay)

    @cached_property
    def moves(self) -> np.ndarray:
        """The states that need no swap."""
        return (self.limits[0] <= self.limits[1]) | self.at_home

    @cached_property
    def flips(self) -> np.ndarray:
        return self.states.flip & ~self.at_home & array(self.region.active)[:, None]

    @cached_property
    def deletions(self) -> np.ndarray:
        return self.states.deletion & array(self.region.active)[:, None]

    @cached_property
    def open(self) -> np.ndarray:
        return self.moves | self.flips | self.deletions

    def inside(self, values: np.ndarray) -> np.ndarray:
        """Return the number in each bin that is nearest to `values`, but not on a threshold."""
        low, high = self.limits
        with np.errstate(invalid="ignore"):
            margin = np.minimum(INSIDE * np.maximum(abs(values), high - low), (high - low) / 2)
        margin = np.where(self.integer, 0, margin)
        low = np.where(low == self.states.low, low + margin, low)
        high = np.where(high == self.states.high, high - margin, high)
        return np.where(self.at_home & (values == self.now), values, np.clip(values, low, high))

    @cached_property
    def nearest(self) -> np.ndarray:
        return self.inside(self.now)

    def spent(self, values: np.ndarray) -> np.ndarray:
        """Return the share of the ball that each state takes, with its number at `values`."""
        ball = self.region.threat.ball
        if ball is None or ball.radius == 0:
            return np.zeros(self.open.shape)
        change = np.where(self.moves & ~self.states.level, np.nan_to_num(abs(values - self.now)), 0)
        cost = array(ball.up)[self.states.column] / ball.radius
        return ((change + self.flips) * cost) ** ball.power

    def cells(self, chosen: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the rows in the `chosen` states (rows, features), with numbers from `values`."""
        states = self.states
        state = chosen[:, states.feature]
        levels = states.level[state] & (states.column[state] == np.arange(len(states.feature)))
        numbers = np.where(
            states.deletion[state], states.deleted, np.take_along_axis(values, state, 1)
        )
        cells = np.where(states.category[states.feature], levels, numbers)
        stays = (chosen == self.home)[:, states.feature] & (
            states.category[states.feature] | np.isnan(self.x)
        )
        return np.where(stays, self.x, cells)
