"""The settings of a classifier, of the attack on it, and of selecting for it."""

from typing import Annotated

from pydantic import Field

from robusta_cli.settings.base import (
    Amount,
    Configured,
    Count,
    Listed,
    Natural,
    Pluggable,
    Positive,
    Settings,
    Share,
    defaults,
)


class LightGBMParameters(Settings, extra="allow"):
    """Any keys: `trees.parameters` checks them, since that takes LightGBM itself."""


class ModelSettings(Configured, Pluggable, section=defaults("model/standard"), init=False):
    GROUP = "model"
    NAMED_BY = "name"
    FUNCTION = "fit"

    name: str = "standard"
    eps: Amount | None
    steps: Count
    attack_steps: Count
    rate: Positive
    weight_decay: Amount
    clean_weight: Share
    evasions: bool
    margin: Annotated[Amount, Field(le=10)] | None
    lightgbm: LightGBMParameters
    thresholds: Natural
    C: Positive
    rows: Count


class AttackSettings(Configured, section=defaults("attack/pgd"), init=False):
    name: str
    steps: Count
    restarts: Count
    targets: Natural = 0
    queries: Natural = 0
    threats: tuple[str, ...]


class PlusSettings(Configured, section=defaults("plus/default"), init=False):
    clean_weight: Share
    pruning: Annotated[tuple[Amount, ...], Listed]
    steps: Count
    ridges: Annotated[tuple[Positive, ...], Listed]
    twin_weight: Share
    wrapper_size: Natural
    tolerance: Amount
    rows: Count
    exact: bool
