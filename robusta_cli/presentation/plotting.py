"""Figures that stay readable in grey: every line has its own dashes and marker."""

import io
import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from robusta_cli.errors import RobustaError
from robusta_cli.progress import State
from robusta_cli.store.folder import write_atomically

STYLES: tuple[dict[str, Any], ...] = (
    {"color": "#000000", "linestyle": "-", "marker": "o"},
    {"color": "#0072b2", "linestyle": "--", "marker": "s"},
    {"color": "#d55e00", "linestyle": ":", "marker": "^"},
    {"color": "#009e73", "linestyle": "-.", "marker": "D"},
    {"color": "#cc79a7", "linestyle": "-", "marker": "x"},
    {"color": "#777777", "linestyle": "--", "marker": "+"},
)
Lines = Mapping[str, tuple[Sequence[float], Sequence[float]]]


def panels(
    count: int, size: tuple[float, float] = (4, 3.7), wrap: int = 4
) -> tuple[Figure, list[Axes]]:
    columns = min(count, wrap)
    rows = math.ceil(count / columns)
    width, height = size
    figure = Figure((width * columns, height * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def draw(axes: Axes, lines: Lines, x: str, y: str = "Accuracy (%)", heading: str = "") -> None:
    for (name, (xs, ys)), style in zip(lines.items(), cycle(STYLES), strict=False):
        axes.plot(xs, ys, label=name, markersize=4, markevery=max(1, len(xs) // 12), **style)
    axes.set(xlabel=x, ylabel=y)
    axes.set_title(heading, fontsize=10)
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2, frameon=False)


def shared_legend(figure: Figure) -> None:
    """Put the first panel's legend under all of them."""
    lines, names = figure.axes[0].get_legend_handles_labels()
    figure.legend(lines, names, loc="outside lower center", ncols=4, frameon=False, fontsize=9)


def rendered(figure: Figure, format: str = "png") -> bytes:
    stream = io.BytesIO()
    undated = {"CreationDate": None} if format == "pdf" else None  # equal figures, equal files
    with rc_context({"pdf.fonttype": 42}):  # publishers refuse the default Type 3 fonts
        figure.savefig(stream, format=format, dpi=110, metadata=undated)
    return stream.getvalue()


def save_budget_curve(curve: Sequence[State], heading: str, path: Path) -> None:
    if path.suffix not in (".png", ".svg", ".pdf"):
        raise RobustaError(f"out={path}: a picture's name ends in .png, .svg or .pdf.")
    curve = sorted(curve, key=lambda point: point["eps"])
    budgets = [point["eps"] for point in curve]
    kinds = ("precomputed", "transfer", "white_box", "certified")
    lines = {
        kind.replace("_", "-"): (budgets, [point[kind]["mean"] for point in curve])
        for kind in kinds
        if all(point.get(kind) for point in curve)
    }
    if "all_features" in curve[0]:
        everything = [point["all_features"]["white_box"]["mean"] for point in curve]
        lines["all features, white-box"] = (budgets, everything)
    figure, (axes,) = panels(1, size=(5.5, 4))
    draw(axes, lines, "Attacker's budget ε", heading=heading)
    write_atomically(path, rendered(figure, path.suffix[1:]))
