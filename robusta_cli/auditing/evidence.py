"""From an audit to its findings, with the further attacks that a report needs."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from robusta_cli.auditing.advice import Trial, fix, weaknesses
from robusta_cli.auditing.budgets import budget_curve
from robusta_cli.auditing.costs import cost_curve
from robusta_cli.auditing.detection import detection
from robusta_cli.auditing.examples import examples
from robusta_cli.auditing.result import AuditResult
from robusta_cli.report.findings import AuditFindings, Evidence
from robusta_cli.tables.splits import sample_by_class
from robusta_cli.threads import computing
from robusta_cli.timetable import Deadline

ROWS_FOR_BUDGETS, ROWS_FOR_ADVICE = 400, 200
RESTORED = 0.9  # of the clean recall, unless the user says what to restore


def findings_of(
    audit: AuditResult, evidence: Evidence | None = None, cut: Sequence[str] = ()
) -> AuditFindings:
    """`cut` says what a time limit has left out."""
    auditor, model, subject = audit.auditor, audit.auditor.model, audit.subject
    (least, known), caught = audit.cost_limits, audit.subject_rows & audit.found.clean.numpy()
    names, point = (feature.name for feature in model.columns.features), model.point
    scored = "its own class" if audit.alarm is None else f"“{model.labels[audit.alarm]}”"
    threshold = point.threshold
    if threshold is not None and audit.alarm not in (None, point.positive):
        point = replace(point, positive=audit.alarm, threshold=1 - threshold)
    with computing():
        return AuditFindings(
            model=model.kind,
            labels=model.labels,
            threat=auditor.resolved.in_words(),
            moves=dict(zip(names, auditor.resolved.describe(), strict=True)),
            scores=audit.scores,
            detection=detection(model, audit.found, audit.alarm, audit.fpr or point.fpr),
            evaded=len(audit.fooling),
            examples=examples(audit.fooling, audit.details),
            undecided=audit.undecided_rows,
            evidence=evidence or Evidence(),
            notes=[*audit.notes, *cut],
            method=auditor.method(),
            decision=point.in_words(model.labels),
            threshold=point.threshold,
            scored=f"{'probability' if model.probabilities else 'score'} of {scored}",
            subject=None if subject is None else model.labels[subject],
            costs=cost_curve(
                auditor, None if audit.certified is None else least[caught], known[caught]
            )
            if audit.cheapest_seconds
            else None,
            timed_out=audit.found.timed_out,
            unproved=[*audit.unproved(), *cut],
        )


def other_budgets(audit: AuditResult, timetable: Deadline) -> Evidence:
    rows = _sample(audit, audit.auditor.region.active.numpy(), ROWS_FOR_BUDGETS)
    if not (len(rows) and audit.auditor.threatened):
        return Evidence(len(rows))
    least, known = (each[rows] for each in audit.cost_limits)
    with computing():
        curve = budget_curve(audit.auditor.on(rows), audit.found[rows], least, known, timetable)
    return Evidence(len(rows), {at: audit.scores_of(each) for at, each in curve.items()})


def advised(audit: AuditResult, timetable: Deadline, restore: float | None = None) -> AuditFindings:
    """Return the findings with all the evidence, and the columns whose freezing would `restore`
    that recall."""
    evidence, rows = Evidence(), np.flatnonzero(audit.subject_rows)
    if len(audit.fooling) and len(few := _sample(audit, audit.subject_rows, ROWS_FOR_ADVICE)):
        clean = 100 * float(audit.found.clean[rows].double().mean())
        wanted = round(RESTORED * clean) if restore is None else restore
        with computing():
            trial = Trial.of(audit.auditor.on(few), audit.cheapest[few], timetable)
            evidence = Evidence(
                weaknesses=weaknesses(trial), fix=fix(trial, audit.auditor.on(rows), wanted)
            )
    budgets = other_budgets(audit, timetable)
    return findings_of(
        audit, replace(evidence, rows=budgets.rows, curve=budgets.curve), timetable.notes()
    )


def _sample(audit: AuditResult, among: np.ndarray, most: int) -> np.ndarray:
    rows = np.flatnonzero(among)
    return rows[sample_by_class(audit.auditor.model.y[rows], most)]
