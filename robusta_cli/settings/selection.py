"""The settings that selection methods read."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from robusta_cli.settings.base import (
    CONFIGS,
    Amount,
    Configured,
    Count,
    Listed,
    Natural,
    Pluggable,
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


QUEUES = ("mi", "tree", "f", "mi_ig", "tree_ig", "f_ig")  # the paper's
Queue = str | dict[str, Any]  # one of those, a function's dotted path, or `_target_` and arguments


def call_of(queue: Queue) -> tuple[str, dict[str, Any]]:
    """Return the dotted path of a queue's scoring function, and its further arguments."""
    if isinstance(queue, str):
        return queue, {}
    arguments = dict(queue)
    return str(arguments.pop("_target_", "")), arguments


class MethodSettings(Pluggable):
    GROUP = "method"
    NAMED_BY = "module"
    FUNCTION = "select"

    name: str
    module: str  # the name of a built-in method, or of a plug-in
    version: Count = 1
    # Keys are made without running a plug-in, so it may read all of these.
    uses: tuple[str, ...] = ("k", "seed", "threat", "protocol", "model")

    @staticmethod
    def plug_in(name: str) -> "MethodSettings":
        return MethodSettings(name=name, module=name)

    @property
    def built_in(self) -> bool:
        return self.module in {file.stem for file in (CONFIGS / "method").glob("*.yaml")}


class SearchSettings(Configured, section=defaults("search/default"), init=False):
    queues: Annotated[tuple[Queue, ...], Field(min_length=1), Listed]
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

    @field_validator("queues")
    @classmethod
    def _refuse_unknown_queues(cls, queues: tuple[Queue, ...]) -> tuple[Queue, ...]:
        if all(queue in QUEUES or "." in call_of(queue)[0] for queue in queues):
            return queues
        raise ValueError(f"should be among {', '.join(QUEUES)}, or a function's dotted path")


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
