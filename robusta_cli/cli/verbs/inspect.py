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

from robusta_cli.cli.arguments import Arguments, Output, refuse_to_overwrite, table_keys
from robusta_cli.cli.console import aligned, note, show
from robusta_cli.progress import State
from robusta_cli.settings.base import Amount, Seed
from robusta_cli.store.folder import write_atomically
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
    options = arguments.take(Options)
    reading = arguments.take(TableOptions)
    arguments.only()

    from robusta_cli.tables.prepare import prepare
    from robusta_cli.threats.file import starting_file
    from robusta_cli.threats.of_table import overview, threat_of

    prepared = prepare(path, reading, options.seed)
    threat = threat_of(prepared, options.threat, options.eps)
    out = _starting_path(options)
    result = overview(prepared, threat)
    show(result, _text(result, prepared.warnings), options.format)
    if out:
        try:
            write_atomically(out, starting_file(threat))
            note(f"Wrote a starting threat to {out}. Edit it, and pass it as threat={out}.")
        except OSError as error:
            if options.out:
                raise
            note(f"No starting threat was written to {out}: {error.strerror}.")


def _starting_path(options: Options) -> Path | None:
    """Return where to write a starting threat, if anywhere."""
    if options.out == "null":
        return None
    if options.out:
        out = Path(options.out).expanduser()
        refuse_to_overwrite(out, options.overwrite)
        return out
    if options.threat == "linf" and not STARTING_FILE.exists():
        return STARTING_FILE
    return None


def _text(result: State, warnings: list[str]) -> str:
    columns = list(zip(result["names"], result["kinds"], result["budgets"], strict=True))
    listed = aligned([("column", "kind", "the attacker may"), *columns[:MOST_LINES]])
    if len(columns) > MOST_LINES:
        listed += f"\n… and {len(columns) - MOST_LINES:,} more: see format=json."
    classes = ", ".join(f"{label} ({count:,})" for label, count in result["classes"].items())
    parts = [
        f"{result['rows']:,} rows, {len(columns):,} usable features; "
        f"{result['split']['train']:,} rows to train on and {result['split']['test']:,} to test.\n"
        f"Target {result['target']}, {len(result['classes'])} classes: {classes}",
        "\n".join(warnings),
        listed,
        result["threat"],
    ]
    if result["ignored"]:
        parts.append(aligned([("set aside", "because"), *result["ignored"].items()]))
    parts.append("\n".join(result["notes"][len(warnings) :]))
    return "\n\n".join(filter(None, parts))
