"""What a limit on the attacker is. Limits tie the columns of a row together, and work on cells."""

from typing import Protocol, Self

from torch import Tensor

from robusta_cli.attacks.edit import Edit, Rows
from robusta_cli.verify.row_program import RowProgram


class Limit(Protocol):
    def allows(self, edit: Edit) -> Tensor:
        """Return which rows obey it."""

    def mend(self, edit: Edit, attempt: int) -> Edit:
        """Return rows nearby that obey it, as far as it can. Later attempts try other ways."""

    def narrow(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """Return a box within that of `rows` which still holds every move that it allows."""

    def write(self, program: RowProgram) -> None:
        """Add constraints that every row which obeys it meets."""

    def restrict(self, columns: Tensor) -> Self | None:
        """Return what is left of it on some of the columns."""

    def scaled(self, factor: float) -> Self:
        """Return it with its budget, if it has one, multiplied."""
