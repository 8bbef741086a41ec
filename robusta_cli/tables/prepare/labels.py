"""The target column: its classes, and which of them can be learnt."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from robusta_cli.errors import DataError
from robusta_cli.tables.read.cells import PLAIN_NUMBER, by_word, factorize, level, level_order
from robusta_cli.tables.read.names import listing, quoted
from robusta_cli.tables.read.options import MAX_CLASSES

MIN_CLASS_ROWS = 5  # one for each of the four parts, and a second to fit on


@dataclass(frozen=True)
class Labels:
    classes: dict[str, int]
    in_use: list[str]
    y: np.ndarray  # -1 for a row that cannot be used
    notes: list[str]
    warnings: list[str]  # the notes that bear on whether to trust the figures


def merge_spellings(
    codes: np.ndarray, levels: list[str]
) -> tuple[np.ndarray, list[str], list[str]]:
    """Merge levels that differ in case or spacing into the commonest.

    Return the new codes, the new levels, and a description of each merge.
    """
    counts = np.bincount(codes[codes >= 0], minlength=len(levels))
    # UCI's files may end their lines with a period.
    alike = by_word([text.removesuffix(".") for text in levels], counts.tolist())
    renumbered = np.full(len(levels) + 1, -1)  # the last place is for the missing, coded -1
    kept: list[str] = []
    merges = []
    for group in alike:
        commonest, *others = [levels[code] for code in group]
        renumbered[group] = len(kept)
        kept.append(commonest)
        if others:
            merges.append(f"{listing(others)} as {quoted(commonest)}")
    return renumbered[codes], kept, merges


def read_labels(
    name: str, column: pd.Series, rows: int, declared: bool, blank: str | None
) -> Labels:
    """Number the classes by the first `rows` rows; any further rows are a test file's.

    A target `declared` categorical is taken as it is spelled, even if it looks continuous.
    Rows without a label are left out, unless `blank` names their class.
    """
    codes, levels = factorize(column)
    notes = []
    warnings = []
    if blank is not None:
        levels = list(dict.fromkeys([*levels, level(blank)]))
        codes = np.where(codes < 0, levels.index(level(blank)), codes)
    if not declared:
        codes, levels, merges = merge_spellings(codes, levels)
        if merges:
            notes.append(f"Merged labels that differ in case or spacing: {'; '.join(merges[:8])}.")
    labels = pd.Categorical.from_codes(codes, pd.Index(levels))
    counts = labels[:rows].value_counts().to_dict()
    classes = {label: counts[label] for label in sorted(levels, key=level_order) if counts[label]}
    small = {label: count for label, count in classes.items() if count < MIN_CLASS_ROWS}
    if not declared:
        _refuse_non_classes(name, classes, sum(small.values()))
    in_use = [label for label in classes if label not in small]
    unlabelled = labels.isna().sum()
    remedy = "If a blank is a class, name it, as in blank_class=normal."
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
    if unlabelled:
        note = f"Rows without a label were left out: {unlabelled:,} of {len(codes):,}. {remedy}"
        if unlabelled >= len(codes) / 20:
            warnings.append(note)
        else:
            notes.append(note)
    if small:
        warnings.append(
            f"Classes under {MIN_CLASS_ROWS} rows are too small to split, and were left out: "
            f"{_counted(small)}."
        )
    if new := sorted(counts.keys() - classes, key=level_order):
        warnings.append(f"Test rows of classes that training lacks were left out: {listing(new)}.")
    y = labels.set_categories(in_use).codes.astype(np.int64)
    return Labels(classes, in_use, y, notes, warnings)


def _counted(classes: dict[str, int]) -> str:
    """List the first few classes with their numbers of rows."""
    shown = ", ".join(f"{quoted(label)} ({classes[label]})" for label in list(classes)[:20])
    return f"{shown} and {len(classes) - 20} more" if len(classes) > 20 else shown


def _refuse_non_classes(name: str, classes: dict[str, int], rows_in_small: int) -> None:
    """Refuse a target that is a quantity, an id or free text."""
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
