"""Noticing rows that are unlike the training rows, of which a report says nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TypedDict

import numpy as np
import pandas as pd

from robusta_cli.tables.read.cells import MISSING, level
from robusta_cli.tables.schema import Feature, Schema

MORE_UNKNOWN = 0.1  # of the rows, beyond the training rows' share
MANY_OUTSIDE = 0.01
BINS = 10
MOVED = 0.25  # of the rows, to other bins than in training; and more where the rows are few
LEAST_ROWS = 50
VOID = " The report's figures may not hold for these data."


class Histogram(TypedDict):
    """A feature's known values in training: its shares under, at and over each edge."""

    edges: list[float]
    shares: list[float]


def histograms(schema: Schema, values: np.ndarray) -> list[Histogram]:
    """Return how the values of each feature are spread."""
    spreads = []
    for feature, column in zip(schema.features, values.T, strict=True):
        known = np.sort(column[~np.isnan(column)])
        quantiles = known[:: 1 + len(known) // BINS][1:]
        edges = np.unique(range(feature.width) if feature.levels else quantiles).tolist()
        shares = _counts(edges, known) / max(1, len(known))
        spreads.append(Histogram(edges=edges, shares=shares.round(7).tolist()))
    return spreads


def _counts(edges: list[float], known: np.ndarray) -> np.ndarray:
    bins = np.searchsorted(edges, known) + np.searchsorted(edges, known, "right")
    return np.bincount(bins, minlength=2 * len(edges) + 1)


class Drift:
    """Counts odd cells over any number of batches. Exports before format 3 have no histograms."""

    def __init__(self, schema: Schema, usual: Sequence[Histogram]) -> None:
        self.tallies = [_Tally(*pair) for pair in zip_longest(schema.features, usual)]

    def add(self, frame: pd.DataFrame, values: np.ndarray) -> None:
        """Take rows as cells and as values, both with the schema's columns first."""
        for index, tally in enumerate(self.tallies):
            tally.add(frame.iloc[:, index], values[:, index])

    def notes(self) -> list[str]:
        return [f"{tally.feature.name}: {note}" for tally in self.tallies for note in tally.notes()]


@dataclass
class _Tally:
    """The counts of one feature."""

    feature: Feature
    usual: Histogram | None
    rows: int = 0
    unknown: int = 0  # blanks, and unseen levels
    unseen: int = 0
    outside: int = 0
    in_bins: np.ndarray | int = 0

    def add(self, cells: pd.Series, values: np.ndarray) -> None:
        feature = self.feature
        is_unknown = np.isnan(values)
        self.rows += len(values)
        self.unknown += is_unknown.sum()
        if self.usual:
            self.in_bins += _counts(self.usual["edges"], values[~is_unknown])
        if feature.levels:
            counts = cells[is_unknown].value_counts()
            self.unseen += sum(
                count for cell, count in counts.items() if level(cell) not in MISSING
            )
        else:
            reach = max(feature.maximum - feature.minimum, feature.scale)
            is_far = (values < feature.minimum - reach) | (values > feature.maximum + reach)
            self.outside += is_far.sum()

    def notes(self) -> list[str]:
        feature = self.feature
        notes = []
        if self.unseen:
            what = "not seen in training"
            if feature.lacks_levels:
                what = "too rare in training to be told apart"
            notes.append(f"{self.unseen:,} row(s) hold a category {what}, taken as missing.")
        if feature.unknown is not None and (
            self.unknown > (feature.unknown + MORE_UNKNOWN) * self.rows
        ):
            blank = self.unknown - self.unseen
            if blank > self.unseen:
                notes.append(f"{blank:,} of {self.rows:,} row(s) are blank, more than in training.")
            notes[-1] += VOID
        if self.outside:
            notes.append(
                f"{self.outside:,} row(s) lie far outside the training range, "
                f"{feature.minimum:g} to {feature.maximum:g}."
            )
            if self.outside >= MANY_OUTSIDE * self.rows:
                notes[-1] += VOID
        known = self.rows - self.unknown
        if self.usual and known >= LEAST_ROWS and VOID not in "".join(notes):
            shares = np.array(self.usual["shares"])
            moved = abs(self.in_bins / known - shares).sum() / 2
            by_chance = np.sqrt(shares / known).sum() / 2
            if moved > MOVED + by_chance:
                notes.append(
                    f"its values are spread otherwise than in training: {moved:.0%} of the "
                    f"rows would have to change for them to agree.{VOID}"
                )
        return notes
