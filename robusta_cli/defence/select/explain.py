"""The evidence beyond a model's score: what each column does, and what other budgets leave."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from robusta_cli.defence.select.table_problem import Exposed
from robusta_cli.defence.timetable import Timetable
from robusta_cli.evaluation.measure import Measurement
from robusta_cli.problem import Problem, Subset
from robusta_cli.progress import Context
from robusta_cli.runtime.encoder import Encoder
from robusta_cli.selection.base import run_method
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.settings.selection import SelectionSettings

SUBSTITUTE_CORRELATION = 0.7
MOST_SUBSTITUTES = 3
MOST_EFFECTS = 30
BUDGET_FACTORS = (0, 0.5, 1, 2, 4)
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


@dataclass(frozen=True)
class Probe:
    """The exported model, and a few rows to ask it further questions on."""

    exposed: Exposed
    encoder: Encoder  # of the model's own columns
    attack: AttackSettings
    balanced: bool
    timetable: Timetable

    def budget_curve(self, at_budget: Measurement) -> dict[float, Measurement]:
        """A proof holds for smaller budgets too, and an evasion for larger ones."""
        if not (exposed := self.exposed).threatened:
            return {}
        curve = {
            factor: at_budget
            if factor == 1
            else replace(exposed, threat=exposed.threat.scaled(factor)).measure(self.attack)
            for factor in self.timetable.each("Varying the budget", BUDGET_FACTORS)
        }
        for factor, own in curve.items():
            for other_factor, other in curve.items():
                if other_factor < factor:
                    own = replace(own, white_box=own.white_box & other.white_box)
                elif own.certified is not None and other.certified is not None:
                    own = replace(own, certified=own.certified | other.certified)
            curve[factor] = own
        return curve

    def effects(self) -> list[Effect]:
        """Blank each column in turn, and keep the attacker off it."""
        features = range(min(MOST_EFFECTS, len(self.encoder.features)))
        scores = [
            self._scores_without(feature)
            for feature in self.timetable.each("Leaving out each column", [None, *features])
        ]
        return [Effect(*(scores[0] - without).round(4).tolist()) for without in scores[1:]]

    def _scores_without(self, feature: int | None) -> np.ndarray:
        rows, threat = self.exposed.rows, self.exposed.threat
        x = rows.columns.clone()
        own = torch.zeros_like(x[0], dtype=torch.bool)
        if feature is not None:
            own[np.flatnonzero(self.encoder.feature_of_column == feature)] = True
            x[:, own] = self.encoder.features[feature].center
        blank = own.expand_as(x) if rows.blank is None else rows.blank | own
        swaps = (replace(kind, allowed=kind.allowed & ~own) for kind in threat.swaps)
        found = replace(
            self.exposed,
            rows=replace(rows, columns=x, blank=blank),
            threat=replace(threat, swaps=tuple(kind for kind in swaps if kind.legal.any())),
        ).measure(self.attack, effort="none")
        return np.array([found.score(kind, self.balanced) for kind in ("clean", "white_box")])


def other_seeds(
    problem: Problem, settings: SelectionSettings, size: int, timetable: Timetable
) -> list[list[int]]:
    """Select again at the same size, to show which columns owe their place to chance."""
    if size == len(problem.names):
        return []
    plus = settings.plus.updated(
        exact=True,
        steps=-(-settings.plus.steps // SHORTER),
        pruning=settings.plus.pruning[:1],
        wrapper_size=0 if settings.plus.pruning else settings.plus.wrapper_size,
    )
    model = settings.model.updated(steps=-(-settings.model.steps // SHORTER))
    settings = settings.updated(k=size, plus=plus, model=model)
    context = Context(deadline=timetable.deadline)
    seeds = [(settings.seed + 1 + i) % 2**32 for i in range(OTHER_SEEDS)]
    return [
        run_method(problem, settings.updated(seed=seed), context).features
        for seed in timetable.each("Repeating with other seeds", seeds)
    ]
