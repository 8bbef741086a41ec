"""Attacks by name. Each is a module here with `attack(victim, region, settings, rng)`."""

import importlib

import torch
from torch import Tensor

from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.threats.threat import Region
from robusta_cli.threats.victim import Victim


def run_attack(
    victim: Victim, region: Region, settings: AttackSettings, rng: torch.Generator
) -> Tensor:
    """Return one allowed row for each row of `region`, chosen to fool `victim`."""
    module = importlib.import_module(f"{__name__}.{settings.name}")
    return module.attack(victim, region, settings, rng)
