"""Choose columns of your table that hold up against your attacker; write a model and a report.

usage: robusta select FILE target=COLUMN out=DIR [key=value ...]

  out          a new folder for the model, report.html and findings.json
  overwrite    true to replace what an earlier run left there
  threat       linf (default), deletion, or a YAML file such as `robusta inspect` writes
  eps          the default budget, as a multiple of each column's spread (0.25)
  k            the most columns to keep
  method       robusta_plus (default), or any of `robusta train`'s
  model        standard (default), adversarial, svm, fdrop
  attack       pgd (default), strong, fgsm
  metric       auto (default: balanced on skewed data), accuracy, balanced
  time_limit   seconds; the search, and then the report's extras, stop when it has passed
  fail_under   exit with code 1 if the attacked score is below this percentage
  seed, device, format, plus.clean_weight ...   as in `robusta train`
{table_keys}

examples:
  robusta select mail.csv target=label out=run/
  robusta select mail.csv target=label threat=threat.yaml k=10 model=adversarial out=run/
"""

import json
import math
import time
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from robusta_cli.cli.arguments import Arguments, Common
from robusta_cli.cli.config import experiment_of, known_keys
from robusta_cli.cli.console import aligned, note, open_workspace, show
from robusta_cli.cli.table_input import refuse_to_overwrite, table_keys
from robusta_cli.errors import RobustaError
from robusta_cli.presentation.numbers import plus_minus, summary
from robusta_cli.progress import State
from robusta_cli.settings.base import Positive
from robusta_cli.store.atomic import write_atomically
from robusta_cli.tables.read.options import TableOptions

__doc__ = __doc__.format(table_keys=table_keys())
DEFAULTS = {"method": "robusta_plus", "experiment": "table"}
NOT_FOR_TABLES = ("dataset", "backbone", "protocol", "threat.", "experiment", "model.eps")


class Options(Common):
    out: Path | None = None
    overwrite: bool = False
    metric: Literal["auto", "accuracy", "balanced"] = "auto"
    time_limit: Positive | None = None
    fail_under: Annotated[float, Field(ge=0, le=100)] | None = None


def run(arguments: Arguments) -> int:
    (path,) = arguments.files("FILE")
    options, reading = arguments.take(Options), arguments.take(TableOptions)
    deadline = time.monotonic() + (options.time_limit or math.inf)
    known = [key for key in known_keys(arguments.values) if not key.startswith(NOT_FOR_TABLES)]
    values = arguments.only(known)
    experiment = experiment_of(DEFAULTS | {"eps": "null"} | values)
    if options.out is None:
        raise RobustaError("Add out=DIR: the folder for the model and the report.")
    out = options.out.expanduser()
    if out.exists() and not out.is_dir():
        raise RobustaError(f"out={out} is a file. Name a folder.")
    refuse_to_overwrite(out, options.overwrite)

    from robusta_cli.tables.prepare.table import prepare
    from robusta_cli.threats.of_table import threat_of

    table = prepare(path, reading, experiment.seed)
    threat = threat_of(table, experiment.threat.file or experiment.threat.name, experiment.eps)
    out.mkdir(parents=True, exist_ok=True)  # if this fails, fail before the work

    from robusta_cli.defence.findings import select_columns
    from robusta_cli.defence.report import comparison, page, verdict

    workspace = open_workspace(options.device)
    export, findings = select_columns(
        workspace.device,
        workspace.progress,
        table,
        reading,
        threat,
        experiment,
        options.metric,
        deadline,
    )
    findings["file"] = path.name
    export.save(out)
    write_atomically(out / "findings.json", json.dumps(findings, indent=1))
    write_atomically(out / "report.html", page(findings))
    for text in findings["notes"]:
        note(text)
    result = {
        "names": export.names,
        **summary(findings["chosen"]),
        **{key: findings[key] for key in ("metric", "recall", "notes")},
        "baselines": {name: summary(rival) for name, rival in findings["rivals"].items()},
        "verdict": verdict(findings),
        "out": str(out),
    }
    show(result, _text(result, findings, aligned(comparison(findings))), options.format)
    attacked = result["white_box"]["mean"]
    if options.fail_under is not None and attacked < options.fail_under:
        note(f"The attacked score, {attacked:.1f}, is under {options.fail_under:g}.")
        return 1
    return 0


def _text(result: State, findings: State, comparison: str) -> str:
    names, rows = result["names"], findings["chosen"]["rows"]
    recalls = {label: r for label, r in result["recall"].items() if r["white_box"] is not None}
    weakest = min(recalls, key=lambda label: recalls[label]["white_box"])
    recall = recalls[weakest]
    return "\n\n".join(
        [
            f"Chose {len(names)} of {findings['feature_count']} columns: {', '.join(names)}",
            f"{result['metric'].capitalize()} in %, on {rows:,} test rows:\n{comparison}",
            f"Proved safe: {plus_minus(result['certified'])}. Weakest class: {weakest}, "
            f"with recall {recall['clean']:.1f} clean and {recall['white_box']:.1f} attacked.",
            "\n".join([*result["verdict"], f"Report: {Path(result['out']) / 'report.html'}"]),
        ]
    )
