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
  time_limit   seconds, after which open rows stay undecided (600)
  fail_under   exit with code 1 if the attacked score, or the recall of the positive class or of
               one that attacks, is lower
  fail_under_proved   the same for what is proved, so that only a proof passes
  fail_over_fpr       exit with code 1 if the share of false alarms is higher, such as 0.05
  restore      the recall to win back by freezing columns (fail_under, or 90% of the clean one)
  seed         of the attack (0)
  format       text (default), json
{table_keys}

examples:
  robusta audit model.txt mail.csv target=label out=audit/
  robusta audit model.onnx mail.csv target=label threat=threat.yaml fail_under=80 format=json
"""

from dataclasses import replace
from pathlib import Path

from robusta_cli.cli.arguments import Arguments, Output, exit_code, table_keys
from robusta_cli.cli.console import Bars, aligned, note, show
from robusta_cli.tables.read.options import FOR_SPLITTING, TableOptions

READING = [name for name in TableOptions.model_fields if name not in FOR_SPLITTING]
__doc__ = __doc__.format(table_keys=table_keys(*READING))
MOST_LISTED = 5


def run(arguments: Arguments) -> int:
    from robusta_cli.auditing.api import AuditOptions, audit
    from robusta_cli.report import findings as audit_words

    command = arguments.command()
    model, path = arguments.files("MODEL", "FILE")
    output = arguments.take(Output)
    keys = arguments.only([*AuditOptions.model_fields, *TableOptions.model_fields])
    result = audit(model, path, progress=Bars(), command=command, **keys)  # type: ignore[arg-type]

    if keys.keys() & {"out", "restore"}:
        findings = result.all_findings
        figures = findings.to_json()
    else:  # costs take several times as long as the figures
        findings = replace(result, cheapest_seconds=0).findings()
        figures = findings.summary()
    figures["select"] = result.request.better
    parts = [
        *audit_words.figures(findings),
        *audit_words.cliff(findings),
        f"{findings.model}. {findings.method}",
    ]
    if weaknesses := findings.evidence.weaknesses[:MOST_LISTED]:
        lines = [(weak.name, f"{weak.used:.0f}%", f"{weak.gain:+.1f}") for weak in weaknesses]
        parts.append(audit_words.fix(findings))
        parts.append(aligned([("column", "in evasions", "gain if frozen"), *lines]))
    last = "Add out=DIR for the report, the evasions and their costs."
    if "out" in keys:
        figures["out"] = str(Path(keys["out"]))
        last = f"Report: {Path(keys['out'], 'report.html')}"
    parts.append(f"{last}\nTo do better: {result.request.better}")
    for text in findings.notes:
        note(text)
    show(figures, "\n\n".join(parts), output.format)
    return exit_code(result.gate(result.request.bars))
