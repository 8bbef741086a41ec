"""What `select` chose, and how it compares, for the page and the terminal alike."""

from dataclasses import asdict

from robusta_cli.classifiers.catalog import DEFAULT
from robusta_cli.progress import State
from robusta_cli.select.choice import EVERYTHING, FROZEN, RANKED
from robusta_cli.select.findings import Findings, Result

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
    leads = {name: rival.lead for name, rival in rows(findings).items() if rival.lead}
    ahead = sorted((name for name in leads if leads[name].low > 0), key=lambda n: -leads[n].value)
    lines = _choice(findings)
    lines += [f"A baseline wins: “{name}” leads by {leads[name]} on {measure}." for name in ahead]
    if ahead and findings.chosen.model != DEFAULT:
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


def _choice(findings: Findings) -> list[str]:
    if not findings.tried:
        return []
    columns = {
        EVERYTHING: "all columns",
        FROZEN: "columns that cannot change",
        RANKED: "the columns that it gains most from",
    }.get(findings.source, f"the columns of method={findings.method}")
    lines = [f"The validation rows chose model={findings.chosen.model} on {columns}."]
    for point in findings.dial:
        if point.chosen and point is not (plain := findings.dial[0]) and plain.clean_weight == 1:
            lines.append(
                f"There the defence takes the clean score from {plain.clean:.1f} to "
                f"{point.clean:.1f}, and the attacked one from {plain.white_box:.1f} to "
                f"{point.white_box:.1f}. max_clean_loss= moves that trade-off."
            )
    return lines


def summary(findings: Findings) -> State:
    """The JSON of `select`."""
    detection = findings.audit.detection and asdict(findings.audit.detection)
    return {
        "names": [column.name for column in findings.columns],
        **findings.chosen.summary(),
        "detection": detection and {key: detection[key] for key in detection if key != "curves"},
        "thresholds": dict(zip(findings.audit.labels, findings.thresholds, strict=False)),
        "dial": list(map(asdict, findings.dial)),
        "notes": findings.audit.notes,
        "baselines": {name: rival.summary() for name, rival in findings.rivals.items()},
        "verdict": [*alarms(findings), *verdict(findings)],
    }


def rows(findings: Findings) -> dict[str, Result]:
    """A model that stands under several names is shown under the last, or as the export."""
    names = {id(each): name for name, each in findings.rivals.items()}
    names.pop(id(findings.chosen), None)
    return {"Exported": findings.chosen, **{name: findings.rivals[name] for name in names.values()}}


def comparison(findings: Findings) -> list[list[str]]:
    """The side-by-side table for a terminal, header first."""
    table = [["", "Columns", "Model", "Clean", "Attacked", "Proved"]]
    for name, each in rows(findings).items():
        figures = ("-" if x is None else f"{x:.1f}" for x in each.scores.overall.values().values())
        table.append([name, str(each.size), each.kind, *figures])
    return [*table, ["A constant answer", "0", "", *[f"{findings.chosen.majority:.1f}"] * 3]]
