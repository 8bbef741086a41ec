"""Choose columns of your table that hold up against your attacker; write a model and a report.

usage: robusta select FILE target=COLUMN out=DIR [key=value ...]

  out          a new folder for the export, model.txt, model.onnx, the report and the evasions
  overwrite    true to replace what an earlier run left there
  threat       linf (default), deletion, or a YAML file such as `robusta inspect` writes
  eps          the default budget, as a multiple of each column's spread (0.25)
  k            the most columns to keep
  method       auto (default: the trees' own ranking; for other models, robusta_plus), or any
               of `robusta train`'s
  model        auto (default: robust trees, or on pixels perhaps a network), robust_trees,
               standard, adversarial, certified, additive, boosting, svm, fdrop, or a plug-in
  max_clean_loss  take the most robust model that loses at most so many points of the clean metric
  dial         false to train at model.clean_weight alone, not from undefended to fully defended
  baseline     the model that you have, as for `robusta audit`, to test beside ours
  positive     the class to detect (default: the one that attacks, if only one does)
  fpr          set the threshold for this rate of false alarms, such as 0.01
  attack       to compare models by: pgd (default), strong, fgsm. The export meets strong.
  metric       auto (default: balanced on skewed data, or with fpr), accuracy, balanced
  time_limit   seconds; the search, and then the report's extras, stop when it has passed
  evidence     false to skip those extras: baselines, other budgets, effects and other seeds
  proof_limit  seconds for exact proofs of the rows that bounds leave undecided (3)
  fail_under   exit with code 1 if the attacked score, or an attacking class's recall, is lower
  fail_under_proved   the same for what is proved, so that only a proof passes
  seed, device, format, plus.clean_weight ...   as in `robusta train`
{table_keys}

examples:
  robusta select mail.csv target=label out=run/
  robusta select mail.csv target=label threat=threat.yaml k=10 fpr=0.01 out=run/
"""

import math
import time
from pathlib import Path
from typing import TYPE_CHECKING

from robusta_cli.classifiers.catalog import trainer_of
from robusta_cli.cli.arguments import Arguments, Common
from robusta_cli.cli.config import experiment_of, known_keys
from robusta_cli.cli.console import Bars, aligned, note, show
from robusta_cli.cli.gating import GateOptions, exit_code
from robusta_cli.cli.table_input import table_keys
from robusta_cli.errors import RobustaError
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.threads import computing

if TYPE_CHECKING:
    from robusta_cli.select.findings import Findings

__doc__ = __doc__.format(table_keys=table_keys())
NOT_FOR_TABLES = ("dataset", "backbone", "protocol", "threat.", "experiment", "model.eps")
MOST_NAMED = 50


class Options(Common, GateOptions):
    out: Path | None = None
    overwrite: bool = False
    baseline: Path | None = None


def run(arguments: Arguments) -> int:
    started, command = time.monotonic(), arguments.command()
    from robusta_cli.select.goal import AUTO, SEARCH, STALE, Goal
    from robusta_cli.store.folder import replacing

    (path,) = arguments.files("FILE")
    if "model.clean_weight" in arguments.values:
        arguments.values.setdefault("dial", "false")
    options, goal = arguments.take(Options), arguments.take(Goal)
    reading = arguments.take(TableOptions)
    auto = [group for group in ("model", "method") if arguments.values.get(group, AUTO) == AUTO]
    for group in auto:
        arguments.values.pop(group, None)
    known = [key for key in known_keys(arguments.values) if not key.startswith(NOT_FOR_TABLES)]
    defaults = {"method": SEARCH, "experiment": "table", "eps": "null"}
    settings = experiment_of(defaults | arguments.only(known))
    if "model" not in auto:
        trainer_of(settings.model.name)  # a mistake need not wait for the table
    settings = settings.updated(**{key: getattr(settings, key).updated(name=AUTO) for key in auto})
    if options.out is None:
        raise RobustaError("Add out=DIR: the folder for the model and the report.")

    with replacing(options.out, options.overwrite, STALE) as folder:
        from robusta_cli.tables.prepare.table import prepare
        from robusta_cli.threats.of_table import threat_of

        table = prepare(path, reading, settings.seed)
        threat = threat_of(table, settings.threat.file or settings.threat.name, settings.eps)
        goal.positive_class(table.labels, threat.attackers)  # a mistake need not wait for torch

        from robusta_cli.auditing.gate import gate
        from robusta_cli.readers.files import open_model
        from robusta_cli.report.files import write_selected
        from robusta_cli.report.origin import Origin, hashes
        from robusta_cli.report.selection_words import summary
        from robusta_cli.select.baseline import Baseline
        from robusta_cli.select.run import select
        from robusta_cli.timetable import Deadline

        timetable = Deadline(Bars(), started + (goal.time_limit or math.inf))
        baseline = None
        if options.baseline:
            model = open_model(options.baseline.expanduser())
            baseline = Baseline(model, path, reading, table, threat)
            baseline.auditor(table.test[:100])  # a model that does not fit is refused at once
        with computing(options.device) as device:
            selected = select(
                table,
                threat,
                settings,
                settings.attack,
                goal,
                timetable,
                device,
                path.name,
                baseline=baseline,
            )
        given = hashes(data=path, test_data=reading.test, threat=settings.threat.file or threat)
        write_selected(folder, selected, Origin(command, given))

    findings, out = selected.findings, options.out.expanduser()
    for text in findings.audit.notes:
        note(text)
    result = summary(findings)
    result["out"] = str(out)
    show(result, _text(findings, result["verdict"], out), options.format)
    bars = options.fail_under, options.fail_under_proved
    return exit_code(gate(findings.audit.scores, *bars, findings.audit.timed_out))


def _text(findings: "Findings", verdict: list[str], out: Path) -> str:
    from robusta_cli.report.audit_words import figures
    from robusta_cli.report.selection_words import comparison

    names = [column.name for column in findings.columns]
    listed = ", ".join(names[:MOST_NAMED]) + (", ..." if names[MOST_NAMED:] else "")
    return "\n\n".join(
        [
            f"Chose {len(names)} of {findings.feature_count} columns: {listed}",
            *figures(findings.audit),
            aligned(comparison(findings)),
            "\n".join([*verdict, f"Report: {out / 'report.html'}"]),
        ]
    )
