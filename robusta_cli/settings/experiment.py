"""The settings of an experiment: its data and backbones, its protocol, and its threat."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from robusta_cli.settings.base import (
    Amount,
    Configured,
    Count,
    Listed,
    Natural,
    Positive,
    Settings,
    defaults,
)
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.settings.selection import MethodSettings, SelectionSettings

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
        overridden = {name for name, value in self if name.startswith(f"{role}_") and value}
        return self.model_dump(mode="json", include={"mean", "std", "size", *overridden})


MOST_EPS = 1_000_000  # far beyond any feature's range, and far within float32's


class DatasetSettings(Configured, section=defaults("config")["dataset"], init=False):
    name: str
    classes: Annotated[tuple[Natural, ...], Listed]
    rows: Count | None
    binary: bool
    scale: Literal["unit", "native"]
    split: Annotated[Natural, Field(exclude_if=lambda split: split == 0)]  # 0 is in no key
    file: str | None = None  # a table of the user's,
    reading: tuple[tuple[str, str], ...] = ()  # and how to read it, as `select` is told


class ProtocolSettings(Configured, section=defaults("config")["protocol"], init=False):
    """How the classifier that judges a subset is trained and measured."""

    rate: Positive
    epochs: Count
    batch: Count
    hidden: Count
    trainings: Count
    attacked_rows: Count | None
    certify: bool
    exact_seconds: Amount
    cycle: bool
    twin_rate: Positive | None
    twin_batch: Count | None
    judged_on: Literal["test", "validation"]

    @staticmethod
    def for_rows(rows: int) -> "ProtocolSettings":
        """The protocol for a user's own data: a small network, and about 800 steps."""
        batch = min(256, max(32, rows // 16))
        epochs = min(60, max(2, round(800 * batch / rows)))
        return ProtocolSettings(
            epochs=epochs, batch=batch, hidden=100, attacked_rows=5000, cycle=True
        )

    def for_twin(self) -> "ProtocolSettings":
        """The protocol of the network that precomputed examples are made on."""
        return self.updated(rate=self.twin_rate or self.rate, batch=self.twin_batch or self.batch)


class ThreatSettings(Configured, section=defaults("config")["threat"], init=False):
    name: Literal["linf", "deletion", "file"] = "linf"
    protect: Annotated[tuple[Natural, ...], Listed]
    deleted_value: float
    file: str | None


class Experiment(SelectionSettings):
    """A selection on a data set, and how to judge it."""

    dataset: DatasetSettings
    backbone: BackboneSettings | None = None
    protocol: ProtocolSettings
    threat: ThreatSettings
    eps: Annotated[Amount, Field(le=MOST_EPS)] | None
    attack: AttackSettings

    @property
    def attacks_pixels(self) -> bool:
        """Whether the attacker works on images, and not on the features made from them."""
        return self.backbone is not None and self.threat.name == "linf"

    def defended(self) -> "Experiment":
        """Return this experiment with the budget that the classifier prepares for."""
        if self.model.eps is None:
            return self
        return self.updated(eps=self.model.eps, model=self.model.updated(eps=None))

    def keeping(self, names: Iterable[str]) -> "Experiment":
        """Return the named settings, such as `protocol.rate`, and constants for the rest."""
        kept = dict(
            Experiment(
                method=MethodSettings(name="all", module="all"),
                dataset=DatasetSettings(name=""),
                protocol=ProtocolSettings(),
                threat=ThreatSettings(),
                eps=0,
                attack=AttackSettings(),
            )
        )
        for name in names:
            section, _, field = name.partition(".")
            value = getattr(self, section)
            if field:
                value = kept[section].model_copy(update={field: getattr(value, field)})
            kept[section] = value
        return Experiment.model_construct(**kept)


class Launch(Settings):
    """Where the jobs of a sweep or of `tables` run."""

    launcher: Literal["joblib", "slurm", "submitit_local"] = "joblib"
    jobs: Count | None = None
    partition: str | None = None
    minutes: Count = 120
    cpus: Count = 2
    gpus: Natural = 0
    memory_gb: Count = 6
    requeues: Natural = 3
