"""How long-running code reports and saves its progress. Both base classes do nothing."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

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
