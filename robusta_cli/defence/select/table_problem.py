"""A user's table in its two forms: encoded columns to train on, and cells to attack."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from robusta_cli.classifiers.base import Classifier
from robusta_cli.classifiers.widened import widened
from robusta_cli.defence.select.goal import Goal
from robusta_cli.evaluation.measure import Measurement, measure
from robusta_cli.problem import Problem, Rows
from robusta_cli.settings.classifier import AttackSettings
from robusta_cli.tables.prepare.table import PreparedTable
from robusta_cli.tables.splits import sample_by_class
from robusta_cli.threats.region.on_cells import cell_threat, table_threat
from robusta_cli.threats.region.threat import Threat
from robusta_cli.threats.spec.resolved import ResolvedThreat
from robusta_cli.verify.enumeration import count_variants

MOST_TRAINING_ROWS = 100_000
MOST_TEST_ROWS = 20_000
MOST_CELLS = 50_000_000  # once categories are spread over columns
FEW_VARIANTS = 300  # of one row


@dataclass(frozen=True)
class Exposed:
    """A classifier before its attacker, who may have to change unchosen columns along with it."""

    features: list[int]  # the classifier's own, and then those that relations tie to them
    classifier: Classifier
    rows: Rows
    threat: Threat

    def measure(self, attack: AttackSettings, **options: Any) -> Measurement:
        """Gradients misjudge a flip, which would flatter a network. So a few are all tried."""
        if self.classifier.differentiable and count_variants(self.threat) <= FEW_VARIANTS:
            options = {"effort": "exact"} | options
        return measure(self.classifier, self.rows, self.threat, attack, **options)

    @property
    def threatened(self) -> bool:
        return bool(self.threat.continuous or self.threat.swaps)


@dataclass(frozen=True)
class TableProblem:
    """`problem` has no test rows. `held_out` and `test` are positions in the table's frame."""

    table: PreparedTable
    threat: ResolvedThreat
    problem: Problem
    held_out: np.ndarray  # the training rows that are not fitted on while choosing
    test: np.ndarray
    weights: np.ndarray | None
    notes: list[str]

    @classmethod
    def of(
        cls,
        table: PreparedTable,
        threat: ResolvedThreat,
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
            table_threat(threat, encoder, device),
            names=[feature.name for feature in encoder.features],
            feature_of_column=encoder.feature_of_column,
            parts=np.split(np.arange(len(train)), np.cumsum([len(part) for part in parts])[:-1]),
            balanced=goal.balanced(np.bincount(table.y[train], own)),
            keep=tuple(table.keep),
        )
        return cls(table, threat, problem, np.concatenate(parts[1:]), test, weights, notes)

    def cells(self, features: Sequence[int], rows: np.ndarray, weighted: bool = False) -> Rows:
        """Return these features of these rows, as `predict` will meet them."""
        encoder, device = self.table.encoder.subset(features), self.problem.device
        cells = encoder.cells(self.table.frame.iloc[rows, list(features)], fill=False)
        if (blank := np.isnan(cells)).any():
            medians = np.array([feature.center for feature in encoder.features])
            np.copyto(cells, medians[encoder.feature_of_column], where=blank)
        weights = self.weights[rows] if weighted and self.weights is not None else None
        found = Rows.of(cells, self.table.y[rows], device, weights=weights)
        return replace(found, blank=torch.from_numpy(blank).to(device)) if blank.any() else found

    def expose(
        self,
        classifier: Classifier,
        features: Sequence[int],
        rows: np.ndarray,
        weighted: bool = False,
    ) -> Exposed:
        tied = self.threat.tied(self.table.encoder.features, features)
        width, columns = len(self.problem.columns_of(features)), self.problem.columns_of(tied)
        return Exposed(
            tied,
            widened(classifier, width, len(columns) - width),
            self.cells(tied, rows, weighted),
            self.cell_threat.restrict(columns),
        )

    @cached_property
    def cell_threat(self) -> Threat:
        return cell_threat(self.threat, self.table.encoder, self.problem.device)

    def sample(self, rows: np.ndarray, most: int) -> np.ndarray:
        """Return about `most` places in `rows`. For a mean of recalls, rare classes stay whole."""
        labels = self.table.y[rows]
        if len(rows) <= most or not self.problem.balanced:
            return sample_by_class(labels, most)
        order = np.random.default_rng(0).permutation(len(rows))
        turn = pd.Series(order).groupby(labels[order]).cumcount().to_numpy()
        return np.sort(order[np.argsort(turn, kind="stable")[: max(most, (turn == 0).sum())]])
