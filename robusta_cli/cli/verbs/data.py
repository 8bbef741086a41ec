"""Show which data sets are on this machine, and fetch the rest.

usage: robusta data [dataset=NAME,...] [fetch=false] [format=json]

Files are looked for in ROBUSTA_DATA, plain or compressed, and then in the default folder.
Every file is checked against the publisher's checksum.

examples:
  robusta data fetch=false
  robusta data dataset=mnist
"""

from typing import Annotated

from robusta_cli.cli.arguments import Arguments, Output, did_you_mean
from robusta_cli.cli.config import groups
from robusta_cli.cli.console import aligned, note, open_workspace, show
from robusta_cli.errors import DataError, RobustaError
from robusta_cli.paper.data import files_of, megabytes_to_fetch
from robusta_cli.paper.data.files import data_folders, fetch
from robusta_cli.settings.base import Listed


class Options(Output):
    dataset: Annotated[tuple[str, ...], Listed] = ()
    fetch: bool = True


def run(arguments: Arguments) -> int:
    arguments.files()
    options = arguments.take(Options)
    workspace = open_workspace()
    known = groups()["dataset"]
    arguments.only()
    for name in set(options.dataset) - set(known):
        raise RobustaError(f"dataset={name} is unknown. {did_you_mean(name, known)}")
    datasets = {}
    failed = False
    for name in options.dataset or known:
        files = files_of(name)
        state = "ready"
        try:
            if options.fetch:
                fetch(files, workspace.progress)
            workspace.data_digest(name)
        except DataError as error:
            note(f"{name}: {error}")
            failed = True
            state = "damaged"
        paths = [file.find() for file in files]
        if None in paths:
            state = f"missing ({megabytes_to_fetch(name):.0f} MB)"
        datasets[name] = {
            "state": state,
            "folder": str(paths[0].parent if paths[0] else data_folders()[0] / name),
        }
    show(
        datasets,
        aligned([name, *facts.values()] for name, facts in datasets.items()),
        options.format,
    )
    return 2 if failed else 0
