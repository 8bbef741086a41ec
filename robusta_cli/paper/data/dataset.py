"""A built-in data set, in the units in which it is attacked."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from robusta_cli.tables.splits import (
    SPLIT_SEED,
    TRAIN_TEST,
    duplicate_groups,
    search_parts,
    stratified_split,
)


class Parts(NamedTuple):
    """Numbers of training rows: the paper's RL training, validation and test sets."""

    fit: np.ndarray
    validation: np.ndarray
    holdout: np.ndarray


@dataclass(frozen=True)
class Dataset:
    train_x: np.ndarray
    train_y: np.ndarray
    test_x: np.ndarray
    test_y: np.ndarray
    names: tuple[str, ...]
    bounds: tuple[float, float] = (0.0, 1.0)
    groups: np.ndarray | None = None  # training rows that must stay on one side of any split

    @cached_property
    def parts(self) -> Parts:
        return Parts(*search_parts(self.train_y, self.groups))


def split_off_test(x: np.ndarray, y: np.ndarray, names: tuple[str, ...]) -> Dataset:
    """Hold out a fifth of a data set that has no official split, duplicates on one side."""
    groups = duplicate_groups(x)
    train, test = stratified_split(y, TRAIN_TEST, SPLIT_SEED, groups)
    return Dataset(x[train], y[train], x[test], y[test], names, groups=groups[train])


def pixel_names(side: int) -> tuple[str, ...]:
    return tuple(f"pixel_{row}_{column}" for row in range(side) for column in range(side))
