"""What a run of `select` found: all that its report shows, and its JSON."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from robusta_cli.progress import State
from robusta_cli.report.findings import AuditFindings
from robusta_cli.report.scores import KINDS, Estimate, Scores
from robusta_cli.select.explain import Effect, Substitute
from robusta_cli.select.scorecard import Scorecard

FORMAT = 1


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
        return self.model + ", undefended" * self.undefended

    def summary(self) -> State:
        transfer = None if self.transfer is None else {"mean": round(self.transfer, 4), "std": 0.0}
        own = {"transfer": transfer, "model": self.model, "size": self.size}
        return self.scores.summary() | own | ({"lead": asdict(self.lead)} if self.lead else {})

    def to_json(self) -> State:
        """A figure is a list over trainings, of which there is one."""
        overall, recalls = self.scores.overall, self.scores.recall.values()
        figures = overall.values() | {"transfer": self.transfer}
        return {
            **{kind: [] if value is None else [value] for kind, value in figures.items()},
            "recall": {kind: [each.values()[kind] for each in recalls] for kind in KINDS},
            "intervals": {kind: each for kind, each in asdict(overall).items() if kind in KINDS},
            "rows": overall.rows,
            "attacked_rows": overall.rows,
            "exact": figures["certified"] == figures["white_box"],
            "lead": self.lead and asdict(self.lead),
            **{key: getattr(self, key) for key in ("size", "model", "majority", "warnings")},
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
    clean_weight: float | None = None  # 1 is undefended
    evasions: bool = False  # whether it was trained on them


@dataclass(frozen=True)
class Column:
    name: str
    budget: str
    effect: Effect | None
    times_chosen: int
    substitutes: list[Substitute]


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
    seeds: int  # that selected, for `Column.times_chosen`
    clean_weight: float
    source: str  # of the columns: one of the phrases in `choice`
    chosen: Result
    rivals: dict[str, Result]
    tried: list[Tried]
    columns: list[Column]
    trade_off: list[State]  # as the method recorded it
    scorecard: Scorecard | None
    cautions: list[str]  # the notes that bear on whether to ship
    dial: Sequence[Tried] = ()  # from undefended to fully defended
    least_clean: float | None = None  # the validation score that `max_clean_loss` allows
    thresholds: Sequence[float] = ()  # as the export's

    def to_json(self) -> State:
        summary, audit = self.chosen.summary(), self.audit
        own = {name: value for name, value in asdict(self).items() if name != "audit"}
        return {
            "format": FORMAT,
            **own,
            **{key: summary[key] for key in ("model", "metric", "recall")},
            **{
                key: getattr(audit, key)
                for key in ("labels", "threat", "threshold", "undecided", "notes")
            },
            "detection": audit.detection and asdict(audit.detection),
            "evasions": list(map(asdict, audit.examples)),
            "evasion_count": audit.evaded,
            "chosen": self.chosen.to_json(),
            "rivals": {name: rival.to_json() for name, rival in self.rivals.items()},
            "budgets": [
                {"factor": factor} | replace(self.chosen, scores=scores, transfer=None).to_json()
                for factor, scores in audit.evidence.curve.items()
            ],
        }
