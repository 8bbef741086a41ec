"""How `select` and `audit` fail a build."""

from typing import TYPE_CHECKING

from robusta_cli.cli.console import note

if TYPE_CHECKING:
    from robusta_cli.auditing.gate import Gate


def exit_code(gate: "Gate") -> int:
    for text in (*gate.failures, *gate.remarks):
        note(text)
    return int(bool(gate.failures))
