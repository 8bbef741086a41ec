"""The `map` that runs jobs: in this process, on this machine's cores, or through Slurm."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from robusta_cli.errors import RobustaError
from robusta_cli.paper.cells import Failure, Map
from robusta_cli.settings.base import Count, Natural, Settings
from robusta_cli.store.store import Store


class Launch(Settings):
    launcher: Literal["joblib", "slurm", "submitit_local"] = "joblib"
    jobs: Count | None = None
    partition: str | None = None
    minutes: Count = 120
    cpus: Count = 2
    gpus: Natural = 0
    memory_gb: Count = 6


def map_of(launch: Launch) -> Map:
    def run(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        backend = _on_cores if launch.launcher == "joblib" else _submitted
        return backend(launch, function, items) if items else iter(())

    return run


def _on_cores(launch: Launch, function: Callable, items: Sequence) -> Iterator:
    import joblib
    from joblib.externals.loky.process_executor import TerminatedWorkerError

    # Workers get an equal share of the cores, however few items this call has, so that a
    # result does not depend on what else was missing from the store.
    jobs = launch.jobs or joblib.cpu_count()
    if jobs == 1:
        yield from map(function, items)
        return
    threads = max(1, joblib.cpu_count() // jobs)
    with joblib.parallel_config("loky", n_jobs=jobs, inner_max_num_threads=threads):
        done = 0
        parallel = joblib.Parallel(return_as="generator", batch_size=1)
        try:
            for result in parallel(map(joblib.delayed(function), items)):
                done += 1
                yield result
        except TerminatedWorkerError:
            # A killed worker takes the others down with it. Alone, only the culprit fails.
            for item in items[done:]:
                try:
                    yield from joblib.Parallel()([joblib.delayed(function)(item)])
                except TerminatedWorkerError:
                    yield Failure("its process was killed, perhaps for lack of memory")


def _submitted(launch: Launch, function: Callable, items: Sequence) -> Iterator:
    try:
        import submitit
    except ImportError:
        raise RobustaError(
            'This launcher needs submitit: pip install ".[slurm]" in a clone.'
        ) from None

    # Jobs travel through a folder that the nodes share, which the store has to be anyway.
    root = Store().root
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(
        dir=root, prefix="jobs-", ignore_cleanup_errors=True
    ) as folder:
        try:
            executor = submitit.AutoExecutor(
                folder, "slurm" if launch.launcher == "slurm" else "local"
            )
        except RuntimeError:
            raise RobustaError("launcher=slurm: Slurm's commands are not on the PATH.") from None
        executor.update_parameters(
            name="robusta", timeout_min=launch.minutes, cpus_per_task=launch.cpus
        )
        if launch.launcher == "slurm":
            executor.update_parameters(
                mem_gb=launch.memory_gb,
                slurm_array_parallelism=launch.jobs or 256,
                **({"slurm_partition": launch.partition} if launch.partition else {}),
                **({"gpus_per_node": launch.gpus} if launch.gpus else {}),
            )
        try:
            jobs = executor.map_array(function, items)
        except submitit.core.utils.FailedJobError as error:
            raise RobustaError(f"Slurm refused the jobs: {str(error).strip()}") from None
        try:
            for job in jobs:
                try:
                    yield job.result()
                except submitit.core.utils.UncompletedJobError as error:
                    yield Failure(str(error).splitlines()[0])
        except KeyboardInterrupt:
            for job in jobs:
                job.cancel(check=False)
            raise
