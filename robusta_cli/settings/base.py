"""What all settings share: value types, validation, and reading their defaults."""

from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from robusta_cli.errors import RobustaError

_PACKAGE = Path(__file__).resolve().parents[1]
# The wheel carries the folder inside the package; a checkout has it at the top.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


@cache
def defaults(name: str) -> dict[str, Any]:
    """Read a file of `configs/`, the one home of each default and of what it means."""
    return yaml.safe_load((CONFIGS / f"{name}.yaml").read_bytes())


def _fraction(value: Any) -> Any:
    if not (isinstance(value, str) and "/" in value):
        return value
    try:
        top, bottom = value.split("/")
        return float(Fraction(top) / Fraction(bottom))
    except (ValueError, ArithmeticError):
        raise ValueError("should be a number, or a fraction such as 8/255") from None


def split_list(value: Any) -> Any:
    """Read `a,b` and `[a,b]` as lists, and leave anything but text alone."""
    if not isinstance(value, str):
        return value
    if value.startswith("[") and value.endswith("]"):
        value = value[1:-1]
    return [item.strip() for item in value.split(",") if item.strip()]


Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Amount = Annotated[float, Field(ge=0), BeforeValidator(_fraction)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(_fraction)]
Share = Annotated[float, Field(ge=0, le=1), BeforeValidator(_fraction)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Listed = BeforeValidator(split_list)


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


def explain(error: ValidationError) -> str:
    """Say in one line which value is bad, and what it should be."""
    faults = error.errors()

    def key(fault: Any) -> str:
        # The path also holds list positions and the names of a union's branches.
        names = [p for p in fault["loc"] if isinstance(p, str) and p.isidentifier()]
        return ".".join(name for name in names if name not in ("int", "float", "str"))

    remedies = [
        fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
        for fault in faults
        if key(fault) == key(faults[0])
    ]
    return f"{key(faults[0])}={faults[0]['input']}: {', or '.join(dict.fromkeys(remedies))}."
