"""The `map` that runs jobs: in this process, on this machine's cores, or through Slurm."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from robusta_cli.cli.console import Bars
from robusta_cli.paper.jobs import Map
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
    requeues: Natural = 3


def map_of(launch: Launch) -> Map:
    store = Store(progress=Bars())

    def run(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        if not items:
            return iter(())
        store.check_locks()  # the workers have nobody to tell
        if launch.launcher == "joblib":
            from robusta_cli.cli.workers import on_cores

            return on_cores(function, items, launch.jobs)

        from robusta_cli.cli.cluster import submitted

        return submitted(function, items, launch, store.root)

    return run
