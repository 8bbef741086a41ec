"""The report of `select`: one self-contained page, and the same verdict for the terminal."""

import base64
from pathlib import Path
from statistics import fmean

import jinja2
from matplotlib.ticker import MaxNLocator

from robusta_cli.presentation.numbers import plus_minus, spread
from robusta_cli.presentation.plotting import Lines, draw, panels, rendered
from robusta_cli.progress import State

CLEAR_LEAD = 0.5  # points, beyond the spread between trainings


def worths(evaluation: State, clean_weight: float) -> list[float]:
    pairs = zip(evaluation["clean"], evaluation["white_box"], strict=True)
    return [clean_weight * clean + (1 - clean_weight) * attacked for clean, attacked in pairs]


def verdict(findings: State) -> list[str]:
    """Say plainly whether selecting was worth it."""
    weight, chosen, rivals = findings["clean_weight"], findings["chosen"], findings["rivals"]
    measure = "the mean" if weight == 0.5 else "the weighted mean"

    def lead(rival: State) -> float:
        """How far a rival is ahead; zero if that is within the spread."""
        theirs, ours = (spread(worths(each, weight)) or {} for each in (rival, chosen))
        gap = theirs["mean"] - ours["mean"]
        return gap if abs(gap) > CLEAR_LEAD + max(theirs["std"], ours["std"]) else 0

    leads = {name: lead(rival) for name, rival in rivals.items()}
    winners = sorted((name for name in leads if leads[name] > 0), key=lambda name: -leads[name])
    lines = [
        f"A baseline wins: “{name}” leads by {leads[name]:.1f} points on {measure} of clean and "
        "attacked accuracy." + (" Try model=adversarial." if name.startswith("Chosen") else "")
        for name in winners
    ]
    if rivals and not winners:
        lines.append(f"No baseline is clearly ahead on {measure} of clean and attacked accuracy.")
    if level := [f"“{name}”" for name in leads if not leads[name]]:
        lines.append(f"Level with the chosen columns, within the spread: {', '.join(level)}.")
    if fmean(chosen["white_box"]) <= chosen["majority"]:
        lines.append(f"Under attack, a constant answer does as well ({chosen['majority']:.1f}).")
    if frozen := [c["name"] for c in findings["columns"] if c["budget"] == "frozen"]:
        lines.append(
            f"The threat cannot move {', '.join(frozen)}: that is assumed, not robustness shown."
        )
    return lines


def balanced(evaluation: State, kind: str) -> float:
    return fmean(recall for recall in evaluation["recall"][kind] if recall is not None)


def comparison(findings: State) -> list[list[str]]:
    """The side-by-side table, header first."""
    rows = [["", "Columns", "Clean", "Attacked", "Balanced clean", "Balanced attacked"]]
    for name, found in {"Chosen columns": findings["chosen"], **findings["rivals"]}.items():
        kinds = ("clean", "white_box")
        figures = [
            *(plus_minus(spread(found[k])) for k in kinds),
            *(f"{balanced(found, k):.1f}" for k in kinds),
        ]
        rows.append([name, str(found["size"]), *figures])
    rows.append(["A constant answer", "0", *[f"{findings['chosen']['majority']:.1f}"] * 2, "", ""])
    return [row[:4] for row in rows] if findings["metric"] == "balanced accuracy" else rows


def _picture(lines: Lines, x: str, metric: str, mark: float, mark_name: str) -> str:
    figure, (axes,) = panels(1, size=(4.6, 3.8))
    axes.axvline(mark, color="#999999", linewidth=1, label=mark_name)
    draw(axes, lines, x, f"{metric.capitalize()} (%)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return "data:image/png;base64," + base64.b64encode(rendered(figure)).decode()


def _pictures(findings: State) -> dict[str, str]:
    pictures, metric = {}, findings["metric"]
    if points := findings["trade_off"]:
        sizes = [len(point["features"]) for point in points]
        lines = {kind: (sizes, [point[kind] for point in points]) for kind in ("clean", "attacked")}
        pictures["trade_off"] = _picture(
            lines, "Columns", metric, len(findings["columns"]), "chosen"
        )
    if points := findings["budgets"]:
        factors = [point["factor"] for point in points]
        kinds = {"attacked": "white_box", "certified": "certified"}
        lines = {
            n: (factors, [fmean(point[kind]) for point in points]) for n, kind in kinds.items()
        }
        pictures["budgets"] = _picture(lines, "Multiple of your budget", metric, 1, "your threat")
    return pictures


def page(findings: State) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["spread"] = lambda values: plus_minus(spread(values))
    return environment.get_template("report.html").render(
        **findings,
        verdict=verdict(findings),
        comparison=comparison(findings),
        pictures=_pictures(findings),
    )
