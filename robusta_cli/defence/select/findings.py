"""What a run of `select` found: all that its report shows, and its JSON."""

from dataclasses import asdict, dataclass

from robusta_cli.defence.audit.evasions import Example
from robusta_cli.defence.audit.scores import KINDS, Estimate, Scores
from robusta_cli.defence.select.explain import Effect, Substitute
from robusta_cli.defence.select.operating_point import Curves
from robusta_cli.defence.select.scorecard import Scorecard
from robusta_cli.progress import State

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
    """A candidate of `model=auto`, on validation rows."""

    source: str
    size: int
    model: str
    clean: float
    white_box: float
    certified: float | None
    chosen: bool


@dataclass(frozen=True)
class Detection:
    """The exported model as a detector of the positive class, on test rows."""

    positive: str
    fpr: float | None  # the share that was asked for
    false_alarms: Estimate
    attacked_false_alarms: Estimate
    roc_auc: Estimate
    average_precision: Estimate
    precision: float | None
    curves: Curves


@dataclass(frozen=True)
class Column:
    name: str
    budget: str
    effect: Effect | None
    times_chosen: int
    substitutes: list[Substitute]


@dataclass(frozen=True)
class Findings:
    file: str
    target: str
    labels: list[str]
    classes: dict[str, int]
    ignored: dict[str, str]
    feature_count: int
    threat: str
    method: str
    attack: str
    seed: int
    seeds: int  # that selected, for `Column.times_chosen`
    clean_weight: float
    source: str  # of the columns: the search, a baseline, or all of them
    chosen: Result
    rivals: dict[str, Result]
    tried: list[Tried]
    detection: Detection | None
    columns: list[Column]
    trade_off: list[State]  # as the method recorded it
    budgets: dict[float, Result]  # by the multiple of the threat's
    scorecard: Scorecard | None
    evasions: list[Example]
    evasion_count: int
    undecided: list[int]  # the source rows that are neither proved safe nor broken
    cautions: list[str]  # the notes that bear on whether to ship
    notes: list[str]

    def to_json(self) -> State:
        summary = self.chosen.summary()
        return {
            "format": FORMAT,
            **asdict(self),
            **{key: summary[key] for key in ("model", "metric", "recall")},
            "chosen": self.chosen.to_json(),
            "rivals": {name: rival.to_json() for name, rival in self.rivals.items()},
            "budgets": [{"factor": key} | each.to_json() for key, each in self.budgets.items()],
        }
