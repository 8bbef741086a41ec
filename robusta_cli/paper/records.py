"""What judging a subset finds, the records behind `results/`, and the published figures."""

import base64
import json
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from robusta_cli.errors import StoreError
from robusta_cli.presentation.intervals import interval
from robusta_cli.progress import State
from robusta_cli.store.bundle import FORMAT, check_format
from robusta_cli.store.folder import write_atomically

MOST_ROWS = 10**7


def plain(value: Any) -> Any:
    """Return `value` as JSON holds it, to six digits."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [plain(item) for item in value]
    if isinstance(value, float | np.floating):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    return value.item() if isinstance(value, np.generic) else value


def packed(counts: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(counts.astype("<u2").tobytes(), 9)).decode()


def unpacked(text: str) -> np.ndarray:
    inflated = zlib.decompressobj().decompress(base64.b64decode(text), 2 * MOST_ROWS)
    return np.frombuffer(inflated, "<u2")


def finished(record: State) -> dict[str, State]:
    return {name: job for name, job in record["cells"].items() if "value" in job}


def failures(record: State) -> dict[str, str]:
    return {name: job["failed"] for name, job in record["cells"].items() if "failed" in job}


def why_not(record: State, method: str) -> str:
    """Say why a method has no figure."""
    for name, reason in failures(record).items():
        if method in name.split("/") or name in ("select/all", "data"):
            return f"failed: {reason.splitlines()[0][:80]}"
    return "not run"


def record_path(folder: Path, dataset: str) -> Path:
    return folder / "records" / f"{dataset}.json"


def write_record(folder: Path, record: State) -> None:
    """Write one job a line, so that a new run shows up as a readable difference."""
    head = {"format": FORMAT, **record}
    cells = head.pop("cells")
    jobs = (
        f"{json.dumps(name)}:{json.dumps(job, separators=(',', ':'))}"
        for name, job in sorted(cells.items())
    )
    text = json.dumps(head, indent=1).removesuffix("\n}") + ',\n "cells": {\n' + ",\n".join(jobs)
    write_atomically(record_path(folder, record["dataset"]), text + "\n}}\n")


def read_record(path: Path) -> State:
    try:
        record = json.loads(path.read_bytes())
        check_format(record["format"], path)
        record["dataset"], record["cells"]
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        raise StoreError(f"{path} is damaged. Restore it, or remove it and run again.") from None
    return record


def read_records(folder: Path) -> dict[str, State]:
    return {path.stem: read_record(path) for path in sorted(folder.glob("records/*.json"))}


PAPER_BASELINES = ("stability", "mutual_info", "lasso", "concrete")


@cache
def all_published() -> State:
    return json.loads(Path(__file__).with_name("published.json").read_bytes())


def published(table: str, row: str, column: str) -> float | None:
    return all_published().get(table, {}).get(row, {}).get(column)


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
