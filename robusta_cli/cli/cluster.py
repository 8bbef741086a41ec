"""Jobs through submitit, which requeues one that runs out of time. It resumes from the store."""

import logging
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from robusta_cli.cli.workers import worker_count
from robusta_cli.errors import RobustaError
from robusta_cli.paper.jobs import Failure
from robusta_cli.settings.experiment import Launch
from robusta_cli.threads import tune_process

try:
    import submitit
except ImportError:
    raise RobustaError('This launcher needs submitit: pip install ".[slurm]" in a clone.') from None

POLL_SECONDS = 0.5
SQUEUE_SECONDS = 30
LARGEST_ARRAY = 1000  # Slurm's default limit
# Looked for in a job's state, in Slurm's last words in its log, and in submitit's error.
KILLS = {
    r"TIMEOUT|DUE TO TIME LIMIT|because: timed-out": "ran out of time (minutes={minutes})",
    r"OUT_OF_MEMORY|oom.kill": "ran out of memory (memory_gb={memory_gb})",
    r"NODE_FAIL|DUE TO NODE FAILURE": "lost its node",
    r"CANCELLED": "was cancelled",
}


class _Work(submitit.helpers.Checkpointable):
    def __call__(self, function: Callable, item: Any) -> Any:
        tune_process()
        return function(item)


def submitted(function: Callable, items: Sequence, launch: Launch, root: Path) -> Iterator:
    """Yield each item's result in order, or a `Failure` that says why there is none."""
    if "%" in str(root.resolve()):
        raise RobustaError(f"Slurm reads the % in {root} as a pattern. Set another ROBUSTA_CACHE.")
    # Slurm holds back the jobs of an array itself; the local executor starts them all.
    size = LARGEST_ARRAY if launch.launcher == "slurm" else worker_count(launch.jobs)
    # Jobs travel through a folder that the nodes share, which the store has to be anyway.
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root, prefix="jobs-", ignore_cleanup_errors=True) as name:
        executor = _executor(launch, name)
        jobs = []
        try:
            for start in range(0, len(items), size):
                some = items[start : start + size]
                jobs = executor.map_array(_Work(), [function] * len(some), some)
                while jobs:
                    _wait(jobs[0], launch)
                    yield _outcome(jobs.pop(0), launch)
        except submitit.core.utils.FailedJobError as error:
            raise RobustaError(f"Slurm refused the jobs: {str(error).strip()}") from None
        finally:
            for job in jobs:
                job.cancel(check=False)


def _executor(launch: Launch, folder: str) -> Any:
    logging.getLogger("submitit").setLevel(logging.ERROR)  # it warns at each poll without sacct
    kind = "slurm" if launch.launcher == "slurm" else "local"
    try:
        executor = submitit.AutoExecutor(
            folder, kind, **{f"{kind}_max_num_timeout": launch.requeues}
        )
    except RuntimeError:
        raise RobustaError("launcher=slurm: Slurm's commands are not on the PATH.") from None
    executor.update_parameters(
        name="robusta",
        timeout_min=launch.minutes,
        cpus_per_task=launch.cpus,
        mem_gb=launch.memory_gb,
        slurm_array_parallelism=launch.jobs or 256,
        slurm_signal_delay_s=10,  # checkpoints are already on disk, so little warning will do
        slurm_partition=launch.partition,
        **({"gpus_per_node": launch.gpus} if launch.gpus else {}),
    )
    return executor


def _wait(job: Any, launch: Launch) -> None:
    """submitit takes a suspended job for ended, and without Slurm's accounting never sees a killed
    one end. So the queue decides: twice, to let a result cross a network file system."""
    asked = time.monotonic()
    unlisted = 0
    while not job.paths.result_pickle.exists() and unlisted < 2:
        time.sleep(POLL_SECONDS)
        if launch.launcher != "slurm":
            if job.done():
                return
        elif time.monotonic() >= asked + SQUEUE_SECONDS:
            command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i"]
            queue = subprocess.run(command, capture_output=True, text=True)
            asked = time.monotonic()
            unlisted += 1
            if queue.returncode or job.job_id in queue.stdout.split():
                unlisted = 0


def _outcome(job: Any, launch: Launch) -> Any:
    if job.paths.result_pickle.exists() and job.exception() is None:
        # The last time-out is an exception in the job, which the job may have caught.
        result = job.result()
        evidence = result.reason if isinstance(result, Failure) else ""
    else:
        evidence = f"{job.state}\n{job.stderr() or ''}".strip()
        result = Failure(f"job {job.job_id} ended as {job.state}: {evidence.splitlines()[-1]}")
    for sign, cause in KILLS.items():
        if re.search(sign, evidence):
            return Failure(f"job {job.job_id} {cause.format(**dict(launch))}")
    return result
