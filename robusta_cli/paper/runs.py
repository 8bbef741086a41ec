"""The journal of `train` commands, from which `evaluate` picks the one to judge."""

import time
from dataclasses import dataclass

from robusta_cli.paper import stages
from robusta_cli.paper.workspace import Workspace
from robusta_cli.settings.experiment import Experiment
from robusta_cli.store.bundle import INDEX, write_bundle
from robusta_cli.store.store import Entry


@dataclass(frozen=True)
class Run:
    id: str
    experiment: Experiment
    features: list[int]


def train(workspace: Workspace, experiment: Experiment) -> tuple[Run, Entry]:
    """Select features, or find them in the store, and note this as the latest run."""
    stage = stages.selection(workspace, experiment)
    entry = workspace.get(stage)
    run = Run(stage.key, experiment, entry.value["features"])
    note = {"experiment": experiment.model_dump(mode="json"), "features": run.features}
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
    return [
        Run(key, Experiment.read(entry.value["experiment"]), entry.value["features"])
        for key, entry in notes
    ]
