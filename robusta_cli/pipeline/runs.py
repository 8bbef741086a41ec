"""The journal of `train` commands, from which `evaluate` picks the one to judge."""

import time
from dataclasses import dataclass

from robusta_cli.pipeline import stages
from robusta_cli.pipeline.bundle import INDEX, write_bundle
from robusta_cli.pipeline.lab import Lab
from robusta_cli.pipeline.store import Entry
from robusta_cli.settings import Experiment


@dataclass(frozen=True)
class Run:
    id: str
    experiment: Experiment
    features: list[int]


def train(lab: Lab, experiment: Experiment) -> tuple[Run, Entry]:
    """Select features, or find them in the store, and note this as the latest run."""
    stage = stages.selection(lab, experiment)
    entry = lab.get(stage)
    run = Run(stage.key, experiment, entry.value["features"])
    note = {"experiment": experiment.model_dump(mode="json"), "features": run.features}
    with lab.store.tolerating_faults():
        write_bundle(lab.store.root / "runs" / run.id, {"time": time.time()}, note)
    return run, entry


def latest_first(lab: Lab) -> list[Run]:
    """Return the runs whose selections the store still has."""
    store = lab.store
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
