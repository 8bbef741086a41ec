"""What an audit found, as plain values: all that its page, its JSON and the terminal show."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from robusta_cli.progress import State
from robusta_cli.report.scores import Detection, Scores


@dataclass(frozen=True)
class Change:
    name: str
    before: str
    after: str


@dataclass(frozen=True)
class Example:
    """One evasion."""

    label: int
    becomes: int
    changes: list[Change]
    row: Any  # as the user calls it
    cost: float
    score_before: float
    score_after: float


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


@dataclass(frozen=True)
class Weakness:
    name: str
    moves: str
    used: float  # the percentage of evasions that need the column
    gain: float  # in points of attacked score, were it frozen


@dataclass(frozen=True)
class Fix:
    """An audit of all the rows with `columns` frozen. Figures are percentages of them."""

    wanted: float
    columns: list[str]
    attacked: float
    certified: float | None


@dataclass(frozen=True)
class Evidence:
    """It takes further attacks, on a sample of `rows` of the attacking rows."""

    rows: int = 0
    curve: dict[float, Scores] = field(default_factory=dict)  # by the multiple of the budgets
    weaknesses: list[Weakness] = field(default_factory=list)
    fix: Fix | None = None


@dataclass(frozen=True)
class AuditFindings:
    model: str
    labels: list[str]
    threat: str
    moves: dict[str, str]  # what may happen to each column
    scores: Scores
    detection: Detection | None
    evaded: int
    examples: list[Example]
    undecided: list  # the rows that are neither proved safe nor broken, as the user calls them
    evidence: Evidence
    notes: list[str]
    method: str
    decision: str  # how the model decides, in words
    threshold: float | None
    scored: str  # what an example's scores are
    subject: str | None  # the class that `costs` and the fix are of; None: all that attack
    costs: CostCurve | None
    timed_out: bool
    unproved: list[str]  # why a proof is missing

    def summary(self) -> State:
        return self.scores.summary() | {
            "model": self.model,
            "method": self.method,
            "threshold": self.threshold,
            "decision": self.decision,
            "false_alarms": self.detection and self.detection.false_alarms.value,
            "rows": self.scores.overall.rows,
            "evasions": self.evaded,
            "median_cost": self.costs and self.costs.median,
            "undecided": len(self.undecided),
            "notes": self.notes,
        }

    def to_json(self) -> State:
        curve = self.evidence.curve
        return self.summary() | {
            "curve": [{"factor": factor} | curve[factor].overall.values() for factor in curve],
            "columns": list(map(asdict, self.evidence.weaknesses)),
            "fix": self.evidence.fix and asdict(self.evidence.fix),
        }
