"""Where many jobs run: those of a sweep through Hydra's launchers, and those of `tables`."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from functools import partial
from typing import Any

from robusta_cli.cli.console import open_workspace
from robusta_cli.errors import RobustaError
from robusta_cli.paper.jobs import Failure, Map, attempt
from robusta_cli.progress import State
from robusta_cli.settings.experiment import Launch
from robusta_cli.threads import WORKER_NUMBER, tune_process, usable_cores

WORKERS_PER_CORE = 2  # at most: each holds a gigabyte of libraries, and more gain nothing
LARGEST_ARRAY = 1000  # Slurm's default limit


def worker_count(launch: Launch) -> int:
    return min(launch.jobs or usable_cores(), WORKERS_PER_CORE * usable_cores())


def prepare_worker() -> None:
    tune_process()
    # joblib numbers its processes, as in LokyProcess-3, which lets them take the GPUs in turn.
    if number := multiprocessing.current_process().name.partition("-")[2]:
        os.environ[WORKER_NUMBER] = number.partition(":")[0]


def _batch_size(launch: Launch) -> int:
    """Slurm holds back the jobs of an array itself, but the local executor starts them all."""
    return LARGEST_ARRAY if launch.launcher == "slurm" else worker_count(launch)


def _resources(launch: Launch, slurm_prefix: str = "") -> State:
    """Return what a job asks for, in submitit's words."""
    resources: State = {
        "timeout_min": launch.minutes,
        "cpus_per_task": launch.cpus,
        "mem_gb": launch.memory_gb,
        "gpus_per_node": launch.gpus,
    }
    if launch.launcher == "slurm":
        resources[f"{slurm_prefix}partition"] = launch.partition
        resources[f"{slurm_prefix}array_parallelism"] = launch.jobs
        resources[f"{slurm_prefix}signal_delay_s"] = 10  # checkpoints are already on disk
    return {name: value for name, value in resources.items() if value}


def launcher_overrides(launch: Launch) -> list[str]:
    """Return `launcher=`, `jobs=` and the like as Hydra's own overrides."""
    if launch.launcher == "joblib":
        return [f"hydra.launcher.n_jobs={worker_count(launch)}"]
    settings = _resources(launch) | {"max_num_timeout": launch.requeues}
    return [
        f"hydra/launcher=submitit_{launch.launcher.removeprefix('submitit_')}",
        f"hydra.sweeper.max_batch_size={_batch_size(launch)}",
        *(f"++hydra.launcher.{name}={value!r}" for name, value in settings.items()),
    ]


class _Work:
    def __call__(self, function: Callable, item: Any) -> Any:
        prepare_worker()
        return function(item)

    def checkpoint(self, *arguments: Any) -> Any:
        """submitit calls this when a job runs out of time. It will resume from the store."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, *arguments)


def _on_cores(launch: Launch, function: Callable, items: Sequence) -> Iterator:
    from joblib import Parallel, delayed

    parallel = Parallel(worker_count(launch), return_as="generator", batch_size=1, max_nbytes=None)
    done = 0
    try:
        for result in parallel(delayed(_Work())(function, item) for item in items):
            done += 1
            yield result
    except BrokenExecutor:
        yield from [Failure("a process was killed, perhaps for lack of memory")] * len(items[done:])


def _submitted(launch: Launch, function: Callable, items: Sequence) -> Iterator:
    import submitit

    # Jobs travel through a folder that the nodes share, which the store has to be anyway.
    folder = open_workspace().store.root / "jobs"
    kind = launch.launcher.removeprefix("submitit_")
    size = _batch_size(launch)
    jobs = []
    try:
        executor = submitit.AutoExecutor(
            folder, kind, **{f"{kind}_max_num_timeout": launch.requeues}
        )
        executor.update_parameters(name="robusta", **_resources(launch, "slurm_"))
        for start in range(0, len(items), size):
            batch = items[start : start + size]
            jobs = executor.map_array(_Work(), [function] * len(batch), batch)
            while jobs:
                result = attempt(jobs[0].result)
                jobs.pop(0)
                yield result
    except RuntimeError as error:
        raise RobustaError(f"launcher={launch.launcher}: {error}") from None
    finally:
        for job in jobs:
            job.cancel(check=False)


def map_of(launch: Launch) -> Map:
    """Return a `map` that yields each item's result in order, or a `Failure` that says why not."""
    open_workspace().store.check_locks()  # the workers have nobody to tell
    return partial(_on_cores if launch.launcher == "joblib" else _submitted, launch)
