"""The settings of an experiment: its data, its protocol and its threat."""

from typing import Annotated, Literal

from pydantic import Field

from robusta_cli.settings.backbone import BackboneSettings
from robusta_cli.settings.base import (
    Amount,
    Count,
    Listed,
    Natural,
    Positive,
    Settings,
    defaults,
)
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.settings.selection import SelectionSettings

_DATASET = defaults("config")["dataset"]
_PROTOCOL = defaults("config")["protocol"]
_THREAT = defaults("config")["threat"]


class DatasetSettings(Settings):
    name: str
    classes: Annotated[tuple[Natural, ...], Listed] = _DATASET["classes"]
    rows: Count | None = _DATASET["rows"]
    binary: bool = _DATASET["binary"]
    scale: Literal["unit", "native"] = _DATASET["scale"]


class ProtocolSettings(Settings):
    """How the classifier that judges a subset is trained and measured."""

    rate: Positive = 0.01
    epochs: Count = 30
    batch: Count = 256
    hidden: Count = _PROTOCOL["hidden"]
    trainings: Annotated[int, Field(ge=2)] = _PROTOCOL["trainings"]
    attacked_rows: Count | None = _PROTOCOL["attacked_rows"]
    certify: bool = _PROTOCOL["certify"]
    cycle: bool = False  # let the rate rise and fall; never for the built-in data sets

    @staticmethod
    def for_rows(rows: int) -> "ProtocolSettings":
        """The protocol for a user's own data: a small network, and about 800 steps."""
        batch = min(256, max(32, rows // 16))
        epochs = min(60, max(2, round(800 * batch / rows)))
        return ProtocolSettings(
            rate=0.01, epochs=epochs, batch=batch, hidden=100, attacked_rows=5000, cycle=True
        )


class ThreatSettings(Settings):
    name: Literal["linf", "deletion", "file"] = "linf"
    protect: Annotated[tuple[Natural, ...], Listed] = _THREAT["protect"]
    deleted_value: float = _THREAT["deleted_value"]
    file: str | None = _THREAT["file"]


class Experiment(SelectionSettings):
    """A selection on one of the built-in data sets, and how to judge it."""

    dataset: DatasetSettings
    backbone: BackboneSettings | None = None
    protocol: ProtocolSettings
    threat: ThreatSettings
    eps: Amount | None
    attack: AttackSettings

    @property
    def attacks_pixels(self) -> bool:
        """Whether the attacker works on images, and not on the features made from them."""
        return self.backbone is not None and self.threat.name == "linf"

    def defended(self) -> "Experiment":
        """Return this experiment with the budget that the classifier prepares for."""
        return self if self.model.eps is None else self.updated(eps=self.model.eps)
