"""Matching a table's columns to a model's inputs, and its labels to the model's classes."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from robusta_cli.errors import DataError
from robusta_cli.readers.insides import Trees, Unreadable
from robusta_cli.readers.library import Model
from robusta_cli.tables.read.cells import factorize, level, level_order
from robusta_cli.tables.read.names import Names, listing
from robusta_cli.tables.schema import locate

BETTER_ORDER = 0.2  # in mean recall: with this much, the assumed order of classes is wrong
_FLAGS = {"false": "0", "true": "1"}


def model_columns(model: Model, names: Sequence[str], notes: list[str]) -> list[int]:
    """Return the position in the table of each of the model's inputs."""
    if model.names is not None:
        # LightGBM and ONNX write an underscore for what a name of theirs may not hold.
        plain = [name if name in model.names else _underscored(name) for name in names]
        plain = [
            new if plain.count(new) == 1 else old for old, new in zip(names, plain, strict=True)
        ]
        wanted = [name if name in plain else _underscored(name) for name in model.names]
        return locate(
            [new if new in plain else old for old, new in zip(model.names, wanted, strict=True)],
            plain,
        )
    if model.width not in (None, len(names)):
        raise DataError(
            f"The model takes {model.width} columns and does not name them, while the table has "
            f"{len(names)} beside the target. Leave out the others, with drop= for a file."
        )
    if model.width:
        notes.append("The model does not name its columns, so they were taken in order.")
    return list(range(len(names)))


def _underscored(name: str) -> str:
    return re.sub(r"\W", "_", name)


def misread_levels(model: Model, frame: pd.DataFrame, listed: list[str]) -> list[str]:
    """Return the columns of a file that were read as numbers, but whose levels are text to the
    model: 1.1 and 1.10 may be two. If the model cannot tell, they are those `listed`."""
    own = frame.iloc[:, model_columns(model, list(frame.columns), [])]
    try:
        known = model.levels(own)
    except Exception:  # it is said again, and in full, if those do not help
        return listed
    texts = [at for at, levels in known.items() if all(isinstance(each, str) for each in levels)]
    return [own.columns[at] for at in texts if own.dtypes.iloc[at].kind == "f"]


def by_index(
    frame: pd.DataFrame, model: Model, first: int | None, notes: list[str]
) -> pd.DataFrame:
    """Give a LIBSVM file a column for each input of a model, from the index `first`.

    A library that read the file itself counts from 0, and leaves that input unused if the file
    counts from 1. scikit-learn's loader takes the lowest index for the first column.
    """
    if model.names is not None or model.width is None:
        return frame
    given = [int(name[1:]) for name in frame.columns if name != "qid"]
    if first is None:
        if min(given) == 0 or max(given) == model.width:
            first = min(given)
        elif max(given) == model.width - 1 and not _reads_first(model):
            first = 0
        else:
            raise DataError(
                f"The model takes {model.width} columns, and the file's indices end at "
                f"{max(given)}. Say which index is its first column: first_index=0 or 1."
            )
        notes.append(f"The model's first column was taken to be index {first}; see first_index=.")
    if extra := [
        at for at in given if not first <= at < first + model.width and frame[f"f{at}"].any()
    ]:
        raise DataError(
            f"The file has the index {extra[-1]}, which is not among the model's {model.width} "
            f"columns from index {first}."
        )
    return frame.reindex(columns=[f"f{first + at}" for at in range(model.width)], fill_value=0.0)


def _reads_first(model: Model) -> bool:
    with suppress(Unreadable):
        trees = model.insides(np.zeros((1, model.width or 1)))
        return not isinstance(trees, Trees) or trees.transformed or 0 in trees.forest.column
    return True


def class_numbers(
    own: Sequence[object] | None,
    column: pd.Series,
    scores: np.ndarray,
    given: Sequence[object] | None,
    notes: list[str],
) -> tuple[list[str], np.ndarray]:
    """Return the label of each of the model's classes, and each row's class (-1 for no label)."""
    codes, seen = factorize(column)
    count = scores.shape[1]
    numbered = [str(number) for number in range(count)]
    named = given or own
    labels = numbered if named is None else [level(each) for each in named]
    if len(labels) != count or len(set(labels)) != count:
        raise DataError(f"classes should name each of the model's {count} outputs once.")
    found = _found(seen, labels)
    assumed = None in found and labels == numbered and not given and len(seen) == count
    if assumed:
        labels = sorted(seen, key=level_order)
        found = _found(seen, labels)
    if strangers := [label for label, number in zip(seen, found, strict=True) if number is None]:
        raise DataError(
            f"The labels {listing(strangers)} are not among the model's classes, "
            f"{listing(labels)}. Name its outputs in order, as in classes=ham,spam."
        )
    y = np.array([*found, -1], np.int64)[codes]
    if assumed:
        _check_order(labels, y, scores.argmax(1))
        notes.append(f"The model numbers its classes; they were taken to be {listing(labels)}.")
    spelt = dict(zip(found, seen, strict=True))
    return [spelt.get(number, label) for number, label in enumerate(labels)], y


def class_number(label: object, labels: Sequence[str]) -> int | None:
    return _found([level(label)], list(map(level, labels)))[0]


def _found(seen: list[str], labels: list[str]) -> list[int | None]:
    plain = [_FLAGS.get(label, label) for label in labels]
    known = Names(plain)
    matches = [known.get(_FLAGS.get(label, label)) for label in seen]
    return [None if match is None else plain.index(match) for match in matches]


def _check_order(labels: list[str], y: np.ndarray, decided: np.ndarray) -> None:
    recalls = np.zeros((len(labels),) * 2)
    np.add.at(recalls, (decided[y >= 0], y[y >= 0]), 1)
    recalls /= recalls.sum(0)
    outputs, best = linear_sum_assignment(recalls, maximize=True)
    if recalls[outputs, best].mean() > recalls.diagonal().mean() + BETTER_ORDER:
        raise DataError(
            "The model numbers its classes, and their sorted order does not fit its answers. "
            f"Name its outputs in order, probably classes={','.join(labels[at] for at in best)}."
        )
