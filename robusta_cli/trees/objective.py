"""What trees are trained on: the boxes that each row stands for, and the loss on their corners."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, softmax

from robusta_cli.tables.schema import same
from robusta_cli.tables.splits import sample_rows
from robusta_cli.threats.region import Region
from robusta_cli.trees.forest import Forest

SEARCHED_ROWS = 10_000  # the others would be taught that they are safe
WORK = 2**15
NEAR = 0.75  # of each class's score: a row that all but changes sides counts as an evasion


@dataclass(frozen=True)
class Boxes:
    rows: np.ndarray  # whose each box is
    low: np.ndarray
    high: np.ndarray


def stretched(region: Region, margin: float, rng: np.random.Generator) -> Region:
    """Give each row a budget of its own, larger by the share `margin` on average.

    A budget is a guess. Trees that are trained on one split just out of its reach, and fail a
    hair past it. A fixed margin would only move that cliff.
    """
    threat = region.threat
    factors = 1 + rng.exponential(margin, (len(region), 1))
    low = np.maximum(region.x - factors * (region.x - region.low), threat.low)
    high = np.minimum(region.x + factors * (region.high - region.x), threat.high)
    low = np.where(threat.integer, low.round(), low)
    high = np.where(threat.integer, high.round(), high)
    return replace(region, low=np.fmin(low, region.low), high=np.fmax(high, region.high))


def unswapped(region: Region) -> Boxes:
    """Return the box of each row that the attacker can change."""
    changeable = (region.low < region.high) | region.can_swap
    rows = np.flatnonzero(changeable.any(1))
    return Boxes(rows, region.low[rows], region.high[rows])


def evaded(forest: Forest, region: Region, rng: np.random.Generator) -> Boxes:
    """Search some rows for evasions and near misses, and return their boxes after the swaps."""
    from robusta_cli.trees.search import search  # Numba is slow to load

    rows = np.flatnonzero(region.active)
    rows = rows[sample_rows(len(rows), SEARCHED_ROWS, int(rng.integers(2**32)))]
    part = region[rows]
    point = search(forest, part, tolerance=np.full(len(forest.base), NEAR), work=WORK).evasions
    swapped = ~same(point, part.x) & ~((part.low <= point) & (point <= part.high))
    kept = swapped.any(1)
    # Another number would do as well in a blank, so its box is the whole range.
    low = np.where(swapped, np.where(part.can_fill, part.filled.low, point), part.low)
    high = np.where(swapped, np.where(part.can_fill, part.filled.high, point), part.high)
    return Boxes(rows[kept], low[kept], high[kept])


class Objective:
    """Scores come for the clean rows, then for a corner of each box and, with many classes, for
    its opposite corner. Of two classes only the second is scored.

    A corner's loss is bounded, 1 - √p, so that rows which cannot be defended do not bend the
    model (Zhang and Sabuncu, 2018).
    """

    def __init__(self, labels: np.ndarray, box_rows: np.ndarray, clean_weight: float) -> None:
        self.count = len(labels)
        self.box_rows = box_rows
        self.rows = np.r_[np.arange(self.count), box_rows]
        self.labels = labels[self.rows]
        self.several = len(np.unique(box_rows)) < len(box_rows)  # boxes for one row
        self.shares = np.ones(len(self.rows), np.float32)
        self.shares[box_rows] = clean_weight
        self.shares[self.count :] = 1 - clean_weight

    def derivatives(self, scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and the curvature at each score. `weights` are the clean rows'."""
        scores = scores.astype(np.float32)
        if scores.ndim == 1:
            probabilities = expit(scores)
            errors = probabilities - (self.labels == 1)
            pulls = self._pulls(1 - abs(errors), weights)
            return pulls * errors, pulls * probabilities * (1 - probabilities)
        size = len(self.rows)
        probabilities = softmax(worst_scores(scores, self.labels), 1)
        pulls = self._pulls(probabilities[np.arange(size), self.labels], weights)
        gradient = np.zeros(scores.shape, np.float32, order="F")
        curvature = np.zeros_like(gradient)
        gradient[:size] = pulls[:, None] * probabilities
        curvature[:size] = gradient[:size] * (1 - probabilities)
        gradient[np.arange(size), self.labels] -= pulls
        # A row's own class was scored at the lower corner, so that is where it learns.
        upper = np.arange(self.count, size)
        own = self.labels[upper]
        for derivative in (gradient, curvature):
            derivative[upper + len(upper), own] = derivative[upper, own]
            derivative[upper, own] = 0
        return gradient, curvature

    def _pulls(self, right: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """At even odds a corner pulls as hard as under cross-entropy."""
        corners = right[self.count :]
        pulls = weights[self.rows] * self.shares
        pulls[self.count :] *= np.sqrt(2 * corners) * self._share_of_row(corners)
        return pulls

    def _share_of_row(self, right: np.ndarray) -> np.ndarray | float:
        """Of a row's several boxes, the worst take nearly all of its weight."""
        if not self.several:
            return 1.0
        odds = ((1 - right + 1e-6) / (right + 1e-6)) ** 2
        return odds / np.bincount(self.box_rows, odds)[self.box_rows]


def worst_scores(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a row of scores for each label. A box's own class is scored at its lower corner, which
    comes last in `scores`, and the others at the upper."""
    worst, lower = np.split(scores.copy(), [len(labels)])
    boxes = np.arange(len(labels) - len(lower), len(labels))
    worst[boxes, labels[boxes]] = lower[np.arange(len(lower)), labels[boxes]]
    return worst
