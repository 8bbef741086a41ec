"""The cells behind the tables and figures. Every choice among them is made on validation rows."""

from collections.abc import Sequence
from typing import Annotated

from robusta_cli.paper import stages
from robusta_cli.paper.cells import Cell
from robusta_cli.paper.plan_deletion import DeletionPlan, fill_deletion
from robusta_cli.paper.runner import Runner
from robusta_cli.progress import State
from robusta_cli.settings.base import Count, Listed, Natural, Settings

ATTACKS = ("pgd", "fgsm")
RATES = [rate / 100 for rate in range(1, 11)]
ABLATIONS = {
    "no wrapper": {"plus.wrapper_size": "0"},
    "no pruning": {"plus.pruning": "[]"},
    "pruning without an attacker": {"plus.pruning": "0", "plus.wrapper_size": "0"},
}
CURVE_SIZES = (10, 20, 40, 80, 160)
STRONG_ROWS_FOR_ALL = "2000"  # the strong attack is slow on hundreds of columns


class DatasetPlan(Settings):
    eps: tuple[str, ...]
    k: Count
    minutes: Count
    defended_k: Count | None = None
    pictures: bool = False
    deletion: DeletionPlan | None = None


class TablesPlan(Settings):
    datasets: Annotated[tuple[str, ...], Listed]
    baselines: Annotated[tuple[str, ...], Listed]
    seeds: Annotated[tuple[Natural, ...], Listed]
    plans: dict[str, DatasetPlan]


def sizes_around(size: int, most: int) -> list[int]:
    """Five sizes in steps of five, centred on `size` as far as 1 and `most` allow."""
    sizes = sorted(range(size % 5 or 5, most + 1, 5), key=lambda other: abs(other - size))
    return sorted(sizes[:5])


def _of(prefix: str, cells: dict[str, State]) -> dict[str, State]:
    return {name: value for name, value in cells.items() if name.startswith(f"{prefix}/")}


def fill(runner: Runner, tables: TablesPlan) -> None:
    """Run all of one data set's cells."""
    plan, seeds = tables.plans[runner.overrides["dataset"]], tables.seeds
    if runner.compose(runner.overrides).backbone:
        runner.run("backbones", {f"backbone/{role}": Cell(role) for role in stages.BACKBONES})
    everything = runner.run("data", {"select/all": Cell("selection", {"method": "all"})})
    if not everything:
        return
    subsets = {"all": everything["select/all"]["features"]}
    plus = {"method": "robusta_plus", "k": str(plan.k)}
    searches = {"robusta": {}, "control": {"dqn.policy": "random"}, "robusta_plus": plus}
    runs = runner.validated(
        "Robusta and Robusta+",
        {
            f"{name}/seed={seed}": values | {"seed": str(seed)}
            for name, values in searches.items()
            for seed in seeds
        },
    )
    for method in ("robusta", "robusta_plus"):
        if best := runner.choose(f"best/{method}", _of(method, runs)):
            subsets[method] = runs[best]["features"]
    size = len(subsets.get("robusta", range(plan.k)))
    subsets |= _baselines(runner, tables, sizes_around(size, len(subsets["all"])))
    runner.run(
        "testing",
        {
            f"test/{method}/{attack}/{eps}": _test(method, features, attack=attack, eps=eps)
            for attack in ATTACKS
            for eps in plan.eps
            for method, features in subsets.items()
        },
    )
    each_seed = _of("robusta", runs) | _of("robusta_plus", runs)
    runner.run(
        "each seed", {f"seeds/{n}": _test(n, run["features"]) for n, run in each_seed.items()}
    )
    first = {"seed": str(seeds[0])}
    rivals = [*tables.baselines, "random", "robusta_plus"]
    equal = {"k": str(size), "plus.exact": "true", **first}
    runner.tested("equal", {method: {"method": method, **equal} for method in rivals}, {})
    runner.validated("ablations", {f"ablation/{n}": plus | first | v for n, v in ABLATIONS.items()})
    if "robusta" in subsets:
        grid = ({"protocol.rate": str(rate), "protocol.epochs": "50"} for rate in RATES)
        cells = {
            f"grid/{v['protocol.rate']}": Cell("learning_curve", v, subsets["robusta"])
            for v in grid
        }
        runner.run("rates and epochs", cells)
    if "lasso" in tables.baselines:
        sizes = sorted({max(1, plan.k * eighths // 8) for eighths in (2, 4, 8, 16)})
        runner.validated(
            "sizes", {f"lasso/k={k}": {"method": "lasso", "k": str(k), **first} for k in sizes}
        )
    if plan.defended_k:
        _defences(runner, plan, seeds, subsets, _of("robusta_plus", runs))
    if plan.pictures:
        _pictures(runner, subsets["all"])
    if plan.deletion:
        fill_deletion(runner, plan.deletion, seeds)


def _test(method: str, features: Sequence[int], **values: str) -> Cell:
    # `evaluate` does not certify all features either, so the two share these cells.
    return Cell(
        "evaluation", values | ({"protocol.certify": "false"} if method == "all" else {}), features
    )


def _baselines(runner: Runner, tables: TablesPlan, sizes: list[int]) -> dict[str, list[int]]:
    """Choose each baseline's size with the first seed, then its best seed at that size."""

    def values(method: str, k: int, seed: int) -> dict[str, str]:
        return {"method": method, "k": str(k), "seed": str(seed)}

    by_size = runner.validated(
        "baselines by size",
        {f"{m}/k={k}": values(m, k, tables.seeds[0]) for k in sizes for m in tables.baselines},
    )
    chosen = {m: runner.choose(f"size/{m}", _of(m, by_size)) for m in tables.baselines}
    by_seed = runner.validated(
        "baselines by seed",
        {
            f"{method}/seed={seed}": values(method, by_size[name]["size"], seed)
            for seed in tables.seeds
            for method, name in chosen.items()
            if name
        },
    )
    best = {m: runner.choose(f"best/{m}", _of(m, by_seed)) for m in tables.baselines}
    return {method: by_seed[name]["features"] for method, name in best.items() if name}


def _defences(
    runner: Runner,
    plan: DatasetPlan,
    seeds: Sequence[int],
    subsets: dict[str, list[int]],
    plus_runs: dict[str, State],
) -> None:
    """The strong attack and the certificate, after standard and after adversarial training."""
    strong, defended = {"attack": "strong"}, {"attack": "strong", "model": "adversarial"}
    plus = {"method": "robusta_plus", "k": str(plan.defended_k), "model": "adversarial"}
    selections = {f"robusta_plus/seed={seed}": plus | {"seed": str(seed)} for seed in seeds}
    runner.tested("adversarial", selections, defended)
    cells = {
        f"standard/{n}": Cell("evaluation", strong, run["features"]) for n, run in plus_runs.items()
    }
    for method in sorted(subsets.keys() & {"all", "robusta"}):
        sample = {"protocol.attacked_rows": STRONG_ROWS_FOR_ALL} if method == "all" else {}
        cells[f"adversarial/{method}"] = Cell("evaluation", defended | sample, subsets[method])
        cells[f"standard/{method}"] = Cell("evaluation", strong | sample, subsets[method])
    runner.run("strong attacks", cells)


def _pictures(runner: Runner, everything: list[int]) -> None:
    cells = {"attributions": Cell("attributions", {}, everything), "rankings": Cell("rankings")}
    rankings = runner.run("attributions", cells).get("rankings", {})
    runner.run(
        "existing metrics",
        {
            f"metric/{metric}/{size}": Cell("validation", {}, ranking[:size])
            for metric, ranking in rankings.items()
            for size in CURVE_SIZES
        },
    )
