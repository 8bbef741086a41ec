"""The settings of a classifier, of the attack on it, and of selecting for it."""

from typing import Annotated

from robusta_cli.settings.base import (
    Amount,
    Configured,
    Count,
    Listed,
    Natural,
    Positive,
    Share,
    defaults,
)


class ModelSettings(Configured, section=defaults("model/standard"), init=False):
    name: str
    eps: Amount | None
    steps: Count
    attack_steps: Count
    rate: Positive
    weight_decay: Amount
    clean_weight: Share
    evasions: bool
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
