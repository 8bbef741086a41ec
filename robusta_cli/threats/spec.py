"""What a user says about their attacker, in Python or as a threat file's content."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from robusta_cli.tables.read.names import fold, quoted, suggest

VERSION = 1


def _number(value: Any) -> Any:
    """Accept fractions such as 8/255, and YAML's .inf."""
    if isinstance(value, bool):
        raise ValueError("give a number")
    if isinstance(value, str):
        top, slash, bottom = value.lower().replace(".inf", "inf").partition("/")
        try:
            value = float(top) / float(bottom) if slash else float(top)
        except (ValueError, ZeroDivisionError):
            raise ValueError("give a number such as 0.5, 1e-3 or 8/255") from None
    if isinstance(value, float) and math.isnan(value):
        raise ValueError("give a number")
    return value


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str | int) else value


Bound = Annotated[float, BeforeValidator(_number)]
Finite = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_number)]
Budget = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_number)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_number)]
Texts = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    @classmethod
    def _check_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                hint = suggest(str(key), list(cls.model_fields))
                raise ValueError(f"unknown key {quoted(str(key))}. {hint}")
        return data


class ColumnRule(_Strict):
    """What may happen to one column, in its own units. Anything unset takes its default."""

    budget: Budget | None = None
    down: Budget | None = None
    up: Budget | None = None
    direction: Literal["both", "increase", "decrease"] = "both"
    frozen: bool = False
    min: Bound | None = None
    max: Bound | None = None
    integer: bool | None = None
    deletable: bool | None = None
    deleted_value: Finite | None = None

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

    @field_validator("direction", mode="before")
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return fold(value) if isinstance(value, str) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.frozen and (self.budget or self.up or self.down or self.deletable):
            raise ValueError("a frozen column can have no budget and cannot be deleted")
        if {"increase": self.down, "decrease": self.up}.get(self.direction):
            raise ValueError(f"a column that may only {self.direction} has a budget the other way")
        return self


class ThreatSpec(_Strict):
    """An attacker's powers.

    >>> ThreatSpec(columns={"links": {"budget": 3, "direction": "increase"}}, attackers=["spam"])
    """

    version: int = VERSION
    eps: Budget = 0.25  # the default budget, in robust spreads
    flips: Count = 1
    deletions: Count = 0
    attackers: Texts | None = None  # None: every class
    frozen: Texts = ()
    columns: dict[str, ColumnRule] = {}
    others: ColumnRule = ColumnRule()  # for the columns not named

    @model_validator(mode="before")
    @classmethod
    def _known_version_and_keys(cls, data: Any) -> Any:
        # The version comes first, since a newer file may well have keys unknown here.
        if isinstance(data, dict) and str(data.get("version", VERSION)) not in ("1", "1.0"):
            raise ValueError(
                f"version {quoted(str(data['version']))} is not one this release reads. "
                f"Upgrade robusta-fs, or write version: {VERSION}"
            )
        return cls._check_keys(data)

    @field_validator("columns", "frozen", mode="before")
    @classmethod
    def _may_be_empty(cls, value: Any, info: Any) -> Any:
        if value == "":
            return {} if info.field_name == "columns" else ()
        return value
