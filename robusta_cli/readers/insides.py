"""What a model computes, on its own inputs: trees, or the layers of a network."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from robusta_cli.errors import DataError, RobustaError
from robusta_cli.trees.forest import Forest, Tree

MOST_NODES = 2_000_000
MOST_LEAF_VALUES = 50_000_000  # nodes × classes
OnRows = Callable[[Any], np.ndarray]  # of the model's columns, in its order and the user's types
OnScores = Callable[[np.ndarray], np.ndarray]
Codes = dict[int, frozenset[float]]  # at a node that splits on a category, those that go left


class Unreadable(Exception):
    """Says why a model cannot be read, and what would make it readable."""


@contextmanager
def trying_to_read() -> Iterator[None]:
    """A model whose steps fail on the rows that we probe it with can still be attacked."""
    try:
        yield
    except (Unreadable, RobustaError, MemoryError):
        raise
    except Exception as error:  # each library fails in its own way
        reason = str(error).strip().partition("\n")[0][:200]
        raise Unreadable(f"Reading it failed with {type(error).__name__}: {reason}") from error


@dataclass(frozen=True, eq=False, kw_only=True)
class Insides:
    """A sum for each class, of inputs that each rise with one number or code one category."""

    inputs: OnRows
    link: OnScores = lambda sums: sums  # from the sums to the model's `scores`
    by_margin: bool = True  # whether the sums' differences alone give the probabilities
    single: bool = False  # whether the library adds in float32
    transformed: bool = False  # whether a number differs from its input

    def behind(self, steps: Callable[[Any], Any]) -> Self:
        return replace(self, inputs=lambda rows: self.inputs(steps(rows)), transformed=True)


class Blank(NamedTuple):
    """Some `nodes` take the inputs above `low`, and up to `high`, for a blank."""

    low: float
    high: float
    nodes: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class Trees(Insides):
    forest: Forest
    codes: np.ndarray  # for each node, its set of `Codes` or None
    blanks: tuple[Blank, ...] = ()
    knows_base: bool = True  # or else it is what the library adds to one row's leaves

    @classmethod
    def of(cls, forest: Forest, codes: Codes, blanks: Sequence[Blank] = (), **how: Any) -> Self:
        """Take nodes in any order, and check the whole."""
        check_size(len(forest.column), len(forest.base))
        sets = np.full(len(forest.column), None)
        for node, each in codes.items():
            sets[node] = each
        if (found := unfolded(forest, len(forest.column))) is None or not found[0].well_formed():
            raise DataError("Its trees are damaged.")
        forest, order = found
        blanks = tuple(each._replace(nodes=each.nodes[order]) for each in blanks)
        return cls(forest=forest, codes=sets[order], blanks=blanks, **how)

    @classmethod
    def joined(
        cls, trees: Sequence[tuple[Tree, Codes]], base: np.ndarray, width: int, **how: Any
    ) -> Self:
        forest = Forest.join([tree for tree, _ in trees], base, np.zeros((0, width), bool))
        starts = zip(forest.roots.tolist(), trees, strict=True)
        codes = {root + node: each for root, (_, own) in starts for node, each in own.items()}
        return cls.of(forest, codes, **how)

    def coded(self) -> dict[int, list[Any]]:
        """Return the codes that splits name, for each input that is a category."""
        found: dict[int, set[float]] = {}
        for node in np.flatnonzero(np.not_equal(self.codes, None)):  # type: ignore[call-overload]
            found.setdefault(int(self.forest.column[node]), set()).update(self.codes[node])
        return {place: sorted(codes) for place, codes in found.items()}


def unfolded(forest: Forest, most: int) -> tuple[Forest, np.ndarray] | None:
    """Number each tree's nodes from its root, with a copy of a node for each way to it.

    Also return the old number of each node; or None, if there would be more than `most`.
    """
    layers, owners = [forest.roots], [np.arange(len(forest.roots))]
    count = len(forest.roots)
    while (split := forest.column[layers[-1]] >= 0).any():
        nodes = layers[-1][split]
        if (count := count + 2 * len(nodes)) > most:
            return None
        layers.append(np.column_stack([forest.left[nodes], forest.right[nodes]]).ravel())
        owners.append(owners[-1][split].repeat(2))
    old, by_tree = np.concatenate(layers), np.concatenate(owners).argsort(kind="stable")
    split, place = forest.column[old] >= 0, by_tree.argsort()
    left = np.where(split, len(forest.roots) + 2 * split.cumsum() - 2, 0)[by_tree]
    old, split = old[by_tree], split[by_tree]
    return replace(
        forest,
        roots=place[: len(forest.roots)],
        column=forest.column[old],
        threshold=np.nan_to_num(forest.threshold[old], nan=0, posinf=np.inf),
        blank_left=forest.blank_left[old],
        left=place[left],
        right=place[left + split],
        value=forest.value[old] * ~split[:, None],
    ), old


def most_nodes(classes: int) -> int:
    return min(MOST_NODES, MOST_LEAF_VALUES // classes)


def check_size(nodes: int, classes: int) -> None:
    if nodes > (most := most_nodes(classes)):
        raise DataError(f"Its trees have {nodes:,} nodes, and the limit is {most:,}.")


@dataclass(frozen=True, eq=False, kw_only=True)
class Layers(Insides):
    """Weights (outputs, inputs) and biases, with ReLUs between. The inputs are affine in the
    numbers. A lone last output is the second class's margin."""

    layers: Sequence[tuple[np.ndarray, np.ndarray]]


class Stack:
    """Gathers a chain of operations into `Layers.layers`."""

    def __init__(self) -> None:
        self.layers: list[tuple[np.ndarray, np.ndarray]] = []

    def linear(self, weight: Any, bias: Any = 0.0) -> None:
        weight = np.asarray(weight, np.float64)
        bias = np.ravel(bias) + np.zeros(len(weight))
        if self.layers:
            before, shift = self.layers.pop()
            weight, bias = weight @ before, weight @ shift + bias
        self.layers.append((weight, bias))

    def scale(self, factor: Any, shift: Any = 0.0) -> None:
        weight, bias = self.layers.pop()
        factor = np.ravel(factor)
        self.layers.append((factor[:, None] * weight, factor * bias + np.ravel(shift)))

    def relu(self) -> None:
        units = len(self.layers[-1][1])
        self.layers.append((np.eye(units), np.zeros(units)))
