"""The paper's comparison: each method's best subset, under each attack and budget.

The plans are the types of `configs/tables.yaml`, which explains each entry.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import Field

from robusta_cli.paper.jobs import Job, Overrides, Runner
from robusta_cli.paper.stages import BACKBONES
from robusta_cli.progress import State
from robusta_cli.settings.base import Count, Listed, Natural, Settings


class DeletionTask(Settings):
    data: Overrides
    eps: Count
    curve: tuple[Natural, ...]


class DeletionPlan(Settings):
    data: Overrides
    eps: Count
    k: Count
    methods: tuple[str, ...]
    tasks: dict[str, DeletionTask]


class ProofTask(Settings):
    settings: Overrides
    k: Count | None
    curve: bool = False


class Minutes(Settings):
    tables: Count
    studies: Count


class DatasetPlan(Settings):
    eps: Annotated[tuple[str, ...], Listed]
    k: Count
    minutes: Minutes
    sizes: dict[str, Count] = Field(default_factory=dict)
    precomputed_rows: Count | None = None
    white_box_rows: Count | None = None
    white_box_trainings: Count | None = None
    strong_rows: Count = 1000
    without: tuple[str, ...] = ()
    defended_k: Count | None = None
    proofs: dict[str, ProofTask] = Field(default_factory=dict)
    deletion: DeletionPlan | None = None


class TablesPlan(Settings):
    datasets: Annotated[tuple[str, ...], Listed]
    baselines: Annotated[tuple[str, ...], Listed]
    seeds: Annotated[tuple[Natural, ...], Listed]
    studies: Annotated[tuple[str, ...], Listed]
    readings: dict[str, Overrides]
    plans: dict[str, DatasetPlan]
    own: DatasetPlan


ATTACKS = ("pgd", "fgsm")
ALL: Sequence[int] = ()


@dataclass
class Comparison:
    runner: Runner
    tables: TablesPlan
    plan: DatasetPlan
    width: int = 0
    runs: dict[str, State] = field(default_factory=dict)  # validated, by "method/seed=0"
    subsets: dict[str, Sequence[int]] = field(default_factory=dict)  # each method's best

    def run(self) -> bool:
        """Return whether there is data to go on with."""
        runner = self.runner
        if self.on_images:
            runner.run("backbones", {f"prepared/{r}": Job(f"{r}_prepared") for r in BACKBONES})
        if not (everything := runner.selected("data", {"all": {"method": "all"}})):
            return False
        self.width = len(everything["all"])
        plus = self.at_size("robusta_plus")
        methods = {"robusta": {}, "robusta_plus": plus}
        methods |= {method: self.at_size(method) for method in self.tables.baselines}
        again = {self.run_of("robusta_plus", eps): plus | {"eps": eps} for eps in self.plan.eps[1:]}
        self.runs = runner.validated("each method", self.each_seed(methods | again))
        best: dict[str, Sequence[int]] = {}
        for name in methods | again:
            if chosen := runner.choose(f"best/{name}", under(name, self.runs)):
                best[name] = self.runs[chosen]["features"]
        self.subsets = {method: best[method] for method in methods if method in best}
        best["all"] = ALL
        jobs: dict[str, Job] = {}
        for prefix, job in (("precomputed", self.precomputed), ("test", self.white_box)):
            jobs |= {
                f"{prefix}/{method}/{attack}/{eps}": paired(job(subset, attack=attack, eps=eps))
                for attack in ATTACKS
                for eps in self.plan.eps
                for method in (*methods, "all")
                if (subset := best.get(self.run_of(method, eps))) is not None
            }
        runner.run("testing", jobs)
        return True

    @property
    def on_images(self) -> bool:
        return self.runner.compose(self.runner.overrides).backbone is not None

    @property
    def first_seed(self) -> Overrides:
        return {"seed": str(self.tables.seeds[0])}

    def run_of(self, method: str, eps: str) -> str:
        """Robusta+ selects anew for each budget. The others, as in the paper, select once."""
        anew = method == "robusta_plus" and eps != self.plan.eps[0]
        return f"{method} at {eps}" if anew else method

    def size_of(self, method: str) -> int:
        return min(self.width, self.plan.sizes.get(method, self.plan.k))

    def at_size(self, method: str, k: int | None = None) -> Overrides:
        return {"method": method, "k": str(k or self.size_of(method))}

    def each_seed(self, selections: Mapping[str, Overrides]) -> dict[str, Overrides]:
        return {
            f"{name}/seed={seed}": values | {"seed": str(seed)}
            for name, values in selections.items()
            for seed in self.tables.seeds
        }

    def sample(self, rows: int | None) -> Overrides:
        """Attack this many rows, unless the user has said how many."""
        key = "protocol.attacked_rows"
        return {key: str(rows)} if rows and key not in self.runner.overrides else {}

    def precomputed(self, subset: Sequence[int], **values: str) -> Job:
        return Job("precomputed", self.sample(self.plan.precomputed_rows) | values, subset)

    def white_box(self, subset: Sequence[int], **values: str) -> Job:
        usual = self.sample(self.plan.white_box_rows) | {"protocol.certify": "false"}
        if self.plan.white_box_trainings:
            usual["protocol.trainings"] = str(self.plan.white_box_trainings)
        return Job("evaluation", usual | values, subset)

    def test_further(self, name: str, subsets: Mapping[str, Sequence[int]], **values: str) -> None:
        """Judge under PGD, by default at the first budget. White-box on images costs too much."""
        jobs = {
            f"{name}/precomputed/{n}": self.precomputed(s, **values) for n, s in subsets.items()
        }
        if not self.on_images:
            jobs |= {f"{name}/test/{n}": self.white_box(s, **values) for n, s in subsets.items()}
        self.runner.run(f"testing, {name}", jobs)


def under(prefix: str, jobs: Mapping[str, State]) -> dict[str, State]:
    return {name: value for name, value in jobs.items() if name.startswith(f"{prefix}/")}


def paired(job: Job) -> Job:
    return replace(job, paired=True)
