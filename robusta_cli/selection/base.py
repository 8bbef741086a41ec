"""What every method returns, and how one is found by name."""

import importlib
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from robusta_cli.errors import RobustaError
from robusta_cli.problem import Problem
from robusta_cli.progress import Context, State
from robusta_cli.settings.selection import SelectionSettings

_SEARCHES = {"robusta": "robusta.search", "robusta_plus": "plus.search"}


@dataclass(frozen=True)
class Selection:
    features: list[int]  # in the order in which they were chosen
    details: State = field(default_factory=dict)


def run_method(problem: Problem, settings: SelectionSettings, context: Context) -> Selection:
    """Run `select` from the module that the method names, without the test rows."""
    problem.check_size(settings.k)
    name = settings.method.module
    home = _SEARCHES.get(name, f"baselines.{name}")
    module = importlib.import_module(f"robusta_cli.selection.{home}")
    return module.select(problem.without_test(), settings, context)


def exact_size(settings: SelectionSettings) -> int:
    if settings.k is None:
        raise RobustaError(f"method={settings.method.name} does not choose a size. Add k=NUMBER.")
    return settings.k


def first(problem: Problem, ranking: Iterable[int], k: int) -> list[int]:
    """Return k distinct features: those to keep, then the best of `ranking`."""
    return list(dict.fromkeys([*problem.keep, *map(int, ranking)]))[:k]


def best_first(scores: np.ndarray) -> np.ndarray:
    return np.argsort(-scores, kind="stable")


def training_arrays(problem: Problem, most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the fitting rows. Like Robusta, a baseline leaves the validation rows for choosing."""
    rows = problem.part("fit", most)
    return rows.columns.cpu().numpy(), rows.labels.cpu().numpy()
