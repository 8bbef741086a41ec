"""What a user says about their attacker, in Python or as a threat file's content."""

from collections.abc import Iterable
from numbers import Number
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    TypeAdapter,
    model_validator,
)

from robusta_cli.settings.base import Numeric, read_number
from robusta_cli.tables.read.names import fold, quoted, suggest
from robusta_cli.threats.formulas import parse_formula
from robusta_cli.threats.relations import parse_relation

VERSION = 1
DEFAULT_EPS = 0.25
MOST_EPS = 1e15  # attacks compute in float32
MOST_BUDGET = 1e30
MOST_RELATIONS = 1000  # and as many derived columns
SEEN = "seen"  # as a bound: the least or the greatest value in the training rows

Count = Annotated[int, Field(ge=0), Numeric]
Radius = Annotated[float, Field(ge=0, le=MOST_EPS), Numeric]
Price = Annotated[float, Field(ge=1 / MOST_EPS, le=MOST_EPS), Numeric]
_AMOUNT = TypeAdapter[float](Annotated[float, Field(ge=0, le=MOST_BUDGET), Numeric])
_PRICE = TypeAdapter[float](Price)


def _texts(value: Any) -> Any:
    """Return a name, a number or a list of them as a tuple of texts."""
    items = value if isinstance(value, Iterable) and not isinstance(value, str | dict) else [value]
    texts = []
    for item in items:
        if not isinstance(item, str | Number):
            raise ValueError("should be a name or a list of names")
        texts.append(str(item))
    return tuple(texts)


def _any_case(value: Any) -> Any:
    return fold(value) if isinstance(value, str) else value


def _budget(value: Any) -> float | str:
    """Return an amount, or a share as text such as "10%"."""
    if isinstance(value, str) and value.rstrip().endswith("%"):
        percent = _AMOUNT.validate_python(value.rstrip()[:-1])
        return f"{percent:.15g}%" if percent else 0.0
    return _AMOUNT.validate_python(value)


def _bound(value: Any) -> Any:
    return SEEN if _any_case(value) == SEEN else read_number(value)


def _cost(value: Any) -> Any:
    """Choose between one price and two, so that a fault is explained for that form alone."""
    if isinstance(value, dict | Cost):
        return Cost.model_validate(value)
    return _PRICE.validate_python(value)


def _levels(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(level): _texts(targets) for level, targets in value.items()}
    return _texts(value)


Budget = Annotated[float | str, BeforeValidator(_budget)]
Bound = Annotated[float | str, BeforeValidator(_bound)]
Texts = Annotated[tuple[str, ...], BeforeValidator(_texts)]
AnyCase = BeforeValidator(_any_case)


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        """Offer the nearest key for an unknown one. This runs after a subclass's own validator."""
        if isinstance(data, dict):
            for key in map(str, data):
                if key not in cls.model_fields:
                    hint = suggest(key, list(cls.model_fields))
                    raise ValueError(f"unknown key {quoted(key)}. {hint}")
        return data


class Cost(_Strict):
    """The length of one unit up, and of one unit down. A barred direction needs none."""

    up: Price | None = None
    down: Price | None = None


class ColumnRule(_Strict):
    """What may happen to one column, in its own units. Anything unset takes its default."""

    budget: Budget | None = None  # an amount, or a share of the value such as "10%"
    down: Budget | None = None
    up: Budget | None = None
    direction: Annotated[Literal["both", "increase", "decrease"], AnyCase] = "both"
    frozen: bool = False
    min: Bound | None = None
    max: Bound | None = None
    integer: bool | None = None
    fillable: bool | None = None  # whether a blank number may be filled in
    deletable: bool | None = None
    deleted_value: Annotated[FiniteFloat, Numeric] | None = None
    cost: Annotated[Cost | float, BeforeValidator(_cost)] | None = None
    # The levels that it may flip to: from any level, or by the level that it has.
    becomes: (
        Annotated[tuple[str, ...] | dict[str, tuple[str, ...]], BeforeValidator(_levels)] | None
    ) = None

    def __hash__(self) -> int:
        return hash(frozenset(self.model_dump(exclude_defaults=True)))

    @model_validator(mode="before")
    @classmethod
    def _expand(cls, data: Any) -> Any:
        """Accept nothing, a budget, a direction or "frozen" in place of the keys."""
        if data is None or data == "":
            return {}
        if isinstance(data, str) and data[:1].isalpha():
            words = ["frozen", "increase", "decrease", "both"]
            if fold(data) not in words:
                raise ValueError(f"give a budget, keys or a keyword. {suggest(data, words)}")
            return {"frozen": True} if fold(data) == "frozen" else {"direction": data}
        return {"budget": data} if isinstance(data, str | int | float) else data

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        has_budget = self.budget or self.up or self.down
        if self.frozen and (has_budget or self.deletable or self.becomes or self.fillable):
            raise ValueError("a frozen column can have no budget, and cannot flip or be deleted")
        if {"increase": self.down, "decrease": self.up}.get(self.direction):
            raise ValueError(f"a column that may only {self.direction} has a budget the other way")
        if isinstance(self.cost, Cost):
            if not (self.cost.up or self.up == 0 or self.direction == "decrease"):
                raise ValueError("the cost lacks up. Give it, or direction: decrease")
            if not (self.cost.down or self.down == 0 or self.direction == "increase"):
                raise ValueError("the cost lacks down. Give it, or direction: increase")
        return self


class Ball(_Strict):
    """A limit on the length of all the changes to a row together."""

    norm: Annotated[Literal["l1", "l2"], AnyCase] = "l2"
    radius: Radius

    @property
    def power(self) -> int:
        return 1 if self.norm == "l1" else 2


class ThreatSpec(_Strict):
    """An attacker's powers. The keys are those of a threat file.

    >>> ThreatSpec(columns={"links": {"budget": 3, "direction": "increase"}}, attackers=["spam"])
    """

    version: int = VERSION
    # The default budget, in robust spreads. For both, None leaves it to the ball.
    eps: Radius | None = DEFAULT_EPS
    flips: Count | None = 1
    fillable: bool = True  # for each column that can move, unless its rule says
    deletions: Count = 0
    attackers: Texts | None = None  # None: every class
    frozen: Texts = ()
    columns: dict[str, ColumnRule] = {}
    others: ColumnRule = ColumnRule()  # for the columns not named
    ball: Ball | None = None
    relations: Annotated[Texts, Field(max_length=MOST_RELATIONS)] = ()
    changes: Count | None = None  # how many columns may change in one row; None: all
    derived: Annotated[dict[str, str], Field(max_length=MOST_RELATIONS)] = {}

    @property
    def related(self) -> set[str]:
        """The columns that relations and formulas name, which a model need not read itself."""
        clauses = [clause.names for text in self.relations for clause in parse_relation(text)]
        formulas = [parse_formula(text).names for text in self.derived.values()]
        return set(self.derived).union(*clauses, *formulas)

    @model_validator(mode="before")
    @classmethod
    def _with_defaults(cls, data: Any) -> Any:
        """Check the version, allow blank sections, and let a ball replace eps and flips."""
        if not isinstance(data, dict):
            return data
        version = str(data.get("version", VERSION))
        if version not in ("1", "1.0"):
            raise ValueError(
                f"version {quoted(version)} is not one this release reads. "
                f"Upgrade robusta-fs, or write version: {VERSION}"
            )
        if data.get("ball"):
            data = {"eps": None, "flips": None} | data
        sections: dict[str, Any] = {"columns": {}, "frozen": (), "relations": (), "derived": {}}
        return data | {key: empty for key, empty in sections.items() if data.get(key) == ""}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        _ = self.related  # parses every relation and formula, which raises at a fault
        if self.ball is None:
            if self.eps is None or self.flips is None:
                raise ValueError("eps and flips should be numbers, unless there is a ball")
            if any(rule.cost for rule in (self.others, *self.columns.values())):
                raise ValueError("a cost needs a ball to be paid from, such as ball: {radius: 10}")
        return self
