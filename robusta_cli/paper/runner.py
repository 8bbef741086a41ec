"""Running one data set's named cells, and keeping their record."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from robusta_cli.paper.cells import Cell, Compose, Failure, Map, attempt, run_cell
from robusta_cli.paper.records import cell_record
from robusta_cli.paper.workspace import Workspace
from robusta_cli.progress import State
from robusta_cli.settings.experiment import Experiment

Overrides = dict[str, str]  # as on the command line


@dataclass
class Runner:
    workspace: Workspace
    compose: Compose
    map: Map
    overrides: Overrides  # for every cell: the data set, and whatever the user set
    reusable: Sequence[State] = ()  # recorded cells
    cells: dict[str, State] = field(default_factory=dict)

    def run(self, task: str, cells: Mapping[str, Cell]) -> dict[str, State]:
        """Return the values of the cells that succeed. Only what is not stored is computed."""
        missing: dict[str, tuple[Cell, Experiment]] = {}
        planned = {}
        for name, cell in cells.items():
            cell = replace(cell, overrides=self.overrides | cell.overrides)
            experiment = self.compose(cell.overrides)
            stage = cell.build(self.workspace, experiment)
            planned[name] = cell, stage
            if not self._recorded(cell, stage.key) and not self.workspace.store.has(stage):
                missing[stage.key] = cell, experiment
        task = f"{Path(self.overrides['dataset']).name}: {task}"
        work = partial(run_cell, self.workspace.store.root, self.workspace.device_name)
        outcomes = {}
        if missing:
            self.workspace.progress.step(task, 0, len(missing))
        for key, outcome in zip(missing, self.map(work, list(missing.values())), strict=True):
            outcomes[key] = outcome
            self.workspace.progress.step(task, len(outcomes), len(missing))
        for name, (cell, stage) in planned.items():
            if recorded := self._recorded(cell, stage.key):
                self.cells[name] = recorded | {"overrides": cell.overrides}
                continue
            entry = outcomes.get(stage.key) or attempt(partial(self.workspace.get, stage))
            if isinstance(entry, Failure):
                self.cells[name] = {"failed": entry.reason}
            else:
                self.cells[name] = cell_record(cell, entry)
        return {name: self.cells[name]["value"] for name in cells if "value" in self.cells[name]}

    def _recorded(self, cell: Cell, key: str) -> State | None:
        found = (old for old in self.reusable if old["key"] == key)
        return next((old for old in found if ("counts" in old["value"]) == cell.paired), None)

    def choose(self, name: str, among: Mapping[str, State]) -> str | None:
        """Return, and record under `name`, the validated cell of the best mean accuracy."""
        if not among:
            return None
        best = max(among, key=lambda cell: among[cell]["clean"] + among[cell]["attacked"])
        self.cells[name] = {"chosen": best}
        return best

    def selected(self, task: str, selections: Mapping[str, Overrides]) -> dict[str, list[int]]:
        cells = {f"select/{name}": Cell("selection", values) for name, values in selections.items()}
        found = self.run(f"selecting, {task}", cells)
        return {name.removeprefix("select/"): value["features"] for name, value in found.items()}

    def validated(self, task: str, selections: Mapping[str, Overrides]) -> dict[str, State]:
        """Make each selection, and return its features with their validation accuracies."""
        subsets = self.selected(task, selections)
        cells = {f"validate/{name}": Cell("validation", {}, subsets[name]) for name in subsets}
        scores = self.run(f"validating, {task}", cells)
        return {
            name: {"features": subsets[name], **scores[f"validate/{name}"]}
            for name in subsets
            if f"validate/{name}" in scores
        }

    def is_fresh(self, recorded: State) -> bool:
        """Whether today's code and configs give a recorded cell the key that it has."""
        cell = Cell(recorded["stage"], recorded["overrides"], recorded["features"])
        key = attempt(lambda: cell.build(self.workspace, self.compose(cell.overrides)).key)
        return key == recorded["key"]
