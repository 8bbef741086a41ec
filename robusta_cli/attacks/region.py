"""A threat on a classifier's columns, in torch: a box, and then flips and deletions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from robusta_cli.attacks.budgets import Box, Swaps


@dataclass(frozen=True)
class TensorThreat:
    """What an attacker may do to a row: move within `box`, then make each kind of `swaps`."""

    box: Box
    swaps: tuple[Swaps, ...] = ()
    attackers: Tensor | None = None  # which classes attack; all by default

    @staticmethod
    def none(columns: Tensor) -> "TensorThreat":
        """An attacker who can do nothing to these columns."""
        return TensorThreat(Box.ball(torch.zeros(len(columns), device=columns.device)))

    def restrict(self, columns: Tensor) -> "TensorThreat":
        """Return the same threat, against a model that sees only `columns`."""
        swaps = (kind.restrict(columns) for kind in self.swaps)
        useful = tuple(kind for kind in swaps if kind.count and kind.legal.any())
        return TensorThreat(self.box.restrict(columns), useful, self.attackers)

    def scaled(self, factor: float) -> "TensorThreat":
        swaps = tuple(replace(kind, count=round(kind.count * factor)) for kind in self.swaps)
        return replace(self, box=self.box.scaled(factor), swaps=swaps)

    def attacks(self, labels: Tensor) -> Tensor:
        """Return which rows the attacker controls."""
        if self.attackers is None:
            return torch.ones_like(labels, dtype=torch.bool)
        return self.attackers[labels]

    def around(self, x: Tensor, labels: Tensor) -> "TensorRegion":
        active = self.attacks(labels)
        if not self.continuous:
            return TensorRegion(self, x, labels, x, x, active)
        low, high = self.box.limits(x)
        if self.attackers is not None:
            low = torch.where(active[:, None], low, x)
            high = torch.where(active[:, None], high, x)
        return TensorRegion(self, x, labels, low, high, active)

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


class Rules(Protocol):
    """What a table's threat asks of some rows beyond the box and the swaps."""

    def __getitem__(self, rows: Tensor | slice) -> "Rules": ...

    def project(self, point: Tensor) -> Tensor:
        """Return allowed rows near the point, or else the rows as they were."""

    def ball_shares(self, moves: Tensor, columns: Tensor) -> Tensor | None:
        """Return the share of the ball that each move of its column takes; None without a ball."""


@dataclass(frozen=True)
class TensorRegion:
    """All that a threat can make of the rows `x`.

    The box and the swaps hold all that the `rules` allow, so a proof may ignore those.
    """

    threat: TensorThreat
    x: Tensor
    labels: Tensor
    low: Tensor
    high: Tensor
    active: Tensor
    rules: Rules | None = None

    def __getitem__(self, rows: Tensor | slice) -> "TensorRegion":
        return TensorRegion(
            self.threat,
            self.x[rows],
            self.labels[rows],
            self.low[rows],
            self.high[rows],
            self.active[rows],
            self.rules and self.rules[rows],
        )

    def through(self, rising: Callable[[Tensor], Tensor], columns: Tensor) -> "TensorRegion":
        """Return the region behind a map that never falls, whose outputs each read one of
        `columns`. It is for bounds: its limits and swaps hold, but it cannot step or snap."""
        swaps = tuple(
            replace(kind.restrict(columns), blank=rising(kind.blank.to(self.x.dtype)))
            for kind in self.threat.swaps
        )
        threat = TensorThreat(self.threat.box.restrict(columns), swaps, self.threat.attackers)
        return TensorRegion(
            threat, rising(self.x), self.labels, rising(self.low), rising(self.high), self.active
        )

    def hull(self) -> tuple[Tensor, Tensor]:
        """Return a box around all the numbers that moves and swaps can leave in the columns."""
        low = self.low
        high = self.high
        for kind in self.threat.swaps:
            least, most = kind.hull(self.x, self.active)
            low = torch.minimum(low, least)
            high = torch.maximum(high, most)
        return low, high

    def project(self, point: Tensor) -> Tensor:
        """Make rows of the box and the swaps obey the whole threat."""
        for kind in self.threat.swaps:
            point = kind.without_chains(self.x, point)
        return self.rules.project(point) if self.rules else point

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
        middle = (self.low + self.high) / 2 - self.x
        half = (self.high - self.low) / 2
        rise = along(directions, middle) + along(directions.abs(), half)
        for kind in self.threat.swaps:
            rise = rise + kind.max_rise(self.x[:, None], directions) * self.active[:, None]
        return rise


def along(directions: Tensor, x: Tensor) -> Tensor:
    """Return the products (n, d) of `directions` (n or 1, d, m) with the rows `x`."""
    if len(directions) == 1:
        return x @ directions[0].T
    return (directions @ x[:, :, None])[:, :, 0]
