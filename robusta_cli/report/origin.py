"""Where a report comes from, so that a reviewer can tell what it is of and make it again."""

import hashlib
import json
from dataclasses import dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from robusta_cli.store.bundle import INDEX
from robusta_cli.tables.read.inputs import as_frame, is_file
from robusta_cli.threats.threat import Threat


@dataclass(frozen=True)
class Origin:
    command: str = ""
    hashes: dict[str, str] = field(default_factory=dict)  # SHA-256, under what each is of
    date: str = field(default_factory=lambda: f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC")
    version: str = field(default_factory=lambda: version("robusta-fs"))


def hashes(**things: Any) -> dict[str, str]:
    """Hash files as `sha256sum` does, an export by its manifest, and the rest by their values."""
    found = {}
    for name, thing in things.items():
        name = name.replace("_", " ").capitalize()
        if is_file(thing):
            path = Path(thing).expanduser()
            path = path / INDEX if path.is_dir() else path
            with path.open("rb") as file:
                found[f"{name} ({path.name})"] = hashlib.file_digest(file, "sha256").hexdigest()
        elif isinstance(thing, Threat):
            found[name] = hashlib.sha256(json.dumps(thing.to_json()).encode()).hexdigest()
        elif thing is not None:
            rows = pd.util.hash_pandas_object(as_frame(thing), index=False)
            found[name] = hashlib.sha256(rows.to_numpy().tobytes()).hexdigest()
    return found


def file_or(threat: Any, resolved: Threat) -> Any:
    """Return the threat's file, if it has one."""
    return threat if is_file(threat) and threat not in ("linf", "deletion") else resolved
