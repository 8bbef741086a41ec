"""Jobs: pieces of work as plain data, which any process can run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from robusta_cli.errors import RobustaError
from robusta_cli.paper import stages
from robusta_cli.paper.workspace import Workspace
from robusta_cli.settings.experiment import Experiment
from robusta_cli.store.store import Entry, Stage, Store
from robusta_cli.threads import one_thread

Result = TypeVar("Result")
Map = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]
Compose = Callable[[dict[str, str]], Experiment]


@dataclass(frozen=True)
class Failure:
    reason: str


def attempt(work: Callable[[], Result]) -> Result | Failure:
    """One job's fault, whatever it is, must not cost the user the others."""
    try:
        return work()
    except RobustaError as error:
        return Failure(str(error))
    except Exception as error:
        return Failure(f"{type(error).__name__}: {error}")


@dataclass(frozen=True)
class Job:
    stage: str
    overrides: dict[str, str] = field(default_factory=dict)  # as on the command line
    features: Sequence[int] = ()  # none for all
    paired: bool = False  # its record keeps each row's outcome, to be compared with others

    def build(self, workspace: Workspace, experiment: Experiment) -> Stage:
        return stages.BY_NAME[self.stage](workspace, experiment, self.features)


def run_job(root: Path, device: str, planned: tuple[Job, Experiment]) -> Entry | Failure:
    job, experiment = planned
    workspace = Workspace(Store(root), device)
    # Any `jobs=` then gives the same subsets. Only the backbones are too slow for one thread.
    with nullcontext() if job.stage.endswith("_prepared") else one_thread():
        return attempt(lambda: workspace.get(job.build(workspace, experiment)))
