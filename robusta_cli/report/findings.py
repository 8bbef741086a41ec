"""What an audit found, as plain values, as JSON and in words, for the page and the terminal."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from robusta_cli.progress import State
from robusta_cli.report.scores import Detection, Figures, Scores
from robusta_cli.tables.read.names import listing
from robusta_cli.threats.budgets import short

CLIFF = 15  # points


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


def percent(value: float) -> str:
    """Never round to none or to all what is not."""
    digits = 0 if 10 <= value <= 90 else 1
    while digits < 6 and round(value, digits) in (0, 100):
        digits += 1
    return f"{round(value, digits):g}%"


def price(cost: float, curve: CostCurve | None) -> str:
    return (
        short(float(f"{cost:.3g}"))
        if curve and curve.priced
        else f"{100 * cost:.3g}% of the allowed change"
    )


def opening(audit: AuditFindings) -> list[str]:
    """How good the model is, what the attacker does to it, and how sure that is."""
    scores = audit.scores
    detection = audit.detection
    if detection:
        at = (
            "As it stands"
            if audit.threshold is None
            else f"At a threshold of {audit.threshold:.4g}"
        )
        caught = scores.recall[detection.positive].values()["clean"] or 0
        first = (
            f"{at} the model catches {percent(caught)} of “{detection.positive}”, and raises a "
            f"false alarm on {percent(detection.false_alarms.value)} of the other rows."
        )
    else:
        first = f"The model's {scores.metric} is {percent(scores.overall.values()['clean'] or 0)}."
    return [first, *_under_attack(audit)]


def _counts(figures: Figures) -> list[int]:
    return [round((value or 0) * figures.rows / 100) for value in figures.values().values()]


def _under_attack(audit: AuditFindings) -> list[str]:
    scores = audit.scores
    costs = audit.costs
    detection = audit.detection
    classes = [audit.subject] if audit.subject else scores.attackers or list(scores.recall)
    by_class = (_counts(scores.recall[label]) for label in classes)
    right, standing, proved = map(sum, zip(*by_class, strict=True))
    if all(moves == "frozen" for moves in audit.moves.values()):
        return ["The attacker can change none of the columns that it reads."]
    if not right:
        return ["So there is nothing to attack: it has no row of the attacker's right."]
    who = "The attacker"
    if costs and costs.priced:
        who = f"An attacker with {short(costs.budget)} to spend"
    share = percent(100 * (right - standing) / right) if standing < right else "none"
    text = f"{who} gets {share} of that past it"
    if standing == right > proved:
        text = "Our attack found no way past it"
    elif not audit.subject:
        text = f"{who} turns {share} of its right answers on their rows into wrong ones"
    if costs and costs.median is not None:
        text += f", half of them for {price(costs.median, costs)} or less"
    if detection and detection.attacked_false_alarms.value > detection.false_alarms.value:
        text += (
            f", and can drive false alarms up to {percent(detection.attacked_false_alarms.value)}"
        )
    rest = "The rest" if standing < right else "They"
    if not standing:
        return [f"{text}."]
    if scores.overall.certified is None:
        return [f"{text}.", "That is only what our attack found: a better one may do more."]
    if proved == standing:
        return [f"{text}.", f"{rest} are proved safe: no attack within those limits works on them."]
    safe = percent(100 * proved / right)
    unknown = percent(100 * (standing - proved) / right)
    return [f"{text}.", f"{safe} are proved safe, and {unknown} are undecided."]


def attacked_by_budget(audit: AuditFindings) -> dict[float, float]:
    """Return the attacked score of the sampled rows at each multiple of the budgets."""
    curve = audit.evidence.curve
    return {factor: curve[factor].overall.values()["white_box"] or 0 for factor in curve}


def stronger(audit: AuditFindings) -> str:
    """Say what larger budgets would leave, on the sample of attacking rows."""
    left = {factor: percent(score) for factor, score in attacked_by_budget(audit).items()}
    if 4 not in left:
        return ""
    return (
        f"Of {audit.evidence.rows:,} of the attacker's rows, the model still has {left[1]} right. "
        f"With 1.1 times the budget it would have {left[1.1]} at most, with 1.25 times "
        f"{left[1.25]}, with 1.5 times {left[1.5]}, and with twice {left[2]}."
    )


def cliff(audit: AuditFindings) -> list[str]:
    """Warn of a score that falls far just past the budget, and twice as steeply as before it."""
    score = attacked_by_budget(audit)
    for factor in score:
        if 1 < factor <= 1.5:
            fall = score[1] - score[factor]
            slope_before = (score[0.5] - score[1]) / 0.5
            if fall >= CLIFF and fall / (factor - 1) > 2 * slope_before:
                return [
                    f"There is a cliff just past the budget: {percent(score[1])} of the attacker's "
                    f"rows hold at the budget, and {percent(score[factor])} at {factor:g} times it."
                ]
    return []


def fix(audit: AuditFindings) -> str:
    if not (found := audit.evidence.fix):
        return ""
    what = f"the recall of “{audit.subject}”" if audit.subject else "accuracy on their rows"
    proof = "not proved" if found.certified is None else f"{percent(found.certified)} proved"
    after = f"{percent(found.attacked)} under attack ({proof})"
    wanted = percent(found.wanted)
    if not found.columns:
        return f"With every column left as it is, {what} is {after}. The aim was {wanted}."
    names = listing(found.columns, len(found.columns))
    ending = (
        "We found no fewer that restore" if found.attacked >= found.wanted else "That is short of"
    )
    return f"If the attacker could not change {names}, {what} would be {after}. {ending} {wanted}."


def limits(audit: AuditFindings) -> list[str]:
    """What was not proved or not measured, and why."""
    lines = list(audit.unproved)
    costs = audit.costs
    if costs and costs.median is not None and not costs.tight:
        lines.append("The costs are those of the evasions found. Cheaper ones may exist.")
    if frozen := sum(moves == "frozen" for moves in audit.moves.values()):
        lines.append(
            f"Columns that are assumed to be out of the attacker's reach: {frozen:,} of "
            f"{len(audit.moves):,}. Nothing here tests that."
        )
    if not audit.evidence.rows:
        lines.append("Larger budgets were not tried.")
    return [
        *lines,
        "Nothing is known of other attackers, or of rows that differ in kind from these. The "
        "ranges in brackets are 95% intervals, for the chance in which rows were drawn.",
    ]


def figures(audit: AuditFindings) -> list[str]:
    """The lines for a terminal."""
    detection = audit.detection
    lines = audit.scores.headline()
    if detection:
        alarms = detection.false_alarms
        lines.insert(
            -1,
            f"False alarms: {alarms.value:.2f} ({alarms.low:.2f} to {alarms.high:.2f}). "
            f"ROC AUC: {detection.roc_auc}. Average precision: {detection.average_precision}.",
        )
    rows = f"In %, on {audit.scores.overall.rows:,} rows, with 95% intervals:"
    return ["\n".join([*opening(audit), audit.decision]), "\n".join([rows, *lines])]
