"""A network's first layer: from values to *inputs*, with no blanks and a column for each level."""

import numpy as np

from robusta_cli.tables.schema import Schema


class Encoding:
    def __init__(self, schema: Schema, fills: np.ndarray | None = None) -> None:
        """`fills` is what each feature's blank number reads as: by default, its median."""
        self.schema = schema
        widths = [feature.width for feature in schema.features]
        # For each input:
        self.feature = np.repeat(np.arange(len(widths)), widths)
        self.level = np.arange(len(self.feature)) - self.feature.searchsorted(self.feature)
        self.is_number = ~schema.is_category[self.feature]
        self.center = np.repeat([feature.center for feature in schema.features], widths)
        self.scale = np.repeat([feature.scale for feature in schema.features], widths)
        self.fill = self.center if fills is None else fills[self.feature]

    def inputs(self, values: np.ndarray) -> np.ndarray:
        """Return float64 (rows, inputs): numbers in their own units, and levels one-hot.

        Further columns of `values`, after the schema's, are ignored.
        """
        spread = values[:, self.feature]
        numbers = np.where(np.isnan(spread), self.fill, spread)
        return np.where(self.is_number, numbers, spread == self.level)

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """Return the float32 inputs to train on. A number is asinh((value - median) / spread)."""
        inputs = self.inputs(values)
        with np.errstate(over="ignore"):
            standard = np.nan_to_num((inputs - self.center) / self.scale)
        return np.where(self.is_number, np.arcsinh(standard), inputs).astype(np.float32)

    def values(self, inputs: np.ndarray) -> np.ndarray:
        """Undo `inputs`, except that a blank number stays filled."""
        values = np.where(self.schema.is_category, np.nan, inputs[:, self.level == 0])
        rows, columns = np.nonzero((inputs == 1) & ~self.is_number)
        values[rows, self.feature[columns]] = self.level[columns]
        return values
