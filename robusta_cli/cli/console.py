"""Results on standard output; progress and notes on standard error."""

import errno
import io
import json
import os
import sys
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TextIO

from robusta_cli.progress import Progress, State

if TYPE_CHECKING:
    from robusta_cli.paper.workspace import Workspace

LOG_SECONDS = 30
_READER_GONE = (errno.EPIPE, errno.EINVAL)  # Windows says the second
_reserved: TextIO | None = None


class Bars(Progress):
    """On a terminal, a bar for the task in hand. In a log, a plain line now and then."""

    def __init__(self) -> None:
        self.bar: Any = None
        self.task = ""
        self.logged = time.monotonic()

    def step(self, task: str, done: int, total: int, **figures: float) -> None:
        if not (sys.stderr and sys.stderr.isatty()):
            if time.monotonic() - self.logged >= LOG_SECONDS:
                self.logged = time.monotonic()
                note(f"{task}: {done:,}" + (f" of {total:,}" if total else ""))
            return
        if task != self.task:
            from tqdm import tqdm

            self.close()
            self.task = task
            self.bar = tqdm(
                desc=printable(task), total=total, initial=done, mininterval=0.2, leave=False
            )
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
        self.bar = None
        self.task = ""


def escape_what_cannot_be_encoded() -> None:
    """Redirected output on Windows has a small alphabet. Escapes keep two labels distinct."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def reserve_standard_output() -> None:
    """Keep it for our results. What a library prints, in Python or in C, goes to standard error."""
    global _reserved
    if sys.stdout and sys.stderr:
        _reserved = os.fdopen(
            os.dup(1), "w", encoding=sys.stdout.encoding, errors=sys.stdout.errors
        )
        os.dup2(2, 1)


def results() -> TextIO:
    return _reserved or sys.stdout


def write(text: str, stream: TextIO | None = None) -> None:
    """Write to standard output, or `stream`. A reader such as `head` may leave at any time."""
    stream = stream or results()
    try:
        print(text, end="", file=stream, flush=True)
    except OSError as error:
        # Otherwise Python would fail again on what is left in the buffer, and exit with 120.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if error.errno not in _READER_GONE and stream is results():
            raise


def note(text: str) -> None:
    if sys.stderr:
        write(printable(text) + "\n", sys.stderr)


def printable(text: str) -> str:
    """Keep a name from a user's file from steering the terminal."""
    return "".join(c if c.isprintable() or c in "\n\xa0" else repr(c)[1:-1] for c in text)


def open_workspace(device: str = "auto") -> "Workspace":
    from robusta_cli.paper.workspace import Workspace
    from robusta_cli.store.store import Store

    return Workspace(Store(progress=Bars()), device)


def show(result: State, text: str, format: str) -> None:
    write((json.dumps(result) if format == "json" else printable(text)) + "\n")


def aligned(rows: Iterable[Iterable[object]]) -> str:
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
