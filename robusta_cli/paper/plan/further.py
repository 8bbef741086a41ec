"""The studies around the paper's comparison."""

from robusta_cli.paper.jobs import Job
from robusta_cli.paper.keys import BACKBONES
from robusta_cli.paper.plan.comparison import ALL, ATTACKS, Comparison, paired, under
from robusta_cli.paper.published import PAPER_BASELINES, UNEXPLAINED, published

AGENTS = {"steady": {"dqn": "steady"}, "control": {"dqn.policy": "random"}}
RATES = [rate / 100 for rate in range(1, 11)]
ABLATIONS = {
    "no pruning": {"plus.pruning": "[]"},
    "no least squares": {"plus.ridges": "[]"},
    "no twin": {"plus.twin_weight": "0"},
    "no small subsets": {"plus.wrapper_size": "0"},
}
CURVE_SIZES = (10, 20, 40, 80, 160, 320)  # and all
SIZE_STEP = 5
ON_VALIDATION_ROWS = {"protocol.judged_on": "validation", "protocol.attacked_rows": "2000"}
DEFENDED = {"model": "adversarial", "protocol.trainings": "1"}
MIXES = (0, 1, 2, 4, 8, 15)  # standard features in a subset, and all
OTHER_WEIGHTS = {
    "equal weights": {"search.gaussian_weight": "1"},
    "equal weights, plain IG score": {"search.gaussian_weight": "1", "search.ig_quantile": "1"},
}


def seeds(comparison: Comparison) -> None:
    for eps in comparison.plan.eps:
        subsets = {
            f"{method}/{name.partition('/')[2]}": run["features"]
            for method in ("robusta", "robusta_plus")
            for name, run in under(comparison.run_of(method, eps), comparison.runs).items()
        }
        if eps == comparison.plan.eps[0]:
            comparison.test_further("seeds", subsets)
        else:
            comparison.test_further(f"seeds at {eps}", subsets, eps=eps)


def agents(comparison: Comparison) -> None:
    comparison.runner.selected("other agents", comparison.each_seed(AGENTS))


def readings(comparison: Comparison) -> None:
    """The paper's baselines on validation rows, with one part of the reading changed at a time."""
    usual = ON_VALIDATION_ROWS | {"protocol.trainings": "2"}
    dataset, jobs = comparison.runner.overrides["dataset"], {}
    for method in PAPER_BASELINES:
        compared = published("size", dataset, method) and (dataset, method) != UNEXPLAINED
        if not (compared and (subset := comparison.subsets.get(method))):
            continue
        for attack in ATTACKS:
            for eps in comparison.plan.eps:
                place, values = f"{method}/{attack}/{eps}", usual | {"attack": attack, "eps": eps}
                for name, changes in comparison.tables.readings.items():
                    job = comparison.precomputed(subset, **values | changes)
                    jobs[f"reading/{name}/{place}"] = job
                jobs[f"own twin/{place}"] = comparison.white_box(subset, **values)
    comparison.runner.run("readings", jobs)


def backbones(comparison: Comparison) -> None:
    """What a sceptic asks of CIFAR-10: is a selection any better than the robust network itself?"""
    runner, k = comparison.runner, {"k": str(comparison.size_of("robusta_plus"))}
    rows = comparison.sample(comparison.plan.white_box_rows)
    runner.run(
        "heads", {f"head/{role}": Job(f"{role}_head", rows, ALL, True) for role in BACKBONES}
    )
    plus = {"method": "robusta_plus", "model": "adversarial", **k, **comparison.first_seed}
    selections = {
        "select/defended": Job("selection", plus),
        "select/f_score": Job("robust_ranking", k),
    }
    selections["select/f_score, standard"] = Job("standard_ranking", k)
    found = runner.run("robust features", selections)
    defended, robust, standard = (found.get(name, {}).get("features") for name in selections)
    jobs = {"either loss/head": Job("either_loss", rows, ALL, True)}
    for name, subset, values in (("f_score", robust, {}), ("defended", defended, DEFENDED)):
        if subset:
            place = f"{name}/pgd/{comparison.plan.eps[0]}"
            jobs[f"precomputed/{place}"] = paired(comparison.precomputed(subset, **values))
            jobs[f"test/{place}"] = paired(comparison.white_box(subset, **values))
    if defended:
        jobs["either loss/defended"] = Job("either_loss", rows | DEFENDED, defended, True)
    if robust and standard:
        for count in {min(len(robust), count) for count in (*MIXES, len(robust))}:
            mixed = [*standard[:count], *robust[: len(robust) - count]]
            jobs[f"mix/{count}"] = comparison.precomputed(mixed)
    runner.run("testing, robust features", jobs)
    seed = comparison.first_seed
    others = {f"{name}/seed={seed['seed']}": v | seed for name, v in OTHER_WEIGHTS.items()}
    comparison.test_further("weights", runner.selected("other weights", others))


def pictures(comparison: Comparison) -> None:
    """Figures 2, 4 and 6."""
    jobs = {"attributions": Job("attributions"), "rankings": Job("rankings")}
    rankings = comparison.runner.run("attributions", jobs).get("rankings", {})
    once, jobs = ON_VALIDATION_ROWS | {"protocol.trainings": "1"}, {}
    for metric, ranking in rankings.items():
        for size in (*CURVE_SIZES, len(ranking)):
            subset = ranking[:size] if size < len(ranking) else ALL
            jobs[f"metric/{metric}/{size}"] = Job("validation", {}, subset)
            job = comparison.precomputed(subset, **once)
            jobs[f"metric precomputed/{metric}/{size}"] = job
    comparison.runner.run("existing metrics", jobs)


def sizes_around(size: int, most: int) -> list[int]:
    """Three sizes in steps of five, centred on `size` as far as 1 and `most` allow."""
    steps = range(size % SIZE_STEP or SIZE_STEP, most + 1, SIZE_STEP)
    return sorted(sorted(steps, key=lambda other: abs(other - size))[:3])


def sizes(comparison: Comparison) -> None:
    """The baselines at sizes chosen on validation rows, and Figure 5's curve for LASSO."""
    runner, baselines, k = comparison.runner, comparison.tables.baselines, comparison.plan.k
    near = sizes_around(len(comparison.subsets.get("robusta", range(k))), comparison.width)

    def at(method: str, size: int) -> dict[str, str]:
        return comparison.at_size(method, size) | comparison.first_seed

    runs = runner.validated(
        "baselines by size",
        {
            f"{method}/k={size}": at(method, size)
            for method in baselines
            for size in sorted({*near, comparison.size_of(method)})
        },
    )
    chosen = {method: runner.choose(f"size/{method}", under(method, runs)) for method in baselines}
    comparison.test_further("sized", {m: runs[n]["features"] for m, n in chosen.items() if n})
    if "lasso" in baselines:
        curve = sorted({min(comparison.width, max(1, k * n // 4)) for n in (1, 2, 4, 8)})
        runner.validated("Figure 5", {f"lasso/k={size}": at("lasso", size) for size in curve})


def training(comparison: Comparison) -> None:
    """Table 7's grid."""
    if subset := comparison.subsets.get("robusta"):
        grid = {rate: {"protocol.rate": str(rate), "protocol.epochs": "50"} for rate in RATES}
        jobs = {f"grid/{rate}": Job("learning_curve", v, subset) for rate, v in grid.items()}
        comparison.runner.run("rates and epochs", jobs)


def ablation(comparison: Comparison) -> None:
    plus = comparison.at_size("robusta_plus") | comparison.first_seed
    comparison.runner.validated(
        "ablations", {f"ablation/{n}": plus | v for n, v in ABLATIONS.items()}
    )
