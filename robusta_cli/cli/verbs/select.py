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
  fail_under   exit with code 1 if the attacked score, or the recall of the positive class or of
               one that attacks, is lower
  fail_under_proved   the same for what is proved, so that only a proof passes
  fail_over_fpr       exit with code 1 if the share of false alarms is higher, such as 0.05
  id           columns to copy to evasions.csv, which else has only the model's and the threat's
  model.margin  how far past the budget the trees are trained, on average (0.25); 0 for none
  model.lightgbm.*  parameters for LightGBM, such as model.lightgbm.num_leaves=15
  seed, device, format, plus.clean_weight ...   as in `robusta train`
{table_keys}

examples:
  robusta select mail.csv target=label out=run/
  robusta select mail.csv target=label threat=threat.yaml k=10 fpr=0.01 out=run/
"""

import time
from pathlib import Path
from typing import TYPE_CHECKING

from robusta_cli.cli.arguments import Arguments, Output, exit_code, table_keys
from robusta_cli.cli.console import Bars, aligned, note, show
from robusta_cli.errors import RobustaError
from robusta_cli.store.folder import replacing
from robusta_cli.tables.read.options import TableOptions

if TYPE_CHECKING:
    from robusta_cli.report.selection import Findings

__doc__ = __doc__.format(table_keys=table_keys())
MOST_NAMED = 50


class Options(Output):
    out: Path | None = None
    overwrite: bool = False
    baseline: Path | None = None


def run(arguments: Arguments) -> int:
    started = time.monotonic()
    # The help need not wait for these.
    from robusta_cli.select.settings import SelectSettings

    command = arguments.command()
    (path,) = arguments.files("FILE")
    options = arguments.take(Options)
    reading = arguments.take(TableOptions)
    for_lightgbm = [key for key in arguments.values if key.startswith("model.lightgbm.")]
    keys = arguments.only([*SelectSettings.known_keys(), *for_lightgbm])
    nulls = [key for key in keys if keys[key] == "null" and key != "positive"]  # that is a label
    settings = SelectSettings.from_keys(keys | dict.fromkeys(nulls))
    if options.out is None:
        raise RobustaError("Add out=DIR: the folder for the model and the report.")

    # Nor need a mistake above wait for these.
    from robusta_cli.report.files import Origin, hashes
    from robusta_cli.report.selection import summary
    from robusta_cli.select.run import STALE, select

    with replacing(options.out, options.overwrite, STALE) as folder:
        selected = select(
            path, reading, settings, started, baseline=options.baseline, progress=Bars()
        )
        given = hashes(data=path, test_data=reading.test) | selected.threat_hash
        selected.write(folder, Origin(command, given))

    for text in selected.findings.audit.notes:
        note(text)
    out = options.out.expanduser()
    result = summary(selected.findings)
    result["out"] = str(out)
    show(result, _text(selected.findings, result["verdict"], out), options.format)
    return exit_code(selected.gate)


def _text(findings: "Findings", verdict: list[str], out: Path) -> str:
    from robusta_cli.report.findings import figures
    from robusta_cli.report.selection import comparison

    names = findings.names
    listed = ", ".join(names[:MOST_NAMED])
    if len(names) > MOST_NAMED:
        listed += ", ..."
    return "\n\n".join(
        [
            f"Chose {len(names)} of {findings.feature_count} columns: {listed}",
            *figures(findings.audit),
            aligned(comparison(findings)),
            "\n".join([*verdict, f"Report: {out / 'report.html'}"]),
        ]
    )
