"""The target column: its classes, and which of them can be learnt."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd

from robusta_cli.errors import DataError
from robusta_cli.tables.read.cells import PLAIN_NUMBER, factorize, level, level_order
from robusta_cli.tables.read.limits import MAX_CLASSES
from robusta_cli.tables.read.names import fold, listing, quoted

MIN_CLASS_ROWS = 5  # one for each of the four parts, and a second to fit on


@dataclass(frozen=True)
class Labels:
    classes: dict[str, int]
    in_use: list[str]
    y: np.ndarray  # -1 for a row that cannot be used
    notes: list[str]
    warnings: list[str]  # notes that should come first


def merge_spellings(
    codes: np.ndarray, levels: list[str]
) -> tuple[np.ndarray, list[str], list[str]]:
    """Merge levels that differ in case or spacing into the commonest. Also list the merges."""
    counts = np.bincount(codes[codes >= 0], minlength=len(levels))
    alike = defaultdict(list)
    for code in np.argsort(-counts, kind="stable"):
        alike[fold(levels[code])].append(code)
    renumbered = np.full(len(levels) + 1, -1)
    merges = []
    for number, (first, *others) in enumerate(alike.values()):
        renumbered[[first, *others]] = number
        if others:
            merges.append(f"{listing(levels[i] for i in others)} as {quoted(levels[first])}")
    return renumbered[codes], [levels[first] for first, *_ in alike.values()], merges


def read_labels(
    name: str, column: pd.Series, rows: int, declared: bool, blank: str | None
) -> Labels:
    """Number the classes by the first `rows` rows; any further rows are a test file's.

    A target `declared` categorical is taken as it is spelled, even if it looks continuous.
    Rows without a label are left out, unless `blank` names their class.
    """
    codes, levels = factorize(column)
    notes: list[str] = []
    warnings: list[str] = []
    if blank is not None:
        levels = list(dict.fromkeys([*levels, level(blank)]))
        codes = np.where(codes < 0, levels.index(level(blank)), codes)
    unlabelled = int((codes < 0).sum())
    remedy = "If a blank is a class, name it, as in blank_class=normal."
    if not declared:
        codes, levels, merges = merge_spellings(codes, levels)
        if merges:
            notes.append(f"Merged labels that differ in case or spacing: {'; '.join(merges[:8])}.")
    counts = np.bincount(codes[:rows] + 1, minlength=len(levels) + 1)[1:].tolist()
    pairs = sorted(zip(levels, counts, strict=True), key=lambda pair: level_order(pair[0]))
    classes = {label: count for label, count in pairs if count}
    small = {label: count for label, count in classes.items() if count < MIN_CLASS_ROWS}
    if not declared:
        _refuse_non_classes(name, classes, sum(small.values()))
    in_use = [label for label in classes if label not in small]
    if len(in_use) < 2:
        raise DataError(
            f"The target {quoted(name)} needs two classes of at least {MIN_CLASS_ROWS} rows, and "
            f"has {_counted(classes) or 'no labels'}. Check target=, or add rows."
            + (f" Another {unlabelled:,} rows have no label. {remedy}" if unlabelled else "")
        )
    if len(in_use) > MAX_CLASSES:
        raise DataError(
            f"The target {quoted(name)} has {len(in_use):,} classes, and the limit is "
            f"{MAX_CLASSES:,}. Check target=, or merge the rare ones."
        )
    number = {label: index for index, label in enumerate(in_use)}
    y = np.array([*(number.get(label, -1) for label in levels), -1], dtype=np.int64)[codes]
    if unlabelled:
        (warnings if unlabelled >= len(codes) / 20 else notes).append(
            f"Rows without a label were left out: {unlabelled:,} of {len(codes):,}. {remedy}"
        )
    if small:
        notes.append(
            f"Classes under {MIN_CLASS_ROWS} rows are too small to split, and were left out: "
            f"{_counted(small)}."
        )
    if new := [label for label, count in pairs if not count]:
        notes.append(f"Test rows of classes that training lacks were left out: {listing(new)}.")
    return Labels(classes, in_use, y, notes, warnings)


def _counted(classes: dict[str, int], most: int = 20) -> str:
    shown = [f"{quoted(label)} ({count})" for label, count in list(classes.items())[:most]]
    return ", ".join(shown) + (f" and {len(classes) - most} more" if len(classes) > most else "")


def _refuse_non_classes(name: str, classes: dict[str, int], rows_in_small: int) -> None:
    scattered = len(classes) > 10 and rows_in_small > sum(classes.values()) / 2
    if all(map(PLAIN_NUMBER.fullmatch, classes)):
        whole = all(label.lstrip("-").isdigit() for label in classes)
        if scattered or len(classes) > (100 if whole else 10):
            raise DataError(
                f"The target {quoted(name)} is continuous, with {len(classes):,} different numbers."
                " Choose a column of classes with target=, or list this one in categorical=."
            )
    elif scattered:
        raise DataError(
            f"The target {quoted(name)} has {len(classes):,} different values, like an id or free "
            "text. Choose a column of classes with target=, or transpose=true if it names a row."
        )
