"""What a model computes, on its own inputs: trees, or the layers of a network."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from robusta_cli.errors import DataError

MOST_NODES = 2_000_000
MOST_LEAF_VALUES = 50_000_000  # nodes × classes
DAMAGED = "Its trees are damaged."
OnRows = Callable[[Any], np.ndarray]  # of the model's columns, in its order and the user's types
OnScores = Callable[[np.ndarray], np.ndarray]
Levels = dict[int, list[Any]]  # by a category's position; empty if the model does not name them
Layer = tuple[np.ndarray, np.ndarray]  # weights (outputs, inputs) and biases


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
