"""The keys with which `select` and `audit` fail a build."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from robusta_cli.cli.console import note
from robusta_cli.settings.base import Settings

if TYPE_CHECKING:
    from robusta_cli.auditing.gate import Gate

Percentage = Annotated[float, Field(ge=0, le=100)]


class GateOptions(Settings):
    fail_under: Percentage | None = None
    fail_under_proved: Percentage | None = None


def exit_code(gate: "Gate") -> int:
    for text in (*gate.failures, *gate.remarks):
        note(text)
    return int(bool(gate.failures))
