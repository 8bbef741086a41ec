"""The steps of a scikit-learn pipeline that come before its classifier."""

from typing import Any

import pandas as pd
from sklearn import compose, impute, pipeline, preprocessing
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator

from robusta_cli.readers.library import Levels

_SCALERS = (
    preprocessing.StandardScaler,
    preprocessing.MinMaxScaler,
    preprocessing.MaxAbsScaler,
    preprocessing.RobustScaler,
)
_ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder)
Sources = dict[int, int]  # for those of a step's columns that still are one of the table's, which


def levels_of(categories: Any) -> list[Any]:
    """An encoder tells None from NaN."""
    return [each for each in categories.tolist() if each is None or not pd.isna(each)]


class Steps:
    """They can be read if each output is affine in one number, or depends on one category."""

    def __init__(self, steps: list[Any], width: int) -> None:
        self.steps = [step for step in steps if step not in (None, "passthrough")]
        self.levels: Levels = {}
        self.unknown: list[str] = []  # the steps that cannot be read
        self.sources = self._through(steps, {place: place for place in range(width)})

    def __call__(self, rows: Any) -> Any:
        for step in self.steps:
            rows = step.transform(rows)
        return rows

    def _through(self, steps: list[Any], sources: Sources) -> Sources:
        for step in steps:
            sources = self._step(step, sources)
        return sources

    def _step(self, step: Any, sources: Sources) -> Sources:
        def taken(places: Any) -> Sources:
            return {new: sources[old] for new, old in enumerate(places) if old in sources}

        kind = type(step)
        if step in (None, "passthrough"):
            return sources
        if kind is preprocessing.FunctionTransformer and not step.func:
            return sources
        if kind is FrozenEstimator:
            return self._step(step.estimator, sources)
        if kind is pipeline.Pipeline:
            return self._through([each for _, each in step.steps], sources)
        if kind is compose.ColumnTransformer and not step.transformer_weights:
            found: Sources = {}
            for name, part, _ in step.transformers_:
                if part != "drop" and len(places := step._transformer_to_input_indices[name]):
                    start = step.output_indices_[name].start
                    found |= {start + at: to for at, to in self._step(part, taken(places)).items()}
            return found
        if isinstance(step, SelectorMixin) and _is_plain_selector(kind):
            return taken(step.get_support(indices=True))
        if kind is impute.SimpleImputer and pd.isna(step.missing_values):
            return taken((~pd.isna(step.statistics_) | step.keep_empty_features).nonzero()[0])
        if kind in _ENCODERS and len(sources) == len(step.categories_):
            for place, categories in enumerate(step.categories_):
                self.levels.setdefault(sources[place], []).extend(levels_of(categories))
        elif kind not in _SCALERS or getattr(step, "clip", False):
            self.unknown.append(kind.__name__)
        return {}


def _is_plain_selector(kind: Any) -> bool:
    ours = kind.__module__.partition(".")[0] in ("sklearn", "robusta_cli")
    return ours or (kind.transform, kind._transform) == (
        SelectorMixin.transform,
        SelectorMixin._transform,
    )
