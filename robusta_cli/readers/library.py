"""What a reader makes of another library's model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax

from robusta_cli.errors import DataError, RobustaError
from robusta_cli.readers.insides import Insides, OnRows, OnScores, Unreadable
from robusta_cli.tables.read.cells import level
from robusta_cli.tables.read.names import tidy

REGRESSION = "This is not a classifier: regression and ranking are outside what audit judges."
Levels = dict[int, list[Any]]  # by a category's position; empty if the model does not name them


def greatest(scores: np.ndarray) -> np.ndarray:
    return scores.argmax(1)


def of_logits(scores: np.ndarray) -> np.ndarray:
    return softmax(scores, axis=1)


@dataclass(frozen=True, eq=False)
class Model:
    """`scores`, `predict` and `probabilities` ask the library. The rest is our reading of it."""

    kind: str
    scores: OnRows  # (rows, classes); raw, where the library gives them
    insides: Callable[[Any], Insides]  # for rows like these; it may raise `Unreadable`
    names: Sequence[str] | None = None
    width: int | None = None
    classes: Sequence[Any] | None = None  # None: they are only numbered
    levels: Callable[[Any], Levels] = lambda rows: {}
    predict: OnRows | None = None  # class numbers; without it, `rule` decides
    probabilities: OnRows | None = None
    rule: OnScores = greatest  # how the decision follows from the scores
    calibration: OnScores | None = None  # how the probabilities do, if that is known
    positive: int | None = None  # the class that a threshold of its own is for
    threshold: float | None = None  # that threshold, if it is a probability
    with_missing: Callable[[float], "Model"] | None = None  # if its file does not record that
    notes: list[str] = field(default_factory=list)

    def decide(self, rows: Any) -> np.ndarray:
        return self.predict(rows) if self.predict else self.rule(self.scores(rows))

    def answers(self, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        scores = self.scores(rows)
        return scores, self.predict(rows) if self.predict else self.rule(scores)


def unreadable(reason: str) -> Callable[[Any], NoReturn]:
    def insides(rows: Any) -> NoReturn:
        raise Unreadable(reason)

    return insides


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise RobustaError(f"Reading this model needs {name}: pip install {name}") from None


def by_class(scores: Any, middle: float = 0.0) -> np.ndarray:
    """Give a lone score, above `middle` for the second of two classes, its other half."""
    scores = np.asarray(scores).reshape(len(scores), -1)
    scores = scores if scores.dtype == np.float32 else scores.astype(np.float64)
    if scores.shape[1] > 1:
        return scores
    return np.hstack([2 * middle - scores if middle else np.zeros_like(scores), scores])


@dataclass
class Outputs:
    """Outputs that do not say what they are: probabilities if all of the first call's lie in
    [0, 1], and otherwise logits."""

    are_probabilities: bool | None = None

    def scores(self, found: np.ndarray) -> np.ndarray:
        if self.are_probabilities is None:
            self.are_probabilities = bool(((found >= 0) & (found <= 1)).all())
        return by_class(found, 0.5 * self.are_probabilities)

    def calibration(self, scores: np.ndarray) -> np.ndarray:
        return scores if self.are_probabilities else of_logits(scores)


def numbers(rows: Any) -> np.ndarray:
    """Return rows as float64, with a pandas category as its code."""
    if not isinstance(rows, pd.DataFrame):
        return np.asarray(rows.toarray() if sparse.issparse(rows) else rows, np.float64)
    if coded := [at for at, dtype in enumerate(rows.dtypes) if dtype == "category"]:
        rows = rows.copy(deep=False)
        for at in coded:
            rows.isetitem(at, (codes := rows.iloc[:, at].cat.codes).where(codes >= 0))
    return rows.to_numpy(np.float64, na_value=np.nan)


def codes_of(values: Sequence[Any], levels: Sequence[Any]) -> list[int]:
    """Return each value's place among a model's levels, or -1.

    A file forgets types and stray spaces, so 7 stands for "7". But "007" is not "7".
    """

    def spelling(text: str) -> str:
        return level(text) if tidy(text).lower() in ("true", "false") else tidy(text)

    exact = {each: code for code, each in enumerate(levels)}
    texts = {spelling(each): code for each, code in exact.items() if isinstance(each, str)}
    others = {level(each): code for each, code in exact.items() if not isinstance(each, str)}
    either = {level(each): code for each, code in exact.items()}

    def code(value: Any) -> int:
        if not isinstance(value, str):
            return either.get(level(value), -1)
        return texts.get(spelling(value), others.get(level(value), -1))

    return [exact[value] if value in exact else code(value) for value in values]


def with_categories(rows: Any, known: Levels) -> Any:
    """Type columns as the categories that a model was trained on. Another level is a blank."""
    if known and isinstance(rows, pd.DataFrame):
        rows = rows.copy(deep=False)
        for place, levels in known.items():
            found, seen = pd.factorize(rows.iloc[:, place])
            codes = np.array([*codes_of(seen.tolist(), levels), -1])[found]
            rows.isetitem(place, pd.Categorical.from_codes(codes, levels))
    return rows


def coded_levels(rows: Any, codes: Levels) -> Levels:
    """Return the levels of categories that a model knows only by their codes."""
    if not isinstance(rows, pd.DataFrame):
        return codes
    for place in codes:
        if (dtype := rows.dtypes.iloc[place]).kind == "O" and dtype != "category":
            raise DataError(
                f"The model knows the levels of {rows.columns[place]!r} only as the codes 0, 1 "
                "and so on, and does not record their names. Give that column as those codes."
            )
    return {at: each for at, each in codes.items() if rows.dtypes.iloc[at] != "category"}
