"""The paper's Figures 2 to 6, and ours. Each is None until the records hold what it needs."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from robusta_cli.paper.records import published
from robusta_cli.paper.report.claims import ORDERS, TOP_40
from robusta_cli.paper.report.results import Results, over_episodes
from robusta_cli.presentation.plotting import STYLES, draw, panels, shared_legend
from robusta_cli.progress import State

AGENTS = {"robusta": "dqn=default", "steady": "dqn=steady", "control": "random policy"}
EPISODES = {"clean": "Clean (%)", "attacked": "Attacked (%)", "loss": "Robust loss"}
OUTCOMES = {"benign": "becomes benign", "same": "same wrong label", "new": "new wrong label"}
PUBLISHED: State = {"color": "#cc79a7", "marker": "*", "markersize": 11, "linestyle": "none"}


def _curves(
    results: Results, frame: pd.DataFrame, panel: list[str], x: str, line: list[str]
) -> Figure | None:
    """Draw a panel for each value of the axes `panel`, and in it a line for each of `line`."""
    frame = frame.astype({x: float})
    groups = [group for group in frame.groupby(panel, sort=False) if group[1][x].nunique() > 1]
    if not groups:
        return None
    figure, all_axes = panels(len(groups))
    for axes, (name, points) in zip(all_axes, groups, strict=True):
        lines = {}
        for key, values in points.groupby(line, sort=False):
            means = values.groupby(x).value.mean()
            lines[results.title(key)] = means.index, means
        draw(axes, lines, x.capitalize(), heading=results.title(name))
    return figure


def _images(images: Mapping[str, Sequence], scale: str = "", signed: bool = False) -> Figure | None:
    if not images:
        return None
    figure, all_axes = panels(len(images), size=(3.2, 2.8))
    for axes, (name, values) in zip(all_axes, images.items(), strict=True):
        pixels = np.reshape(values, (math.isqrt(len(values)), -1))
        top = np.abs(pixels).max()
        shown = axes.imshow(pixels, cmap="Greys", vmin=-top if signed else 0, vmax=top)
        axes.set(xlabel="Column", ylabel="Row")
        axes.set_title(name, fontsize=10)
        if scale:
            figure.colorbar(shown, label=scale, shrink=0.8)
    return figure


def overview(results: Results) -> Figure | None:
    frame = results.comparison.query("table in ('clean', 'pgd')")
    frame = frame[frame.method.str.removesuffix("_10").isin(results.methods)]
    if frame.empty:
        return None
    rows = [row for row in results.rows if row in frame.row.to_numpy()]
    figure, all_axes = panels(len(rows), size=(4, 2.5), wrap=3)
    for axes, row in zip(all_axes, rows, strict=True):
        ours = results.pivot(frame[frame.row == row], ["method"], ["table"])
        names = list(map(results.title, ours.index))
        for table, style in zip(ours, STYLES[1:], strict=False):
            methods = ours.index.str.removesuffix("_10")
            theirs = np.array([published(table, row, method) for method in methods], float)
            dots: State = style | {"linestyle": "none"}
            axes.hlines(names, ours[table], theirs, style["color"], linewidth=1)
            axes.plot(
                theirs, names, **dots, ms=8, mfc="white", label=results.title((table, "published"))
            )
            axes.plot(ours[table], names, **dots, ms=5, label=results.title((table, "ours")))
        axes.set(xlim=(-3, 103), ylim=(len(names) - 0.5, -0.5), xlabel="Accuracy (%)")
        axes.set_title(results.title(row), fontsize=10)
        axes.grid(alpha=0.3)
    shared_legend(figure)
    return figure


def removal(results: Results) -> Figure | None:
    if not (study := results.value("mnist", "attributions")):
        return None
    figure, all_axes = panels(len(ORDERS))
    for axes, (order, heading) in zip(all_axes, ORDERS.items(), strict=True):
        shares = {name: study["removal"][order][kind] for kind, name in OUTCOMES.items()}
        if by_row := study["removal"].get(f"{order} by row"):
            shares["benign, ranked by row"] = by_row["benign"]
        heights = np.array([published("removal", top, order) for top in TOP_40], float)
        axes.plot([*TOP_40.values()], heights, label="published, at 40 pixels or 40%", **PUBLISHED)
        lines = {name: (study["removed"], values) for name, values in shares.items()}
        draw(axes, lines, "Pixels restored", "Adversarial examples (%)", heading)
    return figure


def training(results: Results) -> Figure | None:
    jobs = results.select("select/{agent}/seed={seed}", agent=list(AGENTS), measure=["gain"])
    datasets = jobs.dataset.unique()
    if jobs.empty:
        return None
    figure, all_axes = panels(len(EPISODES) * len(datasets), size=(3.6, 2.5), wrap=len(datasets))
    progress = np.arange(5, 100, 10)
    for axes, (kind, dataset) in zip(all_axes, product(EPISODES, datasets), strict=True):
        for (agent, name), style in zip(AGENTS.items(), STYLES, strict=False):
            seeds = jobs.job[(jobs.dataset == dataset) & (jobs.agent == agent)]
            if runs := [over_episodes(results.value(dataset, job), kind, 10) for job in seeds]:
                axes.plot(progress, np.mean(runs, 0), label=name, markersize=3, **style)
                ends = np.min(runs, 0), np.max(runs, 0)
                axes.fill_between(progress, *ends, color=style["color"], alpha=0.15, linewidth=0)
        axes.set(xlabel="Episodes played (%)", ylabel=EPISODES[kind])
        axes.set_title(results.title(dataset), fontsize=10)
        axes.grid(alpha=0.3)
    shared_legend(figure)
    return figure


def existing_metrics(results: Results) -> Figure | None:
    validated = results.select("metric/{metric}/{size}", measure=["fit", "clean", "attacked"])
    attacked = results.select("metric precomputed/{metric}/{size}", measure=["precomputed"])
    return _curves(results, pd.concat([validated, attacked]), ["metric"], "features", ["measure"])


def sizes(results: Results) -> Figure | None:
    measures = ["clean", "attacked"]
    lasso = results.select("validate/{method}/k={k}", method=["lasso"], measure=measures)
    plus = [
        [dataset, "robusta_plus", len(point["features"]), measure, point[measure]]
        for dataset in results.records
        for point in results.value(dataset, "best/robusta_plus").get("trade_off", ())
        for measure in measures
    ]
    columns = ["dataset", "method", "features", "measure", "value"]
    frame = pd.concat([lasso, pd.DataFrame(plus, columns=columns)])
    return _curves(results, frame, ["dataset"], "features", ["method", "measure"])


def heat_maps(results: Results) -> Figure | None:
    return _images(results.value("mnist", "attributions").get("maps", {}), "Mean |attribution|")


def chosen_pixels(results: Results) -> Figure | None:
    masks = {
        f"{results.title(method)}: {len(features)}": np.bincount(features, minlength=784).tolist()
        for method in results.methods
        if (features := results.value("mnist", f"best/{method}").get("features"))
    }
    return _images(masks)


def standard_to_robust(results: Results) -> Figure | None:
    mixes = results.pivot(results.select("mix/{count}"), ["count"], ["measure"])
    if mixes.empty:
        return None
    figure, (axes,) = panels(1, size=(6.4, 5))
    for count, mix in mixes.iterrows():
        point = mix.precomputed, mix.clean
        axes.annotate(count, point, (-11, -11), textcoords="offset points", fontsize=8)
    frame = results.comparison.query("dataset == 'cifar10' and method.str.startswith('robusta')")
    ours = results.pivot(frame, ["method"], ["table"])
    lines = {"Best F scores": (mixes.precomputed, mixes.clean)}
    lines |= {results.title(method): ([row.pgd], [row.clean]) for method, row in ours.iterrows()}
    theirs = np.array([published(t, "cifar10 8/255", "robusta") for t in ("pgd", "clean")], float)
    axes.plot(*theirs, label="Robusta, published", **PUBLISHED)
    draw(axes, lines, "Accuracy under precomputed PGD (%)", "Clean accuracy (%)")
    return figure


def proofs_by_size(results: Results) -> Figure | None:
    measures = ["clean", "white_box", "certified"]
    frame = results.select("proof curve/{task}/{size}", "proof attacked/{task}", measure=measures)
    return _curves(results, frame, ["dataset", "task"], "features", ["measure"])


def deletion_curves(results: Results) -> Figure | None:
    frame = results.select("fdrop/{task}/{model}/{attack}/{deleted}", measure=["white_box"])
    return _curves(results, frame, ["dataset", "task"], "deleted", ["model", "attack"])


def deletion_weights(results: Results) -> Figure | None:
    jobs = results.select("fdrop/{task}/{model}/weights", dataset=["mnist"])
    maps = {
        results.title((job.model, job.task)): results.value("mnist", job.job)["weights"]
        for job in jobs.itertuples()
    }
    return _images(maps, "Weight", signed=True)


FIGURES: dict[str, Callable[[Results], Figure | None]] = {
    "overview": overview,
    "figure2": removal,
    "figure3": training,
    "figure4": existing_metrics,
    "figure5": sizes,
    "figure6": heat_maps,
    "chosen_pixels": chosen_pixels,
    "standard_to_robust": standard_to_robust,
    "proofs": proofs_by_size,
    "deletion_curves": deletion_curves,
    "deletion_weights": deletion_weights,
}
