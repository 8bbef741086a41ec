"""What a threat can speak of, and its relations and formulas in those terms."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter

from robusta_cli.errors import RobustaError
from robusta_cli.tables.read.names import Names, quoted
from robusta_cli.tables.schema import Feature
from robusta_cli.threats.formulas import Formula, parse_formula
from robusta_cli.threats.naming import unknown
from robusta_cli.threats.relations import Clause, Inequality, parse_relation
from robusta_cli.threats.spec import ThreatSpec


@dataclass(frozen=True)
class Scope:
    """The features that are attacked, and the rest of their table."""

    features: Sequence[Feature]
    labels: Sequence[str]
    ignored: Collection[str] = ()  # columns that it may name, to no effect
    constants: Mapping[str, float] | None = None  # those of them that a relation can use
    left_out: Collection[str] = ()  # the table's other features; their relations go with them
    whole: bool = True  # or else the features need not be enough for all flips and deletions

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
