"""A classifier's saved form to its scores, in NumPy. Every form takes float64 cells."""

from collections.abc import Callable
from functools import partial

import numpy as np

from robusta_cli import plugins
from robusta_cli.errors import StoreError
from robusta_cli.progress import State
from robusta_cli.trees.forest import Forest

Scorer = Callable[[np.ndarray], np.ndarray]


def scorer(form: State) -> Scorer:
    """Return the function from cells (rows, columns) to scores, whose argmax is the decision."""
    match kind := form["kind"]:
        case "network":
            return partial(_network_scores, form)
        case "scaled":
            inner = scorer(form["inner"])
            return lambda x: inner(_scaled(form, x))
        case "forest":
            return Forest.from_state(form).scores
    if not plugins.trusted("models", kind):
        raise StoreError(
            f"This model is of the plug-in {kind!r}, and a file alone never gets code run. "
            "Install it as an entry point of robusta.models, or import it first."
        )
    return partial(plugins.load("models", kind, "scores").scores, form)


def _network_scores(form: State, x: np.ndarray) -> np.ndarray:
    if steps := form.get("steps"):
        x = (x[:, steps["column"]] > steps["threshold"]).astype(np.float64)
    *hidden, last = form["layers"]
    for layer in hidden:
        x = np.maximum(x @ layer["weight"].T + layer["bias"], 0)
    return x @ last["weight"].T + last["bias"]


def _scaled(form: State, x: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        standard = np.nan_to_num((x - form["center"]) / form["scale"])
    return np.where(form["curved"], np.arcsinh(standard), x)
