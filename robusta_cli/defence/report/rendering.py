"""Rendering a report: one self-contained page, in which a user's text stays text."""

import base64
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from robusta_cli.presentation.plotting import rendered


def render(template: str, title: str, **values: Any) -> str:
    """`template` is a path below this folder. It extends base.html, and may import parts.html."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    return environment.get_template(template).render(title=title, **values)


def picture(figure: Figure) -> str:
    """Return what an `img` takes as its `src`."""
    return "data:image/png;base64," + base64.b64encode(rendered(figure)).decode()
