"""The Hydra app behind `train` and `evaluate`: its command line, its jobs, and a sweep's table."""

import json
import math
import os
import re
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import unquote

import hydra
from hydra._internal.utils import get_args
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Glob
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig

from robusta_cli.cli.arguments import Arguments, Output, is_file
from robusta_cli.cli.config import (
    READING,
    Options,
    explaining_mistakes,
    groups,
    resolved,
    spelt_for_hydra,
)
from robusta_cli.cli.console import Bars, aligned, note, open_workspace, results, show
from robusta_cli.cli.sweep import launcher_overrides, prepare_worker
from robusta_cli.errors import RobustaError
from robusta_cli.paper.jobs import Failure, attempt
from robusta_cli.paper.workspace import Workspace
from robusta_cli.presentation.table import Table, csv_text, plus_minus, spread
from robusta_cli.progress import SILENT, Progress, State
from robusta_cli.settings.base import CONFIGS
from robusta_cli.settings.experiment import Launch
from robusta_cli.store.store import Store

RESULT = "result.json"
MOST_RUNS = 10_000
_ASSIGNMENT = re.compile(r"(?!--(?:cfg|info|package)=)[+-]{0,2}([\w./@]+)=(.*)", re.DOTALL)
_SWEEP = re.compile(r"(range|sort|shuffle|interval|glob|tag|int|float|str)\(.*\)")
_ITEM = re.compile(r"""\s*(?:"([^"]*)"|'([^']*)'|(\[[^\]]*\]|[^,]+?))\s*(?:,|$)""", re.DOTALL)


@dataclass(frozen=True)
class Verb:
    name: str
    options: Collection[str]  # the fields of `Options` that it takes
    work: Callable[[Workspace, State, Options, Path], State]  # of a config, into a run's folder
    text: Callable[[State], str]  # of a result
    figures: Callable[[State], dict[str, float]]  # those of a result that a sweep's table shows


class SweepFolder(Callback):
    """Notes where a sweep writes, since `hydra.main` returns nothing."""

    path: Path | None = None

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        SweepFolder.path = Path(config.hydra.sweep.dir)
        open_workspace().store.check_locks()  # the workers have nobody to tell


def choices(value: str) -> list[str]:
    """Return the values in `a,b` or `choice(a,b)`. Quotes and brackets hold a value together."""
    if is_file(value):
        return [value]
    listed = re.sub(r"^choice\((.*)\)$", r"\1", value)
    return ["".join(item) for item in _ITEM.findall(listed)]


def _for_hydra(verb: Verb, words: list[str]) -> tuple[list[str], str]:
    """Return the command line in Hydra's grammar, and the format of the answer."""
    deletions = [word for word in words if re.fullmatch(r"~[\w./]+", word)]
    flags = [word for word in words if not _ASSIGNMENT.fullmatch(word) and word not in deletions]
    values = {match[1]: match[2] for match in map(_ASSIGNMENT.fullmatch, words) if match}
    parsed = get_args(flags)
    arguments = Arguments(verb.name, parsed.overrides, values, [])
    arguments.files()
    output = arguments.take(Output)
    overrides = [f"hydra.job.name={verb.name}"]
    if values.get("hydra/launcher") in ("submitit_slurm", "submitit_local"):
        values["launcher"] = values.pop("hydra/launcher").replace("submitit_slurm", "slurm")
    launch = arguments.take(Launch)
    if launch.model_fields_set:  # or else an experiment may choose the launcher
        overrides += launcher_overrides(launch)
    spell = partial(spelt_for_hydra, config_dir=Path(parsed.config_dir or CONFIGS))
    for key, value in values.items():
        if not value:
            raise RobustaError(f"{key}= has no value. Give one, or leave the key out.")
        if key.startswith("hydra") or (parsed.multirun and _SWEEP.fullmatch(value)):
            spelt = value
        elif parsed.multirun:
            spelt = ",".join(spell(key, choice) for choice in choices(value))
        else:
            spelt = spell(key, value)
        is_new = key in (*READING, *verb.options) or key.startswith("model.lightgbm.")
        if key not in groups() and any(word.startswith(f"+{key}=") for word in words):
            key = f"+{key}" if "/" in key else f"++{key}"
        elif is_new or f"++{key}={value}" in words:
            key = f"++{key}"
        overrides.append(f"{key}={spelt}")
    _check_size(overrides)
    return [*overrides, *deletions, *flags], output.format


def _check_size(overrides: list[str]) -> None:
    with explaining_mistakes():
        parsed = OverridesParser.create().parse_overrides(overrides)
    swept = [key for key in parsed if key.is_discrete_sweep() and not isinstance(key.value(), Glob)]
    sizes = (len(list(islice(key.sweep_iterator(), MOST_RUNS + 1))) for key in swept)
    if math.prod(sizes) > MOST_RUNS:
        raise RobustaError(f"A sweep takes at most {MOST_RUNS:,} runs.")


def _work(verb: Verb, config: DictConfig, store: Path, progress: Progress) -> State:
    runtime = HydraConfig.get().runtime
    if runtime.cwd not in sys.path:  # plug-ins lie there, whatever `hydra.job.chdir` says
        sys.path.append(runtime.cwd)
    tree = resolved(config)
    options = Options.read({key: tree[key] for key in verb.options if key in tree})
    workspace = Workspace(Store(store, progress), options.device)
    folder = Path(runtime.output_dir)
    return verb.work(workspace, tree, options, folder) | {"folder": str(folder)}


def _sweep_job(verb: Verb, config: DictConfig, store: Path) -> State:
    """Return a job's result or its error, so that one failure hides no other job."""
    prepare_worker()
    job = HydraConfig.get()
    overrides = {}
    for line in job.overrides.task:
        key, _, value = line.lstrip("+").partition("=")
        overrides[key] = unquote(value.strip("'"))
    outcome = attempt(lambda: _work(verb, config, store, SILENT))
    name = " ".join(map("=".join, overrides.items()))
    if isinstance(outcome, Failure):
        note(f"{name} failed: {outcome.reason}")
        outcome = {"error": outcome.reason}
    else:
        note(f"{name} done")
    return {"job": job.job.num, "overrides": overrides, **outcome}


def _run_hydra(verb: Verb, command: list[str]) -> State | None:
    """Return the result of a single run. A sweep's results are in its folder."""
    store = Store().root.absolute()
    outcomes: list[State | Exception] = []

    @hydra.main(str(CONFIGS), "config", version_base="1.3")
    def app(config: DictConfig) -> None:
        try:
            with redirect_stdout(sys.stderr):
                if HydraConfig.get().mode is RunMode.MULTIRUN:
                    result = _sweep_job(verb, config, store)
                else:
                    result = _work(verb, config, store, Bars())
            Path(HydraConfig.get().runtime.output_dir, RESULT).write_text(json.dumps(result))
            outcomes.append(result)
        except Exception as error:  # Hydra would print a line of its own before ours
            outcomes.append(error)

    with (
        patch.object(sys, "argv", [f"robusta {verb.name}", *command]),
        patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
        redirect_stdout(results()),
        explaining_mistakes(),
    ):
        try:
            app()
        finally:  # Hydra may leave it set, and a later command's paths would start from its folder
            HydraConfig.instance().cfg = None
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
            return outcome
    return None


def run_app(verb: Verb, words: list[str]) -> int:
    """Run a verb once, or as a sweep, and return the exit code."""
    SweepFolder.path = None
    for group in groups():  # the files and plug-ins of an earlier command in this process
        ConfigStore.instance().repo.pop(group, None)
    command, format = _for_hydra(verb, words)
    try:
        result = _run_hydra(verb, command)
    except OSError as error:
        if not str(error.filename).startswith(("outputs", "multirun")):
            raise
        spare = tempfile.mkdtemp(prefix="robusta-")
        note(f"Cannot write {error.filename}: {error.strerror}. Using {spare} instead.")
        folders = [f"hydra.{kind}.dir='{spare}'" for kind in ("run", "sweep")]
        result = _run_hydra(verb, [*folders, *command])
    except RuntimeError as error:  # as the launchers report a refusal, or a job that was killed
        if not SweepFolder.path:
            raise
        _summarise(verb, SweepFolder.path, format)
        note(f"The sweep stopped: {error}\nThe same command resumes from what is stored.")
        return 1
    if SweepFolder.path:
        return _summarise(verb, SweepFolder.path, format)
    if result:
        show(result, verb.text(result), format)
    return 0


def _summarise(verb: Verb, folder: Path, format: str) -> int:
    """Write and show a sweep's table: a row for each setting. Return 1 if a job failed."""
    # A folder that is used again may still hold the jobs of an earlier sweep.
    started = (folder / "multirun.yaml").stat().st_mtime
    files = [file for file in folder.rglob(RESULT) if file.stat().st_mtime >= started]
    jobs = sorted((json.loads(file.read_bytes()) for file in files), key=lambda job: job["job"])
    if not jobs:
        return 1
    swept = [
        key
        for key, value in jobs[0]["overrides"].items()
        if key != "seed" and any(job["overrides"][key] != value for job in jobs)
    ]
    samples: dict[tuple, dict[str, list[float]]] = {}  # by setting and by figure, one for each seed
    for job in jobs:
        setting = tuple(job["overrides"][key] for key in swept)
        figures = samples.setdefault(setting, defaultdict(list))
        if "error" not in job:
            for name, value in verb.figures(job).items():
                figures[name].append(value)
    names = list({name: None for figures in samples.values() for name in figures})
    numbers = [[*swept, "seeds", *(f"{name}_{kind}" for name in names for kind in ("mean", "std"))]]
    rows = []
    for setting, figures in samples.items():
        labels = [*setting, str(len(figures["size"]))]
        spreads = [spread(figures[name]) for name in names]
        rows.append([*labels, *map(plus_minus, spreads)])
        for figure in spreads:
            labels += figure.values() if figure else ("", "")
        numbers.append(labels)
    table = Table("summary", "Mean ± deviation over seeds", [*swept, "seeds", *names], rows)
    (folder / "summary.csv").write_text(csv_text(numbers), encoding="utf-8")
    (folder / "summary.tex").write_text(table.latex(), encoding="utf-8")
    text = f"{aligned([table.header, *rows])}\n\nThe runs and this table are in {folder}"
    show({"runs": jobs, "folder": str(folder)}, text, format)
    return int(any("error" in job for job in jobs))
