"""What `audit` and `select` leave in `out=`, and where it comes from, for a reviewer to tell."""

import base64
import hashlib
import json
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from robusta_cli.report import findings as audit_words
from robusta_cli.report import selection as selection_words
from robusta_cli.report.findings import AuditFindings
from robusta_cli.report.selection import Findings
from robusta_cli.store.bundle import INDEX, sha256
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
            path = path / INDEX if (path / INDEX).is_file() else path
            found[f"{name} ({path.name})"] = sha256(path)
        elif isinstance(thing, Threat):
            found[name] = hashlib.sha256(json.dumps(thing.to_json()).encode()).hexdigest()
        elif thing is not None:
            rows = pd.util.hash_pandas_object(as_frame(thing), index=False)
            found[name] = hashlib.sha256(rows.to_numpy().tobytes()).hexdigest()
    return found


def file_or(threat: Any, resolved: Threat) -> Any:
    """Return the threat's file, if it has one."""
    return threat if is_file(threat) and threat not in ("linf", "deletion") else resolved


def page(
    audit: AuditFindings,
    origin: Origin,
    title: str = "",
    selection: Findings | None = None,
    better: str = "",
) -> str:
    """`selection` adds the sections of `select`. `better` says how to get a better model."""
    import jinja2  # these take half a second, and an audit need not have a page

    from robusta_cli.presentation.plotting import rendered
    from robusta_cli.report.charts import charts

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    pictures = {
        name: "data:image/png;base64," + base64.b64encode(rendered(figure)).decode()
        for name, figure in charts(audit, selection).items()
    }
    return environment.get_template("page.html").render(
        audit=audit,
        origin=origin,
        title=title or audit.model,
        selection=selection,
        better=better,
        pictures=pictures,
        words=audit_words,
        verdict=selection_words,
    )


def report_files(
    audit: AuditFindings,
    evasions: str,
    origin: Origin,
    title: str,
    selection: Findings | None = None,
    better: str = "",
) -> dict[str, str]:
    figures = (selection or audit).to_json() | {"origin": asdict(origin)}
    return {
        "report.html": page(audit, origin, title, selection, better),
        "findings.json": json.dumps(figures, indent=1),
        "evasions.csv": evasions,
    }


def write_files(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())
