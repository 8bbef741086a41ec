"""What `select` has to solve: a table, a threat, a metric, and the part that each row plays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from robusta_cli.classifiers.catalog import trainer_of
from robusta_cli.errors import DataError, RobustaError
from robusta_cli.select.settings import SelectSettings
from robusta_cli.tables.encoding import Encoding
from robusta_cli.tables.prepare import PreparedTable
from robusta_cli.tables.read.cells import level
from robusta_cli.tables.read.names import Names, quoted, suggest
from robusta_cli.tables.splits import sample_by_class
from robusta_cli.tables.table import Table
from robusta_cli.threats.of_table import threat_of
from robusta_cli.threats.region import Region
from robusta_cli.threats.threat import Threat

MOST_TRAINING_ROWS = 100_000
MOST_TEST_ROWS = 20_000
MOST_VALIDATION_ROWS = 5000
MOST_CELLS = 50_000_000  # for a network, with a column for each level
ROWS_AT_ONCE = 1000
FEW_TEST_ROWS = 100
FEW_ALARMS = 10  # among the held-out negatives; with fewer, the threshold is mostly chance
SKEW = 2  # between the largest class and the smallest, from which the metric is balanced


@dataclass(frozen=True, eq=False)
class SelectTask:
    """Rows are given as their positions in `table`."""

    settings: SelectSettings
    prepared: PreparedTable
    threat: Threat
    parts: list[np.ndarray]  # of the training rows: those to fit on, and then those held out
    test: np.ndarray
    weights: np.ndarray  # of every row

    @classmethod
    def of(
        cls, prepared: PreparedTable, settings: SelectSettings, weights: np.ndarray | None
    ) -> Self:
        """Return the task, on a sample of a large table."""
        width = len(prepared.table.schema.features)
        if not trainer_of(settings.model.name).ranks:
            prepared = prepared.narrowed()
            width = len(Encoding(prepared.table.schema).feature)
        table = prepared.table
        most = min(MOST_TRAINING_ROWS, MOST_CELLS // width)
        share = min(1, most / len(prepared.train))
        parts = []
        for part in prepared.parts:
            rows = prepared.train[part]
            parts.append(rows[sample_by_class(table.y[rows], round(share * len(rows)))])
        test = prepared.test[sample_by_class(table.y[prepared.test], min(most, MOST_TEST_ROWS))]
        threat = threat_of(prepared, settings.threat, settings.eps)
        weights = np.ones(len(table)) if weights is None else weights[prepared.source_rows]
        return cls(settings, prepared, threat, parts, test, weights)

    def __post_init__(self) -> None:
        k = self.settings.k
        if k and k > len(self.features):
            raise RobustaError(
                f"k={k} is more than the {len(self.features)} feature(s) there are. Lower it."
            )
        if k and k < len(self.prepared.keep):
            raise RobustaError(
                f"k={k} is less than the {len(self.prepared.keep)} features to keep."
            )
        if not all(map(len, self.parts)):
            raise DataError("There are too few different rows to set some aside for validation.")
        can_learn = self.positive in self.table.y[self.parts[0]]
        if self.settings.fpr and not (can_learn and len(self.negatives)):
            raise DataError("fpr= needs positive rows to fit on, and others to validate on.")

    @property
    def table(self) -> Table:
        return self.prepared.table

    @property
    def features(self) -> range:
        return range(len(self.table.schema.features))

    @cached_property
    def encoding(self) -> Encoding:
        return Encoding(self.table.schema.narrowed())

    def narrowed(self) -> Self:
        """Return the task with no more levels than a network takes."""
        prepared = self.prepared.narrowed()
        if prepared is self.prepared:
            return self
        threat = threat_of(prepared, self.settings.threat, self.settings.eps)
        return replace(self, prepared=prepared, threat=threat)

    @cached_property
    def frozen(self) -> list[int]:
        """The features that cannot change."""
        return np.flatnonzero(self.threat.frozen).tolist()

    @cached_property
    def train(self) -> np.ndarray:
        return np.concatenate(self.parts)

    @cached_property
    def held_out(self) -> np.ndarray:
        """The training rows that are not fitted on while choosing."""
        return np.concatenate(self.parts[1:])

    @cached_property
    def validation(self) -> np.ndarray:
        """The held-out rows that candidates are attacked on."""
        return self.held_out[self.sample(self.held_out, MOST_VALIDATION_ROWS)]

    @cached_property
    def negatives(self) -> np.ndarray:
        """The held-out rows that a threshold is set on."""
        return self.held_out[self.table.y[self.held_out] != self.positive]

    @cached_property
    def positive(self) -> int | None:
        """The class that is named, or else the only one that attacks."""
        named = self.settings.positive
        labels = self.table.labels
        if named is not None:
            label = Names(labels).get(named) or Names(labels).get(level(named))
            if label is None:
                raise RobustaError(
                    f"positive={quoted(named)} is not a class in use. {suggest(named, labels)}"
                )
            return labels.index(label)
        if self.threat.attackers.sum() == 1:
            return int(self.threat.attackers.argmax())
        if self.settings.fpr:
            raise RobustaError("fpr= needs the class that raises an alarm. Add positive=LABEL.")
        return None

    @cached_property
    def balanced(self) -> bool:
        """Whether a score is the mean recall of the classes, and not accuracy."""
        if self.settings.metric != "auto":
            return self.settings.metric == "balanced"
        counts = np.bincount(self.table.y[self.train], self.weights[self.train])
        # At a fixed false-alarm rate only recall is left to win, however rare the positives.
        return bool(self.settings.fpr or counts.max() > SKEW * counts.min())

    @cached_property
    def swappable(self) -> np.ndarray:
        """Which features the attacker can flip, fill in or delete."""
        has_blanks = np.isnan(self.table.values).any(0)
        return self.threat.flippable | self.threat.deletable | (self.threat.fillable & has_blanks)

    def can_swap(self, features: Sequence[int]) -> bool:
        return bool(self.swappable[list(features)].any())

    def fitting_rows(self, most: int | None) -> np.ndarray:
        """Return the rows to fit on, or a fixed sample of them that holds every class."""
        rows = self.parts[0]
        return rows[sample_by_class(self.table.y[rows], most)]

    def metric_weights(self, rows: np.ndarray) -> np.ndarray:
        """Return weights for the rows under which the mean of their hits is the metric."""
        weights = self.weights[rows]
        if self.balanced:
            labels = self.table.y[rows]
            weights = weights / np.bincount(labels, weights)[labels]
        return weights / weights.mean()

    def objective(self, clean: Any, robust: Any) -> Any:
        """Return what selection maximises, of scores or of rows: being right, and staying so."""
        share = self.settings.plus.clean_weight
        return share * clean + (1 - share) * robust

    def values(self, features: Sequence[int], rows: np.ndarray) -> np.ndarray:
        return self.table.values[np.ix_(rows, np.array(features))]

    def inputs(self, rows: np.ndarray) -> np.ndarray:
        """Return all features of the rows as a network reads them, in little more memory."""
        blocks = np.array_split(rows, 1 + len(rows) // ROWS_AT_ONCE)
        return np.concatenate([self.encoding.scaled(self.table.values[block]) for block in blocks])

    def region(self, features: Sequence[int], rows: np.ndarray) -> Region:
        """Return what the attacker of a model of these features can make of the rows."""
        values = self.values(self.threat.tied(features), rows)
        return Region.around(self.threat.on(features), values, self.table.y[rows])

    def sample(self, rows: np.ndarray, most: int) -> np.ndarray:
        """Return about `most` places in `rows`. For a mean of recalls, rare classes stay whole."""
        labels = self.table.y[rows]
        if len(rows) <= most or not self.balanced:
            return sample_by_class(labels, most)
        order = np.random.default_rng(0).permutation(len(rows))
        turn = pd.Series(order).groupby(labels[order]).cumcount().to_numpy()
        by_turn = order[np.argsort(turn, kind="stable")]
        return np.sort(by_turn[: max(most, len(np.unique(labels)))])

    def notes(self) -> list[str]:
        """Return how the table was read and sampled."""
        prepared = self.prepared
        if len(self.train) + len(self.test) == len(prepared.train) + len(prepared.test):
            return prepared.notes
        sizes = f"{len(self.train):,} training and {len(self.test):,} test rows"
        return [*prepared.notes, f"Used a seeded sample of {sizes}."]

    def cautions(self) -> list[str]:
        """Return the notes that bear on whether to ship."""
        cautions = list(self.prepared.warnings)
        if len(self.test) < FEW_TEST_ROWS:
            cautions.append(f"With only {len(self.test)} test rows, every figure here is rough.")
        fpr = self.settings.fpr
        if fpr and len(self.negatives) * fpr < FEW_ALARMS:
            cautions.append(
                f"There are too few negatives to support fpr={fpr:g}: the threshold rests on "
                f"{len(self.negatives):,} validation rows, and {FEW_ALARMS / fpr:,.0f} would be "
                "needed."
            )
        return cautions
