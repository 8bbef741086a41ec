"""What ties the columns of a row together: a ball, and linear relations. All on cells."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from robusta_cli.threats.spec.resolved import ROUNDING

REPAIRS = 3  # mending the ball can break a relation, and the other way round


@dataclass(frozen=True)
class Joint:
    """Changes have a length of at most `radius`, and `weights @ row <= bounds`.

    A deletion has no length. A relation does not bind where one of its cells is blank, and a row
    that breaks it to begin with may not break it further. Other tensors have a value per column.
    """

    radius: float  # infinite without a ball
    power: int
    cost: Tensor
    weights: Tensor  # (relations, m)
    bounds: Tensor
    feature: Tensor
    category: Tensor
    integer: Tensor
    deletions: int
    deletable: Tensor
    blanked: Tensor  # whether a deleted cell is a blank, and not a value that the user gave

    def restrict(self, columns: Tensor) -> "Joint | None":
        """A relation goes with any of its columns, since the attacker may use that to mend it."""
        kept = (self.weights[:, columns] != 0).sum(1) == (self.weights != 0).sum(1)
        names = ("cost", "category", "integer", "deletable", "blanked")
        joint = replace(
            self,
            weights=self.weights[kept][:, columns],
            bounds=self.bounds[kept],
            feature=self.feature[columns].unique(return_inverse=True)[1],
            **{name: getattr(self, name)[columns] for name in names},
        )
        return joint if kept.any() or self.radius < math.inf else None

    def around(self, x: Tensor, low: Tensor, high: Tensor) -> "JointRegion":
        return JointRegion(self, x, low, high)

    def per_feature(self, values: Tensor) -> Tensor:
        """Give each column the sum over the columns of its feature."""
        values = values.double()
        return torch.zeros_like(values).index_add_(-1, self.feature, values)[..., self.feature]


@dataclass(frozen=True)
class JointRegion:
    """Those limits around the rows `x`, whose box runs from `low` to `high`."""

    joint: Joint
    x: Tensor
    low: Tensor
    high: Tensor

    def allows(self, point: Tensor) -> Tensor:
        joint = self.joint
        inside = self._spent(point).sum(1) <= (joint.radius * (1 + ROUNDING)) ** joint.power
        return inside & (self._excess(point) <= 0).all(1)

    def repair(self, point: Tensor) -> Tensor:
        """Return allowed rows near `point`, or else the rows as they were."""
        point, part = point.clone(), self
        rows = torch.arange(len(point), device=point.device)
        for attempt in range(REPAIRS + 1):
            rows = rows[~part.allows(point[rows])]
            if not len(rows):
                break
            part = self.joint.around(self.x[rows], self.low[rows], self.high[rows])
            mended = part._related(part._shrunk(point[rows], 0.95**attempt))
            point[rows] = mended if attempt < REPAIRS else part.x
        return point

    def limits(self) -> Tensor:
        """Return the most (n, relations) that each weighted sum may be; infinite if void."""
        sums = self.x.nan_to_num() @ self.joint.weights.T
        return torch.maximum(sums, self.joint.bounds).masked_fill(self._void(self.x), torch.inf)

    def broken(self) -> Tensor:
        """Return which relations (n, relations) the rows break as they are, rounding apart."""
        x, joint = self.x.nan_to_num(), self.joint
        slack = 1e-6 * (x.abs() @ joint.weights.abs().T)
        return (x @ joint.weights.T > joint.bounds + slack) & ~self._void(self.x)

    def _empty(self, point: Tensor) -> Tensor:
        return self.joint.category & (self.joint.per_feature(point.nan_to_num()) == 0)

    def _leapt(self, point: Tensor) -> Tensor:
        """The numbers outside the box, which can only have been deleted."""
        return ~self.joint.category & ~((self.low <= point) & (point <= self.high))

    def _void(self, point: Tensor) -> Tensor:
        blank = self._empty(point) | point.isnan() | (self._leapt(point) & self.joint.blanked)
        involved = self.joint.per_feature(self.joint.weights != 0)
        return blank.double() @ involved.T > 0

    def _excess(self, point: Tensor) -> Tensor:
        weights, values = self.joint.weights, point.nan_to_num()
        excess = values @ weights.T - self.limits()
        rounding = ROUNDING * 1e-3 * (values.abs() @ weights.abs().T)
        return excess.masked_fill(self._void(point) | (excess <= rounding), 0)

    def _spent(self, point: Tensor) -> Tensor:
        """Return each column's part of the length, raised to the norm's power."""
        joint, change = self.joint, (point - self.x).nan_to_num().abs()
        leapt = self._leapt(point) & ~self.x.isnan()
        flipped = change / joint.per_feature(change).clamp(min=1)  # sums to one in a feature
        if joint.deletions:
            emptied = flipped * (self._empty(point) & joint.deletable)
            spare = joint.deletions - leapt.sum(1, keepdim=True)
            order = (emptied * joint.cost).argsort(1, descending=True).argsort(1)
            flipped = flipped - emptied * (order < spare)
        moved = change.masked_fill(leapt, 0) ** joint.power
        return torch.where(joint.category, flipped, moved) * joint.cost**joint.power

    def _shrunk(self, point: Tensor, share: float) -> Tensor:
        """Pull the numbers back into `share` of what the flips leave of the ball."""
        joint, spent = self.joint, self._spent(point)
        whole = (joint.radius * (1 + ROUNDING / 2)) ** joint.power
        flips, moves = ((spent * kind).sum(1, True) for kind in (joint.category, ~joint.category))
        left = torch.where(flips > whole, whole, whole - flips)
        factor = torch.where(moves > left, share * (left / moves) ** (1 / joint.power), 1)
        near = self.x + factor * (point - self.x)
        rounded = torch.where(point > self.x, near.floor(), near.ceil())
        rounded = rounded.clamp(torch.minimum(self.x, point), torch.maximum(self.x, point))
        near = torch.where(joint.integer, rounded, near)
        point = torch.where(joint.category | self._leapt(point) | (factor == 1), point, near)
        return torch.where(joint.category & (flips > whole), self.x, point)

    def _related(self, point: Tensor) -> Tensor:
        """Mend each relation in turn, first by the columns that the attack has left alone."""
        joint, free = self.joint, ~self._leapt(point) & ~self.joint.category
        untouched = point == self.x
        for relation in (self._excess(point) > 0).any(0).nonzero()[:, 0].tolist():
            weights, excess = joint.weights[relation], self._excess(point)[:, relation]
            used = (weights * free.any(0)).nonzero()[:, 0]
            columns = used[(joint.cost[used] / weights[used].abs()).argsort()].tolist()
            for usable in (free & untouched, free):
                for column in columns:
                    now, weight = point[:, column], weights[column]
                    wanted = now - excess / weight
                    if joint.integer[column]:
                        wanted = (wanted * weight.sign() + ROUNDING).floor() * weight.sign()
                    wanted = wanted.clamp(self.low[:, column], self.high[:, column])
                    moves = usable[:, column] & (excess > 0)
                    excess = torch.where(moves, excess + (wanted - now) * weight, excess)
                    point[:, column] = torch.where(moves, wanted, now)
        return point
