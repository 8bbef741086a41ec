"""What evading costs the attacker: row by row, and as a curve."""

from dataclasses import dataclass

import numpy as np
import torch

from robusta_cli.auditing.auditor import Auditor
from robusta_cli.evaluation.measure import Measurement

POINTS = 200


@dataclass(frozen=True)
class CostCurve:
    """Of the rows that the model gets right, the percentage that is evaded at each cost."""

    budget: float  # the ball's radius, or else 1 for the whole of the budgets
    priced: bool  # whether there is a ball
    costs: list[float]
    evaded: list[float]  # by an evasion that was found
    at_most: list[float] | None  # what the proofs leave possible
    median: float | None  # of the evasions' costs

    @property
    def tight(self) -> bool:
        """Whether the proofs leave at most a point more than was found, at any cost."""
        return self.at_most is not None and max(np.subtract(self.at_most, self.evaded)) <= 1


def budget_of(auditor: Auditor) -> float:
    return auditor.asked.ball.radius if auditor.asked.ball else 1.0


def cost_limits(
    auditor: Auditor, found: Measurement, rows: np.ndarray, evasions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return for each row the least that evading can cost, and what the evasion found does.

    Both are infinite for a row that is proved safe.
    """
    known = np.full(len(found.labels), np.inf)
    known[rows] = auditor.region[torch.from_numpy(rows)].cost(torch.from_numpy(evasions))
    least = np.zeros(len(known))
    if found.certified is not None:
        least = least if found.floors is None else found.floors.numpy()
        least = np.where(found.certified, np.inf, np.minimum(least, known))
    return least, known


def cost_curve(auditor: Auditor, least: np.ndarray | None, known: np.ndarray) -> CostCurve:
    budget, paid = budget_of(auditor), np.sort(known[known < np.inf])
    costs = np.linspace(0, budget, POINTS + 1)

    def within(limits: np.ndarray) -> list[float]:
        counts = np.searchsorted(np.sort(limits), costs * (1 + 1e-8), "right")
        return (100 * counts / max(1, len(known))).round(4).tolist()

    return CostCurve(
        budget,
        auditor.asked.ball is not None,
        costs.tolist(),
        within(known),
        None if least is None else within(least),
        float(paid[(len(paid) - 1) // 2]) if len(paid) else None,
    )
