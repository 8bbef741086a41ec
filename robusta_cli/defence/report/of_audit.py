"""An audit's files: the report, the figures and the evasions."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import pandas as pd

from robusta_cli.defence.audit.findings import Audit
from robusta_cli.defence.report.rendering import picture, render
from robusta_cli.presentation.plotting import draw, panels
from robusta_cli.threats.spec.of_table import in_words

IN_PYTHON = 'RobustaClassifier(threat=threat).fit(X_train, y_train).save("robust")'


def write(
    audit: Audit,
    folder: Path,
    typed: pd.DataFrame,
    spell: Callable[[str, float], str],
    title: str = "",
    better: str = IN_PYTHON,
) -> None:
    """`typed` holds the evading rows as they were given, indexed by their source rows."""
    texts = {
        "report.html": page(audit, title, better),
        "evasions.csv": audit.fooling.csv(typed, spell),
        "findings.json": json.dumps(audit.summary() | evidence_json(audit), indent=1),
    }
    for name, text in texts.items():
        (folder / name).write_bytes(text.encode())


def evidence_json(audit: Audit) -> dict[str, list[dict[str, object]]]:
    curve = audit.evidence.curve.items()
    return {
        "curve": [{"factor": at, "white_box": hit, "certified": safe} for at, (hit, safe) in curve],
        "columns": [asdict(each) for each in audit.evidence.worth],
    }


def verdict(audit: Audit) -> str:
    right = int((audit.found.clean & audit.attacking).sum())
    if not right:
        return "There was nothing to attack: the model has no row of an attacking class right."
    turned = len(audit.fooling)
    text = (
        f"The attacker turns {turned:,} of the {right:,} attacking rows that the model has right."
    )
    if turned == right:
        return text
    if audit.certified is None:
        return f"{text} Of the others nothing is proved."
    if audit.undecided:
        return f"{text} Of the others, {audit.undecided:,} are undecided and the rest proved safe."
    return f"{text} {'The others' if turned else 'They'} are proved safe."


def page(audit: Audit, title: str = "", better: str = IN_PYTHON) -> str:
    subject, evidence = audit.examination.subject, audit.evidence
    figure, (axes,) = panels(1, size=(6.5, 3.6))
    factors, points = list(evidence.curve), list(evidence.curve.values())
    lines = {"attacked": (factors, [hit for hit, _ in points])}
    if audit.certified is not None:
        lines["proved safe"] = (factors, [safe or 0.0 for _, safe in points])
    draw(axes, lines, "Budgets, as a multiple of the threat's", "Attacking rows still right (%)")
    axes.set_ylim(-3, 103)
    skipped = ", ".join(audit.timetable.skipped)
    return render(
        "audit.html",
        title or subject.kind,
        audit=audit,
        kind=subject.kind,
        labels=subject.labels,
        verdict=verdict(audit),
        method=audit.examination.method(),
        threat=in_words(audit.threat, subject.labels),
        moves=list(
            zip(
                (each.name for each in subject.columns.features),
                audit.threat.describe(),
                strict=True,
            )
        ),
        evidence=evidence,
        curve=picture(figure),
        notes=audit.notes + [f"The time limit cut short: {skipped}."] * bool(skipped),
        better=better,
    )
