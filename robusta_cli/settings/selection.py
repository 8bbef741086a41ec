"""The settings that selection methods read."""

from typing import Annotated, Literal

from pydantic import Field

from robusta_cli.settings.base import (
    CONFIGS,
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

# Past these a run would exhaust the memory, overflow float32, or never end.
Width = Annotated[Count, Field(le=4096)]
Batch = Annotated[Count, Field(le=65_536)]
Steps = Annotated[Count, Field(le=1_000_000)]
Rate = Annotated[Positive, Field(le=10)]
Factor = Annotated[Amount, Field(le=1000)]


class MethodSettings(Settings):
    name: str
    module: str
    version: Count = 1
    uses: tuple[str, ...] = ()

    @staticmethod
    def plug_in(name: str) -> "MethodSettings":
        """A user's own method. Keys are made without running it, so it may read all of these."""
        uses = ("k", "seed", "threat", "protocol", "model")
        return MethodSettings(name=name, module=name, uses=uses)

    @property
    def built_in(self) -> bool:
        return self.module in {file.stem for file in (CONFIGS / "method").glob("*.yaml")}


class SearchSettings(Settings):
    evaluator: Literal["fast", "retrain"] = _SEARCH["evaluator"]
    noise: Literal["scaled", "literal"] = _SEARCH["noise"]
    c: Annotated[Positive, Field(le=1000)] | Literal["auto"] = _SEARCH["c"]
    error_rate: Annotated[float, Field(gt=0, lt=1)] = _SEARCH["error_rate"]
    patience: Count = _SEARCH["patience"]
    elimination: Positive = _SEARCH["elimination"]
    natural_weight: Factor = _SEARCH["natural_weight"]
    gaussian_weight: Factor = _SEARCH["gaussian_weight"]
    clip: Positive | None = _SEARCH["clip"]
    log_size: bool = _SEARCH["log_size"]
    hidden: Width = _SEARCH["hidden"]
    steps: Steps = _SEARCH["steps"]
    batch: Batch = _SEARCH["batch"]
    rate: Rate = _SEARCH["rate"]
    rows: Count = _SEARCH["rows"]
    ig_quantile: Share = _SEARCH["ig_quantile"]
    score_rows: Count = _SEARCH["score_rows"]


class DQNSettings(Settings):
    policy: Literal["dqn", "random"] = _DQN["policy"]
    steps: Steps = _DQN["steps"]
    hidden: Width = _DQN["hidden"]
    rate: Rate = _DQN["rate"]
    batch: Batch = _DQN["batch"]
    gamma: Share = _DQN["gamma"]
    epsilon_start: Share = _DQN["epsilon_start"]
    epsilon_end: Share = _DQN["epsilon_end"]
    epsilon_steps: Steps = _DQN["epsilon_steps"]
    learning_starts: Natural = _DQN["learning_starts"]
    target_every: Count = _DQN["target_every"]
    dueling: bool = _DQN["dueling"]
    revisit: bool = _DQN["revisit"]
    reward: Literal["shaped", "progress"] = _DQN["reward"]
    clip: Literal["reward", "error"] | None = _DQN["clip"]


class LassoSettings(Settings):
    target: Literal["number", "classes"] = _LASSO["target"]


class StabilitySettings(Settings):
    samples: Annotated[int, Field(ge=2, le=2000)] = _STABILITY["samples"]
    penalties: Annotated[int, Field(ge=2, le=200)] = _STABILITY["penalties"]
    threshold: Share = _STABILITY["threshold"]
    false_selections: Annotated[Positive, Field(le=1e6)] = _STABILITY["false_selections"]
    rows: Count = _STABILITY["rows"]


class ConcreteSettings(Settings):
    supervised: bool = _CONCRETE["supervised"]
    steps: Steps = _CONCRETE["steps"]
    batch: Batch = _CONCRETE["batch"]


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
