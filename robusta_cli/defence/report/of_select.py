"""The report of `select`: one self-contained page, and the same verdict for the terminal."""

from dataclasses import asdict

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from robusta_cli.defence.audit.scores import Figures
from robusta_cli.defence.report.rendering import picture, render
from robusta_cli.defence.select.choice import EVERYTHING, SEARCHED
from robusta_cli.defence.select.findings import Detection, Findings, Result
from robusta_cli.presentation.plotting import STYLES, Lines, draw, panels
from robusta_cli.progress import State

SIZE = (4.6, 3.6)
MOST_NAMED = 8


def alarms(findings: Findings) -> list[str]:
    """Say what speaks against shipping."""
    chosen, detection = findings.chosen, findings.detection
    scores, lines = chosen.scores, []
    if (scores.overall.values()["white_box"] or 0) <= round(chosen.majority, 4):
        lines.append(f"Under attack, a constant answer does as well ({chosen.majority:.1f}).")
    for label, recall in scores.attacked_recalls(scores.watched).items():
        if recall < 50:
            lines.append(
                f"Most “{label}” rows get through: under attack, {recall:.1f}% are caught."
            )
    if detection and detection.fpr and detection.false_alarms.low > 100 * detection.fpr:
        lines.append(
            f"False alarms on test rows are {detection.false_alarms.value:.2f}%, clearly above the "
            f"{100 * detection.fpr:g}% that was asked for."
        )
    return lines


def verdict(findings: Findings) -> list[str]:
    """Say plainly what was chosen, and whether anything does better."""
    mean = "the mean" if findings.clean_weight == 0.5 else "the weighted mean"
    measure = f"{mean} of clean and attacked accuracy"
    leads = {name: rival.lead for name, rival in findings.rivals.items() if rival.lead}
    ahead = sorted((name for name in leads if leads[name].low > 0), key=lambda n: -leads[n].value)
    lines = []
    if findings.tried:
        columns = {SEARCHED: f"the columns of method={findings.method}", EVERYTHING: "all columns"}
        lines.append(
            "The validation rows chose "
            f"model={findings.chosen.model} on "
            + columns.get(findings.source, f"the columns of the baseline “{findings.source}”")
            + "."
        )
    lines += [f"A baseline wins: “{name}” leads by {leads[name]} on {measure}." for name in ahead]
    if ahead and not findings.tried:
        lines[-1] += " Try model=auto."
    if leads and not ahead:
        lines.append(f"No baseline is clearly ahead on {measure}.")
    if level := [f"“{name}”" for name, lead in leads.items() if lead.low <= 0 <= lead.high]:
        lines.append(f"Level with the exported model, within the interval: {', '.join(level)}.")
    frozen = [column.name for column in findings.columns if column.budget == "frozen"]
    if len(frozen) == len(findings.columns):
        lines.append("The threat can move none of these columns, so no robustness is shown.")
    elif frozen:
        frozen[MOST_NAMED:] = [f"and {len(frozen) - MOST_NAMED} more"] * (len(frozen) > MOST_NAMED)
        lines.append(
            f"The threat cannot move {', '.join(frozen)}: that is assumed, not robustness shown."
        )
    return lines


def summary(findings: Findings) -> State:
    """The JSON of `select`."""
    detection = findings.detection and asdict(findings.detection)
    return {
        "names": [column.name for column in findings.columns],
        **findings.chosen.summary(),
        "detection": detection and {key: detection[key] for key in detection if key != "curves"},
        "notes": findings.notes,
        "baselines": {name: rival.summary() for name, rival in findings.rivals.items()},
        "verdict": [*alarms(findings), *verdict(findings)],
    }


def rows(findings: Findings) -> dict[str, Result]:
    return {"Exported": findings.chosen, **findings.rivals}


def comparison(findings: Findings) -> list[list[str]]:
    """The side-by-side table for a terminal, header first."""
    table = [["", "Columns", "Model", "Clean", "Attacked", "Proved"]]
    for name, each in rows(findings).items():
        figures = ("-" if x is None else f"{x:.1f}" for x in each.scores.overall.values().values())
        table.append([name, str(each.size), each.model, *figures])
    return [*table, ["A constant answer", "0", "", *[f"{findings.chosen.majority:.1f}"] * 3]]


def _marked(lines: Lines, x: str, metric: str, mark: float, name: str) -> Figure:
    figure, (axes,) = panels(1, size=SIZE)
    axes.axvline(mark, color="#999999", linewidth=1, label=name)
    draw(axes, lines, x, f"{metric.capitalize()} (%)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _detection(detection: Detection, recall: Figures) -> Figure:
    figure, (roc, precision) = panels(2, size=SIZE)
    alarms, caught, right = ([100 * x for x in each] for each in vars(detection.curves).values())
    least = min(x for x in [*alarms, 1] if x) / 2  # a logarithmic axis has no zero
    roc.step([max(least, x) for x in alarms], caught, where="post", color="black")
    precision.step(caught, right, where="pre", color="black")
    names = ("at the threshold", "attacked", "proved")
    for name, value, style in zip(names, recall.values().values(), STYLES[1:], strict=False):
        if value is not None:
            at = max(least, detection.false_alarms.value)
            roc.plot(at, value, label=name, **style)[0].set_linestyle("")
    if detection.precision is not None and (clean := recall.values()["clean"]) is not None:
        precision.plot(clean, detection.precision, **STYLES[1])
    roc.set_xscale("log")
    roc.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    roc.legend(fontsize=8, loc="lower right")
    _label(roc, "False alarms (%)", "Recall (%)")
    _label(precision, "Recall (%)", "Precision (%)")
    return figure


def _label(axes: Axes, x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y, ylim=(-2, 102))
    axes.grid(alpha=0.3)


def _figures(findings: Findings) -> dict[str, Figure]:
    figures, scores = {}, findings.chosen.scores
    if (points := findings.trade_off)[1:]:
        sizes = [len(point["features"]) for point in points]
        lines = {
            name: (sizes, [point[kind] for point in points])
            for name, kind in {
                "clean": "clean",
                "attacked": "attacked",
                "proved": "certified",
            }.items()
            if all(point.get(kind) is not None for point in points)
        }
        size = findings.rivals.get("The search's columns", findings.chosen).size
        figures["trade_off"] = _marked(lines, "Columns", scores.metric, size, "chosen")
    if findings.budgets:
        curve = [each.scores.overall.values() for each in findings.budgets.values()]
        factors: list = list(findings.budgets)
        lines = {
            name: (factors, [point[kind] for point in curve])
            for name, kind in {"attacked": "white_box", "proved": "certified"}.items()
            if all(point[kind] is not None for point in curve)
        }
        x = "Multiple of your budget"
        figures["budgets"] = _marked(lines, x, scores.metric, 1, "your threat")
    if detection := findings.detection:
        figures["detection"] = _detection(detection, scores.recall[detection.positive])
    return figures


def page(findings: Findings) -> str:
    return render(
        "select.html",
        findings.file,
        **vars(findings),
        scores=findings.chosen.scores,
        alarms=[*alarms(findings), *findings.cautions],
        verdict=verdict(findings),
        rows=rows(findings),
        pictures={name: picture(figure) for name, figure in _figures(findings).items()},
    )
