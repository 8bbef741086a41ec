"""What a reader makes of another library's model: how to ask it, and what it computes inside."""

import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, NoReturn, Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import softmax

from robusta_cli.errors import DataError, RobustaError
from robusta_cli.tables.read.cells import level

MOST_BYTES = 256 * 2**20
MOST_NODES = 2_000_000
MOST_LEAF_VALUES = 50_000_000  # nodes × classes
DAMAGED = "Its trees are damaged."
OnRows = Callable[[Any], np.ndarray]  # of the model's columns, in its order and the user's types
OnScores = Callable[[np.ndarray], np.ndarray]
Levels = dict[int, list[Any]]  # by a category's position; empty if the model does not name them
Layer = tuple[np.ndarray, np.ndarray]  # weights (outputs, inputs) and biases
REGRESSION = "This is not a classifier: regression and ranking are outside what audit judges."


class Categories(list):
    """The levels of a column that its library takes only as a pandas category."""


class Unreadable(Exception):
    """Says why a model cannot be read, and what would make it readable."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Insides:
    """A sum for each class, of inputs that each rise with one number or code one category."""

    inputs: OnRows
    link: OnScores = np.asarray  # from the sums to the model's `scores`
    by_margin: bool = True  # whether the sums' differences alone give the probabilities
    single: bool = False  # whether the library adds in float32
    transformed: bool = False  # whether a number differs from its input

    def behind(self, steps: Callable[[Any], Any]) -> Self:
        return replace(self, inputs=lambda rows: self.inputs(steps(rows)), transformed=True)


@dataclass(eq=False, slots=True)
class Split:
    """Its children are splits or leaves. A leaf is an array, with a value for each class."""

    input: int
    threshold: float
    blank_left: bool
    left: Any
    right: Any
    codes: frozenset[float] | None = None  # of a category, those that go left
    has_blank_ranges: bool = True  # whether `Trees.blank_ranges` hold here

    def goes_left(self, value: float, blank_ranges: Iterable[tuple[float, float]]) -> bool:
        if value != value:
            return self.blank_left
        for low, high in blank_ranges:
            if self.has_blank_ranges and low < value <= high:
                return self.blank_left
        if self.codes is not None:
            return value in self.codes
        return value <= self.threshold

    def mirrored(self) -> "Split":
        """Return a split with the same test, for which its sides are the other way round."""
        return replace(self, blank_left=not self.blank_left, left=self.right, right=self.left)


def nodes_of(values: np.ndarray, *fields: Any) -> list[Any]:
    """Return a tree's nodes, from arrays of the leaves' values and of the `fields` of `Split`.

    The root comes first, so a node is a leaf if its left child is not above zero.
    """
    splits = map(Split, *(np.asarray(field).tolist() for field in fields))
    return [split if split.left > 0 else leaf for split, leaf in zip(splits, values, strict=True)]


def linked(nodes: Any) -> Any:
    """Return a list or dict of nodes, with the children of each split in place of their keys."""
    for node in nodes.values() if isinstance(nodes, dict) else nodes:
        if isinstance(node, Split):
            node.left = nodes[node.left]
            node.right = nodes[node.right]
    return nodes


@dataclass(frozen=True, eq=False, kw_only=True)
class Trees(Insides):
    roots: list[Any]
    splits: Collection[Split]
    leaves: list[np.ndarray]
    base: np.ndarray | None  # None: it is whatever the library adds to a row's leaves
    blank_ranges: Sequence[tuple[float, float]] = ()  # numbers in (low, high] count as blanks

    @classmethod
    def of(cls, roots: list[Any], base: np.ndarray | None, width: int, **fields: Any) -> Self:
        """Return trees of `width` inputs, having checked that each walk ends at a leaf."""
        splits = set()
        leaves = []
        nodes = list(roots)
        for node in nodes:
            if not isinstance(node, Split):
                leaves.append(node)
            elif node in splits or not 0 <= node.input < width:
                raise DataError(DAMAGED)
            else:
                splits.add(node)
                nodes += [node.left, node.right]
        return cls(roots=roots, splits=splits, leaves=leaves, base=base, **fields)

    def codes(self) -> Levels:
        """Return the codes that splits name, for each input that is a category."""
        codes: dict[int, set[float]] = defaultdict(set)
        for split in self.splits:
            if split.codes is not None:
                codes[split.input].update(split.codes)
        return {place: sorted(named) for place, named in codes.items()}


def set_bits(words: Any) -> frozenset[int]:
    """Return the members of a set that is stored as the bits of 32-bit words."""
    bits = np.unpackbits(np.array(words, "<u4").view(np.uint8), bitorder="little")
    return frozenset(np.flatnonzero(bits).tolist())


def check_bytes(size: int) -> None:
    if size > MOST_BYTES:
        raise DataError(
            f"It has {size >> 20:,} MiB, and the limit for a model is {MOST_BYTES >> 20}."
        )


def most_nodes(classes: int) -> int:
    return min(MOST_NODES, MOST_LEAF_VALUES // classes)


def check_size(nodes: int, classes: int) -> None:
    if nodes > most_nodes(classes):
        raise DataError(
            f"Its trees have {nodes:,} nodes, and the limit is {most_nodes(classes):,}."
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Layers(Insides):
    """Layers with ReLUs between, on inputs that are affine in the numbers. A lone last output is
    the second class's margin."""

    layers: Sequence[Layer]


class Stack:
    """Gathers a chain of operations into `Layers.layers`."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []

    def linear(self, weight: np.ndarray, bias: Any = 0.0) -> None:
        bias = np.ravel(bias) + np.zeros(len(weight))
        if self.layers:
            earlier_weight, earlier_bias = self.layers.pop()
            bias = weight @ earlier_bias + bias
            weight = weight @ earlier_weight
        self.layers.append((weight, bias))

    def scale(self, factor: Any, shift: Any = 0.0) -> None:
        weight, bias = self.layers.pop()
        factor = np.ravel(factor)
        self.layers.append((factor[:, None] * weight, factor * bias + np.ravel(shift)))

    def relu(self) -> None:
        units = len(self.layers[-1][1])
        self.layers.append((np.eye(units), np.zeros(units)))


def greatest(scores: np.ndarray) -> np.ndarray:
    return scores.argmax(1)


def ranks(scores: np.ndarray) -> np.ndarray:
    """Return for each class how each row ranks by that class's lead over the mean, from 0 to 1."""
    leads = scores - scores.mean(1, keepdims=True)
    return pd.DataFrame(leads).rank(pct=True).to_numpy()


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


def numbers(rows: Any, known: Mapping[int, Any] = {}) -> np.ndarray:
    """Return rows as float64, with a pandas category as its code.

    A column whose levels are `known` is coded by those, and any other level of it is a blank.
    """
    if sparse.issparse(rows):
        rows = rows.toarray()
    if not isinstance(rows, pd.DataFrame):
        return np.asarray(rows, float)
    rows = rows.copy(deep=False)
    for place, dtype in enumerate(rows.dtypes):
        if dtype == "category" or place in known:
            column = pd.Categorical(rows.iloc[:, place])
            code_of = {cell: code for code, cell in enumerate(known.get(place, column.categories))}
            codes = [code_of.get(cell, np.nan) for cell in column.categories]
            rows.isetitem(place, np.array([*codes, np.nan])[column.codes])
    return rows.to_numpy(float, na_value=np.nan)


def as_text(cell: Any) -> str:
    """Return a level as text, and a whole number without its point."""
    return level(cell) if isinstance(cell, float) else str(cell)


def as_hashed(cell: Any) -> str:
    """Return the text by which CatBoost knows a level. To it, true and false are 1 and 0."""
    return as_text(int(cell) if isinstance(cell, bool | np.bool_) else cell)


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
