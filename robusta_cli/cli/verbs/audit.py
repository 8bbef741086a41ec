"""Attack the model that you already have, and prove what can be proved of it.

usage: robusta audit MODEL FILE target=COLUMN [key=value ...]

MODEL is LightGBM's text format, XGBoost's JSON or UBJSON, ONNX, or the folder that `select` wrote.
FILE holds labelled rows that the model was not trained on.

  threat       linf (default), deletion, or a YAML file such as `robusta inspect` writes
  eps          the default budget, as a multiple of each column's spread (0.25)
  train        the file whose spreads and ranges the threat speaks of (default: FILE)
  classes      the label of each of the model's outputs, in order, if it only numbers them
  out          a new folder for report.html, findings.json and evasions.csv
  overwrite    true to replace what an earlier run left there
  rows         audit a sample of this many rows
  metric       accuracy (default), balanced
  time_limit   seconds, after which open rows stay undecided ({time_limit:g})
  fail_under   exit with code 1 if the attacked score, or an attacking class's recall, is lower
  seed         of the attack (0)
  format       text (default), json
{table_keys}

examples:
  robusta audit model.txt mail.csv target=label out=audit/
  robusta audit model.onnx mail.csv target=label threat=threat.yaml fail_under=80 format=json
"""

import shlex
import time
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from robusta_cli.cli.arguments import Arguments, Output
from robusta_cli.cli.console import Bars, aligned, note, show
from robusta_cli.cli.table_input import table_keys
from robusta_cli.defence.audit import TIME_LIMIT
from robusta_cli.errors import RobustaError
from robusta_cli.settings.base import Amount, Count, Names, Positive, Seed
from robusta_cli.tables.read.options import TableOptions

FOR_SPLITTING = ("keep", "group", "time", "test", "dates")
READING = [name for name in TableOptions.model_fields if name not in FOR_SPLITTING]
__doc__ = __doc__.format(table_keys=table_keys(*READING), time_limit=TIME_LIMIT)
MOST_LISTED = 5


class Options(Output):
    threat: str = "linf"
    eps: Amount | None = None
    train: Path | None = None
    classes: Names = ()
    out: Path | None = None
    overwrite: bool = False
    rows: Count | None = None
    metric: Literal["accuracy", "balanced"] = "accuracy"
    time_limit: Positive = TIME_LIMIT
    fail_under: Annotated[float, Field(ge=0, le=100)] | None = None
    seed: Seed = 0


def run(arguments: Arguments) -> int:
    started = time.monotonic()
    model_path, path = arguments.files("MODEL", "FILE")
    shared = {
        key: arguments.values[key] for key in ("threat", "eps", *READING) if key in arguments.values
    }
    if unfit := [key for key in FOR_SPLITTING if key in arguments.values]:
        raise RobustaError(f"{unfit[0]}= is for `select`. An audit tests on every row of FILE.")
    options, reading = arguments.take(Options), arguments.take(TableOptions)
    arguments.only()

    from robusta_cli.defence.audit.readers.files import open_model
    from robusta_cli.defence.folder import replacing
    from robusta_cli.threats.spec.of_table import spec_of

    with replacing(options.out, options.overwrite) if options.out else nullcontext() as folder:
        spec, eps = spec_of(options.threat, options.eps)
        model = open_model(model_path)

        from robusta_cli.defence.audit.run import examine
        from robusta_cli.defence.audit.table import AuditedTable
        from robusta_cli.defence.report import of_audit as report
        from robusta_cli.defence.timetable import Timetable

        table = AuditedTable.read(
            path, reading, model, options.train, options.classes, options.rows
        )
        timetable, balanced = (
            Timetable(Bars(), started + options.time_limit),
            options.metric == "balanced",
        )
        audit = examine(
            model, table.data, spec, eps, timetable, table.source_rows, balanced, options.seed
        )
        files = [str(options.train), f"test={path}"] if options.train else [str(path)]
        keys = [f"{key}={value}" for key, value in shared.items()]
        better = shlex.join(["robusta", "select", *files, *keys, "out=robust"])
        result = audit.summary() | {"select": better}
        parts = [
            f"{result['model']}, on {result['rows']:,} rows. In %, with 95% intervals:\n{audit!r}",
            f"{report.verdict(audit)}\n{result['method']}",
        ]
        if folder:
            typed = table.as_typed(audit.examination.subject.rows[audit.fooling.rows])
            report.write(audit, folder, typed, table.notation.spell, model_path.name, better)
            result |= report.evidence_json(audit) | {"out": str(options.out)}
            if worth := audit.evidence.worth[:MOST_LISTED]:
                lines = [(each.name, f"{each.used:.0f}%", f"{each.gain:+.1f}") for each in worth]
                parts.append(aligned([("column", "in evasions", "gain if frozen"), *lines]))

    for text in audit.notes:
        note(text)
    last = (
        f"Report: {options.out / 'report.html'}"
        if options.out
        else "Add out=DIR for the report and the evasions."
    )
    show(result, "\n\n".join([*parts, f"{last}\nTo do better: {better}"]), options.format)
    failures = audit.failures(options.fail_under)
    for text in failures:
        note(text)
    return int(bool(failures))
