"""What all settings share: value types, validation, and reading their defaults."""

import csv
import math
from collections.abc import Mapping
from fractions import Fraction
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from robusta_cli.errors import RobustaError

_PACKAGE = Path(__file__).resolve().parents[1]
# The wheel carries the folder inside the package; a checkout has it at the top.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


@cache
def defaults(name: str) -> dict[str, Any]:
    """Read a file of `configs/`, the one home of each default and of what it means."""
    return yaml.safe_load((CONFIGS / f"{name}.yaml").read_bytes())


@cache
def targets(group: str) -> dict[str, str]:
    """Return the `_target_` of each built-in method or model, by its name."""
    files = {
        file.stem: defaults(f"{group}/{file.stem}") for file in CONFIGS.glob(f"{group}/*.yaml")
    }
    return {name: values["_target_"] for name, values in files.items() if "_target_" in values}


def read_number(value: Any) -> Any:
    """Read `0.5`, `1e-3`, `8/255` and YAML's `.inf`. Refuse NaN and booleans; leave the rest."""
    try:
        if isinstance(value, str):
            numerator, slash, denominator = value.lower().replace(".inf", "inf").partition("/")
            value = float(numerator)
            if slash:
                # The shortest decimals of floats divide exactly, and their exponents are bounded.
                value = float(Fraction(repr(value)) / Fraction(repr(float(denominator))))
    except (ValueError, ArithmeticError):
        raise ValueError("should be a number such as 0.5 or 1e-3, or a fraction: 8/255") from None
    if isinstance(value, bool) or (isinstance(value, float) and math.isnan(value)):
        raise ValueError("should be a finite number")
    return value


def split_list(value: Any, brackets: bool = True) -> Any:
    """Read `a,b`, `"a,b",c` and, with `brackets`, `[a,b]`. A lone number is a list of one."""
    if value is None:
        return []
    if not isinstance(value, str | int | float):
        return value
    text = " ".join(str(value).splitlines())
    if brackets and text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    try:
        items = next(csv.reader([text], skipinitialspace=True), [])
    except csv.Error:
        raise ValueError("should be a list such as a,b") from None
    return [item.strip() for item in items if item.strip()]


Numeric = BeforeValidator(read_number)
Listed = BeforeValidator(split_list)
Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Amount = Annotated[float, Field(ge=0), Numeric]
Positive = Annotated[float, Field(gt=0), Numeric]
Share = Annotated[float, Field(ge=0, le=1), Numeric]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
# Brackets may be part of a column's name, as in [kg].
Names = Annotated[tuple[str, ...], BeforeValidator(partial(split_list, brackets=False))]


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True, validate_default=True, extra="forbid", allow_inf_nan=False, defer_build=True
    )

    @classmethod
    def read(cls, values: dict[str, Any]) -> Self:
        """Validate `values`, and name the first bad one in a `RobustaError`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise RobustaError(explain(error)) from None

    def updated(self, **changes: Any) -> Self:
        """Return a validated copy with some fields changed."""
        return self.read({**dict(self), **changes})


class Configured(Settings):
    """Settings whose defaults are a section of `configs/`, which a subclass names as `section`.

    A subclass also says `init=False`, so that type checkers don't take its fields as required.
    """

    if TYPE_CHECKING:

        def __init__(self, **values: Any) -> None: ...

    def __init_subclass__(cls, section: dict[str, Any], init: bool) -> None:
        for name, default in section.items():
            setattr(cls, name, default)


class Pluggable(Settings):
    """The settings of code that a `_target_` names. Any further key is an argument for a plug-in.

    Keys and exports hold a name in place of the `_target_`, so that our code is free to move.
    """

    model_config = ConfigDict(extra="allow")
    GROUP: ClassVar[str]  # in `configs/`
    NAMED_BY: ClassVar[str]  # the field that holds the name
    FUNCTION: ClassVar[str]  # the one that is meant when a name is only a module's

    @model_validator(mode="before")
    @classmethod
    def _name_the_target(cls, values: Any) -> Any:
        if not (isinstance(values, dict) and "_target_" in values):
            return values
        values = dict(values)
        target = str(values.pop("_target_"))
        built_in = {path: name for name, path in targets(cls.GROUP).items()}
        plug_in = ":".join(target.rsplit(".", 1)).removesuffix(f":{cls.FUNCTION}")
        name = built_in.get(target, plug_in)
        return {"name": name, **values, cls.NAMED_BY: name}

    @model_validator(mode="after")
    def _refuse_unknown_keys(self) -> Self:
        if self.plug_in_settings and getattr(self, self.NAMED_BY) in targets(self.GROUP):
            raise ValueError(f"{min(self.plug_in_settings)} is not a known key")
        return self

    @property
    def plug_in_settings(self) -> dict[str, Any]:
        return self.model_extra or {}


# By pydantic's type of error, or the first word of that type.
_REQUIREMENTS = {
    "bool": "should be true or false",
    "int": "should be an integer",
    "float": "should be a number",
    "finite_number": "should be a finite number",
    "string": "should be text",
    "path": "should be a file's name",
    "list": "should be a list",
    "tuple": "should be a list",
    "dict": "should be keys with values",
    "model": "should be keys with values",
    "literal_error": "should be {expected}",
    "greater_than": "should be greater than {gt:.10g}",
    "greater_than_equal": "should be greater than or equal to {ge:.10g}",
    "less_than": "should be less than {lt:.10g}",
    "less_than_equal": "should be at most {le:.10g}",
    "too_short": "should have {min_length} or more values",
    "too_long": "should have at most {max_length} values",
    "string_too_short": "should not be empty",
    "missing": "lacks a value",
    "extra_forbidden": "is not a known key",
    "value_error": "{error}",
}
_BRANCHES = ("int", "float", "str", "bool")
_LONGEST_SHOWN = 60


def requirement(fault: Mapping[str, Any]) -> str:
    """Put one of a `ValidationError`'s faults in our own words, such as "should be a number"."""
    kind = fault["type"]
    text = _REQUIREMENTS.get(kind) or _REQUIREMENTS.get(kind.split("_")[0], "is not allowed")
    return text.format(**fault.get("ctx", {}))


def _key_of(fault: Mapping[str, Any]) -> str:
    """Return the dotted key of a fault, without list positions and a union's branches."""
    return ".".join(
        part
        for part in map(str, fault["loc"])
        if part.isidentifier() and not part[0].isupper() and part not in _BRANCHES
    )


def explain(error: ValidationError) -> str:
    """Say in one line which value is bad, and what it should be."""
    faults = error.errors()
    key = _key_of(faults[0])
    value = faults[0]["input"]
    remedies = dict.fromkeys(requirement(fault) for fault in faults if _key_of(fault) == key)
    remedy = ", or ".join(remedies).replace(", or should be ", ", or ").rstrip(".")
    if isinstance(value, Mapping):  # the fault is in a whole group of settings
        return f"{key}: {remedy}.".removeprefix(": ")
    shown = str(value)
    if isinstance(value, list | tuple):
        shown = ",".join(map(str, value))
    elif isinstance(value, float):
        shown = shown.removesuffix(".0")
    if len(shown) > _LONGEST_SHOWN:
        shown = shown[:_LONGEST_SHOWN] + "..."
    return f"{key}={shown}: {remedy}."
