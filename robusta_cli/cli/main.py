"""The `robusta` command: verbs, help and exit codes."""

import os
import sys
from importlib import import_module
from importlib.metadata import version

from robusta_cli.cli.arguments import Arguments, did_you_mean
from robusta_cli.errors import RobustaError
from robusta_cli.threads import tune_process

VERBS = {
    "train": "select features on a built-in data set",
    "evaluate": "train classifiers on a selection, and attack them",
    "tables": "regenerate the paper's tables and figures",
    "figures": "regenerate only the figures",
    "inspect": "show how your table and your threat are read",
    "select": "choose columns of your table; write a model and a report",
    "predict": "label new rows with that model",
    "data": "show the data sets, and fetch those that are missing",
    "cache": "list, show or remove stored results",
}
HELP = """Robusta chooses features that hold up under attack.

usage: robusta VERB [key=value ...]

{verbs}

examples:
  robusta train dataset=mnist
  robusta evaluate attack=pgd eps=0.2
  robusta select mail.csv target=label out=run/

`robusta VERB --help` lists a verb's keys."""
USER_ERROR, INTERRUPTED = 2, 130


def main(argv: list[str] | None = None) -> int:
    tune_process()
    try:
        return _run(sys.argv[1:] if argv is None else argv)
    except RobustaError as error:
        print(f"robusta: {error}", file=sys.stderr)
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        print(f"robusta: {error.filename or 'error'}: {error.strerror or error}.", file=sys.stderr)
    except KeyboardInterrupt:
        print("\nInterrupted. The same command resumes from what is stored.", file=sys.stderr)
        return INTERRUPTED
    return USER_ERROR


def _run(words: list[str]) -> int:
    verb, *rest = words or ["--help"]
    if verb == "help" and rest:
        verb, rest = rest[0], ["--help"]
    if verb in ("-h", "--help", "help"):
        print(HELP.format(verbs="\n".join(f"  {name:<10}{job}" for name, job in VERBS.items())))
        return 0
    if verb == "--version":
        print(version("robusta-fs"))
        return 0
    if verb not in VERBS:
        raise RobustaError(f"There is no verb {verb!r}. {did_you_mean(verb, VERBS)}")
    module = import_module(f"robusta_cli.cli.verbs.{verb}")
    if {"-h", "--help"} & set(rest):
        print((module.__doc__ or "").strip())
        return 0
    return module.run(Arguments.parse(verb, rest)) or 0
