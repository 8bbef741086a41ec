"""Reading figures out of the records."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from robusta_cli.paper.records import finished, unpacked
from robusta_cli.paper.scores import Judgement, Score
from robusta_cli.presentation.table import Figure
from robusta_cli.progress import State

DATASETS = {"spambase": "SpamBase", "isolet": "Isolet", "mnist": "MNIST", "cifar10": "CIFAR-10"}
METHODS = {
    "stability": "Stability",
    "mutual_info": "Mutual info",
    "lasso": "LASSO",
    "lasso_classes": "LASSO (classes)",
    "concrete": "Concrete",
    "random": "Random",
    "robusta": "Robusta",
    "robusta_plus": "Robusta+ (ours)",
    "all": "All features",
}
MEASURES = {
    "clean": "Clean",
    "precomputed": "Precomputed",
    "transfer": "Transfer",
    "white_box": "White-box",
    "certified": "Certified",
}
QUEUES = {
    "mi": "MI",
    "tree": "Tree",
    "f": "F",
    "mi_ig": "MI+IG",
    "tree_ig": "Tree+IG",
    "f_ig": "F+IG",
}


def title(method: str) -> str:
    return METHODS.get(method, method)


def figure(judged: Judgement | None, kind: str, published: float | None = None) -> Figure:
    """One accuracy with its interval."""
    if not (score := judged and judged.scores.get(kind)):
        return Figure("-", published=published)
    return Figure(f"{score.mean:.1f}", False, published, round(score.mean, 1), score.interval)


def figures(judged: Judgement | None, *kinds: str) -> list[Figure]:
    return [Figure(str(judged.size) if judged else "-"), *(figure(judged, kind) for kind in kinds)]


class Pair(NamedTuple):
    """The two accuracies that the paper reports."""

    clean: Score
    attacked: Score


@dataclass(frozen=True)
class Record:
    """One data set's jobs, by the names that `paper.plan` gave them."""

    data: State

    @property
    def dataset(self) -> str:
        return self.data["dataset"]

    @property
    def title(self) -> str:
        name = DATASETS.get(self.dataset, self.dataset)
        reason = self.data.get("not_renewed")
        return f"{name} [from an earlier run; the last {reason}]" if reason else name

    @property
    def eps(self) -> str:
        return self.data["eps"][0]

    def job(self, name: str) -> State:
        return self.data["cells"].get(name, {})

    def value(self, name: str) -> State:
        return self.job(name).get("value", {})

    def under(self, prefix: str) -> dict[str, State]:
        """Return the finished jobs whose names start so, by the rest of their names."""
        jobs = sorted(finished(self.data).items())
        return {name.removeprefix(prefix): job for name, job in jobs if name.startswith(prefix)}

    def selection(self, method: str) -> State:
        """Return the run of `method` that did best on the validation rows."""
        return self.value(f"select/{self.job(f'best/{method}').get('chosen', method)}")

    def judgement(self, name: str) -> Judgement | None:
        if not (value := self.value(name)):
            return None
        counts = {kind: unpacked(text) for kind, text in value.get("counts", {}).items()}
        return Judgement.read(value | {"counts": counts}, len(self.job(name).get("features", ())))

    def both(self, pattern: str) -> Judgement | None:
        """Join the two jobs whose names have `test` and `precomputed` in the place of {}."""
        names = (pattern.replace("{}", part, 1) for part in ("test", "precomputed"))
        judged = list(filter(None, map(self.judgement, names)))
        return replace(judged[0], scores=judged[0].scores | judged[-1].scores) if judged else None

    def test(self, method: str, attack: str = "pgd", eps: str | None = None) -> Judgement | None:
        return self.both(f"{{}}/{method}/{attack}/{eps or self.eps}")

    def by_seed(self, method: str, eps: str) -> list[Judgement]:
        """Return how the subset of each seed does under PGD."""
        study = "seeds" if eps == self.eps else f"seeds at {eps}"
        seeds = self.data.get("seeds", ())
        return list(filter(None, (self.both(f"{study}/{{}}/{method}/seed={s}") for s in seeds)))

    @cached_property
    def measure(self) -> str:
        """What stands for the paper's attacked accuracy. Release 0.1 had only `transfer`."""
        kinds = {name.partition("/")[0] for name in self.data["cells"]}
        return "transfer" if "test" in kinds and "precomputed" not in kinds else "precomputed"

    def scores(self, method: str, attack: str, eps: str) -> Pair | None:
        judged = self.test(method, attack, eps)
        if not (judged and self.measure in judged.scores):
            return None
        return Pair(judged.scores["clean"], judged.scores[self.measure])

    def row(self, eps: str) -> str:
        return self.title if eps == "null" else f"{self.title} ({eps})"

    @property
    def failures(self) -> dict[str, str]:
        return {name: job["failed"] for name, job in self.data["cells"].items() if "failed" in job}

    def why_not(self, method: str) -> str:
        """Say why a method's cell is empty."""
        reasons = (why for name, why in self.failures.items() if method in name.split("/"))
        reason = next(reasons, None) or self.failures.get("select/all") or self.failures.get("data")
        return f"failed: {reason.splitlines()[0][:80]}" if reason else "not run"


@dataclass(frozen=True)
class Results:
    records: list[Record]
    baselines: list[str]

    @staticmethod
    def of(records: dict[str, State], baselines: list[str] | None = None) -> "Results":
        names = sorted(records, key=lambda name: [*DATASETS, name].index(name))
        recorded = (baseline for name in names for baseline in records[name]["baselines"])
        columns = list(dict.fromkeys(recorded)) if baselines is None else baselines
        return Results([Record(records[name]) for name in names], columns)

    @property
    def methods(self) -> list[str]:
        return [*self.baselines, "robusta", "robusta_plus"]

    def rows(self) -> Iterator[tuple[Record, str]]:
        """Yield the rows of the paper's accuracy tables: each data set at each budget."""
        for record in self.records:
            for eps in record.data["eps"]:
                yield record, eps

    def get(self, dataset: str) -> Record | None:
        return next((record for record in self.records if record.dataset == dataset), None)

    def sampling_note(self, *prefixes: str) -> str:
        """Say where the jobs under `precomputed` or `test` attack fewer than all test rows."""
        note = ""
        for prefix in prefixes:
            samples = [
                f"{judged.attacked_rows:,} test rows of {record.title}"
                for record in self.records
                if (judged := record.judgement(f"{prefix}/robusta/pgd/{record.eps}"))
                and judged.attacked_rows < judged.rows
            ]
            attack = "precomputed" if prefix == "precomputed" else "white-box"
            if samples:
                note += f" The {attack} attack is on {' and '.join(samples)}."
        for record in self.records if "test" in prefixes else ():
            overrides = record.job(f"test/robusta/pgd/{record.eps}").get("overrides", {})
            if trainings := overrides.get("protocol.trainings"):
                note += f" On {record.title} it meets {trainings} of the trainings."
        return note

    @property
    def caveats(self) -> str:
        """What a reader of any attacked figure must know about how it was made."""
        note = ""
        for record in self.records:
            if record.measure == "transfer":
                note += (
                    f" {record.title} is from release 0.1, which had no precomputed attack: its "
                    "figures are under transfer from a twin on the same subset."
                )
            if backbone := record.data.get("overrides", {}).get("backbone"):
                note += f" {record.title} was run with backbone={backbone}, not the default."
        return note


AGENTS = {"robusta": "dqn=default", "steady": "dqn=steady", "control": "random policy"}


@dataclass(frozen=True)
class Search:
    value: State

    @property
    def best(self) -> float:
        return self.value["best"]["loss"]

    def means(self, kind: str, parts: int) -> list[float]:
        """Average over equal parts of the episodes."""
        values = np.array(self.value["episodes"][kind], float)
        return np.repeat(values, parts).reshape(parts, -1).mean(1).tolist()

    def first(self, kind: str) -> float:
        return self.means(kind, 5)[0]

    def last(self, kind: str) -> float:
        return self.means(kind, 5)[-1]


def searches(record: Record, agent: str) -> dict[str, Search]:
    """By seed."""
    cells = record.under(f"select/{agent}/seed=")
    return {seed: Search(cell["value"]) for seed, cell in cells.items()}
