"""Linear relations that the attacker must keep between the columns of a row."""

from dataclasses import dataclass

import torch
from torch import Tensor

from robusta_cli.threats.region.limit import Edit, Layout, Rows
from robusta_cli.threats.spec.resolved import ROUNDING


@dataclass(frozen=True)
class Relations:
    """`weights @ row <= bounds`. A relation does not bind where one of its cells is blank, and a
    row that breaks it to begin with may not break it further."""

    layout: Layout
    weights: Tensor  # (relations, m)
    bounds: Tensor
    cost: Tensor  # (m,) of a unit, so that the cheapest column mends a relation

    def restrict(self, columns: Tensor) -> "Relations | None":
        """A relation goes with any of its columns, since the attacker may use that to mend it."""
        kept = (self.weights[:, columns] != 0).sum(1) == (self.weights != 0).sum(1)
        if not kept.any():
            return None
        layout, weights = self.layout.restrict(columns), self.weights[kept][:, columns]
        return Relations(layout, weights, self.bounds[kept], self.cost[columns])

    def scaled(self, factor: float) -> "Relations":
        return self

    def bounds_for(self, rows: Rows) -> Tensor:
        """Return the most (n, relations) that each weighted sum may be; infinite if void."""
        sums, void = rows.x.nan_to_num() @ self.weights.T, self._void(self._start(rows))
        return torch.maximum(sums, self.bounds).masked_fill(void, torch.inf)

    def broken(self, rows: Rows) -> Tensor:
        """Return which relations (n, relations) the rows break as they are, rounding apart."""
        x = rows.x.nan_to_num()
        slack = 1e-6 * (x.abs() @ self.weights.abs().T)
        return (x @ self.weights.T > self.bounds + slack) & ~self._void(self._start(rows))

    def allows(self, edit: Edit) -> Tensor:
        return (self._excess(edit) <= 0).all(1)

    def mend(self, edit: Edit, attempt: int) -> Tensor:
        """Mend each relation in turn, first by the columns that the attack has left alone."""
        rows, point, free = edit.rows, edit.point.clone(), ~edit.deleted & ~self.layout.category
        untouched = point == rows.x
        for relation in (self._excess(edit) > 0).any(0).nonzero()[:, 0].tolist():
            weights = self.weights[relation]
            excess = self._excess(Edit(self.layout, rows, point))[:, relation]
            used = (weights * free.any(0)).nonzero()[:, 0]
            columns = used[(self.cost[used] / weights[used].abs()).argsort()].tolist()
            for usable in (free & untouched, free):
                for column in columns:
                    now, weight = point[:, column], weights[column]
                    wanted = now - excess / weight
                    if self.layout.integer[column]:
                        wanted = (wanted * weight.sign() + ROUNDING).floor() * weight.sign()
                    wanted = wanted.clamp(rows.low[:, column], rows.high[:, column])
                    moves = usable[:, column] & (excess > 0)
                    excess = torch.where(moves, excess + (wanted - now) * weight, excess)
                    point[:, column] = torch.where(moves, wanted, now)
        return point

    def _start(self, rows: Rows) -> Edit:
        return Edit(self.layout, rows, rows.x)

    def _void(self, edit: Edit) -> Tensor:
        return edit.blank.double() @ self.layout.per_feature(self.weights != 0).T > 0

    def _excess(self, edit: Edit) -> Tensor:
        values = edit.point.nan_to_num()
        excess = values @ self.weights.T - self.bounds_for(edit.rows)
        rounding = ROUNDING * 1e-3 * (values.abs() @ self.weights.abs().T)
        return excess.masked_fill(self._void(edit) | (excess <= rounding), 0)
