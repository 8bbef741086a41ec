"""The settings of a classifier, of the attack on it, and of selecting for it."""

from typing import Annotated

from robusta_cli.settings.base import (
    Amount,
    Count,
    Listed,
    Natural,
    Positive,
    Settings,
    Share,
    defaults,
)

_MODEL = defaults("model/standard")
_ATTACK = defaults("attack/pgd")
_PLUS = defaults("plus/default")


class ModelSettings(Settings):
    name: str = _MODEL["name"]
    eps: Amount | None = _MODEL["eps"]
    steps: Count = _MODEL["steps"]
    attack_steps: Count = _MODEL["attack_steps"]
    rate: Positive = _MODEL["rate"]
    weight_decay: Amount = _MODEL["weight_decay"]
    clean_weight: Share = _MODEL["clean_weight"]
    evasions: bool = _MODEL["evasions"]
    thresholds: Natural = _MODEL["thresholds"]
    C: Positive = _MODEL["C"]
    rows: Count = _MODEL["rows"]


class AttackSettings(Settings):
    name: str = _ATTACK["name"]
    steps: Count = _ATTACK["steps"]
    restarts: Count = _ATTACK["restarts"]
    targets: Natural = 0
    queries: Natural = 0
    threats: tuple[str, ...] = _ATTACK["threats"]


class PlusSettings(Settings):
    clean_weight: Share = _PLUS["clean_weight"]
    pruning: Annotated[tuple[Amount, ...], Listed] = _PLUS["pruning"]
    steps: Count = _PLUS["steps"]
    ridges: Annotated[tuple[Positive, ...], Listed] = _PLUS["ridges"]
    twin_weight: Share = _PLUS["twin_weight"]
    wrapper_size: Natural = _PLUS["wrapper_size"]
    tolerance: Amount = _PLUS["tolerance"]
    rows: Count = _PLUS["rows"]
    exact: bool = _PLUS["exact"]
