"""Seeded, stratified splits that keep related rows on one side."""

import hashlib
from collections.abc import Sequence

import numpy as np

SPLIT_SEED = 0  # the same rows for every method and every search seed
TRAIN_TEST = (0.8, 0.2)
FIT_VALIDATION_HOLDOUT = (0.7, 0.2, 0.1)


def stratified_split(
    labels: np.ndarray, shares: Sequence[float], seed: int, groups: np.ndarray | None = None
) -> list[np.ndarray]:
    """Split row numbers into parts with the given shares of every class.

    Rows with the same group number stay together, and count for the class of the first of them.
    A class with enough groups is present in every part; earlier parts are served first.
    """
    if groups is None:
        groups = np.arange(len(labels))
    _, first_row, group_of_row, sizes = np.unique(
        groups, return_index=True, return_inverse=True, return_counts=True
    )
    rng = np.random.default_rng(seed)
    part_of_group = np.empty(len(sizes), dtype=np.int64)
    for label in np.unique(labels[first_row]):
        members = rng.permutation(np.flatnonzero(labels[first_row] == label))
        # A group goes to the part in which its middle row falls.
        middles = (np.cumsum(sizes[members]) - sizes[members] / 2) / sizes[members].sum()
        start = 0
        for part, end in enumerate(np.searchsorted(middles, np.cumsum(shares) / sum(shares))):
            later_parts = len(shares) - 1 - part
            end = max(start + 1, min(end, len(members) - later_parts))
            part_of_group[members[start:end]] = part
            start = end
    return [np.flatnonzero(part_of_group[group_of_row] == part) for part in range(len(shares))]


def search_parts(labels: np.ndarray, groups: np.ndarray | None = None) -> list[np.ndarray]:
    """Split training rows into the paper's RL training, RL validation and RL test sets."""
    large = len(labels) >= 40_000
    shares = (0.9, 0.06, 0.04) if large else FIT_VALIDATION_HOLDOUT
    return stratified_split(labels, shares, SPLIT_SEED, groups)


def duplicate_groups(x: np.ndarray) -> np.ndarray:
    """Number the rows so that equal rows, and no others, share a number."""
    numbers: dict[bytes, int] = {}
    # Adding zero turns -0.0 into 0.0, whose bytes differ.
    digests = (hashlib.blake2b((row + 0).tobytes(), digest_size=16).digest() for row in x)
    return np.array([numbers.setdefault(digest, len(numbers)) for digest in digests])


def sample_rows(count: int, most: int | None, seed: int = 0) -> np.ndarray:
    """Return at most `most` of `count` row numbers, in order."""
    if most is None or count <= most:
        return np.arange(count)
    return np.sort(np.random.default_rng(seed).choice(count, most, replace=False))


def sample_by_class(labels: np.ndarray, most: int | None) -> np.ndarray:
    """Return a fixed sample of about `most` row numbers, in order, that holds every class."""
    if most is None or len(labels) <= most:
        return np.arange(len(labels))
    return stratified_split(labels, (most, len(labels) - most), seed=0)[0]
