"""What the verbs on a user's table share: help lines, their files and their gate."""

from pathlib import Path
from typing import TYPE_CHECKING

from robusta_cli.cli.console import note
from robusta_cli.errors import RobustaError
from robusta_cli.tables.read.options import TableOptions

if TYPE_CHECKING:
    from robusta_cli.report.scores import Gate


def table_keys(*names: str) -> str:
    """Return the help lines of the reading options, or of those named."""
    fields = TableOptions.model_fields
    return "\n".join(f"  {name:<13}{fields[name].description}" for name in names or fields)


def refuse_to_overwrite(path: Path, overwrite: bool) -> None:
    taken = any(path.iterdir()) if path.is_dir() else path.exists()
    if taken and not overwrite:
        raise RobustaError(f"{path} already exists. Choose another out=, or add overwrite=true.")


def exit_code(gate: "Gate") -> int:
    for text in (*gate.failures, *gate.remarks):
        note(text)
    return int(bool(gate.failures))
