"""A user's table as encoded columns to train on, and the rows that are set aside to judge on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import torch

from robusta_cli.attacks.on_cells import cell_threat, table_threat
from robusta_cli.classifiers.base import Classifier
from robusta_cli.export.export import Export
from robusta_cli.problem import Problem, Rows
from robusta_cli.select.goal import Goal
from robusta_cli.tables.prepare.table import PreparedTable
from robusta_cli.tables.splits import sample_by_class
from robusta_cli.threats.threat import Threat

MOST_TRAINING_ROWS = 100_000
MOST_TEST_ROWS = 20_000
MOST_CELLS = 50_000_000  # once categories are spread over columns


@dataclass(frozen=True)
class TableProblem:
    """`problem` has no test rows. The arrays of rows are positions in the table's frame."""

    table: PreparedTable
    threat: Threat
    problem: Problem
    train: np.ndarray
    held_out: np.ndarray  # the training rows that are not fitted on while choosing
    test: np.ndarray
    weights: np.ndarray | None
    notes: list[str]

    @classmethod
    def of(
        cls,
        table: PreparedTable,
        threat: Threat,
        goal: Goal,
        device: torch.device,
        weights: np.ndarray | None = None,
    ) -> Self:
        encoder, notes = table.encoder, []
        most = min(MOST_TRAINING_ROWS, MOST_CELLS // len(encoder.feature_of_column))
        share = min(1, most / len(table.train))

        def sample(rows: np.ndarray, count: int) -> np.ndarray:
            return rows[sample_by_class(table.y[rows], count)]

        parts = [sample(table.train[part], round(share * len(part))) for part in table.parts]
        train, test = np.concatenate(parts), sample(table.test, min(most, MOST_TEST_ROWS))
        if len(train) + len(test) < len(table.train) + len(table.test):
            notes.append(
                f"Used a seeded sample of {len(train):,} training and {len(test):,} test rows."
            )
        own = None if weights is None else weights[train]
        problem = Problem.build(
            Rows.of(
                encoder.transform(table.frame.iloc[train]), table.y[train], device, weights=own
            ),
            table_threat(threat, encoder, device, table.frame.iloc[train]),
            names=[feature.name for feature in encoder.features],
            feature_of_column=encoder.feature_of_column,
            parts=np.split(np.arange(len(train)), np.cumsum([len(part) for part in parts])[:-1]),
            balanced=goal.balanced(np.bincount(table.y[train], own)),
            keep=tuple(table.keep),
        )
        return cls(table, threat, problem, train, np.concatenate(parts[1:]), test, weights, notes)

    @cached_property
    def on_cells(self) -> Problem:
        """The same problem in the table's own units, where the threat has all its limits."""
        problem = self.problem
        cells = self.cells(range(len(problem.names)), self.train)
        blank = np.isnan(self.table.encoder.cells(self.table.frame.iloc[self.train], fill=False))
        rows = replace(problem.train, columns=cells, blank=torch.from_numpy(blank).to(cells.device))
        threat = cell_threat(self.threat, self.table.encoder, problem.device)
        return replace(problem, train=rows, threat=threat)

    def cells(self, features: Sequence[int], rows: np.ndarray) -> torch.Tensor:
        """Return these features of these rows, as `predict` will meet them."""
        cells = self.table.encoder.subset(features).cells(
            self.table.frame.iloc[rows, list(features)]
        )
        return torch.from_numpy(cells).to(self.problem.device)

    def export(
        self, classifier: Classifier, features: Sequence[int], positive: int | None
    ) -> Export:
        """Return a classifier of those cells as it would ship, with its threat."""
        table = self.table
        return Export(
            table.encoder.subset(features),
            classifier.state(),
            table.labels[: self.problem.n_classes],
            table.reading,
            {},
            None if positive is None else table.labels[positive],
            threat=self.threat.on(features).to_json(),
        )

    def sample(self, rows: np.ndarray, most: int) -> np.ndarray:
        """Return about `most` places in `rows`. For a mean of recalls, rare classes stay whole."""
        labels = self.table.y[rows]
        if len(rows) <= most or not self.problem.balanced:
            return sample_by_class(labels, most)
        order = np.random.default_rng(0).permutation(len(rows))
        turn = pd.Series(order).groupby(labels[order]).cumcount().to_numpy()
        return np.sort(order[np.argsort(turn, kind="stable")[: max(most, (turn == 0).sum())]])
