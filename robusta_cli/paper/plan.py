"""Studies: grids of jobs in YAML, and running them. `docs/reproduction.md` explains the keys."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import ConfigDict, Field

from robusta_cli.errors import RobustaError
from robusta_cli.paper.jobs import Job, Runner
from robusta_cli.progress import State
from robusta_cli.settings.base import Count, Listed, Natural, Settings

SIZE_STEP = 5
SAMPLE = "protocol.attacked_rows"


class DatasetPlan(Settings):
    """One data set's entry in `configs/tables.yaml`. Its other keys are values for the grids."""

    model_config = ConfigDict(extra="allow")

    eps: Annotated[tuple[str, ...], Listed]
    k: Count
    minutes: dict[str, Count]
    sizes: dict[str, Count] = Field(default_factory=dict)
    without: tuple[str, ...] = ()


class TablesPlan(Settings):
    datasets: Annotated[tuple[str, ...], Listed]
    baselines: Annotated[tuple[str, ...], Listed]
    seeds: Annotated[tuple[Natural, ...], Listed]
    studies: Annotated[tuple[str, ...], Listed]
    usual: State
    plans: dict[str, DatasetPlan]
    own: DatasetPlan


class Grid(Settings):
    """A job for each combination of the axes' values. Texts may name an axis, as in `{seed}`."""

    name: str
    axes: dict[str, str | list | dict[str, State]] = Field(default_factory=dict, alias="for")
    stage: str = "selection"
    overrides: State = Field(default_factory=dict, alias="set")
    using: str = ""  # an entry of the data set's plan, which has the stage and some overrides
    like: str = ""  # an earlier job, whose overrides to start from
    features: str = ""  # an earlier job, whose features to judge
    ranking: str = "features"  # which of that job's lists to take
    first: str = ""  # how many features of the list
    rest_from: str = ""  # another job, whose first features fill the subset up to its own size
    paired: bool = False
    best_of: str = ""  # in place of a job, choose among the validations whose names start so


class Pivot(Settings):
    """A table of means. Its axes are those in the jobs' names, `dataset`, `row` and `measure`."""

    title: str
    jobs: list[str] = Field(min_length=1)
    rows: list[str] = Field(min_length=1)
    columns: list[str] = Field(["measure"], min_length=1)
    measures: tuple[str, ...] = ("size", "clean", "precomputed", "white_box")
    only: dict[str, list[str]] = Field(default_factory=dict)  # the values to keep, by axis
    titles: dict[str, str] = Field(default_factory=dict)  # of axes and values, in their order
    deviation: bool = False
    published: str = ""  # a table of `published.json`
    note: str = ""


class Study(Settings):
    tables: dict[Annotated[str, Field(pattern=r"^\w+$")], Pivot] = Field(default_factory=dict)
    steps: dict[str, list[Grid]] = Field(default_factory=dict)  # a step's jobs run side by side


def sizes_around(size: int, most: int) -> list[int]:
    """Return three sizes in steps of five, centred on `size` as far as 1 and `most` allow."""
    steps = range(size % SIZE_STEP or SIZE_STEP, most + 1, SIZE_STEP)
    return sorted(sorted(steps, key=lambda other: abs(other - size))[:3])


@dataclass
class Planner:
    """Turns grids into one data set's jobs, and runs them."""

    runner: Runner
    variables: State
    finished: dict[str, State] = field(default_factory=dict)  # values, in the grids' order

    def run(self, study: Study) -> None:
        for task, grids in study.steps.items():
            jobs = {}
            for grid in grids:
                for labels, overrides in self._points(grid.axes, {}, grid.overrides):
                    names = self.variables | labels
                    name = grid.name.format_map(names)
                    if grid.best_of:
                        self._choose(name, grid.best_of.format_map(names))
                    elif job := self._job(grid, names, overrides):
                        jobs[name] = job
            if jobs:
                self.finished |= self.runner.run(task, jobs)

    def _points(
        self, axes: State, labels: State, overrides: State
    ) -> Iterator[tuple[State, State]]:
        """Yield each combination of the axes' values, with the overrides that those bring."""
        if not axes:
            yield labels, overrides
            return
        later_axes = dict(axes)
        axis = next(iter(axes))
        values = later_axes.pop(axis)
        if isinstance(values, str):
            values = self._variable(values.format_map(self.variables | labels))
        for label in values:
            brought = values[label] if isinstance(values, dict) else {}
            yield from self._points(later_axes, labels | {axis: label}, brought | overrides)

    def _variable(self, path: str) -> Any:
        """Return the values that `NAME`, `NAME/KEY` or `size of/JOB` stands for."""
        name, _, key = path.partition("/")
        if name == "size of":
            subset = self.subset(key)
            return [len(subset)] if subset else []
        values = self.variables[name]
        return values.get(key, []) if key else values

    def _choose(self, name: str, prefix: str) -> None:
        among = {
            job.removeprefix("validate/"): value
            for job, value in self.finished.items()
            if job.startswith(prefix)
        }
        self.runner.choose(name, among)

    def _source(self, name: str) -> State:
        """Return the record of a job, or of the one that was chosen under that name."""
        jobs = self.runner.jobs
        chosen = jobs.get(name, {}).get("chosen", name)
        return jobs.get(f"select/{chosen}") or jobs.get(chosen, {})

    def subset(self, name: str, ranking: str = "features") -> list[int]:
        return self._source(name).get("value", {}).get(ranking, [])

    def _job(self, grid: Grid, names: State, overrides: State) -> Job | None:
        """Return the job at one point of a grid, or None if a job that it builds on is missing."""
        subset = self._features(grid, names)
        model = self._source(grid.like.format_map(names))
        if (grid.features and not subset) or (grid.like and "overrides" not in model):
            return None
        inherited = dict(self.variables[grid.using.format_map(names)]) if grid.using else {}
        if SAMPLE in self.runner.overrides:  # the user has said how many rows to attack
            inherited.pop(SAMPLE, None)
        settings = dict(model.get("overrides", {}))
        for key, value in (inherited | overrides).items():
            settings[key] = value.format_map(names) if isinstance(value, str) else json.dumps(value)
        stage = settings.pop("stage", grid.stage.format_map(names))
        return Job(stage, settings, subset, grid.paired)

    def _features(self, grid: Grid, names: State) -> list[int]:
        """Return the features at one point of a grid; none if their job is missing."""
        subset = self.subset(grid.features.format_map(names), grid.ranking.format_map(names))
        if grid.first:
            subset = subset[: int(grid.first.format_map(names))]
        if grid.rest_from:
            rest = self.subset(grid.rest_from)
            return (subset + rest)[: len(rest)]
        return subset


def fill(
    runner: Runner,
    tables: TablesPlan,
    plan: DatasetPlan,
    comparison: Study,
    studies: Mapping[str, Study],
) -> None:
    """Run one data set's comparison of the methods, and then the studies that build on it."""
    variables = tables.usual | dict(plan)
    backbones = {f"prepared/{role}": Job(f"{role}_prepared") for role in variables["backbones"]}
    runner.run("training the backbones", backbones)
    data = runner.run("reading the data", {"select/all": Job("selection", {"method": "all"})})
    if not data:
        return
    width = len(data["select/all"]["features"])
    sizes = {method: min(width, plan.sizes.get(method, plan.k)) for method in tables.baselines}
    planner = Planner(runner, variables)
    variables |= {
        "baselines": tables.baselines,
        "methods": ["robusta", "robusta_plus", *tables.baselines],
        "seeds": tables.seeds,
        "first_seed": tables.seeds[0],
        "budgets": plan.eps,
        "first_eps": plan.eps[0],
        "first_budget": plan.eps[:1],
        "later_budgets": plan.eps[1:],
        "k": min(width, plan.k),
        "sizes": {method: [size] for method, size in sizes.items()},
        "curve": {"lasso": sorted({min(width, plan.k * n // 4 or 1) for n in (1, 2, 4, 8)})},
    }
    planner.run(comparison)
    near = sizes_around(len(planner.subset("best/robusta")) or plan.k, width)
    variables["near_robusta"] = {method: sorted({*near, size}) for method, size in sizes.items()}
    for name, study in studies.items():
        before = set(runner.jobs)
        try:
            planner.run(study)
        except KeyError as unknown:
            raise RobustaError(f"The study {name} uses {unknown}, which is not defined.") from None
        for job in runner.jobs.keys() - before:
            runner.jobs[job] = runner.jobs[job] | {"study": name}
