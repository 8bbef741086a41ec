"""What a verifier is, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from robusta_cli.attacks.region import TensorRegion, TensorThreat

MARGIN = 1e-6
"""Proofs run in float64, and need the right class to lead by this much, which is far more than
rounding can take from a score."""


@dataclass(frozen=True)
class Verdicts:
    """Each row is safe, broken, or else undecided. `examples` holds the broken rows as changed."""

    safe: Tensor
    broken: Tensor
    examples: Tensor

    @staticmethod
    def proved(region: TensorRegion, safe: Tensor) -> "Verdicts":
        return Verdicts(safe, torch.zeros_like(safe), region.x)


@dataclass(frozen=True)
class Verifier:
    """`verify(classifier, region, deadline)` gets float64 rows that the classifier has right, and
    leaves undecided what it cannot settle before `deadline`, on the clock of `time.monotonic`."""

    supports: Callable[[Any, TensorThreat], bool]
    verify: Callable[[Any, TensorRegion, float], Verdicts]
    costly: bool = False  # it runs only where exact answers are asked for
    proves: bool = True  # or else it can only break rows
