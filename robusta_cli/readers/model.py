"""A classifier of a table's values, whichever library it comes from."""

from dataclasses import dataclass

import numpy as np

from robusta_cli.export.network import SavedNetwork
from robusta_cli.readers.operating_point import OperatingPoint
from robusta_cli.threats.verdicts import OnValues
from robusta_cli.trees.forest import Forest


@dataclass(frozen=True, eq=False)
class Model:
    """The functions ask the real model. Each takes the values of its table, any number of rows,
    and ignores further features, which only the threat's rules use."""

    kind: str
    point: OperatingPoint
    predict: OnValues  # class numbers
    scores: OnValues  # (rows, classes) for a search to follow. The greatest is what `predict` says
    probabilities: OnValues | None
    structure: Forest | SavedNetwork | None  # our reading, at the operating point
    tolerance: np.ndarray | None = None  # of a forest, if it is not its own: see `Forest.tolerance`
    misread: OnValues | None = None  # on which rows the library's answers are not the structure's
    unread: str | None = None  # why there is no structure, and what would give it one
    doubt: str | None = None  # why no proof may be reported
    unnamed: frozenset[int] = frozenset()  # categories that may have levels which we do not know

    def confidence(self, values: np.ndarray, classes: np.ndarray | int) -> np.ndarray:
        """Return each row's probability of its class, or without those that class's lead."""
        rows = np.arange(len(values))
        if self.probabilities:
            return self.probabilities(values)[rows, classes].astype(np.float64)
        scores = (self.structure or self).scores(values).copy()
        own = scores[rows, classes]
        scores[rows, classes] = -np.inf
        return own - scores.max(1)


def shifted(structure: Forest | SavedNetwork, offsets: np.ndarray) -> Forest | SavedNetwork:
    """Return the structure with a constant added to each class's score."""
    if isinstance(structure, Forest):
        return structure.shifted(offsets)
    from robusta_cli.evaluation import on_tables  # it loads torch

    return on_tables.shifted(structure, offsets)
