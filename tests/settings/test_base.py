import math
import random
from typing import Annotated, Literal

import pytest
from pydantic import Field

from robusta_cli.errors import RobustaError
from robusta_cli.settings.base import (
    Amount,
    Count,
    Listed,
    Names,
    Seed,
    Settings,
    read_number,
    split_list,
)


class Inner(Settings):
    steps: Count = 1


class Example(Settings):
    inner: Inner | str = "file"
    eps: Amount | Literal["auto"] = 0
    seed: Seed = 0
    flag: bool = False
    mean: Annotated[tuple[float, float], Listed] = (0, 0)
    features: Annotated[tuple[Count, ...], Field(min_length=1), Listed] = (1,)
    drop: Names = ()


@pytest.mark.parametrize(
    ("text", "number"),
    [("8/255", 8 / 255), (" 1e-3", 0.001), ("0.3/0.1", 3), ("-.inf", -math.inf), (2, 2)],
)
def test_numbers(text, number):
    assert read_number(text) == number


@pytest.mark.parametrize("text", ["1/0", "nan", "1/2/3", "", "1e999999999/1", "1e308/1e-9", True])
def test_what_is_no_number_is_refused_at_once(text):
    with pytest.raises(ValueError, match="number"):
        read_number(text)


def test_any_names_survive_being_quoted_in_a_list():
    rng = random.Random(0)
    for _ in range(300):
        names = ["".join(rng.choices("a,é\"'[] ;", k=5)).strip() or "a" for _ in range(3)]
        text = ", ".join('"' + name.replace('"', '""') + '"' for name in names)
        assert split_list(text) == split_list(f"[{text}]") == names
    assert Example.read({"drop": "[kg],[m]"}).drop == ("[kg]", "[m]")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"seed": "x"}, "seed=x: should be an integer."),
        ({"seed": 2**32}, "seed=4294967296: should be less than 4294967296."),
        ({"flag": "maybe"}, "flag=maybe: should be true or false."),
        ({"eps": "-1"}, "eps=-1: should be greater than or equal to 0, or 'auto'."),
        ({"mean": "1"}, "mean=1: lacks a value."),
        ({"mean": "1,2,3"}, "mean=1,2,3: should have at most 2 values."),
        ({"features": "[]"}, "features=: should have 1 or more values."),
        ({"inner": {"steps": 0}}, "inner.steps=0: should be greater than or equal to 1."),
        ({"other": "x" * 999}, f"other={'x' * 60}...: is not a known key."),
    ],
)
def test_a_bad_value_is_explained_in_our_own_words(values, message):
    with pytest.raises(RobustaError) as error:
        Example.read(values)
    assert str(error.value) == message
