"""What judging a subset finds, and its form in the store and in records."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from robusta_cli.presentation.intervals import interval
from robusta_cli.progress import State

KINDS = ("clean", "precomputed", "transfer", "white_box", "certified")


@dataclass(frozen=True)
class Score:
    """One accuracy, in percent."""

    trainings: Sequence[float]
    interval: Sequence[float] | None = None  # 95%, over the draw of the rows
    counts: np.ndarray | None = None  # for each row, the trainings that have it right

    @staticmethod
    def of(hits: np.ndarray) -> "Score":
        """From marks of the shape (trainings, rows)."""
        counts = hits.sum(0).astype(np.min_scalar_type(len(hits)))
        trainings = (100 * hits.mean(1)).round(6).tolist()
        return Score(trainings, interval(hits.mean(0))[1:], counts)

    @property
    def mean(self) -> float:
        return fmean(self.trainings)

    @property
    def shares(self) -> np.ndarray | None:
        return None if self.counts is None else self.counts / len(self.trainings)


@dataclass(frozen=True)
class Judgement:
    """Clean accuracy is on `rows`, and every other on a sample of `attacked_rows` of them."""

    scores: dict[str, Score]
    size: int
    rows: int
    attacked_rows: int
    majority: float | None = None
    warnings: Sequence[str] = field(default_factory=list)

    @property
    def exact(self) -> bool:
        """Whether every row that the attack left standing was proved safe."""
        proved = self.scores.get("certified")
        return proved is not None and proved.trainings == self.scores["white_box"].trainings

    def state(self) -> State:
        return {
            **{kind: self.scores[kind].trainings if kind in self.scores else [] for kind in KINDS},
            "intervals": {kind: score.interval for kind, score in self.scores.items()},
            "counts": {kind: score.counts for kind, score in self.scores.items()},
            **{name: value for name, value in vars(self).items() if name != "scores"},
        }

    @staticmethod
    def read(state: State, size: int = 0) -> "Judgement":
        """Release 0.1 kept no intervals, counts or size."""
        intervals = state.get("intervals", {})
        counts = state.get("counts", {})
        scores = {
            kind: Score(state[kind], intervals.get(kind), counts.get(kind))
            for kind in KINDS
            if state.get(kind)
        }
        return Judgement(
            scores,
            state.get("size", size),
            state["rows"],
            state["attacked_rows"],
            majority=state.get("majority"),
            warnings=state.get("warnings", []),
        )
