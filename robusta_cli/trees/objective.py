"""The loss of each row on itself and on the worst corners of its boxes."""

import numpy as np
from scipy.special import expit, softmax

from robusta_cli.trees.bins import Bins
from robusta_cli.trees.boxes import Boxes


class Objective:
    """LightGBM's rows, `x`, are the clean rows and then the corners of the boxes.

    A corner's loss is bounded, 1 - √p, so that rows which cannot be defended do not bend the
    model (Zhang and Sabuncu, 2018). Of two classes, only the second is scored.
    """

    def __init__(
        self, clean: np.ndarray, boxes: Boxes, labels: np.ndarray, bins: Bins, doubled: np.ndarray
    ) -> None:
        self.count, self.rows = len(clean), np.r_[np.arange(len(clean)), boxes.rows]
        self.labels, self.several = labels[self.rows], len(np.unique(boxes.rows)) < len(boxes)
        low, high = bins.ranks(boxes.low), bins.ranks(boxes.high)
        corners = [np.hstack([high, low[:, doubled]]), np.hstack([low, high[:, doubled]])]
        if labels.max() == 1:
            corners = [np.where(labels[boxes.rows, None] == 0, *corners)]
        self.x = np.vstack([np.hstack([clean, clean[:, doubled]]), *corners], dtype=np.float32)

    def weights(self, of_rows: np.ndarray, clean_weight: float) -> np.ndarray:
        """Share out each row's weight between itself and its boxes, if it has any."""
        shares = np.r_[np.ones(self.count), np.full(len(self.rows) - self.count, 1 - clean_weight)]
        shares[self.rows[self.count :]] = clean_weight
        return (of_rows[self.rows] * shares).astype(np.float32)

    def derivatives(self, scores: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Also keep the probability of the right class, as `right`."""
        scores, labels, count = scores.astype(np.float32), self.labels, self.count
        if scores.ndim == 1:
            chances = expit(scores)
            errors = chances - (labels == 1)
            self.right = 1 - abs(errors)
            weights = self._bounded(weights)
            return weights * errors, weights * chances * (1 - chances)

        # A row's own class is scored at the lower corner, and the others at the upper.
        size = len(labels)
        upper, lower = ((np.arange(size - count) + at, labels[count:]) for at in (count, size))
        scores[upper] = scores[lower]
        chances = softmax(scores[:size], 1)
        self.right = chances[np.arange(size), labels]
        weights = self._bounded(weights)
        first, second = np.zeros((2, *scores.shape[::-1]), np.float32).transpose(0, 2, 1)
        first[:size] = weights[:, None] * chances
        second[:size] = first[:size] * (1 - chances)
        first[np.arange(size), labels] -= weights
        for each in (first, second):
            each[lower], each[upper] = each[upper], 0
        return first, second

    def losses(self) -> np.ndarray:
        clean, corners = np.split(self.right, [self.count])
        return np.r_[-np.log(clean.clip(1e-7)), 8**0.5 * (1 - np.sqrt(corners))]

    def _bounded(self, weights: np.ndarray) -> np.ndarray:
        """At even odds a corner pulls as hard as under cross-entropy. Of a row's several boxes,
        the worst take nearly all of its weight."""
        right, owners = self.right[self.count :], self.rows[self.count :]
        factors = np.sqrt(2 * right)
        if self.several:
            odds = ((1 - right + 1e-6) / (right + 1e-6)) ** 2
            factors *= odds / np.bincount(owners, odds)[owners]
        return np.r_[weights[: self.count], weights[self.count :] * factors]
