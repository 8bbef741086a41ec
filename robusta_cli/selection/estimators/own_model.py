"""A user's classifier inside a search, which works on encoded columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, clone, is_regressor
from sklearn.pipeline import Pipeline
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import has_fit_parameter

from robusta_cli.errors import RobustaError
from robusta_cli.selection.sample import Sample
from robusta_cli.tables.schema import Feature, level_codes

FLOAT32_ERROR = 1e-5


@dataclass(frozen=True)
class OwnModel:
    """Gives `estimator` the columns of each subset as `X` had them: names, units and levels."""

    estimator: Any
    sample: Sample

    def __post_init__(self) -> None:
        complete = all(hasattr(self.estimator, need) for need in ("fit", "predict", "get_params"))
        if not complete or isinstance(self.estimator, type) or self._regresses():
            raise RobustaError(
                "estimator should be a scikit-learn classifier, such as LogisticRegression()."
            )

    def _regresses(self) -> bool:
        return isinstance(self.estimator, BaseEstimator) and is_regressor(self.estimator)

    def for_subset(self, subset: Sequence[int]) -> "Decoding":
        return Decoding(self.estimator, lambda x: self._decode(subset, x))

    def _decode(self, subset: Sequence[int], x: np.ndarray) -> Any:
        features = self.sample.schema.subset(subset).features
        blocks = np.split(x, np.cumsum([feature.width for feature in features])[:-1], axis=1)
        cells = []
        for index, feature, block in zip(subset, features, blocks, strict=True):
            if feature.kind == "number":
                cells.append(_numbers(feature, block[:, 0]))
            else:
                cells.append(self._levels(index, block))
        frame = pd.DataFrame(dict(enumerate(cells)))
        if self.sample.columns is None:
            return frame.to_numpy()
        return frame.set_axis(self.sample.columns[list(subset)], axis=1)

    def _levels(self, feature: int, block: np.ndarray) -> Any:
        levels = np.where(block.max(1) > 0.5, block.argmax(1), -1)
        return self._examples[feature].take(levels)

    @cached_property
    def _examples(self) -> dict[int, Any]:
        """For each category, a cell of each level, and last one that is blank or rare. Where
        there is none such, the estimator has never met one, and the commonest stands in."""
        examples = {}
        for feature in np.flatnonzero(self.sample.schema.is_category).tolist():
            codes = level_codes(self.sample.values[:, feature])
            seen, rows, counts = np.unique(codes, return_index=True, return_counts=True)
            rows = np.roll(rows, -1) if seen[0] < 0 else np.append(rows, rows[counts.argmax()])
            examples[feature] = self.sample.frame.iloc[rows, feature].array
        return examples


def _numbers(feature: Feature, encoded: np.ndarray) -> np.ndarray:
    values = np.sinh(encoded.astype(np.float64)) * feature.scale + feature.center
    # A count of 0 must not come back as -1e-8, which some estimators refuse.
    error = FLOAT32_ERROR * (np.abs(values - feature.center) + feature.scale)
    exact = values.round() if feature.integer else feature.minimum
    return np.where(np.abs(values - exact) <= error, exact, values)


class Decoding(ClassifierMixin, BaseEstimator):
    """`estimator`, on what `decode` makes of the columns."""

    def __init__(self, estimator: Any, decode: Callable[[np.ndarray], Any]) -> None:
        self.estimator = estimator
        self.decode = decode

    def fit(self, x: np.ndarray, y: np.ndarray, sample_weight: np.ndarray | None = None) -> Self:
        last = self.estimator
        option = "sample_weight"
        if isinstance(last, Pipeline):
            option = f"{last.steps[-1][0]}__sample_weight"
            last = last[-1]
        options = {}
        if sample_weight is not None and has_fit_parameter(last, "sample_weight"):
            options[option] = sample_weight
        self.classes_ = np.unique(y)
        self.fitted_ = clone(self.estimator)
        self.fitted_.fit(self.decode(x), y, **options)
        return self

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.fitted_.predict(self.decode(x))

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, x: np.ndarray) -> np.ndarray:
        return self.fitted_.predict_proba(self.decode(x))
