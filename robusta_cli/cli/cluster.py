"""Jobs through submitit. One that is killed is submitted again, and resumes from the store."""

import logging
import re
import subprocess
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from robusta_cli.cli.console import note
from robusta_cli.cli.launch import Launch
from robusta_cli.cli.workers import worker_count
from robusta_cli.errors import RobustaError
from robusta_cli.paper.jobs import Failure
from robusta_cli.threads import tune_process

POLL_SECONDS, SQUEUE_SECONDS = 0.5, 30
LARGEST_ARRAY = 1000  # Slurm's default limit
# Looked for in a job's state, in Slurm's last words in its log, and in submitit's error.
KILLS = {
    r"TIMEOUT|DUE TO TIME LIMIT|because: timed-out": "ran out of time (minutes={minutes})",
    r"OUT_OF_MEMORY|oom.kill": "ran out of memory (memory_gb={memory_gb})",
    r"NODE_FAIL|DUE TO NODE FAILURE": "lost its node",
    r"DUE TO PREEMPTION": "was preempted",
}
CANCELLED = "CANCELLED"


def submitted(function: Callable, items: Sequence, launch: Launch, root: Path) -> Iterator:
    """Yield each item's result in order, or a `Failure` that says why there is none."""
    if "%" in str(root.resolve()):
        raise RobustaError(f"Slurm reads the % in {root} as a pattern. Set another ROBUSTA_CACHE.")
    # Jobs travel through a folder that the nodes share, which the store has to be anyway.
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=root, prefix="jobs-", ignore_cleanup_errors=True) as name:
        queue = _Queue(partial(_work, function), items, launch, _executor(launch, name))
        try:
            for index in range(len(items)):
                yield queue.result(index)
        finally:
            for job in queue.running.values():
                job.cancel(check=False)


def _work(function: Callable, item: Any) -> Any:
    tune_process()
    return function(item)


def _executor(launch: Launch, folder: str) -> Any:
    try:
        import submitit
    except ImportError:
        raise RobustaError(
            'This launcher needs submitit: pip install ".[slurm]" in a clone.'
        ) from None
    logging.getLogger("submitit").setLevel(logging.ERROR)  # it warns at each poll without sacct
    slurm = launch.launcher == "slurm"
    try:
        executor = submitit.AutoExecutor(folder, "slurm" if slurm else "local")
    except RuntimeError:
        raise RobustaError("launcher=slurm: Slurm's commands are not on the PATH.") from None
    executor.update_parameters(
        name="robusta",
        timeout_min=launch.minutes,
        cpus_per_task=launch.cpus,
        **({"gpus_per_node": launch.gpus} if launch.gpus else {}),
    )
    if slurm:
        executor.update_parameters(
            mem_gb=launch.memory_gb,
            slurm_array_parallelism=launch.jobs or 256,
            slurm_signal_delay_s=10,  # checkpoints are already on disk, so little warning will do
            **({"slurm_partition": launch.partition} if launch.partition else {}),
        )
    return executor


class _Queue:
    def __init__(self, function: Callable, items: Sequence, launch: Launch, executor: Any) -> None:
        self.function, self.items, self.launch, self.executor = function, items, launch, executor
        self.waiting = deque(range(len(items)))
        self.running: dict[int, Any] = {}
        self.results: dict[int, Any] = {}
        self.requeues: Counter[int] = Counter()
        self.asked = time.monotonic()
        self.unlisted: set[str] = set()
        # Slurm holds back the jobs of an array itself; the local executor starts them all.
        self.room = LARGEST_ARRAY if launch.launcher == "slurm" else worker_count(launch.jobs)

    def result(self, index: int) -> Any:
        while index not in self.results:
            self._submit()
            time.sleep(POLL_SECONDS)
            gone = self._gone()
            for other, job in list(self.running.items()):
                if job.done() or job.job_id in gone:
                    self._collect(other, self.running.pop(other))
        return self.results.pop(index)

    def _gone(self) -> set[str]:
        """The jobs that Slurm has twice not listed. Without accounting, nothing else tells."""
        if self.launch.launcher != "slurm" or time.monotonic() < self.asked + SQUEUE_SECONDS:
            return set()
        command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i"]
        queue, self.asked = (
            subprocess.run(command, capture_output=True, text=True),
            time.monotonic(),
        )
        if queue.returncode:
            return set()
        before = self.unlisted  # the wait lets a result cross a network file system
        self.unlisted = {job.job_id for job in self.running.values()} - set(queue.stdout.split())
        return before & self.unlisted

    def _submit(self) -> None:
        from submitit.core.utils import FailedJobError

        # One array at a time, or together they would run more than `jobs` at once.
        if self.launch.launcher == "slurm" and self.launch.jobs and self.running:
            return
        count = min(len(self.waiting), self.room - len(self.running))
        if indices := [self.waiting.popleft() for _ in range(count)]:
            try:
                jobs = self.executor.map_array(self.function, [self.items[i] for i in indices])
            except FailedJobError as error:
                raise RobustaError(f"Slurm refused the jobs: {str(error).strip()}") from None
            self.running |= zip(indices, jobs, strict=True)

    def _collect(self, index: int, job: Any) -> None:
        if job.paths.result_pickle.exists() and job.exception() is None:
            self.results[index] = result = job.result()
            # The warning of a time-out is an exception in the job, which the job may have caught.
            evidence = result.reason if isinstance(result, Failure) else ""
        else:
            log = (job.stderr() or "").strip()
            evidence, last = f"{job.state}\n{log}", log.rpartition("\n")[2]
            ending = "was cancelled" if CANCELLED in evidence else f"ended as {job.state}: {last}"
            self.results[index] = Failure(f"job {job.job_id} {ending}")
        cause = next((text for sign, text in KILLS.items() if re.search(sign, evidence)), None)
        if cause is None:
            return
        cause = f"{job.job_id} {cause.format(**dict(self.launch))}"
        if self.requeues[index] == self.launch.requeues:
            self.results[index] = Failure(f"job {cause}, after {self.launch.requeues} requeues")
            return
        note(f"Job {cause}. It is requeued, and resumes from what is stored.")
        del self.results[index]
        self.requeues[index] += 1
        self.waiting.append(index)
