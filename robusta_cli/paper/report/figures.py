"""The paper's Figures 2 to 6, and ours. Each is None until the records hold what it needs."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from robusta_cli.paper.report.deletion_tables import MODELS, curve, tasks
from robusta_cli.paper.report.results import Results, title
from robusta_cli.presentation.plotting import Lines, draw, panels
from robusta_cli.progress import State

SMOOTHING = 10  # episodes, as in the paper
METRICS = {"mi": "Mutual information", "tree": "Tree score", "f": "F score", "ig": "IG score"}


def _mnist(results: Results, cell: str) -> State:
    record = results.get("mnist")
    return record.value(cell) if record else {}


def _grid(heading: str, x: str, y: str, plots: Mapping[str, Lines]) -> Figure | None:
    if not plots:
        return None
    figure, all_axes = panels(len(plots), heading)
    for axes, (name, lines) in zip(all_axes, plots.items(), strict=True):
        draw(axes, lines, x, y, name)
    return figure


def _by_size(points: Iterable[State], names: Mapping[str, str]) -> Lines:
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
        side, top = math.isqrt(len(values)), float(np.abs(values).max())
        shown = axes.imshow(
            np.reshape(values, (side, side)), cmap="Greys", vmin=-top * signed, vmax=top
        )
        axes.set(xlabel="Column", ylabel="Row")
        axes.set_title(name, fontsize=10)
        if scale:
            figure.colorbar(shown, label=scale, shrink=0.8)
    return figure


def removal(results: Results) -> Figure | None:
    study = _mnist(results, "attributions")
    outcomes = {"benign": "becomes benign", "same": "same wrong label", "new": "new wrong label"}
    plots = {
        f"{order.capitalize()} IG first": {
            name: (study["removed"], shares[kind]) for kind, name in outcomes.items()
        }
        for order, shares in study.get("removal", {}).items()
    }
    heading = "Figure 2: taking the perturbation off MNIST's pixels"
    return _grid(heading, "Pixels restored", "Adversarial examples (%)", plots)


def training(results: Results) -> Figure | None:
    def smoothed(values: list[float]) -> tuple[list[int], list[float]]:
        values = values[:-1] or values  # the step limit cuts the last episode short
        width = min(SMOOTHING, len(values))
        means = np.convolve(values, np.ones(width) / width, "valid")
        return list(range(width, len(values) + 1)), means.tolist()

    plots = {}
    for record in results.records:
        if episodes := record.selection("robusta").get("episodes"):
            control = next(iter(record.under("select/control/").values()), None)
            runs = {"DQN": episodes} | ({"random": control["value"]["episodes"]} if control else {})
            plots[record.title] = {
                f"{policy}, {kind}": smoothed(run[kind])
                for policy, run in runs.items()
                for kind in ("clean", "attacked")
            }
    heading = f"Figure 3: each episode's subset on the RL test rows (mean of {SMOOTHING})"
    return _grid(heading, "Episode", "Accuracy (%)", plots)


def existing_metrics(results: Results) -> Figure | None:
    names = {"fit": "training rows", "clean": "validation rows", "attacked": "white-box PGD"}
    record = results.get("mnist")
    plots = {
        name: _by_size((cell["value"] for cell in cells.values()), names)
        for metric, name in METRICS.items()
        if record and (cells := record.under(f"metric/{metric}/"))
    }
    return _grid("Figure 4: existing metrics on MNIST", "Features", "Accuracy (%)", plots)


def sizes(results: Results) -> Figure | None:
    plots = {}
    for record in results.records:
        lasso = [cell["value"] for cell in record.under("validate/lasso/k=").values()]
        trade_off = record.selection("robusta_plus").get("trade_off", [])
        points = {
            "LASSO": lasso,
            "Robusta+": [{"size": len(p["features"]), **p} for p in trade_off],
        }
        lines = {
            name: line
            for method, found in points.items()
            if found
            for name, line in _by_size(
                found, {k: f"{method}, {k}" for k in ("clean", "attacked")}
            ).items()
        }
        if lines:
            plots[record.title] = lines
    heading = "Figure 5: accuracy against size, on validation rows"
    return _grid(heading, "Features", "Accuracy (%)", plots)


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


def deletion_curves(results: Results) -> Figure | None:
    plots = {
        f"{record.title}, {task}": {
            f"{name}, {attack}": (list(points), list(points.values()))
            for attack in ("worst", "random")
            for model, name in reversed(MODELS.items())
            if (points := curve(record, task, model, attack))
        }
        for record, task in tasks(results)
    }
    return _grid("Accuracy under deletion", "Features deleted", "Accuracy (%)", plots)


def deletion_weights(results: Results) -> Figure | None:
    maps = {
        f"{name}, {task}": weights["weights"]
        for record, task in tasks(results)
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
    "chosen_pixels": chosen_pixels,
    "deletion_curves": deletion_curves,
    "deletion_weights": deletion_weights,
}
