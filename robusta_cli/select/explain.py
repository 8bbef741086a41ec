"""The evidence beyond a model's score: what each column does, and what could stand in for it."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from robusta_cli.auditing.auditor import Auditor
from robusta_cli.problem import Problem, Subset
from robusta_cli.progress import Context
from robusta_cli.selection.base import run_method
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.settings.selection import SelectionSettings
from robusta_cli.timetable import Deadline

SUBSTITUTE_CORRELATION = 0.7
MOST_SUBSTITUTES = 3
MOST_EFFECTS = 30
OTHER_SEEDS = 2
SHORTER = 4  # their searches take this many times fewer steps


@dataclass(frozen=True)
class Substitute:
    name: str
    correlation: float


@dataclass(frozen=True)
class Effect:
    """The points that a model loses without a column."""

    clean: float
    attacked: float


def substitutes(problem: Problem, subset: Subset) -> list[list[Substitute]]:
    """For each chosen feature, the unchosen ones that are most correlated with it."""
    if len(subset) == len(problem.names):
        return [[] for _ in subset]
    x = problem.part("fit", 10000).columns
    x = torch.nn.functional.normalize(x - x.mean(0), dim=0)
    found = []
    for feature in subset:
        own = x[:, problem.columns_of([feature])]
        # Averaging over a category's levels keeps one shared rare level from counting for all.
        weights = (own > 0).sum(0) / (own > 0).sum().clamp(min=1)
        by_level = [problem.by_feature(row) for row in (own.T @ x).abs().cpu().numpy()]
        likeness = weights.cpu().numpy() @ np.array(by_level)
        likeness[list(subset)] = 0
        nearest = np.argsort(-likeness)[:MOST_SUBSTITUTES]
        found.append(
            [
                Substitute(problem.names[other], float(likeness[other]))
                for other in nearest
                if likeness[other] >= SUBSTITUTE_CORRELATION
            ]
        )
    return found


def effects(
    auditor: Auditor, count: int, attack: AttackSettings, balanced: bool, timetable: Deadline
) -> list[Effect]:
    """Blank each of the first `count` columns in turn, and keep the attacker off it."""
    model = auditor.model

    def scores_without(features: list[int]) -> np.ndarray:
        owner = model.columns.encoder.feature_of_column
        cells = np.where(np.isin(owner, features), model.blanks[owner], model.cells)
        blanked = replace(auditor, model=replace(model, cells=cells)).freezing(features)
        found = blanked.measure(attack, "none")
        return np.array([found.score(kind, balanced) for kind in ("clean", "white_box")])

    left_out = [[], *([feature] for feature in range(min(MOST_EFFECTS, count)))]
    scores = list(map(scores_without, timetable.each("Leaving out each column", left_out)))
    return [Effect(*(scores[0] - without).round(4).tolist()) for without in scores[1:]]


def other_seeds(
    problem: Problem, settings: SelectionSettings, size: int, timetable: Deadline
) -> list[list[int]]:
    """Select again at the same size, to show which columns owe their place to chance."""
    if size == len(problem.names):
        return []
    plus = settings.plus.updated(
        exact=True,
        steps=-(-settings.plus.steps // SHORTER),
        pruning=settings.plus.pruning[:1],
        ridges=settings.plus.ridges[:1],
    )
    model = settings.model.updated(steps=-(-settings.model.steps // SHORTER))
    settings = settings.updated(k=size, plus=plus, model=model)
    context = Context(deadline=timetable.deadline)
    seeds = [(settings.seed + 1 + i) % 2**32 for i in range(OTHER_SEEDS)]
    return [
        run_method(problem, settings.updated(seed=seed), context).features
        for seed in timetable.each("Repeating with other seeds", seeds)
    ]
