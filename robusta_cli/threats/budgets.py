"""A threat worked out for one table: what may happen to each feature, in its own units."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from robusta_cli.errors import RobustaError
from robusta_cli.runtime.encoder import Feature
from robusta_cli.tables.read.cells import level
from robusta_cli.tables.read.names import Names, quoted, suggest
from robusta_cli.threats.spec import ColumnRule, ThreatSpec

_FOR_ANY_KIND = {"frozen", "deletable"}


@dataclass(frozen=True, eq=False)
class ResolvedThreat:
    """Arrays have one entry per feature, but `attackers` has one per class.

    A budget that could not move its column is 0, and an integer column's budgets and bounds are
    whole. A row may already lie outside bounds that the user set.
    """

    down: np.ndarray
    up: np.ndarray
    low: np.ndarray
    high: np.ndarray
    integer: np.ndarray
    flippable: np.ndarray
    deletable: np.ndarray
    deleted_value: np.ndarray  # a deleted category has no level instead
    flips: int
    deletions: int
    attackers: np.ndarray
    eps: float
    rules: tuple[ColumnRule, ...]  # what the user said about each feature

    @property
    def frozen(self) -> np.ndarray:
        return (self.down == 0) & (self.up == 0) & ~self.flippable & ~self.deletable

    def describe(self) -> list[str]:
        """Say in a few words what may happen to each feature."""
        return [self._describe(index) for index in range(len(self.down))]

    def _describe(self, index: int) -> str:
        down, up, low, high = (each[index] for each in (self.down, self.up, self.low, self.high))
        words = []
        if down or up:
            moves = [sign + short(size) for sign, size in (("-", down), ("+", up)) if size]
            words.append(f"±{short(up)}" if down == up else " to ".join(moves))
            words[0] += " at most" if len(moves) == 1 else ""
            words += ["whole"] if self.integer[index] else []
            words += [f"≥ {short(low)}"] if down and low > -math.inf else []
            words += [f"≤ {short(high)}"] if up and high < math.inf else []
        words += ["may flip"] if self.flippable[index] else []
        words += ["may be deleted"] if self.deletable[index] else []
        return ", ".join(words) or "frozen"


def short(number: float) -> str:
    """Write a number to four digits, or in full if it is large."""
    return f"{number:.0f}" if 1000 <= abs(number) < 1e15 else f"{number + 0.0:.4g}"


class _Limits(NamedTuple):
    down: float = 0.0
    up: float = 0.0
    low: float = -math.inf
    high: float = math.inf
    integer: bool = False
    deleted_value: float = 0.0


def resolve_threat(
    spec: ThreatSpec | None,
    features: Sequence[Feature],
    labels: Sequence[str],
    *,
    eps: float | None = None,
    ignored: Collection[str] = (),
) -> ResolvedThreat:
    """Apply a threat to the features. It may also name the `ignored` columns, to no effect."""
    spec = spec or ThreatSpec()
    eps = spec.eps if eps is None else eps
    if not 0 <= eps < math.inf:
        raise RobustaError(f"eps must be a finite number, 0 or more, not {eps}.")
    named = _named_rules(spec, Names([*(feature.name for feature in features), *ignored]))
    rules = [_rule_for(feature, named.get(feature.name), spec.others) for feature in features]
    pairs = list(zip(features, rules, strict=True))
    limits = [_limits(feature, rule, eps) for feature, rule in pairs]
    flippable = np.array([len(each.levels) > 1 and not rule.frozen for each, rule in pairs], bool)
    deletable = np.array([not rule.frozen and rule.deletable is not False for rule in rules], bool)
    # The default of one flip is harmless where nothing can flip.
    if spec.flips > max(1, flippable.sum()):
        raise RobustaError(
            f"The threat has flips: {spec.flips}, but the categories and flags that can flip "
            f"number {flippable.sum()}. Lower it."
        )
    if spec.deletions > deletable.sum():
        raise RobustaError(
            f"The threat has deletions: {spec.deletions}, but the columns that can be deleted "
            f"number {deletable.sum()}. Lower it."
        )
    down, up, low, high, integer, deleted_value = np.array(limits, float).reshape(-1, 6).T.copy()
    return ResolvedThreat(
        down=down,
        up=up,
        low=low,
        high=high,
        integer=integer.astype(bool),
        flippable=flippable & (spec.flips > 0),
        deletable=deletable & (spec.deletions > 0),
        deleted_value=deleted_value,
        flips=min(spec.flips, int(flippable.sum())),
        deletions=spec.deletions,
        attackers=_attackers(spec, labels),
        eps=float(eps),
        rules=tuple(rules),
    )


def _find(typed: str, known: Names) -> str:
    name = known.get(typed)
    if name is None:
        raise RobustaError(
            f"The threat names {quoted(typed)}, which is not a {known.noun} in use. "
            + suggest(typed, known.names)
        )
    return name


def _named_rules(spec: ThreatSpec, columns: Names) -> dict[str, ColumnRule]:
    rules: dict[str, ColumnRule] = {}
    for typed, rule in spec.columns.items():
        if (name := _find(typed, columns)) in rules:
            raise RobustaError(f"The threat has two rules for {quoted(name)}. Keep one.")
        rules[name] = rule
    for name in {_find(typed, columns) for typed in spec.frozen}:
        if rules.get(name, ColumnRule()) not in (ColumnRule(), ColumnRule(frozen=True)):
            raise RobustaError(f"The threat freezes {quoted(name)} and gives it a rule. Keep one.")
        rules[name] = ColumnRule(frozen=True)
    return rules


def _rule_for(feature: Feature, own: ColumnRule | None, others: ColumnRule) -> ColumnRule:
    if feature.kind == "number":
        return own or others
    if own is None:
        return ColumnRule(frozen=others.frozen, deletable=others.deletable)
    if keys := sorted(own.model_dump(exclude_defaults=True).keys() - _FOR_ANY_KIND):
        raise RobustaError(
            f"The threat gives {quoted(feature.name)} a {keys[0]}, but a category or flag can only "
            "flip, be frozen or be deleted. To treat it as a number, list it in numeric=."
        )
    return own


def _limits(feature: Feature, rule: ColumnRule, eps: float) -> _Limits:
    if feature.kind == "category":
        return _Limits()
    integer = feature.integer if rule.integer is None else rule.integer
    default = max(eps * feature.scale, 1.0 if integer and eps else 0.0)
    budget = default if rule.budget is None else rule.budget
    down = budget if rule.down is None else rule.down
    up = budget if rule.up is None else rule.up
    low = (0.0 if feature.minimum >= 0 else -math.inf) if rule.min is None else rule.min
    high = math.inf if rule.max is None else rule.max
    if integer:
        down, up, low, high = np.floor(down), np.floor(up), np.ceil(low), np.floor(high)
    if low > high or low > feature.maximum + up or high < feature.minimum - down:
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
    down = 0.0 if still or rule.direction == "increase" else down
    up = 0.0 if still or rule.direction == "decrease" else up
    return _Limits(down, up, low, high, integer, deleted)


def _attackers(spec: ThreatSpec, labels: Sequence[str]) -> np.ndarray:
    if spec.attackers is None:
        return np.ones(len(labels), dtype=bool)
    if not spec.attackers:
        raise RobustaError("The threat lists no attackers. Name a class, or remove the key.")
    known = Names(labels, "class")
    chosen = {known.get(typed) or _find(level(typed), known) for typed in spec.attackers}
    return np.array([label in chosen for label in labels])
