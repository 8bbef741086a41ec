"""A formula in a mixed-integer program: its parts' ranges are cut into pieces, and it is enclosed
on each combination of them. That is exact where every piece is one whole number or level."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robusta_cli.threats.formulas import Formula
from robusta_cli.verify.program import Sums
from robusta_cli.verify.row_program import RowProgram, array

EXACT_CASES, MOST_CASES = 200, 5000  # combinations of pieces
PIECES = 4  # of a range that is not cut into its whole numbers
WINDOWS = 0.5 ** np.arange(2, 18)  # around a solution, as shares of each part's range


class _Cases(NamedTuple):
    """The states that one part may be in. The first is the row's own, and a blank is NaN."""

    chosen: Sums
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class Grid:
    program: RowProgram
    column: int
    formula: Formula
    parts: list[np.ndarray]  # the columns of each
    values: np.ndarray  # (m,) what each column counts as
    blank: np.ndarray  # (m,) to begin with

    def write(self) -> None:
        program, firsts = self.program, [part[0] for part in self.parts]
        low, high = program.low[firsts], program.high[firsts]
        few = np.prod(np.nan_to_num(high - low)[program.integer[firsts]] + 1) <= EXACT_CASES
        pieces = PIECES if (low < high).sum() < PIECES else 1
        self._tie(np.linspace(low, high, pieces + 1).T, whole=bool(few))

    def refine(self, solution: np.ndarray) -> bool:
        """Rule out a solution that is off the formula, by the widest pieces around it that do."""
        program, firsts = self.program, [part[0] for part in self.parts]
        cells = (program.change.at(solution) + np.nan_to_num(program.x)) * self.values
        found, point = cells[self.column], np.array([cells[part].sum() for part in self.parts])
        low, high = program.low[firsts], program.high[firsts]
        half = np.nan_to_num(high - low)[:, None] * WINDOWS
        least, most = self.formula.between(point[:, None] - half, point[:, None] + half)
        slack = 1e-5 * (program.high - program.low)[self.column]
        off = (found < least - slack) | (found > most + slack)
        still = abs(found - program.x[self.column]) <= slack
        still &= (abs(program.change.at(solution))[np.concatenate(self.parts)] < 1e-12).all()
        if still or not off.any() or program.deleted.at(solution)[self.column] > 0.5:
            return False
        near = point + half[:, off.argmax()] * np.array([[-1], [0], [1]])
        return self._tie(np.vstack([low, near.clip(low, high), high]).T, whole=False)

    def _tie(self, edges: np.ndarray, whole: bool) -> bool:
        """`edges` (parts, k) cut the numbers' ranges, but for `whole` ones if those are few."""
        program, column = self.program, self.column
        cases = [self._cases(*pair, whole) for pair in zip(self.parts, edges, strict=True)]
        sizes = [len(each.low) for each in cases]
        if np.prod(sizes, dtype=float) > MOST_CASES:
            return False
        grid = np.array(list(np.ndindex(*sizes))).T
        chosen, pairs = program.shares(grid.shape[1]), list(zip(cases, grid, strict=True))
        for each, places in pairs:
            program.equate(chosen.grouped(places, len(each.low)), each.chosen)
        lows = np.array([each.low[places] for each, places in pairs])
        low, high = self.formula.between(lows, np.array([each.high[at] for each, at in pairs]))
        # The program counts a blank as deleted, and a deleted cell as not moved.
        void = np.isnan(lows).any(0)
        still, void[0] = void | (np.arange(len(void)) == 0), self.blank[column]
        program.equate(program.deleted[[column]], chosen.mixed(void[None]))
        if column in program.free:
            x, least, most = program.x[column], program.low[column], program.high[column]
            low, high = np.fmax(low, least), np.fmin(high, most)
            program.confine(column, chosen, np.where(still, x, low), np.where(still, x, high))
        return True

    def _cases(self, own: np.ndarray, edges: np.ndarray, whole: bool) -> _Cases:
        program, layout, column = self.program, self.program.layout, own[0]
        if layout.category[column]:
            values, levels = self.values[own], array(program.rows.options.level[0])[own]
            now, low, high = values @ np.nan_to_num(program.x[own]), values[levels], values[levels]
            others, gone = program.level[own[levels]], program.blank[[column]]
        else:
            now, edges = program.x[column], np.unique(edges)
            low, high, gone = edges[:-1], edges[1:], program.deleted[[column]]
            if program.integer[column] and len(low):
                low, high = np.ceil(low), np.floor(high)
                if whole:
                    low = high = np.setdiff1d(np.arange(low[0], high[-1] + 1), now)
                low, high = low[low <= high], high[low <= high]
            others = program.switches(len(low))
        stays = 1 - others.total() - gone
        program.require(stays)
        first = np.nan if self.blank[column] else now
        last = np.nan if layout.blanked[column] else program.gone[column]
        if self.blank[column] and layout.derived[column]:  # here the blank is the row's own state
            stays, gone, last = gone, stays, now
        chosen = Sums.stack(stays, others, gone)
        if column in program.free:
            program.confine(column, chosen, np.r_[now, low, now], np.r_[now, high, now])
        kept = np.r_[True, np.ones(len(low), bool), program.range_of(gone)[1] > 0]
        return _Cases(chosen[kept], np.r_[first, low, last][kept], np.r_[first, high, last][kept])
