"""`baseline=`: the model that the user has today, on some of the rows that `select` was given."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from robusta_cli.auditing.auditor import Auditor
from robusta_cli.export.export import Export
from robusta_cli.readers.data import Data
from robusta_cli.readers.library import Model
from robusta_cli.readers.operating_point import Asked
from robusta_cli.tables.prepare.table import PreparedTable
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.threats.threat import Threat


@dataclass(frozen=True, eq=False)
class Baseline:
    """The file is read anew, as `audit` reads it: the model may take columns that we set aside."""

    model: Model | Export
    path: Path
    options: TableOptions
    table: PreparedTable
    threat: Threat
    asked: Asked = field(default_factory=Asked)

    def at(self, positive: str, fpr: float, rows: np.ndarray) -> "Baseline":
        """Set its threshold as ours is set: for this rate of false alarms on these rows."""
        point = replace(self, asked=Asked(positive, fpr=fpr)).auditor(rows).model.point
        return replace(self, asked=Asked(positive, point.threshold))

    def auditor(self, rows: np.ndarray) -> Auditor:
        """`rows` are positions in the table's frame: training rows, or else test rows."""
        data, names = self._training, self.table.source_rows
        reference = data.frame.loc[names[self.table.train]]
        if self.options.test and rows[0] in self.table.test:
            data = self._read(self.options.test, self.options.for_test_file())
        places = data.frame.index.get_indexer(names[rows])
        data = replace(
            data,
            frame=data.frame.iloc[places],
            labels=data.labels.iloc[places],
            reference=reference,
            asked=self.asked,
            notes=[],
        )
        return Auditor.of(self.model, data, self.threat.spec, self.threat.eps)

    @cached_property
    def _training(self) -> Data:
        return self._read(self.path, self.options)

    def _read(self, path: Path, options: TableOptions) -> Data:
        options = options.model_copy(update={"target": self.table.target, "drop": ()})
        return Data.in_file(path, options, None, self.model)
