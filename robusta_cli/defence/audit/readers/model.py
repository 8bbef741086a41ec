"""What a reader makes of another library's model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from robusta_cli.errors import DataError, RobustaError
from robusta_cli.runtime.forest import Forest, Tree
from robusta_cli.tables.read.cells import level

MOST_NODES = 2_000_000
MOST_LEAF_VALUES = 50_000_000  # nodes × classes
OnRows = Callable[[Any], np.ndarray]  # of a DataFrame of the model's columns, in its order


@dataclass(frozen=True, eq=False)
class Trees:
    """A forest on the model's own `inputs`, each of which rises with one column or codes it."""

    forest: Forest
    inputs: OnRows
    codes: dict[int, frozenset[int]]  # at a node that splits on a category, those that go left
    link: Callable[[np.ndarray], np.ndarray] = lambda sums: sums  # to the model's scores
    knows_base: bool = True  # or else it is what the library adds to one row's leaves
    transformed: bool = False  # whether a number differs from its input


@dataclass(frozen=True, eq=False)
class Linear:
    margins: OnRows  # affine in the numbers, and additive in the categories


@dataclass(frozen=True, eq=False)
class Model:
    kind: str
    run: Callable[[Any], tuple[np.ndarray, np.ndarray]]  # scores, and the class numbers decided
    names: Sequence[str] | None = None
    width: int | None = None
    classes: Sequence[Any] | None = None  # None: they are only numbered
    insides: Trees | Linear | None = None
    levels: Callable[[pd.DataFrame], dict[int, list[Any]]] = lambda frame: {}  # of categories
    notes: list[str] = field(default_factory=list)


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise RobustaError(
            f"Reading this model needs {name}: pip install 'robusta-fs[audit]'."
        ) from None


def by_class(scores: Any, middle: float = 0.0) -> np.ndarray:
    """Give a lone score, above `middle` for the second of two classes, its other half."""
    scores = np.asarray(scores, np.float64).reshape(len(scores), -1)
    return (
        np.hstack([2 * middle - scores if middle else 0 * scores, scores])
        if scores.shape[1] == 1
        else scores
    )


def deciding(scores: OnRows) -> Callable[[Any], tuple[np.ndarray, np.ndarray]]:
    def run(rows: Any) -> tuple[np.ndarray, np.ndarray]:
        found = by_class(scores(rows))
        return found, found.argmax(1)

    return run


def numbers(rows: Any) -> np.ndarray:
    """Return rows as float64, with a pandas category as its code."""
    if not isinstance(rows, pd.DataFrame):
        return np.asarray(rows.toarray() if sparse.issparse(rows) else rows, np.float64)
    columns = [
        column.cat.codes.where(column.notna()) if column.dtype == "category" else column
        for _, column in rows.items()
    ]
    return np.column_stack([column.to_numpy(np.float64, na_value=np.nan) for column in columns])


def with_categories(rows: Any, known: dict[int, list[Any]]) -> Any:
    """Type columns as the categories that a model was trained on. Another level is a blank."""
    if known and isinstance(rows, pd.DataFrame):
        rows = rows.copy()
        for place, levels in known.items():
            code = {level(each): code for code, each in enumerate(levels)}
            exact = {each: code for code, each in enumerate(levels)}
            found, seen = pd.factorize(rows.iloc[:, place])
            codes = [exact.get(each, code.get(level(each), -1)) for each in seen]
            rows.isetitem(place, pd.Categorical.from_codes(np.array([*codes, -1])[found], levels))
    return rows


def joined(
    trees: Sequence[Tree], codes: Sequence[dict[int, frozenset[int]]], base: np.ndarray, width: int
) -> tuple[Forest, dict[int, frozenset[int]]]:
    """Renumber each tree from its root, leaving out unused nodes, and check the whole."""
    nodes = sum(len(tree.column) for tree in trees)
    check_size(nodes, len(base))
    all_codes: dict[int, frozenset[int]] = {}
    ordered, start = [], 0
    for tree, own in zip(trees, codes, strict=True):
        layers = [np.zeros(1, np.int64)]
        while len(splits := layers[-1][tree.column[layers[-1]] >= 0]):
            layers.append(np.concatenate([tree.left[splits], tree.right[splits]]).astype(np.int64))
            if sum(map(len, layers)) > len(tree.column):
                raise DataError("Its trees are damaged: a node is reached twice.")
        order, place = np.concatenate(layers), np.zeros(len(tree.column), np.int64)
        place[order] = np.arange(len(order))
        split = tree.column[order] >= 0
        left, right = (place[np.where(split, side[order], 0)] for side in (tree.left, tree.right))
        tests = (
            tree.column[order],
            np.nan_to_num(tree.threshold[order], nan=0, posinf=np.inf),
            tree.blank_left[order],
        )
        ordered.append(Tree(*tests, left, right, tree.value[order] * ~split[:, None]))
        all_codes |= {
            start + int(place[node]): own[node] for node in own.keys() & set(order[split].tolist())
        }
        start += len(order)
    forest = Forest.join(ordered, base, np.zeros((0, width), bool))
    if not forest.well_formed():
        raise DataError("Its trees are damaged.")
    return forest, all_codes


def check_size(nodes: int, classes: int) -> None:
    most = min(MOST_NODES, MOST_LEAF_VALUES // classes)
    if nodes > most:
        raise DataError(f"Its trees have {nodes:,} nodes, and the limit is {most:,}.")


def coded_levels(trees: Trees | Linear | None) -> dict[int, list[Any]]:
    """Return the codes that splits name, for each input that is a category."""
    found: dict[int, set[int]] = {}
    if isinstance(trees, Trees):
        for node, codes in trees.codes.items():
            found.setdefault(int(trees.forest.column[node]), set()).update(codes)
    return {place: sorted(codes) for place, codes in found.items()}
