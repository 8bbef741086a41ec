"""Label the rows of a file with the model that `robusta select` wrote. Prints CSV.

usage: robusta predict DIR FILE [key=value ...]

The file needs only the chosen columns, in any order. Each of its rows gets one answer, in order.

  id           columns to pass through as typed, to join the answers back by
  prove        true adds `proved`: no row within the export's threat gets another answer
  out          write the CSV to this file
  overwrite    true to replace it
  format       text (default), json
{table_keys}

examples:
  robusta predict run/ new_mail.csv id=message_id
  robusta predict run/ new_mail.xlsx sheet=March out=labels.csv
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from robusta_cli.cli.arguments import Arguments, Output, refuse_to_overwrite, table_keys
from robusta_cli.cli.console import note, printable, results, write
from robusta_cli.presentation.table import csv_text
from robusta_cli.settings.base import Names
from robusta_cli.store.folder import remove_partials, writing_atomically
from robusta_cli.tables.read.options import TableOptions

READING = (
    *("sep", "decimal", "encoding", "header", "skip", "omit", "sheet", "transpose"),
    *("missing", "not_missing"),
)
JSON_KEYS = {"prediction": "predictions", "score": "scores", "probability": "probabilities"}
__doc__ = __doc__.format(table_keys=table_keys(*READING))

Batches = Iterable[tuple[dict[str, list], dict[str, list]]]  # the columns of ids and of answers


class Options(Output):
    id: Names = ()
    prove: bool = False
    out: Path | None = None
    overwrite: bool = False


def run(arguments: Arguments) -> None:
    folder, path = arguments.files("DIR", "FILE")
    options = arguments.take(Options)
    arguments.only(READING)
    reading = arguments.take(TableOptions)
    out = options.out and options.out.expanduser()
    if out:
        refuse_to_overwrite(out, options.overwrite)
        remove_partials(out)

    from robusta_cli.export.export import load_export

    export = load_export(folder)
    prover = None
    if options.prove:  # it needs the compiled search, which plain `predict` is spared
        from robusta_cli.auditing.proving import Prover

        prover = Prover(export)
    batches = export.predict_file(path, reading, options.id, prover, note)
    pieces = [_json(batches)] if options.format == "json" else _csv(batches)
    if out:
        with writing_atomically(out) as stream:
            stream.writelines(piece.encode() for piece in pieces)
    else:
        for piece in pieces:
            write(printable(piece) if results().isatty() else piece)


def _csv(batches: Batches) -> Iterator[str]:
    for number, (ids, answers) in enumerate(batches):
        if number == 0:
            yield csv_text([[*ids, *answers]])
        if "proved" in answers:
            answers["proved"] = [str(proved).lower() for proved in answers["proved"]]
        yield csv_text(zip(*ids.values(), *answers.values(), strict=True))


def _json(batches: Batches) -> str:
    result: dict[str, Any] = defaultdict(list)
    all_ids: dict[str, list] = defaultdict(list)
    for ids, answers in batches:
        for name, column in answers.items():
            result[JSON_KEYS.get(name, name)] += column
        for name, column in ids.items():
            all_ids[name] += column
    if all_ids:
        result["ids"] = all_ids
    return json.dumps(result) + "\n"
