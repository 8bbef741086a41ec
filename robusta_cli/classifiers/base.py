"""What a classifier is, and what a trainer is given to make one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from robusta_cli.attacks.region import TensorThreat
from robusta_cli.progress import State
from robusta_cli.settings.experiment import ProtocolSettings


class Classifier(Protocol):
    def __call__(self, x: Tensor, /) -> Tensor:
        """Return scores (rows, classes). The decision is the first of the highest."""

    @property
    def differentiable(self) -> bool:
        """Whether the scores have gradients that an attack can follow."""

    def shifted(self, offsets: Tensor) -> "Classifier":
        """Return the classifier with a constant added to each class's score."""

    def state(self) -> State:
        """Return the saved form: JSON values and arrays, with the `kind` that can read them."""


class Pixels(NamedTuple):
    """Where the columns are made from images, and the attacker works on those."""

    images: Tensor | None  # of the rows, as bytes
    front: Callable[[Tensor], Tensor]  # from pixels in [0, 1] to the columns
    threat: TensorThreat


@dataclass(frozen=True)
class Task:
    """The rows of a subset, and the threat to them."""

    x: Tensor
    labels: Tensor
    weights: Tensor  # of each row; their mean is one
    n_classes: int
    threat: TensorThreat
    protocol: ProtocolSettings
    rng: torch.Generator
    pixels: Pixels | None = None
