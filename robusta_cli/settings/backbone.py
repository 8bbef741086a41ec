"""The settings of CIFAR-10's networks."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from robusta_cli.settings.base import (
    Amount,
    Count,
    Listed,
    Natural,
    Positive,
    Settings,
)

Mean = Annotated[tuple[float, float, float], Listed]
Deviation = Annotated[tuple[Positive, Positive, Positive], Listed]
Percent = Annotated[float, Field(gt=1, le=100)]
Size = Annotated[int, Field(ge=1, le=512)]


class BackboneRecipe(Settings):
    stem: Literal["imagenet", "cifar"]
    size: Size
    weights: str | None
    epochs: Count
    batch: Count
    rate: Positive
    weight_decay: Amount
    shift: Natural
    attack_steps: Natural
    eps: Amount


class BackboneSettings(Settings):
    name: str
    standard: BackboneRecipe | str | None
    robust: BackboneRecipe | str | None
    mean: Mean
    std: Deviation
    size: Size | None = None
    standard_mean: Mean | None = None
    standard_std: Deviation | None = None
    standard_accuracy: Percent | None = None
    robust_mean: Mean | None = None
    robust_std: Deviation | None = None
    robust_accuracy: Percent | None = None

    def scaling(
        self, role: str, mean: Sequence[float] | None = None, std: Sequence[float] | None = None
    ) -> tuple[Sequence[float], Sequence[float]]:
        """A network's mean and deviation: as set for it, else as its file says, else the shared."""
        return (
            getattr(self, f"{role}_mean") or mean or self.mean,
            getattr(self, f"{role}_std") or std or self.std,
        )

    def key_of(self, role: str) -> dict[str, Any]:
        """All that decides one network, besides its recipe or its file."""
        own = {name for name, value in self if name.startswith(f"{role}_") and value}
        return self.model_dump(mode="json", include={"mean", "std", "size", *own})
