"""What `audit` and `select` leave in `out=`. The page is self-contained, and in it a user's text
stays text."""

import base64
import json
from dataclasses import asdict
from pathlib import Path

from robusta_cli.report import audit_words, selection_words
from robusta_cli.report.findings import AuditFindings
from robusta_cli.report.origin import Origin
from robusta_cli.report.selection import Findings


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
