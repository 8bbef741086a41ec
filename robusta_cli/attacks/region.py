"""The one interface behind which ℓ∞ balls, per-column budgets, flips and deletion sit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from robusta_cli.attacks.ball import Ball
from robusta_cli.attacks.box import Box
from robusta_cli.attacks.changes import Changes
from robusta_cli.attacks.derived import Derived, Enclosure
from robusta_cli.attacks.edit import Edit, Layout, Options, likeliest, readings
from robusta_cli.attacks.limit import Limit
from robusta_cli.attacks.relations import Relations
from robusta_cli.attacks.swaps import Swaps

REPAIRS = 3  # mending one limit can break another
Kind = TypeVar("Kind")


@dataclass(frozen=True)
class TensorThreat:
    """What an attacker may do to a row: move within `box`, then make each kind of `swaps`.

    Those two hold all that the `limits` allow, so a proof or a training may ignore these.
    """

    box: Box
    swaps: tuple[Swaps, ...] = ()
    attackers: Tensor | None = None  # which classes attack; all by default
    limits: tuple[Limit, ...] = ()
    layout: Layout | None = None  # only on cells, where limits need it

    @staticmethod
    def none(columns: Tensor) -> "TensorThreat":
        """An attacker who can do nothing to these columns."""
        return TensorThreat(Box.ball(torch.zeros(len(columns), device=columns.device)))

    def restrict(self, columns: Tensor) -> "TensorThreat":
        """Return the same threat, against a model that sees only `columns`."""
        swaps = (kind.restrict(columns) for kind in self.swaps)
        useful = tuple(kind for kind in swaps if kind.count and kind.legal.any())
        limits = tuple(filter(None, (limit.restrict(columns) for limit in self.limits)))
        layout = self.layout and self.layout.restrict(columns)
        return TensorThreat(self.box.restrict(columns), useful, self.attackers, limits, layout)

    def scaled(self, factor: float) -> "TensorThreat":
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

    @property
    def changes(self) -> Changes | None:
        return self._limit(Changes)

    @property
    def derived(self) -> Derived | None:
        return self._limit(Derived)

    @cached_property
    def constrained(self) -> bool:
        """Whether moves in the box and swaps, made one by one, can leave what is allowed."""
        chains = self.layout is not None and any(kind.origins is not None for kind in self.swaps)
        return bool(self.limits) or chains

    def attacks(self, labels: Tensor) -> Tensor:
        """Return which rows the attacker controls."""
        if self.attackers is None:
            return torch.ones_like(labels, dtype=torch.bool)
        return self.attackers[labels]

    def around(self, x: Tensor, labels: Tensor, blank: Tensor | None = None) -> "TensorRegion":
        """`blank` marks the cells of `x` that only fill a blank, which has no value to move."""
        low, high = self.box.limits(x) if self.continuous else (x, x)
        active = self.attacks(labels)
        if self.attackers is not None:
            low, high = (torch.where(active[:, None], limit, x) for limit in (low, high))
        if blank is not None:
            low, high = (torch.where(blank, x, limit) for limit in (low, high))
        region = TensorRegion(self, x, labels, low, high, active, blank)
        for limit in self.limits:
            low, high = limit.narrow(region)
            region = replace(region, low=low, high=high)
        return region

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
class TensorRegion:
    """All that a threat can make of the rows `x`."""

    threat: TensorThreat
    x: Tensor
    labels: Tensor
    low: Tensor
    high: Tensor
    active: Tensor
    blank: Tensor | None = None

    def __getitem__(self, rows: Tensor | slice) -> "TensorRegion":
        per_row = (self.x, self.labels, self.low, self.high, self.active)
        x, labels, low, high, active = (values[rows] for values in per_row)
        blank = None if self.blank is None else self.blank[rows]
        return TensorRegion(self.threat, x, labels, low, high, active, blank)

    def through(self, rising: Callable[[Tensor], Tensor], columns: Tensor) -> "TensorRegion":
        """Return the region behind a map that never falls, whose outputs each read one of
        `columns`. It is for bounds: its limits and swaps hold, but it cannot step or snap."""
        swaps = tuple(
            replace(kind.restrict(columns), blank=rising(kind.blank.to(self.x.dtype)))
            for kind in self.threat.swaps
        )
        threat = TensorThreat(self.threat.box.restrict(columns), swaps, self.threat.attackers)
        x, low, high = map(rising, (self.x, self.low, self.high))
        return TensorRegion(threat, x, self.labels, low, high, self.active)

    @cached_property
    def layout(self) -> Layout:
        return self.threat.layout or Layout.plain(self.threat.swaps, self.threat.box.low.to(self.x))

    @cached_property
    def options(self) -> Options:
        blank = self.x.isnan() if self.blank is None else self.x.isnan() | self.blank
        blank = (blank & self.layout.blanked) | self.layout.empty(self.x)
        return Options.of(self.threat.swaps, self.x, self.active, blank)

    @cached_property
    def memo(self) -> dict[str, tuple[Tensor, ...]]:
        """What limits have worked out for these rows, since an attack asks many times."""
        return {}

    @cached_property
    def enclosure(self) -> Enclosure | None:
        return self.threat.derived.enclose(self) if self.threat.derived else None

    @property
    def bounded(self) -> Tensor:
        """The rows whose box holds all that they can become. No other can be proved."""
        return ~self.enclosure.unbounded.any(1) if self.enclosure else torch.ones_like(self.active)

    def hull(self) -> tuple[Tensor, Tensor]:
        """Return a box around all the numbers that moves and swaps can leave in the cells."""
        if not self.threat.swaps:
            return self.low, self.high
        level, no_level, deletion, deleted, *_ = self.options
        low = torch.where(no_level | (self.layout.per_feature(level) > 0), 0, self.low)
        gone = torch.where(deletion, deleted, torch.nan)
        return low.fmin(gone), torch.where(level, 1, self.high).fmax(gone)

    def follow(self, point: Tensor) -> Tensor:
        """Compute the derived cells of rows whose other cells were changed."""
        return self._followed(likeliest(self, point)).point if self.threat.derived else point

    def _followed(self, edit: Edit) -> Edit:
        return self.threat.derived.mend(edit) if self.threat.derived else edit

    def _obeyed(self, edit: Edit) -> Tensor:
        """`edit` is judged with the derived cells that it has, blank where their parts say so."""
        edit = replace(edit, deleted=self._followed(edit).deleted)
        allowed = edit.lawful()
        for limit in self.threat.limits:
            allowed &= limit.allows(edit)
        return allowed

    def _readings(self, point: Tensor, deleted: Tensor | None = None) -> Iterator[Edit]:
        if deleted is not None:
            return iter([Edit(self, point, deleted)])
        tied = torch.zeros_like(self.layout.derived)
        if relations := self.threat.relations:
            tied = tied | relations.involved.any(0)
        for rule in self.threat.derived.rules if self.threat.derived else ():
            tied = tied | rule.parts.any(0)
        return readings(self, point, tied)

    def allows(self, point: Tensor, deleted: Tensor | None = None) -> Tensor:
        """Return which rows, given that they obey the box and the swaps, obey the limits too.

        Unless `deleted` says which cells are, any that reads as a deleted one may be.
        """
        if not self.threat.constrained:
            return torch.ones_like(self.active)
        allowed = torch.zeros_like(self.active)
        for edit in self._readings(point, deleted):
            if (allowed := allowed | self._obeyed(edit)).all():
                break
        return allowed

    def repair(self, point: Tensor, deleted: Tensor | None = None) -> Tensor:
        """Bring rows of the box and the swaps within the limits, or else back to what they were."""
        for kind in self.threat.swaps:
            point = kind.lawful(self.x, point)
        if not self.threat.constrained:
            return point
        done = self.allows(point, deleted)
        edit = likeliest(self, point) if deleted is None else Edit(self, point, deleted)
        for attempt in range(REPAIRS):
            if done.all():
                return point
            edit = self._followed(edit)
            for limit in self.threat.limits:
                edit = limit.mend(edit, attempt)
            point = torch.where(done[:, None], point, edit.point)
            done = done | self._obeyed(edit)
        return torch.where(done[:, None], point, self.x)

    def cost(self, point: Tensor) -> Tensor:
        """Return what each allowed row of cells costs: under a ball the length of its change, and
        otherwise the greatest share that it takes of a budget, of the flips or of the deletions."""
        return self._cheapest(point)[0]

    def deleted(self, point: Tensor) -> Tensor:
        """Return the cells of allowed rows that are deleted, or derived from a blank."""
        return self._cheapest(point)[1]

    def _cheapest(self, point: Tensor) -> tuple[Tensor, Tensor]:
        first = next(others := self._readings(point))
        cost, deleted = self._cost(first), self._followed(first).deleted
        allowed = self._obeyed(first)
        for edit in others:
            tried = self._cost(edit)
            better = self._obeyed(edit) & (~allowed | (tried < cost))
            cost, allowed = torch.where(better, tried, cost), allowed | better
            deleted = torch.where(better[:, None], self._followed(edit).deleted, deleted)
        return cost, deleted

    def _cost(self, edit: Edit) -> Tensor:
        if ball := self.threat.ball:
            return ball.length(edit)
        (down, up), move, options = self.threat.box.allowance(self.x), edit.move, self.options
        shares = [
            torch.where(move != 0, move / torch.where(move > 0, up, -down), 0).amax(1),
            edit.count(edit.flipped).to(move) / max(1, options.flips),
            edit.count(edit.deleted).to(move) / max(1, options.deletions),
        ]
        return torch.stack(shares).amax(0)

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


def along(directions: Tensor, x: Tensor) -> Tensor:
    """Return the products (n, d) of `directions` (n or 1, d, m) with the rows `x`."""
    return x @ directions[0].T if len(directions) == 1 else (directions @ x[:, :, None])[:, :, 0]
