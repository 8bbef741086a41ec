"""What `select` chose, and how it compares, for the page and the terminal alike."""

from dataclasses import asdict

from robusta_cli.defence.select.choice import EVERYTHING, SEARCHED
from robusta_cli.defence.select.findings import Findings, Result
from robusta_cli.progress import State

MOST_NAMED = 8


def alarms(findings: Findings) -> list[str]:
    """Say what speaks against shipping."""
    chosen, detection = findings.chosen, findings.audit.detection
    scores, lines = chosen.scores, []
    if (scores.overall.values()["white_box"] or 0) <= round(chosen.majority, 4):
        lines.append(f"Under attack, a constant answer does as well ({chosen.majority:.1f}).")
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
    """Say plainly what was chosen, and whether anything does better."""
    mean = "the mean" if findings.clean_weight == 0.5 else "the weighted mean"
    measure = f"{mean} of clean and attacked accuracy"
    leads = {name: rival.lead for name, rival in findings.rivals.items() if rival.lead}
    ahead = sorted((name for name in leads if leads[name].low > 0), key=lambda n: -leads[n].value)
    lines = []
    if findings.tried:
        columns = {SEARCHED: f"the columns of method={findings.method}", EVERYTHING: "all columns"}
        lines.append(
            "The validation rows chose "
            f"model={findings.chosen.model} on "
            + columns.get(findings.source, f"the columns of the baseline “{findings.source}”")
            + "."
        )
    lines += [f"A baseline wins: “{name}” leads by {leads[name]} on {measure}." for name in ahead]
    if ahead and not findings.tried:
        lines[-1] += " Try model=auto."
    if leads and not ahead:
        lines.append(f"No baseline is clearly ahead on {measure}.")
    if level := [f"“{name}”" for name, lead in leads.items() if lead.low <= 0 <= lead.high]:
        lines.append(f"Level with the exported model, within the interval: {', '.join(level)}.")
    frozen = [column.name for column in findings.columns if column.budget == "frozen"]
    if len(frozen) == len(findings.columns):
        lines.append("The threat can move none of these columns, so no robustness is shown.")
    elif frozen:
        frozen[MOST_NAMED:] = [f"and {len(frozen) - MOST_NAMED} more"] * (len(frozen) > MOST_NAMED)
        lines.append(
            f"The threat cannot move {', '.join(frozen)}: that is assumed, not robustness shown."
        )
    return lines


def summary(findings: Findings) -> State:
    """The JSON of `select`."""
    detection = findings.audit.detection and asdict(findings.audit.detection)
    return {
        "names": [column.name for column in findings.columns],
        **findings.chosen.summary(),
        "detection": detection and {key: detection[key] for key in detection if key != "curves"},
        "notes": findings.audit.notes,
        "baselines": {name: rival.summary() for name, rival in findings.rivals.items()},
        "verdict": [*alarms(findings), *verdict(findings)],
    }


def rows(findings: Findings) -> dict[str, Result]:
    return {"Exported": findings.chosen, **findings.rivals}


def comparison(findings: Findings) -> list[list[str]]:
    """The side-by-side table for a terminal, header first."""
    table = [["", "Columns", "Model", "Clean", "Attacked", "Proved"]]
    for name, each in rows(findings).items():
        figures = ("-" if x is None else f"{x:.1f}" for x in each.scores.overall.values().values())
        table.append([name, str(each.size), each.model, *figures])
    return [*table, ["A constant answer", "0", "", *[f"{findings.chosen.majority:.1f}"] * 3]]
