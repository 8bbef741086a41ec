"""What a user says about their attacker, in Python or as a threat file's content."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    field_validator,
    model_validator,
)

from robusta_cli.settings.base import Numeric, requirement
from robusta_cli.tables.read.names import fold, quoted, suggest
from robusta_cli.threats.formulas import parse_formula
from robusta_cli.threats.relations import parse_relation

VERSION = 1
DEFAULT_EPS, DEFAULT_FLIPS = 0.25, 1
MOST_EPS, MOST_BUDGET = 1e15, 1e30  # attacks compute in float32
MOST_RELATIONS = 1000  # and as many derived columns
ROUNDING = 1e-9  # what a length or a sum may exceed its limit by, as a share
SEEN = "seen"  # as a bound: the least or the greatest value in the training rows

Finite = Annotated[float, Field(allow_inf_nan=False), Numeric]
Amount = Annotated[float, Field(ge=0, le=MOST_BUDGET), Numeric]
Price = Annotated[float, Field(ge=1 / MOST_EPS, le=MOST_EPS), Numeric]
Count = Annotated[int, Field(ge=0), Numeric]


def _listed(value: Any) -> Any:
    items = [value] if isinstance(value, str | int | float) else value
    if isinstance(items, list | tuple):
        return [str(item) if isinstance(item, bool) else item for item in items]
    return items


def _read(adapter: TypeAdapter[float], value: Any) -> float:
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        raise ValueError(requirement(error.errors()[0])) from None


_AMOUNT, _NUMBER = TypeAdapter[float](Amount), TypeAdapter[float](Annotated[float, Numeric])


def _budget(value: Any) -> float | str:
    if isinstance(value, str) and value.rstrip().endswith("%"):
        percent = _read(_AMOUNT, value.rstrip()[:-1])
        return f"{percent:.15g}%" if percent else 0.0
    return _read(_AMOUNT, value)


def _bound(value: Any) -> float | str:
    return SEEN if isinstance(value, str) and fold(value) == SEEN else _read(_NUMBER, value)


def _any_case(value: Any) -> Any:
    return fold(value) if isinstance(value, str) else value


Budget = Annotated[float | str, PlainValidator(_budget, json_schema_input_type=float | str)]
Bound = Annotated[float | str, PlainValidator(_bound, json_schema_input_type=float | str)]
Texts = Annotated[tuple[str, ...], BeforeValidator(_listed)]
AnyCase = BeforeValidator(_any_case)
_PRICE = TypeAdapter[float](Price)
_TEXTS = TypeAdapter[tuple[str, ...]](Texts, config=ConfigDict(coerce_numbers_to_str=True))


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                hint = suggest(str(key), list(cls.model_fields))
                raise ValueError(f"unknown key {quoted(str(key))}. {hint}")
        return data


class Cost(_Strict):
    """The length of one unit up, and of one unit down. A barred direction needs none."""

    up: Price | None = None
    down: Price | None = None

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        return cls._check_keys(data)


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
    deletable: bool | None = None
    deleted_value: Finite | None = None
    cost: Cost | float | None = None
    becomes: tuple[str, ...] | dict[str, tuple[str, ...]] | None = None  # from any level, or by it

    def __hash__(self) -> int:
        return hash(frozenset(self.model_dump(exclude_defaults=True)))

    # These choose the form themselves, so that a fault is explained for that form alone.
    @field_validator("cost", mode="before")
    @classmethod
    def _one_cost_or_two(cls, cost: Any) -> Any:
        if isinstance(cost, dict | Cost):
            return Cost.model_validate(cost)
        return None if cost is None else _PRICE.validate_python(cost)

    @field_validator("becomes", mode="before")
    @classmethod
    def _list_or_map(cls, levels: Any) -> Any:
        if isinstance(levels, dict):
            return {_TEXTS.validate_python(k)[0]: _TEXTS.validate_python(levels[k]) for k in levels}
        return None if levels is None else _TEXTS.validate_python(levels)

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
        return {"budget": data} if isinstance(data, str | int | float) else cls._check_keys(data)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.frozen and (self.budget or self.up or self.down or self.deletable or self.becomes):
            raise ValueError("a frozen column can have no budget, and cannot flip or be deleted")
        if {"increase": self.down, "decrease": self.up}.get(self.direction):
            raise ValueError(f"a column that may only {self.direction} has a budget the other way")
        for way, barred_by in (("up", "decrease"), ("down", "increase")):
            barred = self.direction == barred_by or getattr(self, way) == 0
            if isinstance(self.cost, Cost) and not (getattr(self.cost, way) or barred):
                raise ValueError(f"the cost lacks {way}. Give it, or direction: {barred_by}")
        return self


class Ball(_Strict):
    """A limit on the length of all the changes to a row together."""

    norm: Annotated[Literal["l1", "l2"], AnyCase] = "l2"
    radius: Annotated[float, Field(ge=0, le=MOST_EPS), Numeric]

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        return cls._check_keys(data)

    @property
    def power(self) -> int:
        return 1 if self.norm == "l1" else 2


class ThreatSpec(_Strict):
    """An attacker's powers. The keys are those of a threat file.

    >>> ThreatSpec(columns={"links": {"budget": 3, "direction": "increase"}}, attackers=["spam"])
    """

    version: int = VERSION
    # The default budget, in robust spreads. For both, None leaves it to the ball.
    eps: Annotated[float, Field(ge=0, le=MOST_EPS), Numeric] | None = DEFAULT_EPS
    flips: Count | None = DEFAULT_FLIPS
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
    def _known_version_and_keys(cls, data: Any) -> Any:
        # The version comes first, since a newer file may well have keys unknown here.
        if isinstance(data, dict) and str(data.get("version", VERSION)) not in ("1", "1.0"):
            raise ValueError(
                f"version {quoted(str(data['version']))} is not one this release reads. "
                f"Upgrade robusta-fs, or write version: {VERSION}"
            )
        if isinstance(data, dict) and data.get("ball"):
            data = {"eps": None, "flips": None} | data
        return cls._check_keys(data)

    @field_validator("columns", "frozen", "relations", "derived", mode="before")
    @classmethod
    def _may_be_empty(cls, value: Any, info: Any) -> Any:
        if value == "":
            return {} if info.field_name in ("columns", "derived") else ()
        return value

    @field_validator("relations")
    @classmethod
    def _readable(cls, relations: tuple[str, ...]) -> tuple[str, ...]:
        for text in relations:
            parse_relation(text)
        return relations

    @field_validator("derived")
    @classmethod
    def _computable(cls, derived: dict[str, str]) -> dict[str, str]:
        for text in derived.values():
            parse_formula(text)
        return derived

    @model_validator(mode="after")
    def _has_the_ball_it_needs(self) -> Self:
        if self.ball is None and None in (self.eps, self.flips):
            raise ValueError("eps and flips should be numbers, unless there is a ball")
        if self.ball is None and any(rule.cost for rule in (self.others, *self.columns.values())):
            raise ValueError("a cost needs a ball to be paid from, such as ball: {radius: 10}")
        return self
