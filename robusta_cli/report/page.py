"""The report: one self-contained page, in which a user's text stays text."""

import base64
from pathlib import Path

import jinja2

from robusta_cli.presentation.plotting import rendered
from robusta_cli.report import audit_words, selection_words
from robusta_cli.report.charts import charts
from robusta_cli.report.findings import AuditFindings
from robusta_cli.report.origin import Origin
from robusta_cli.select.findings import Findings


def page(
    audit: AuditFindings,
    origin: Origin,
    title: str = "",
    selection: Findings | None = None,
    better: str = "",
) -> str:
    """`selection` adds the sections of `select`. `better` says how to get a better model."""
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
