"""The paper's agent, ours and a random policy, by their episodes."""

from dataclasses import dataclass
from statistics import fmean

import numpy as np

from robusta_cli.paper.report.results import Record, Results
from robusta_cli.presentation.table import Table
from robusta_cli.progress import State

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


def agents_table(results: Results) -> Table:
    def losses(values: list[float]) -> str:
        return f"{fmean(values):.3f} ({', '.join(f'{value:.3f}' for value in values)})"

    rows = [
        [
            record.title,
            name,
            losses([run.first("loss") for run in runs]),
            losses([run.last("loss") for run in runs]),
            losses([run.best for run in runs]),
            ", ".join(str(len(run.value["features"])) for run in runs),
        ]
        for record in results.records
        for agent, name in AGENTS.items()
        if (runs := list(searches(record, agent).values()))
    ]
    header = ["Data set", "Agent", "First fifth", "Last fifth", "Best subset", "Its features"]
    note = (
        "The robust loss on validation rows, which the agents minimise, by fifths of the episodes: "
        "the mean, then each seed's. All other tables use dqn=default, the paper's Appendix F."
    )
    return Table("policy", "Does the agent learn?", header, rows, note)
