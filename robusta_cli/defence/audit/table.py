"""The file of labelled rows that `robusta audit` is given."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from robusta_cli.defence.audit.audited import Data
from robusta_cli.defence.audit.readers.model import Model
from robusta_cli.errors import DataError
from robusta_cli.runtime.encoder import locate
from robusta_cli.runtime.export import Export
from robusta_cli.runtime.later_files import LaterReader, rows_as_typed
from robusta_cli.tables.read.names import listing
from robusta_cli.tables.read.numbers import Notation
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.raw import Request
from robusta_cli.tables.read.reading import read_file


@dataclass(frozen=True)
class AuditedTable:
    path: Path
    options: TableOptions
    notation: Notation
    source_rows: np.ndarray
    data: Data

    @classmethod
    def read(
        cls,
        path: Path,
        options: TableOptions,
        model: Model | Export,
        train: Path | None,
        classes: Sequence[str],
        most_rows: int | None,
    ) -> "AuditedTable":
        if isinstance(model, Export) and options.decimal is None:
            options = options.model_copy(
                update={"decimal": Notation.from_json(model.reading).decimal}
            )
        table = read_file(path, options)
        names = table.names
        if options.target is None:
            raise DataError(
                f"Name the labels' column with target=. The columns are {listing(names.names)}."
            )
        target = names.find(options.target, "target")
        aside = {target, *names.find_all(options.drop, "drop"), *table.index}
        frame = pd.DataFrame(
            {name: each for name, each in table.columns.items() if name not in aside}
        )
        if isinstance(model, Export):  # its own columns are read as `predict` reads them
            own, _ = LaterReader.of(model.encoder, model.reading, options).read_whole(path)
            for place, (_, column) in zip(
                locate(model.names, list(frame.columns)), own.items(), strict=True
            ):
                frame.isetitem(place, column.reindex(table.source_rows).array)
        labels = table.columns[target]
        if options.blank_class is not None:
            labels = labels.astype(object).fillna(options.blank_class)
        data = Data(
            frame,
            labels,
            dropped=sorted(aside - {target}),
            reference=train and pd.DataFrame(read_file(train, options).columns),
            classes=classes or None,
            categorical=names.find_all(options.categorical, "categorical"),
            numeric=names.find_all(options.numeric, "numeric"),
            most_rows=most_rows,
            notes=table.notes,
        )
        if train is None and not isinstance(model, Export):
            data.notes.append(
                "Spreads and ranges are those of this file. train= takes them from another."
            )
        return cls(path, options, table.notation, table.source_rows, data)

    def as_typed(self, rows: np.ndarray) -> pd.DataFrame:
        """Return these rows as the file has them, indexed by their positions in it."""
        return rows_as_typed(
            self.path, Request(self.options, streaming=True), self.source_rows[rows]
        )
