"""Auto-PGD (Croce and Hein, 2020): momentum, and a step that halves where progress has stopped."""

import math

import torch
from torch import Tensor

from robusta_cli.attacks.climb import climb
from robusta_cli.attacks.moves import greedy_swaps
from robusta_cli.attacks.region import TensorRegion
from robusta_cli.attacks.victim import LossGradient, Victim, ranked_targets

MOMENTUM = 0.25
RISING_SHARE = 0.75
REVIEWS = (0.22, 0.41, 0.57, 0.70, 0.80, 0.87, 0.93, 0.99)  # when the step size may halve


class AdaptiveMove:
    """At each review a row halves its step, and returns to its best point, if too few steps have
    raised its loss, or if neither its step nor its best loss has changed since the last one."""

    def __init__(self, region: TensorRegion, start: Tensor, steps: int) -> None:
        self.region, self.reviews = region, {math.ceil(share * steps) for share in REVIEWS}
        self.step = self.reviewed = 0
        self.previous = self.best = self.best_sign = start
        self.best_loss = self.last_loss = torch.full_like(start[:, 0], -torch.inf)
        self.reviewed_loss = self.best_loss
        self.size, self.rises = torch.full_like(start[:, 0], 2.0), torch.zeros_like(start[:, 0])
        self.halved = torch.zeros_like(region.active)

    def __call__(self, point: Tensor, slope: LossGradient) -> Tensor:
        sign, better = slope.gradient.sign_(), (slope.loss > self.best_loss)[:, None]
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
        self.previous, self.step = point, self.step + 1
        return ahead.clamp_(self.region.low, self.region.high)

    def _review(self) -> None:
        wavering = self.rises < RISING_SHARE * (self.step - self.reviewed)
        self.halved = wavering | (~self.halved & (self.best_loss <= self.reviewed_loss))
        self.size = torch.where(self.halved, self.size / 2, self.size)
        self.reviewed, self.reviewed_loss = self.step, self.best_loss
        self.rises.zero_()


def auto_pgd(
    victim: Victim, region: TensorRegion, steps: int, rng: torch.Generator, rank: int | None = None
) -> Tensor:
    """Climb the log odds, or the margin of each row's `rank`-th target class."""
    targets = None if rank is None else ranked_targets(victim(region.x), region.labels)[rank]
    start = region.random_start(rng)
    move = AdaptiveMove(region, start, steps)
    last = climb(victim, region, start, move, steps, targets, until_fooled=True)
    found = torch.where(victim.fooled(last, region.labels)[:, None], last, region.snap(move.best))
    return greedy_swaps(victim, region, found)
