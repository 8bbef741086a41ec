"""A threat worked out for one table: what may happen to each feature, in its own units."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from robusta_cli.errors import RobustaError
from robusta_cli.tables.schema import Schema
from robusta_cli.threats import words
from robusta_cli.threats.budgets import Budgets, budgets_of, costs_of, flip_costs
from robusta_cli.threats.formulas import Formula
from robusta_cli.threats.naming import attackers_of, flips_of, rules_of
from robusta_cli.threats.relations import Clause
from robusta_cli.threats.scope import Scope
from robusta_cli.threats.spec import MOST_EPS, ROUNDING, Ball, ColumnRule, ThreatSpec

__all__ = ["Scope", "Threat", "check_eps", "resolve_threat"]


@dataclass(frozen=True, eq=False)
class Threat:
    """Arrays have one entry per feature, but `attackers` has one per class.

    A budget that could not move its column is 0, and an integer column's budgets and bounds are
    whole. Budgets and flips are cut down to what the ball allows. A row may already lie outside
    bounds that the user set. A derived feature has no budget: see `frozen`.
    """

    down: np.ndarray
    up: np.ndarray
    down_share: np.ndarray  # a budget relative to the value
    up_share: np.ndarray
    low: np.ndarray
    high: np.ndarray
    integer: np.ndarray
    flippable: np.ndarray
    targets: tuple[tuple[int, ...], ...]  # the levels that a flip can reach; -1 is a blank
    origins: tuple[
        Mapping[int, tuple[int, ...]] | None, ...
    ]  # those from each level, if it matters
    blankable: np.ndarray  # whether the model takes a blank there
    deletable: np.ndarray
    deleted_value: np.ndarray  # where there can be no blanks. A deleted category has no level
    cost: np.ndarray  # (features, 2) in the ball: the length of a unit or a flip, down and up
    flips: int
    deletions: int
    changes: int | None
    attackers: np.ndarray
    eps: float | None  # None: only the ball limits a number without a budget
    ball: Ball | None
    relations: tuple[Clause, ...]
    derived: Mapping[str, Formula]  # each after those that it is made of
    rules: tuple[ColumnRule, ...]  # what the user said about each feature
    spec: ThreatSpec
    scope: Scope

    def scaled(self, factor: float) -> "Threat":
        """Multiply the budgets as they were written, before any was rounded to a whole number."""
        return resolve_threat(self.spec, self.scope, self.eps, factor)

    def on(self, chosen: Sequence[int]) -> "Threat":
        """Return the threat to a model of the `chosen` features. Those that are tied to them come
        after, since the attacker must keep relations and formulas true with them too."""
        scope, tied = self.scope, self.tied(chosen)
        others = sorted(set(range(len(scope.features))).difference(tied))
        left_out = [*scope.left_out, *(scope.features[index].name for index in others)]
        features = [scope.features[index] for index in tied]
        scope = replace(scope, features=features, left_out=left_out, whole=False)
        return resolve_threat(self.spec, scope, self.eps)

    def freezing(self, features: Sequence[int]) -> "Threat":
        """A derived feature is frozen only by freezing its parts."""
        free = ~np.isin(np.arange(len(self.down)), features)
        moves = ("down", "up", "down_share", "up_share", "flippable", "deletable")
        return replace(self, **{name: getattr(self, name) * free for name in moves})

    def taking_blanks(self, blankable: np.ndarray) -> "Threat":
        """Return the threat to a model that refuses a blank in the other features."""
        replaced = np.array([rule.deleted_value is not None for rule in self.rules], bool)
        pairs = zip(self.targets, blankable, strict=True)
        targets = tuple(tuple(at for at in levels if at >= 0 or blank) for levels, blank in pairs)
        deletable = self.deletable & (blankable | replaced)
        return replace(self, deletable=deletable, targets=targets, blankable=blankable)

    def to_json(self) -> dict[str, Any]:
        """What was written, and all that it was resolved against."""
        scope = self.scope
        return {
            "spec": self.spec.model_dump(exclude_unset=True),
            "eps": self.eps,
            "encoder": Schema(list(scope.features)).to_json(),
            "labels": list(scope.labels),
            "ignored": list(scope.ignored),
            "constants": dict(scope.constants or {}),
            "left_out": list(scope.left_out),
        }

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "Threat":
        names = ("labels", "ignored", "constants", "left_out")
        features = Schema.from_json(data["encoder"]).features
        scope = Scope(features, **{name: data[name] for name in names}, whole=False)
        return resolve_threat(ThreatSpec(**data["spec"]), scope, data["eps"])

    @cached_property
    def places(self) -> dict[str, int]:
        return {feature.name: index for index, feature in enumerate(self.scope.features)}

    @property
    def follows(self) -> np.ndarray:
        """Which features are derived."""
        return np.array([feature.name in self.derived for feature in self.scope.features], bool)

    @cached_property
    def frozen(self) -> np.ndarray:
        """Which features nothing can change. A derived one changes with any of its parts."""
        moves = self.down + self.up + self.down_share + self.up_share > 0
        frozen = ~(moves | self.flippable | self.deletable)
        for name, formula in self.derived.items():
            frozen[self.places[name]] = all(frozen[self.places[part]] for part in formula.names)
        return frozen

    def tied(self, chosen: Sequence[int]) -> list[int]:
        """Return the `chosen` features, and then those that relations and formulas tie to them."""
        groups = [clause.names for clause in self.relations]
        groups += [[name, *formula.names] for name, formula in self.derived.items()]
        found = list(chosen)
        for index in found:
            for names in groups:
                if self.scope.features[index].name in names:
                    found += [self.places[name] for name in names if self.places[name] not in found]
        return found

    def describe(self) -> list[str]:
        """Say in a few words what may happen to each feature, and at what price."""
        return [self._describe(index) for index in range(len(self.down))]

    def _describe(self, index: int) -> str:
        feature, rule = self.scope.features[index], self.rules[index]
        if self.frozen[index]:
            return "frozen"
        if feature.name in self.derived:
            return f"follows {words.joined(self.derived[feature.name].names)}"
        budgets = Budgets(*(getattr(self, name)[index] for name in Budgets._fields))
        costs = self.cost[index] if self.ball else None
        found = words.flips(rule, costs) if self.flippable[index] else words.moves(budgets, costs)
        return "; ".join(filter(None, [found, "may be deleted" * int(self.deletable[index])]))

    def sentences(self) -> list[str]:
        """Say what the per-column budgets leave out."""
        pairs = zip(self.scope.labels, self.attackers, strict=True)
        attackers = None if self.attackers.all() else [label for label, on in pairs if on]
        written = {self.scope.columns.get(name): text for name, text in self.spec.derived.items()}
        related = set(map(self.scope.columns.get, self.spec.related))
        return [
            words.who(attackers),
            *words.ball(self.ball, priced=any(rule.cost for rule in self.rules)),
            *words.counts(self.changes, self.flips, self.deletions),
            *words.formulas({name: written[name] for name in self.derived}),
            *words.constants([name for name in self.scope.constants or () if name in related]),
            *words.relations([clause.text for clause in self.relations]),
        ]

    def in_words(self) -> str:
        return " ".join(self.sentences())


def check_eps(eps: float) -> None:
    if not 0 <= eps <= MOST_EPS:
        raise RobustaError(f"eps must be a finite number from 0 to {MOST_EPS:g}, not {eps:g}.")


def resolve_threat(
    spec: ThreatSpec, scope: Scope, eps: float | None = None, factor: float = 1.0
) -> Threat:
    """Apply a threat to the features, with every budget multiplied by `factor`."""
    features = scope.features
    eps = spec.eps if eps is None else eps
    check_eps(eps or 0)
    derived = scope.formulas(spec)
    rules = rules_of(spec, features, scope.columns, derived, scope.constants or ())
    pairs = list(zip(features, rules, strict=True))
    ball = spec.ball and spec.ball.model_copy(update={"radius": spec.ball.radius * factor})
    cost = np.array([costs_of(*pair) for pair in pairs]).reshape(-1, 2)
    reach = ball.radius / cost if ball else np.full(cost.shape, math.inf)
    budgets = [
        budgets_of(*pair, eps, most, factor) for pair, most in zip(pairs, reach, strict=True)
    ]
    by_field = np.array(budgets, float).reshape(-1, len(Budgets._fields)).T.copy()
    numbers = dict(zip(Budgets._fields, by_field, strict=True))
    numbers["integer"] = numbers["integer"].astype(bool) & [f.name not in derived for f in features]

    ways = [flips_of(*pair) for pair in pairs]
    targets = [sorted(set().union(*each.values())) for each in ways]
    deletable = np.array([not rule.frozen and rule.deletable is not False for rule in rules], bool)
    if scope.whole:
        _check_counts(spec, sum(map(bool, targets)), int(deletable.sum()))
    for index, levels in enumerate(targets):
        if ball and levels:
            lengths = flip_costs(features[index], *cost[index])
            targets[index] = [at for at in levels if lengths[at] <= ball.radius * (1 + ROUNDING)]
    flippable = np.array([bool(levels) for levels in targets], bool)
    changes = len(features) if spec.changes is None else spec.changes
    flips = min(changes, _affordable(cost[flippable].min(1), ball))
    flips = flips if spec.flips is None else min(flips, round(spec.flips * factor))
    deletions = min(changes, round(spec.deletions * factor), int(deletable.sum()))
    resolved = Threat(
        **numbers,
        flippable=flippable & (flips > 0),
        targets=tuple(map(tuple, targets)),
        origins=tuple(
            {at: to for at, to in each.items() if at is not None} or None for each in ways
        ),
        blankable=np.ones(len(features), bool),
        deletable=deletable & (deletions > 0),
        cost=np.where(np.isfinite(cost), cost, 1.0),
        flips=flips,
        deletions=deletions,
        changes=spec.changes,
        attackers=attackers_of(spec, scope.labels),
        eps=None if eps is None else float(eps),
        ball=ball,
        relations=scope.relations(spec),
        derived=derived,
        rules=tuple(rules),
        spec=spec,
        scope=scope,
    )
    return resolved if changes else resolved.freezing(range(len(features)))


def _affordable(costs: np.ndarray, ball: Ball | None) -> int:
    """Return the most flips that fit in the ball."""
    if ball is None:
        return len(costs)
    lengths = np.cumsum(np.sort(costs) ** ball.power) ** (1 / ball.power)
    return int((lengths <= ball.radius * (1 + ROUNDING)).sum())


def _check_counts(spec: ThreatSpec, flippable: int, deletable: int) -> None:
    # The default of one flip is harmless where nothing can flip.
    if (spec.flips or 0) > max(1, flippable):
        raise RobustaError(
            f"The threat has flips: {spec.flips}, but the categories and flags that can flip "
            f"number {flippable}. Lower it."
        )
    if spec.deletions > deletable:
        raise RobustaError(
            f"The threat has deletions: {spec.deletions}, but the columns that can be deleted "
            f"number {deletable}. Lower it."
        )
