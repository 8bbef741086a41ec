"""The settings that selection methods read."""

from typing import Annotated, Literal

from pydantic import Field

from robusta_cli.settings.base import (
    Amount,
    Count,
    Natural,
    Positive,
    Seed,
    Settings,
    Share,
    defaults,
)
from robusta_cli.settings.classifier import ModelSettings, PlusSettings

_SEARCH = defaults("search/default")
_DQN = defaults("dqn/default")
_LASSO = defaults("lasso/default")
_STABILITY = defaults("stability/default")
_CONCRETE = defaults("concrete/default")


class MethodSettings(Settings):
    name: str
    module: str
    version: Count = 1
    uses: tuple[str, ...] = ()


class SearchSettings(Settings):
    evaluator: Literal["fast", "retrain"] = _SEARCH["evaluator"]
    noise: Literal["scaled", "literal"] = _SEARCH["noise"]
    c: Positive | Literal["auto"] = _SEARCH["c"]
    error_rate: Annotated[float, Field(gt=0, lt=1)] = _SEARCH["error_rate"]
    patience: Count = _SEARCH["patience"]
    elimination: Positive = _SEARCH["elimination"]
    natural_weight: Amount = _SEARCH["natural_weight"]
    gaussian_weight: Amount = _SEARCH["gaussian_weight"]
    clip: Positive | None = _SEARCH["clip"]
    log_size: bool = _SEARCH["log_size"]
    hidden: Count = _SEARCH["hidden"]
    steps: Count = _SEARCH["steps"]
    batch: Count = _SEARCH["batch"]
    rate: Positive = _SEARCH["rate"]
    rows: Count = _SEARCH["rows"]
    ig_quantile: Share = _SEARCH["ig_quantile"]
    score_rows: Count = _SEARCH["score_rows"]


class DQNSettings(Settings):
    policy: Literal["dqn", "random"] = _DQN["policy"]
    steps: Count = _DQN["steps"]
    hidden: Count = _DQN["hidden"]
    rate: Positive = _DQN["rate"]
    batch: Count = _DQN["batch"]
    gamma: Share = _DQN["gamma"]
    epsilon_start: Share = _DQN["epsilon_start"]
    epsilon_end: Share = _DQN["epsilon_end"]
    epsilon_steps: Count = _DQN["epsilon_steps"]
    learning_starts: Natural = _DQN["learning_starts"]
    target_every: Count = _DQN["target_every"]


class LassoSettings(Settings):
    target: Literal["number", "classes"] = _LASSO["target"]


class StabilitySettings(Settings):
    samples: Annotated[int, Field(ge=2)] = _STABILITY["samples"]
    penalties: Annotated[int, Field(ge=2)] = _STABILITY["penalties"]
    threshold: Share = _STABILITY["threshold"]
    rows: Count = _STABILITY["rows"]


class ConcreteSettings(Settings):
    supervised: bool = _CONCRETE["supervised"]
    steps: Count = _CONCRETE["steps"]
    batch: Count = _CONCRETE["batch"]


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
