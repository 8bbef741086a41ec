"""What the benchmarks share."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from robusta_cli.cli.config import experiment_of
from robusta_cli.paper.workspace import Workspace
from robusta_cli.problem import Problem
from robusta_cli.settings.experiment import Experiment
from robusta_cli.store.store import Store

Result = TypeVar("Result")
# A child's peak memory starts from its parent's, so a small process stands between the two.
GO_BETWEEN = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(code)
"""


class Command(NamedTuple):
    seconds: float
    megabytes: float
    result: dict


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def command(line: str, store: str | Path | None = None, before: tuple[str, ...] = ()) -> Command:
    """Run `robusta` in a process of its own, on an empty store unless one is given."""
    words = [*before, sys.executable, "-m", "robusta_cli.cli", *line.split(), "format=json"]
    with tempfile.TemporaryDirectory() as empty:
        environment = os.environ | {"ROBUSTA_CACHE": str(store or empty)}
        launch = [sys.executable, "-c", GO_BETWEEN, *words]
        seconds, done = timed(lambda: subprocess.run(launch, env=environment, capture_output=True))
    if done.returncode:
        raise SystemExit(done.stderr.decode()[-2000:])
    result, peak = done.stdout.splitlines()
    return Command(
        seconds, int(peak) / (1e6 if sys.platform == "darwin" else 1e3), json.loads(result)
    )


def problem_of(dataset: str, **values: str) -> tuple[Problem, Experiment]:
    from robusta_cli.paper.problems import build_problem

    experiment = experiment_of({"dataset": dataset, **values})
    return build_problem(Workspace(Store()), experiment), experiment
