"""The cells of the study of feature deletion."""

from collections.abc import Sequence

from robusta_cli.paper.cells import Cell
from robusta_cli.paper.runner import Runner
from robusta_cli.settings.base import Count, Natural, Settings

HINGE_WEIGHTS = ("0.01", "0.1", "1")


class DeletionTask(Settings):
    data: dict[str, str]
    eps: Count  # the budget at which K and C are chosen
    curve: tuple[Natural, ...]


class DeletionPlan(Settings):
    data: dict[str, str]
    eps: Count
    k: Count
    methods: tuple[str, ...]
    tasks: dict[str, DeletionTask]


def fill_deletion(runner: Runner, plan: DeletionPlan, seeds: Sequence[int]) -> None:
    for name, task in plan.tasks.items():
        _curves(runner, f"fdrop/{name}", task)
    _selections(runner, plan, seeds)


def _curves(runner: Runner, prefix: str, task: DeletionTask) -> None:
    """The SVM and FDROP on all features, against the number deleted."""
    features = runner.cells["select/all"]["value"]["features"]
    base = task.data | {"threat": "deletion", "eps": str(task.eps)}
    budgets = {"svm": [0], "fdrop": [(task.eps + 1) // 2, task.eps, task.eps * 3 // 2]}
    for model, counts in budgets.items():
        options = {
            f"{prefix}/{model}/K={k} C={c}": base
            | {"model": model, "model.eps": str(k), "model.C": c}
            for k in counts
            for c in HINGE_WEIGHTS
        }
        cells = {name: Cell("validation", values, features) for name, values in options.items()}
        if best := runner.choose(f"{prefix}/{model}", runner.run("choosing K and C", cells)):
            cells = {
                f"{prefix}/{model}/{attack}/{eps}": Cell(
                    "evaluation", options[best] | {"eps": str(eps), "attack": attack}, features
                )
                for attack in ("worst", "random")
                for eps in task.curve
            }
            cells[f"{prefix}/{model}/weights"] = Cell("weight_map", options[best], features)
            runner.run("deleting", cells)


def _selections(runner: Runner, plan: DeletionPlan, seeds: Sequence[int]) -> None:
    """Subsets chosen for deletion against others of the same size, all judged with FDROP."""
    judging = plan.data | {"threat": "deletion", "eps": str(plan.eps), "model": "fdrop"}
    selections = {
        f"{method}/seed={seed}": judging | {"method": method, "k": str(plan.k), "seed": str(seed)}
        for method in plan.methods
        for seed in seeds
    }
    sizes = sorted(
        {len(subset) for subset in runner.tested("deletion", selections, judging).values()}
    )
    # Robusta+ takes k as a ceiling, so `plus.exact` holds it to the size that it is compared at.
    rivals = {
        "lasso": {"method": "lasso"},
        "lasso_classes": {"method": "lasso_classes"},
        "linf": {"method": "robusta_plus", "plus.exact": "true"},
    }
    selections = {
        f"{name}/k={k}": plan.data | values | {"k": str(k)}
        for name, values in rivals.items()
        for k in sizes
    }
    runner.tested("deletion", selections, judging)
