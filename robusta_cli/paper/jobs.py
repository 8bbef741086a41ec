"""Jobs: pieces of work as plain data, which any process can run; and running a data set's jobs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from robusta_cli.errors import RobustaError
from robusta_cli.paper import stages
from robusta_cli.paper.records import packed, plain
from robusta_cli.paper.workspace import Workspace
from robusta_cli.progress import State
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
        return stages.build(self.stage, workspace, experiment, self.features)


def run_job(root: Path, device: str, planned: tuple[Job, Experiment]) -> Entry | Failure:
    job, experiment = planned
    workspace = Workspace(Store(root), device)
    # Any `jobs=` then gives the same subsets. Only the backbones are too slow for one thread.
    with nullcontext() if job.stage.endswith("_prepared") else one_thread():
        return attempt(lambda: workspace.get(job.build(workspace, experiment)))


TOO_LONG = ("steps", "q_network", "names", "stability", "counts")  # for a record
MACHINE = ("versions", "hardware", "device", "threads")
Overrides = dict[str, str]  # as on the command line


def job_record(job: Job, entry: Entry) -> State:
    manifest = entry.manifest
    value = plain({key: item for key, item in entry.value.items() if key not in TOO_LONG})
    if job.paired:
        value["counts"] = {kind: packed(counts) for kind, counts in entry.value["counts"].items()}
    return {
        "key": manifest["key"],
        "stage": job.stage,
        "overrides": job.overrides,
        "features": list(job.features),
        "seconds": manifest["seconds"],
        "machine": {name: manifest[name] for name in MACHINE},
        "value": value,
    }


@dataclass
class Runner:
    workspace: Workspace
    compose: Compose
    map: Map
    overrides: Overrides  # for every job: the data set, and whatever the user set
    reusable: Sequence[State] = ()  # recorded jobs
    jobs: dict[str, State] = field(default_factory=dict)

    def run(self, task: str, jobs: Mapping[str, Job]) -> dict[str, State]:
        """Return the values of the jobs that succeed. Only what is not stored is computed."""
        workspace = self.workspace
        planned = {}
        missing = {}  # by key, since two jobs may share a stage
        for name, job in jobs.items():
            job = replace(job, overrides=self.overrides | job.overrides)
            experiment = self.compose(job.overrides)
            stage = job.build(workspace, experiment)
            if recorded := self._recorded(job, stage.key):
                self.jobs[name] = recorded | {"overrides": job.overrides}
                self.jobs[name].pop("study", None)  # an equal job may be of another
                continue
            planned[name] = job, stage
            if not workspace.store.has(stage):
                missing[stage.key] = job, experiment
        task = f"{Path(self.overrides['dataset']).name}: {task}"
        work = partial(run_job, workspace.store.root, workspace.device_name)
        outcomes = {}
        if missing:
            workspace.progress.note(f"{task} ({len(missing)} to run)")
            workspace.progress.step(task, 0, len(missing))
        for key, outcome in zip(missing, self.map(work, list(missing.values())), strict=True):
            outcomes[key] = outcome
            workspace.progress.step(task, len(outcomes), len(missing))
        for name, (job, stage) in planned.items():
            entry = outcomes.get(stage.key) or attempt(partial(workspace.get, stage))
            if isinstance(entry, Failure):
                self.jobs[name] = {"failed": entry.reason}
            else:
                self.jobs[name] = job_record(job, entry)
        return {name: self.jobs[name]["value"] for name in jobs if "value" in self.jobs[name]}

    def _recorded(self, job: Job, key: str) -> State | None:
        """Return the record of an equal job, if one may be reused."""
        for old in self.reusable:
            if old["key"] == key and ("counts" in old["value"]) == job.paired:
                return old
        return None

    def choose(self, name: str, among: Mapping[str, State]) -> str | None:
        """Return, and record under `name`, the validated job of the best mean accuracy."""
        if not among:
            return None
        best = max(among, key=lambda job: among[job]["clean"] + among[job]["attacked"])
        self.jobs[name] = {"chosen": best}
        return best

    def is_fresh(self, recorded: State) -> bool:
        """Whether today's code and configs give a recorded job the key that it has."""
        job = Job(recorded["stage"], recorded["overrides"], recorded["features"])
        key = attempt(lambda: job.build(self.workspace, self.compose(job.overrides)).key)
        return key == recorded["key"]
