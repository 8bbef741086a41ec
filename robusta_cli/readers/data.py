"""The labelled rows that a model is audited on."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from robusta_cli.errors import DataError
from robusta_cli.export.export import Export
from robusta_cli.readers.matching import by_index, misread_levels
from robusta_cli.readers.model import Model
from robusta_cli.readers.operating_point import Asked
from robusta_cli.readers.real import Container
from robusta_cli.tables.later_files import LaterReader, Source, source_of
from robusta_cli.tables.prepare.table import PreparedTable
from robusta_cli.tables.read.cells import PLAIN_NUMBER
from robusta_cli.tables.read.inputs import as_frame, as_table, has_names, usable
from robusta_cli.tables.read.names import Names, listing
from robusta_cli.tables.read.numbers import Notation
from robusta_cli.tables.read.options import TableOptions
from robusta_cli.tables.read.reading import TypedTable
from robusta_cli.tables.schema import locate
from robusta_cli.tables.splits import sample_by_class

MOST_CELLS = 20_000_000


@dataclass(frozen=True)
class Data:
    frame: pd.DataFrame  # its index says what the user calls each row
    labels: pd.Series
    source: Source  # some of the rows as given, with all columns, under their positions there
    spell: Callable[[str, float], str] = Notation().spell
    related: Collection[str] = ()  # the columns that a threat's relations use
    dropped: Collection[str] = ()  # a threat may name them, to no effect
    reference: pd.DataFrame | None = None  # training rows, for spreads and ranges
    classes: Sequence[Any] | None = None
    categorical: Collection[str] = ()
    numeric: Collection[str] = ()
    most_rows: int | None = None
    container: Container = "frame"  # the model is given rows as the user's were
    libsvm: bool = False
    missing: float | None = None  # what the model takes for a blank, if its file does not say
    asked: Asked = field(default_factory=Asked)
    notes: list[str] = field(default_factory=list)

    @staticmethod
    def in_memory(
        X: Any, y: Any, train: Any, names: Sequence[str] | None, options: TableOptions
    ) -> "Data":
        """The columns of an array get the model's `names`, if it has any."""
        frame = usable(as_frame(X))
        reference = None if train is None else usable(as_frame(train))
        if not has_names(X) and names is not None and len(names):
            if len(names) != frame.shape[1]:
                raise DataError(
                    f"The model takes {len(names)} columns, and X has {frame.shape[1]}."
                )
            frame = frame.set_axis(names, axis=1)
            reference = None if reference is None else reference.set_axis(names, axis=1)
        known, source = Names(map(str, frame.columns)), frame.reset_index(drop=True).take
        aside = dropped = known.find_all(options.drop, "drop")
        if options.target is not None:
            aside = [*dropped, target := known.find(options.target, "y")]
            y = frame.iloc[:, known.names.index(target)]
        if len(labels := pd.Series(np.ravel(y))) != len(frame):
            raise DataError(f"y has {len(labels):,} labels for {len(frame):,} rows.")
        return Data(
            frame.loc[:, [name not in aside for name in known.names]] if aside else frame,
            labels
            if options.blank_class is None
            else labels.astype(object).fillna(options.blank_class),
            source,
            dropped=dropped,
            reference=reference,
            categorical=known.find_all(options.categorical, "categorical"),
            numeric=known.find_all(options.numeric, "numeric"),
            container="frame" if has_names(X) else "sparse" if issparse(X) else "array",
        )

    @staticmethod
    def in_file(
        path: Any,
        options: TableOptions,
        train: Any,
        model: Model | Export,
        first_index: int | None = None,
    ) -> "Data":
        """The columns of an export are read as `predict` reads them."""
        export = model if isinstance(model, Export) else None
        options, missing = _missing(options, model)
        if export and options.decimal is None:
            decimal = Notation.from_json(export.reading).decimal
            options = options.model_copy(update={"decimal": decimal})
        categorical = options.categorical
        if isinstance(model, Model):  # which says itself whether its levels are text
            options = options.model_copy(update={"categorical": ()})
        table, target, frame = _labelled(path, options)
        if isinstance(model, Model) and not table.libsvm:
            listed = table.names.find_all(categorical, "categorical")
            if texts := misread_levels(model, frame, listed):
                options = options.model_copy(update={"categorical": texts})
                table, target, frame = _labelled(path, options)
        names, dropped = table.names, sorted(table.columns.keys() - {target, *frame})
        reference = None if train is None else as_table(train, options).frame()
        if isinstance(model, Model) and table.libsvm:
            frame = by_index(frame, model, first_index, table.notes)
            if reference is not None:
                reference = reference.reindex(columns=frame.columns, fill_value=0.0)
        if export:
            own, _ = LaterReader.of(export.encoder, export.reading, options).read_whole(path)
            places = locate(export.names, list(frame.columns))
            for place, (_, column) in zip(places, own.items(), strict=True):
                frame.isetitem(place, column.reindex(table.source_rows).array)
        elif train is None:
            table.notes.append(
                "Spreads and ranges are those of this file. train= takes them from another."
            )
        labels, source = table.columns[target], source_of(path, options)
        if options.blank_class is not None:
            labels = labels.astype(object).fillna(options.blank_class)
        return Data(
            frame,
            labels,
            lambda rows: source(table.source_rows[rows]),
            table.notation.spell,
            dropped=dropped,
            reference=reference,
            categorical=names.find_all(categorical, "categorical"),
            numeric=names.find_all(options.numeric, "numeric"),
            libsvm=table.libsvm,
            missing=missing,
            notes=table.notes,
        )

    @staticmethod
    def in_table(table: PreparedTable, rows: np.ndarray) -> "Data":
        """Some rows of the table that `select` was given."""
        return Data(
            table.frame.iloc[rows].set_axis(table.source_rows[rows]),
            pd.Series(np.array(table.labels, object)[table.y[rows]]),
            lambda places: table.source(rows[places]).set_axis(table.source_rows[rows[places]]),
            table.spell,
        )

    @property
    def names(self) -> list[str]:
        return [str(name) for name in self.frame.columns]

    def with_related(self, places: list[int]) -> list[int]:
        known = Names(self.names)
        related = {known.get(name) for name in self.related}
        return places + [
            at for at, name in enumerate(self.names) if name in related and at not in places
        ]

    def reference_for(self, frame: pd.DataFrame) -> pd.DataFrame:
        if self.reference is None:
            return frame
        places = locate(list(map(str, frame.columns)), list(map(str, self.reference.columns)))
        return self.reference.iloc[:, places].set_axis(frame.columns, axis=1)

    def sample(self, y: np.ndarray, width: int) -> np.ndarray:
        rows = np.flatnonzero(y >= 0)
        if not len(rows):
            raise DataError("No row has a label.")
        if len(rows) < len(y):
            self.notes.append(f"Rows without a label were left out: {len(y) - len(rows):,}.")
        most = min(MOST_CELLS // width, self.most_rows or len(rows))
        kept = np.sort(rows[sample_by_class(y[rows], most)])
        if len(kept) < len(rows):
            self.notes.append(f"Used a seeded sample of {len(kept):,} of the {len(rows):,} rows.")
        return kept


def _labelled(path: Any, options: TableOptions) -> tuple[TypedTable, str, pd.DataFrame]:
    """Return a file's table, its target, and the columns that are left for a model."""
    table = as_table(path, options)
    if options.target is None:
        raise DataError(
            f"Name the labels' column with target=. The columns are {listing(table.names.names)}."
        )
    target = table.names.find(options.target, "target")
    aside = {target, *table.names.find_all(options.drop, "drop"), *table.index}
    return table, target, table.frame().drop(columns=list(aside)).set_axis(table.source_rows)


def _missing(options: TableOptions, model: Model | Export) -> tuple[TableOptions, float | None]:
    """The one number among the marks for a blank is also the model's, if its file does not say.

    Zero stays a number in the rows, since an attacker can move from it.
    """
    marks = [each for each in options.missing if PLAIN_NUMBER.fullmatch(each) or each == "nan"]
    if isinstance(model, Export) or not model.with_missing or len(marks) != 1:
        return options, None
    kept = [each for each in options.missing if each != marks[0] or float(each) != 0]
    return options.model_copy(update={"missing": tuple(kept)}), float(marks[0])
