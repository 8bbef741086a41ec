"""A model as an attack sees it, and the losses that attacks raise."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from robusta_cli.attacks.region import TensorRegion
from robusta_cli.attacks.thermometer import Thermometer

Model = Callable[[Tensor], Tensor]


class OutOfTime(Exception):
    """A victim was asked after its deadline. An attack may catch it, to keep what it has found."""


def without_label(margins: Tensor, labels: Tensor) -> Tensor:
    """Rule each row's own class out of a maximum."""
    return margins.scatter(1, labels[:, None], -torch.inf)


def _margins(logits: Tensor, labels: Tensor) -> Tensor:
    return without_label(logits - logits.gather(1, labels[:, None]), labels)


def margin(logits: Tensor, labels: Tensor) -> Tensor:
    """How far the best wrong class leads."""
    return _margins(logits, labels).amax(1)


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

    @torch.no_grad()
    def __call__(self, x: Tensor) -> Tensor:
        self._check_time()
        return self.model(self.front(x))

    def _check_time(self) -> None:
        if time.monotonic() > self.deadline:
            self.timed_out = True
            raise OutOfTime

    def fooled(self, x: Tensor, labels: Tensor) -> Tensor:
        return self(x).argmax(1) != labels

    def targets(self, region: TensorRegion, rank: int | None) -> Tensor | None:
        """Return each row's `rank`-th likeliest wrong class; None without a rank."""
        if rank is None:
            return None
        return _margins(self(region.x), region.labels).argsort(1, descending=True)[:, rank]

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
        """Return the loss and its gradient: the margin of `targets`, or else the log odds of
        a wrong class."""
        self._check_time()
        x = x.detach().requires_grad_()
        columns = self.front(x)
        logits = self.model(columns)
        if targets is None:
            # This points where cross-entropy does, but does not round to zero on confident rows.
            losses = _margins(logits, labels).logsumexp(1)
        else:
            losses = (logits.gather(1, targets[:, None]) - logits.gather(1, labels[:, None]))[:, 0]
        (gradient,) = torch.autograd.grad(losses.sum(), x)
        fooled = logits.argmax(1) != labels
        settled = torch.zeros_like(fooled)
        if self.twin:
            settled = fooled & (self.twin(columns.detach()).argmax(1) != labels)
        return LossGradient(losses.detach(), gradient, fooled, settled)
