"""The thresholds that the trees may use. Both copies of a column share them."""

from dataclasses import dataclass

import numpy as np

from robusta_cli.tables.splits import sample_rows
from robusta_cli.trees.boxes import Boxes

MOST_EDGES = 100
MOST_CELLS, LEAST_ROWS = 3_000_000, 2000  # of the sample that places them
ROUNDING = 1e-6  # values closer than this share of a column's spread differ by rounding only


def sample_size(x: np.ndarray) -> int:
    return max(LEAST_ROWS, MOST_CELLS // x.shape[1])


@dataclass(frozen=True)
class Bins:
    edges: np.ndarray  # (columns, MOST_EDGES) rising, and infinite where a column needs fewer

    @staticmethod
    def of(x: np.ndarray, boxes: Boxes) -> "Bins":
        """Edges lie in the middle of gaps, so that a row's number type does not decide its side."""
        most = sample_size(x)
        samples = [each[sample_rows(len(each), most)] for each in (x, boxes.low, boxes.high)]
        ordered = np.sort(np.vstack(samples).T.astype(float, order="C"))
        edges = np.full((len(ordered), MOST_EDGES), np.inf)
        for column, values in enumerate(each[np.isfinite(each)] for each in ordered):
            quarter = len(values) // 4
            gaps = np.flatnonzero(
                np.diff(values) > ROUNDING * (values[-1 - quarter] - values[quarter])
            )
            if len(gaps) > MOST_EDGES:  # half by rows, and half by different values
                shares = np.linspace(0, 1, MOST_EDGES // 2)
                by_rows = gaps.searchsorted(shares * gaps[-1])
                gaps = gaps[np.union1d(by_rows, (shares * (len(gaps) - 1)).astype(int))]
            edges[column, : len(gaps)] = values[gaps] / 2 + values[gaps + 1] / 2
        return Bins(edges)

    def ranks(self, x: np.ndarray) -> np.ndarray:
        """Return how many edges lie under each cell."""
        ranks = np.empty(x.shape[::-1], np.uint8)
        for column, edges in enumerate(self.edges):
            ranks[column] = edges[edges < np.inf].searchsorted(x[:, column])
        return ranks.T
