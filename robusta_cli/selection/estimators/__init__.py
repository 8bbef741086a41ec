"""What all the selectors share."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted

from robusta_cli.attacks.region import TensorThreat
from robusta_cli.problem import Problem, Rows
from robusta_cli.progress import State
from robusta_cli.selection.base import Selection
from robusta_cli.selection.sample import Sample, read_sample, seed_of
from robusta_cli.settings.selection import SelectionSettings
from robusta_cli.tables.read.inputs import as_frame, is_file
from robusta_cli.threads import computing


class Selector(SelectorMixin, BaseEstimator):
    """Runs a method on a table. Subclasses store their options and turn them into settings.

    Attributes
    ----------
    order_ : ndarray of shape (n_selected,)
        The positions of the selected features, in the order in which they were chosen.
    support_ : ndarray of shape (n_features_in_,)
    history_ : dict
        What the method recorded on its way.
    """

    k: int | None
    keep: Any

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Select features of `X`, for the class labels `y`.

        `X` is a file, a pandas or polars DataFrame, an array or a sparse matrix, and may hold
        categories and missing values. Rows of one of `groups` stay on one side of every split.
        Rows count by their `sample_weight`.
        """
        sample = read_sample(self, X, y, groups, sample_weight)
        values = self._settings(sample)
        method = {"name": values["method"], "module": values["method"]}
        seed = seed_of(getattr(self, "random_state", 0))
        settings = SelectionSettings.read({**values, "method": method, "seed": seed})
        with computing():
            selection = self._select(sample, settings)
        self.classes_ = sample.classes
        self.history_ = selection.details
        self.order_ = np.array(selection.features, dtype=int)
        self.support_ = np.isin(np.arange(self.n_features_in_), self.order_)
        return self

    def transform(self, X: Any) -> Any:
        """Return the selected columns of `X`."""
        return super().transform(as_frame(X) if is_file(X) else X)

    def _settings(self, sample: Sample) -> State:
        raise NotImplementedError

    def _select(self, sample: Sample, settings: SelectionSettings) -> Selection:
        raise NotImplementedError

    def _problem(
        self,
        sample: Sample,
        columns: np.ndarray,
        threat: TensorThreat,
        **others: Any,
    ) -> Problem:
        return Problem.build(
            Rows.of(columns, sample.labels, weights=sample.weights),
            threat,
            names=sample.frame.columns.tolist(),
            feature_of_column=sample.encoding.feature,
            keep=sample.positions("keep", self.keep),
            **others,
        )

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self, "support_")
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
