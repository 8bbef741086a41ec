"""Regenerate the paper's Tables 1 to 10 and Figures 2 to 6, beside the published figures.

usage: robusta tables [key=value ...]
       robusta figures [key=value ...]     runs the same jobs, and draws only the figures

  datasets   which rows to run; the other rows are kept (default: all four)
             One may be a FILE of yours, with target= and, if you like, k= and eps=.
  baselines  which columns; plug-ins too
             (default: stability,mutual_info,lasso,lasso_classes,concrete)
  studies    what to run besides the paper's comparison; the others' records stay (default: all of
             draws, training, seeds, agents, readings, backbones, pictures, sizes, proofs,
             defences, deletion, ablation). One may be a FILE.yaml with studies of your own.
  seeds      default: 0,1,2
  out        the folder to write (default: results)
  from       redraw from the records in this folder, with no data and no training
  reuse      true to take a job from out's records when its key is unchanged
  jobs       how many jobs run at once (default: one a core)
  launcher   joblib (default) or slurm; with partition, minutes, cpus, gpus, memory_gb, requeues
  device     auto (default), cpu, cuda

Keys of `robusta train`, such as dqn.steps=1000, apply to every job. Only jobs that the store
lacks are run, so the same command goes on after an interruption. If any fails, the exit code is 1.

examples:
  robusta tables datasets=spambase studies=seeds,training
  robusta tables baselines=lasso,my_package.my_module studies=[] out=mine
  robusta tables datasets=mail.csv target=label k=10 out=mine
  robusta tables from=results
  robusta figures from=results
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml
from pydantic import Field

from robusta_cli.cli.arguments import Arguments, Common, did_you_mean
from robusta_cli.cli.config import (
    experiment_of,
    has_photographs,
    is_file,
    known_keys,
)
from robusta_cli.cli.console import aligned, note, open_workspace, show
from robusta_cli.cli.sweep import map_of
from robusta_cli.errors import DataError, RobustaError
from robusta_cli.paper.data import megabytes_to_fetch
from robusta_cli.paper.jobs import Overrides, Runner
from robusta_cli.paper.plan import DatasetPlan, Study, TablesPlan, fill
from robusta_cli.paper.records import failures, finished, read_records, why_not, write_record
from robusta_cli.paper.workspace import Workspace
from robusta_cli.progress import State
from robusta_cli.settings.base import defaults
from robusta_cli.settings.experiment import Launch
from robusta_cli.tables.read.options import TableOptions

PLAN_KEYS = ("datasets", "baselines", "seeds", "studies")
OWN_KEYS = ("k", "eps", "threat", *TableOptions.model_fields)  # for a table of the user's
SET_BY_THE_PLAN = ("dataset", "method", "k", "seed", "eps", "attack", "threat", "model")
NO_BASELINES = ("robusta", "robusta_plus", "all")
FOR_THE_TABLES = ("draws", "training")  # the studies that `make tables` runs


class Options(Common):
    out: Path | None = None
    source: Path | None = Field(None, alias="from")
    reuse: bool = False


@dataclass(frozen=True)
class Row:
    """A data set to run."""

    name: str
    source: str  # the value of dataset=
    plan: DatasetPlan
    overrides: Overrides


def run(arguments: Arguments) -> int:
    from robusta_cli.paper.report import Results, write_figures, write_tables  # brings pandas

    tables = arguments.verb != "figures"
    arguments.files()
    options = arguments.take(Options)
    launch = arguments.take(Launch)
    values = arguments.values
    if "dataset" in values and "datasets" not in values:
        values["datasets"] = values.pop("dataset")
    given = {key: values.pop(key) for key in PLAN_KEYS if key in values}
    plan = _plan(given)
    studies = _studies(plan.studies)
    has_file = any(dataset not in plan.plans for dataset in plan.datasets)
    table_keys = {key: values.pop(key) for key in OWN_KEYS if key in values and has_file}
    known = [key for key in known_keys(values) if key not in SET_BY_THE_PLAN]
    overrides = arguments.only([*PLAN_KEYS, *known])
    out = options.out or options.source or Path("results")
    records = read_records(options.source or out)
    columns = list(plan.baselines) if "baselines" in given else []
    declaring = _studies(list(defaults("studies"))) | studies
    pivots = {name: table for study in declaring.values() for name, table in study.tables.items()}
    if options.source and not records:
        raise RobustaError(f"from={options.source}: there are no records in that folder.")
    failed: dict[str, str] = {}
    if not options.source:
        workspace = open_workspace(options.device)
        rows = [_row(workspace, plan, dataset, overrides, table_keys) for dataset in plan.datasets]
        rows.sort(key=lambda row: row.plan.minutes["tables"])
        _announce(plan, rows)
        for row in rows:
            old = records.get(row.name)
            reusable = list(finished(old).values()) if old and options.reuse else []
            for_every_job = {"dataset": row.source, **row.overrides}
            runner = Runner(workspace, experiment_of, map_of(launch), for_every_job, reusable)
            record = _run_row(runner, plan, studies, row, old)
            failed |= {f"{row.name}/{name}": why for name, why in failures(record).items()}
            if old and not finished(record):
                # Never trade figures for nothing: keep the earlier ones, and mark them as such.
                record = old | {"not_renewed": why_not(record, "all")}
            records[row.name] = record
            write_record(out, record)
            if tables:
                write_tables(out, Results(records, columns), pivots)
    results = Results(records, columns)
    write_figures(out, results)
    if tables:
        write_tables(out, results, pivots)
    for name, reason in failed.items():
        note(f"{name} failed: {reason}")
    written = out / ("README.md" if tables else "figures")
    show({"out": str(out), "failures": failed}, f"Wrote {written}", options.format)
    return 1 if failed else 0


def _plan(given: Overrides) -> TablesPlan:
    plan = TablesPlan.read(defaults("tables") | given)
    for name in plan.datasets:
        if name not in plan.plans and not is_file("dataset", name):
            raise RobustaError(f"datasets={name} is unknown. {did_you_mean(name, plan.plans)}")
    for name in (given.get("baselines") and plan.baselines) or ():
        if experiment_of({"method": name}).method.name in NO_BASELINES:
            raise RobustaError(f"baselines={name}: it is no baseline, and always has its column.")
    if not plan.seeds or not plan.datasets:
        raise RobustaError("seeds= and datasets= each need at least one value.")
    return plan.updated(datasets=list(dict.fromkeys(plan.datasets)))


def _studies(names: Sequence[str]) -> dict[str, Study]:
    """Return the studies of ours that are named, and all those in the files that are."""
    ours = defaults("studies")
    studies = {}
    for name in names:
        if name in ours:
            studies[name] = ours[name]
        elif name.endswith((".yaml", ".yml")):
            try:
                studies |= yaml.safe_load(Path(name).read_bytes())
            except (OSError, yaml.YAMLError, TypeError, ValueError) as error:
                raise RobustaError(f"studies={name} is no file of studies: {error}") from None
        else:
            raise RobustaError(f"studies={name} is unknown. {did_you_mean(name, ours)}")
    return {name: Study.read(study) for name, study in studies.items()}


def _row(
    workspace: Workspace,
    plan: TablesPlan,
    dataset: str,
    overrides: Overrides,
    table_keys: Overrides,
) -> Row:
    if not has_photographs(dataset):
        overrides = {key: v for key, v in overrides.items() if not key.startswith("backbone")}
    if dataset in plan.plans:
        return Row(dataset, dataset, plan.plans[dataset], overrides)
    table_plan = plan.own.updated(
        **{key: table_keys[key] for key in ("k", "eps") if key in table_keys}
    )
    overrides = overrides | {
        key: value for key, value in table_keys.items() if key not in ("k", "eps")
    }
    if "threat" in table_keys and "eps" not in table_keys:
        table_plan = table_plan.updated(eps=["null"])  # the file has its own
    if not table_plan.eps:
        raise RobustaError("eps=[] has no budget in it.")
    # Name a bad value before any work. The first budget comes last, as it is selected for.
    for eps in reversed(table_plan.eps):
        overrides |= {"eps": eps}
        settings = experiment_of({"dataset": dataset, **overrides, "attack": "pgd"}).dataset
    workspace.content_of(settings)
    return Row(settings.name, dataset, table_plan, overrides)


def _announce(plan: TablesPlan, rows: list[Row]) -> None:
    """Say how long each data set takes from an empty store, and how much it has to download."""
    lines = [["data set", "up to about", "to download"]]
    for row in rows:
        minutes = row.plan.minutes["tables"]
        if {*plan.studies} - {*FOR_THE_TABLES, *row.plan.without}:
            minutes += row.plan.minutes["studies"]
        megabytes = megabytes_to_fetch(row.name) if row.name in plan.plans else 0
        lines.append([row.name, f"{minutes} min", f"{megabytes:.0f} MB"])
    note(f"Plan, on two cores, with baselines {', '.join(plan.baselines)}:\n{aligned(lines)}")


def _run_row(
    runner: Runner, plan: TablesPlan, studies: dict[str, Study], row: Row, old: State | None
) -> State:
    record: State = {
        "dataset": row.name,
        "overrides": row.overrides,
        "eps": list(row.plan.eps),
        "seeds": list(plan.seeds),
    }
    studies = {name: study for name, study in studies.items() if name not in row.plan.without}
    try:
        fill(runner, plan, row.plan, Study.read(defaults("paper")), studies)
    except DataError as error:
        runner.jobs["data"] = {"failed": str(error)}
    same_settings = old and all(old[key] == record[key] for key in record)
    record["baselines"] = list(plan.baselines)
    record["not_run"] = [n for n in defaults("studies") if n not in (*studies, *row.plan.without)]
    record["cells"] = runner.jobs
    if old and same_settings and finished(record):
        return _with_the_rest(record, old, runner, studies)
    return record


def _with_the_rest(record: State, old: State, runner: Runner, ran: Container[str]) -> State:
    """Keep the columns and the studies that this run left out, as long as they are current."""
    others = set(old["baselines"]) - set(record["baselines"])

    def left_out(name: str, job: State) -> bool:
        # A released record does not say which study a job is of.
        skipped = job["study"] not in ran if "study" in job else record["not_run"]
        return bool(skipped or others.intersection(name.split("/")))

    kept = {
        name: job
        for name, job in old["cells"].items()
        if name not in runner.jobs and "failed" not in job and left_out(name, job)
        if "chosen" in job or runner.is_fresh(job)
    }
    return record | {
        "baselines": list(dict.fromkeys([*old["baselines"], *record["baselines"]])),
        "not_run": [name for name in record["not_run"] if name in old.get("not_run", ())],
        "cells": kept | runner.jobs,
    }
