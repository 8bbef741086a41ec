"""The meaning of text cells: missing values, what looks like a number, and category levels."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from robusta_cli.tables.read.names import fold, tidy

Column: TypeAlias = pa.Array | pa.ChunkedArray

MISSING = frozenset({"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "<NA>", "\\N"})
INFINITIES = frozenset({"inf", "+inf", "-inf", "infinity", "-infinity"})
# Among words these may be real values, such as the attack type "none". Among numbers they are not.
MISSING_NUMBER = frozenset(map(str.lower, MISSING)).union(
    ("none", "nil", "missing", "unknown", "n.a.", "-", "--", "---", "–", "—", "."),
    ("#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
    INFINITIES,
)
PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)

SPACES = " \u00a0\u202f"
UNIT = rf"[$€£¥][{SPACES}]?|[{SPACES}]?[%$€£¥]$|[{SPACES}][A-Za-zµ°][A-Za-z/²³]*$"
# A longer one is a hash or an address, and no float holds it.
HEXADECIMAL = r"0[xX][0-9a-fA-F]{1,13}"
_NUMBER_LIKE = re.compile(rf"[(+−-]*[.,]?\d[\d.,'’{SPACES}]*([eE][+-]?\d+)?[)-]?|{HEXADECIMAL}")
NO_TEXT = pa.scalar(None, pa.string())


def looks_numeric(cell: str) -> bool:
    """Say whether a tidy cell is a number in some notation, with or without a unit."""
    return bool(_NUMBER_LIKE.fullmatch(cell) or _NUMBER_LIKE.fullmatch(re.sub(UNIT, "", cell)))


def as_text(cell: object) -> str:
    """Write a cell that stands among text. No true number's point may pass for a thousands mark."""
    if isinstance(cell, float):
        return re.sub(r"\.(\d{3})$", r"\1e-3", str(cell).removesuffix(".0"))
    return str(cell)


def trim(text: Column, marks: Collection[str]) -> Column:
    """Strip spaces and quotes, and make the cells that hold one of `marks` null."""
    text = pc.utf8_trim(text, f"{SPACES}\t\r\n\0'\"")
    return pc.if_else(pc.is_in(text, pa.array(marks, pa.string())), NO_TEXT, text)


def level(value: object) -> str:
    """Return the one spelling of a category's value: 1, "1" and "1.0" are all "1"."""
    text = tidy(str(value))
    if text.lower() in ("true", "false"):
        return text.lower()
    if not PLAIN_NUMBER.fullmatch(text) or len(text) > 300:
        return text
    if text.lstrip("+-").isdigit():
        return str(int(text))  # exact, however long the code
    number = float(text)
    if not np.isfinite(number):
        return text
    return str(int(number)) if number.is_integer() and abs(number) < 1e18 else repr(number)


def factorize(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return each row's level number, -1 where it is missing, and the levels."""
    codes, values = pd.factorize(column)
    numbers: dict[str, int] = {}
    renumbered = [numbers.setdefault(level(value), len(numbers)) for value in values.tolist()]
    return np.array([*renumbered, -1])[codes], list(numbers)


def same_word(first: str, second: str) -> bool:
    """Say whether one is the other in lower, upper or title case, or with stray spaces.

    Other differences of case may carry meaning, as in the flags of a network log.
    """
    first = tidy(first)
    second = tidy(second)
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    return any(case(first) == second or case(second) == first for case in cases)


def by_word(texts: Sequence[str], counts: Sequence[int]) -> list[list[int]]:
    """Return the places of the texts that are the same word, in groups, each from its commonest."""
    alike: dict[str, list[list[int]]] = defaultdict(list)
    for place in sorted(range(len(texts)), key=lambda place: -counts[place]):
        groups = alike[fold(tidy(texts[place]))]
        for group in groups:
            if same_word(texts[place], texts[group[0]]):
                group.append(place)
                break
        else:
            groups.append([place])
    return [group for groups in alike.values() for group in groups]


def level_order(text: str) -> tuple[bool, float, str]:
    """Sort numbers by value, before words."""
    is_number = bool(PLAIN_NUMBER.fullmatch(text))
    return not is_number, float(text) if is_number else 0.0, text
