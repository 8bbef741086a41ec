"""List, show or remove stored results. ROBUSTA_CACHE names the store.

usage: robusta cache [list] [stage=NAME] [format=json]
       robusta cache show KEY
       robusta cache remove KEY... | stage=NAME | all

A KEY may be cut short while it stays unique. A run's id is the key of its selection.

examples:
  robusta cache
  robusta cache show 3fa9
  robusta cache remove stage=evaluation
"""

import json
import shutil
from pathlib import Path

from robusta_cli.cli.arguments import Arguments, Output, did_you_mean
from robusta_cli.cli.console import aligned, open_workspace, show, write
from robusta_cli.errors import RobustaError, StoreError
from robusta_cli.progress import State
from robusta_cli.store.bundle import read_index

ACTIONS = ("list", "show", "remove")


class Options(Output):
    stage: str | None = None


def run(arguments: Arguments) -> None:
    options = arguments.take(Options)
    store = open_workspace().store
    arguments.only()
    action, *keys = arguments.positional or ["list"]
    if action not in ACTIONS:
        raise RobustaError(f"`robusta cache` cannot {action}. {did_you_mean(action, ACTIONS)}")
    if (action == "show" and len(keys) != 1) or (
        action == "remove" and not (keys or options.stage)
    ):
        raise RobustaError(f"Say what to {action}: see `robusta cache --help`.")
    folders = [folder for folder in store.folders() if options.stage in (None, folder.parent.name)]
    if keys and (action, keys) != ("remove", ["all"]):
        folders = list(dict.fromkeys(_named(key, folders) for key in keys))
    if action == "show":
        write(json.dumps(read_index(folders[0]), indent=1) + "\n")
        return
    entries = [_describe(folder) for folder in folders]
    total = f"{len(entries)} entries, {sum(entry['megabytes'] for entry in entries):.1f} MB"
    if action == "remove":
        for folder in folders:
            shutil.rmtree(folder)
        show({"removed": [entry["key"] for entry in entries]}, f"Removed {total}.", options.format)
        return
    table = aligned([list(entries[0]), *map(dict.values, entries)]) + "\n" if entries else ""
    show(
        {"root": str(store.root), "entries": entries},
        f"{table}{total}, in {store.root}",
        options.format,
    )


def _named(key: str, folders: list[Path]) -> Path:
    matches = [folder for folder in folders if folder.name.startswith(key)]
    if len(matches) != 1:
        raise RobustaError(
            f"{key!r} names {len(matches)} entries. `robusta cache` lists their keys."
        )
    return matches[0]


def _subject(config: State) -> str:
    """The method and the data set. The first release stored them as `method` and `data.name`."""
    method = config.get("method", "")
    data = config.get("dataset", config.get("data"))
    method = method["name"] if isinstance(method, dict) else method
    return f"{method} {data['name'] if isinstance(data, dict) else ''}".strip()


def _describe(folder: Path) -> State:
    try:
        manifest = read_index(folder)["manifest"]
        what = _subject(manifest.get("config", {}))
    except (StoreError, FileNotFoundError):
        manifest = {}
        what = "damaged, or of a newer format"
    return {
        "key": folder.name,
        "stage": folder.parent.name,
        "what": what,
        "megabytes": round(sum(file.stat().st_size for file in folder.iterdir()) / 1e6, 2),
        "seconds": round(manifest.get("seconds", 0), 1),
        "created": manifest.get("created", ""),
    }
