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

import csv
import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from types import SimpleNamespace
from typing import IO, TYPE_CHECKING

from robusta_cli.cli.arguments import Arguments, Output
from robusta_cli.cli.console import note, printable, results, write
from robusta_cli.cli.table_input import refuse_to_overwrite, table_keys
from robusta_cli.presentation.table import inert
from robusta_cli.settings.base import Names
from robusta_cli.store.atomic import remove_partials, writing_atomically
from robusta_cli.tables.read.options import TableOptions

if TYPE_CHECKING:
    from robusta_cli.auditing.proving import Prover
    from robusta_cli.export.export import Export
    from robusta_cli.tables.later_files import Batch

READING = (
    *("sep", "decimal", "encoding", "header", "skip", "omit", "sheet", "transpose"),
    *("missing", "not_missing"),
)
__doc__ = __doc__.format(table_keys=table_keys(*READING))


class Options(Output):
    id: Names = ()
    prove: bool = False
    out: Path | None = None
    overwrite: bool = False


@dataclass(frozen=True)
class Answers:
    ids: dict[str, list[str]]
    predictions: list[str]
    scores: list[float]  # the probability of the predicted label
    probabilities: list[float] | None  # that of the positive class
    proved: list[bool] | None


def run(arguments: Arguments) -> None:
    folder, path = arguments.files("DIR", "FILE")
    options = arguments.take(Options)
    arguments.only(READING)
    reading = arguments.take(TableOptions)
    out = options.out.expanduser() if options.out else None
    if out:
        refuse_to_overwrite(out, options.overwrite)
        remove_partials(out)

    from robusta_cli.export.export import load_export
    from robusta_cli.tables.later_files import read_batches

    export, prover = load_export(folder), None
    if options.prove:  # it needs torch and the compiled search, which plain `predict` is spared
        from robusta_cli.auditing.proving import Prover

        prover = Prover(export)
    batches = read_batches((prover or export).encoder, path, export.reading, reading, options.id)
    pieces = (_json if options.format == "json" else _csv)(_answers(export, batches, prover))
    if out:
        with writing_atomically(out) as stream:
            stream.writelines(piece.encode() for piece in pieces)
    else:
        for piece in pieces:
            write(printable(piece) if results().isatty() else piece)


def _answers(
    export: "Export", batches: Iterable["Batch"], prover: "Prover | None"
) -> Iterator[Answers]:
    from robusta_cli.export.drift import Drift

    drift = Drift(export.encoder, export.histograms)
    for batch in batches:
        for text in batch.notes:
            note(text)
        drift.add(batch.frame)
        scores = export.scores(batch.frame)
        decided, chances = scores.argmax(1), export.calibration(scores)
        positive = None
        if export.positive is not None:
            positive = chances[:, export.labels.index(export.positive)].round(6).tolist()
        yield Answers(
            {str(name): column.tolist() for name, column in batch.ids.items()},
            [export.labels[index] for index in decided.tolist()],
            chances[range(len(decided)), decided].round(4).tolist(),
            positive,
            prover(batch.frame).tolist() if prover else None,
        )
    for text in drift.notes():
        note(text)


def _csv(batches: Iterable[Answers]) -> Iterator[str]:
    # A carriage return is quoted only where lines end in one, so they do until they are returned.
    writer = csv.writer(SimpleNamespace(write=str))
    for number, answers in enumerate(batches):
        safe = {label: inert(label) for label in set(answers.predictions)}
        ours = {"prediction": [safe[each] for each in answers.predictions], "score": answers.scores}
        if answers.probabilities is not None:
            ours["probability"] = answers.probabilities
        if answers.proved is not None:
            ours["proved"] = [str(each).lower() for each in answers.proved]
        ids = ([inert(cell) for cell in column] for column in answers.ids.values())
        header = [] if number else [map(inert, [*answers.ids, *ours])]
        rows = [*header, *zip(*ids, *ours.values(), strict=True)]
        yield "".join(writer.writerow(row).removesuffix("\r\n") + "\n" for row in rows)


def _json(batches: Iterable[Answers]) -> Iterator[str]:
    """The lists stand one after the other, so each waits in a file until all rows are read."""
    with ExitStack() as stack:
        ours: dict[str, IO[str]] = {}
        ids: dict[str, IO[str]] = {}
        for answers in batches:
            lists = {key: value for key, value in vars(answers).items() if isinstance(value, list)}
            for files, columns in ((ours, lists), (ids, answers.ids)):
                for name, values in columns.items():
                    if name not in files:
                        files[name] = stack.enter_context(TemporaryFile("w+"))
                    comma = ", " if values and files[name].tell() else ""
                    files[name].write(comma + json.dumps(values)[1:-1])
        yield "{"
        yield from _members(ours)
        if ids:
            yield ', "ids": {'
            yield from _members(ids)
            yield "}"
        yield "}\n"


def _members(files: dict[str, IO[str]]) -> Iterator[str]:
    for number, (name, file) in enumerate(files.items()):
        yield f"{', ' if number else ''}{json.dumps(name)}: ["
        file.seek(0)
        while piece := file.read(2**20):
            yield piece
        yield "]"
