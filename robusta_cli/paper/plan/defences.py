"""Classifiers that are trained for the attacker: adversarially, or for their proof."""

from robusta_cli.paper.jobs import Job
from robusta_cli.paper.plan.comparison import ALL, Comparison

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
    own = runner.selected("for adversarial training", {"adversarial/robusta_plus": plus})
    subsets = {f"standard/{m}": s for m, s in comparison.subsets.items() if m == "robusta_plus"}
    subsets |= own | {"standard/all": ALL, "adversarial/all": ALL}
    strong = STRONG | ONCE | comparison.sample(comparison.plan.strong_rows)
    jobs = {
        name: Job("evaluation", strong | {"model": name.partition("/")[0]}, subset)
        for name, subset in subsets.items()
    }
    runner.run("strong attacks", jobs)


def proofs(comparison: Comparison) -> None:
    """Prove all test rows, and attack a sample: the strong attack costs far more than a proof."""
    tasks, runner = comparison.plan.proofs, comparison.runner
    plus = {"method": "robusta_plus", **comparison.first_seed}
    selections = {
        f"select/proof/{name}": Job("selection", task.settings | plus | {"k": str(task.k)})
        for name, task in tasks.items()
        if task.k
    }
    found, jobs = runner.run("selecting for proofs", selections), {}
    for name, task in tasks.items():
        selection = found.get(f"select/proof/{name}")
        if task.k and not selection:
            continue
        subset = selection["features"] if selection else ALL
        strong = task.settings | STRONG | comparison.sample(comparison.plan.strong_rows)
        jobs[f"proof/{name}"] = Job("evaluation", task.settings | CHEAPEST, subset)
        jobs[f"proof attacked/{name}"] = Job("evaluation", strong, subset)
        for size in {len(subset) // part for part in CURVE if task.curve} - {0}:
            jobs[f"proof curve/{name}/{size}"] = Job("evaluation", strong | ONCE, subset[:size])
    runner.run("proving", jobs)
