"""The page's pictures."""

from dataclasses import astuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from robusta_cli.presentation.plotting import STYLES, Lines, draw, panels
from robusta_cli.report.findings import AuditFindings, CostCurve
from robusta_cli.report.scores import Detection, Figures
from robusta_cli.report.selection import FROZEN, Detector, Findings, Tried, detectors

SIZE = (4.6, 3.6)
LABEL_INCHES = 0.85  # left of a panel, for its ticks and their name


def charts(audit: AuditFindings, selection: Findings | None) -> dict[str, Figure]:
    figures = {}
    metric = audit.scores.metric
    if audit.costs and (audit.evaded or audit.undecided):
        figures["costs"] = _costs(audit.costs, audit.subject)
    if detection := audit.detection:
        figures["detection"] = _detection(detection, audit.scores.recall[detection.positive])
    if curve := audit.evidence.curve:
        overall = [scores.overall.values() for scores in curve.values()]
        lines = _lines(list(curve), overall, attacked="white_box", proved="certified")
        x = "Multiple of the attacker's budget"
        figures["budgets"] = _marked(lines, x, "Their rows held", 1, "the budget")
    if selection and any(model.curve[1:] for model in detectors(selection).values()):
        figures["rates"] = _rates(detectors(selection))
    if selection and (points := selection.trade_off)[1:]:
        sizes = [len(point["features"]) for point in points]
        lines = _lines(sizes, points, clean="clean", attacked="attacked", proved="certified")
        size = selection.rivals.get("The search's columns", selection.chosen).size
        figures["trade_off"] = _marked(lines, "Columns", metric, size, "chosen")
    if selection and selection.dial:
        figures["dial"] = _dial(selection, metric)
    return figures


def _panels(count: int, size: tuple[float, float] = SIZE) -> tuple[Figure, list[Axes]]:
    """The margins are fixed, since working them out takes as long as the drawing."""
    figure, axes = panels(count, size)
    figure.set_layout_engine(None)
    left = LABEL_INCHES / figure.get_figwidth()
    figure.subplots_adjust(left, bottom=0.15, right=1 - left / 5, top=0.97, wspace=0.22)
    return figure, axes


def _costs(curve: CostCurve, subject: str | None) -> Figure:
    figure, (axes,) = _panels(1, (7, 3.2))
    costs = [cost * (1 if curve.priced else 100) for cost in curve.costs]
    axes.fill_between(costs, curve.evaded, step="post", color="#d55e00", alpha=0.15)
    axes.step(costs, curve.evaded, where="post", color="#d55e00", label="evasions found")
    if curve.at_most and not curve.tight:
        axes.step(
            costs,
            curve.at_most,
            "--",
            where="post",
            color="black",
            label="the most that the proofs leave possible",
        )
        axes.legend(fontsize=8)
    x = "What the attacker spends on a row" if curve.priced else "Share of the allowed change (%)"
    _label(axes, x, "Caught rows that get past (%)" if subject else "Right answers turned (%)")
    axes.margins(x=0)
    return figure


def _dial(selection: Findings, metric: str) -> Figure:
    figure, (axes,) = _panels(1)
    proved = all(each.certified is not None for each in selection.dial)

    def at(point: Tried) -> tuple[float, float]:
        return point.clean, (point.certified or 0) if proved else point.white_box

    axes.plot(*zip(*map(at, selection.dial), strict=True), **STYLES[0], label="the dial")
    axes.annotate(
        "undefended",
        at(selection.dial[0]),
        (-8, 0),
        textcoords="offset points",
        ha="right",
        va="center",
        fontsize=8,
    )
    near = (each for each in selection.tried if each.clean > selection.dial[-1].clean - 10)
    for point in [each for each in near if each.source == FROZEN][:1]:
        axes.plot(*at(point), "s", color="#0072b2", label="frozen columns only")
    for point in (each for each in selection.tried if each.chosen):
        axes.plot(*at(point), "o", markersize=14, fillstyle="none", color="#d55e00", label="chosen")
    if selection.least_clean is not None:
        axes.axvline(selection.least_clean, color="#999999", linewidth=1, label="max_clean_loss")
    axes.set(xlabel=f"Clean {metric} (%)", ylabel=f"{'Proved' if proved else 'Attacked'} (%)")
    axes.margins(0.1)
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8)
    return figure


def _rates(models: dict[str, Detector]) -> Figure:
    figure, (clean, proved) = _panels(2)
    for (name, model), style in zip(models.items(), STYLES, strict=False):
        rates = [point.false_alarms for point in model.curve]
        clean.plot(rates, [point.clean for point in model.curve], label=name, **style)
        proved.plot(rates, np.array([point.certified for point in model.curve], float), **style)
    clean.legend(fontsize=8)
    _label(clean, "False alarms (%)", "Recall with no attacker (%)")
    _label(proved, "False alarms (%)", "Proved recall (%)")
    return figure


def _lines(x: list, points: list[dict], **kinds: str) -> Lines:
    return {
        name: (x, [point[kind] for point in points])
        for name, kind in kinds.items()
        if all(point.get(kind) is not None for point in points)
    }


def _marked(lines: Lines, x: str, metric: str, mark: float, name: str) -> Figure:
    figure, (axes,) = _panels(1)
    axes.axvline(mark, color="#999999", linewidth=1, label=name)
    draw(axes, lines, x, f"{metric.capitalize()} (%)")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    figure.subplots_adjust(bottom=0.28)  # the legend is beneath
    return figure


def _detection(detection: Detection, recall: Figures) -> Figure:
    figure, (roc, precision) = _panels(2)
    alarms, caught, right = 100 * np.array(astuple(detection.curves))
    least = min(x for x in [*alarms, 1] if x) / 2  # a logarithmic axis has no zero
    roc.step(alarms.clip(least), caught, where="post", color="black")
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
