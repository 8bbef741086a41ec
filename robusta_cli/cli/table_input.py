"""What `inspect` and `select` share: reading the table, its threat, and their help."""

from pathlib import Path

from robusta_cli.errors import RobustaError
from robusta_cli.tables.read.options import TableOptions


def table_keys(*names: str) -> str:
    """Return the help lines of the reading options, or of those named."""
    fields = TableOptions.model_fields
    return "\n".join(f"  {name:<13}{fields[name].description}" for name in names or fields)


def refuse_to_overwrite(path: Path, overwrite: bool) -> None:
    taken = any(path.iterdir()) if path.is_dir() else path.exists()
    if taken and not overwrite:
        raise RobustaError(f"{path} already exists. Choose another out=, or add overwrite=true.")
