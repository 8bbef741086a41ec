"""What an audit found, as plain values: all that its page, its JSON and the terminal show."""

from dataclasses import asdict, dataclass, field

from robusta_cli.auditing.advice import Fix, Weakness
from robusta_cli.auditing.costs import CostCurve
from robusta_cli.auditing.detection import Detection
from robusta_cli.auditing.examples import Example
from robusta_cli.progress import State
from robusta_cli.report.scores import Scores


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
    method: str = ""
    decision: str = ""  # how the model decides, in words
    threshold: float | None = None
    scored: str = "score"  # what an example's scores are
    subject: str | None = None  # the class that `costs` and the fix are of; None: all that attack
    costs: CostCurve | None = None
    timed_out: bool = False
    unproved: list[str] = field(default_factory=list)  # why a proof is missing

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
        points = {at: each.overall.values() for at, each in self.evidence.curve.items()}
        return self.summary() | {
            "curve": [{"factor": factor} | point for factor, point in points.items()],
            "columns": [asdict(each) for each in self.evidence.weaknesses],
            "fix": self.evidence.fix and asdict(self.evidence.fix),
        }
