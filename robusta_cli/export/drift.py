"""Noticing rows that are unlike the training rows, of which a report says nothing."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import pandas as pd

from robusta_cli.tables.schema import MAX_LEVELS, MISSING_LEVEL, UNSEEN_LEVEL, Feature, Schema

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


def histograms(encoder: Schema, frame: pd.DataFrame) -> list[Histogram]:
    found = []
    for feature, column in zip(encoder.features, encoder.values(frame, fill=False).T, strict=True):
        known = np.sort(_known(feature, column))
        edges = np.arange(feature.width) if feature.levels else known[:: 1 + len(known) // BINS][1:]
        edges = np.unique(edges).tolist()
        shares = _counts(edges, known) / max(1, len(known))
        found.append(Histogram(edges=edges, shares=shares.round(4).tolist()))
    return found


def _known(feature: Feature, column: np.ndarray) -> np.ndarray:
    return column[column >= 0 if feature.levels else ~np.isnan(column)]


def _counts(edges: list[float], values: np.ndarray) -> np.ndarray:
    places = np.searchsorted(edges, values) + np.searchsorted(edges, values, "right")
    return np.bincount(places, minlength=2 * len(edges) + 1)


class Drift:
    """Counts odd cells over any number of batches. Exports before format 3 have no histograms."""

    def __init__(self, encoder: Schema, usual: Sequence[Histogram] = ()) -> None:
        self.encoder, self.rows, self.usual = encoder, 0, usual
        self.counts = [np.zeros(len(each["shares"])) for each in usual]
        self.blank, self.unseen, self.outside = np.zeros((3, len(encoder.features)), np.int64)

    def add(self, frame: pd.DataFrame) -> None:
        values = self.encoder.values(frame, fill=False)
        self.rows += len(values)
        for index, feature in enumerate(self.encoder.features):
            column = values[:, index]
            if self.usual:
                self.counts[index] += _counts(self.usual[index]["edges"], _known(feature, column))
            if feature.kind == "category":
                self.blank[index] += (column == MISSING_LEVEL).sum()
                self.unseen[index] += (column == UNSEEN_LEVEL).sum()
            else:
                reach = max(feature.maximum - feature.minimum, feature.scale)
                far = (column < feature.minimum - reach) | (column > feature.maximum + reach)
                self.blank[index] += np.isnan(column).sum()
                self.outside[index] += far.sum()

    def notes(self) -> list[str]:
        counts = zip(self.encoder.features, self.blank, self.unseen, self.outside, strict=True)
        notes = {each[0].name: self._notes(*each) for each in counts}
        for name, usual, now in zip(notes, self.usual, self.counts, strict=False):
            if (rows := now.sum()) >= LEAST_ROWS and not any(VOID in each for each in notes[name]):
                moved = abs(now / rows - usual["shares"]).sum() / 2
                if moved > MOVED + np.sqrt(usual["shares"]).sum() / np.sqrt(rows) / 2:
                    notes[name].append(
                        f"its values are spread otherwise than in training: {moved:.0%} of the "
                        f"rows would have to change for them to agree.{VOID}"
                    )
        return [f"{name}: {note}" for name in notes for note in notes[name]]

    def _notes(self, feature: Feature, blank: int, unseen: int, outside: int) -> list[str]:
        notes = []
        usual = 1 if feature.unknown is None else feature.unknown
        drifted = blank + unseen > (usual + MORE_UNKNOWN) * self.rows
        if unseen:
            what = "not seen in training"
            if len(feature.levels) == MAX_LEVELS:
                what = f"too rare in training to be among the {MAX_LEVELS} that are told apart"
            notes.append(f"{unseen:,} row(s) hold a category {what}, taken as missing.")
        if drifted and blank > unseen:
            notes.append(f"{blank:,} of {self.rows:,} row(s) are blank, more than in training.")
        if drifted:
            notes[-1] += VOID
        if outside:
            notes.append(
                f"{outside:,} row(s) lie far outside the training range, {feature.minimum:g} to "
                f"{feature.maximum:g}.{VOID if outside >= MANY_OUTSIDE * self.rows else ''}"
            )
        return notes
