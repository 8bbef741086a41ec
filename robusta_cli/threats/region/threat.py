"""The one interface behind which ℓ∞ balls, per-column budgets, flips and deletion sit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from robusta_cli.threats.region.box import Box
from robusta_cli.threats.region.joint import Joint
from robusta_cli.threats.region.swaps import Swaps


@dataclass(frozen=True)
class Threat:
    """What an attacker may do to a row: move within `box`, then make each kind of `swaps`.

    Those two hold all that `joint` allows, so a proof or a training may ignore it.
    """

    box: Box
    swaps: tuple[Swaps, ...] = ()
    attackers: Tensor | None = None  # which classes attack; all by default
    joint: Joint | None = None

    @staticmethod
    def none(columns: Tensor) -> "Threat":
        """An attacker who can do nothing to these columns."""
        return Threat(Box.ball(torch.zeros(len(columns), device=columns.device)))

    def restrict(self, columns: Tensor) -> "Threat":
        """Return the same threat, against a model that sees only `columns`."""
        swaps = (kind.restrict(columns) for kind in self.swaps)
        useful = tuple(kind for kind in swaps if kind.count and kind.legal.any())
        joint = self.joint and self.joint.restrict(columns)
        return replace(self, box=self.box.restrict(columns), swaps=useful, joint=joint)

    def scaled(self, factor: float) -> "Threat":
        swaps = tuple(replace(kind, count=round(kind.count * factor)) for kind in self.swaps)
        joint = self.joint
        if joint and joint.radius < torch.inf:
            joint = replace(joint, radius=joint.radius * factor)
        if joint:
            joint = replace(joint, deletions=round(joint.deletions * factor))
        return replace(self, box=self.box.scaled(factor), swaps=swaps, joint=joint)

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

    def repair(self, point: Tensor) -> Tensor:
        """Bring rows that obey the box and the swaps in line with the rest of the threat."""
        joint = self.threat.joint
        return joint.around(self.x, self.low, self.high).repair(point) if joint else point

    def allows(self, point: Tensor) -> Tensor:
        """Return which rows, given that they obey the box and the swaps, obey the rest too."""
        if joint := self.threat.joint:
            return joint.around(self.x, self.low, self.high).allows(point)
        return torch.ones_like(self.active)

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
