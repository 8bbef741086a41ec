"""Runs of `train`: the journal from which `evaluate` picks one, their folders, and `load_run`."""

import os
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from robusta_cli.errors import RobustaError
from robusta_cli.paper import stages
from robusta_cli.paper.workspace import Workspace
from robusta_cli.presentation.table import csv_text
from robusta_cli.progress import State
from robusta_cli.settings.experiment import Experiment
from robusta_cli.store.bundle import INDEX, read_bundle, write_bundle
from robusta_cli.store.store import Stage, Store

if TYPE_CHECKING:
    import pandas as pd
    import torch

Sources = dict[str, str]
SELECTION = "selection"  # a run's own copy of its entry, which outlives the store's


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
    """A selection, with the settings that made it and what its method recorded."""

    id: str
    experiment: Experiment = field(repr=False)
    features: list[int]
    sources: Sources = field(default_factory=dict, repr=False)
    details: State = field(default_factory=dict, repr=False)

    @property
    def names(self) -> list[str]:
        return self.details["names"]

    @property
    def config(self) -> State:
        """Every setting, as nested dicts."""
        return self.experiment.model_dump(mode="json")

    @property
    def history(self) -> "pd.DataFrame":
        """A row for each step of the agent. It is empty for a method that has no agent."""
        import pandas as pd

        history = pd.DataFrame(self.details.get("steps", {}))
        if len(history) and "reward" not in history:
            warnings.warn(self._too_old("rewards"), stacklevel=2)
        return history

    @property
    def q_network(self) -> "torch.nn.Module | None":
        """The agent's network, from a state to each queue's value. None if there is no agent."""
        if "steps" not in self.details:
            return None
        if "q_network" not in self.details:
            raise RobustaError(self._too_old("Q-network"))
        from robusta_cli.classifiers.tensors import to_tensors
        from robusta_cli.selection.robusta.dqn import QNetwork

        network = QNetwork(len(self.experiment.search.queues), self.experiment.dqn)
        network.load_state_dict(to_tensors(self.details["q_network"]))
        return network

    def _too_old(self, lacking: str) -> str:
        return f"Run {self.id} has no {lacking}: an earlier release stored it. Train it again."

    def note(self) -> State:
        return {"experiment": self.config, "features": self.features, "sources": self.sources}


def _from_note(key: str, note: State) -> Run:
    """A setting that the note lacks gets its default, which is how things were before it came."""
    experiment = Experiment.read(note["experiment"])
    return Run(key, experiment, note["features"], note.get("sources", {}), note.get("details", {}))


def train(workspace: Workspace, experiment: Experiment) -> tuple[Run, bool]:
    """Select features, and note this as the latest run. Return it, and whether it was cached."""
    stage = stages.build("selection", workspace, experiment)
    entry = workspace.get(stage)
    sources = sources_of(workspace, experiment)
    run = Run(stage.key, experiment, entry.value["features"], sources, entry.value)
    with workspace.store.tolerating_faults():
        write_bundle(workspace.store.root / "runs" / run.id, {"time": time.time()}, run.note())
    return run, entry.cached


def latest_first(store: Store) -> list[Run]:
    """Return the runs whose selections the store still has, without their details."""
    notes = [
        (folder.name, entry)
        for folder in store.root.glob("runs/*/")
        if (store.folder("selection", folder.name) / INDEX).exists()
        and (entry := store.read(folder))
    ]
    notes.sort(key=lambda note: -note[1].manifest["time"])
    return [_from_note(key, entry.value) for key, entry in notes]


def with_details(store: Store, run: Run) -> Run:
    return replace(run, details=run.details or read_bundle(store.folder("selection", run.id))[1])


def save(store: Store, run: Run, folder: Path) -> None:
    """Write what `load_run` opens, and an agent's history as a table and as a picture."""
    try:
        write_bundle(folder / SELECTION, {"run": run.id}, run.note() | {"details": run.details})
        if steps := run.details.get("steps"):
            rows = zip(*(column.tolist() for column in steps.values()), strict=True)
            (folder / "history.csv").write_text(csv_text([list(steps), *rows]))
            # Stored, because drawing takes longer than all the rest of a cached run.
            picture = Stage("picture", 1, {"run": run.id}, lambda _: _draw(run.details))
            (folder / "search.png").write_bytes(store.get(picture).value["png"].tobytes())
    except OSError as error:  # the answer is still worth giving
        store.progress.note(f"Cannot write {folder}: {error.strerror}.")


def _draw(details: State) -> State:
    from robusta_cli.presentation.plotting import draw, panels, rendered

    losses = details["episodes"]["loss"]
    episodes = range(len(losses))
    lines = {"each episode": losses, "best so far": np.minimum.accumulate(losses)}
    figure, (axes,) = panels(1, size=(5.5, 4))
    draw(axes, {name: (episodes, line) for name, line in lines.items()}, "Episode", "Robust loss")
    return {"png": np.frombuffer(rendered(figure), np.uint8)}


def load_run(run: str | os.PathLike) -> Run:
    """Open a run by its folder, or by the id that `robusta train` printed.

    Returns
    -------
    Run
        With `features`, `names`, `config`, `history` (a DataFrame with a row for each of the
        agent's steps) and `q_network` (a torch module).
    """
    folder = Path(run).expanduser() / SELECTION
    if (folder / INDEX).exists():
        manifest, note = read_bundle(folder)
        return _from_note(manifest["run"], note)
    store = Store()
    named = [stored for stored in latest_first(store) if stored.id.startswith(str(run))]
    if len(named) != 1:
        raise RobustaError(f"{run} is no run's folder, and the id of {len(named)} stored runs.")
    return with_details(store, named[0])
