"""Reading figures out of the records."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from statistics import fmean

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
QUEUES = {
    "mi": "MI",
    "tree": "Tree",
    "f": "F",
    "mi_ig": "MI+IG",
    "tree_ig": "Tree+IG",
    "f_ig": "F+IG",
}


@cache
def _published() -> State:
    return json.loads(Path(__file__).with_name("published.json").read_text())


def published(table: str, row: str, column: str) -> float | None:
    return _published().get(table, {}).get(row, {}).get(column)


def title(method: str) -> str:
    return METHODS.get(method, method)


@dataclass(frozen=True)
class Record:
    """One data set's cells, by the names that `pipeline.plan` gave them."""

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

    def cell(self, name: str) -> State:
        return self.data["cells"].get(name, {})

    def value(self, name: str) -> State:
        return self.cell(name).get("value", {})

    def under(self, prefix: str) -> dict[str, State]:
        """Return the finished cells whose names start so, by the rest of their names."""
        cells = sorted(self.data["cells"].items())
        return {
            n.removeprefix(prefix): c for n, c in cells if n.startswith(prefix) and "value" in c
        }

    def selection(self, method: str) -> State:
        """Return the run of `method` that did best on the validation rows."""
        return self.value(f"select/{self.cell(f'best/{method}').get('chosen', method)}")

    def test(self, method: str, attack: str = "pgd", eps: str | None = None) -> State:
        return self.value(f"test/{method}/{attack}/{eps or self.eps}")

    def mean(
        self, method: str, kind: str, attack: str = "pgd", eps: str | None = None
    ) -> float | None:
        values = self.test(method, attack, eps).get(kind)
        return fmean(values) if values else None

    @property
    def failures(self) -> dict[str, str]:
        return {
            name: cell["failed"] for name, cell in self.data["cells"].items() if "failed" in cell
        }

    def why_not(self, method: str) -> str:
        """Say why a method's cell is empty."""
        own = (why for name, why in self.failures.items() if method in name.split("/"))
        reason = next(own, None) or self.failures.get("select/all") or self.failures.get("data")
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

    @property
    def sampling_note(self) -> str:
        tests = ((record, record.test("robusta")) for record in self.records)
        return "".join(
            f" {record.title} is attacked on a sample of {test['attacked_rows']:,} test rows."
            for record, test in tests
            if test and test["attacked_rows"] < test["rows"]
        )
