"""Columns that follow their parts by a formula."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks.edit import Edit, Layout, Rows, same
from robusta_cli.threats.formulas import Formula
from robusta_cli.verify.grid import Grid
from robusta_cli.verify.row_program import RowProgram, array


class Rule(NamedTuple):
    column: int
    formula: Formula
    parts: Tensor  # (parts, m) the columns of each of `formula.names`


class Enclosure(NamedTuple):
    low: Tensor
    high: Tensor
    may_blank: Tensor  # (n, m) the derived cells that can go blank
    unbounded: Tensor  # (n, m) those that may have no value, as by dividing by zero


@dataclass(frozen=True)
class Derived:
    """A derived cell stays as the row has it until one of its parts changes. Then it is computed
    anew, and is blank if a part is. `rules` has each column after those that it is made of."""

    layout: Layout
    rules: tuple[Rule, ...]
    values: Tensor  # (m,) 1 for a number, and for a category's column what its level counts as
    blankable: Tensor  # (m,) whether the model takes a blank

    @property
    def columns(self) -> Tensor:
        return self.layout.derived

    def restrict(self, columns: Tensor) -> "Derived | None":
        place = {column: index for index, column in enumerate(columns.tolist())}
        kept = [rule for rule in self.rules if rule.column in place]
        if any(rule.parts[:, columns].sum() < rule.parts.sum() for rule in kept):
            raise ValueError("A derived column cannot be attacked without its parts.")
        rules = tuple(Rule(place[at], formula, parts[:, columns]) for at, formula, parts in kept)
        rest = self.values[columns], self.blankable[columns]
        return Derived(self.layout.restrict(columns), rules, *rest) if rules else None

    def scaled(self, factor: float) -> "Derived":
        return self

    def blanks(self, rows: Rows) -> Tensor:
        blank = rows.x.isnan() | self.layout.empty(rows.x)
        return blank if rows.blank is None else blank | rows.blank

    def computed(self, rule: Rule, point: Tensor) -> Tensor:
        parts = array(point.nan_to_num() @ (rule.parts * self.values).T).T
        return torch.from_numpy(rule.formula.between(parts, parts)[0]).to(point)

    def _followed(self, edit: Edit) -> tuple[Edit, Tensor]:
        """Compute the derived cells. Also return the rows that a model can be given."""
        x, point, deleted = edit.rows.x, edit.point.clone(), edit.deleted.clone()
        changed, before = edit.changed.clone(), self.blanks(edit.rows)
        blank, valid = edit.blank | (before & ~changed), x.new_ones(len(x), dtype=torch.bool)
        for rule in self.rules:
            column, parts, value = rule.column, rule.parts.any(0), self.computed(rule, point)
            moved, void = changed[:, parts].any(1), blank[:, parts].any(1)
            valid &= ~moved | torch.where(void, self.blankable[column], value.isfinite())
            value = torch.where(void, self.layout.fill[column], value)
            point[:, column] = torch.where(moved, value, x[:, column])
            blank[:, column] = torch.where(moved, void, before[:, column])
            deleted[:, column] = blank[:, column] & ~before[:, column]
            changed[:, column] = blank[:, column] != before[:, column]
            changed[:, column] |= ~same(point[:, column], x[:, column])
        return replace(edit, point=point, deleted=deleted), valid

    def allows(self, edit: Edit) -> Tensor:
        followed, valid = self._followed(edit)
        return valid & same(followed.point, edit.point).all(1)

    def mend(self, edit: Edit, attempt: int = 0) -> Edit:
        return self._followed(edit)[0]

    def enclose(self, rows: Rows) -> Enclosure:
        """Bound each derived cell by interval arithmetic, over all that its parts can be."""
        layout, x, options, before = self.layout, rows.x, rows.options, self.blanks(rows)
        levels = torch.where((x == 1) | options.level, self.values, torch.nan)
        given = torch.where(options.deletion & ~layout.blanked, options.deleted, torch.nan)
        least, most = (  # of each cell's value as a part; NaN if it has none
            torch.where(layout.category, levels, pick(end.masked_fill(before, torch.nan), given))
            for pick, end in ((torch.fmin, rows.low), (torch.fmax, rows.high))
        )
        blank = before | options.no_level | (options.deletion & layout.blanked)
        moves = (rows.low < rows.high) | options.level | options.no_level | options.deletion
        found = Enclosure(rows.low.clone(), rows.high.clone(), *blank.new_zeros(2, *blank.shape))
        for column, formula, parts in self.rules:
            lows = np.array([np.fmin.reduce(array(least[:, part]), 1) for part in parts])
            highs = np.array([np.fmax.reduce(array(most[:, part]), 1) for part in parts])
            moved, void = moves[:, parts.any(0)].any(1), blank[:, parts.any(0)].any(1)
            valued = moved & torch.from_numpy(~np.isnan(lows).any(0)).to(moved)
            low, high = (torch.from_numpy(end).to(x) for end in formula.between(lows, highs))
            wild = valued & ~((high - low).abs() < torch.inf)
            low, high = (end.masked_fill(wild | ~valued, torch.nan) for end in (low, high))
            own = x[:, column].masked_fill(before[:, column], torch.nan)
            least[:, column], most[:, column] = low.fmin(own), high.fmax(own)
            moves[:, column], blank[:, column] = moved, (moved & void) | before[:, column]
            found.may_blank[:, column] = moved & void & self.blankable[column]
            found.unbounded[:, column] = wild
            fill = torch.where(found.may_blank[:, column], layout.fill[column], x[:, column])
            found.low[:, column] = low.fmin(x[:, column]).fmin(fill)
            found.high[:, column] = high.fmax(x[:, column]).fmax(fill)
        return found

    def narrow(self, rows: Rows) -> tuple[Tensor, Tensor]:
        low, high, *_ = self.enclose(rows)
        return low, high

    def write(self, program: RowProgram) -> None:
        blank, values = array(self.blanks(program.rows)[0]), array(self.values)
        for column, formula, parts in self.rules:
            columns = [np.flatnonzero(part) for part in array(parts)]
            grid = Grid(program, column, formula, columns, values, blank)
            grid.write()
            program.cuts.append(grid.refine)
            if not (self.blankable[column] or blank[column]):
                program.equate(program.deleted[[column]], 0.0)
