"""Relations that the attacker must keep between the columns of a row."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks.edit import Edit, Layout, Rows
from robusta_cli.threats.spec import ROUNDING
from robusta_cli.verify.row_program import RowProgram, array

SUMMING = 1e-12  # what a sum may be off by, as a share of its terms
AS_SAVED = 1e-6  # the same, for numbers from a file


@dataclass(frozen=True)
class Relations:
    """Clauses of inequalities `weights @ row <= bounds`. One inequality of each must hold.

    A clause does not bind where one of its cells is blank, and a row that breaks it to begin
    with may not break it further. All but `weights` and `cost` are (inequalities,).
    """

    layout: Layout
    weights: Tensor  # (inequalities, m)
    bounds: Tensor
    strict: Tensor
    premise: Tensor  # whether it says that an `if` does not apply
    clause: Tensor  # in order
    cost: Tensor  # (m,) of a unit, so that the cheapest column mends a relation

    def restrict(self, columns: Tensor) -> "Relations | None":
        """A clause goes with any of its columns, since the attacker may use that to mend it."""
        lost = (self.weights[:, columns] != 0).sum(1) < (self.weights != 0).sum(1)
        if not (kept := ~self._any(lost)).any():
            return None
        names = ("bounds", "strict", "premise", "clause")
        return replace(
            self,
            layout=self.layout.restrict(columns),
            weights=self.weights[kept][:, columns],
            cost=self.cost[columns],
            **{name: getattr(self, name)[kept] for name in names},
        )

    def scaled(self, factor: float) -> "Relations":
        return self

    @cached_property
    def _lone(self) -> Tensor:
        return self.clause.bincount()[self.clause] == 1

    def _any(self, marks: Tensor) -> Tensor:
        """Say of each inequality whether any of its clause is marked."""
        if self._lone.all():
            return marks
        counts = marks.new_zeros(*marks.shape[:-1], int(self.clause[-1]) + 1, dtype=torch.long)
        return counts.index_add_(-1, self.clause, marks.long())[..., self.clause] > 0

    @cached_property
    def involved(self) -> Tensor:
        """The columns (inequalities, m) of the features in each one's clause."""
        return self._any((self.layout.per_feature(self.weights != 0) > 0).T).T

    def _void(self, blank: Tensor) -> Tensor:
        return blank.double() @ self.involved.double().T > 0

    def _excess(self, x: Tensor, bounds: Tensor, strict: Tensor, slack: float = SUMMING) -> Tensor:
        """Return how far (n, inequalities) each sum must fall; 0 where the inequality holds."""
        x = x.nan_to_num()
        excess, size = x @ self.weights.T - bounds, x.abs() @ self.weights.abs().T
        holds = torch.where(strict, excess < 0, excess <= slack * size)
        return (excess + strict * ROUNDING * (size + (size == 0))).masked_fill(holds, 0)

    def broken(self, rows: Rows) -> Tensor:
        """Return the inequalities (n, inequalities) of the clauses that rows break as they are."""
        void = self._void(self.layout.empty(rows.x) | rows.x.isnan())
        return ~(self._any(self._excess(rows.x, self.bounds, self.strict, AS_SAVED) == 0) | void)

    def _terms(self, rows: Rows) -> tuple[Tensor, ...]:
        """Return each row's own bounds, infinite if void, and which of them are strict."""
        if "relations" not in rows.memo:
            sums = rows.x.nan_to_num() @ self.weights.T
            holds = self._excess(rows.x, self.bounds, self.strict) == 0
            eased = torch.where(holds, sums > self.bounds, ~(self._any(holds) | self.premise))
            void = self._void(self.layout.empty(rows.x) | rows.x.isnan())
            bounds = torch.where(eased, sums, self.bounds).masked_fill(void, torch.inf)
            rows.memo["relations"] = bounds, self.strict & ~eased
        return rows.memo["relations"]

    def bounds_for(self, rows: Rows) -> Tensor:
        """Return the most (n, inequalities) that each sum may be. A strict bound is the next whole
        number where the sum is always whole, and otherwise itself."""
        (bounds, strict), layout = self._terms(rows), self.layout
        whole = (layout.integer | layout.category) & (rows.x % 1 == 0)
        fractions = (~whole).double() @ (self.weights != 0).double().T + (self.weights % 1).sum(1)
        return torch.where(strict & (fractions == 0), bounds.ceil() - 1, bounds)

    def _unmet(self, edit: Edit) -> Tensor:
        bounds, strict = self._terms(edit.rows)
        excess = self._excess(edit.point, bounds, strict)
        return excess.masked_fill(self._any(excess == 0) | self._void(edit.blank), 0)

    def allows(self, edit: Edit) -> Tensor:
        return (self._unmet(edit) == 0).all(1)

    def mend(self, edit: Edit, attempt: int) -> Edit:
        """Mend each clause in turn, first by the columns that the attack has left alone."""
        rows, layout, point = edit.rows, self.layout, edit.point.clone()
        free, (_, strict) = ~(edit.deleted | layout.category | layout.derived), self._terms(rows)
        untouched = point == rows.x
        for clause in self.clause[self._unmet(edit).any(0)].unique().tolist():
            own = (self.clause == clause).nonzero()[:, 0].flip(0)
            chosen = own[attempt % len(own)]
            weights = self.weights[chosen]
            excess = self._unmet(replace(edit, point=point))[:, chosen]
            used = (weights * free.any(0)).nonzero()[:, 0]
            columns = used[(self.cost[used] / weights[used].abs()).argsort()].tolist()
            for usable in (free & untouched, free):
                for column in columns:
                    now, weight = point[:, column], weights[column]
                    wanted = now - excess / weight
                    if layout.integer[column]:
                        slack = ROUNDING * ~strict[:, chosen]
                        wanted = (wanted * weight.sign() + slack).floor() * weight.sign()
                    wanted = wanted.clamp(rows.low[:, column], rows.high[:, column])
                    moves = usable[:, column] & (excess > 0)
                    excess = torch.where(moves, excess + (wanted - now) * weight, excess)
                    point[:, column] = torch.where(moves, wanted, now)
        return replace(edit, point=point)

    def narrow(self, rows: Rows) -> tuple[Tensor, Tensor]:
        """A lone inequality that no swap touches leaves a column what the others can spare."""
        options, low, high = rows.options, rows.low.clone(), rows.high.clone()
        swapped = options.level | options.no_level | options.deletion | self.layout.derived
        bounds = self.bounds_for(rows).masked_fill(self._void(swapped), torch.inf)
        for index in self._lone.nonzero()[:, 0].tolist():
            used = self.weights[index].nonzero()[:, 0]
            weights = self.weights[index, used]
            start = torch.where(weights > 0, low[:, used], high[:, used])
            size = torch.maximum(low[:, used].abs(), high[:, used].abs()) @ weights.abs()
            spare = bounds[:, index] - start @ weights + 10 * SUMMING * size
            end = start + spare[:, None] / weights
            low[:, used] = torch.where((weights < 0) & (end > low[:, used]), end, low[:, used])
            high[:, used] = torch.where((weights > 0) & (end < high[:, used]), end, high[:, used])
        return self.layout.within(rows, low, high)

    def write(self, program: RowProgram) -> None:
        """An inequality is waived by a blank, or by a switch. One of each clause has none on."""
        bounds = array(self.bounds_for(program.rows)[0])
        binds, x = bounds < np.inf, np.nan_to_num(program.x)
        weights, clause = array(self.weights)[binds], array(self.clause)[binds]
        room = bounds[binds] - weights @ x + SUMMING * abs(weights) @ abs(x)
        excess = program.change.mixed(weights) - room
        sizes = np.bincount(clause)
        shared = np.flatnonzero(sizes[clause] > 1)
        waived = program.switches(len(shared)).grouped(shared, len(clause))
        blanks = program.blank.mixed(array(self.involved & self.layout.first)[binds])
        program.require(
            (waived + blanks) * program.range_of(excess)[1].clip(0) - excess,
            (sizes - 1).clip(0) - waived.grouped(clause, len(sizes)),
        )
