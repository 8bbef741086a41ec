"""Show how a table and a threat are read, before any training.

usage: robusta inspect FILE target=COLUMN [key=value ...]

  threat       linf (default), deletion, or a YAML file
  eps          the default budget, as a multiple of each column's spread (0.25)
  out          where to write a starting threat file. By default threat.yaml, unless that
               exists or a threat is given; null for nowhere
  overwrite    true to replace out
  format       text (default), json
{table_keys}

examples:
  robusta inspect mail.csv target=label
  robusta inspect mail.csv target=last drop=id threat=threat.yaml
"""

from pathlib import Path

from robusta_cli.cli.arguments import Arguments, Output
from robusta_cli.cli.console import aligned, note, show
from robusta_cli.cli.table_input import refuse_to_overwrite, table_keys
from robusta_cli.progress import State
from robusta_cli.settings.base import Amount, Seed
from robusta_cli.store.atomic import write_atomically
from robusta_cli.tables.read.options import TableOptions

__doc__ = __doc__.format(table_keys=table_keys())
STARTING_FILE = Path("threat.yaml")
MOST_LINES = 100


class Options(Output):
    threat: str = "linf"
    eps: Amount | None = None
    seed: Seed = 0
    out: str | None = None
    overwrite: bool = False


def run(arguments: Arguments) -> None:
    (path,) = arguments.files("FILE")
    options, reading = arguments.take(Options), arguments.take(TableOptions)
    arguments.only()

    from robusta_cli.tables.prepare.table import prepare
    from robusta_cli.threats.file import starting_file
    from robusta_cli.threats.of_table import threat_of

    table = prepare(path, reading, options.seed)
    threat = threat_of(table, options.threat, options.eps)
    features = table.encoder.features
    result = {
        "rows": table.rows,
        "target": table.target,
        "classes": table.classes,
        "names": [feature.name for feature in features],
        "ignored": table.ignored,
        "kinds": [f"{len(f.levels)} levels" if f.levels else "number" for f in features],
        "budgets": threat.describe(),
        "threat": threat.in_words(),
        "split": {"train": len(table.train), "test": len(table.test)},
        "notes": table.notes,
    }
    out = None
    if options.out not in (None, "null"):
        out = Path(options.out).expanduser()
        refuse_to_overwrite(out, options.overwrite)
    elif not options.out and options.threat == "linf" and not STARTING_FILE.exists():
        out = STARTING_FILE
    show(result, _text(result, table.warnings), options.format)
    if out:
        try:
            write_atomically(out, starting_file(table, threat))
            note(f"Wrote a starting threat to {out}. Edit it, and pass it as threat={out}.")
        except OSError as error:
            if options.out:
                raise
            note(f"No starting threat was written to {out}: {error.strerror}.")


def _text(result: State, warnings: list[str]) -> str:
    columns = list(zip(result["names"], result["kinds"], result["budgets"], strict=True))
    classes = ", ".join(f"{label} ({count:,})" for label, count in result["classes"].items())
    parts = [
        f"{result['rows']:,} rows, {len(columns):,} usable features; "
        f"{result['split']['train']:,} rows to train on and {result['split']['test']:,} to test.\n"
        f"Target {result['target']}, {len(result['classes'])} classes: {classes}",
        "\n".join(warnings),
        aligned([("column", "kind", "the attacker may"), *columns[:MOST_LINES]])
        + (
            f"\n… and {len(columns) - MOST_LINES:,} more: see format=json."
            if columns[MOST_LINES:]
            else ""
        ),
        result["threat"],
        aligned([("set aside", "because"), *result["ignored"].items()])
        if result["ignored"]
        else "",
        "\n".join(note for note in result["notes"] if note not in warnings),
    ]
    return "\n\n".join(filter(None, parts))
