"""The settings of CIFAR-10's networks."""

from typing import Annotated, Literal

from robusta_cli.settings.base import (
    Amount,
    Count,
    Listed,
    Natural,
    Positive,
    Settings,
)


class BackboneRecipe(Settings):
    stem: Literal["imagenet", "cifar"]
    size: Count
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
    mean: Annotated[tuple[float, float, float], Listed]
    std: Annotated[tuple[Positive, Positive, Positive], Listed]
    size: Count | None = None
