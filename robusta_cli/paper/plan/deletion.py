"""The study of feature deletion."""

from robusta_cli.paper.jobs import Job
from robusta_cli.paper.plan.comparison import Comparison
from robusta_cli.paper.plan.settings import DeletionPlan, DeletionTask
from robusta_cli.paper.runner import Overrides, Runner

HINGE_WEIGHTS = ("0.01", "0.1", "1")
ATTACK_ONLY = {"protocol.certify": "false"}  # on a linear model the worst case is exact


def study(comparison: Comparison) -> None:
    if plan := comparison.plan.deletion:
        for name, task in plan.tasks.items():
            _curves(comparison.runner, f"fdrop/{name}", task)
        _selections(comparison.runner, plan, comparison.first_seed)


def _curves(runner: Runner, prefix: str, task: DeletionTask) -> None:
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


def _selections(runner: Runner, plan: DeletionPlan, seed: Overrides) -> None:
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
