"""The `map` that runs jobs: in this process, on this machine's cores, or through Slurm."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from robusta_cli.cli.console import Bars
from robusta_cli.paper.jobs import Map
from robusta_cli.settings.launch import Launch
from robusta_cli.store.store import Store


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
