"""What `select` found: as plain values, as JSON and in words."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

from robusta_cli.classifiers.catalog import DEFAULT
from robusta_cli.progress import State
from robusta_cli.report.findings import AuditFindings, cliff
from robusta_cli.report.scores import KINDS, AtRate, Estimate, Scores

FORMAT = 1
# Where a candidate's columns come from.
EVERYTHING = "All columns"
FROZEN = "Columns that cannot change"
RANKED = "The model's own ranking"
SEARCHED = "The search"
MOST_NAMED = 8
_COLUMNS = {
    EVERYTHING: "all columns",
    FROZEN: "columns that cannot change",
    RANKED: "the columns that it gains most from",
}


@dataclass(frozen=True)
class Detector:
    """A model's figures that do not depend on where its own threshold lies."""

    average_precision: Estimate
    at_rate: AtRate  # that was asked for, or else the export's own
    curve: list[AtRate]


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
    as_detector: Detector | None = None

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
        if self.as_detector:
            summary["as_detector"] = asdict(self.as_detector)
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
            "as_detector": self.as_detector and asdict(self.as_detector),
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
    columns: list[State]  # each one's name, budget, effect, contribution, substitutes and more
    trade_off: list[State]  # as the method recorded it
    scorecard: State | None  # of an additive model: its labels, start and columns
    cautions: list[str]  # the notes that bear on whether to ship
    dial: Sequence[Tried]  # from undefended to fully defended
    least_clean: float | None  # the validation score that `max_clean_loss` allows
    thresholds: Sequence[float]  # as the export's
    unread_moves: dict[str, str]  # what may happen to the columns that were not chosen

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


def alarms(findings: Findings) -> list[str]:
    """Return what speaks against shipping."""
    scores = findings.chosen.scores
    majority = findings.chosen.majority
    detection = findings.audit.detection
    lines = cliff(findings.audit)
    if (scores.overall.values()["white_box"] or 0) <= round(majority, 4):
        lines.append(f"Under attack, a constant answer does as well ({majority:.1f}).")
    for label, recall in scores.attacked_recalls(scores.watched).items():
        if recall < 50:
            lines.append(
                f"Most “{label}” rows get through: under attack, {recall:.1f}% are caught."
            )
    if detection and detection.fpr and detection.false_alarms.low > 100 * detection.fpr:
        lines.append(
            f"False alarms on test rows are {detection.false_alarms.value:.2f}%, clearly above the "
            f"{100 * detection.fpr:g}% that was asked for."
        )
    return lines


def verdict(findings: Findings) -> list[str]:
    """Return what was chosen, whether anything does better, and what is only assumed."""
    return [*_choice(findings), *_standing(findings), *_assumptions(findings)]


def _choice(findings: Findings) -> list[str]:
    if not findings.tried:
        return []
    columns = _COLUMNS.get(findings.source, f"the columns of method={findings.method}")
    lines = [f"The validation rows chose model={findings.chosen.model} on {columns}."]
    for point in findings.dial[1:]:
        plain = findings.dial[0]
        if point.chosen and plain.clean_weight == 1:
            lines.append(
                f"There the defence takes the clean score from {plain.clean:.1f} to "
                f"{point.clean:.1f}, and the attacked one from {plain.white_box:.1f} to "
                f"{point.white_box:.1f}. max_clean_loss= moves that trade-off."
            )
    return lines


def _standing(findings: Findings) -> list[str]:
    mean = "the mean" if findings.clean_weight == 0.5 else "the weighted mean"
    measure = f"{mean} of clean and attacked accuracy"
    leads = {name: rival.lead for name, rival in rows(findings).items() if rival.lead}
    lines = [
        f"A baseline wins: “{name}” leads by {lead} on {measure}."
        for name, lead in sorted(leads.items(), key=lambda item: -item[1].value)
        if lead.low > 0
    ]
    if lines and findings.chosen.model != DEFAULT:
        lines[-1] += " Try model=auto."
    if leads and not lines:
        lines.append(f"No baseline is clearly ahead on {measure}.")
    level = [f"“{name}”" for name, lead in leads.items() if lead.low <= 0 <= lead.high]
    if level:
        lines.append(f"Level with the exported model, within the interval: {', '.join(level)}.")
    return lines


def _assumptions(findings: Findings) -> list[str]:
    frozen = [column["name"] for column in findings.columns if column["budget"] == "frozen"]
    if not frozen:
        return []
    if len(frozen) == len(findings.columns):
        return ["The threat can move none of these columns, so no robustness is shown."]
    if len(frozen) > MOST_NAMED:
        frozen[MOST_NAMED:] = [f"and {len(frozen) - MOST_NAMED} more"]
    return [f"The threat cannot move {', '.join(frozen)}: that is assumed, not robustness shown."]


def summary(findings: Findings) -> State:
    """Return the JSON of `select`."""
    detection = None
    if findings.audit.detection:
        detection = asdict(findings.audit.detection)
        del detection["curves"]
    return {
        "names": findings.names,
        **findings.chosen.summary(),
        "detection": detection,
        "thresholds": dict(zip(findings.audit.labels, findings.thresholds, strict=False)),
        "dial": list(map(asdict, findings.dial)),
        "notes": findings.audit.notes,
        "baselines": {name: rival.summary() for name, rival in findings.rivals.items()},
        "verdict": [*alarms(findings), *verdict(findings)],
    }


def rows(findings: Findings) -> dict[str, Result]:
    """Return each model once: as the export, or else under the last of its names."""
    names = {id(rival): name for name, rival in findings.rivals.items()}
    names.pop(id(findings.chosen), None)
    return {"Exported": findings.chosen, **{name: findings.rivals[name] for name in names.values()}}


def detectors(findings: Findings) -> dict[str, Detector]:
    return {name: row.as_detector for name, row in rows(findings).items() if row.as_detector}


def comparison(findings: Findings) -> list[list[str]]:
    """Return the side-by-side table for a terminal, header first."""
    table = [["", "Columns", "Model", "Clean", "Attacked", "Proved"]]
    for name, result in rows(findings).items():
        figures = result.scores.overall.values().values()
        shown = ["-" if figure is None else f"{figure:.1f}" for figure in figures]
        table.append([name, str(result.size), result.kind, *shown])
    constant = f"{findings.chosen.majority:.1f}"
    return [*table, ["A constant answer", "0", "", constant, constant, constant]]
