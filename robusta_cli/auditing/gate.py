"""Whether a model's figures are good enough to let a build pass."""

from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from robusta_cli.report.scores import Scores
from robusta_cli.settings.base import Settings

Percentage = Annotated[float, Field(ge=0, le=100)]


class GateOptions(Settings):
    fail_under: Percentage | None = None
    fail_under_proved: Percentage | None = None


@dataclass(frozen=True)
class Gate:
    failures: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)  # on a pass


def gate(
    scores: Scores,
    fail_under: float | None,
    fail_under_proved: float | None,
    timed_out: bool = False,
    exact: bool = False,
) -> Gate:
    """Each bar is for the score, and for the recall of each class that the threat names as
    attacking. Where the method is `exact`, undecided rows count against `fail_under` too."""
    watched = {"score": scores.overall}
    watched |= {f"recall of {label}": scores.recall[label] for label in scores.attackers}
    failures = []
    remarks = []
    for bar, needs_proof in ((fail_under, exact), (fail_under_proved, True)):
        for name, figures in watched.items():
            attacked = figures.white_box
            proved = figures.certified
            if bar is None or attacked is None or (proved and proved.value >= bar):
                continue
            known = f"only {proved.value:.1f} is proved" if proved else "nothing is proved"
            doubt = f"the attacked {name} is {attacked.value:.1f}, but {known}"
            if attacked.value < bar:
                failures.append(
                    f"Broken: the attacked {name}, {attacked.value:.1f}, is under {bar:g}."
                )
            elif not needs_proof:
                remarks.append(f"The gate passes on an attack alone: {doubt}.")
            elif timed_out:
                failures.append(
                    f"Ran out of time: {doubt}. The undecided rows could take it under {bar:g}."
                )
            else:
                failures.append(f"Not proved: {doubt}, and {bar:g} is asked for.")
    return Gate(list(dict.fromkeys(failures)), [] if failures else remarks)
