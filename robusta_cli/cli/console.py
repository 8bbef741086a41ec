"""Results on standard output; progress and notes on standard error."""

import json
import sys
from collections.abc import Iterable
from typing import Any

from robusta_cli.paper.workspace import Workspace
from robusta_cli.progress import Progress, State
from robusta_cli.store.store import Store


class Bars(Progress):
    """One tqdm bar for the task in hand. Written to a file, it is redrawn less often."""

    def __init__(self) -> None:
        self.bar: Any = None
        self.task = ""

    def step(self, task: str, done: int, total: int, **figures: float) -> None:
        if task != self.task:
            from tqdm import tqdm

            self.close()
            pause = 0.2 if sys.stderr.isatty() else 5
            self.task = task
            self.bar = tqdm(desc=task, total=total, initial=done, mininterval=pause, leave=False)
        text = ", ".join(f"{name.replace('_', ' ')} {value:.3f}" for name, value in figures.items())
        self.bar.set_postfix_str(text, refresh=False)
        self.bar.update(done - self.bar.n)
        if done >= total > 0:
            self.close()

    def note(self, text: str) -> None:
        if self.bar is not None:
            self.bar.clear()
        note(text)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar, self.task = None, ""


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def printable(text: str) -> str:
    """Keep a name from a user's file from steering the terminal."""
    return "".join(c if c.isprintable() or c in "\n\xa0" else repr(c)[1:-1] for c in text)


def open_workspace(device: str = "auto") -> Workspace:
    return Workspace(Store(progress=Bars()), device)


def show(result: State, text: str, format: str) -> None:
    print(json.dumps(result) if format == "json" else printable(text))


def aligned(rows: Iterable[Iterable[object]]) -> str:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
