"""Assembling the problem of a user's table."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from robusta_cli.problem import PARTS, Problem, Rows
from robusta_cli.settings.experiment import ProtocolSettings
from robusta_cli.tables.prepare.table import PreparedTable
from robusta_cli.tables.splits import sample_by_class
from robusta_cli.threats.budgets import ResolvedThreat
from robusta_cli.threats.tables import table_threat

MOST_TRAINING_ROWS = 100_000
MOST_TEST_ROWS = 20_000
MOST_CELLS = 50_000_000  # once categories are spread over columns
SKEW = 2  # between the largest class and the smallest


@dataclass(frozen=True)
class TableProblem:
    problem: Problem
    test_frame: pd.DataFrame  # the problem's test rows, in their own units
    notes: list[str]


def table_problem(
    table: PreparedTable, threat: ResolvedThreat, metric: str, device: torch.device
) -> TableProblem:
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

    def encoded(rows: np.ndarray) -> Rows:
        arrays = (encoder.transform(table.frame.iloc[rows]), table.y[rows])
        return Rows(*(torch.from_numpy(array).to(device) for array in arrays))

    counts = np.bincount(table.y[train])
    positions = np.split(np.arange(len(train)), np.cumsum([len(part) for part in parts])[:-1])
    problem = Problem(
        names=tuple(feature.name for feature in encoder.features),
        feature_of_column=encoder.feature_of_column,
        train=encoded(train),
        parts=dict(zip(PARTS, positions, strict=True)),
        threat=table_threat(threat, encoder, device),
        protocol=ProtocolSettings.for_rows(len(train)),
        test=encoded(test),
        balanced=metric == "balanced" or (metric == "auto" and counts.max() > SKEW * counts.min()),
        keep=tuple(table.keep),
    )
    return TableProblem(problem, table.frame.iloc[test], notes)
