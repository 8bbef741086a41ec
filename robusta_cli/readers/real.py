"""The user's model itself, asked about cells in the form that the user gave it rows."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import sparse

from robusta_cli.readers.columns import Columns
from robusta_cli.readers.library import Model

REMEMBERED_CELLS = 2_000_000
Container = Literal["frame", "array", "sparse"]


@dataclass(frozen=True)
class Handover:
    used: int  # the model's columns come first, and then those that only relations use
    container: Container

    def __call__(self, read: Callable[[Any], Any], frame: pd.DataFrame) -> Any:
        rows = frame.iloc[:, : self.used]
        rows = rows if self.container == "frame" else rows.to_numpy()
        with warnings.catch_warnings(action="ignore"):  # of unseen levels, on every call
            return read(sparse.csr_matrix(rows) if self.container == "sparse" else rows)


@dataclass(frozen=True, eq=False)
class RealModel:
    model: Model
    columns: Columns
    handover: Handover
    classes: int
    decided: dict[bytes, int] = field(default_factory=dict)  # an audit replays the same rows often

    def on_values(self, read: Callable[[Any], Any], values: np.ndarray) -> Any:
        return self.handover(read, self.columns.frame(values))

    def on_cells(self, read: Callable[[Any], Any], cells: np.ndarray) -> Any:
        return self.on_values(read, self.columns.values_of(cells))

    def decide(self, cells: np.ndarray) -> np.ndarray:
        found = np.array([self.decided.get(row.tobytes(), -1) for row in cells], np.int64)
        if len(new := np.flatnonzero(found < 0)):
            found[new] = self.on_cells(self.model.decide, cells[new])
            self.remember(cells[new], found[new])
        return found

    def remember(self, cells: np.ndarray, decided: np.ndarray) -> None:
        room = max(0, REMEMBERED_CELLS // max(32, cells.shape[1]) - len(self.decided))
        self.decided.update(
            zip(map(np.ndarray.tobytes, cells[:room]), decided.tolist(), strict=False)
        )

    def answers(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not len(cells):
            return np.zeros((0, self.classes)), np.zeros(0, np.int64)
        return self.on_cells(self.model.answers, cells)

    def probabilities(self, cells: np.ndarray) -> np.ndarray:
        assert self.model.probabilities
        if not len(cells):
            return np.zeros((0, self.classes))
        return self.on_cells(self.model.probabilities, cells)

    def decisive(self, cells: np.ndarray) -> np.ndarray:
        return decisive(*self.answers(cells))


def decisive(scores: np.ndarray, decided: np.ndarray) -> np.ndarray:
    """Put the class decided first, as by a threshold of the model's own. Each other class still
    comes nearer as its score does, which is what a search follows."""
    rows = np.arange(len(scores))
    scores = np.nan_to_num(scores.astype(np.float64), posinf=1e9, neginf=-1e9)
    gaps = (scores - scores[rows, decided, None]).clip(-1e9, 1e9)
    found = gaps / (1 + abs(gaps)) - 2
    found[rows, decided] = 0
    return found
