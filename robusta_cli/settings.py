"""Typed settings. They mirror `configs/`, where each one is explained; a test keeps them equal."""

from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from robusta_cli.errors import RobustaError


def _fraction(value: Any) -> Any:
    if not (isinstance(value, str) and "/" in value):
        return value
    try:
        top, bottom = value.split("/")
        return float(Fraction(top) / Fraction(bottom))
    except (ValueError, ArithmeticError):
        raise ValueError("should be a number, or a fraction such as 8/255") from None


def split_list(value: Any) -> Any:
    """Read `a,b` and `[a,b]` as lists, and leave anything but text alone."""
    if not isinstance(value, str):
        return value
    if value.startswith("[") and value.endswith("]"):
        value = value[1:-1]
    return [item.strip() for item in value.split(",") if item.strip()]


Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Amount = Annotated[float, Field(ge=0), BeforeValidator(_fraction)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_fraction)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_fraction)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Listed = BeforeValidator(split_list)


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def read(cls, values: dict[str, Any]) -> Self:
        """Validate `values`, and name the first bad one in a `RobustaError`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise RobustaError(explain(error)) from None

    def but(self, **changes: Any) -> Self:
        """Return a validated copy with some fields changed."""
        return self.read({**dict(self), **changes})


def explain(error: ValidationError) -> str:
    """Say in one line which value is bad, and what it should be."""
    faults = error.errors()

    def key(fault: Any) -> str:
        # The path also holds list positions and the names of a union's branches.
        names = [p for p in fault["loc"] if isinstance(p, str) and p.isidentifier()]
        return ".".join(name for name in names if name not in ("int", "float", "str"))

    remedies = [
        fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
        for fault in faults
        if key(fault) == key(faults[0])
    ]
    return f"{key(faults[0])}={faults[0]['input']}: {', or '.join(dict.fromkeys(remedies))}."


class DatasetSettings(Settings):
    name: str
    classes: Annotated[tuple[Natural, ...], Listed] = ()
    rows: Count | None = None
    binary: bool = False


class Protocol(Settings):
    """How the classifier that judges a subset is trained and measured."""

    rate: Positive = 0.01
    epochs: Count = 30
    batch: Count = 256
    hidden: Count = 300
    trainings: Annotated[int, Field(ge=2)] = 3
    attacked_rows: Count | None = None
    certify: bool = True
    cycle: bool = False  # let the rate rise and fall; never for the built-in data sets

    @staticmethod
    def for_rows(rows: int) -> "Protocol":
        """The protocol for a user's own data: a small network, and about 800 steps."""
        batch = min(256, max(32, rows // 16))
        epochs = min(60, max(2, round(800 * batch / rows)))
        return Protocol(
            rate=0.01, epochs=epochs, batch=batch, hidden=100, attacked_rows=5000, cycle=True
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


class ThreatSettings(Settings):
    name: Literal["linf", "deletion", "file"] = "linf"
    protect: Annotated[tuple[Natural, ...], Listed] = ()
    deleted_value: float = 0.0
    file: str | None = None


class AttackSettings(Settings):
    name: str = "pgd"
    steps: Count = 20
    restarts: Count = 1
    targets: Natural = 0
    queries: Natural = 0
    threats: tuple[str, ...] = ("linf", "file")


class ModelSettings(Settings):
    name: Literal["standard", "adversarial", "svm", "fdrop"] = "standard"
    eps: Amount | None = None
    steps: Count = 2000
    attack_steps: Count = 5
    rate: Positive = 0.01
    weight_decay: Amount = 1.0
    clean_weight: Share = 0.3
    C: Positive = 1.0
    rows: Count = 10000


class MethodSettings(Settings):
    name: str
    module: str
    version: Count = 1
    uses: tuple[str, ...] = ()


class SearchSettings(Settings):
    evaluator: Literal["fast", "retrain"] = "fast"
    noise: Literal["scaled", "literal"] = "scaled"
    c: Positive | Literal["auto"] = "auto"
    error_rate: Annotated[float, Field(gt=0, lt=1)] = 0.1
    patience: Count = 5
    elimination: Positive = 0.05
    natural_weight: Amount = 1.0
    gaussian_weight: Amount = 1.0
    clip: Positive | None = None
    log_size: bool = False
    hidden: Count = 128
    steps: Count = 16
    batch: Count = 256
    rate: Positive = 0.008
    rows: Count = 4000
    ig_quantile: Share = 1.0
    score_rows: Count = 10000


class DQNSettings(Settings):
    policy: Literal["dqn", "random"] = "dqn"
    steps: Count = 4000
    hidden: Count = 128
    rate: Positive = 0.01
    batch: Count = 64
    gamma: Share = 1.0
    epsilon_start: Share = 1.0
    epsilon_end: Share = 0.1
    epsilon_steps: Count = 3000
    learning_starts: Natural = 100
    target_every: Count = 1000


class PlusSettings(Settings):
    clean_weight: Share = 0.5
    pruning: Annotated[tuple[Amount, ...], Listed] = (1.0, 1.5)
    steps: Count = 2000
    wrapper_size: Natural = 8
    tolerance: Amount = 0.5
    rows: Count = 20000
    exact: bool = False


class LassoSettings(Settings):
    target: Literal["number", "classes"] = "number"


class StabilitySettings(Settings):
    samples: Annotated[int, Field(ge=2)] = 100
    penalties: Annotated[int, Field(ge=2)] = 25
    threshold: Share = 0.6
    rows: Count = 10000


class ConcreteSettings(Settings):
    supervised: bool = False
    steps: Count = 3000
    batch: Count = 256


class SelectionSettings(Settings):
    """All that a method may read. It lists the parts that it does read in `method.uses`."""

    method: MethodSettings
    k: Count | None = None
    seed: Seed = 0
    model: ModelSettings = Field(default_factory=ModelSettings)
    search: SearchSettings = Field(default_factory=SearchSettings)
    dqn: DQNSettings = Field(default_factory=DQNSettings)
    plus: PlusSettings = Field(default_factory=PlusSettings)
    lasso: LassoSettings = Field(default_factory=LassoSettings)
    stability: StabilitySettings = Field(default_factory=StabilitySettings)
    concrete: ConcreteSettings = Field(default_factory=ConcreteSettings)


class Experiment(SelectionSettings):
    """A selection on one of the built-in data sets, and how to judge it."""

    dataset: DatasetSettings
    backbone: BackboneSettings | None = None
    protocol: Protocol
    threat: ThreatSettings
    eps: Amount | None
    attack: AttackSettings

    @property
    def attacks_pixels(self) -> bool:
        """Whether the attacker works on images, and not on the features made from them."""
        return self.backbone is not None and self.threat.name == "linf"

    def defended(self) -> "Experiment":
        """Return this experiment with the budget that the classifier prepares for."""
        return self if self.model.eps is None else self.but(eps=self.model.eps)
