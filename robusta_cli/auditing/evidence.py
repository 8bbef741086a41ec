"""Further evidence: what evading costs, other budgets, and the columns to freeze."""

from dataclasses import dataclass, replace

import numpy as np

from robusta_cli.auditing.decide import QUICK, decide, is_exact
from robusta_cli.progress import Deadline
from robusta_cli.readers.model import Model
from robusta_cli.report.findings import CostCurve, Fix, Weakness
from robusta_cli.threats.region import Region
from robusta_cli.threats.verdicts import Verdicts

FACTORS = (0.125, 0.25, 0.5, 1.0, 1.1, 1.25, 1.5, 2.0, 4.0)
SECONDS = 1.0  # of costly proofs, for each
POINTS = 200
ROUNDING = 1 + 1e-8
MOST_LISTED = 8
MOST_FROZEN = 25
MOST_TRIED = 3  # of the most used columns, at each step of the greedy search
FIXING = "Seeking the columns to freeze"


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


@dataclass(frozen=True)
class Trial:
    """Some rows under attack, with some features frozen."""

    model: Model
    region: Region  # with nothing frozen
    verdicts: Verdicts
    deadline: Deadline
    frozen: tuple[int, ...] = ()

    @property
    def score(self) -> float:
        return self.verdicts.score("white_box")

    @property
    def uses(self) -> np.ndarray:
        """What each row's evasion changes."""
        return self.region.changed(self.verdicts.evasions)

    def most_used(self, count: int) -> list[int]:
        counts = self.uses.sum(0)
        return np.argsort(-counts, kind="stable")[: min(count, np.count_nonzero(counts))].tolist()

    def freezing(self, *features: int) -> "Trial":
        """Only the evasions that need one of them are sought again, by a short attack."""
        frozen = (*self.frozen, *features)
        rows = np.flatnonzero(self.uses[:, features].any(1))
        hardened = self.region[rows].under(self.region.threat.freezing(frozen))
        again = decide(self.model, hardened, QUICK, "none", deadline=self.deadline.at)
        verdicts = self.verdicts[np.arange(len(self.region))]
        verdicts.broken[rows] = again.broken
        verdicts.evasions[rows] = again.evasions
        return replace(self, verdicts=verdicts, frozen=frozen)


def weaknesses(trial: Trial) -> list[Weakness]:
    """Return the columns that evasions use most, by what freezing each alone would win back."""
    threat = trial.region.threat
    moves = threat.describe()
    used = 100 * trial.uses.sum(0) / max(1, trial.verdicts.broken.sum())
    listed = []
    for feature in trial.deadline.each("Freezing columns", trial.most_used(MOST_LISTED)):
        gain = trial.freezing(feature).score - trial.score
        listed.append(
            Weakness(threat.schema.names[feature], moves[feature], float(used[feature]), gain)
        )
    return sorted(listed, key=lambda weakness: -weakness.gain)


def fix(sample: Trial, region: Region, wanted: float) -> Fix | None:
    """Freeze columns greedily until `sample` scores what is `wanted`, and thaw those that turn out
    not to be needed. Then audit all the rows of `region`, and go on if they fall short.

    Return None if time runs out.
    """
    deadline = sample.deadline
    frozen = _frozen_to_reach(sample, wanted)
    for feature in deadline.each(FIXING, frozen[:-1]):
        fewer = tuple(other for other in frozen if other != feature)
        if sample.freezing(*fewer).score >= wanted:
            frozen = fewer
    while not deadline.cuts(FIXING):
        hardened = region.under(region.threat.freezing(frozen))
        verdicts = decide(sample.model, hardened, deadline=deadline.at)
        more = _frozen_to_reach(Trial(sample.model, region, verdicts, deadline, frozen), wanted)
        if more == frozen and not deadline.cuts(FIXING):
            names = [region.threat.schema.names[feature] for feature in frozen]
            proved = verdicts.score("certified") if verdicts.provable else None
            return Fix(wanted, names, verdicts.score("white_box"), proved)
        frozen = more
    return None


def _frozen_to_reach(trial: Trial, wanted: float) -> tuple[int, ...]:
    tried = MOST_TRIED if is_exact(trial.model) else 1  # other models take long to attack
    while trial.score < wanted and len(trial.frozen) < MOST_FROZEN and trial.uses.any():
        if trial.deadline.cuts(FIXING):
            break
        trial = max(map(trial.freezing, trial.most_used(tried)), key=lambda other: other.score)
    return trial.frozen
