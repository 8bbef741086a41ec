"""A model as an attack sees it, and the losses that attacks raise."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from robusta_cli.attacks.thermometer import Thermometer

Model = Callable[[Tensor], Tensor]
CALL_SECONDS = 0.25  # what one call of a slow model should take, so that a deadline is not missed


class OutOfTime(Exception):
    """A victim was asked after its deadline. An attack may catch it, to keep what it has found."""


def without_label(margins: Tensor, labels: Tensor) -> Tensor:
    """Rule each row's own class out of a maximum."""
    return margins.scatter(1, labels[:, None], -torch.inf)


def _margins(logits: Tensor, labels: Tensor) -> Tensor:
    return without_label(logits - logits.gather(1, labels[:, None]), labels)


def log_odds(logits: Tensor, labels: Tensor) -> Tensor:
    """The log odds of a wrong class. Its gradient points where cross-entropy's does, but does
    not round to zero on confident rows."""
    return _margins(logits, labels).logsumexp(1)


def margin(logits: Tensor, labels: Tensor) -> Tensor:
    """How far the best wrong class leads."""
    return _margins(logits, labels).amax(1)


def targeted_margin(logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
    return (logits.gather(1, targets[:, None]) - logits.gather(1, labels[:, None]))[:, 0]


def ranked_targets(logits: Tensor, labels: Tensor) -> Tensor:
    """Return each row's wrong classes, likeliest first, as (classes - 1, n)."""
    return _margins(logits, labels).argsort(1, descending=True)[:, :-1].T


class LossGradient(NamedTuple):
    loss: Tensor
    gradient: Tensor
    fooled: Tensor
    settled: Tensor


@dataclass
class Victim:
    """`model(front(x))` gives logits. Attacks leave their warnings in `warnings`.

    With a `twin`, a second model on the same costly front, PGD leaves a row as soon as both
    are fooled. That can only lower the accuracy of either.
    """

    model: Model
    front: Model = lambda x: x
    twin: Model | None = None
    warnings: set[str] = field(default_factory=set)
    deadline: float = math.inf  # on the clock of `time.monotonic`
    timed_out: bool = False
    _rows_at_once: int = 256
    _quickest_call: float = math.inf

    @torch.no_grad()
    def __call__(self, x: Tensor) -> Tensor:
        """With a deadline, a slow model gets few rows at a time."""
        self._check_time()
        if self.differentiable or self.deadline == math.inf or len(x) <= self._rows_at_once:
            return self.model(self.front(x))
        scores = []
        while len(x):
            started, size = time.monotonic(), self._rows_at_once
            self._check_time()
            scores.append(self.model(self.front(x[:size])))
            took = time.monotonic() - started
            self._quickest_call = min(self._quickest_call, took)
            if len(x) >= size and took < CALL_SECONDS + 2 * self._quickest_call:
                self._rows_at_once *= 2
            x = x[size:]
        return torch.cat(scores)

    def _check_time(self) -> None:
        if time.monotonic() > self.deadline:
            self.timed_out = True
            raise OutOfTime

    def fooled(self, x: Tensor, labels: Tensor) -> Tensor:
        return self(x).argmax(1) != labels

    @property
    def differentiable(self) -> bool:
        return getattr(self.model, "differentiable", True)

    @property
    def steps(self) -> Thermometer | None:
        """The thresholds that the model starts with, if any. Its `on_bits` is then the rest."""
        return getattr(self.model, "steps", None)

    @torch.enable_grad()
    def loss_gradient(
        self, x: Tensor, labels: Tensor, targets: Tensor | None = None
    ) -> LossGradient:
        """Return the loss and its gradient: the margin of `targets`, or else the log odds."""
        self._check_time()
        x = x.detach().requires_grad_()
        columns = self.front(x)
        logits = self.model(columns)
        losses = (
            log_odds(logits, labels)
            if targets is None
            else targeted_margin(logits, labels, targets)
        )
        (gradient,) = torch.autograd.grad(losses.sum(), x)
        fooled = logits.argmax(1) != labels
        settled = torch.zeros_like(fooled)
        if self.twin:
            settled = fooled & (self.twin(columns.detach()).argmax(1) != labels)
        return LossGradient(losses.detach(), gradient, fooled, settled)
