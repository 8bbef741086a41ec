"""Worker processes on this machine. Each starts when it is first needed, and stays warm."""

import math
import os
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Any

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from robusta_cli.paper.jobs import Failure
from robusta_cli.threads import WORKER_NUMBER, tune_process, usable_cores

WORKERS_PER_CORE = 2  # at most: each holds a gigabyte of libraries, and more gain nothing
IDLE_SECONDS = 300
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


class _Pool:
    """One executor for each worker, so that a killed worker takes no other down with it."""

    def __init__(self) -> None:
        self.executors: dict[int, ProcessPoolExecutor] = {}
        self.surroundings: object = None

    def submit(self, number: int, threads: int, function: Callable, item: Any) -> Future:
        now = (threads, Path.cwd(), dict(os.environ))
        if self.surroundings != now:
            self.stop(*self.executors)
            self.surroundings = now
        if number in self.executors:
            try:
                return self.executors[number].submit(function, item)
            except BrokenProcessPool:
                self.stop(number)
        variables = {name: str(min(threads, _set_by_user(name))) for name in THREAD_VARIABLES}
        self.executors[number] = ProcessPoolExecutor(
            1,
            timeout=IDLE_SECONDS,
            initializer=_start,
            env=variables | {WORKER_NUMBER: str(number)},
        )
        return self.executors[number].submit(function, item)

    def stop(self, *numbers: int) -> None:
        for number in numbers:
            self.executors.pop(number).shutdown(kill_workers=True)


_POOL = _Pool()


def _set_by_user(variable: str) -> float:
    value = os.environ.get(variable) or os.environ.get("OMP_NUM_THREADS", "")
    return int(value) if value.isdecimal() else math.inf


def _start() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which stops us
    tune_process()


def worker_count(jobs: int | None) -> int:
    return min(jobs or usable_cores(), WORKERS_PER_CORE * usable_cores())


def on_cores(function: Callable, items: Sequence, jobs: int | None) -> Iterator:
    """Yield each item's result in order, or a `Failure` if its process was killed."""
    workers = worker_count(jobs)
    if workers == 1:
        yield from map(function, items)
        return
    # An equal share of the cores, however few items this call has, so that a result does not
    # depend on what else was missing from the store.
    threads = max(1, usable_cores() // workers)
    waiting = deque(enumerate(items))
    idle = list(range(workers))
    running: dict[Future, tuple[int, int]] = {}
    results: dict[int, Any] = {}
    try:
        for wanted in range(len(items)):
            while True:
                while waiting and idle:
                    index, item = waiting.popleft()
                    number = min(idle)
                    idle.remove(number)
                    running[_POOL.submit(number, threads, function, item)] = index, number
                if wanted in results:
                    break
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    index, number = running.pop(future)
                    idle.append(number)
                    try:
                        results[index] = future.result()
                    except BrokenProcessPool:
                        results[index] = Failure(
                            "its process was killed, perhaps for lack of memory"
                        )
            yield results.pop(wanted)
    finally:
        _POOL.stop(*(number for _, number in running.values()))
