"""The settings that selection methods read."""

from typing import Annotated, Literal

from pydantic import Field

from robusta_cli.settings.base import (
    CONFIGS,
    Amount,
    Configured,
    Count,
    Natural,
    Positive,
    Seed,
    Settings,
    Share,
    defaults,
)
from robusta_cli.settings.classifier import ModelSettings, PlusSettings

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


class SearchSettings(Configured, section=defaults("search/default"), init=False):
    evaluator: Literal["fast", "retrain"]
    noise: Literal["scaled", "literal"]
    c: Annotated[Positive, Field(le=1000)] | Literal["auto"]
    error_rate: Annotated[float, Field(gt=0, lt=1)]
    patience: Count
    elimination: Positive
    natural_weight: Factor
    gaussian_weight: Factor
    clip: Positive | None
    log_size: bool
    hidden: Width
    steps: Steps
    batch: Batch
    rate: Rate
    rows: Count
    ig_quantile: Share
    score_rows: Count


class DQNSettings(Configured, section=defaults("dqn/default"), init=False):
    policy: Literal["dqn", "random"]
    steps: Steps
    hidden: Width
    rate: Rate
    batch: Batch
    gamma: Share
    epsilon_start: Share
    epsilon_end: Share
    epsilon_steps: Steps
    learning_starts: Natural
    target_every: Count
    dueling: bool
    revisit: bool
    reward: Literal["shaped", "progress"]
    clip: Literal["reward", "error"] | None


class LassoSettings(Configured, section=defaults("lasso/default"), init=False):
    target: Literal["number", "classes"]


class StabilitySettings(Configured, section=defaults("stability/default"), init=False):
    samples: Annotated[int, Field(ge=2, le=2000)]
    penalties: Annotated[int, Field(ge=2, le=200)]
    threshold: Share
    false_selections: Annotated[Positive, Field(le=1e6)]
    rows: Count


class ConcreteSettings(Configured, section=defaults("concrete/default"), init=False):
    supervised: bool
    steps: Steps
    batch: Batch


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
