"""A limit on how many features of a row may change."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from robusta_cli.attacks.edit import Edit, Layout, Rows
from robusta_cli.verify.row_program import RowProgram, array


@dataclass(frozen=True)
class Changes:
    """At most `count` features are moved, flipped or deleted. Derived ones are not counted."""

    layout: Layout
    count: int

    @property
    def counted(self) -> Tensor:
        return ~self.layout.derived

    def restrict(self, columns: Tensor) -> "Changes":
        return replace(self, layout=self.layout.restrict(columns))

    def scaled(self, factor: float) -> "Changes":
        return self

    def allows(self, edit: Edit) -> Tensor:
        return edit.count(edit.changed) <= self.count

    def mend(self, edit: Edit, attempt: int) -> Edit:
        """Keep the swaps, and then the moves that go the farthest through their box."""
        rows = edit.rows
        shares = edit.move / (torch.where(edit.move > 0, rows.high, rows.low) - rows.x)
        merits = torch.where(edit.move != 0, shares, 2)
        made = edit.changed & self.counted & self.layout.first
        order = merits.masked_fill(~made, -torch.inf).argsort(dim=1, descending=True, stable=True)
        undone = self.layout.per_feature(made & (order.argsort(1) >= self.count)) > 0
        point = torch.where(undone, edit.rows.x, edit.point)
        return replace(edit, point=point, deleted=edit.deleted & ~undone)

    def narrow(self, rows: Rows) -> tuple[Tensor, Tensor]:
        return rows.low, rows.high  # any one column may go all the way

    def write(self, program: RowProgram) -> None:
        counted = array(self.counted & self.layout.first)
        numbers = program.free[counted[program.free]]
        still = program.switches(len(numbers))
        program.hold(still.grouped(numbers, program.width))
        swaps = (program.flipped + program.deleted) * counted
        program.require(self.count - (1 - still).total() - swaps.total())
