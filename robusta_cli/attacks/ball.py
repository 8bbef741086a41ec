"""A limit on the length of all the changes to a row together."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks.edit import Edit, Rows
from robusta_cli.threats.spec import ROUNDING
from robusta_cli.verify.row_program import RowProgram, array

SHRINKAGE = 0.95  # of the ball, at each further attempt to mend a row
FIRST_TANGENTS = (1, 0.6, 0.35, 0.2, 0.1, 0.04)  # in radii of an ℓ2 ball


@dataclass(frozen=True)
class Ball:
    """A number's unit has the length `up` or `down`. A flip has the length `up` of its new level,
    or `down` if it leaves none. Deleted and derived cells have no length. Tensors are (m,)."""

    radius: float
    power: int
    up: Tensor
    down: Tensor

    def restrict(self, columns: Tensor) -> "Ball":
        return replace(self, up=self.up[columns], down=self.down[columns])

    def scaled(self, factor: float) -> "Ball":
        return replace(self, radius=self.radius * factor)

    def length(self, edit: Edit) -> Tensor:
        return torch.add(*self._spent(edit))[:, 0] ** (1 / self.power)

    def allows(self, edit: Edit) -> Tensor:
        return self.length(edit) <= self.radius * (1 + ROUNDING)

    def _spent(self, edit: Edit) -> tuple[Tensor, Tensor]:
        """Return the lengths (n, 1) of the flips and of the moves, raised to the norm's power."""
        blanking = self.down * (edit.empty & edit.layout.first)
        flips = (self.up * (edit.point == 1) + blanking) * edit.flipped
        moves = edit.move * torch.where(edit.move > 0, self.up, -self.down)
        return (flips**self.power).sum(1, True), (moves**self.power).sum(1, True)

    def mend(self, edit: Edit, attempt: int) -> Edit:
        """Pull the numbers back into what the flips leave of the ball."""
        x, point, (flips, moves) = edit.rows.x, edit.point, self._spent(edit)
        whole = (self.radius * (1 + ROUNDING / 2)) ** self.power
        left = torch.where(flips > whole, whole, whole - flips)
        near = x + SHRINKAGE**attempt * (left / moves) ** (1 / self.power) * edit.move
        rounded = torch.where(point > x, near.floor(), near.ceil())
        rounded = rounded.clamp(torch.minimum(x, point), torch.maximum(x, point))
        near = torch.where(edit.layout.integer, rounded, near)
        point = torch.where((edit.move != 0) & (moves > left), near, point)
        return replace(edit, point=torch.where(edit.flipped & (flips > whole), x, point))

    def narrow(self, rows: Rows) -> tuple[Tensor, Tensor]:
        radius = self.radius * (1 + ROUNDING)
        down, up = ((radius / cost).nan_to_num(torch.inf) for cost in (self.down, self.up))
        return rows.layout.within(rows, rows.x - down, rows.x + up)

    def write(self, program: RowProgram) -> None:
        """A bin costs at least what its nearest number does. Squares are bounded by tangents."""
        if not self.radius:
            return
        power, free, move = self.power, program.free, program.move
        up, down = array(self.up) / self.radius, array(self.down) / self.radius
        flips = program.level * up**power + program.no_level * down**power * array(
            program.layout.first
        )
        shares = lengths = program.shares(len(free))
        program.require(lengths - (move * up)[free], lengths + (move * down)[free])

        def tangents(at: np.ndarray | float) -> None:
            program.require(shares - lengths * (2 * at) + at**2)

        def cut(solution: np.ndarray) -> bool:
            at = lengths.at(solution)
            if outside := bool((at**2 - shares.at(solution)).clip(0).sum() > 1e-6):
                tangents(at)
            return outside

        def nearest(column: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
            return np.maximum(low * up[column], -high * down[column]).clip(0) ** power

        if power == 2:
            shares = program.shares(len(free))
            program.cuts.append(cut)
            for length in FIRST_TANGENTS:
                tangents(length)
        program.require(
            shares - program.by_bin(nearest)[free],
            (1 + ROUNDING) ** power - shares.total() - flips.total(),
        )
