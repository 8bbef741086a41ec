"""Running one data set's named cells, and keeping their record."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from robusta_cli.paper.cells import Cell, Compose, Failure, Map, attempt, run_cell
from robusta_cli.paper.records import cell_record
from robusta_cli.paper.workspace import Workspace
from robusta_cli.progress import State
from robusta_cli.settings.experiment import Experiment


@dataclass
class Runner:
    workspace: Workspace
    compose: Compose
    map: Map
    overrides: dict[str, str]  # for every cell: the data set, and whatever the user set
    reusable: Mapping[str, State] = field(default_factory=dict)  # recorded cells, by key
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
            if stage.key not in self.reusable and not self.workspace.store.has(stage):
                missing[stage.key] = cell, experiment
        task = f"{self.overrides['dataset']}: {task}"
        work = partial(run_cell, self.workspace.store.root, self.workspace.device_name)
        outcomes = {}
        if missing:
            self.workspace.progress.step(task, 0, len(missing))
        for key, outcome in zip(missing, self.map(work, list(missing.values())), strict=True):
            outcomes[key] = outcome
            self.workspace.progress.step(task, len(outcomes), len(missing))
        for name, (cell, stage) in planned.items():
            if stage.key in self.reusable:
                self.cells[name] = self.reusable[stage.key] | {"overrides": cell.overrides}
                continue
            entry = outcomes.get(stage.key) or attempt(partial(self.workspace.get, stage))
            if isinstance(entry, Failure):
                self.cells[name] = {"failed": entry.reason}
            else:
                self.cells[name] = cell_record(cell, entry)
        return {name: self.cells[name]["value"] for name in cells if "value" in self.cells[name]}

    def choose(self, name: str, among: Mapping[str, State]) -> str | None:
        """Return, and record under `name`, the validated cell of the best mean accuracy."""
        if not among:
            return None
        best = max(among, key=lambda cell: among[cell]["clean"] + among[cell]["attacked"])
        self.cells[name] = {"chosen": best}
        return best

    def validated(self, task: str, selections: Mapping[str, dict[str, str]]) -> dict[str, State]:
        """Make each selection, and return its features with their validation accuracies."""
        subsets = self.selected(task, selections)
        cells = {f"validate/{name}": Cell("validation", {}, subsets[name]) for name in subsets}
        scores = self.run(f"validating, {task}", cells)
        return {
            name: {"features": subsets[name], **scores[f"validate/{name}"]}
            for name in subsets
            if f"validate/{name}" in scores
        }

    def tested(
        self, prefix: str, selections: Mapping[str, dict[str, str]], judging: dict[str, str]
    ) -> dict[str, list[int]]:
        """Make each selection, judge it on the test rows as `prefix/name`, and return them."""
        subsets = self.selected(prefix, selections, f"{prefix}/")
        cells = {f"{prefix}/{name}": Cell("evaluation", judging, subsets[name]) for name in subsets}
        self.run(f"testing, {prefix}", cells)
        return subsets

    def selected(
        self, task: str, selections: Mapping[str, dict[str, str]], prefix: str = ""
    ) -> dict[str, list[int]]:
        start = f"select/{prefix}"
        cells = {start + name: Cell("selection", values) for name, values in selections.items()}
        found = self.run(f"selecting, {task}", cells)
        return {name.removeprefix(start): value["features"] for name, value in found.items()}
