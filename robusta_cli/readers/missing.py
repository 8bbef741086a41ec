"""XGBoost's files do not record `missing`, the number that a model takes for a blank."""

from typing import Any

import numpy as np
from scipy import sparse

from robusta_cli.readers.insides import Trees, Unreadable
from robusta_cli.readers.library import Model

USUAL = (np.nan, 0, -1, -99, -999, -9999, -99999)
CLEARLY = 3  # standard errors, by which another value must fit the labels better
LEAST_SHARE = 0.1  # of the splits, that send blanks each way, in a model that has met some


def doubt_about_missing(model: Model, assumed: float, y: np.ndarray, rows: Any) -> str | None:
    """Say why the rows suggest that `assumed` is wrong, if they do."""
    assert model.with_missing
    try:
        trees = model.insides(rows)
    except Unreadable:
        return None
    assert isinstance(trees, Trees)
    x, right = trees.inputs(rows), model.decide(rows) == y
    ask = "XGBoost does not record what it takes for a blank: say missing={:g}, or missing={:g}."
    for value in USUAL:
        if value != assumed and (x == value if value == value else x == assumed).any():
            change = 1 * (model.with_missing(value).decide(rows) == y) - right
            if change.sum() > CLEARLY * np.sqrt(abs(change).sum()):
                return f"It fits these rows better if {value:g} is a blank. " + ask.format(
                    value, assumed
                )
    # Where training met no blank, every split sends one the same way.
    forest = trees.forest
    splits = (forest.column >= 0) & np.equal(trees.codes, None)  # type: ignore[call-overload]
    met = splits.any() and LEAST_SHARE < forest.blank_left[splits].mean() < 1 - LEAST_SHARE
    if not met or assumed == assumed or sparse.issparse(rows) or np.isnan(x).any():
        return None
    x = x[:, np.unique(forest.column[splits & forest.blank_left])]
    counts = ((x % 1 == 0) & (x >= 0)).all(0).any()  # which an attacker can bring to 0
    held = [value for value in USUAL[:0:-1] if (x == value).any() or (value == 0 and counts)]
    if not held:
        return None
    return "It was trained with blanks, and these rows have none. " + ask.format(held[0], assumed)
