"""What evading costs the attacker, and the verdicts under smaller and larger budgets."""

from dataclasses import replace

import numpy as np

from robusta_cli.auditing.decide import QUICK, decide
from robusta_cli.progress import Deadline
from robusta_cli.readers.model import Model
from robusta_cli.report.findings import CostCurve
from robusta_cli.threats.region import Region
from robusta_cli.threats.verdicts import Verdicts

FACTORS = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0)
SECONDS = 1.0  # of costly proofs, for each
POINTS = 200
ROUNDING = 1 + 1e-8


def cost_limits(region: Region, verdicts: Verdicts) -> tuple[np.ndarray, np.ndarray]:
    """Return for each row the least that evading it can cost, and what its evasion does cost."""
    paid = np.where(verdicts.broken, region.cost(verdicts.evasions), np.inf)
    least = np.minimum(verdicts.floors, paid) if verdicts.provable else np.zeros(len(paid))
    return least, paid


def cost_curve(region: Region, verdicts: Verdicts) -> CostCurve:
    least, paid = cost_limits(region, verdicts)
    budget = region.threat.whole_budget
    costs = np.linspace(0, budget, POINTS + 1)

    def share_within(limits: np.ndarray) -> list[float]:
        counts = np.searchsorted(np.sort(limits), costs * ROUNDING, "right")
        return (100 * counts / max(1, len(limits))).round(4).tolist()

    evaded = paid[verdicts.broken]
    return CostCurve(
        budget,
        region.threat.ball is not None,
        costs.tolist(),
        share_within(paid),
        share_within(least) if verdicts.provable else None,
        float(np.quantile(evaded, 0.5, method="lower")) if len(evaded) else None,
    )


def budget_curve(
    model: Model, region: Region, verdicts: Verdicts, deadline: Deadline
) -> dict[float, Verdicts]:
    """Return the verdicts at each multiple of the threat's budgets.

    A row is attacked again only where its costs leave the answer open.
    """
    least, paid = cost_limits(region, verdicts)
    broken = np.zeros(len(region), bool)
    curve = {0.0: replace(verdicts, broken=broken, floors=np.full(len(region), np.inf))}
    for factor in deadline.each("Trying other budgets", FACTORS):
        budget = factor * region.threat.whole_budget * ROUNDING
        broken = broken | (paid <= budget)
        floors = np.where((least > budget) & (factor <= 1), np.inf, 0)
        rows = np.flatnonzero(verdicts.clean & ~broken & (floors == 0))
        if factor != 1 and len(rows):
            scaled = region[rows].under(region.threat.scaled(factor))
            again = decide(model, scaled, QUICK, deadline=deadline.at, proof_seconds=SECONDS)
            broken[rows] = again.broken
            # Past the budget, a proof counts only for the rows whose first proof was checked.
            floors[rows[again.certified & (verdicts.certified[rows] | (factor < 1))]] = np.inf
        curve[factor] = verdicts if factor == 1 else replace(verdicts, broken=broken, floors=floors)
    return curve
