"""The journal of `train` commands, from which `evaluate` picks the one to judge."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

from robusta_cli.errors import RobustaError
from robusta_cli.paper import stages
from robusta_cli.paper.workspace import Workspace
from robusta_cli.progress import State
from robusta_cli.settings.experiment import Experiment
from robusta_cli.store.bundle import INDEX, write_bundle
from robusta_cli.store.store import Entry

Sources = dict[str, str]


def sources_of(workspace: Workspace, experiment: Experiment) -> Sources:
    """Identify the user's own files behind a run, which may be edited or gone after it."""
    sources: Sources = {}
    with suppress(RobustaError):
        if experiment.dataset.file:
            sources["data"] = workspace.content_of(experiment.dataset)
        if source := stages.method_source(experiment):
            sources["method"] = source
    return sources


@dataclass(frozen=True)
class Run:
    id: str
    experiment: Experiment
    features: list[int]
    sources: Sources = field(default_factory=dict)


def train(workspace: Workspace, experiment: Experiment) -> tuple[Run, Entry]:
    """Select features, or find them in the store, and note this as the latest run."""
    stage = stages.build("selection", workspace, experiment)
    entry = workspace.get(stage)
    run = Run(stage.key, experiment, entry.value["features"], sources_of(workspace, experiment))
    note = {
        "experiment": experiment.model_dump(mode="json"),
        "features": run.features,
        "sources": run.sources,
    }
    with workspace.store.tolerating_faults():
        write_bundle(workspace.store.root / "runs" / run.id, {"time": time.time()}, note)
    return run, entry


def latest_first(workspace: Workspace) -> list[Run]:
    """Return the runs whose selections the store still has."""
    store = workspace.store
    notes = [
        (folder.name, entry)
        for folder in store.root.glob("runs/*/")
        if (store.folder("selection", folder.name) / INDEX).exists()
        and (entry := store.read(folder))
    ]
    notes.sort(key=lambda note: -note[1].manifest["time"])
    return [_run(key, entry.value) for key, entry in notes]


def _run(key: str, note: State) -> Run:
    """A setting that the note lacks gets its default, which is how things were before it came."""
    return Run(key, Experiment.read(note["experiment"]), note["features"], note.get("sources", {}))
