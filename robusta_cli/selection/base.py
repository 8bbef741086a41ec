"""What every method returns, and how one is found by name."""

import json
import reprlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, NoReturn

import numpy as np

from robusta_cli import plugins
from robusta_cli.errors import RobustaError
from robusta_cli.problem import Problem
from robusta_cli.progress import Context, State
from robusta_cli.settings.base import targets
from robusta_cli.settings.selection import SelectionSettings


@dataclass(frozen=True)
class Selection:
    features: list[int]  # in the order in which they were chosen
    details: State = field(default_factory=dict)


def run_method(problem: Problem, settings: SelectionSettings, context: Context) -> Selection:
    """Return what the method selects. It is given no test rows."""
    problem.check_size(settings.k)
    problem = problem.without_test()
    method = settings.method
    if method.built_in:
        return resolve_name(targets("method")[method.module])(problem, settings, context)
    function = method.module.partition(":")[2] or method.FUNCTION
    select = getattr(plugins.load("methods", method.module, function), function)
    answer = select(problem, settings, context, **method.plug_in_settings)
    return _checked(answer, problem, settings)


def _checked(answer: Any, problem: Problem, settings: SelectionSettings) -> Selection:
    """Return a plug-in's answer, a `Selection` or a list or array of numbers, as a `Selection`."""

    def refuse(fault: str) -> NoReturn:
        raise RobustaError(f"The plug-in {settings.method.name}: select() returned {fault}.")

    if not isinstance(answer, Selection):
        answer = Selection(answer)
    features = _plain(answer.features)
    if not isinstance(features, list | tuple | range):
        refuse(f"{reprlib.repr(features)}, not a list of feature numbers or a Selection")
    features = list(map(_plain, features))
    count = len(problem.names)
    for feature in features:
        if type(feature) is not int or not 0 <= feature < count:
            refuse(f"{reprlib.repr(feature)} among features that are numbered 0 to {count - 1}")
    if not features:
        refuse("no feature")
    if len(set(features)) < len(features):
        refuse("a feature twice")
    if len(features) > (settings.k or count):
        refuse(f"{len(features)} features, and k={settings.k}")
    lost = [problem.names[feature] for feature in problem.keep if feature not in features]
    if lost:
        refuse(f"a subset without {reprlib.repr(lost)}, which problem.keep asks for")
    try:
        details = json.loads(json.dumps(dict(answer.details), default=_plain))
    except (TypeError, ValueError):
        refuse("details that are not a dict of numbers, text, lists and arrays")
    # Under a key of their own, they cannot be mistaken for what a built-in method records.
    return Selection(features, {"details": details} if details else {})


def _plain(value: Any) -> Any:
    """Turn NumPy's, pandas' and torch's arrays and scalars into Python's."""
    return value.tolist() if hasattr(value, "tolist") else value


def exact_size(settings: SelectionSettings) -> int:
    if settings.k is None:
        raise RobustaError(f"method={settings.method.name} does not choose a size. Add k=NUMBER.")
    return settings.k


def first(problem: Problem, ranking: Iterable[int], k: int) -> list[int]:
    """Return k distinct features: those to keep, then the best of `ranking`."""
    return list(dict.fromkeys([*problem.keep, *map(int, ranking)]))[:k]


def training_arrays(problem: Problem, most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the fitting rows. Like Robusta, a baseline leaves the validation rows for choosing."""
    rows = problem.part("fit", most)
    return rows.columns.cpu().numpy(), rows.labels.cpu().numpy()
