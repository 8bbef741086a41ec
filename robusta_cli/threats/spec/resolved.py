"""A threat worked out for one table: what may happen to each feature, in its own units."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from robusta_cli.errors import RobustaError
from robusta_cli.runtime.encoder import Encoder, Feature
from robusta_cli.tables.read.names import Names, listing, quoted
from robusta_cli.threats.spec import MOST_EPS, SEEN, Ball, ColumnRule, ThreatSpec
from robusta_cli.threats.spec.naming import attackers_of, relations_of, rules_of, targets_of
from robusta_cli.threats.spec.relations import Inequality

ROUNDING = 1e-9  # what a length or a sum may exceed its limit by, as a share


@dataclass(frozen=True)
class Scope:
    """What a threat can speak of: the features that are attacked, and the rest of their table."""

    features: Sequence[Feature]
    labels: Sequence[str]
    ignored: Collection[str] = ()  # columns that it may name, to no effect
    constants: Mapping[str, float] | None = None  # those of them that a relation can use
    left_out: Collection[str] = ()  # the table's other features; their relations go with them
    whole: bool = True  # or else the features need not be enough for all flips and deletions


@dataclass(frozen=True, eq=False)
class ResolvedThreat:
    """Arrays have one entry per feature, but `attackers` has one per class.

    A budget that could not move its column is 0, and an integer column's budgets and bounds are
    whole. Budgets and flips are cut down to what the ball allows. A row may already lie outside
    bounds that the user set.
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
    deletable: np.ndarray
    deleted_value: np.ndarray  # where there can be no blanks. A deleted category has no level
    cost: np.ndarray  # in the ball: the length of one unit, or of a flip
    flips: int
    deletions: int
    attackers: np.ndarray
    eps: float | None  # None: only the ball limits a number without a budget
    ball: Ball | None
    relations: tuple[Inequality, ...]
    rules: tuple[ColumnRule, ...]  # what the user said about each feature
    spec: ThreatSpec
    scope: Scope

    def scaled(self, factor: float) -> "ResolvedThreat":
        """Multiply the budgets as they were written, before any was rounded to a whole number."""
        return resolve_threat(self.spec, self.scope, self.eps, factor)

    def on(self, chosen: Sequence[int]) -> "ResolvedThreat":
        """Return the threat to a model of the `chosen` features. Those that are tied to them come
        after, since the attacker must keep a relation true with them too."""
        scope, tied = self.scope, self.tied(chosen)
        others = sorted(set(range(len(scope.features))).difference(tied))
        left_out = [*scope.left_out, *(scope.features[index].name for index in others)]
        features = [scope.features[index] for index in tied]
        scope = replace(scope, features=features, left_out=left_out, whole=False)
        return resolve_threat(self.spec, scope, self.eps)

    def freezing(self, features: Sequence[int]) -> "ResolvedThreat":
        free = ~np.isin(np.arange(len(self.down)), features)
        moves = ("down", "up", "down_share", "up_share", "flippable", "deletable")
        return replace(self, **{name: getattr(self, name) * free for name in moves})

    def to_json(self) -> dict[str, Any]:
        """What was written, and all that it was resolved against."""
        scope = self.scope
        return {
            "spec": self.spec.model_dump(exclude_unset=True),
            "eps": self.eps,
            "encoder": Encoder(list(scope.features)).to_json(),
            "labels": list(scope.labels),
            "ignored": list(scope.ignored),
            "constants": dict(scope.constants or {}),
            "left_out": list(scope.left_out),
        }

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> "ResolvedThreat":
        names = ("labels", "ignored", "constants", "left_out")
        features = Encoder.from_json(data["encoder"]).features
        scope = Scope(features, **{name: data[name] for name in names}, whole=False)
        return resolve_threat(ThreatSpec(**data["spec"]), scope, data["eps"])

    @property
    def frozen(self) -> np.ndarray:
        moves = self.down + self.up + self.down_share + self.up_share > 0
        return ~(moves | self.flippable | self.deletable)

    def describe(self) -> list[str]:
        """Say in a few words what may happen to each feature."""
        return [self._describe(index) for index in range(len(self.down))]

    def _describe(self, index: int) -> str:
        down = _size(self.down[index], self.down_share[index])
        up = _size(self.up[index], self.up_share[index])
        low, high, becomes = self.low[index], self.high[index], self.rules[index].becomes
        words = []
        if down or up:
            moves = [sign + size for sign, size in (("-", down), ("+", up)) if size]
            words.append(f"±{up}" if down == up else " to ".join(moves))
            words[0] += " at most" if len(moves) == 1 else ""
            words += ["whole"] if self.integer[index] else []
            words += [f"≥ {short(low)}"] if down and low > -math.inf else []
            words += [f"≤ {short(high)}"] if up and high < math.inf else []
        if self.flippable[index]:
            words.append(f"may become {listing(becomes, 4)}" if becomes else "may flip")
        words += ["may be deleted"] if self.deletable[index] else []
        return ", ".join(words) or "frozen"

    def tied(self, chosen: Sequence[int]) -> list[int]:
        """Return the `chosen` features, and then those that relations tie to them."""
        found, features = list(chosen), self.scope.features
        place = {feature.name: index for index, feature in enumerate(features)}
        for index in found:
            for relation in self.relations:
                if features[index].name in relation.weights:
                    found += [place[name] for name in relation.weights if place[name] not in found]
        return found

    def in_words(self) -> str:
        """Say what the per-column budgets leave out."""
        pairs = zip(self.scope.labels, self.attackers, strict=True)
        attackers = [f"“{label}”" for label, attacks in pairs if attacks]
        who = "every class" if self.attackers.all() else ", ".join(attackers)
        swaps = f"Flips per row: {self.flips}; deletions: {self.deletions}."
        return " ".join([f"Rows of {who} attack.", swaps, *self.joint_limits()])

    def joint_limits(self) -> list[str]:
        """Say in sentences what ties the columns together."""
        sentences = []
        if self.ball:
            sentences.append(
                f"A row's changes have an ℓ{self.ball.power} length of at most "
                f"{short(self.ball.radius)}, each column measured in its range or by its cost."
            )
        if texts := dict.fromkeys(relation.text for relation in self.relations):
            sentences.append(f"These must hold: {'; '.join(texts)}.")
        return sentences


def _size(amount: float, share: float) -> str:
    return f"{short(100 * share)}%" if share else short(amount) if amount else ""


def short(number: float) -> str:
    """Write a number to four digits, or in full if it is large."""
    return f"{number:.0f}" if 1000 <= abs(number) < 1e15 else f"{number + 0.0:.4g}"


def check_eps(eps: float) -> None:
    if not 0 <= eps <= MOST_EPS:
        raise RobustaError(f"eps must be a finite number from 0 to {MOST_EPS:g}, not {eps:g}.")


class _Limits(NamedTuple):
    down: float = 0.0
    up: float = 0.0
    down_share: float = 0.0
    up_share: float = 0.0
    low: float = -math.inf
    high: float = math.inf
    integer: bool = False
    deleted_value: float = 0.0


def resolve_threat(
    spec: ThreatSpec, scope: Scope, eps: float | None = None, factor: float = 1.0
) -> ResolvedThreat:
    """Apply a threat to the features, with every budget multiplied by `factor`."""
    features = scope.features
    eps = spec.eps if eps is None else eps
    check_eps(eps or 0)
    columns = Names([*(feature.name for feature in features), *scope.ignored, *scope.left_out])
    rules = rules_of(spec, features, columns)
    pairs = list(zip(features, rules, strict=True))
    ball = spec.ball and spec.ball.model_copy(update={"radius": spec.ball.radius * factor})
    cost = np.array([rule.cost or _unit_cost(feature) for feature, rule in pairs])
    most_move = ball.radius / cost if ball else np.full(len(cost), math.inf)
    limits = [
        _limits(*pair, eps, most, factor) for pair, most in zip(pairs, most_move, strict=True)
    ]
    by_field = np.array(limits, float).reshape(-1, len(_Limits._fields)).T.copy()
    numbers = dict(zip(_Limits._fields, by_field, strict=True))

    targets = tuple(targets_of(*pair) for pair in pairs)
    flippable = np.array([len(each) > 0 for each in targets], bool)
    deletable = np.array([not rule.frozen and rule.deletable is not False for rule in rules], bool)
    if scope.whole:
        _check_counts(spec, int(flippable.sum()), int(deletable.sum()))
    flippable &= most_move * (1 + ROUNDING) >= 1
    flips = _affordable(cost[flippable], ball)
    flips = flips if spec.flips is None else min(flips, round(spec.flips * factor))
    deletions = min(round(spec.deletions * factor), int(deletable.sum()))
    return ResolvedThreat(
        **numbers | {"integer": numbers["integer"].astype(bool)},
        flippable=flippable & (flips > 0),
        targets=targets,
        deletable=deletable & (deletions > 0),
        cost=np.where(np.isfinite(cost), cost, 1.0),
        flips=flips,
        deletions=deletions,
        attackers=attackers_of(spec, scope.labels),
        eps=None if eps is None else float(eps),
        ball=ball,
        relations=relations_of(spec, features, columns, scope.constants or {}, scope.left_out),
        rules=tuple(rules),
        spec=spec,
        scope=scope,
    )


def _unit_cost(feature: Feature) -> float:
    if feature.kind == "category":
        return 1.0
    span = feature.maximum - feature.minimum
    return 1 / span if span else math.inf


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


def _amount_and_share(
    budget: float | str | None, default: float, most_move: float, factor: float
) -> tuple[float, float]:
    if isinstance(budget, str):
        return 0.0, float(budget[:-1]) / 100 * factor if most_move else 0.0
    budget = default if budget is None else budget
    return (most_move if budget == math.inf else min(budget * factor, most_move)), 0.0


def _bound(written: float | str | None, seen: float, default: float) -> float:
    return default if written is None else seen if written == SEEN else float(written)


def _limits(
    feature: Feature, rule: ColumnRule, eps: float | None, most_move: float, factor: float
) -> _Limits:
    """`most_move` is how far the whole ball would move this feature."""
    if feature.kind == "category":
        return _Limits()
    integer = feature.integer if rule.integer is None else rule.integer
    default = math.inf if eps is None else max(eps * feature.scale, 1.0 if integer and eps else 0.0)
    if integer and most_move < math.inf:
        most_move *= 1 + ROUNDING / 2  # 1 / (1 / 49) falls short of 49
    (down, down_share), (up, up_share) = (
        _amount_and_share(rule.budget if own is None else own, default, most_move, factor)
        for own in (rule.down, rule.up)
    )
    low = _bound(rule.min, feature.minimum, 0.0 if feature.minimum >= 0 else -math.inf)
    high = _bound(rule.max, feature.maximum, math.inf)
    if integer:
        down, up, low, high = np.floor(down), np.floor(up), np.ceil(low), np.floor(high)
    highest = feature.maximum + up + up_share * abs(feature.maximum)
    lowest = feature.minimum - down - down_share * abs(feature.minimum)
    if low > high or (factor == 1 and (low > highest or high < lowest)):
        raise RobustaError(
            f"The threat bounds {quoted(feature.name)} by {short(low)} and {short(high)}, while "
            f"its values run from {short(feature.minimum)} to {short(feature.maximum)}. "
            "Check min and max."
        )
    deleted = min(max(0.0, low), high) if rule.deleted_value is None else rule.deleted_value
    if not low <= deleted <= high or (integer and deleted % 1):
        raise RobustaError(
            f"The threat's deleted_value for {quoted(feature.name)}, {short(deleted)}, is not a "
            "valid value of that column. Change it, or min, max or integer."
        )
    still = rule.frozen or low == high
    if still or rule.direction == "increase":
        down = down_share = 0.0
    if still or rule.direction == "decrease":
        up = up_share = 0.0
    return _Limits(down, up, down_share, up_share, low, high, integer, deleted)
