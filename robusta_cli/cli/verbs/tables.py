"""Regenerate the paper's Tables 1 to 10 and Figures 2 to 6, beside the published figures.

usage: robusta tables [key=value ...]      `robusta figures` draws only the figures

  datasets   which rows to run; the other rows are kept (default: all four)
  baselines  which columns (default: stability,mutual_info,lasso,lasso_classes,concrete)
  seeds      default: 0,1,2
  out        the folder to write (default: results)
  from       redraw from the records in this folder, with no data and no training
  reuse      true to take a cell from out's records when its key is unchanged
  jobs       how many cells run at once (default: one a core)
  launcher   joblib (default) or slurm; with partition, minutes, cpus, gpus, memory_gb
  device     auto (default), cpu, cuda

Keys of `robusta train`, such as dqn.steps=1000, apply to every cell. Only cells that the store
lacks are run, so the same command goes on after an interruption. If any fails, the exit code is 1.

examples:
  robusta tables datasets=spambase
  robusta tables baselines=lasso,concrete
  robusta tables from=results
"""

from pathlib import Path

from pydantic import Field

from robusta_cli.cli.arguments import Arguments, Common, did_you_mean
from robusta_cli.cli.config import composed, experiment_of, groups, known_keys
from robusta_cli.cli.console import aligned, note, open_workspace, show
from robusta_cli.cli.launch import Launch, map_of
from robusta_cli.errors import DataError, RobustaError
from robusta_cli.paper.data.catalog import megabytes_to_fetch
from robusta_cli.paper.plan import TablesPlan, fill
from robusta_cli.paper.records import read_records, write_record
from robusta_cli.paper.report.folder import write_figures, write_tables
from robusta_cli.paper.report.results import Record, Results
from robusta_cli.paper.runner import Runner
from robusta_cli.paper.workspace import Workspace
from robusta_cli.progress import State
from robusta_cli.store.bundle import INDEX

PLAN_KEYS = ("datasets", "baselines", "seeds")
SET_BY_THE_PLAN = ("dataset", "method", "k", "seed", "eps", "attack", "threat", "model")
NO_BASELINES = ("robusta", "robusta_plus", "all")


class Options(Common):
    out: Path | None = None
    source: Path | None = Field(None, alias="from")
    reuse: bool = False


def run(arguments: Arguments, tables: bool = True) -> int:
    arguments.files()
    options, launch = arguments.take(Options), arguments.take(Launch)
    given = {key: arguments.values.pop(key) for key in PLAN_KEYS if key in arguments.values}
    known = [key for key in known_keys(arguments.values) if key not in SET_BY_THE_PLAN]
    overrides, plan = arguments.only([*PLAN_KEYS, *known]), _plan(given)
    out = options.out or options.source or Path("results")
    records = read_records(options.source or out)
    columns = list(plan.baselines) if "baselines" in given else None
    if options.source and not records:
        raise RobustaError(f"from={options.source}: there are no records in that folder.")
    failures: dict[str, str] = {}
    if not options.source:
        workspace = open_workspace(options.device)
        _announce(workspace, plan, records)
        for dataset in plan.datasets:
            record = _run_dataset(
                workspace, launch, plan, dataset, overrides, records.get(dataset), options.reuse
            )
            failures |= {f"{dataset}/{name}": why for name, why in Record(record).failures.items()}
            if dataset in records and not Record(record).under(""):
                # Never trade figures for nothing: keep the earlier ones, and mark them as such.
                reason = Record(record).why_not("all")
                record = records[dataset] | {"not_renewed": reason}
            records[dataset] = record
            write_record(out, record)
            if tables:
                write_tables(out, Results.of(records, columns))
    write_figures(out, Results.of(records, columns))
    if tables:
        write_tables(out, Results.of(records, columns))
    for name, reason in failures.items():
        note(f"{name} failed: {reason}")
    show(
        {"out": str(out), "failures": failures},
        f"Wrote {out / ('README.md' if tables else 'figures')}",
        options.format,
    )
    return 1 if failures else 0


def _plan(given: dict[str, str]) -> TablesPlan:
    plan = TablesPlan.read(composed("tables") | given)
    baselines = [method for method in groups()["method"] if method not in NO_BASELINES]
    for key, known in {"datasets": list(plan.plans), "baselines": baselines}.items():
        for name in set(getattr(plan, key)) - set(known):
            raise RobustaError(f"{key}={name} is unknown. {did_you_mean(name, known)}")
    if not plan.seeds or not plan.datasets:
        raise RobustaError("seeds= and datasets= each need at least one value.")
    return plan.updated(
        datasets=sorted(set(plan.datasets), key=lambda name: plan.plans[name].minutes)
    )


def _announce(workspace: Workspace, plan: TablesPlan, records: dict[str, State]) -> None:
    """Estimate from the last run's record: its cells that are still in the store cost nothing."""
    stored = {path.parent.name for path in workspace.store.root.glob(f"entries/*/*/{INDEX}")}
    rows = [["data set", "about", "to download"]]
    for dataset in plan.datasets:
        cells = Record(records[dataset]).under("").values() if dataset in records else []
        total = sum(cell["seconds"] for cell in cells)
        left = (
            sum(cell["seconds"] for cell in cells if cell["key"] not in stored) / total
            if total
            else 1
        )
        minutes = plan.plans[dataset].minutes * left
        rows.append([dataset, f"{minutes:.0f} min", f"{megabytes_to_fetch(dataset):.0f} MB"])
    note(f"Plan, on two cores, with baselines {', '.join(plan.baselines)}:\n{aligned(rows)}")


def _run_dataset(
    workspace: Workspace,
    launch: Launch,
    plan: TablesPlan,
    dataset: str,
    overrides: dict[str, str],
    old: State | None,
    reuse: bool,
) -> State:
    photographs = bool(composed("config", f"dataset={dataset}").get("backbone"))
    own = {key: v for key, v in overrides.items() if photographs or not key.startswith("backbone")}
    record: State = {"dataset": dataset, "overrides": own, "eps": list(plan.plans[dataset].eps)}
    record |= {"seeds": list(plan.seeds)}
    old_cells = Record(old).under("") if old else {}
    reusable = {cell["key"]: cell for cell in old_cells.values()} if reuse else {}
    runner = Runner(workspace, experiment_of, map_of(launch), {"dataset": dataset, **own}, reusable)
    try:
        fill(runner, plan)
    except DataError as error:
        runner.cells["data"] = {"failed": str(error)}
    baselines, cells = list(plan.baselines), runner.cells
    if (
        old
        and Record({"cells": cells}).under("")
        and all(old[key] == record[key] for key in record)
    ):
        # The columns that this run left out stay in the record.
        others = [baseline for baseline in old["baselines"] if baseline not in baselines]
        kept = {name: cell for name, cell in old["cells"].items() if {*others} & {*name.split("/")}}
        baselines, cells = list(dict.fromkeys([*old["baselines"], *baselines])), kept | cells
    return record | {"baselines": baselines, "cells": cells}
