"""The `robusta` command: verbs, help and exit codes."""

import sys
from importlib import import_module

from robusta_cli.cli.console import (
    escape_what_cannot_be_encoded,
    note,
    reserve_standard_output,
    write,
)
from robusta_cli.errors import RobustaError, is_out_of_memory
from robusta_cli.threads import tune_process

VERBS = {
    "train": "select features on a built-in data set",
    "evaluate": "train classifiers on a selection, and attack them",
    "tables": "regenerate the paper's tables and figures",
    "figures": "regenerate only the figures",
    "inspect": "show how your table and your threat are read",
    "select": "choose columns of your table; write a model and a report",
    "audit": "attack and prove the model that you already have",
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
USER_ERROR = 2
INTERRUPTED = 130
HYDRA_APPS = ("train", "evaluate")  # they read their own command lines
RESUMABLE = (*HYDRA_APPS, "tables", "figures")  # the verbs whose work goes to the store


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    tune_process()
    escape_what_cannot_be_encoded()
    if argv is None:  # then the process is ours
        reserve_standard_output()
    try:
        return _run(words)
    except RobustaError as error:
        note(f"robusta: {error}")
    except SystemExit as exit:  # from Hydra's flags
        return int(exit.code or 0)
    except BrokenPipeError:  # from a verb that streams its answer
        write("\n")
        return 0
    except OSError as error:
        note(f"robusta: {error.filename or 'error'}: {error.strerror or error}.")
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        note("robusta: there is not enough memory for this. Use less data, or smaller settings.")
    except KeyboardInterrupt:
        if words and words[0] in RESUMABLE:
            note("\nInterrupted. The same command resumes from what is stored.")
        else:
            note("\nInterrupted.")
        return INTERRUPTED
    return USER_ERROR


def _run(words: list[str]) -> int:
    verb, *rest = words or ["--help"]
    if verb == "help" and rest:
        verb = rest[0]
        rest = ["--help"]
    if verb in ("-h", "--help", "help"):
        verbs = "\n".join(f"  {name:<10}{job}" for name, job in VERBS.items())
        write(HELP.format(verbs=verbs) + "\n")
        return 0
    if verb == "--version":
        from importlib.metadata import version

        write(version("robusta-fs") + "\n")
        return 0

    from robusta_cli.cli.arguments import Arguments, did_you_mean

    if verb not in VERBS:
        raise RobustaError(f"There is no verb {verb!r}. {did_you_mean(verb, VERBS)}")
    module_name = "tables" if verb == "figures" else verb
    module = import_module(f"robusta_cli.cli.verbs.{module_name}")
    if {"-h", "--help"} & set(rest):
        write((module.__doc__ or "").strip() + "\n")
        return 0
    if verb in HYDRA_APPS:
        return module.run(rest)
    return module.run(Arguments.parse(verb, rest)) or 0
