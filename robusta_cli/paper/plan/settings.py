"""The types of `configs/tables.yaml`, which explains each entry."""

from typing import Annotated

from pydantic import Field

from robusta_cli.paper.runner import Overrides
from robusta_cli.settings.base import Count, Listed, Natural, Settings


class DeletionTask(Settings):
    data: Overrides
    eps: Count
    curve: tuple[Natural, ...]


class DeletionPlan(Settings):
    data: Overrides
    eps: Count
    k: Count
    methods: tuple[str, ...]
    tasks: dict[str, DeletionTask]


class ProofTask(Settings):
    settings: Overrides
    k: Count | None
    curve: bool = False


class Minutes(Settings):
    tables: Count
    studies: Count


class DatasetPlan(Settings):
    eps: Annotated[tuple[str, ...], Listed]
    k: Count
    minutes: Minutes
    sizes: dict[str, Count] = Field(default_factory=dict)
    precomputed_rows: Count | None = None
    white_box_rows: Count | None = None
    white_box_trainings: Count | None = None
    strong_rows: Count = 1000
    without: tuple[str, ...] = ()
    defended_k: Count | None = None
    proofs: dict[str, ProofTask] = Field(default_factory=dict)
    deletion: DeletionPlan | None = None


class TablesPlan(Settings):
    datasets: Annotated[tuple[str, ...], Listed]
    baselines: Annotated[tuple[str, ...], Listed]
    seeds: Annotated[tuple[Natural, ...], Listed]
    studies: Annotated[tuple[str, ...], Listed]
    readings: dict[str, Overrides]
    plans: dict[str, DatasetPlan]
    own: DatasetPlan
