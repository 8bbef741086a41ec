"""How long-running code reports its progress, saves it, and keeps to a time limit."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

Item = TypeVar("Item")
State = dict[str, Any]
"""Nested dicts and lists of JSON values and NumPy arrays: what the store can hold."""


class Progress:
    """Receives news from code that must not print."""

    def step(self, task: str, done: int, total: int, **figures: float) -> None:
        """Report that `done` of the `total` steps of `task` are finished."""

    def note(self, text: str) -> None:
        """Report something that the user should read."""


class Checkpoint:
    """Keeps the state of a long computation, so that it can go on after an interruption."""

    def load(self) -> State | None:
        """Return the state saved last, if any."""
        return None

    def offer(self, state: Callable[[], State]) -> None:
        """Mark a point that is safe to resume from. `state` is called only if a save is due."""


SILENT = Progress()
NO_CHECKPOINT = Checkpoint()


@dataclass(frozen=True)
class Context:
    """What a selection method gets from whoever runs it, besides its problem and settings."""

    progress: Progress = SILENT
    checkpoint: Checkpoint = NO_CHECKPOINT
    deadline: float = math.inf  # on the clock of `time.monotonic`
    remember: Callable[[str, State, Callable[[], State]], State] = lambda name, config, make: make()
    """Return `make()`, or its earlier result for the same data, `name` and `config`."""

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() > self.deadline


@dataclass
class Deadline:
    """A time limit, and the tasks that it has cut short."""

    at: float = math.inf  # on the clock of `time.monotonic`
    progress: Progress = SILENT
    skipped: list[str] = field(default_factory=list)

    @property
    def seconds_left(self) -> float:
        return self.at - time.monotonic()

    def share(self, part: float) -> float:
        """Return the moment at which this part of the time that is left has passed."""
        return time.monotonic() + part * self.seconds_left

    def cuts(self, task: str) -> bool:
        """Say whether the time is up, and if so note that `task` was cut short."""
        if self.seconds_left > 0:
            return False
        self.skipped.append(task.lower())
        return True

    def each(self, task: str, items: Iterable[Item]) -> Iterator[Item]:
        """Yield the items while there is time, and report progress."""
        items = list(items)
        for done, item in enumerate(items):
            if self.cuts(task):
                break
            self.progress.step(task, done, len(items))
            yield item
        self.progress.step(task, len(items), len(items))

    def notes(self) -> list[str]:
        if not self.skipped:
            return []
        return [f"The time limit cut short: {', '.join(dict.fromkeys(self.skipped))}."]
