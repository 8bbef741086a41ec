"""What an audit found, as plain values: all that its page, its JSON and the terminal show."""

from dataclasses import asdict, dataclass

from robusta_cli.defence.audit.detection import Detection
from robusta_cli.defence.audit.evidence import Evidence
from robusta_cli.defence.audit.scores import Scores
from robusta_cli.progress import State


@dataclass(frozen=True)
class AuditFindings:
    model: str
    method: str
    labels: list[str]
    threat: str
    moves: dict[str, str]  # what may happen to each column
    scores: Scores
    detection: Detection | None
    attacked: int  # the rows of attacking classes that the model has right
    evaded: int
    undecided: list  # the rows that are neither proved safe nor broken, as the user calls them
    evidence: Evidence
    notes: list[str]

    def summary(self) -> State:
        return self.scores.summary() | {
            "model": self.model,
            "method": self.method,
            "rows": self.scores.overall.rows,
            "evasions": self.evaded,
            "undecided": len(self.undecided),
            "notes": self.notes,
        }

    def to_json(self) -> State:
        points = {at: each.overall.values() for at, each in self.evidence.curve.items()}
        return self.summary() | {
            "curve": [{"factor": factor} | point for factor, point in points.items()],
            "columns": [asdict(each) for each in self.evidence.weaknesses],
        }
