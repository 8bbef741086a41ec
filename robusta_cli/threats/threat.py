"""A threat worked out for one table: what may happen to each feature, in its own units."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from robusta_cli.errors import RobustaError
from robusta_cli.tables.schema import Feature, Schema, level_codes
from robusta_cli.threats import words
from robusta_cli.threats.budgets import (
    FILL_LENGTH,
    Budgets,
    FlipTable,
    budgets_of,
    costs_of,
    flip_table,
)
from robusta_cli.threats.file import threat_spec
from robusta_cli.threats.formulas import Formula
from robusta_cli.threats.relations import ROUNDING, Clause, Inequalities
from robusta_cli.threats.scope import Scope, attackers_of, rules_of
from robusta_cli.threats.spec import MOST_EPS, Ball, ColumnRule, ThreatSpec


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
    flip_tables: tuple[FlipTable, ...]
    fillable: np.ndarray  # whether a blank number may be filled in, which is a flip too
    fill_low: np.ndarray
    fill_high: np.ndarray
    blankable: np.ndarray  # whether the model takes a blank there
    deletable: np.ndarray
    deleted_value: np.ndarray  # NaN for a blank, as a category's always is
    cost: np.ndarray  # (features, 2) in the ball: the length of a unit or a flip, down and up
    flips: int
    deletions: int
    changes: int  # how many features of a row may change
    attackers: np.ndarray
    eps: float | None  # None: only the ball limits a number without a budget
    ball: Ball | None
    relations: tuple[Clause, ...]
    derived: Mapping[str, Formula]  # each after those that it is made of
    rules: tuple[ColumnRule, ...]  # what the user said about each feature
    spec: ThreatSpec
    scope: Scope

    @property
    def features(self) -> Sequence[Feature]:
        return self.scope.features

    @cached_property
    def schema(self) -> Schema:
        return Schema(list(self.features))

    @cached_property
    def places(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.schema.names)}

    @cached_property
    def inequalities(self) -> Inequalities:
        return Inequalities(self.relations, self.places)

    @cached_property
    def formulas(self) -> list[tuple[int, Formula, list[int]]]:
        """Each derived feature, with its formula and the features of that formula's names."""
        return [
            (self.places[name], formula, [self.places[part] for part in formula.names])
            for name, formula in self.derived.items()
        ]

    @cached_property
    def follows(self) -> np.ndarray:
        """Which features are derived."""
        return np.array([name in self.derived for name in self.schema.names], bool)

    @cached_property
    def movable(self) -> np.ndarray:
        """Which numbers have a budget of their own."""
        return self.down + self.up + self.down_share + self.up_share > 0

    @cached_property
    def frozen(self) -> np.ndarray:
        """Which features nothing can change. A derived one changes with any of its parts."""
        frozen = ~(self.movable | self.flippable | self.fillable | self.deletable)
        for feature, _, parts in self.formulas:
            frozen[feature] = frozen[parts].all()
        return frozen

    @property
    def whole_budget(self) -> float:
        """The cost of all that the attacker may do: see `Region.cost`."""
        return self.ball.radius if self.ball else 1.0

    def budgets(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return how far each number of the rows `x` may fall and rise, bounds apart."""
        size = abs(np.nan_to_num(x, posinf=0, neginf=0))
        size = size * (1 + 1e-12 * self.integer)  # 0.29 * 100 falls short of 29
        return self.down + self.down_share * size, self.up + self.up_share * size

    @property
    def codes(self) -> Sequence[float]:
        """The numbers that are read as a blank, also when the attacker types them."""
        return self.scope.codes

    def is_code(self, values: np.ndarray) -> np.ndarray:
        return np.isin(values, self.codes) & self.blankable & ~self.schema.is_category

    def flip_targets(self, feature: int) -> np.ndarray:
        """Return the values that a flip can reach, from one level or another."""
        reachable = self.flip_tables[feature].shortest < np.inf
        return np.append(np.arange(len(reachable) - 1), np.nan)[reachable]

    def numbers(self, values: np.ndarray, features: Sequence[int] | None = None) -> np.ndarray:
        """Return values as relations and formulas count them: a level as the number it spells."""
        numbers = values.copy()
        for column, feature in enumerate(features or range(len(self.features))):
            if levels := self.features[feature].level_numbers:
                numbers[:, column] = np.append(levels, np.nan)[level_codes(values[:, column])]
        return numbers

    def scaled(self, factor: float) -> "Threat":
        """Multiply the budgets as they were written, before any was rounded to a whole number."""
        return resolve_threat(self.spec, self.scope, self.eps, factor).taking_blanks(self.blankable)

    def tied(self, chosen: Sequence[int]) -> list[int]:
        """Return the `chosen` features, and then those that relations and formulas tie to them."""
        groups = [[self.places[name] for name in clause.names] for clause in self.relations]
        groups += [[feature, *parts] for feature, _, parts in self.formulas]
        tied = list(chosen)
        for feature in tied:
            for group in groups:
                if feature in group:
                    tied += [other for other in dict.fromkeys(group) if other not in tied]
        return tied

    def on(self, chosen: Sequence[int]) -> "Threat":
        """Return the threat to a model of the `chosen` features. Its features are those `tied`,
        since the attacker must keep relations and formulas true with the others too."""
        kept = self.schema.subset(self.tied(chosen))
        left_out = sorted({*self.scope.left_out, *self.schema.names} - {*kept.names})
        scope = replace(self.scope, features=kept.features, left_out=left_out, whole=False)
        return resolve_threat(self.spec, scope, self.eps)

    def freezing(self, features: Sequence[int]) -> "Threat":
        """A derived feature is frozen only by freezing its parts."""
        free = ~np.isin(np.arange(len(self.down)), features)
        moves = ("down", "up", "down_share", "up_share", "flippable", "fillable", "deletable")
        return replace(self, **{name: getattr(self, name) * free for name in moves})

    def taking_blanks(self, blankable: np.ndarray) -> "Threat":
        """Return the threat to a model that refuses a blank in the other features."""
        tables = list(self.flip_tables)
        for feature in np.flatnonzero(~blankable):
            tables[feature] = tables[feature]._replace(lengths=tables[feature].lengths.copy())
            tables[feature].lengths[:, -1] = np.inf
        return replace(
            self,
            flip_tables=tuple(tables),
            flippable=self.flippable & [table.allows_any for table in tables],
            fillable=self.fillable & blankable,
            deletable=self.deletable & (blankable | ~np.isnan(self.deleted_value)),
            blankable=blankable,
        )

    def to_json(self) -> dict[str, Any]:
        """What was written, and all that it was resolved against."""
        return {
            "spec": self.spec.model_dump(exclude_unset=True) | {"fillable": self.spec.fillable},
            "eps": self.eps,
            "encoder": self.schema.to_json(),
            "labels": list(self.scope.labels),
            "ignored": list(self.scope.ignored),
            "constants": dict(self.scope.constants or {}),
            "left_out": list(self.scope.left_out),
        }

    @staticmethod
    def from_json(data: Mapping[str, Any], codes: Sequence[float] = ()) -> "Threat":
        names = ("labels", "ignored", "constants", "left_out")
        features = Schema.from_json(data["encoder"]).features
        scope = Scope(features, **{name: data[name] for name in names}, whole=False, codes=codes)
        # In exports up to format 3, which lack the key, a blank stays blank.
        spec = ThreatSpec(**{"fillable": False} | data["spec"])
        return resolve_threat(spec, scope, data["eps"])

    def describe(self) -> list[str]:
        """Say in a few words what may happen to each feature, and at what price."""
        return [self._describe(index) for index in range(len(self.features))]

    def _describe(self, index: int) -> str:
        if self.frozen[index]:
            return "frozen"
        if self.follows[index]:
            return f"follows {words.joined(self.derived[self.schema.names[index]].names)}"
        costs = self.cost[index] if self.ball else None
        if self.flippable[index]:
            phrases = [words.flips(self.rules[index], costs)]
        else:
            budgets = Budgets(*(getattr(self, name)[index] for name in Budgets._fields))
            phrases = [words.moves(budgets, costs)]
            if self.features[index].unknown:  # it has had blanks
                phrases.append(words.fills(budgets if self.fillable[index] else None))
        if self.deletable[index]:
            phrases.append("may be deleted")
        return "; ".join(filter(None, phrases))

    def sentences(self) -> list[str]:
        """Say what the per-column budgets leave out."""
        attackers = np.array(self.scope.labels, object)[self.attackers].tolist()
        written = {self.scope.columns.get(name): text for name, text in self.spec.derived.items()}
        related = set(map(self.scope.columns.get, self.spec.related))
        names = np.array(self.schema.names, object)
        had_blanks = np.array([bool(feature.unknown) for feature in self.features], bool)
        return [
            words.who(None if self.attackers.all() else attackers),
            *words.ball(self.ball, priced=any(rule.cost for rule in self.rules)),
            *words.counts(
                self.spec.changes,
                self.flips,
                self.deletions,
                switches=self.flippable.any(),
                fills=self.fillable.any(),
            ),
            *words.blanks(
                names[had_blanks & self.fillable].tolist(),
                names[had_blanks & self.movable & ~self.fillable].tolist(),
                in_ball=bool(self.ball),
            ),
            *words.codes(self.codes if self.movable.any() else []),
            *words.formulas({name: written[name] for name in self.derived}),
            *words.constants([name for name in self.scope.constants or () if name in related]),
            *words.relations([clause.text for clause in self.relations]),
        ]

    def in_words(self) -> str:
        return " ".join(self.sentences())


def check_eps(eps: float) -> None:
    if not 0 <= eps <= MOST_EPS:
        raise RobustaError(f"eps must be a finite number from 0 to {MOST_EPS:g}, not {eps:g}.")


def spec_of(threat: Any, eps: float | None) -> tuple[ThreatSpec | None, float | None]:
    """Return what `threat=` says, if it is given, and what is left of `eps=`.

    It is linf (a multiple of each column's spread), deletion, or what `threat_spec` takes.
    """
    if threat is None:
        return None, eps
    if threat == "linf":
        return ThreatSpec(), eps
    if threat != "deletion":
        return threat_spec(threat), eps
    count = 1 if eps is None else eps
    if not (count >= 0 and count % 1 == 0):
        raise RobustaError(f"eps={eps:g}: under deletion, eps is a whole number of columns.")
    return ThreatSpec(flips=0, deletions=int(count)), 0


def resolve_threat(
    spec: ThreatSpec, scope: Scope, eps: float | None = None, factor: float = 1.0
) -> Threat:
    """Apply a threat to the features, with every budget multiplied by `factor`."""
    features = scope.features
    eps = spec.eps if eps is None else float(eps)
    check_eps(eps or 0)
    derived = scope.formulas(spec)
    rules = rules_of(spec, features, scope.columns, derived, scope.constants or ())
    ball = spec.ball and spec.ball.model_copy(update={"radius": spec.ball.radius * factor})
    radius = ball.radius if ball else math.inf

    costs = []
    budgets = []
    flip_tables = []
    for feature, rule in zip(features, rules, strict=True):
        costs.append(costs_of(feature, rule))
        reach = radius / np.array(costs[-1]) if ball else np.full(2, math.inf)
        budgets.append(budgets_of(feature, rule, eps, reach, factor))
        flip_tables.append(flip_table(feature, rule, radius))
    cost = np.reshape(costs, (-1, 2))
    by_field = np.array(budgets, float).reshape(-1, len(Budgets._fields)).T.copy()
    numbers = dict(zip(Budgets._fields, by_field, strict=True))
    numbers["integer"] = (numbers["integer"] > 0) & [f.name not in derived for f in features]

    numbers["deleted_value"][np.isin(numbers["deleted_value"], scope.codes)] = math.nan

    flippable = np.array([table.allows_any for table in flip_tables], bool)
    fillable = np.array(list(map(partial(_is_fillable, spec), rules, budgets)), bool)
    deletable = np.array([not rule.frozen and rule.deletable is not False for rule in rules], bool)
    if scope.whole:
        categories = [feature.kind == "category" for feature in features]
        unfrozen = np.array([not rule.frozen for rule in rules]) & categories
        _check_counts(spec, int((unfrozen | fillable).sum()), int(deletable.sum()))
    fillable &= radius * (1 + ROUNDING) >= FILL_LENGTH
    changes = len(features) if spec.changes is None else spec.changes
    flip_lengths = np.where(fillable, FILL_LENGTH, cost.min(1))[flippable | fillable]
    flips = min(changes, _affordable_flips(flip_lengths, ball))
    if spec.flips is not None:
        flips = min(flips, round(spec.flips * factor))
    deletions = min(changes, round(spec.deletions * factor), int(deletable.sum()))

    threat = Threat(
        **numbers,
        flippable=flippable & (flips > 0),
        flip_tables=tuple(flip_tables),
        fillable=fillable & (flips > 0),
        blankable=np.ones(len(features), bool),
        deletable=deletable & (deletions > 0),
        cost=np.where(np.isfinite(cost), cost, 1.0),
        flips=flips,
        deletions=deletions,
        changes=changes,
        attackers=attackers_of(spec, scope.labels),
        eps=eps,
        ball=ball,
        relations=scope.relations(spec),
        derived=derived,
        rules=tuple(rules),
        spec=spec,
        scope=scope,
    )
    return threat if changes else threat.freezing(range(len(features)))


def _is_fillable(spec: ThreatSpec, rule: ColumnRule, budgets: Budgets) -> bool:
    """A blank may be filled in where its rule says so, or else where the number can move."""
    can_move = any((budgets.down, budgets.up, budgets.down_share, budgets.up_share))
    allowed = spec.fillable and can_move if rule.fillable is None else rule.fillable
    return allowed and budgets.fill_low <= budgets.fill_high


def _affordable_flips(costs: np.ndarray, ball: Ball | None) -> int:
    """Return the most flips that fit in the ball."""
    if ball is None:
        return len(costs)
    lengths = np.cumsum(np.sort(costs) ** ball.power) ** (1 / ball.power)
    return int((lengths <= ball.radius * (1 + ROUNDING)).sum())


def _check_counts(spec: ThreatSpec, flippable: int, deletable: int) -> None:
    # The default of one flip is harmless where nothing can flip.
    if (spec.flips or 0) > max(1, flippable):
        raise RobustaError(
            f"The threat has flips: {spec.flips}, but the columns that can flip, or have a blank "
            f"filled in, number {flippable}. Lower it."
        )
    if spec.deletions > deletable:
        raise RobustaError(
            f"The threat has deletions: {spec.deletions}, but the columns that can be deleted "
            f"number {deletable}. Lower it."
        )
