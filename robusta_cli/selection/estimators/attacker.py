"""From a selector's `threat`, `eps` and `bounds` to what may happen to each column."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from robusta_cli.errors import RobustaError
from robusta_cli.selection.estimators.inputs import Sample
from robusta_cli.tables.read.cells import level
from robusta_cli.tables.read.names import listing
from robusta_cli.threats.scope import Scope
from robusta_cli.threats.spec import MOST_BUDGET, ColumnRule, ThreatSpec
from robusta_cli.threats.threat import Threat, resolve_threat

NO_PAIR = "bounds should be a pair (low, high), each of them a number or one per feature."


def attacker(sample: Sample, threat: Any, eps: Any, bounds: Any) -> Threat:
    features = sample.schema.features
    scope = Scope(features, [level(label) for label in sample.classes.tolist()])
    if isinstance(threat, ThreatSpec):
        return resolve_threat(threat, scope)
    if threat == "deletion":
        return resolve_threat(_deletion(eps, len(features)), scope)
    if threat != "linf":
        raise RobustaError(
            f"threat={threat}: should be 'linf', 'deletion' or a ThreatSpec, as from load_threat."
        )
    numbers = ~sample.schema.is_category
    budgets = _per_feature("eps", eps, sample, numbers)
    if ((budgets < 0) | (budgets > MOST_BUDGET)).any():
        raise RobustaError(f"eps should be finite, at most {MOST_BUDGET:g}, and not negative.")
    low, high = _bounds(bounds, sample, numbers)
    still = resolve_threat(ThreatSpec(eps=0), scope)
    flippable = still.flippable & (budgets != 0)
    moves = np.where(numbers, budgets, 0)
    return replace(
        still,
        down=moves,
        up=moves,
        low=low,
        high=high,
        integer=np.zeros_like(numbers),
        flippable=flippable,
        flips=int(flippable.any()),
    )


def _deletion(count: Any, features: int) -> ThreatSpec:
    if not isinstance(count, Real) or count not in range(features + 1):
        raise RobustaError(
            f"eps={count}: under deletion, eps is the number of features deleted, "
            f"a whole number from 0 to {features}."
        )
    to_zero = ColumnRule(deleted_value=0)
    return ThreatSpec(eps=0, flips=0, deletions=int(float(count)), others=to_zero)


def _bounds(bounds: Any, sample: Sample, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(bounds, pd.DataFrame):  # as from X.agg(["min", "max"])
        bounds = [row for _, row in bounds.iterrows()]
    try:
        low, high = (None, None) if bounds is None else bounds
    except (TypeError, ValueError):
        raise RobustaError(NO_PAIR) from None

    def side(given: Any, unbounded: float) -> np.ndarray:
        ends = _per_feature("bounds", unbounded if given is None else given, sample, numbers)
        return np.where(numbers, ends, unbounded)

    low = side(low, -np.inf)
    high = side(high, np.inf)
    if (low > high).any():
        names = listing(sample.frame.columns[low > high])
        raise RobustaError(f"The bounds are reversed for {names}: give (low, high).")
    return low, high


def _per_feature(option: str, values: Any, sample: Sample, numbers: np.ndarray) -> np.ndarray:
    """Read one value, or one per feature. Those with labels go by them; a category needs none."""
    columns = None
    if isinstance(values, Mapping):
        values = pd.Series(values, dtype=object)
        columns = sample.frame.columns if sample.columns is None else sample.columns
    elif isinstance(values, pd.Series) and not isinstance(values.index, pd.RangeIndex):
        columns = sample.columns
    try:
        if columns is not None:
            values = values.reindex(columns)
        cells = np.broadcast_to(np.asarray(values, object), numbers.shape)
        # What a category is given need not be a number: X.min() has a word for it.
        per_feature = np.where(numbers, cells, pd.to_numeric(cells, errors="coerce")).astype(float)
    except (TypeError, ValueError):
        raise RobustaError(f"{option} should be a number, or one per feature.") from None
    absent = numbers & np.isnan(per_feature)
    if absent.any():
        raise RobustaError(f"{option} has no number for {listing(sample.frame.columns[absent])}.")
    return per_feature
