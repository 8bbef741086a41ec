"""The one interface behind which ℓ∞ balls, per-column budgets, flips and deletion sit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from robusta_cli.threats.region.ball import Ball
from robusta_cli.threats.region.box import Box
from robusta_cli.threats.region.limit import Edit, Layout, Limit
from robusta_cli.threats.region.relations import Relations
from robusta_cli.threats.region.swaps import Swaps

REPAIRS = 3  # mending one limit can break another
Kind = TypeVar("Kind")


@dataclass(frozen=True)
class Threat:
    """What an attacker may do to a row: move within `box`, then make each kind of `swaps`.

    Those two hold all that the `limits` allow, so a proof or a training may ignore these.
    """

    box: Box
    swaps: tuple[Swaps, ...] = ()
    attackers: Tensor | None = None  # which classes attack; all by default
    limits: tuple[Limit, ...] = ()
    layout: Layout | None = None  # only on cells, where limits need it

    @staticmethod
    def none(columns: Tensor) -> "Threat":
        """An attacker who can do nothing to these columns."""
        return Threat(Box.ball(torch.zeros(len(columns), device=columns.device)))

    def restrict(self, columns: Tensor) -> "Threat":
        """Return the same threat, against a model that sees only `columns`."""
        swaps = (kind.restrict(columns) for kind in self.swaps)
        useful = tuple(kind for kind in swaps if kind.count and kind.legal.any())
        limits = tuple(filter(None, (limit.restrict(columns) for limit in self.limits)))
        layout = self.layout and self.layout.restrict(columns)
        return Threat(self.box.restrict(columns), useful, self.attackers, limits, layout)

    def scaled(self, factor: float) -> "Threat":
        swaps = tuple(replace(kind, count=round(kind.count * factor)) for kind in self.swaps)
        limits = tuple(limit.scaled(factor) for limit in self.limits)
        return replace(self, box=self.box.scaled(factor), swaps=swaps, limits=limits)

    def _limit(self, kind: type[Kind]) -> Kind | None:
        return next((limit for limit in self.limits if isinstance(limit, kind)), None)

    @property
    def ball(self) -> Ball | None:
        return self._limit(Ball)

    @property
    def relations(self) -> Relations | None:
        return self._limit(Relations)

    def attacks(self, labels: Tensor) -> Tensor:
        """Return which rows the attacker controls."""
        if self.attackers is None:
            return torch.ones_like(labels, dtype=torch.bool)
        return self.attackers[labels]

    def around(self, x: Tensor, labels: Tensor) -> "Region":
        low, high = self.box.limits(x) if self.continuous else (x, x)
        active = self.attacks(labels)
        if self.attackers is not None:
            low, high = (torch.where(active[:, None], limit, x) for limit in (low, high))
        return Region(self, x, labels, low, high, active)

    @cached_property
    def movable(self) -> Tensor:
        """Which columns the box lets move."""
        return self.box.movable

    @cached_property
    def continuous(self) -> bool:
        return bool(self.movable.any())

    @property
    def swap_count(self) -> int:
        return sum(kind.count for kind in self.swaps)


@dataclass(frozen=True)
class Region:
    """All that a threat can make of the rows `x`."""

    threat: Threat
    x: Tensor
    labels: Tensor
    low: Tensor
    high: Tensor
    active: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "Region":
        per_row = (self.x, self.labels, self.low, self.high, self.active)
        return Region(self.threat, *(values[rows] for values in per_row))

    def through(self, rising: Callable[[Tensor], Tensor], columns: Tensor) -> "Region":
        """Return the region behind a map that never falls, whose outputs each read one of
        `columns`. It is for bounds: its limits and swaps hold, but it cannot step or snap."""
        swaps = tuple(
            replace(kind.restrict(columns), blank=rising(kind.blank.to(self.x.dtype)))
            for kind in self.threat.swaps
        )
        threat = Threat(self.threat.box.restrict(columns), swaps, self.threat.attackers)
        x, low, high = map(rising, (self.x, self.low, self.high))
        return Region(threat, x, self.labels, low, high, self.active)

    def _edit(self, point: Tensor) -> Edit:
        assert self.threat.layout
        return Edit(self.threat.layout, self, point)

    def allows(self, point: Tensor) -> Tensor:
        """Return which rows, given that they obey the box and the swaps, obey the limits too."""
        allowed = torch.ones_like(self.active)
        for limit in self.threat.limits:
            allowed &= limit.allows(self._edit(point))
        return allowed

    def repair(self, point: Tensor) -> Tensor:
        """Bring rows of the box and the swaps within the limits, or else back to what they were."""
        if not self.threat.limits:
            return point
        point, part = point.clone(), self
        rows = torch.arange(len(point), device=point.device)
        for attempt in range(REPAIRS + 1):
            if not len(rows := rows[~part.allows(point[rows])]):
                break
            part, mended = self[rows], point[rows]
            for limit in self.threat.limits:
                mended = limit.mend(part._edit(mended), attempt)
            point[rows] = mended if attempt < REPAIRS else part.x
        return point

    def cost(self, point: Tensor) -> Tensor:
        """Return what each allowed row of cells costs: under a ball the length of its change, and
        otherwise the greatest share that it takes of a budget, of the flips or of the deletions."""
        edit, threat = self._edit(point), self.threat
        if threat.ball:
            return threat.ball.length(edit)
        change, (down, up) = (point - self.x).nan_to_num(), threat.box.allowance(self.x)
        moved = (change != 0) & ~edit.deleted & ~edit.layout.category
        shares = torch.where(moved, change.abs() / torch.where(change > 0, up, down), 0).amax(1)
        counts = {kind.flips: kind.count for kind in threat.swaps}
        flips, deletions = counts.get(True, 0), counts.get(False, 0)
        # An emptied category may have been flipped or deleted: `either` counts it once.
        swapped = change.abs() / edit.layout.per_feature(change.abs()).clamp(min=1)
        swapped = swapped * edit.layout.category
        flipped, either = ((swapped * kind).sum(1) for kind in (~edit.empty, edit.empty))
        deleted = (edit.deleted & ~self.x.isnan()).sum(1).to(flipped)
        as_flips = torch.arange(flips + 1).to(flipped)[:, None].minimum(either)
        needed = torch.maximum(
            ((flipped + as_flips) / flips).nan_to_num(),
            ((deleted + either - as_flips) / deletions).nan_to_num(),
        )
        return torch.maximum(shares, needed.amin(0))

    @cached_property
    def radius(self) -> Tensor:
        """The length that steps are measured in: ε, for a ball."""
        return self.threat.box.radius(self.x, self.low, self.high)

    def random_start(self, rng: torch.Generator) -> Tensor:
        noise = torch.rand(self.x.shape, generator=rng).to(self.x.device)
        return self.step(self.x, noise.mul_(2).sub_(1))

    def step(self, point: Tensor, direction: Tensor) -> Tensor:
        """Move by `direction` radii, and stay in the box."""
        return torch.addcmul(point, direction, self.radius).clamp_(self.low, self.high)

    def snap(self, point: Tensor) -> Tensor:
        """Make a point of the box a valid row."""
        snapped = self.threat.box.snap(point, self.x)
        return point if snapped is point else snapped.clamp(self.low, self.high)

    def swap(self, point: Tensor, direction: Tensor) -> Tensor:
        for kind in self.threat.swaps:
            point = kind.best(point, direction, self.active)
        return point

    def worst_point(self, direction: Tensor) -> Tensor:
        """Return the allowed rows that go farthest along `direction`: a linear model's worst.

        A stack of directions gives a stack of rows.
        """
        # To overshoot and clamp is exact, and ten times as quick as `torch.where`.
        beyond = torch.add(self.x, direction.sign(), alpha=torch.finfo(self.x.dtype).max)
        return self.swap(beyond.clamp_(self.low, self.high), direction)

    def max_rise(self, directions: Tensor) -> Tensor:
        """Bound from above the rise (n, d) along each of `directions` (n or 1, d, m)."""
        middle, half = (self.low + self.high) / 2 - self.x, (self.high - self.low) / 2
        rise = along(directions, middle) + along(directions.abs(), half)
        for kind in self.threat.swaps:
            rise = rise + kind.max_rise(self.x[:, None], directions) * self.active[:, None]
        return rise

    reach, farthest = max_rise, worst_point  # their names in released plug-ins


def along(directions: Tensor, x: Tensor) -> Tensor:
    """Return the products (n, d) of `directions` (n or 1, d, m) with the rows `x`."""
    return x @ directions[0].T if len(directions) == 1 else (directions @ x[:, :, None])[:, :, 0]
