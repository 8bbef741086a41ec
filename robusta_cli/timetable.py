"""Work that a time limit may cut short."""

import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from robusta_cli.progress import SILENT, Context, Progress

Item = TypeVar("Item")
TIME_LIMIT = 600.0  # of an audit, unless the user gives one


@dataclass
class Deadline:
    progress: Progress = SILENT
    deadline: float = math.inf  # on the clock of `time.monotonic`
    skipped: list[str] = field(default_factory=list)

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def notes(self) -> list[str]:
        return [f"The time limit cut short: {', '.join(self.skipped)}."] if self.skipped else []

    def limits(self, proof_seconds: float = math.inf) -> dict[str, Any]:
        """Return the keywords that hold a measurement to the time that is left."""
        return {"seconds": max(0.0, self.seconds_left), "proof_seconds": proof_seconds}

    def is_up(self, task: str) -> bool:
        if self.seconds_left < 0:
            self.cut(task)
        return self.seconds_left < 0

    def cut(self, task: str) -> None:
        self.skipped += [] if task.lower() in self.skipped else [task.lower()]

    def share(self, part: float) -> Context:
        """Give a method this part of the time that is left."""
        return Context(self.progress, deadline=time.monotonic() + part * self.seconds_left)

    def each(self, task: str, items: Iterable[Item]) -> Iterator[Item]:
        """Yield the items while there is time, and report progress."""
        items = list(items)
        for done, item in enumerate(items):
            if self.is_up(task):
                break
            self.progress.step(task, done, len(items))
            yield item
        self.progress.step(task, len(items), len(items))
