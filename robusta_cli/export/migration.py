"""Exports of formats 1 to 3 in today's form, so that they predict and prove as they did."""

import numpy as np

from robusta_cli.progress import State
from robusta_cli.tables.encoding import Encoding
from robusta_cli.trees.forest import KIND

LATER_FIELDS: State = {"positive": None, "calibration": {}, "threat": None, "histograms": ()}


def migrated(value: State, encoding: Encoding) -> State:
    """Return the stored value of an export of any format, as the newest format has it."""
    value = LATER_FIELDS | value
    if "layers" in value:  # format 1 held only a network of scaled inputs
        value["form"] = {
            "kind": "scaled",
            "center": encoding.center,
            "scale": encoding.scale,
            "curved": encoding.is_number,
            "inner": {"kind": "network", "layers": value["layers"], "steps": None},
        }
    if value["form"]["kind"] == "forest":
        value["form"] = _trees_on_values(value["form"], encoding)
    return value


def _trees_on_values(forest: State, encoding: Encoding) -> State:
    """Up to format 3, trees split on a network's inputs: a blank number was the median, and a
    level had a column of its own, which was 1 for that level and 0 for any other or a blank."""
    column = forest["column"]
    threshold = forest["threshold"]
    is_split = column >= 0
    on_level = is_split & ~encoding.is_number[column]
    one_hot = encoding.level[column[on_level], None] == np.arange(encoding.level.max() + 1)
    return forest | {
        "kind": KIND,
        "feature": np.where(is_split, encoding.feature[column], -1),
        "level_set": np.where(on_level, on_level.cumsum() - 1, -1),
        "sets": one_hot <= threshold[on_level, None],
        "blank_left": np.where(on_level, 0, encoding.center[column]) <= threshold,
        "value": np.where(is_split[:, None], 0.0, forest["value"]),
    }
