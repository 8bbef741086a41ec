"""The studies that build on the paper's comparison. Every choice is made on validation rows."""

from collections.abc import Callable

from robusta_cli.paper.comparison import (
    ALL,
    ATTACKS,
    Comparison,
    DatasetPlan,
    DeletionPlan,
    DeletionTask,
    TablesPlan,
    paired,
    under,
)
from robusta_cli.paper.jobs import Job, Overrides, Runner
from robusta_cli.paper.records import PAPER_BASELINES, UNEXPLAINED, published
from robusta_cli.paper.stages import BACKBONES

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
    dataset = comparison.runner.overrides["dataset"]
    jobs = {}
    for method in PAPER_BASELINES:
        compared = published("size", dataset, method) and (dataset, method) != UNEXPLAINED
        if not (compared and (subset := comparison.subsets.get(method))):
            continue
        for attack in ATTACKS:
            for eps in comparison.plan.eps:
                place = f"{method}/{attack}/{eps}"
                values = usual | {"attack": attack, "eps": eps}
                for name, changes in comparison.tables.readings.items():
                    job = comparison.precomputed(subset, **values | changes)
                    jobs[f"reading/{name}/{place}"] = job
                jobs[f"own twin/{place}"] = comparison.white_box(subset, **values)
    comparison.runner.run("readings", jobs)


def backbones(comparison: Comparison) -> None:
    """What a sceptic asks of CIFAR-10: is a selection any better than the robust network itself?"""
    runner = comparison.runner
    k = {"k": str(comparison.size_of("robusta_plus"))}
    rows = comparison.sample(comparison.plan.white_box_rows)
    runner.run(
        "heads", {f"head/{role}": Job(f"{role}_head", rows, ALL, True) for role in BACKBONES}
    )
    plus = {"method": "robusta_plus", "model": "adversarial", **k, **comparison.first_seed}
    selections = {
        "select/defended": Job("selection", plus),
        "select/f_score": Job("robust_ranking", k),
        "select/f_score, standard": Job("standard_ranking", k),
    }
    selected = runner.run("robust features", selections)
    subsets = {name: value["features"] for name, value in selected.items()}
    defended = subsets.get("select/defended")
    robust = subsets.get("select/f_score")
    standard = subsets.get("select/f_score, standard")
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
    once = ON_VALIDATION_ROWS | {"protocol.trainings": "1"}
    jobs = {}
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
    runner = comparison.runner
    baselines = comparison.tables.baselines
    k = comparison.plan.k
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


CURVE = (2, 4, 8)  # a half, a quarter and an eighth of the subset
CHEAPEST = {"attack": "random"}
STRONG = {"attack": "strong"}
ONCE = {"protocol.trainings": "1"}


def adversarial(comparison: Comparison) -> None:
    """The strong attack and the certificate, after standard and after adversarial training."""
    if not (k := comparison.plan.defended_k):
        return
    runner = comparison.runner
    plus = comparison.at_size("robusta_plus", k) | comparison.first_seed | {"model": "adversarial"}
    defended = runner.selected("for adversarial training", {"adversarial/robusta_plus": plus})
    subsets = {f"standard/{m}": s for m, s in comparison.subsets.items() if m == "robusta_plus"}
    subsets |= defended | {"standard/all": ALL, "adversarial/all": ALL}
    strong = STRONG | ONCE | comparison.sample(comparison.plan.strong_rows)
    jobs = {
        name: Job("evaluation", strong | {"model": name.partition("/")[0]}, subset)
        for name, subset in subsets.items()
    }
    runner.run("strong attacks", jobs)


def proofs(comparison: Comparison) -> None:
    """Prove all test rows, and attack a sample: the strong attack costs far more than a proof."""
    tasks = comparison.plan.proofs
    runner = comparison.runner
    plus = {"method": "robusta_plus", **comparison.first_seed}
    selections = {
        f"select/proof/{name}": Job("selection", task.settings | plus | {"k": str(task.k)})
        for name, task in tasks.items()
        if task.k
    }
    selected = runner.run("selecting for proofs", selections)
    jobs = {}
    for name, task in tasks.items():
        selection = selected.get(f"select/proof/{name}")
        if task.k and not selection:
            continue
        subset = selection["features"] if selection else ALL
        strong = task.settings | STRONG | comparison.sample(comparison.plan.strong_rows)
        jobs[f"proof/{name}"] = Job("evaluation", task.settings | CHEAPEST, subset)
        jobs[f"proof attacked/{name}"] = Job("evaluation", strong, subset)
        for size in {len(subset) // part for part in CURVE if task.curve} - {0}:
            jobs[f"proof curve/{name}/{size}"] = Job("evaluation", strong | ONCE, subset[:size])
    runner.run("proving", jobs)


HINGE_WEIGHTS = ("0.01", "0.1", "1")
ATTACK_ONLY = {"protocol.certify": "false"}  # on a linear model the worst case is exact


def deletion(comparison: Comparison) -> None:
    if plan := comparison.plan.deletion:
        for name, task in plan.tasks.items():
            _deletion_curves(comparison.runner, f"fdrop/{name}", task)
        _deletion_selections(comparison.runner, plan, comparison.first_seed)


def _deletion_curves(runner: Runner, prefix: str, task: DeletionTask) -> None:
    """The SVM and FDROP on all features, against the number deleted."""
    base = task.data | {"threat": "deletion", "eps": str(task.eps)}
    budgets = {"svm": [0], "fdrop": [(task.eps + 1) // 2, task.eps, task.eps * 3 // 2]}
    for model, counts in budgets.items():
        options = {
            f"{prefix}/{model}/K={k} C={c}": base
            | {"model": model, "model.eps": str(k), "model.C": c}
            for k in counts
            for c in HINGE_WEIGHTS
        }
        jobs = {name: Job("validation", values) for name, values in options.items()}
        if best := runner.choose(f"{prefix}/{model}", runner.run("choosing K and C", jobs)):
            jobs = {
                f"{prefix}/{model}/{attack}/{eps}": Job(
                    "evaluation", options[best] | ATTACK_ONLY | {"eps": str(eps), "attack": attack}
                )
                for attack in ("worst", "random")
                for eps in task.curve
            }
            jobs[f"{prefix}/{model}/weights"] = Job("weight_map", options[best])
            runner.run("deleting", jobs)


def _deletion_selections(runner: Runner, plan: DeletionPlan, seed: Overrides) -> None:
    """Subsets chosen for deletion against others of the same size, all judged with FDROP."""
    judging = plan.data | {"threat": "deletion", "eps": str(plan.eps), "model": "fdrop"}
    selections = {
        f"deletion/{method}/seed={seed['seed']}": judging
        | seed
        | {"method": method, "k": str(plan.k)}
        for method in plan.methods
    }
    subsets = runner.selected("for deletion", selections)
    # Robusta+ takes k as a ceiling, so `plus.exact` holds it to the size that it is compared at.
    rivals = {
        "lasso": {"method": "lasso"},
        "lasso_classes": {"method": "lasso_classes"},
        "linf": {"method": "robusta_plus", "plus.exact": "true"},
    }
    selections = {
        f"deletion/{name}/k={k}": plan.data | seed | values | {"k": str(k)}
        for name, values in rivals.items()
        for k in sorted(set(map(len, subsets.values())))
    }
    subsets |= runner.selected("rivals under deletion", selections)
    jobs = {name: Job("evaluation", judging | ATTACK_ONLY, s) for name, s in subsets.items()}
    runner.run("testing under deletion", jobs)


STUDIES: dict[str, Callable[[Comparison], None]] = {
    "seeds": seeds,
    "agents": agents,
    "readings": readings,
    "backbones": backbones,
    "pictures": pictures,
    "sizes": sizes,
    "training": training,
    "ablation": ablation,
    "defences": adversarial,
    "proofs": proofs,
    "deletion": deletion,
}
FOR_THE_TABLES = ("seeds", "training")  # the seeds' ranges, and Table 7


def fill(runner: Runner, tables: TablesPlan, plan: DatasetPlan) -> None:
    """Run one data set's comparison of the methods, and then the studies that build on it."""
    comparison = Comparison(runner, tables, plan)
    if comparison.run():
        for name in tables.studies:
            if name not in plan.without:
                before = set(runner.jobs)
                STUDIES[name](comparison)
                for job in runner.jobs.keys() - before:
                    runner.jobs[job] = runner.jobs[job] | {"study": name}
