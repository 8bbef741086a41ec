"""The searches that follow a model's gradient. Each returns one changed row for each row."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from robusta_cli.attacks.region import TensorRegion
from robusta_cli.attacks.thermometer import ThermometerRegion
from robusta_cli.attacks.victim import LossGradient, Victim, margin

PATH_LENGTH = 2.5  # of PGD in radii, over all steps: enough to cross the box
SHORTLIST = 4  # swaps that the gradient proposes to the model
MOMENTUM = 0.25  # this and the next two are Auto-PGD's
RISING_SHARE = 0.75
REVIEWS = (0.22, 0.41, 0.57, 0.70, 0.80, 0.87, 0.93, 0.99)  # when the step size may halve


def gradient_ascent(
    victim: Victim,
    region: TensorRegion,
    point: Tensor,
    move: Callable[[Tensor, LossGradient], Tensor],
    steps: int,
    targets: Tensor | None = None,
    until_fooled: bool = False,
) -> Tensor:
    """Make `steps` moves from `point`. Return the last iterate, or the latest one that fooled
    the model if the last does not. A row that is settled costs nothing more."""
    result = point.clone()
    broken = torch.zeros_like(region.active)
    live = torch.ones_like(broken)
    for step in range(steps + 1):
        valid = region.snap(point)
        slope = _live_gradient(victim, valid, region.labels, targets, live)
        result = torch.where((live & (slope.fooled | ~broken))[:, None], valid, result)
        broken |= slope.fooled
        live &= ~(slope.fooled if until_fooled else slope.settled)
        if step == steps or not live.any():
            break
        point = move(point, slope)
    return result


def _live_gradient(
    victim: Victim, x: Tensor, labels: Tensor, targets: Tensor | None, live: Tensor
) -> LossGradient:
    """Return the loss and the gradient of the live rows, with zeros for the others."""
    if live.all():
        return victim.loss_gradient(x, labels, targets)
    slope = victim.loss_gradient(x[live], labels[live], None if targets is None else targets[live])
    padded = (part.new_zeros(len(x), *part.shape[1:]).index_put_((live,), part) for part in slope)
    return LossGradient(*padded)


def greedy_swaps(victim: Victim, region: TensorRegion, point: Tensor | None = None) -> Tensor:
    """Make one swap at a time: the gradient shortlists moves, and the model picks among them."""
    if point is None:
        point = region.x
    for kind in region.threat.swaps:
        for _ in range(kind.count):
            gains = kind.gains(point, victim.loss_gradient(point, region.labels).gradient)
            start = point
            loss = margin(victim(point), region.labels)
            for moves in gains.topk(min(SHORTLIST, gains.shape[1])).indices.T:
                tried = kind.apply(start, moves, region.active)
                tried_loss = margin(victim(tried), region.labels)
                point = torch.where((tried_loss > loss)[:, None], tried, point)
                loss = torch.maximum(loss, tried_loss)
    return point


def linear_step(victim: Victim, region: TensorRegion, rank: int | None = None) -> Tensor:
    """Return the worst rows, were the model linear: FGSM, or its form for a `rank`-th target."""
    targets = victim.targets(region, rank)
    return region.worst_point(victim.loss_gradient(region.x, region.labels, targets).gradient)


def pgd(victim: Victim, region: TensorRegion, steps: int, rng: torch.Generator) -> Tensor:
    """Projected gradient descent from a random start, then greedy swaps if the threat has any."""

    def move(point: Tensor, slope: LossGradient) -> Tensor:
        return region.step(point, slope.gradient.sign_().mul_(PATH_LENGTH / steps))

    point = region.x
    if region.threat.continuous:
        point = gradient_ascent(victim, region, region.random_start(rng), move, steps)
    return greedy_swaps(victim, region, point)


class AdaptiveMove:
    """At each review a row halves its step, and returns to its best point, if too few steps have
    raised its loss, or if neither its step nor its best loss has changed since the last one."""

    def __init__(self, region: TensorRegion, start: Tensor, steps: int) -> None:
        self.region = region
        self.reviews = {math.ceil(share * steps) for share in REVIEWS}
        self.step = self.reviewed = 0
        self.previous = self.best = self.best_sign = start
        self.best_loss = torch.full_like(start[:, 0], -torch.inf)
        self.last_loss = self.reviewed_loss = self.best_loss
        self.size = torch.full_like(self.best_loss, 2.0)
        self.rises = torch.zeros_like(self.best_loss)
        self.halved = torch.zeros_like(region.active)

    def __call__(self, point: Tensor, slope: LossGradient) -> Tensor:
        sign = slope.gradient.sign_()
        better = (slope.loss > self.best_loss)[:, None]
        self.best = torch.where(better, point, self.best)
        self.best_sign = torch.where(better, sign, self.best_sign)
        self.best_loss = torch.maximum(self.best_loss, slope.loss)
        if self.step:
            self.rises += slope.loss > self.last_loss
        else:
            self.reviewed_loss = slope.loss
        self.last_loss = slope.loss
        if self.step in self.reviews:
            self._review()
            point = torch.where(self.halved[:, None], self.best, point)
            sign = torch.where(self.halved[:, None], self.best_sign, sign)
        ahead = self.region.step(point, sign * self.size[:, None])
        ahead = torch.lerp(ahead, 2 * point - self.previous, MOMENTUM if self.step else 0)
        self.previous = point
        self.step += 1
        return ahead.clamp_(self.region.low, self.region.high)

    def _review(self) -> None:
        wavering = self.rises < RISING_SHARE * (self.step - self.reviewed)
        stalled = ~self.halved & (self.best_loss <= self.reviewed_loss)
        self.halved = wavering | stalled
        self.size = torch.where(self.halved, self.size / 2, self.size)
        self.reviewed = self.step
        self.reviewed_loss = self.best_loss
        self.rises.zero_()


def auto_pgd(
    victim: Victim, region: TensorRegion, steps: int, rng: torch.Generator, rank: int | None = None
) -> Tensor:
    """Auto-PGD (Croce and Hein, 2020) on the log odds, or on the margin of a `rank`-th target."""
    targets = victim.targets(region, rank)
    start = region.random_start(rng)
    move = AdaptiveMove(region, start, steps)
    last = gradient_ascent(victim, region, start, move, steps, targets, until_fooled=True)
    fooled = victim.fooled(last, region.labels)
    return greedy_swaps(victim, region, torch.where(fooled[:, None], last, region.snap(move.best)))


def frank_wolfe(
    victim: Victim, region: TensorRegion, moves: int, rng: torch.Generator, rank: int | None = None
) -> Tensor:
    """Search the bits of a network behind thresholds, whose own gradients are all zero.

    The gradient at a blend of rows picks the next row, and the worst row so far is kept.
    """
    assert victim.steps
    bins = ThermometerRegion(victim.steps, region)
    behind_thresholds = Victim(victim.model.on_bits)  # type: ignore[attr-defined]
    targets = victim.targets(region, rank)
    draws = torch.rand(bins.x.shape, generator=rng).to(bins.x)
    blend = torch.lerp(bins.bits.low, bins.bits.high, draws)
    best = region.x
    best_loss = margin(victim(best), region.labels)
    for move in range(moves):
        gradient = behind_thresholds.loss_gradient(blend, region.labels, targets).gradient
        point = region.project(bins.worst_point(gradient))
        loss = margin(victim(point), region.labels)
        best = torch.where((loss > best_loss)[:, None], point, best)
        best_loss = torch.maximum(loss, best_loss)
        blend = torch.lerp(blend, victim.steps(point), 0.5 if 2 * move < moves else 1.0)
    return best
