"""Label the rows of a file with the model that `robusta select` wrote. Prints CSV.

usage: robusta predict DIR FILE [key=value ...]

The file needs only the chosen columns, in any order.

  out          write the CSV to this file
  overwrite    true to replace it
  format       text (default), json
{table_keys}

examples:
  robusta predict run/ new_mail.csv
  robusta predict run/ new_mail.xlsx sheet=March out=labels.csv
"""

import json
import sys
from pathlib import Path

from robusta_cli.cli.arguments import Arguments, Output
from robusta_cli.cli.console import note
from robusta_cli.cli.table_input import refuse_to_overwrite, table_keys
from robusta_cli.presentation.table import csv_text
from robusta_cli.store.atomic import write_atomically
from robusta_cli.tables.read.options import TableOptions

READING = (
    "sep",
    "decimal",
    "encoding",
    "header",
    "skip",
    "omit",
    "sheet",
    "missing",
    "not_missing",
)
__doc__ = __doc__.format(table_keys=table_keys(*READING))


class Options(Output):
    out: Path | None = None
    overwrite: bool = False


def run(arguments: Arguments) -> None:
    folder, path = arguments.files("DIR", "FILE")
    options = arguments.take(Options)
    arguments.only(READING)
    reading = arguments.take(TableOptions)
    if options.out:
        refuse_to_overwrite(options.out.expanduser(), options.overwrite)

    from robusta_cli.runtime.export import load_export
    from robusta_cli.runtime.later_files import read_for

    export = load_export(folder)
    marks = {
        key: (*export.reading[key], *getattr(reading, key)) for key in ("missing", "not_missing")
    }
    frame = read_for(
        export.encoder, path, reading.model_copy(update=marks), export.reading["had_header"]
    )
    for text in frame.attrs.pop("notes", []):
        note(text)
    for name, count in export.encoder.unseen(frame).items():
        note(f"{name}: {count:,} row(s) hold a category not seen in training, taken as missing.")
    chances = export.predict_proba(frame)
    labels = [export.labels[i] for i in chances.argmax(1)]
    scores = chances.max(1).astype(float).round(4).tolist()
    if options.format == "json":
        text = json.dumps({"predictions": labels, "scores": scores}) + "\n"
    else:
        text = csv_text([("prediction", "score"), *zip(labels, scores, strict=True)])
    if options.out:
        write_atomically(options.out.expanduser(), text)
    else:
        sys.stdout.write(text)
