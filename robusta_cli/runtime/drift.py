"""Noticing rows that are unlike the training rows, of which a report says nothing."""

import numpy as np
import pandas as pd

from robusta_cli.runtime.encoder import MAX_LEVELS, MISSING_LEVEL, UNSEEN_LEVEL, Encoder, Feature

MORE_UNKNOWN = 0.1  # of the rows, beyond the training rows' share
MANY_OUTSIDE = 0.01
VOID = " The report's figures may not hold for these data."


class Drift:
    """Counts odd cells over any number of batches."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder, self.rows = encoder, 0
        self.blank, self.unseen, self.outside = np.zeros((3, len(encoder.features)), np.int64)

    def add(self, frame: pd.DataFrame) -> None:
        values = self.encoder.values(frame, fill=False)
        self.rows += len(values)
        for index, feature in enumerate(self.encoder.features):
            column = values[:, index]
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
        return [f"{each[0].name}: {note}" for each in counts for note in self._notes(*each)]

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
