"""What the benchmarks share: timing a command, of this checkout or of the last release."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple, TypeVar

if TYPE_CHECKING:
    from robusta_cli.problem import Problem
    from robusta_cli.settings.experiment import Experiment

Result = TypeVar("Result")
CHECKOUT = Path(__file__).resolve().parents[2]
RELEASE = "51c5b8d"
_SCRATCH = tempfile.TemporaryDirectory(prefix="robusta-bench-")
# A child's peak memory starts from its parent's, so a small process stands between the two.
GO_BETWEEN = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:])
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(code)
"""


class Command(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str

    @property
    def result(self) -> dict:
        return json.loads(self.output)


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def cpu_timed(work: Callable[[], Result]) -> tuple[float, Result]:
    started = time.process_time()
    result = work()
    return time.process_time() - started, result


def new_folder() -> Path:
    """Return an empty folder, which lasts until the benchmark ends."""
    return Path(tempfile.mkdtemp(dir=_SCRATCH.name))


def compile_source(folder: Path) -> None:
    """As an installation does, so that no timed command has to."""
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder / "robusta_cli"], check=True)


@cache
def release(commit: str = RELEASE) -> Path:
    """Return the release's source. It runs on this environment's libraries."""
    archive = subprocess.run(["git", "-C", CHECKOUT, "archive", commit], capture_output=True)
    if archive.returncode:
        raise SystemExit(f"This row needs commit {commit}, and so a full clone.")
    folder = new_folder()
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder)
    compile_source(folder)
    return folder


def command(
    line: str,
    *words: object,
    source: Path = CHECKOUT,
    store: Path | None = None,
    folder: Path | None = None,
    before: tuple[str, ...] = (),
) -> Command:
    """Run `robusta` in a process of its own. Unless given, its store and folder are empty."""
    verb, *keys = *line.split(), *map(str, words)
    robusta = [*before, sys.executable, "-m", "robusta_cli", verb, "format=json", *keys]
    variables = {"ROBUSTA_CACHE": str(store or new_folder()), "PYTHONPATH": str(source)}
    seconds, done = timed(
        lambda: subprocess.run(
            [sys.executable, "-c", GO_BETWEEN, *robusta],
            cwd=folder or new_folder(),
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
    )
    if done.returncode:
        raise SystemExit(f"robusta {line} failed in {source}:\n{done.stderr[-2000:]}")
    output, _, usage = done.stdout.strip().rpartition("\n")
    cpu_seconds, peak = map(float, usage.split())
    return Command(seconds, cpu_seconds, peak / (1e6 if sys.platform == "darwin" else 1e3), output)


def run_named(*benchmarks: Callable[[], None]) -> None:
    """Run those that the command line names, or else all."""
    known = {each.__name__: each for each in benchmarks}
    if unknown := set(sys.argv[1:]) - set(known):
        raise SystemExit(f"There is no {', '.join(unknown)}. Choose from {', '.join(known)}.")
    for name in sys.argv[1:] or known:
        print(f"\n{known[name].__doc__}\n", flush=True)
        known[name]()


def row(*cells: object) -> None:
    """Print a row of a Markdown table."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def problem_of(dataset: str, **values: str) -> tuple["Problem", "Experiment"]:
    from robusta_cli.cli.config import experiment_of
    from robusta_cli.paper.problems import build_problem
    from robusta_cli.paper.workspace import Workspace
    from robusta_cli.store.store import Store

    experiment = experiment_of({"dataset": dataset, **values})
    return build_problem(Workspace(Store(), "cpu"), experiment), experiment


def judged(problem: "Problem", features: list[int], experiment: "Experiment") -> str:
    """Return the protocol's mean accuracy on the test rows: clean / under a white-box attack."""
    from robusta_cli.classifiers.trainers import fit_classifiers
    from robusta_cli.evaluation.measure import measure_subset

    subset = sorted(features)
    found = [
        measure_subset(problem, subset, classifier, problem.test, experiment.attack, seed=seed)
        for seed, classifier in enumerate(fit_classifiers(problem, subset, experiment.model))
    ]
    means = (fmean(each.score(kind) for each in found) for kind in ("clean", "white_box"))
    return " / ".join(f"{mean:.1f}" for mean in means)
