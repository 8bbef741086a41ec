"""What an audit found, in words, for the page and the terminal alike."""

from robusta_cli.defence.audit.findings import AuditFindings


def outcome(audit: AuditFindings) -> str:
    right, turned = audit.attacked, audit.evaded
    if not right:
        return "There was nothing to attack: the model has no row of an attacking class right."
    text = (
        f"The attacker turns {turned:,} of the {right:,} attacking rows that the model has right."
    )
    if turned == right:
        return text
    if audit.scores.overall.certified is None:
        return f"{text} Of the others nothing is proved."
    if undecided := len(audit.undecided):
        return f"{text} Of the others, {undecided:,} are undecided and the rest proved safe."
    return f"{text} {'The others' if turned else 'They'} are proved safe."
