"""What a reader makes of another library's model, and the helpers that readers share."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax

from robusta_cli.errors import DataError, RobustaError
from robusta_cli.readers.insides import Insides, Levels, OnRows, OnScores, Unreadable
from robusta_cli.tables.read.cells import level
from robusta_cli.tables.read.names import tidy

REGRESSION = "This is not a classifier: regression and ranking are outside what audit judges."


def greatest(scores: np.ndarray) -> np.ndarray:
    return scores.argmax(1)


def of_logits(scores: np.ndarray) -> np.ndarray:
    return softmax(scores, axis=1)


@dataclass(frozen=True, eq=False)
class LibraryModel:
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
    with_missing: Callable[[float], "LibraryModel"] | None = None  # if its file lacks `missing`
    notes: Sequence[str] = ()

    def decide(self, rows: Any) -> np.ndarray:
        if self.predict:
            return self.predict(rows)
        return self.rule(self.scores(rows))

    def answers(self, rows: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores and the decisions, in one call to the library if that is enough."""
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


def reader(package: str) -> Any:
    """Return our module for a library's models, which may import that library."""
    return import_module(f"{__package__}.{package}_models")


def is_torch_module(model: Any) -> bool:
    """Whoever has made one has imported torch already."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)


def by_class(scores: Any, middle: float = 0.0) -> np.ndarray:
    """Return (rows, classes). A lone score is the second of two classes', won above `middle`."""
    scores = np.reshape(scores, (len(scores), -1))
    if scores.dtype != np.float32:
        scores = scores.astype(float)
    if scores.shape[1] > 1:
        return scores
    return np.hstack([2 * middle - scores if middle else np.zeros_like(scores), scores])


@dataclass
class Outputs:
    """Outputs that do not say what they are: probabilities if all of the first call's lie in
    [0, 1], and otherwise logits."""

    are_probabilities: bool | None = None

    def scores(self, outputs: np.ndarray) -> np.ndarray:
        if self.are_probabilities is None:
            self.are_probabilities = bool(((outputs >= 0) & (outputs <= 1)).all())
        return by_class(outputs, 0.5 if self.are_probabilities else 0)

    def calibration(self, scores: np.ndarray) -> np.ndarray:
        return scores if self.are_probabilities else of_logits(scores)

    def model(self, kind: str, outputs: OnRows, insides: Callable[[Any], Insides]) -> LibraryModel:
        """Return the model that gives these outputs, and says nothing more about itself."""
        return LibraryModel(
            kind,
            lambda rows: self.scores(outputs(rows)),
            insides,
            probabilities=lambda rows: self.calibration(self.scores(outputs(rows))),
            calibration=self.calibration,
        )


def numbers(rows: Any, known: Levels | None = None) -> np.ndarray:
    """Return rows as float64, with a pandas category as its code.

    A column whose levels are `known` is coded by those, and any other level of it is a blank.
    """
    if sparse.issparse(rows):
        rows = rows.toarray()
    if not isinstance(rows, pd.DataFrame):
        return np.asarray(rows, float)
    rows = rows.copy(deep=False)
    for place, dtype in enumerate(rows.dtypes):
        if known and place in known:
            cell_of_row, cells = pd.factorize(rows.iloc[:, place])
            codes = np.array([*codes_of(cells.tolist(), known[place]), -1])[cell_of_row]
        elif dtype == "category":
            codes = rows.iloc[:, place].cat.codes
        else:
            continue
        rows.isetitem(place, np.where(codes < 0, np.nan, codes))
    return rows.to_numpy(float, na_value=np.nan)


def as_text(cell: Any) -> str:
    """Return a level as the text that a file held before it was read as a number."""
    return cell if isinstance(cell, str) else level(cell)


def codes_of(cells: Sequence[Any], levels: Sequence[Any]) -> list[int]:
    """Return each cell's place among a model's levels, or -1.

    A file forgets types and stray spaces, so 7 stands for "7". But "007" is not "7".
    """
    exact = {cell: code for code, cell in enumerate(levels)}
    by_level = {level(cell): code for cell, code in exact.items()}
    by_text = {level(cell): code for cell, code in exact.items() if not isinstance(cell, str)}
    by_spelling = {_spelling(cell): code for cell, code in exact.items() if isinstance(cell, str)}

    def code_of(cell: Any) -> int:
        if cell in exact:
            return exact[cell]
        if isinstance(cell, str):
            return by_spelling.get(_spelling(cell), by_text.get(level(cell), -1))
        return by_level.get(level(cell), -1)

    return list(map(code_of, cells))


def _spelling(text: str) -> str:
    return level(text) if level(text) in ("true", "false") else tidy(text)


def with_coded_levels(rows: Any, codes: Levels, named: Levels) -> Levels:
    """Return the `named` levels, and those of the categories that a model knows only by `codes`."""
    if not isinstance(rows, pd.DataFrame):
        return codes
    levels = dict(named)
    for place in codes.keys() - named:
        dtype = rows.dtypes.iloc[place]
        if dtype == "category":
            continue
        if dtype.kind == "O":
            raise DataError(
                f"The model knows the levels of {rows.columns[place]!r} only as the codes 0, 1 "
                "and so on, and does not record their names. Give that column as those codes."
            )
        levels[place] = codes[place]
    return levels
