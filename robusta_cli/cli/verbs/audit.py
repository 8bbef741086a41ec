"""Attack the model that you already have, and prove what can be proved of it.

usage: robusta audit MODEL FILE target=COLUMN [key=value ...]

MODEL is a file of LightGBM, XGBoost, CatBoost or ONNX, or the folder that `select` wrote.
XGBoost's files do not record the number that they take for a blank: say it, as in missing=0.
FILE holds labelled rows that the model was not trained on.

  threat       linf, deletion, or a YAML file such as `robusta inspect` writes
               (default: linf, or the threat that `select` made the model for)
  eps          the default budget, as a multiple of each column's spread (0.25)
  train        the file whose spreads and ranges the threat speaks of (default: FILE)
  classes      the label of each of the model's outputs, in order, if it only numbers them
  positive     the class that raises an alarm
  threshold    a row is positive when that class's probability is at least this (the model's own)
  fpr          or set the threshold on FILE, so that at most this share of other rows raise one
  first_index  in a LIBSVM file, the index of the model's first column: 0 or 1
  out          a new folder for report.html, findings.json and evasions.csv
  overwrite    true to replace what an earlier run left there
  rows         audit a sample of this many rows
  metric       accuracy (default), balanced
  time_limit   seconds, after which open rows stay undecided ({time_limit:g})
  fail_under   exit with code 1 if the attacked score, or an attacking class's recall, is lower
  fail_under_proved   the same for what is proved, so that only a proof passes
  restore      the recall to win back by freezing columns (fail_under, or 90% of the clean one)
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
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from robusta_cli.cli.arguments import Arguments, Output
from robusta_cli.cli.console import Bars, aligned, note, show
from robusta_cli.cli.gating import GateOptions, Percentage, exit_code
from robusta_cli.cli.table_input import table_keys
from robusta_cli.errors import RobustaError
from robusta_cli.settings.base import Amount, Count, Names, Positive, Seed
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.threads import computing
from robusta_cli.timetable import TIME_LIMIT, Deadline

FOR_SPLITTING = ("keep", "group", "time", "test", "dates")
READING = [name for name in TableOptions.model_fields if name not in FOR_SPLITTING]
__doc__ = __doc__.format(table_keys=table_keys(*READING), time_limit=TIME_LIMIT)
MOST_LISTED = 5


class Options(Output, GateOptions):
    threat: str | None = None
    eps: Amount | None = None
    train: Path | None = None
    classes: Names = ()
    positive: str | None = None
    threshold: Amount | None = None
    fpr: Amount | None = None
    first_index: Annotated[int, Field(ge=0, le=1)] | None = None
    out: Path | None = None
    overwrite: bool = False
    rows: Count | None = None
    metric: Literal["accuracy", "balanced"] = "accuracy"
    time_limit: Positive = TIME_LIMIT
    restore: Percentage | None = None
    seed: Seed = 0


def run(arguments: Arguments) -> int:
    started, command = time.monotonic(), arguments.command()
    model_path, path = arguments.files("MODEL", "FILE")
    shared = {
        key: arguments.values[key]
        for key in ("threat", "eps", "positive", "fpr", *READING)
        if key in arguments.values
    }
    if unfit := [key for key in FOR_SPLITTING if key in arguments.values]:
        raise RobustaError(f"{unfit[0]}= is for `select`. An audit tests on every row of FILE.")
    options, reading = arguments.take(Options), arguments.take(TableOptions)
    arguments.only()

    from robusta_cli.readers.files import open_model
    from robusta_cli.store.folder import replacing
    from robusta_cli.threats.of_table import spec_of

    with replacing(options.out, options.overwrite) if options.out else nullcontext() as folder:
        spec, eps = spec_of(options.threat, options.eps)
        model = open_model(model_path)

        from robusta_cli.auditing.auditor import Auditor
        from robusta_cli.auditing.evidence import advised, findings_of
        from robusta_cli.auditing.result import AuditResult
        from robusta_cli.readers.data import Data
        from robusta_cli.readers.operating_point import Asked
        from robusta_cli.report import audit_words
        from robusta_cli.report.files import write_audit
        from robusta_cli.report.origin import Origin, file_or, hashes

        asked = Asked(options.positive, options.threshold, options.fpr)
        data = Data.in_file(path, reading, options.train, model, options.first_index)
        data = replace(data, classes=options.classes or None, most_rows=options.rows, asked=asked)
        timetable = Deadline(Bars(), started + options.time_limit)
        with computing():
            auditor = Auditor.of(model, data, spec, eps, options.seed)
        whole, balanced = bool(folder or options.restore), options.metric == "balanced"
        audit = AuditResult.run(
            auditor, data, timetable, balanced, cheapest_seconds=whole * options.time_limit
        )
        restore = options.fail_under if options.restore is None else options.restore
        findings = advised(audit, timetable, restore) if whole else findings_of(audit)
        files = [str(options.train), f"test={path}"] if options.train else [str(path)]
        keys = [f"{key}={value}" for key, value in shared.items()]
        better = shlex.join(["robusta", "select", *files, *keys, "out=robust"])
        result = findings.summary() | {"select": better}
        parts = [*audit_words.figures(findings), f"{findings.model}. {findings.method}"]
        if weak := findings.evidence.weaknesses[:MOST_LISTED]:
            lines = [(each.name, f"{each.used:.0f}%", f"{each.gain:+.1f}") for each in weak]
            parts += [
                audit_words.fix(findings),
                aligned([("column", "in evasions", "gain if frozen"), *lines]),
            ]
        result |= findings.to_json() if whole else {}
        if folder:
            threat = file_or(options.threat, auditor.asked)
            given = hashes(model=model_path, data=path, training_data=options.train, threat=threat)
            write_audit(
                folder,
                findings,
                audit.evasions_csv(),
                Origin(command, given),
                model_path.name,
                better,
            )
            result["out"] = str(options.out)

    for text in findings.notes:
        note(text)
    last = (
        f"Report: {options.out / 'report.html'}"
        if options.out
        else "Add out=DIR for the report, the evasions and their costs."
    )
    show(result, "\n\n".join([*parts, f"{last}\nTo do better: {better}"]), options.format)
    return exit_code(audit.gate(options.fail_under, options.fail_under_proved))
