"""What a run of `select` found: all that its report shows, and its JSON."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from robusta_cli.progress import State
from robusta_cli.report.findings import AuditFindings
from robusta_cli.report.scores import KINDS, Estimate, Scores

FORMAT = 1
# Where a candidate's columns come from.
EVERYTHING = "All columns"
FROZEN = "Columns that cannot change"
RANKED = "The model's own ranking"
SEARCHED = "The search"


@dataclass(frozen=True)
class Result:
    """One model on test rows."""

    size: int
    model: str
    scores: Scores
    majority: float  # the score of a constant answer
    transfer: float | None = None  # under an attack that was made on a twin
    lead: Estimate | None = None  # over the exported model; None if it is that model
    warnings: tuple[str, ...] = ()
    undefended: bool = False  # though its kind of model could have been

    @property
    def kind(self) -> str:
        return f"{self.model}, undefended" if self.undefended else self.model

    def summary(self) -> State:
        transfer = None if self.transfer is None else {"mean": round(self.transfer, 4), "std": 0.0}
        summary = self.scores.summary() | {
            "transfer": transfer,
            "model": self.model,
            "size": self.size,
        }
        if self.lead:
            summary["lead"] = asdict(self.lead)
        return summary

    def to_json(self) -> State:
        """Return each figure as a list over trainings, of which there is one."""
        overall = self.scores.overall
        recalls = [recall.values() for recall in self.scores.recall.values()]
        figures = overall.values() | {"transfer": self.transfer}
        return {
            **{kind: [] if value is None else [value] for kind, value in figures.items()},
            "recall": {kind: [recall[kind] for recall in recalls] for kind in KINDS},
            "intervals": {kind: asdict(overall)[kind] for kind in KINDS},
            "rows": overall.rows,
            "attacked_rows": overall.rows,
            "exact": figures["certified"] == figures["white_box"],
            "lead": self.lead and asdict(self.lead),
            "size": self.size,
            "model": self.model,
            "majority": self.majority,
            "warnings": self.warnings,
        }


@dataclass(frozen=True)
class Tried:
    """A candidate, on validation rows."""

    source: str
    size: int
    model: str
    clean: float
    white_box: float
    certified: float | None
    chosen: bool
    clean_weight: float | None  # 1 is undefended
    evasions: bool  # whether it was trained on its own worst flips and deletions


@dataclass(frozen=True)
class Findings:
    audit: AuditFindings  # of the export, on test rows
    file: str
    target: str
    classes: dict[str, int]
    ignored: dict[str, str]
    feature_count: int
    method: str
    attack: str
    seed: int
    seeds: int  # that selected, for each column's `times_chosen`
    clean_weight: float
    source: str  # of the columns
    chosen: Result
    rivals: dict[str, Result]
    tried: list[Tried]
    columns: list[State]  # each one's name, budget, effect, times_chosen and substitutes
    trade_off: list[State]  # as the method recorded it
    scorecard: State | None  # of an additive model: its labels, start and columns
    cautions: list[str]  # the notes that bear on whether to ship
    dial: Sequence[Tried]  # from undefended to fully defended
    least_clean: float | None  # the validation score that `max_clean_loss` allows
    thresholds: Sequence[float]  # as the export's

    @property
    def names(self) -> list[str]:
        return [column["name"] for column in self.columns]

    def to_json(self) -> State:
        fields = asdict(self)
        audit = fields.pop("audit")
        summary = self.chosen.summary()
        budgets = [
            {"factor": factor} | replace(self.chosen, scores=scores, transfer=None).to_json()
            for factor, scores in self.audit.evidence.curve.items()
        ]
        of_audit = ("labels", "threat", "threshold", "undecided", "notes", "detection")
        return {
            "format": FORMAT,
            **fields,
            **{key: summary[key] for key in ("model", "metric", "recall")},
            **{key: audit[key] for key in of_audit},
            "evasions": audit["examples"],
            "evasion_count": audit["evaded"],
            "chosen": self.chosen.to_json(),
            "rivals": {name: rival.to_json() for name, rival in self.rivals.items()},
            "budgets": budgets,
        }
