"""What a report shows beyond an audit's figures: other budgets, and the columns that matter."""

from dataclasses import dataclass, field, replace

import numpy as np

from robusta_cli.defence.audit.auditor import QUICK, Auditor
from robusta_cli.defence.audit.evasions import Evasions, Example
from robusta_cli.defence.audit.scores import Scores
from robusta_cli.defence.timetable import Timetable
from robusta_cli.evaluation.measure import Measurement
from robusta_cli.tables.splits import sample_by_class

FACTORS = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0)
MOST_ROWS = 400
MOST_COLUMNS = 12
SECONDS = 1.0  # of the solver, for each point of the curve and each frozen column


@dataclass(frozen=True)
class Weakness:
    name: str
    moves: str
    used: float  # the percentage of evasions that need the column
    gain: float  # in points of attacked score, were it frozen


@dataclass(frozen=True)
class Evidence:
    """It is measured on a sample of `rows` rows, and only those of the classes that attack."""

    rows: int = 0
    curve: dict[float, Scores] = field(default_factory=dict)  # by the multiple of the budgets
    cheapest: list[Example] = field(default_factory=list)
    cheapest_factor: float = 1.0
    weaknesses: list[Weakness] = field(default_factory=list)


def evidence(
    auditor: Auditor, found: Measurement, evasions: Evasions, balanced: bool, timetable: Timetable
) -> Evidence:
    attacking = np.flatnonzero(auditor.region.active)
    rows = attacking[sample_by_class(auditor.model.y[attacking], MOST_ROWS)]
    if not len(rows):
        return Evidence()
    auditor, found = auditor.on(rows), found[rows]
    curve, cheaper = _curve(auditor, found, timetable) if auditor.threatened else ({}, {})
    factor, cheapest = next(iter(cheaper.items()), (1.0, evasions))
    labels, attackers = auditor.model.labels, auditor.asked.attackers

    changed, moves, weaknesses = evasions.changed(), auditor.resolved.describe(), []
    most_used = np.argsort(-changed.sum(0), kind="stable")[: changed.any(0).sum()][:MOST_COLUMNS]
    for feature in timetable.each("Freezing columns", most_used.tolist()):
        # Only the evasions that need a column are sought again without it.
        frozen = replace(found, white_box=found.white_box.clone())
        if len(places := np.flatnonzero(np.isin(rows, evasions.rows[changed[:, feature]]))):
            again = auditor.on(places).freezing([feature]).measure(QUICK, seconds=SECONDS)
            frozen.white_box[places] = again.white_box
        gain = frozen.score("white_box", balanced) - found.score("white_box", balanced)
        name, used = evasions.encoder.features[feature].name, float(changed[:, feature].mean())
        weaknesses.append(Weakness(name, moves[feature], 100 * used, gain))
    return Evidence(
        len(rows),
        {at: Scores.of(each, labels, balanced, attackers) for at, each in curve.items()},
        cheapest[np.argsort(cheapest.changed().sum(1), kind="stable")].examples(),
        factor,
        sorted(weaknesses, key=lambda each: -each.gain),
    )


def _curve(
    auditor: Auditor, found: Measurement, timetable: Timetable
) -> tuple[dict[float, Measurement], dict[float, Evasions]]:
    """A row that is broken stays so at larger budgets, and one that is safe at smaller ones."""
    proves = found.certified is not None
    proved = found.certified if found.certified is not None else found.clean & False
    curve = {0.0: replace(found, white_box=found.clean, certified=found.clean if proves else None)}
    cheaper: dict[float, Evasions] = {}
    for factor in timetable.each("Trying other budgets", FACTORS):
        stands, safe = curve[max(curve)].white_box.clone(), proved & (factor <= 1)
        if factor == 1:
            stands &= found.white_box
        elif len(places := np.flatnonzero(stands & ~safe)):
            scaled = auditor.on(places).scaled(factor)
            again = scaled.measure(QUICK, seconds=SECONDS)
            stands[places] = again.white_box
            safe[places] = False if again.certified is None else again.certified
            if factor < 1 and not cheaper and not again.white_box.all():
                cheaper[factor] = scaled.evasions(again)
        curve[factor] = replace(found, white_box=stands, certified=safe if proves else None)
    return curve, cheaper
