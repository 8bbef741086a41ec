"""Where the jobs of a sweep or of `tables` run."""

from typing import Literal

from robusta_cli.settings.base import Count, Natural, Settings


class Launch(Settings):
    launcher: Literal["joblib", "slurm", "submitit_local"] = "joblib"
    jobs: Count | None = None
    partition: str | None = None
    minutes: Count = 120
    cpus: Count = 2
    gpus: Natural = 0
    memory_gb: Count = 6
    requeues: Natural = 3
