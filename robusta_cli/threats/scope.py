"""What a threat can speak of, and finding the columns, levels and classes that it names."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

import numpy as np

from robusta_cli.errors import RobustaError
from robusta_cli.tables.read.cells import level
from robusta_cli.tables.read.names import Names, fold, quoted, suggest
from robusta_cli.tables.schema import Feature
from robusta_cli.threats.formulas import Formula, parse_formula
from robusta_cli.threats.relations import Clause, Inequality, parse_relation
from robusta_cli.threats.spec import ColumnRule, Cost, ThreatSpec

_FROZEN = ColumnRule(frozen=True)
_FOR_CATEGORIES = {"frozen", "deletable", "cost", "becomes"}


@dataclass(frozen=True)
class Scope:
    """The features that are attacked, and the rest of their table."""

    features: Sequence[Feature]
    labels: Sequence[str]
    ignored: Collection[str] = ()  # columns that it may name, to no effect
    constants: Mapping[str, float] | None = None  # those of them that a relation can use
    left_out: Collection[str] = ()  # the table's other features; their relations go with them
    whole: bool = True  # or else the features need not be enough for all flips and deletions
    codes: Sequence[float] = ()  # the numbers that are read as a blank, as in `missing=`

    @cached_property
    def columns(self) -> Names:
        return Names([*(feature.name for feature in self.features), *self.ignored, *self.left_out])

    @cached_property
    def _numeric(self) -> set[str]:
        return {feature.name for feature in self.features if feature.level_numbers is not None}

    def _name(self, typed: str) -> str:
        if (name := self.columns.get(typed)) is None:
            raise unknown(typed, self.columns)
        return name

    def _term(self, typed: str, spec: ThreatSpec, user: str) -> str | float:
        """Return a feature's own name, or a constant's value. `user` says what needs it."""
        name, constants = self._name(typed), self.constants or {}
        if name in self._numeric:
            return name
        if name in constants and name not in map(self._name, spec.derived):
            return constants[name]
        raise RobustaError(
            f"The {user} needs {quoted(name)}, which holds words or is set aside. "
            f"List it in numeric=, or leave the {user.split()[0]} out."
        )

    def relations(self, spec: ThreatSpec) -> tuple[Clause, ...]:
        def resolved(written: Inequality, text: str) -> Inequality:
            weights: dict[str, float] = defaultdict(float)
            bound = written.bound
            for typed, weight in written.weights.items():
                if isinstance(term := self._term(typed, spec, f"relation {quoted(text)}"), str):
                    weights[term] += weight
                else:
                    bound -= weight * term
            return replace(written, weights=dict(weights), bound=bound)

        return tuple(
            Clause(text, tuple(resolved(each, text) for each in clause.inequalities))
            for text in spec.relations
            for clause in parse_relation(text)
            if not any(self._name(typed) in self.left_out for typed in clause.names)
        )

    def formulas(self, spec: ThreatSpec) -> dict[str, Formula]:
        """Return those of the features, each after the ones that it is made of."""
        written = {self._name(typed): parse_formula(text) for typed, text in spec.derived.items()}
        if len(written) < len(spec.derived):
            raise RobustaError("The threat derives one column under two spellings. Keep one.")
        parts = {name: list(map(self._name, formula.names)) for name, formula in written.items()}
        try:
            order = [name for name in TopologicalSorter(parts).static_order() if name in written]
        except CycleError as error:
            circle = " needs ".join(map(quoted, error.args[1][::-1]))
            raise RobustaError(f"The threat's derived columns form a cycle: {circle}.") from None
        kinds, found = {feature.name: feature.kind for feature in self.features}, {}
        for name in filter(kinds.__contains__, order):
            if kinds[name] != "number":
                raise RobustaError(
                    f"The threat derives {quoted(name)}, which is read as a category or flag. "
                    "List it in numeric=."
                )
            user, formula = f"formula for {quoted(name)}", written[name]
            found[name] = formula.renamed({at: self._term(at, spec, user) for at in formula.names})
        return found


def unknown(typed: str, known: Names) -> RobustaError:
    return RobustaError(
        f"The threat names {quoted(typed)}, which is not a {known.noun} in use. "
        + suggest(typed, known.names)
    )


def rules_of(
    spec: ThreatSpec,
    features: Sequence[Feature],
    columns: Names,
    derived: Collection[str],
    constants: Collection[str],
) -> list[ColumnRule]:
    """Give each feature the rule under its name, or else under a pattern, or else `others`."""
    named: dict[str, ColumnRule] = {}
    matched: dict[str, dict[ColumnRule, str]] = defaultdict(dict)
    entries = [(typed, rule, False) for typed, rule in spec.columns.items()]
    for typed, rule, listed in [*entries, *((typed, _FROZEN, True) for typed in spec.frozen)]:
        if (name := columns.get(typed)) is None:
            for name in _matches(typed, columns):
                matched[name][rule] = typed
        elif name in named and not listed:
            raise RobustaError(f"The threat has two rules for {quoted(name)}. Keep one.")
        elif named.get(name, rule) not in (ColumnRule(), rule):
            raise RobustaError(f"The threat freezes {quoted(name)} and gives it a rule. Keep one.")
        else:
            named[name] = rule
    for name in spec.related if constants else ():
        found = columns.get(name) or name
        rules = [named[found]] if found in named else matched[found]
        if found in constants and any(rule not in (ColumnRule(), _FROZEN) for rule in rules):
            raise RobustaError(
                f"The threat lets {quoted(found)} move, and ties it to other columns, but it is "
                "set aside for never changing. Freeze it, or leave out what names it."
            )
    if ruled := [name for name in derived if named.get(name, ColumnRule()) != ColumnRule()]:
        raise RobustaError(
            f"The threat derives {quoted(ruled[0])}, so it follows its parts and takes no rule of "
            "its own. Give the rule to its parts, or bound it by a relation."
        )
    return [
        _FROZEN
        if feature.name in derived
        else _rule_for(feature, named.get(feature.name), matched[feature.name], spec.others)
        for feature in features
    ]


def _matches(pattern: str, columns: Names) -> list[str]:
    wildcards = fold(pattern).replace("[", "[[]")  # brackets belong to names, as in [kg]
    if found := [name for name in columns.names if fnmatchcase(fold(name), wildcards)]:
        return found
    raise unknown(pattern, columns)


def _rule_for(
    feature: Feature, own: ColumnRule | None, patterns: dict[ColumnRule, str], others: ColumnRule
) -> ColumnRule:
    if own == ColumnRule() and patterns:  # a starting file lists every column, with no keys
        own = None
    if own is None and len(patterns) > 1:
        first, second, *_ = map(quoted, patterns.values())
        raise RobustaError(
            f"The threat's patterns {first} and {second} both match {quoted(feature.name)}. "
            "Give that column a rule under its own name."
        )
    keys = (own or next(iter(patterns), others)).model_dump(exclude_defaults=True)
    unfit = keys.keys() & {"becomes"} if feature.kind == "number" else keys.keys() - _FOR_CATEGORIES
    if own and unfit and feature.kind == "number":
        raise RobustaError(
            f"The threat says what {quoted(feature.name)} becomes, but it is a number. "
            "Give it a budget, or list it in categorical=."
        )
    if own and unfit:
        raise RobustaError(
            f"The threat gives {quoted(feature.name)} a {min(unfit)}, but a category or flag can "
            "only flip, be frozen or be deleted. To treat it as a number, list it in numeric=."
        )
    if own and isinstance(own.cost, Cost) and feature.kind == "category" and not is_flag(feature):
        raise RobustaError(
            f"The threat gives {quoted(feature.name)} a cost up and down, but its levels have no "
            "order. Give it one cost, or list it in numeric=."
        )
    return own or ColumnRule(**{key: keys[key] for key in keys.keys() - unfit})


def attackers_of(spec: ThreatSpec, labels: Sequence[str]) -> np.ndarray:
    if spec.attackers is None:
        return np.ones(len(labels), dtype=bool)
    if not spec.attackers:
        raise RobustaError("The threat lists no attackers. Name a class, or remove the key.")
    known, by_level = Names(labels, "class"), {level(label): label for label in labels}
    chosen = {typed: known.get(typed) or by_level.get(level(typed)) for typed in spec.attackers}
    for typed, label in chosen.items():
        if label is None:
            raise unknown(typed, known)
    return np.array([label in chosen.values() for label in labels])


def is_flag(feature: Feature) -> bool:
    return feature.width == 2 and feature.level_numbers is not None
