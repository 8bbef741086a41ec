"""The paper's Figures 2 to 6, and ours. Each is None until the records hold what it needs."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import cycle, product
from statistics import fmean

import numpy as np
from matplotlib.figure import Figure

from robusta_cli.paper.records import PAPER_BASELINES, published
from robusta_cli.paper.report.claims import FIGURE_2
from robusta_cli.paper.report.defence_tables import (
    MODELS,
    deletion_curve,
    deletion_tasks,
    proof_curve,
    proofs,
)
from robusta_cli.paper.report.results import AGENTS, Results, searches, title
from robusta_cli.presentation.plotting import STYLES, Lines, draw, panels
from robusta_cli.progress import State

ORDERS = {"highest": "Highest mean IG first", "random": "At random", "lowest": "Lowest first"}
EPISODES = {"clean": "Clean (%)", "attacked": "Attacked (%)", "loss": "Robust loss"}
METRICS = {"mi": "Mutual information", "tree": "Tree score", "f": "F score", "ig": "IG score"}


def _mnist(results: Results, cell: str) -> State:
    record = results.get("mnist")
    return record.value(cell) if record else {}


def _grid(heading: str, x: str, plots: Mapping[str, Lines]) -> Figure | None:
    if not plots:
        return None
    figure, all_axes = panels(len(plots), heading)
    for axes, (name, lines) in zip(all_axes, plots.items(), strict=True):
        draw(axes, lines, x, heading=name)
    return figure


def _by_size(points: Iterable[State], names: Mapping[str, str]) -> State:
    points = sorted(points, key=lambda point: point["size"])
    sizes = [point["size"] for point in points]
    return {name: (sizes, [point[kind] for point in points]) for kind, name in names.items()}


def _images(
    heading: str, images: Mapping[str, Sequence[float]], scale: str, signed: bool = False
) -> Figure | None:
    if not images:
        return None
    figure, all_axes = panels(len(images), heading, (3.2, 2.8))
    for axes, (name, values) in zip(all_axes, images.items(), strict=True):
        side = math.isqrt(len(values))
        top = float(np.abs(values).max())
        shown = axes.imshow(
            np.reshape(values, (side, side)), cmap="Greys", vmin=-top if signed else 0, vmax=top
        )
        axes.set(xlabel="Column", ylabel="Row")
        axes.set_title(name, fontsize=10)
        if scale:
            figure.colorbar(shown, label=scale, shrink=0.8)
    return figure


def removal(results: Results) -> Figure | None:
    if not (study := _mnist(results, "attributions")):
        return None
    outcomes = {"benign": "becomes benign", "same": "same wrong label", "new": "new wrong label"}
    figure, all_axes = panels(len(ORDERS), "Figure 2: taking the perturbation off MNIST's pixels")
    for axes, (order, heading) in zip(all_axes, ORDERS.items(), strict=True):
        shares = {name: study["removal"][order][kind] for kind, name in outcomes.items()}
        if by_row := study["removal"].get(f"{order} by row"):
            shares["benign, ranked row by row"] = by_row["benign"]
        lines = {name: (study["removed"], values) for name, values in shares.items()}
        draw(axes, lines, "Pixels restored (K)", "Adversarial examples (%)", heading)
        for pixels, reading in ((40, "40 pixels"), (314, "40%")):
            axes.axvline(pixels, color="grey", linewidth=0.8)
            axes.annotate(reading, (pixels + 6, 104), fontsize=8, color="dimgrey")
            axes.plot(pixels, FIGURE_2[order], "*", color="#cc79a7", markersize=11)
        axes.set_ylim(-4, 112)
    all_axes[0].annotate("★ published", (560, 45), fontsize=8, color="#cc79a7")
    return figure


def training(results: Results) -> Figure | None:
    """A column for each data set. Lines are means over the seeds, and bands their range."""
    records = [record for record in results.records if searches(record, "robusta")]
    if not records:
        return None
    heading = "Figure 3: each episode's subset, in tenths of the search (bands: range over seeds)"
    figure, all_axes = panels(len(EPISODES) * len(records), heading, (3.6, 2.5), len(records))
    progress = np.arange(5, 100, 10)
    for axes, (kind, record) in zip(all_axes, product(EPISODES, records), strict=True):
        for (agent, name), style in zip(AGENTS.items(), STYLES, strict=False):
            if runs := [run.means(kind, 10) for run in searches(record, agent).values()]:
                axes.plot(progress, np.mean(runs, 0), label=name, markersize=3, **style)
                ends = np.min(runs, 0), np.max(runs, 0)
                axes.fill_between(progress, *ends, color=style["color"], alpha=0.15, linewidth=0)
        axes.set(xlabel="Episodes played (%)", ylabel=EPISODES[kind])
        axes.set_title(record.title, fontsize=10)
        axes.grid(alpha=0.3)
    lines, names = all_axes[0].get_legend_handles_labels()
    figure.legend(lines, names, loc="outside lower center", ncols=3, frameon=False, fontsize=8)
    return figure


def existing_metrics(results: Results) -> Figure | None:
    names = {"fit": "training rows", "clean": "validation rows", "attacked": "white-box PGD"}
    record = results.get("mnist")
    plots = {}
    for metric, name in METRICS.items():
        if record and (cells := record.under(f"metric/{metric}/")):
            plots[name] = _by_size((cell["value"] for cell in cells.values()), names)
            values = [c["value"] for c in record.under(f"metric precomputed/{metric}/").values()]
            points = [value | {"precomputed": fmean(value["precomputed"])} for value in values]
            if points:
                plots[name] |= _by_size(points, {"precomputed": "precomputed PGD"})
    return _grid("Figure 4: existing metrics on MNIST", "Features", plots)


def proofs_by_size(results: Results) -> Figure | None:
    names = {"clean": "clean", "white_box": "attacked", "certified": "certified"}
    plots = {
        f"{record.title}, {task}": {
            name: ([point.size for point in curve], [point.scores[kind].mean for point in curve])
            for kind, name in names.items()
        }
        for record, task, _ in proofs(results)
        if (curve := proof_curve(record, task))
    }
    return _grid("What can be proved, by number of features", "Features", plots)


def sizes(results: Results) -> Figure | None:
    plots: dict[str, dict] = defaultdict(dict)
    for record in results.records:
        lasso = [cell["value"] for cell in record.under("validate/lasso/k=").values()]
        trade_off = record.selection("robusta_plus").get("trade_off", [])
        plus = [{"size": len(point["features"]), **point} for point in trade_off]
        for method, points in (("LASSO", lasso), ("Robusta+", plus)):
            if points:
                names = {kind: f"{method}, {kind}" for kind in ("clean", "attacked")}
                plots[record.title] |= _by_size(points, names)
    heading = "Figure 5: accuracy against size, on validation rows"
    return _grid(heading, "Features", plots)


def heat_maps(results: Results) -> Figure | None:
    maps = _mnist(results, "attributions").get("maps", {})
    return _images("Figure 6: integrated gradients on MNIST, ε = 0.1", maps, "Mean |attribution|")


def chosen_pixels(results: Results) -> Figure | None:
    record = results.get("mnist")
    masks = {
        f"{title(method)}: {len(features)}": np.isin(np.arange(28 * 28), features)
        .astype(float)
        .tolist()
        for method in results.methods
        if record and (features := record.selection(method).get("features"))
    }
    return _images("MNIST: the chosen pixels, in black", masks, "")


def standard_to_robust(results: Results) -> Figure | None:
    if not ((record := results.get("cifar10")) and (mixes := record.under("mix/"))):
        return None
    figure, (axes,) = panels(1, "CIFAR-10: from standard to robust features", (6.4, 5.4))
    counts = sorted(mixes, key=int)
    clean = [fmean(mixes[count]["value"]["clean"]) for count in counts]
    attacked = [fmean(mixes[count]["value"]["precomputed"]) for count in counts]
    for count, point in zip(counts, zip(attacked, clean, strict=True), strict=True):
        axes.annotate(count, point, (-11, -11), textcoords="offset points", fontsize=8)
    for method, style in zip(("robusta", "robusta_plus"), STYLES[1:], strict=False):
        if pair := record.scores(method, "pgd", record.eps):
            style = style | {"linestyle": "none", "label": f"{title(method)}, here"}
            axes.plot(pair.attacked.mean, pair.clean.mean, **style)
    for method, marker in zip((*PAPER_BASELINES, "robusta"), cycle("vPXp*"), strict=False):
        row = f"cifar10 {record.eps}"
        x = published("pgd", row, method)
        y = published("clean", row, method)
        if x is not None and y is not None:
            axes.plot(
                x, y, marker, color="#cc79a7", markersize=9, label=f"{title(method)}, published"
            )
    line = {"Best F scores; numbers count the standard features": (attacked, clean)}
    draw(axes, line, "Accuracy under precomputed PGD (%)", "Clean accuracy (%)")
    return figure


def deletion_curves(results: Results) -> Figure | None:
    plots = {
        f"{record.title}, {task}": {
            f"{name}, {attack}": (list(points), list(points.values()))
            for attack in ("worst", "random")
            for model, name in reversed(MODELS.items())
            if (points := deletion_curve(record, task, model, attack))
        }
        for record, task in deletion_tasks(results)
    }
    return _grid("Accuracy under deletion", "Features deleted", plots)


def deletion_weights(results: Results) -> Figure | None:
    maps = {
        f"{name}, {task}": weights["weights"]
        for record, task in deletion_tasks(results)
        for model, name in MODELS.items()
        if record.dataset == "mnist" and (weights := record.value(f"fdrop/{task}/{model}/weights"))
    }
    return _images("Weights: dark speaks for the second digit", maps, "Weight", signed=True)


FIGURES: dict[str, Callable[[Results], Figure | None]] = {
    "figure2": removal,
    "figure3": training,
    "figure4": existing_metrics,
    "figure5": sizes,
    "figure6": heat_maps,
    "standard_to_robust": standard_to_robust,
    "proofs": proofs_by_size,
    "chosen_pixels": chosen_pixels,
    "deletion_curves": deletion_curves,
    "deletion_weights": deletion_weights,
}
