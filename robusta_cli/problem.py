"""The one thing that every method and evaluation takes."""

import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from robusta_cli.attacks.region import TensorThreat
from robusta_cli.errors import DataError, RobustaError
from robusta_cli.settings.experiment import ProtocolSettings
from robusta_cli.tables.splits import duplicate_groups, sample_by_class, search_parts

Subset = Sequence[int]
PARTS = ("fit", "validation", "holdout")  # the paper's RL training, validation and test sets
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Rows:
    columns: Tensor  # (n, m) what a classifier sees
    labels: Tensor
    images: Tensor | None = None  # the raw bytes, where an extractor made the columns
    weights: Tensor | None = None  # how much each row counts; all alike by default

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Tensor | np.ndarray | slice) -> "Rows":
        given = {name: values for name, values in vars(self).items() if values is not None}
        return Rows(**{name: values[rows] for name, values in given.items()})

    def only(self, columns: Tensor) -> "Rows":
        return replace(self, columns=self.columns[:, columns])

    @staticmethod
    def of(
        columns: np.ndarray,
        labels: np.ndarray,
        device: torch.device = CPU,
        images: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> "Rows":
        """Take arrays. The columns keep their type: float32 to train on, and float64 as cells."""

        def tensor(array: np.ndarray, dtype: type | None = None) -> Tensor:
            return torch.from_numpy(np.require(array, dtype, ["C", "W"])).to(device)

        return Rows(
            tensor(columns),
            tensor(labels, np.int64),
            None if images is None else tensor(images),
            None if weights is None else tensor(weights, np.float32),
        )


def row_weights(labels: Tensor, balanced: bool, weights: Tensor | None = None) -> Tensor:
    """Return weights that sum to one, such that the weighted mean of hits is the metric."""
    if weights is None:
        weights = torch.ones(len(labels), device=labels.device)
    if balanced:
        weights = weights / labels.bincount(weights).clamp(min=1e-30)[labels]
    return weights / weights.sum()


def percentage(hits: Tensor, weights: Tensor) -> float:
    return round(100 * float(weights.double() @ hits.double() / weights.double().sum()), 6)


class Extractor(typing.Protocol):
    """A costly map from raw inputs to columns, and what searches use so as not to run it."""

    def front(self, columns: Tensor) -> Callable[[Tensor], Tensor]:
        """Return the differentiable map from raw inputs to `columns`."""

    def noisy(self, c: float) -> Tensor:
        """Return the validation rows' columns under input noise of scale `c`."""

    def attacked(self, part: str) -> tuple[Rows, Tensor]:
        """Return some rows of a part, and their columns under a recorded attack."""

    @property
    def stand_in(self) -> TensorThreat:
        """A budget per column: how far the recorded attack moves it."""


@dataclass(frozen=True)
class Problem:
    """Rows, features and an attacker. Subsets index features, each one or more columns."""

    names: tuple[str, ...]
    feature_of_column: np.ndarray
    train: Rows
    parts: dict[str, np.ndarray]  # the training rows in each of `PARTS`
    threat: TensorThreat  # on the raw inputs
    protocol: ProtocolSettings
    test: Rows | None = None
    balanced: bool = False  # score by the mean recall of the classes, not by accuracy
    keep: tuple[int, ...] = ()  # features that every subset holds
    extractor: Extractor | None = None
    offsets: Tensor | None = None  # per class: the operating point that training aims at
    groups: np.ndarray | None = None  # of the training rows, where they may be split in other ways

    @staticmethod
    def build(
        train: Rows,
        threat: TensorThreat,
        *,
        names: Sequence[str] | None = None,
        feature_of_column: np.ndarray | None = None,
        parts: Sequence[np.ndarray] | None = None,
        groups: np.ndarray | None = None,
        protocol: ProtocolSettings | None = None,
        **others: typing.Any,
    ) -> "Problem":
        """By default each column is a feature, the protocol is that of a user's data, and the
        rows are split into `PARTS` with `groups`, or else equal rows, on one side."""
        width = train.columns.shape[1]
        if parts is None:
            if groups is None:
                groups = duplicate_groups(train.columns.cpu().numpy())
            parts = search_parts(train.labels.cpu().numpy(), groups)
        return Problem(
            tuple(f"x{i}" for i in range(width)) if names is None else tuple(names),
            np.arange(width) if feature_of_column is None else feature_of_column,
            train,
            dict(zip(PARTS, parts, strict=True)),
            threat,
            protocol or ProtocolSettings.for_rows(len(train)),
            groups=groups,
            **others,
        )

    def __post_init__(self) -> None:
        if len(self.train.labels.unique()) < 2:
            raise DataError("The training rows hold one class only, so there is nothing to learn.")
        if not all(len(rows) for rows in self.parts.values()):
            raise DataError("There are too few different rows to set some aside for validation.")

    def without_test(self) -> "Problem":
        return replace(self, test=None)

    @cached_property
    def n_classes(self) -> int:
        return int(self.train.labels.max()) + 1

    @property
    def device(self) -> torch.device:
        return self.train.columns.device

    @property
    def column_threat(self) -> TensorThreat:
        """The threat as searches see it: on columns."""
        return self.extractor.stand_in if self.extractor else self.threat

    def part(self, name: str, most: int | None = None) -> Rows:
        """Return the rows of a part, or a fixed sample of them that holds every class."""
        return self.train[self.numbers(name, most)]

    def numbers(self, name: str, most: int | None = None) -> np.ndarray:
        """Return where the rows of `part` are among the training rows."""
        rows = self.parts[name]
        return rows[sample_by_class(self.train.labels[rows].cpu().numpy(), most)]

    def columns_of(self, subset: Subset) -> Tensor:
        columns = np.concatenate([self._columns[feature] for feature in subset])
        return torch.as_tensor(columns, device=self.device)

    @cached_property
    def _columns(self) -> list[np.ndarray]:
        order = np.argsort(self.feature_of_column, kind="stable")
        return np.split(order, np.cumsum(np.bincount(self.feature_of_column))[:-1])

    def by_feature(self, column_scores: np.ndarray) -> np.ndarray:
        """Give each feature the score of its best column."""
        scores = np.full(len(self.names), -np.inf)
        np.maximum.at(scores, self.feature_of_column, column_scores)
        return scores

    def row_weights(self, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        return row_weights(labels, self.balanced, weights)

    def score(self, hits: Tensor, labels: Tensor, weights: Tensor | None = None) -> float:
        """Return the metric, as a percentage."""
        return percentage(hits, self.row_weights(labels, weights))

    def check_size(self, k: int | None) -> None:
        if k is not None and k > len(self.names):
            raise RobustaError(
                f"k={k} is more than the {len(self.names)} feature(s) there are. Lower it."
            )
        if k is not None and k < len(self.keep):
            raise RobustaError(f"k={k} is less than the {len(self.keep)} features to keep.")

    def check_subset(self, subset: Subset) -> None:
        if not subset or len(set(subset)) < len(subset) or max(subset) >= len(self.names):
            raise RobustaError(f"features: give different numbers from 0 to {len(self.names) - 1}.")
