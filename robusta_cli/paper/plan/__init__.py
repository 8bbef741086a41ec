"""The jobs behind the tables and figures. Every choice among them is made on validation rows."""

from collections.abc import Callable

from robusta_cli.paper.plan import defences, deletion, further
from robusta_cli.paper.plan.comparison import Comparison
from robusta_cli.paper.plan.settings import DatasetPlan, TablesPlan
from robusta_cli.paper.runner import Runner

STUDIES: dict[str, Callable[[Comparison], None]] = {
    "seeds": further.seeds,
    "agents": further.agents,
    "readings": further.readings,
    "backbones": further.backbones,
    "pictures": further.pictures,
    "sizes": further.sizes,
    "training": further.training,
    "ablation": further.ablation,
    "defences": defences.adversarial,
    "proofs": defences.proofs,
    "deletion": deletion.study,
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
